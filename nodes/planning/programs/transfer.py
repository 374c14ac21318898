"""Values on their way out of the sandbox, where a small one can share its parts and be huge once written out."""

from typing import Any

from pydantic_monty import MontyClassProxy, MontyClassTypeProxy, MontyStdTypeProxy

from wayline.state.errors import PlanError
from wayline.state.plain_data import plain
from wayline.state.values import as_text

MOST_CHARACTERS = 10_000_000
_MOST_DEPTH = 64


def brought_out(value: Any, what: str, room: int = MOST_CHARACTERS) -> Any:
    """As plain data. Raises `PlanError` if it is too large, or no data."""
    left = room

    def convert(part: Any, depth: int) -> Any:
        nonlocal left
        left -= len(part) + 2 if isinstance(part, str | bytes) else 10
        if left < 0 or depth > _MOST_DEPTH:
            raise PlanError(f"{what} is over the limit of {room:,} characters and {_MOST_DEPTH} levels. Pass on less.")
        if isinstance(part, MontyStdTypeProxy | MontyClassTypeProxy | type):
            raise PlanError(f"{what} cannot hold a function or a type. Pass on plain data.")
        part = part.attributes if isinstance(part, MontyClassProxy) else part
        if isinstance(part, dict):
            return {as_text(convert(key, depth + 1)): convert(item, depth + 1) for key, item in part.items()}
        if isinstance(part, set | frozenset):  # the host's own order would differ from one process to the next
            return sorted(
                (convert(item, depth + 1) for item in part),
                key=lambda item: (str(type(item)), item if isinstance(item, str | int | float) else str(item)),
            )
        return [convert(item, depth + 1) for item in part] if isinstance(part, list | tuple) else plain(part)

    return convert(value, 0)


def survives(value: Any) -> bool:
    """Whether plain data can stand for it in a later program, as it cannot for a set, a date or a number as a key."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and survives(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(survives, value))
    return value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
