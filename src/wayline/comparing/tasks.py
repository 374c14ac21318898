"""Read task files: JSONL, JSON, YAML and CSV, as people save them."""

import contextlib
import csv
import difflib
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from wayline.engine.run.live_state import fields_of
from wayline.reading import json_at, read_text, unfenced
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import read_yaml
from wayline.state.wording import NUMBER

Located = Iterator[tuple[str, Any]]


def read_tasks(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Read the tasks in a file, each as `checked_task` returns it."""
    if (reader := _READERS.get(Path(path).suffix.lower())) is None:
        raise AuthorError(f"{path} is not a task file. Save it as .jsonl, .json, .yaml or .csv.")
    text = unfenced(read_text(path))
    try:
        tasks = [checked_task(entry, where) for where, entry in reader(text)] if text.strip() else []
    except (AuthorError, ReplyError) as error:
        raise AuthorError(f"{path}, {error}") from None
    if not tasks:
        raise AuthorError(f"{path} holds no tasks.")
    for task in tasks:
        if "task" in task:
            task["task"] = task["task"].replace("\u00a0", " ")  # as copied from a web page
    return tasks


def _json(text: str) -> Located:
    """Read one JSON value after another, however they are laid out."""
    position, line = 0, 1
    while start := re.compile(r"[^\s,]").search(text, position):
        line += text.count("\n", position, start.start())
        value, position = json_at(text, start.start())
        yield from (
            _listed(value) if isinstance(value, list) or _list_in(value) is not None else [(f"line {line}", value)]
        )
        line += text.count("\n", start.start(), position)


def _yaml(text: str) -> Located:
    return _listed(read_yaml(text) or [])


def _list_in(data: Any) -> Any:
    """Return the tasks that an object holds under one of its keys. None if the object is a task itself."""
    if not isinstance(data, dict) or {*map(folded, data)} & {*_NAMES["expected"], *_LAST_RESORTS["expected"]}:
        return None
    lists = [key for key in data if folded(key) == "tasks"] or [
        key for key, value in data.items() if isinstance(value, list) and any(isinstance(each, dict) for each in value)
    ]
    if len(lists) > 1:
        raise AuthorError(f"both {lists[0]!r} and {lists[1]!r} could be the list of tasks. Name one of them 'tasks'.")
    for key in data if lists else ():
        if folded(key) in _PARTS:
            raise AuthorError(
                f"{key!r} stands beside the list {lists[0]!r}, where it has no effect. Put it in each task."
            )
    return data[lists[0]] or [] if lists else None


def _listed(data: Any) -> Located:
    entries = data if (held := _list_in(data)) is None else held
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        if entry is not None:
            yield f"task {number}", entry


_NAMES = {
    "task": ("task", "question", "prompt", "input", "任务", "问题"),
    "expected": ("expected", "expectedanswer", "answer", "gold", "答案", "期望", "期望答案"),
}
_LAST_RESORTS = {"expected": ("target", "outputs", "expectedoutput")}
"""Names that stand for a field only if no other does."""
_PARTS = ("inputs", "context")
_DEEPEST = 32


def folded(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def place_of(field: str, names: list[Any], where: str) -> int | None:
    """Return the index of the name that stands for the field, if any does."""
    keys = [folded(name) for name in names]
    ranks = ([field], _NAMES.get(field, ()), _LAST_RESORTS.get(field, ()))
    places = next((found for rank in ranks if (found := [n for n, key in enumerate(keys) if key in rank])), [])
    if len(places) > 1:
        one, other = (names[n] for n in places[:2])
        if folded(one) == folded(other):
            raise AuthorError(f"{where}: {one!r} is named twice. Remove one.")
        raise AuthorError(f"{where}: both {one!r} and {other!r} could be the {field}. Name one of them {field!r}.")
    return places[0] if places else None


def checked_task(entry: Any, where: str) -> dict[str, Any]:
    """Return a task with its `task`, `inputs`, `context` and `expected` under those names, and its other keys."""
    if not isinstance(entry, Mapping):
        raise AuthorError(f'{where}: a task is an object, such as {{"task": "...", "expected": "..."}}.')
    task, others = {}, dict(entry)
    for field in (*_NAMES, *_PARTS):
        names = list(others)
        value = None if (place := place_of(field, names, where)) is None else others.pop(names[place])
        value = value.strip() or None if isinstance(value, str) else value
        if value is not None:
            task[field] = value
    for key, value in others.items():
        if meant := _misspelt(key, value):
            raise AuthorError(f"{where}: {key!r} would have no effect. Use {meant!r}, or put it under 'metadata'.")
    if isinstance(task.get("task"), Mapping) and "inputs" not in task:  # as under the name `input`
        task["inputs"] = task.pop("task")
    for field in ("expected",) if "inputs" in task else _NAMES:
        if field not in task:
            needs = "Each task needs a 'task' or 'inputs', and an 'expected'."
            found = f" This one also has {', '.join(map(repr, list(others)[:10]))}." if others else ""
            raise AuthorError(f"{where}: {field!r} is missing or empty. {needs}{found}")
    if not isinstance(task.get("task", ""), str):
        raise AuthorError(f"{where}: the task must be text. Put it in quotes.")
    for part in _PARTS:
        if isinstance(task.get(part), str | int | float | list | tuple):
            raise AuthorError(
                f'{where}: {part!r} must be an object, such as {{"user": "ann"}}. Text for the model goes in the task.'
            )
    if "inputs" in task:
        task["inputs"] = fields_of(task["inputs"])
    if _is_too_deep(task):
        raise AuthorError(f"{where}: this is nested too deeply. A task may have {_DEEPEST} levels.")
    return others | task


def _misspelt(key: Any, value: Any) -> str | None:
    """Return the field that an unknown key seems to be meant for. Any other key, such as `id`, is the user's note."""
    name = folded(key).partition(".")[0]
    if name in ("ctx", "config", "configurable") and isinstance(value, Mapping):
        return "context"
    return next(iter(difflib.get_close_matches(name[:20], [*_PARTS, "expected"], n=1, cutoff=0.8)), None)


def _is_too_deep(value: Any, room: int = _DEEPEST) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return room == 0 or any(_is_too_deep(item, room - 1) for item in items)


_TITLE_ROWS = 30
_TOTAL = re.compile(r"(?:(?:grand|sub)?totals?|sum|summe|gesamt|average|合计|总计|小计|总和|平均值?)[:：]?")


def read_table(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each task of a CSV or TSV file, with its line."""
    start, header, delimiter = _header(text)
    places = {field: place_of(field, header, f"line {start}") for field in (*_NAMES, *_PARTS)}
    notes = {name.strip(): None for n, name in enumerate(header) if name.strip() and n not in places.values()}
    width, has_warned = max(n for n, name in enumerate(header, 1) if name.strip()), False
    for line, row in _rows("\n".join(text.split("\n")[start:]), delimiter, start):
        if any(cell.strip() for cell in row[width:]):
            raise AuthorError(
                f"line {line}: there are more cells than columns. Put quotes around text that holds {delimiter!r}."
            )
        if row == header or not (first := next((cell.strip() for cell in row if cell.strip()), "")):
            continue
        cells: dict[str, Any] = {key: row[n].strip() for key, n in places.items() if n is not None and n < len(row)}
        task, expected = cells.get("task") or cells.get("inputs", ""), cells.get("expected", "")
        if _TOTAL.fullmatch(folded(first)) and (task in (first, "") or task.isdigit()):
            warnings.warn(f"Line {line} of the tasks is a total row ({first!r}), so it is left out.", stacklevel=2)
            continue
        if _LOCAL_DATE.fullmatch(expected) and not has_warned:
            has_warned = True
            warnings.warn(
                f"Line {line} of the tasks expects the date {expected}, which is compared as text. "
                "Spreadsheets rewrite dates: check that the answers will have this form.",
                stacklevel=2,
            )
        try:
            cells["expected"] = expected_in(expected, delimiter)
            for field in (*_PARTS, "expected") if cells.keys() & _PARTS else ():
                cells[field] = _object_in(cells.get(field, ""), field)
        except AuthorError as error:
            raise AuthorError(f"line {line}: {error}") from None
        yield f"line {line}", notes | cells


def _object_in(cell: str, field: str) -> Any:
    """Return the JSON object that a cell holds, or else its text."""
    if not cell.startswith("{"):
        return cell
    with contextlib.suppress(AuthorError):
        value, end = json_at(cell, 0)
        if end == len(cell):
            return value
    raise AuthorError(f'{field!r} is not one JSON object. Write it as in {{"user": "ann"}}, with double quotes.')


def _header(text: str) -> tuple[int, list[str], str]:
    """Return the number, cells and delimiter of the first line that names a task and an answer."""
    problem = "line 1: there is no header row with the columns 'task' (or 'inputs') and 'expected'. Add one."
    for number, line in enumerate(islice(io.StringIO(text), _TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            try:
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error as error:  # with the wrong delimiter, a wide row is one long cell
                problem = f"line {number}: {_cause(error)} No header row with 'task' and 'expected' was found."
                continue
            names = set(map(folded, header))
            if names & {*_NAMES["task"], "inputs"} and names & {*_NAMES["expected"], *_LAST_RESORTS["expected"]}:
                return number, header, delimiter
    raise AuthorError(problem)


def _rows(text: str, delimiter: str, offset: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = offset + 1
    try:
        for row in reader:
            yield line, row
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise AuthorError(f"line {line}: {_cause(error)}") from None


def _cause(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell has over {csv.field_size_limit():,} characters. Check the quotes, or use a JSONL file."
    return f"{error}. Check the quotes."


_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")
_ONE_GROUP = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_PLAINLY_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[\u00a0\u202f'’]\d{3})+(?:\.\d+)?|-?[1-9]\d{0,2}(?: \d{3})+\.\d+")
_PERHAPS_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:(?: \d{3})+|(?:\.\d{3}){2,})")
_IP_ADDRESS = re.compile(r"(?:[12]?\d?\d\.){3}[12]?\d?\d")
_LOCAL_DATE = re.compile(
    r"\d\d?([/.-])\d\d?\1\d{4}|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?|\d\d?[ -][A-Z][a-z]{2}[ -]\d{2,4}"
)
_AS_TEXT = "If it is meant as text, use a JSONL or YAML file."


def expected_in(cell: str, delimiter: str) -> str:
    """Return a cell's number as the scorers read it, or else its text. What could be read in two ways is refused."""
    cell = cell.strip()
    signed = cell.replace("−", "-")
    if _ERROR.fullmatch(cell):
        raise AuthorError(f"{cell} is a spreadsheet's error. Correct the formula. {_AS_TEXT}")
    amount = r"\d[\d.,\s]*" if delimiter == ";" else NUMBER
    if re.fullmatch(rf"\((?:{amount})\)|(?:{amount})-", cell):  # as accountants write it
        raise AuthorError(f"{cell} could be a negative number. Write it with a minus in front. {_AS_TEXT}")
    if _ONE_GROUP.fullmatch(signed):
        if delimiter == ";":  # spreadsheets that separate with semicolons write 3,5 for 3.5
            raise AuthorError(
                f"{cell} could be thousands or a decimal. Write it with no separator, or add a decimal place."
            )
        return signed
    if _PERHAPS_GROUPED.fullmatch(signed) and not _IP_ADDRESS.fullmatch(cell):
        raise AuthorError(f"{cell} could be one number. Write it with no separators. {_AS_TEXT}")
    if _DECIMAL_COMMA.fullmatch(signed):
        return re.sub(r"[.\s]", "", signed).replace(",", ".")
    return re.sub(r"[\s'’]", "", signed) if _PLAINLY_GROUPED.fullmatch(signed) else cell


_READERS: dict[str, Callable[[str], Located]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".csv", ".tsv"), read_table),
}
