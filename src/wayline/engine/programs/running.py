"""Run a program's code steps in one sandbox."""

import ast
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pydantic_monty as monty

from wayline.engine.model.setup import Setup
from wayline.engine.programs.annotations import Annotations
from wayline.engine.programs.checks import names_of, outlines
from wayline.engine.programs.cleanup import Cleanup
from wayline.engine.programs.crossing import Crossing, Value
from wayline.engine.programs.language import PREFIX
from wayline.engine.programs.mending import variable_for
from wayline.engine.programs.outside import about_class, declared_for, outside_classes
from wayline.engine.programs.program_calls import Check, Halt, ProgramCalls, Shared
from wayline.engine.programs.readings import Readings
from wayline.engine.programs.restating import EarlierWaits, ModelReplies, history_for, moment_for
from wayline.engine.programs.rewriting import rewritten
from wayline.engine.programs.sandbox import Sandbox, SessionLost
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.withheld import concealed
from wayline.state.calls import Outcome
from wayline.state.errors import PlanError
from wayline.state.plan import Plan, Step
from wayline.state.programs.text import bound_names, read_program, walk
from wayline.state.references import TASK
from wayline.state.schema import AgentState
from wayline.state.trace import CodeRun, StepStatus
from wayline.state.typed import Marked, as_data, data_and_note, note_at
from wayline.state.values import as_text, clip

_KEPT = 1_000_000
"""A variable of more characters is not kept for the solver or a later program."""


class ProgramRun:
    """One run of a program. After a resume its code steps run again, on the results in the journal."""

    def __init__(
        self,
        setup: Setup,
        plan: Plan,
        state: AgentState,
        scope: Scope,
        replies: ModelReplies | None,
        check: Check | None,
    ) -> None:
        assert plan.program is not None
        self.setup, self.program, self.task = setup, read_program(plan.program), state["goal"]
        self._last = [step.id for step in plan.steps if step.code][-1]
        self._given = frozenset(name for step in plan.steps if step.code for name in step.args)
        seconds = scope.run.meter.seconds_left()
        if seconds is not None and any(getattr(node, "finalbody", None) for node in walk(self.program.body)):
            seconds = None  # a session that runs out of time is lost, and its `finally` with it
        is_given, (seed, began) = setup.is_given(plan), moment_for(state, scope.run)
        self._sandbox, self._crossing = Sandbox(seed, began, seconds, is_given=is_given), Crossing(scope.run.journal)
        self._cleanup = Cleanup(scope, is_given=is_given)
        self._history = history_for(plan, state, scope.run, setup.tools)
        declared, names = declared_for(setup), names_of(self.program, setup.tools, self._given)
        self._outside = outside_classes(self.program.body, names, declared)
        annotations = Annotations(self.program.body, declared, self._given)
        readings = Readings(replies, annotations, self._outside, None if self._crossing.keeps_types else seed)
        waits = EarlierWaits(scope, self._history)
        self._shared = Shared(
            setup, is_given, self._history, replies, self._cleanup, check, self._crossing, readings, annotations, waits
        )
        self._lines: dict[str, dict[int, int]] = {}
        """For each source that the sandbox was given, the program's line by its own."""
        self._printed = 0

    def close(self) -> None:
        self._sandbox.close()

    async def run(self, scope: Scope, step: Step, variables: Value) -> Outcome:
        calls = ProgramCalls(self._shared, scope)
        seen, problem, has_raised = calls.seen, "", False
        status: StepStatus = "done"
        objection = None
        try:
            await self._execute(step, calls, variables)
        except Halt as halt:
            status, problem, seen.error_line = halt.status, str(halt), halt.line
            objection = halt.objection
        except (monty.MontyError, SessionLost) as error:
            status, problem, seen.error_line = "failed", _problem(scope.run, error), self._line_of(error) or step.line
            if isinstance(error, monty.MontyRuntimeError) and _class_and_text(error)[1] in calls.rejections:
                status = "rejected"
            if not isinstance(error, monty.MontyRuntimeError):  # the session cannot be trusted
                if not calls.stop:
                    scope.run.meter.check_time()
                return self._ended(status, problem, calls)
            has_raised = True
        if calls.stop and status == "done":
            status = "stopped"
        if status != "stopped":
            calls.replay.check()
        try:
            answer = await self._collect(seen, has_raised, is_over=status != "done" or step.id == self._last)
        except (PlanError, monty.MontyError, SessionLost) as error:
            if status == "done":
                return Outcome("failed", _problem(scope.run, error), code=seen)
        if status != "done":
            return replace(self._ended(status, problem, calls), objection=objection, stops_plan=objection is not None)
        has_answered = seen.replan is None and (seen.returned or step.id == self._last)
        outdated = self._history.outdated() if self._history and has_answered else ""
        return Outcome("held", outdated, code=seen) if outdated else Outcome("done", answer, code=seen)

    def _ended(self, status: StepStatus, problem: str, calls: ProgramCalls) -> Outcome:
        """Return the outcome of a step that did not succeed. After a budget's stop, `problem` is its cleanup's."""
        seen = calls.seen
        if not problem and (refused := calls.refused_cleanup):
            problem, seen.error_line = str(refused), refused.line
        said = f"{self.program.at(seen.error_line or 0)}: {problem}" if problem else ""
        if calls.stop is None:
            return Outcome(status, said, code=seen)
        seen.error_line, why = calls.stop.line, self._cleanup.explained(str(calls.stop))
        return Outcome("stopped", f"{why} A `finally` block did not finish. {said}" if said else why, code=seen)

    async def _execute(self, step: Step, calls: ProgramCalls, variables: Value) -> None:
        tools, agents = tuple(outlines(self.setup.tools).values()), frozenset(self.setup.tools.specialists)
        source, lines = rewritten(
            self.program.source, tuple(step.statements), self._given, frozenset(self._outside), tools, agents
        )
        try:
            as_they_are = await self._receive(variables)
            self._lines[self._sandbox.next_file] = lines
            requests = await self._with_rows(await self._sandbox.start(source, as_they_are))
            while requests is not None:
                answers = await calls.answer(requests)
                self._sandbox.note_call()
                waits = await (self._sandbox.interrupt() if answers is None else self._sandbox.resume(answers))
                requests = await self._with_rows(waits)
        except Halt:
            await self._sandbox.abandon()
            raise
        except monty.MontyRuntimeError as error:
            ends = (SystemExit, KeyboardInterrupt) if calls.stop else SystemExit  # by `return` and `replan`, or a stop
            if not isinstance(error.exception(), ends):
                raise

    async def _receive(self, variables: Value) -> dict[str, Any]:
        """Give the sandbox the variables that the prelude has to make, and return the others."""
        given = {
            name: await self._crossing.into(Value(data, note_at(variables.note, name)))
            for name, data in variables.data.items()
        }
        if not self._lines:
            sums_in_order = self._crossing.keeps_types and sys.version_info < (3, 12)
            classes = {variable_for(name): await self._class(kind) for name, kind in self._outside.items()}
            given = {TASK: self.task, "answer": None, f"{PREFIX}sums_in_order": [sums_in_order], **classes, **given}
        if marked := {name: given.pop(name) for name in list(given) if type(given[name]) is Marked}:
            source = "\n".join(f"{name} = {PREFIX}received({name})" for name in marked)
            await self._with_rows(await self._sandbox.start(source, marked))
        return given

    async def _class(self, kind: type) -> Marked:
        about, parts = about_class(kind)
        return Marked("class", about, await self._crossing.into(Value(*data_and_note(parts, as_data))))

    async def _with_rows(self, requests: list[Any] | None) -> list[Any] | None:
        """Give the code the rows of tables for as long as it asks for them, and return what it then waits for."""
        while requests and isinstance(requests[0], str):
            try:
                rows = await self._crossing.rows(*requests)
            except PlanError as error:
                raise Halt("failed", str(error), 0) from None
            requests = await self._sandbox.resume(rows)
        return requests

    def _line_of(self, error: BaseException | None) -> int | None:
        """Return the error's innermost line that is the program's own, and not the prelude's."""
        error = error.__cause__ if isinstance(error, SessionLost) else error
        frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
        own = [(self._lines[frame.filename], frame.line) for frame in frames if frame.filename in self._lines]
        return next((lines[line] for lines, line in reversed(own) if line in lines), None)

    async def _collect(self, seen: CodeRun, has_raised: bool, *, is_over: bool) -> Any:
        """Fill in what the sandbox knows of the step, and return the answer so far."""
        errors = {node.name for node in walk(self.program.body) if isinstance(node, ast.ExceptHandler)}
        names = sorted((bound_names(self.program.body) | self._given) - {"answer", *errors})
        report = f"{PREFIX}report(answer, {PREFIX}locals(), {names}, {is_over})"
        await self._with_rows(await self._sandbox.start(report, {}))
        counts, ending, answer, variables, raised_at = self._sandbox.result
        if has_raised and raised_at:
            seen.error_line = raised_at
        seen.counts |= counts
        seen.returned, seen.printed = bool(ending), self._sandbox.printed[self._printed :]
        self._printed += len(seen.printed)
        if "replan" in ending:
            seen.replan = clip(as_text(self._crossing.out_of(ending["replan"] or "", "The reason").data), 2000)
        for name, variable in variables.items():
            with suppress(PlanError):
                kept = self._crossing.out_of(variable, name, _KEPT)
                seen.variables[name] = kept.data
                seen.types |= {name: kept.note} if kept.note else {}
        await self._crossing.store()
        return await self._crossing.answer(ending.get("return", answer))


def _class_and_text(error: "monty.MontyRuntimeError | monty.MontySyntaxError") -> tuple[str, str]:
    """Return those of the program's exception. One of its own rides on a bare `Exception`, as its text."""
    kind, _, text = error.display("msg" if type(error.exception()) is Exception else "type-msg").partition(": ")
    return kind, text


def _problem(run: Run, error: Exception) -> str:
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return str(error)
    kind, message = _class_and_text(error)
    if "cannot suspend" in message:
        return "this cannot be done in a function that the standard library calls. Do it first, in a loop."
    said = f"{kind}: {concealed(run, message)}" if message else kind
    return clip(said.replace(PREFIX, ""), 1000)
