"""Read task files: JSONL, JSON, YAML and CSV, as people save them."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from wayline.comparing.fields import checked_task, folded
from wayline.comparing.tables import read_table
from wayline.reading import json_at, read_text, unfenced
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.plan_text import read_yaml

Located = Iterator[tuple[str, Any]]


def read_tasks(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The tasks in a file, each as `{"task": ..., "expected": ...}`."""
    readers: dict[str, Callable[[str], Located]] = {
        ".jsonl": _json,
        ".ndjson": _json,
        ".json": _json,
        ".yaml": _yaml,
        ".yml": _yaml,
        ".csv": read_table,
        ".tsv": read_table,
    }
    if (reader := readers.get(Path(path).suffix.lower())) is None:
        raise AuthorError(f"{path} is not a task file. Save it as .jsonl, .json, .yaml or .csv.")
    text = unfenced(read_text(path))
    try:
        tasks = [checked_task(entry, where) for where, entry in reader(text)] if text.strip() else []
    except (AuthorError, ReplyError) as error:
        raise AuthorError(f"{path}, {error}") from None
    if not tasks:
        raise AuthorError(f"{path} holds no tasks.")
    return [{**task, "task": task["task"].replace("\u00a0", " ")} for task in tasks]  # as copied from a web page


def _json(text: str) -> Located:
    """One value after another, however they are laid out."""
    position, line = 0, 1
    while start := re.compile(r"[^\s,]").search(text, position):
        line += text.count("\n", position, start.start())
        value, position = json_at(text, start.start())
        yield from _listed(value) if isinstance(value, list) or _under_tasks_key(value) else [(f"line {line}", value)]
        line += text.count("\n", start.start(), position)


def _yaml(text: str) -> Located:
    return _listed(read_yaml(text) or [])


def _under_tasks_key(data: Any) -> Any:
    if not isinstance(data, dict):
        return None
    return next((value for key, value in data.items() if folded(key) == "tasks"), None)


def _listed(data: Any) -> Located:
    entries = _under_tasks_key(data) or data
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        if entry is not None:
            yield f"task {number}", entry
