"""How to talk to one kind of model. Nodes ask for a dialect here, and never know which they got."""

from wayline.engine.model.dialects.base import Dialect
from wayline.engine.model.dialects.native import AutoDialect, NativeDialect, dialect_for
from wayline.engine.model.dialects.prompted import JsonDialect, TextDialect
from wayline.engine.model.setup import Setup

__all__ = ["Dialect", "dialect_for", "dialect_for_turns"]

_BY_PROTOCOL: dict[str, type[Dialect]] = {
    "auto": AutoDialect,
    "native": NativeDialect,
    "json": JsonDialect,
    "text": TextDialect,
}


def dialect_for_turns(setup: Setup) -> Dialect:
    """ReAct's dialect, which the user may name as `protocol=`."""
    return _BY_PROTOCOL[setup.protocol](setup)
