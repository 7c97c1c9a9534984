"""Blocks that the library does not read, such as a server tool's, and that go back as they came."""

from typing import Any

import msgspec

# These deltas give a field's whole value; any other adds to it.
_WHOLE_VALUES = ("compaction_delta", "signature_delta")


class ForeignBlock:
    """Puts such a block together from its events."""

    def __init__(self, start_event: bytes) -> None:
        self._fields: dict[str, Any] = msgspec.json.decode(start_event)["content_block"]
        self._pieces: dict[str, list[str]] = {}

    def extend(self, delta_event: bytes) -> None:
        delta: dict[str, Any] = msgspec.json.decode(delta_event)["delta"]
        replaces = delta.pop("type", None) in _WHOLE_VALUES
        for name, value in delta.items():
            if isinstance(value, str) and not replaces:
                self._pieces.setdefault(name, []).append(value)
            elif value is not None:
                self._fields[name] = value

    def whole(self) -> dict[str, Any] | None:
        """The block, unless its input was cut off."""
        fields, texts = self._fields, {name: "".join(pieces) for name, pieces in self._pieces.items()}
        if tool_input := texts.pop("partial_json", ""):
            try:
                fields["input"] = msgspec.json.decode(tool_input)
            except msgspec.DecodeError:
                return None
        return {**fields, **{name: f"{fields.get(name) or ''}{text}" for name, text in texts.items()}}
