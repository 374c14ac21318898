"""Run a program's code steps in one sandbox, and make the calls that they wait for through the one tool chain."""

import ast
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pydantic_monty as monty

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.history import Earlier, History
from wayline.engine.calls.replay import Replay
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.setup import Setup
from wayline.engine.programs import language
from wayline.engine.programs.checks import outline, outlines
from wayline.engine.programs.cleanup import Cleanup
from wayline.engine.programs.language import PREFIX
from wayline.engine.programs.restating import ModelReplies, history_for, keep_reply, moment_for
from wayline.engine.programs.rewriting import rewritten
from wayline.engine.programs.sandbox import Sandbox, SessionLost, brought_out, survives
from wayline.engine.programs.verbs import VERBS
from wayline.engine.run.branches import Schedule, concurrency, run_all
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.withheld import concealed, revealed
from wayline.state.calls import BY_MIDDLEWARE, Outcome
from wayline.state.errors import Failure, PlanError, ReplyError
from wayline.state.plan import Plan, Step
from wayline.state.programs.text import AGAIN, bound_names, named_arguments, read_program, walk
from wayline.state.references import TASK, resolve
from wayline.state.schema import AgentState
from wayline.state.tables import references_in
from wayline.state.trace import CodeRun, Observation, StepResult, StepStatus
from wayline.state.values import as_text, clip, digest

MOST_CALLS = 10_000
"""How many calls a model's program may make."""

Answer = tuple[str | None, Any]
"""The kind of error to raise in the program, if any, and its message or the result."""


Check = Callable[[StepResult], Awaitable[StepResult]]
"""Returns a result as the nodes after `step` leave it."""


class Halt(Exception):
    """The program cannot go on, and no `except` of its own may say otherwise."""

    def __init__(self, status: StepStatus, message: str, line: int, objection: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.line, self.objection = status, line, objection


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
    is_ignored: bool = False
    """Whether nothing looks at its result."""
    reply_name: str = ""
    """For a call of the model, its name among the `ModelReplies`."""
    answer: Answer | None = None
    """Set if the answer is known without making the call."""
    is_cleanup: bool = False
    """Whether a `finally` block makes it."""


class ProgramCalls:
    """The calls of one code step. `seen` gathers what they say about it."""

    def __init__(
        self,
        setup: Setup,
        scope: Scope,
        history: History | None,
        replies: ModelReplies | None,
        made_before: int,
        cleanup: Cleanup,
        check: Check | None,
        *,
        is_given: bool,
    ) -> None:
        self.setup, self.scope, self.history, self.replies, self.made = setup, scope, history, replies, made_before
        self.replay = Replay(scope, "The program")
        self.stop: Halt | None = None
        """Set once the budget has refused a call. From then on, only `finally` blocks make any."""
        self.refused_cleanup: Halt | None = None
        self._cleanup, self._check, self._is_given = cleanup, check, is_given
        self.seen = CodeRun()
        self.rejections: set[str] = set()
        """The messages of the errors that the program got for calls that were rejected."""
        self._occurrences = Counter[str]()

    async def answer(self, requests: list[Any]) -> list[Answer] | None:
        """Make the calls, and return their answers. Return None if the budget has stopped the program."""
        try:
            return await self._answers(requests)
        except Halt as halt:
            if halt.status != "stopped":
                raise
            if self.stop and halt is not self.stop:
                self.refused_cleanup = self.refused_cleanup or halt
            self.stop = self.stop or halt
            return None

    async def _answers(self, requests: list[Any]) -> list[Answer]:
        calls = {str(number): self._read(*request) for number, request in enumerate(requests)}
        if len(calls) == 1:
            return [await self._make(calls["0"])]
        twins = {key: twin.place for key, call in calls.items() if (twin := self._twin(call))}
        answers = {key: await self._make(calls[key]) for key in sorted(twins, key=twins.__getitem__)}
        if self._check and any(self._may_write(call) for call in calls.values() if not call.answer):
            answers |= {key: await self._make(call) for key, call in calls.items() if key not in answers}
        rest = Schedule({key: [] for key in calls if key not in answers})
        limit = concurrency(self.scope.config, self.setup.concurrency)
        await run_all(rest, limit, lambda key: self._make(calls[key]), answers.__setitem__)
        return [answers[key] for key in calls]

    def _twin(self, call: _Call) -> Earlier | None:
        """Return the write that a call may restate. Such calls go first, in the old order, so no race gets one held."""
        tool = self.setup.tools.get(call.name)
        return self.history.twin({tool.identity(call.args)}) if self.history and tool and not call.is_meant else None

    def _read(
        self, line: int, name: str, args: list[Any], kwargs: dict[str, Any], is_ignored: bool, is_cleanup: bool
    ) -> _Call:
        """Count, check and name a call. That goes in the program's order, so that names are the same on a resume."""
        self.made += 1
        if self.made > MOST_CALLS and not self._is_given:
            raise Halt(
                "failed",
                f"the program has passed the limit of {MOST_CALLS:,} calls. Do less, or use a tool that takes a batch.",
                line,
            )
        self.seen.counts[str(line)] = self.seen.counts.get(str(line), 0) + 1
        self.seen.unchecked |= is_ignored
        try:
            call = self._bound(line, name, *brought_out([args, kwargs], "a call's arguments"))
        except TypeError as error:
            return _Call(self.made, line, name, {}, answer=("TypeError", str(error)))
        except PlanError as error:
            raise Halt("failed", str(error), line) from None
        same = digest(call.name, call.args)
        self._occurrences[same] += 1
        after_stop = f" after {self.made}" if self.stop else ""  # a run that goes on must not get these results later
        branch = f"{same}:{self._occurrences[same]}{after_stop}"
        self.replay.reach(branch, self.setup.tools.get(call.name), is_agent=call.name == ":react")
        reply_name = self.replies.name(**call.args) if self.replies and call.name == ":llm" else ""
        return replace(call, branch=branch, is_ignored=is_ignored, reply_name=reply_name, is_cleanup=is_cleanup)

    def _bound(self, line: int, name: str, args: list[Any], kwargs: dict[str, Any]) -> _Call:
        """Return the call with its arguments by name. Raises `TypeError` if they do not fit."""
        if name.startswith(":"):
            verb = VERBS[name[1:]]
            return _Call(self.made, line, name, verb.arguments(**verb.bind(args, kwargs)))
        tool = self.setup.tools[name]
        is_meant = AGAIN not in tool.parameters and bool(kwargs.pop(AGAIN, False))
        return _Call(self.made, line, name, tool.bind(named_arguments(outline(tool), args, kwargs)), is_meant=is_meant)

    async def _make(self, call: _Call) -> Answer:
        if call.answer:
            return call.answer
        if self.stop and not call.is_cleanup:
            raise self.stop
        if self.stop and self._may_write(call):
            await self._cleanup.before_write(str(self.stop))
        scope = self._cleanup.scope_for(self.scope, is_cleanup=call.is_cleanup)
        if call.name.startswith(":"):
            return await self._run_verb(scope, call)
        id = self._id_of(call)
        made = ToolCall(id, call.name, call.args, self.setup.tools, call.is_meant, call.line, history=self.history)
        made = replace(made, is_ignored=True) if call.is_ignored and self.history else made
        ended = await call_tool(self.replay.branch(scope, call.branch), made)
        is_stood_in_for = ended.decision == BY_MIDDLEWARE and not ended.read_only
        self.seen.changed |= ended.decision in ("edit", "respond") or is_stood_in_for
        if ended.status in ("stopped", "held"):
            raise Halt(ended.status, ended.value, call.line)
        if ended.failure:
            self.seen.unchecked |= not ended.read_only
            return self._error(ended, ended.failure)
        await self._checked(call, ended.value, tool=ended.tool, args=ended.args)
        return None, ended.value

    async def _checked(self, call: _Call, value: Any, **step: Any) -> None:
        """Put a call to the nodes after `step`, as a step of its own, before the program gets its result."""
        if self._check is None or self.stop:
            return
        as_step = Step.model_construct(id=self._id_of(call), line=call.line, **step)
        result = await self._check(StepResult(step=as_step, status="done", value=value, path=self.scope.run.path[:-1]))
        if result.status != "done":
            raise Halt(result.status, result.value, call.line, result.objection)

    def _id_of(self, call: _Call) -> str:
        return f"{self.scope.run.path[-1]}.{call.number}"

    def _may_write(self, call: _Call) -> bool:
        tool = self.setup.tools.get(call.name)
        return not tool.policy.read_only if tool else VERBS[call.name[1:]].effect == "writes"

    async def _run_verb(self, scope: Scope, call: _Call) -> Answer:
        verb = VERBS[call.name[1:]]
        assert verb.run is not None
        if verb.effect == "writes" and self.history:
            if problem := self.history.outdated():
                raise Halt("held", problem, call.line)
            self.history.note_write(call.name)
        label = f"{verb.name} {call.number}" if verb.effect == "writes" else None  # its own calls are traced under it
        scope = self.replay.branch(scope, call.branch, label)
        if call.reply_name:
            await keep_reply(scope, call.reply_name)
        try:
            outcome = await verb.run(self.setup, scope, **call.args)
        except OutOfBudget as error:
            outcome = Outcome("stopped", str(error))
        except ReplyError as error:
            outcome = Outcome("failed", str(error))
        if outcome.status == "stopped":
            raise Halt("stopped", outcome.value, call.line)
        self.seen.unchecked |= outcome.status != "done" and verb.effect == "writes"
        if outcome.status != "done":
            return "RuntimeError", outcome.value
        await self._checked(call, outcome.value, **{"goal" if verb.effect == "writes" else "prompt": call.args["text"]})
        return None, outcome.value

    def _error(self, ended: Observation, failure: Failure) -> Answer:
        """Return the exception that the program gets: of the nearest class that the sandbox has."""
        kind, message = language.error_kind(failure.classes), revealed(self.scope.run, failure.message)
        if ended.status == "rejected":
            self.rejections.add(message)
        if kind == "KeyError":  # its text is the key's repr
            with suppress(ValueError, SyntaxError):
                message = str(ast.literal_eval(message))
        return kind, message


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
        self._check = check
        assert plan.program is not None
        self.setup, self.program, self.task = setup, read_program(plan.program), state["goal"]
        self._last = [step.id for step in plan.steps if step.code][-1]
        self._given = frozenset(name for step in plan.steps if step.code for name in step.args)
        seconds = scope.run.meter.seconds_left()
        if seconds is not None and any(getattr(node, "finalbody", None) for node in walk(self.program.body)):
            seconds = None  # a session that runs out of time is lost, and its `finally` with it
        self._is_given = setup.is_given(plan)
        self._sandbox = Sandbox(*moment_for(state, scope.run), seconds, is_given=self._is_given)
        self._cleanup = Cleanup(scope, is_given=self._is_given)
        self._history, self._replies = history_for(plan, state, scope.run, setup.tools), replies
        self._lines: dict[str, dict[int, int]] = {}
        """For each source that the sandbox was given, the program's line by its own."""
        self._made, self._printed = 0, 0

    def close(self) -> None:
        self._sandbox.close()

    async def run(self, scope: Scope, step: Step, results: dict[str, Any]) -> Outcome:
        calls = ProgramCalls(
            self.setup,
            scope,
            self._history,
            self._replies,
            self._made,
            self._cleanup,
            self._check,
            is_given=self._is_given,
        )
        seen, problem, has_raised = calls.seen, "", False
        status: StepStatus = "done"
        objection = None
        try:
            await self._execute(step, calls, resolve(step.args, results))
        except Halt as halt:
            status, problem, seen.error_line = halt.status, str(halt), halt.line
            objection = halt.objection
        except (monty.MontyError, SessionLost) as error:
            status, problem, seen.error_line = "failed", _problem(scope.run, error), self._line_of(error) or step.line
            if isinstance(error, monty.MontyRuntimeError) and str(error.exception()) in calls.rejections:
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
        self._made = calls.made
        try:
            answer = await self._collect(scope, seen, has_raised, is_over=status != "done" or step.id == self._last)
        except (PlanError, monty.MontyError, SessionLost) as error:
            if status == "done":
                return Outcome("failed", str(error), code=seen)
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

    async def _execute(self, step: Step, calls: ProgramCalls, variables: dict[str, Any]) -> None:
        tools = tuple(outlines(self.setup.tools).values())
        agents, (start, end) = frozenset(self.setup.tools.specialists), step.statements
        source, lines = rewritten(self.program.source, start, end, self._given, tools, agents)
        if not self._lines:
            variables = {TASK: self.task, "answer": None, **variables}
        if holding := {name: variables.pop(name) for name in list(variables) if _holds_table(variables[name])}:
            await self._sandbox.start("\n".join(f"{name} = {PREFIX}received({name})" for name in holding), holding)
        self._lines[self._sandbox.next_file] = lines
        try:
            requests = await self._with_rows(calls.scope, await self._sandbox.start(source, variables))
            while requests is not None:
                answers = await calls.answer(requests)
                self._sandbox.note_call()
                results = [[error, value, _holds_table(value)] for error, value in answers or ()]
                waits = await (self._sandbox.interrupt() if answers is None else self._sandbox.resume(results))
                requests = await self._with_rows(calls.scope, waits)
        except Halt:
            await self._sandbox.abandon()
            raise
        except monty.MontyRuntimeError as error:
            ends = (SystemExit, KeyboardInterrupt) if calls.stop else SystemExit  # by `return` and `replan`, or a stop
            if not isinstance(error.exception(), ends):
                raise

    async def _with_rows(self, scope: Scope, requests: list[Any] | None) -> list[Any] | None:
        """Give the code the rows of tables for as long as it asks for them, and return what it then waits for."""
        while requests and isinstance(requests[0], str):
            name, start, end = requests
            if (table := (await scope.run.journal.tables.named_in(name)).get(name)) is None:
                raise Halt("failed", f"nothing is stored as {name}. Get the table from its tool again.", 0)
            requests = await self._sandbox.resume([list(table.columns), table.cells(start, end)])
        return requests

    def _line_of(self, error: BaseException | None) -> int | None:
        """Return the error's innermost line that is the program's own, and not the prelude's."""
        error = error.__cause__ if isinstance(error, SessionLost) else error
        frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
        own = [(self._lines[frame.filename], frame.line) for frame in frames if frame.filename in self._lines]
        return next((lines[line] for lines, line in reversed(own) if line in lines), None)

    async def _collect(self, scope: Scope, seen: CodeRun, has_raised: bool, *, is_over: bool) -> Any:
        """Fill in what the sandbox knows of the step, and return the answer so far."""
        report = f"{PREFIX}report(answer, {PREFIX}locals(), {is_over})"
        await self._with_rows(scope, await self._sandbox.start(report, {}))
        counts, ending, answer, variables, raised_at = self._sandbox.result
        if has_raised and raised_at:
            seen.error_line = raised_at
        seen.counts |= counts
        seen.returned, seen.printed = bool(ending), self._sandbox.printed[self._printed :]
        self._printed += len(seen.printed)
        if "replan" in ending:
            seen.replan = clip(as_text(brought_out(ending["replan"] or "", "The reason")), 2000)
        seen.variables = self._kept(variables)
        return brought_out(ending.get("return", answer), "The answer")

    def _kept(self, variables: dict[str, Any]) -> dict[str, Any]:
        kept, own = {}, bound_names(self.program.body) | self._given
        for name in (name for name in variables if name in own and name != "answer"):
            with suppress(PlanError):
                value = brought_out(variables[name], name, _KEPT)
                if survives(variables[name]):
                    kept[name] = value
        return kept


def _holds_table(value: Any) -> bool:
    return any(references_in(value))


def _problem(run: Run, error: Exception) -> str:
    if isinstance(error, SessionLost):
        return str(error)
    said = (
        error.display("type-msg") if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else str(error)
    )
    kind, _, message = said.partition(": ")
    if "cannot suspend" in message:
        return "a tool cannot be called from a function that the standard library calls. Call it first, in a loop."
    said = f"{kind}: {concealed(run, message)}" if message else said
    return clip(said.replace(PREFIX, ""), 1000)
