"""Read task files: JSONL, JSON, YAML and CSV, as people save them."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from wayline.reading import read_text
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.plan_text import read_yaml

_NAMES = {
    "task": ("task", "question", "prompt", "input", "任务", "问题"),
    "expected": ("expected", "expectedanswer", "answer", "gold", "答案", "期望", "期望答案"),
}
Located = Iterator[tuple[str, Any]]


def read_tasks(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The tasks in a file, each as `{"task": ..., "expected": ...}`."""
    readers = {
        ".jsonl": _jsonl,
        ".ndjson": _jsonl,
        ".json": _json,
        ".yaml": _yaml,
        ".yml": _yaml,
        ".csv": _csv,
        ".tsv": _csv,
    }
    if (reader := readers.get(Path(path).suffix.lower())) is None:
        raise AuthorError(f"{path} is not a task file. Save it as .jsonl, .json, .yaml or .csv.")
    text = re.sub(r"(?s)\A```\w*(\n.*\n)```\s*\Z", r"\1", read_text(path))  # as pasted from a chat
    try:
        tasks = [checked_task(entry, where) for where, entry in reader(text)]
    except (AuthorError, ReplyError) as error:
        raise AuthorError(f"{path}, {error}") from None
    if not tasks:
        raise AuthorError(f"{path} holds no tasks.")
    return tasks


def _key(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def checked_task(entry: Any, where: str) -> dict[str, Any]:
    if not isinstance(entry, Mapping):
        raise AuthorError(f'{where}: a task is an object, such as {{"task": "...", "expected": "..."}}.')
    task = {"inputs": entry["inputs"]} if isinstance(entry.get("inputs"), Mapping) else {}
    for field, names in _NAMES.items():
        keys = [key for key in entry if _key(key) == field] or [key for key in entry if _key(key) in names]
        if len(keys) > 1:
            raise AuthorError(
                f"{where}: both {keys[0]!r} and {keys[1]!r} could be the {field}. Name one of them {field!r}."
            )
        value = entry[keys[0]] if keys else None
        task[field] = value.strip() if isinstance(value, str) else value
        if task[field] in (None, "", []):
            raise AuthorError(f"{where}: {field!r} is missing or empty. Each task needs a 'task' and an 'expected'.")
    if not isinstance(task["task"], str):
        raise AuthorError(f"{where}: the task must be text. Put it in quotes.")
    return task


def _jsonl(text: str) -> Located:
    """One object after another, however they are laid out."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"[^\s,]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise AuthorError(f"line {error.lineno}: this is not JSON ({error.msg}).") from None
        yield from _listed(value) if isinstance(value, list) or _wrapped(value) else [(f"line {line}", value)]
        line += text.count("\n", start.start(), position)


_json = _jsonl


def _yaml(text: str) -> Located:
    return _listed(read_yaml(text) or [])


def _wrapped(data: Any) -> Any:
    return (
        next((value for key, value in data.items() if _key(key) == "tasks"), None) if isinstance(data, dict) else None
    )


def _listed(data: Any) -> Located:
    entries = _wrapped(data) or data
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        if entry is not None:
            yield f"task {number}", entry


def _csv(text: str) -> Located:
    """The header is the first row that names a task and an answer, with whichever delimiter makes it so."""
    lines = text.split("\n")
    for start, line in enumerate(lines[:30]):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if all(any(_key(cell) in names for cell in header) for names in _NAMES.values()):
                return _rows("\n".join(lines[start + 1 :]), header, delimiter, start + 1)
    raise AuthorError("line 1: there is no header row with the columns 'task' and 'expected'. Add one.")


def _rows(text: str, header: list[str], delimiter: str, offset: int) -> Located:
    named = [_key(name) for name in header if any(_key(name) in names for names in _NAMES.values())]
    if len(set(named)) < len(named):
        raise AuthorError(f"line {offset}: a column is named twice. Remove one.")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line = max(n for n, name in enumerate(header, 1) if name.strip()), offset + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                raise AuthorError(
                    f"line {line}: there are more cells than columns. Put quotes around text that holds {delimiter!r}."
                )
            if any(cell.strip() for cell in row) and row != header:
                yield (
                    f"line {line}",
                    {
                        name: _cell(cell, delimiter, line)
                        for name, cell in zip(header, row, strict=False)
                        if _key(name) in named
                    },
                )
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise AuthorError(f"line {line}: {error}. Check the quotes.") from None


def _cell(cell: str, delimiter: str, line: int) -> str:
    """Spreadsheets that separate with semicolons write 3,5 for 3.5."""
    cell = cell.strip()
    if delimiter == ";" and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell):
        raise AuthorError(
            f"line {line}: {cell} could be thousands or a decimal. Write it with no separator, or add a decimal place."
        )
    if re.fullmatch(r"-?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+),\d+", cell) and (
        delimiter == ";" or not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)
    ):
        return re.sub(r"[. \u00a0\u202f]", "", cell).replace(",", ".")
    return cell
