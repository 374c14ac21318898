"""A task's reference program, from `reference.txt`, and the inputs that it takes from the task's text."""

import ast
import functools
import re
from pathlib import Path
from typing import Any

from benchmarks.workbench.checkout import Task

_SLOT = re.compile(r"\{(\w+)\}")
_QUOTED = re.compile(r"(?<=\s)'(.+?)'(?![st]\b)")


def definition(task: Task) -> ast.FunctionDef:
    main = _definitions()[f"task_{task.digest}"]
    assert isinstance(main, ast.FunctionDef)
    return main


def body(task: Task) -> str:
    """The program's statements, after the imports and helpers that they use."""
    main = definition(task)
    return "\n".join(ast.unparse(node) for node in [*_needed_by(main), *main.body])


def program(task: Task) -> str:
    """One `def`, whose parameters are its `inputs`."""
    main = definition(task)
    lines = [f"def {main.name}({ast.unparse(main.args)}):", *(f"    {line}" for line in body(task).splitlines())]
    return "\n".join([*lines, "    return 'Done.'"])


def as_planned(task: Task, today: str) -> str:
    """The program as a planner would write it for this one task, with the values in its text."""
    return "\n".join([*(f"{name} = {value!r}" for name, value in inputs(task, today).items()), body(task)])


def inputs(task: Task, today: str) -> dict[str, Any]:
    """Of the template's slots, its `quoted` phrases and `today`, those that the program takes."""
    slots = slots_of(task)
    values: dict[str, Any] = {
        name.replace("natural_language_", "").replace("_natural_language", ""): value for name, value in slots.items()
    }
    values["quoted"] = [phrase.format(**slots) for phrase in _QUOTED.findall(task.template)]
    values["today"] = today
    return {parameter.arg: values[parameter.arg] for parameter in definition(task).args.args}


def slots_of(task: Task) -> dict[str, str]:
    pattern, seen = "", set[str]()
    for place, part in enumerate(_SLOT.split(task.wording)):
        if place % 2 == 0:
            pattern += re.escape(part)
        elif part in seen:
            pattern += f"(?P={part})"
        else:
            seen.add(part)
            choices = part.replace("_or_", "|") if "_or_" in part else ".+?"  # a slot `a_or_b` holds a or b
            pattern += f"(?P<{part}>{choices})"
    found = re.fullmatch(pattern, task.text, re.DOTALL)
    assert found, f"Task {task.id} does not match its template."
    return found.groupdict()


@functools.cache
def _definitions() -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in ast.parse(Path(__file__).with_suffix(".txt").read_text()).body:
        assert isinstance(node, ast.FunctionDef | ast.ImportFrom)
        found[node.name if isinstance(node, ast.FunctionDef) else node.names[0].name] = node
    return found


def _needed_by(main: ast.stmt) -> list[ast.stmt]:
    known, needed, unread = _definitions(), set[str](), [main]
    while unread:
        names = {node.id for node in ast.walk(unread.pop()) if isinstance(node, ast.Name)}
        new = (names & known.keys()) - needed
        needed |= new
        unread += [known[name] for name in new]
    return [node for name, node in known.items() if name in needed]
