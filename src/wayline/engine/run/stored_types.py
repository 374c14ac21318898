"""Let a checkpointer load Wayline's own classes, which are plain data, and the user's pydantic models."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator
from types import UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from pydantic import BaseModel
from typing_extensions import is_typeddict

from wayline.engine.run import internals
from wayline.state.schema import AgentState

OWN_TYPES = frozenset(each for each in internals.types_in([AgentState]) if each[0].startswith("wayline."))


def allow_stored_types(saver: object, others: Iterable[tuple[str, ...]] = ()) -> None:
    """Let a checkpointer with an allowlist load our types and `others`. It is changed in place, for parent graphs."""
    if not isinstance(saver, BaseCheckpointSaver):
        return
    serde = saver.serde.serde if isinstance(saver.serde, EncryptedSerializer) else saver.serde
    if isinstance(serde, jsonplus.JsonPlusSerializer):
        saver.serde = saver.with_allowlist({*OWN_TYPES, *others}).serde


def declare_types(hints: Iterable[Any]) -> None:
    """Make the pydantic models in these types accept their fields' names as well as their aliases.

    LangGraph stores a model by its fields' names and loads it with `Model(**fields)`, which wants the aliases. Such
    fields would otherwise load as their defaults.
    """
    seen: set[type] = set()
    models = [each for hint in hints for each in _reached(hint, seen) if issubclass(each, BaseModel)]
    aliased = [model for model in models if _needs_aliases(model)]
    for model in aliased:
        model.model_config["validate_by_name"] = True
    for model in models:  # each holds a copy of the schemas of those inside it
        if aliased and not set(aliased).isdisjoint(_reached(model, set())):
            model.model_rebuild(force=True)


def _needs_aliases(model: type[BaseModel]) -> bool:
    if model.model_config.get("validate_by_name"):
        return False
    return any(field.validation_alias not in (None, name) for name, field in model.model_fields.items())


def _reached(hint: Any, seen: set[type]) -> Iterator[type]:
    """Yield the classes in a type and in their fields, innermost first."""
    for each in classes_in(hint):
        if each in seen:
            continue
        seen.add(each)
        fields: list[Any] = []
        if issubclass(each, BaseModel):
            fields = [field.annotation for field in each.model_fields.values()]
        elif dataclasses.is_dataclass(each) or is_typeddict(each):
            with contextlib.suppress(NameError):  # a name that is imported only for type checkers
                fields = list(get_type_hints(each).values())
        for field in fields:
            yield from _reached(field, seen)
        yield each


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
