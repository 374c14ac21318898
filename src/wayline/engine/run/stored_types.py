"""Find the classes that a graph's types name, and let a checkpointer load those and Wayline's own."""

import contextlib
import copy
import dataclasses
import inspect
import logging
from collections.abc import Iterable, Sequence
from enum import Enum
from types import UnionType
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from pydantic import BaseModel, Field

from wayline.engine.run import instances, internals
from wayline.engine.run.exact_serializer import FRAME, ExactSerializer, by_name, is_stored_by_name
from wayline.state.errors import AuthorError
from wayline.state.schema import AgentState

OWN_TYPES = frozenset(each for each in internals.types_in([AgentState]) if each[0].startswith("wayline.")) | {FRAME}


def declare_types(hints: Iterable[Any]) -> list[type]:
    """Return the user's classes that these types hold at any depth, of the kinds that a checkpoint stores."""
    return list(filter(is_stored_by_name, classes_named_by(hints)))


def classes_named_by(hints: Iterable[Any]) -> list[type]:
    """Return the classes that these types hold at any depth."""
    reached = list(hints)
    seen: dict[int, Any] = {}
    for hint in reached:
        if id(hint) not in seen:
            seen[id(hint)] = hint
            reached += _parts(hint)
    return [each for each in seen.values() if isinstance(each, type)]


def _parts(hint: Any) -> list[Any]:
    """Return the types that a type is made of: its arguments, its fields' types, or what it is an alias of."""
    if origin := get_origin(hint):
        return [get_args(hint)[0]] if origin is Annotated else [origin, *get_args(hint)]
    if isinstance(hint, Enum):  # in a `Literal`
        return [type(hint)]
    if not isinstance(hint, type):
        return [getattr(hint, name, None) for name in ("__value__", "__supertype__", "__bound__")]
    if hint is BaseModel:
        return []
    if issubclass(hint, BaseModel):
        return [hint.__pydantic_generic_metadata__["origin"], *(each.annotation for each in hint.model_fields.values())]
    if dataclasses.is_dataclass(hint) or issubclass(hint, dict | tuple):  # a TypedDict or a named tuple too
        with contextlib.suppress(NameError):  # a name that is imported only for type checkers, or is a function's own
            return list(get_type_hints(hint).values())
        return list(inspect.get_annotations(hint).values())
    return []


def allow_stored_types(saver: object, classes: Sequence[type] = ()) -> None:
    """Let a checkpointer or a node cache store values exactly, and load our types and these classes.

    Its serializer is replaced in place, for parent graphs. One that is not LangGraph's stays as it is.
    """
    if not isinstance(saver, BaseCheckpointSaver | BaseCache):
        return
    outer = saver.serde
    serde = outer.serde if isinstance(outer, EncryptedSerializer) else outer
    if not isinstance(serde, jsonplus.JsonPlusSerializer) or internals.has_own_loader(serde):
        _check_aliases(serde, classes)
        return
    exact = ExactSerializer.like(serde).with_msgpack_allowlist([*OWN_TYPES, *classes])
    cast("ExactSerializer", exact).declared |= by_name(classes)
    if outer is serde:
        saver.serde = exact
    elif exact is not serde:
        encrypted: Any = copy.copy(outer)
        encrypted.serde = exact
        saver.serde = encrypted


class _Aliased(BaseModel):
    value: int = Field(default=0, alias="alias")


def _check_aliases(serde: SerializerProtocol, classes: Sequence[type]) -> None:
    """Refuse a serializer that would load an aliased field of one of these classes as its default."""
    for each in classes:
        fields = getattr(each, "__pydantic_fields__", {})
        aliased = [name for name, field in fields.items() if field.validation_alias not in (None, name)]
        is_safe = instances.takes_names(each) or instances.config_of(each).get("serialize_by_alias")
        if aliased and not is_safe and _loses_aliases(serde):
            raise AuthorError(
                f"The serializer {type(serde).__name__} would lose {each.__name__}.{aliased[0]}, which has an alias. "
                "Set validate_by_name=True in that class's config, or use a JsonPlusSerializer or a subclass of it."
            )


def _loses_aliases(serde: SerializerProtocol) -> bool:
    with contextlib.suppress(Exception):  # it may store only the classes that it knows
        return bool(serde.loads_typed(serde.dumps_typed(_Aliased(alias=1))) == _Aliased())
    return False


def classes_in(hint: Any) -> list[type]:
    """Return the classes that a type is written with, outermost first: `list` and `str` for `list[str]`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return classes_in(parts[0])
    own = origin or hint
    inner = [each for part in parts for each in classes_in(part)]
    return [own, *inner] if isinstance(own, type) and own is not UnionType else inner


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out the warning that one of our types will be blocked under an allowlist, since we add them to any."""
    is_warning = str(record.msg).startswith("Deserializing unregistered type")
    return not (is_warning and tuple(record.args or ())[:2] in OWN_TYPES)


logging.getLogger(jsonplus.__name__).addFilter(_is_worth_logging)
