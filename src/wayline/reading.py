"""Read the files that people save: text in any encoding, JSON, and plans."""

import ast
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.programs.text import loaded_names, read_program


def decode(data: bytes) -> str | None:
    """Return a file's text in the encoding that chardet finds, with plain newlines. None if it is not text."""
    import chardet  # slow to import

    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=sys.maxsize, prefer_superset=True
    )
    if not (encoding := found["encoding"]):
        return None
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # as when it was cut short
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        text = decode(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise AuthorError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if text is None:
        raise AuthorError(f"{path} is not text, or it is damaged. Save it as UTF-8 (in Excel, as CSV UTF-8).")
    return text


def unfenced(text: str) -> str:
    """Remove the code fence that comes with text pasted from a chat. Lines keep their numbers."""
    return re.sub(r"(?s)\A```\w*(\n.*\n)```\s*\Z", r"\1", text)


def json_at(text: str, start: int) -> tuple[Any, int]:
    """Read the JSON value that starts at a place in a file's text, and return it with where it ends."""
    try:
        return json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text, start)
    except json.JSONDecodeError as error:
        start, problem = error.pos, f"this is not JSON ({_cause(error)})"
    except RecursionError:
        problem = "this is nested too deeply"
    except AuthorError as error:
        problem = str(error)
    except ValueError:
        problem = "a number has too many digits. Put it in quotes"
    line = text.count("\n", 0, start) + 1
    raise AuthorError(f"line {line}: {problem}.")


def read_json(path: str | os.PathLike[str]) -> Any:
    text = unfenced(read_text(path)).rstrip()
    if not text:
        raise AuthorError(f"{path} is empty.")
    try:
        value, end = json_at(text, len(text) - len(text.lstrip()))
    except AuthorError as error:
        raise AuthorError(f"{path}, {error}") from None
    if end < len(text):
        line = text.count("\n", 0, end) + 1
        raise AuthorError(f"{path}, line {line}: the JSON ends here, and more text follows. Check the brackets.")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise AuthorError(f"the key {key!r} is given twice in what starts here. Remove one")
    return found


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "it allows no comments"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "it allows no comma after the last item"
    return error.msg


def read_plan_file(path: str | os.PathLike[str]) -> Plan:
    """Read a plan from a file. A `.py` file is read as a program, and never imported."""
    text = read_text(path)
    return Plan.from_python(text) if Path(path).suffix.lower() == ".py" else Plan.parse(text)


_SUFFIXES = (".py", ".yaml", ".yml", ".json")


def plans_from(given: object) -> list[Plan]:
    """Turn what `plans=` takes into plans: a plan, a function, a file, a folder, or a list of those."""
    if isinstance(given, Plan):
        return [given]
    if isinstance(given, str) and "\n" in given:
        raise AuthorError("Text in plans= is the path of a file or a folder. For a plan's text, use Plan.parse(text).")
    if isinstance(given, str | os.PathLike):
        if not (path := Path(given).expanduser()).is_dir():
            return [_in_file(path)]
        files = [each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and each.name[0] not in "._"]
        return [_in_file(file) for file in sorted(files)]
    if callable(given):
        return [Plan.from_python(given)]
    if isinstance(given, Iterable) and not isinstance(given, dict | bytes):
        return [plan for each in given for plan in plans_from(each)]
    raise AuthorError(f"plans= takes a list of plans, functions, plan files or folders, not {type(given).__name__}.")


def _in_file(path: Path) -> Plan:
    try:
        plan = read_plan_file(path)
    except PlanError as error:
        raise PlanError(f"{path}: {error}") from None
    if plan.program and (program := read_program(plan.program)).function:
        helpers = [node.name for node in program.body if isinstance(node, ast.FunctionDef) and node.col_offset == 0]
        if unused := [name for name in helpers if name not in loaded_names(program.body)]:
            raise PlanError(
                f"{path}: a file holds one plan, its last def, and nothing calls {unused[0]}. Give that its own file."
            )
    return plan.model_copy(update={"name": path.stem}) if plan.name in (None, "plan") else plan
