"""Shapes given as JSON Schema. They check a value and never change it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import msgspec

from vernllm._values import strict_json
from vernllm._values.errors import invalid
from vernllm._values.issues import SchemaIssue
from vernllm._values.shape import MAX_ISSUES, Mismatch, Shape

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator


class RawShape(Shape):
    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = _validator_for(schema)
        super().__init__(schema, schema.get("title", "response"), schema.get("description", ""))

    def validate(self, data: bytes, value: Any) -> object:
        if errors := list(islice(self._validator.iter_errors(value), MAX_ISSUES)):
            raise Mismatch([SchemaIssue(error.json_path, _explain(error)) for error in errors])
        return value


def raw_shape(schema: Mapping[str, Any]) -> Shape:
    return _from_json(strict_json.to_json(schema, "the schema"))


@lru_cache(maxsize=2048)  # A gateway defines the same tools anew for each request.
def _from_json(encoded: bytes) -> Shape:
    try:
        return RawShape(strict_json.parse(encoded))
    except strict_json.NotJson as error:
        raise invalid(f"the schema is not usable: {error}") from None


def _validator_for(schema: dict[str, Any]) -> Validator:
    import jsonschema
    from referencing import Registry

    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        draft.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise invalid(f"the JSON Schema is invalid at {error.json_path}: {error.message:.300}") from None
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise invalid(f"the schema's $ref {reference!r} points outside it; nothing is ever fetched")
    # An empty registry has no way to retrieve a remote reference.
    return draft(schema, registry=Registry())


def _references(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in cast("dict[str, object]", node).items():
            if key == "$ref" and isinstance(value, str):
                yield value
            else:
                yield from _references(value)
    elif isinstance(node, list):
        for item in cast("list[object]", node):
            yield from _references(item)


def _explain(error: ValidationError) -> str:
    """jsonschema's own messages quote the value, except for these keywords."""
    if error.validator in ("required", "dependentRequired", "additionalProperties"):
        return error.message[:300]
    return f"must satisfy {error.validator}: {msgspec.json.encode(error.validator_value).decode():.300}"
