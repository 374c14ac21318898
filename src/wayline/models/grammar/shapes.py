"""What a tool gives, by its return type or by what it has really returned."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from wayline.engine.tools.tool import Tool
from wayline.state.trace import Observation

Kind = Literal["number", "text", "boolean", "record", "list", "unknown"]
_KINDS: dict[str, Kind] = {
    "number": "number",
    "integer": "number",
    "string": "text",
    "boolean": "boolean",
    "object": "record",
    "array": "list",
}
_TYPES: dict[type, Kind] = {int: "number", float: "number", str: "text", bool: "boolean"}


@dataclass(frozen=True)
class Shape:
    kind: Kind = "unknown"
    fields: dict[str, Kind] = field(default_factory=dict)
    """A record's fields, if they are known."""
    item: "Shape | None" = None
    """The shape of a list's items."""


def shape_of(tool: Tool, calls: Sequence[Observation] = ()) -> Shape:
    seen = [call.value for call in calls if call.tool == tool.name and call.status == "done" and call.value]
    if seen:
        return _of_value(seen[-1])
    return _of_schema(tool.returns) if tool.returns else Shape()


def _of_schema(schema: Any) -> Shape:
    if not isinstance(schema, dict):
        return Shape()
    kind = _KINDS.get(str(schema.get("type")), "unknown")
    fields = {name: _of_schema(part).kind for name, part in schema.get("properties", {}).items()}
    return Shape(kind, fields, _of_schema(schema.get("items")) if kind == "list" else None)


def _of_value(value: Any) -> Shape:
    if isinstance(value, dict):
        return Shape("record", {str(name): _of_value(part).kind for name, part in list(value.items())[:30]})
    if isinstance(value, list):
        return Shape("list", item=_of_value(value[0]) if value else Shape())
    return Shape(_TYPES.get(type(value), "unknown"))
