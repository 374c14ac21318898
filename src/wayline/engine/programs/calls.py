"""Make the calls that a code step waits for, through the one tool path, and say what the program gets back."""

import ast
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.history import History
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.setup import Setup
from wayline.engine.programs import language
from wayline.engine.programs.checks import outline
from wayline.engine.programs.sandbox import MOST_CALLS, brought_out
from wayline.engine.programs.verbs import VERBS
from wayline.engine.run.branches import Schedule, concurrency, run_all
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.withheld import revealed
from wayline.state.calls import BY_MIDDLEWARE, Outcome
from wayline.state.errors import Failure, PlanError, ReplyError
from wayline.state.programs.names import AGAIN, named_arguments
from wayline.state.trace import CodeRun, Observation, StepStatus
from wayline.state.values import digest

Answer = tuple[str | None, Any]
"""The kind of error to raise in the program, if any, and its message or the result."""


class Halt(Exception):
    """The program cannot go on, and no `except` of its own may say otherwise."""

    def __init__(self, status: StepStatus, message: str, line: int) -> None:
        super().__init__(message)
        self.status, self.line = status, line


@dataclass(frozen=True)
class _Call:
    number: int
    line: int
    name: str
    """A tool's name, or a verb's after a colon."""
    args: dict[str, Any]
    branch: str = ""
    is_meant: bool = False
    """Whether it is to run although the run has made it before."""
    answer: Answer | None = None
    """Set if the answer is known without making the call."""


class ProgramCalls:
    """The calls of one code step. `seen` gathers what they say about it."""

    def __init__(self, setup: Setup, scope: Scope, history: History | None, made_before: int) -> None:
        self.setup, self.scope, self.history, self.made = setup, scope, history, made_before
        self.seen = CodeRun()
        self.rejections: set[str] = set()
        """The messages of the errors that the program got for calls that were rejected."""
        self._occurrences = Counter[str]()

    async def answer(self, requests: list[Any]) -> list[Answer]:
        calls = {str(number): self._read(*request) for number, request in enumerate(requests)}
        if len(calls) == 1:
            return [await self._make(calls["0"])]
        answers = {key: await self._make(call) for key, call in calls.items() if self._may_restate(call)}
        rest = Schedule({key: [] for key in calls if key not in answers})
        limit = concurrency(self.scope.config, self.setup.concurrency)
        await run_all(rest, limit, lambda key: self._make(calls[key]), answers.__setitem__)
        return [answers[key] for key in calls]

    def _may_restate(self, call: _Call) -> bool:
        """Such calls go first and one by one, so that no race with the others decides whether they are held."""
        tool = self.setup.tools.get(call.name)
        return bool(self.history and tool and not call.is_meant and self.history.twin({tool.identity(call.args)}))

    def _read(self, line: int, name: str, args: list[Any], kwargs: dict[str, Any], is_ignored: bool) -> _Call:
        """In the program's own order, so that each call has the same name after a resume."""
        self.made += 1
        if self.made > MOST_CALLS:
            raise Halt(
                "failed",
                f"the program has passed the limit of {MOST_CALLS:,} calls. Do less, or use a tool that takes a batch.",
                line,
            )
        self.seen.counts[str(line)] = self.seen.counts.get(str(line), 0) + 1
        self.seen.unchecked |= is_ignored
        try:
            args, kwargs = brought_out([args, kwargs], "a call's arguments")
            call = (
                self._of_verb(line, name, args, kwargs)
                if name.startswith(":")
                else self._of_tool(line, name, args, kwargs)
            )
        except TypeError as error:
            return _Call(self.made, line, name, {}, answer=("TypeError", str(error)))
        except PlanError as error:
            raise Halt("failed", str(error), line) from None
        same = digest(call.name, call.args)
        self._occurrences[same] += 1
        return replace(call, branch=f"{same}:{self._occurrences[same]}")

    def _of_verb(self, line: int, name: str, args: list[Any], kwargs: dict[str, Any]) -> _Call:
        verb = VERBS[name[1:]]
        return _Call(self.made, line, name, verb.arguments(**verb.bind(args, kwargs)))

    def _of_tool(self, line: int, name: str, args: list[Any], kwargs: dict[str, Any]) -> _Call:
        tool = self.setup.tools[name]
        is_meant = AGAIN not in tool.parameters and bool(kwargs.pop(AGAIN, False))
        return _Call(self.made, line, name, tool.bind(named_arguments(outline(tool), args, kwargs)), is_meant=is_meant)

    async def _make(self, call: _Call) -> Answer:
        if call.answer:
            return call.answer
        if call.name.startswith(":"):
            return await self._run_verb(call)
        id = f"{self.scope.run.path[-1]}.{call.number}"
        made = ToolCall(id, call.name, call.args, self.setup.tools, call.is_meant, call.line, history=self.history)
        ended = await call_tool(self.scope.branch(call.branch), made)
        is_stood_in_for = ended.decision == BY_MIDDLEWARE and not ended.read_only
        self.seen.changed |= ended.decision in ("edit", "respond") or is_stood_in_for
        if ended.status in ("stopped", "held"):
            raise Halt(ended.status, ended.value, call.line)
        if ended.failure:
            self.seen.unchecked |= not ended.read_only
            return self._error(ended, ended.failure)
        return None, ended.value

    async def _run_verb(self, call: _Call) -> Answer:
        verb = VERBS[call.name[1:]]
        assert verb.run is not None
        if verb.effect == "writes" and self.history:
            if problem := self.history.outdated():
                raise Halt("held", problem, call.line)
            self.history.note_write(call.name)
        path = [f"{verb.name} {call.number}"] if verb.effect == "writes" else []  # its own calls are traced under it
        try:
            outcome = await verb.run(self.setup, self.scope.branch(call.branch, *path), **call.args)
        except OutOfBudget as error:
            outcome = Outcome("stopped", str(error))
        except ReplyError as error:
            outcome = Outcome("failed", str(error))
        if outcome.status == "stopped":
            raise Halt("stopped", outcome.value, call.line)
        self.seen.unchecked |= outcome.status != "done" and verb.effect == "writes"
        return (None, outcome.value) if outcome.status == "done" else ("RuntimeError", outcome.value)

    def _error(self, ended: Observation, failure: Failure) -> Answer:
        """Return the exception that the program gets: of the nearest class that the sandbox has."""
        kind, message = language.error_kind(failure.classes), revealed(self.scope.run, failure.message)
        if ended.status == "rejected":
            self.rejections.add(message)
        if kind == "KeyError":  # its text is the key's repr
            with suppress(ValueError, SyntaxError):
                message = str(ast.literal_eval(message))
        return kind, message
