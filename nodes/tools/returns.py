"""The JSON schema of a tool's result, as far as its function's annotation tells."""

from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from langchain_core.utils.json_schema import dereference_refs
from pydantic import TypeAdapter
from typing_extensions import TypedDict, is_typeddict


def return_schema(function: Any) -> dict[str, Any]:
    try:
        return dereference_refs(TypeAdapter(_for_pydantic(get_type_hints(function)["return"])).json_schema())
    except Exception:  # no annotation, or one that has no schema
        return {}


def _for_pydantic(kind: Any, outer: tuple[Any, ...] = ()) -> Any:
    """On Python 3.11, pydantic refuses `typing.TypedDict`, and takes only that of `typing_extensions`."""
    if is_typeddict(kind):
        if kind in outer:
            return dict
        fields = {name: _for_pydantic(hint, (*outer, kind)) for name, hint in get_type_hints(kind).items()}
        rebuilt: Any = TypedDict(kind.__name__, fields)  # type: ignore[misc]
        rebuilt.__required_keys__ = kind.__required_keys__
        return rebuilt
    parts = tuple(_for_pydantic(part, outer) for part in get_args(kind))
    if parts == get_args(kind):
        return kind
    origin: Any = Union if isinstance(kind, UnionType) else get_origin(kind)
    return origin[parts]
