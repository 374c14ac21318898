"""Let a checkpointer load Wayline's own classes, which are plain data."""

import logging
from collections.abc import Iterable

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from wayline.nodes.runtime import internals
from wayline.state.schema import AgentState

OWN_TYPES = frozenset(each for each in internals.types_in([AgentState]) if each[0].startswith("wayline."))


def allow_stored_types(saver: object, others: Iterable[tuple[str, ...]] = ()) -> None:
    """Add them to a checkpointer that loads only listed types. It is changed in place, for a parent graph's sake."""
    if not isinstance(saver, BaseCheckpointSaver):
        return
    serde = saver.serde.serde if isinstance(saver.serde, EncryptedSerializer) else saver.serde
    if isinstance(serde, jsonplus.JsonPlusSerializer):
        saver.serde = saver.with_allowlist({*OWN_TYPES, *others}).serde


def _is_news(record: logging.LogRecord) -> bool:
    """A checkpointer with no list warns that a type will be blocked once it has one. Ours will be on it."""
    is_warning = str(record.msg).startswith("Deserializing unregistered type")
    return not (is_warning and tuple(record.args or ())[:2] in OWN_TYPES)


logging.getLogger(jsonplus.__name__).addFilter(_is_news)
