"""Dataclasses that a checkpoint stores without the fields that have their defaults."""

import dataclasses
import functools
from typing import Any


class Compact:
    """A field that was left out gets its default when it is loaded, so a subclass's defaults may never change."""

    def _asdict(self) -> dict[str, Any]:
        """LangGraph's serializer stores what this gives as the arguments of the class."""
        kind: type = type(self)
        return {
            name: value
            for name, default in _defaults(kind)
            if type(value := getattr(self, name)) is not type(default) or value != default
        }


@functools.cache
def _defaults(cls: Any) -> list[tuple[str, Any]]:
    return [(field.name, _default(field)) for field in dataclasses.fields(cls)]


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if field.default_factory in (list, dict) else field.default
