"""Shapes given as Python types. They apply defaults and build the typed value."""

import dataclasses
import inspect
import re
import sys
import types
import typing
from functools import lru_cache
from typing import Any

import msgspec
from typing_extensions import is_typeddict

from vernllm._values.errors import LLMError, invalid
from vernllm._values.issues import SchemaIssue
from vernllm._values.shape import Mismatch, Shape

_QUOTED_VALUE = re.compile(r"^(Invalid (?:enum )?value) .*", re.DOTALL)


def _whole_as_int(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_decode_whole_as_int = msgspec.json.Decoder(float_hook=_whole_as_int).decode


class _TypedShape(Shape):
    def __init__(self, annotation: Any, schema: dict[str, Any]) -> None:
        schema = _hoist_root(schema)
        schema.pop("title", None)
        name = annotation.__name__ if isinstance(annotation, type) else "response"
        super().__init__(schema, name, inspect.cleandoc(schema.get("description", "")))


class _MsgspecShape(_TypedShape):
    def __init__(self, annotation: Any) -> None:
        self._decode = msgspec.json.Decoder(annotation).decode
        super().__init__(annotation, msgspec.json.schema(annotation))

    def validate(self, data: bytes, value: Any) -> object:
        try:
            try:
                return self._decode(data)
            except msgspec.ValidationError as error:
                if "got `float`" not in str(error):
                    raise
                # JSON Schema counts 3.0 as an integer, and some models write it so.
                return self._decode(msgspec.json.encode(_decode_whole_as_int(data)))
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            detail, _, path = str(error).partition(" - at `")
            issue = SchemaIssue(path.rstrip("`") or "$", _QUOTED_VALUE.sub(r"\1", detail)[:300])
        raise Mismatch([issue])


class _PydanticShape(_TypedShape):
    def __init__(self, annotation: Any) -> None:
        import pydantic

        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        self._failure = pydantic.ValidationError
        super().__init__(annotation, self._adapter.json_schema())

    def validate(self, data: bytes, value: Any) -> object:
        try:
            return self._adapter.validate_json(data)
        except self._failure as error:
            faults = error.errors(include_url=False, include_input=False)
        raise Mismatch([SchemaIssue(_json_path(fault["loc"]), fault["msg"][:300]) for fault in faults])


class _UnionShape(Shape):
    """A union of classes that have no tag, which msgspec alone cannot tell apart."""

    def __init__(self, members: tuple[Any, ...]) -> None:
        self._members = [_MsgspecShape(member) for member in members]
        choices, definitions = msgspec.json.schema_components(members)
        super().__init__({"anyOf": list(choices), "$defs": definitions}, "response", "")

    def validate(self, data: bytes, value: Any) -> object:
        keys = set[str](value) if type(value) is dict else set[str]()  # pyright: ignore[reportUnknownArgumentType]
        issues: list[SchemaIssue] = []
        # Unknown keys are ignored, so the member that knows the most keys goes first.
        for member in sorted(self._members, key=lambda m: len(keys - m.schema.get("properties", {}).keys())):
            try:
                return member.validate(data, value)
            except Mismatch as mismatch:
                issues += [SchemaIssue(i.path, f"as {member.name}: {i.detail}") for i in mismatch.issues]
        raise Mismatch(issues)


def typed_shape(annotation: Any) -> Shape:
    try:
        return _cached(annotation)
    except LLMError:
        raise
    except Exception as error:
        name = getattr(annotation, "__name__", None) or type(annotation).__name__
        raise invalid(f"{name} cannot be used as a schema: {error}") from error


@lru_cache(maxsize=2048)
def _cached(annotation: Any) -> Shape:
    if "pydantic" in sys.modules and _mentions_pydantic(annotation, set()):
        return _PydanticShape(annotation)
    try:
        return _MsgspecShape(annotation)
    except TypeError:
        if typing.get_origin(annotation) not in (typing.Union, types.UnionType):
            raise
        return _UnionShape(typing.get_args(annotation))


def _mentions_pydantic(annotation: Any, seen: set[int]) -> bool:
    if id(annotation) in seen:
        return False
    seen.add(id(annotation))
    if hasattr(annotation, "__pydantic_validator__") or type(annotation).__module__.startswith("pydantic"):
        return True
    parts = typing.get_args(annotation)
    if isinstance(annotation, type) and (dataclasses.is_dataclass(annotation) or is_typeddict(annotation)):
        parts = tuple(typing.get_type_hints(annotation, include_extras=True).values())
    return any(_mentions_pydantic(part, seen) for part in parts)


def _hoist_root(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want the object at the top, not a `$ref` to it."""
    if "$ref" not in schema:
        return schema
    reference, definitions = schema.pop("$ref"), schema.pop("$defs")
    name = reference.rpartition("/")[2]
    root: dict[str, Any] = {**definitions[name], **schema}
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else root


def _json_path(steps: tuple[int | str, ...]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step:.100}" for step in steps)
