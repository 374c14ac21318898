"""How to talk to one kind of model. Nodes ask for a dialect here, and never know which they got."""

from wayline.nodes.dialects.auto import AutoDialect, dialect_for
from wayline.nodes.dialects.base import Dialect
from wayline.nodes.dialects.json import JsonDialect
from wayline.nodes.dialects.native import NativeDialect
from wayline.nodes.dialects.text import TextDialect
from wayline.nodes.setup import Setup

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
