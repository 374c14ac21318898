"""The fields of a task, and the names that people give them."""

import re
from collections.abc import Mapping
from typing import Any

from wayline.state.errors import AuthorError

_NAMES = {
    "task": ("task", "question", "prompt", "input", "任务", "问题"),
    "expected": ("expected", "expectedanswer", "answer", "gold", "答案", "期望", "期望答案"),
}
_DEEPEST = 32


def folded(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def has_both_fields(names: list[str]) -> bool:
    found = set(map(folded, names))
    return all(found.intersection(usual) for usual in _NAMES.values())


def place_of(field: str, names: list[Any], where: str) -> int | None:
    """Which of the names stands for the field, if any does."""
    keys = [folded(name) for name in names]
    places = [n for n, key in enumerate(keys) if key == field] or [
        n for n, key in enumerate(keys) if key in _NAMES[field]
    ]
    if len(places) > 1:
        one, other = (names[n] for n in places[:2])
        if folded(one) == folded(other):
            raise AuthorError(f"{where}: {one!r} is named twice. Remove one.")
        raise AuthorError(f"{where}: both {one!r} and {other!r} could be the {field}. Name one of them {field!r}.")
    return places[0] if places else None


def checked_task(entry: Any, where: str) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise AuthorError(f'{where}: a task is an object, such as {{"task": "...", "expected": "..."}}.')
    task = {"inputs": entry["inputs"]} if isinstance(entry.get("inputs"), Mapping) else {}
    names = list(entry)
    for field in _NAMES:
        value = None if (place := place_of(field, names, where)) is None else entry[names[place]]
        task[field] = value.strip() if isinstance(value, str) else value
        if task[field] in (None, ""):
            raise AuthorError(f"{where}: {field!r} is missing or empty. Each task needs a 'task' and an 'expected'.")
    if not isinstance(task["task"], str):
        raise AuthorError(f"{where}: the task must be text. Put it in quotes.")
    if _is_too_deep(task):
        raise AuthorError(f"{where}: this is nested too deeply. A task may have {_DEEPEST} levels.")
    return task


def _is_too_deep(value: Any, room: int = _DEEPEST) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return room == 0 or any(_is_too_deep(item, room - 1) for item in items)
