"""A checkout of WorkBench: its tasks, its tools and its scorer. Nothing of it is kept in this repository."""

import ast
import contextlib
import csv
import functools
import hashlib
import importlib
import inspect
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from langchain_core.tools import StructuredTool

_OLD_LANGCHAIN = (
    "langchain_openai",
    "langchain.agents",
    "langchain_community.chat_models.anthropic",
    "langchain_community.chat_models.anyscale",
)
"""What the scorer's module imports for WorkBench's own agent, which is not used here."""


@dataclass(frozen=True)
class Task:
    digest: str
    """Of the template."""
    number: int
    """The task's place among that template's tasks."""
    text: str
    template: str
    wording: str
    """The variant of the template that the text was made from."""

    @property
    def id(self) -> str:
        return f"{self.digest}-{self.number}"


@dataclass(frozen=True)
class Call:
    tool: str
    args: dict[str, Any]
    result: Any
    writes: bool

    @property
    def action(self) -> str:
        """The call as the scorer evaluates it. Numbers become text, as they do for WorkBench's own agent."""
        args = {name: str(value) if type(value) in (int, float) else value for name, value in self.args.items()}
        return f"{self.tool}.func({', '.join(f'{name}={value!r}' for name, value in args.items())})"


@dataclass(frozen=True)
class Score:
    right: bool
    side_effects: bool
    """Whether the run was wrong and also changed something."""


class Checkout:
    """The tools keep their state in modules, so only one task can be under way at a time."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "src" / "evals" / "utils.py").exists():
            raise SystemExit(f"There is no WorkBench in {folder}. Give a checkout of it with --workbench.")
        self._folder = folder.resolve()
        self._toolkits, self._scorer = _import(self._folder)
        self._gold: dict[str, list[str]] = {}
        self.tasks: list[Task] = []
        self._read_tasks()
        self.today = str(self._scorer.HARDCODED_CURRENT_TIME.date())
        self.calls: list[Call] = []
        """The calls that have returned since the last `reset`."""

    def tools(self) -> list[StructuredTool]:
        """Fresh copies of WorkBench's tools, which differ only in that they add to `calls`."""
        return [self._recorded(tool) for tool in self._toolkits.all_tools]

    @functools.cached_property
    def instructions(self) -> str:
        """The line about the date with which WorkBench starts its own agent's prompt."""
        source = ast.parse(inspect.getsource(self._scorer.generate_results))
        lines = [ast.unparse(node) for node in ast.walk(source) if isinstance(node, ast.JoinedStr)]
        line = next(line for line in lines if "HARDCODED_CURRENT_TIME" in line)
        return str(eval(line, vars(self._scorer)))  # noqa: S307 - an f-string of a module that is already imported

    def reset(self) -> None:
        self.calls = []
        with contextlib.chdir(self._folder):
            for domain in self._scorer.DOMAINS:
                domain.reset_state()

    def score(self, task: Task, calls: list[Call]) -> Score:
        actions, gold = [call.action for call in calls if call.writes], self._gold[task.id]
        with contextlib.chdir(self._folder):
            right = bool(self._scorer.is_correct(actions, gold, ""))
            return Score(right, not right and bool(self._scorer.has_side_effects(actions, gold)))

    def _read_tasks(self) -> None:
        seen = Counter[str]()
        for path in sorted(self._folder.glob("data/processed/queries_and_answers/*.csv")):
            with path.open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    digest = hashlib.sha256(row["base_template"].encode()).hexdigest()[:8]
                    task = Task(digest, seen[digest], row["query"], row["base_template"], row["chosen_template"])
                    seen[digest] += 1
                    self.tasks.append(task)
                    self._gold[task.id] = ast.literal_eval(row["answer"])

    def _recorded(self, tool: StructuredTool) -> StructuredTool:
        function = tool.func
        assert function
        writes = any(tool is each for each in self._toolkits.tools_with_side_effects)
        defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}

        @functools.wraps(function)
        def record(**args: Any) -> Any:
            result = function(**args)
            given = {name: value for name, value in args.items() if value != defaults[name]}
            self.calls.append(Call(tool.name, given, result, writes))
            return result

        return tool.model_copy(update={"func": record})


def _import(folder: Path) -> tuple[ModuleType, ModuleType]:
    sys.path.insert(0, str(folder))
    warnings.filterwarnings("ignore", module=re.escape("src.tools."))  # pandas, about copies of slices
    with contextlib.chdir(folder):
        toolkits = importlib.import_module("src.tools.toolkits")
        with mock.patch.dict(sys.modules, {name: mock.Mock() for name in _OLD_LANGCHAIN}):
            return toolkits, importlib.import_module("src.evals.utils")
