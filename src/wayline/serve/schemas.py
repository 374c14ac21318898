"""JSON schemas of a graph's input, output and context."""

import contextlib
import functools
import operator
import types
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypedDict, is_typeddict

from wayline.serve.shapes import Served


@functools.cache
def input_schema(graph: Served) -> dict[str, Any]:
    """Return the JSON schema of the graph's input, closed to other keys. Messages have a stricter check elsewhere."""
    builder = getattr(graph, "builder", None)
    schema = schema_of(builder.input_schema) if builder else graph.get_input_jsonschema()
    if "messages" in schema.get("properties", {}):
        messages = {"type": "array", "items": {"type": ["object", "array", "string"]}}
        schema = {**schema, "properties": {**schema["properties"], "messages": messages}}
    return schema if "$ref" in str(schema.get("properties")) else {k: v for k, v in schema.items() if k != "$defs"}


@functools.cache
def schema_of(kind: Any) -> dict[str, Any]:
    """Return a type's JSON schema, without the fields that JSON cannot express.

    Only a pydantic model has required ones, since a `TypedDict` state lists its outputs as required too.
    """
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        with contextlib.suppress(Exception):
            return {**kind.model_json_schema(), "additionalProperties": False}
    if not (hints := get_type_hints(kind, include_extras=True) if isinstance(kind, type) else {}):
        return {"type": "object"}
    fields = {}
    for name, hint in hints.items():
        with contextlib.suppress(Exception):  # pydantic has several errors for a type with no schema
            TypeAdapter(_typed_dict("Field", {name: _readable(hint)})).json_schema()
            fields[name] = _readable(hint)
    whole = TypeAdapter(_typed_dict(kind.__name__, fields)).json_schema()
    return {**whole, "required": [], "additionalProperties": False}


def _typed_dict(name: str, fields: dict[str, Any], total: bool = False) -> Any:
    return TypedDict(name, fields, total=total)  # type: ignore[operator]


def _readable(hint: Any) -> Any:
    """Rebuild each `typing.TypedDict` in a hint as typing_extensions', which pydantic needs before Python 3.12."""
    if is_typeddict(hint):
        fields = get_type_hints(hint, include_extras=True)
        return _typed_dict(hint.__name__, {name: _readable(each) for name, each in fields.items()}, hint.__total__)
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[_readable(args[0]), *args[1:]]
    if origin is None or (changed := tuple(map(_readable, args))) == args:
        return hint
    if origin is types.UnionType:
        return functools.reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]
