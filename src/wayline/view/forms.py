"""How to ask for a value of a JSON schema, at the terminal and in the console."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from wayline.state.values import as_text, clip

_FORMATS = {
    "date": "a date, such as 2030-12-31",
    "date-time": "a date and time, such as 2030-12-31T09:30",
    "time": "a time, such as 09:30",
    "duration": "a length of time, such as 01:30:00 or P3D",
}


@dataclass(frozen=True)
class Form:
    kind: Literal["boolean", "choice", "integer", "number", "text", "json"]
    hint: str
    """What to give, in words."""
    choices: list[Any] = field(default_factory=list)
    is_optional: bool = False
    """Whether None is an answer too."""

    @classmethod
    def of(cls, schema: dict[str, Any]) -> Self:
        sides = list(_sides(schema, schema.get("$defs", {})))
        own = [side for side in sides if side.get("type") != "null"]
        is_optional, types = len(own) < len(sides), sorted({str(side.get("type")) for side in own})
        if own and all("enum" in side for side in own):
            return cls("choice", "a choice", [choice for side in own for choice in side["enum"]], is_optional)
        match types:
            case ["boolean"]:
                return cls("boolean", "yes or no", is_optional=is_optional)
            case ["integer"]:
                return cls("integer", "a whole number", is_optional=is_optional)
            case ["number"] | ["integer", "number"]:
                return cls("number", "a number", is_optional=is_optional)
            case ["number", "string"]:  # a `Decimal`, whose digits only a text keeps
                return cls("text", "a number", is_optional=is_optional)
            case ["string"]:
                return cls("text", _FORMATS.get(own[0].get("format", ""), "text"), is_optional=is_optional)
        outline = " or ".join(_outline(side, schema.get("$defs", {})) for side in own)
        return cls("json", f"JSON, as {clip(outline, 400)}", is_optional=is_optional)


def _sides(schema: Any, definitions: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield the alternatives of a union, or else the schema, with references looked up."""
    if not isinstance(schema, dict) or depth > 8:
        yield {}
    elif "$ref" in schema:
        yield from _sides(definitions.get(schema["$ref"].rpartition("/")[2]), definitions, depth + 1)
    elif sides := schema.get("anyOf") or schema.get("oneOf"):
        yield from (each for side in sides for each in _sides(side, definitions, depth + 1))
    else:
        yield schema


def _outline(schema: Any, definitions: dict[str, Any], depth: int = 0) -> str:
    """Sketch the JSON that fits, as in `{"name": string, "sizes": [integer, ...]}`."""

    def sketch(side: dict[str, Any]) -> str:
        if "enum" in side:
            return " | ".join(f'"{each}"' if isinstance(each, str) else as_text(each) for each in side["enum"])
        if depth < 3 and "properties" in side:
            parts = (f'"{name}": {_outline(part, definitions, depth + 1)}' for name, part in side["properties"].items())
            return f"{{{', '.join(parts)}}}"
        if depth < 3 and "items" in side:
            return f"[{_outline(side['items'], definitions, depth + 1)}, ...]"
        return str(side.get("format") or side.get("type", "any value"))

    return " | ".join(map(sketch, _sides(schema, definitions)))
