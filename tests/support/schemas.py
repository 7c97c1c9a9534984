"""Seeded random schemas and values, and a way to put any JSON through a schema as a model's answer."""

import json

from vernllm import LLMError

SCALARS = [None, True, False, 0, 1, 1.0, 2, 2.5, -3, 10**30, "", "a", "ab", "b1", "é😀"]
NAMES = ["a", "b", "title", "$ref", "properties"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def random_value(rng, depth=3):
    kind = rng.random() if depth else 1
    if kind < 0.35:
        return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    if kind < 0.55:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return rng.choice(SCALARS)


def random_schema(rng):
    """Any mix of the common keywords, sensible or not, with one recursive definition."""

    def node(depth, *, nested):
        if rng.random() < 0.1:
            return rng.random() < 0.7

        def inner():
            return node(depth - 1, nested=True)

        def members():
            return [node(depth - 1, nested=nested) for _ in range(rng.randint(1, 3))]

        makers = {
            "type": lambda: rng.choice([rng.choice(TYPES), rng.sample(TYPES, 3)]),
            "enum": lambda: rng.sample(SCALARS, 5),
            "const": lambda: rng.choice(SCALARS),
            "required": lambda: rng.sample(NAMES, rng.randrange(3)),
            "pattern": lambda: rng.choice(["^a", r"\d", "b|é"]),
            "format": lambda: "date",
        }
        for bound in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
            makers[bound] = lambda: rng.choice([0, 1, 2.5])
        for size in ("Length", "Items", "Properties"):
            makers[f"min{size}"] = makers[f"max{size}"] = lambda: rng.randrange(3)
        if nested:
            makers["$ref"] = lambda: "#/$defs/Self"
        chosen = rng.sample(sorted(makers), rng.randrange(3))
        holders = dict.fromkeys(["anyOf", "oneOf", "allOf"], members) | {
            "properties": lambda: {name: inner() for name in rng.sample(NAMES, 3)},
            "prefixItems": lambda: [inner(), inner()],
            "additionalProperties": inner,
            "items": inner,
        }
        chosen += rng.sample(sorted(holders), rng.randrange(3) if depth else 0)
        return {keyword: (makers | holders)[keyword]() for keyword in chosen}

    return {"allOf": [node(2, nested=True)], "$defs": {"Self": node(2, nested=False)}}


def chat_reply(**message):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}]}


def outcome_of(llm, server, definition, value):
    """What a Chat Completions client makes of `value` as the answer for `schema=definition`, or its error."""
    server.script(chat_reply(content=json.dumps(value)))
    try:
        return llm.call("Hi", schema=definition).content
    except LLMError as error:
        if error.code != "schema_mismatch":
            raise
        return error
