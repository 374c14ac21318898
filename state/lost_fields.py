"""The fields of a pydantic model that its JSON does not give back: those that it excludes, masks or rounds.

Only the JSON is stored, since such a field is often a secret. So the model cannot be made again as it was.
"""

import functools
from typing import Annotated, Any, get_args, get_origin

from pydantic import PlainSerializer, Secret, SecretBytes, SecretStr, WrapSerializer


def lost_fields(value: Any, data: Any) -> tuple[str, ...]:
    kind: Any = type(value)
    if not (doubtful := _doubtful_fields(kind)):
        return ()
    try:
        again = kind.__pydantic_validator__.validate_python(data, strict=False, extra="ignore", by_name=True)
        return tuple(name for name in doubtful if getattr(again, name) != getattr(value, name))
    except Exception:  # the class's own code refuses its JSON
        return doubtful


@functools.lru_cache(maxsize=1000)
def _doubtful_fields(kind: Any) -> tuple[str, ...]:
    if (hooks := getattr(kind, "__pydantic_decorators__", None)) is None:
        return ()
    fields = kind.__pydantic_fields__
    serialized = {name for each in hooks.field_serializers.values() for name in each.info.fields}
    if hooks.model_serializers or "*" in serialized:
        return tuple(fields)
    return tuple(
        name
        for name, field in fields.items()
        if name in serialized or field.exclude or field.exclude_if or _has_own_json(field.rebuild_annotation())
    )


def _has_own_json(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind is not Annotated and isinstance(kind, type) and issubclass(kind, Secret | SecretStr | SecretBytes):
        return True
    return isinstance(hint, PlainSerializer | WrapSerializer) or any(map(_has_own_json, get_args(hint)))
