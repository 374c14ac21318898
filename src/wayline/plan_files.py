"""What `plans=` takes, as plans."""

import ast
import os
from collections.abc import Iterable
from pathlib import Path

from wayline.reading import read_plan_file
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.programs.names import loaded_names
from wayline.state.programs.text import read_program

_SUFFIXES = (".py", ".yaml", ".yml", ".json")


def plans_from(given: object) -> list[Plan]:
    if isinstance(given, Plan):
        return [given]
    if isinstance(given, str) and "\n" in given:
        raise AuthorError("Text in plans= is the path of a file or a folder. For a plan's text, use Plan.parse(text).")
    if isinstance(given, str | os.PathLike):
        return _at(Path(given).expanduser())
    if callable(given):
        return [Plan.from_python(given)]
    if isinstance(given, Iterable) and not isinstance(given, dict | bytes):
        return [plan for each in given for plan in plans_from(each)]
    raise AuthorError(f"plans= takes a list of plans, functions, plan files or folders, not {type(given).__name__}.")


def _at(path: Path) -> list[Plan]:
    if not path.is_dir():
        return [_in_file(path)]
    files = [each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and each.name[0] not in "._"]
    return [_in_file(file) for file in sorted(files)]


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
