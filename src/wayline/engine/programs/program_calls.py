"""Make the calls that a program's code waits for, through the one tool chain."""

import ast
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.errors import GraphInterrupt

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.history import Earlier, History
from wayline.engine.calls.replay import Replay
from wayline.engine.calls.request import ToolCall
from wayline.engine.calls.typed_arguments import host_value
from wayline.engine.calls.waits import WaitCall, make_wait, timeout_text
from wayline.engine.model.setup import Setup
from wayline.engine.programs.annotations import Annotations, UnknownType
from wayline.engine.programs.checks import outline
from wayline.engine.programs.cleanup import Cleanup
from wayline.engine.programs.crossing import Crossing, Value
from wayline.engine.programs.parking import Answer, Made, Parking
from wayline.engine.programs.prelude.calls import DROPPED, PARKED
from wayline.engine.programs.readings import Readings
from wayline.engine.programs.reply_types import ReplyType
from wayline.engine.programs.restating import EarlierWaits, ModelReplies, keep_reply, zone_of
from wayline.engine.programs.verbs import VERBS
from wayline.engine.run.branches import Schedule, concurrency, run_all
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.withheld import revealed
from wayline.state.calls import BY_MIDDLEWARE, Outcome
from wayline.state.errors import AuthorError, Failure, PlanError, ReplyError
from wayline.state.plan import Step
from wayline.state.programs.text import AGAIN, named_arguments
from wayline.state.trace import CodeRun, Observation, StepResult, StepStatus
from wayline.state.typed import Note, note_at
from wayline.state.values import digest

MOST_CALLS = 10_000
"""How many calls a model's program may make."""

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
    """Its name among the `ModelReplies`, or among the `EarlierWaits`."""
    answer: Answer | None = None
    """Set if the answer is known without making the call."""
    is_cleanup: bool = False
    """Whether a `finally` block makes it."""
    types: dict[str, Note] | None = None
    wait: WaitCall | None = None
    lane: str = ""
    """If it is a wait, its place in each `parallel` around it."""


@dataclass
class Shared:
    """What the code steps of one program have in common."""

    setup: Setup
    is_given: bool
    history: History | None
    replies: ModelReplies | None
    cleanup: Cleanup
    check: Check | None
    crossing: Crossing
    readings: Readings
    annotations: Annotations
    waits: EarlierWaits
    made: int = 0
    """How many calls they have made."""
    reply_types: dict[str, ReplyType] = field(default_factory=dict)


class ProgramCalls:
    """The calls of one code step. `seen` gathers what they say about it."""

    def __init__(self, shared: Shared, scope: Scope) -> None:
        self.shared, self.scope = shared, scope
        self.setup, self.history = shared.setup, shared.history
        self._cleanup, self._check = shared.cleanup, shared.check
        self.replay = Replay(scope, "The program")
        self.stop: Halt | None = None
        """Set once the budget has refused a call. From then on, only `finally` blocks make any."""
        self.refused_cleanup: Halt | None = None
        self.seen = CodeRun()
        self.rejections: set[str] = set()
        """The messages of the errors that the program got for calls that were rejected."""
        self._occurrences = Counter[str]()
        self._parking = Parking(scope)
        self._numbers = itertools.count()
        self._unanswered: dict[int, _Call] = {}
        """By number, the calls of this round and the parked ones."""
        self._is_held_by_check = False
        """Whether a node after `step` has paused, so that no branch may go on."""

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
            self._parking.drop()
            return None

    async def _answers(self, requests: list[Any]) -> list[Answer]:
        if requests[0][1] == PARKED:
            return [(None, await self._parking.released(self._make_all))]
        if requests[0][1] == DROPPED:
            self._parking.drop(requests[0][2])
            return [(None, None)]
        calls = {next(self._numbers): self._read(*request) for request in requests}
        await self.shared.crossing.store()
        if len(calls) == 1 and self._parking.is_empty:
            return [await self._make(*calls.values())]
        self._unanswered |= calls
        branches = {number: self.scope.branch_name(call.branch) for number, call in calls.items()}
        return list((await self._parking.answers(branches, self._make_all)).values())

    async def _make_all(self, numbers: list[int]) -> Made:
        """Make calls side by side, as far as they may be. Waits end or pause at once, so the first gets the event."""
        calls = {number: self._unanswered[number] for number in numbers}
        twins = {number: twin.place for number, call in calls.items() if (twin := self._twin(call))}
        are_checked = self._check and any(self._may_write(call) for call in calls.values() if not call.answer)
        in_turn = [number for number, call in calls.items() if are_checked or call.wait or len(calls) == 1]
        made: Made = {}
        for number in dict.fromkeys([*sorted(twins, key=twins.__getitem__), *in_turn]):
            made[number] = await self._answer_or_pause(number)
        rest = Schedule({str(number): [] for number in calls if number not in made})
        limit = concurrency(self.scope.config, self.setup.concurrency)
        await run_all(rest, limit, lambda n: self._answer_or_pause(int(n)), lambda n, each: made.update({int(n): each}))
        return made

    async def _answer_or_pause(self, number: int) -> Answer | GraphInterrupt:
        try:
            answer = await self._make(self._unanswered[number])
        except GraphInterrupt as pause:
            if self._is_held_by_check:
                raise
            return pause
        del self._unanswered[number]
        return answer

    def _twin(self, call: _Call) -> Earlier | None:
        """Return the write that a call may restate. Such calls go first, in the old order, so no race gets one held."""
        tool = self.setup.tools.get(call.name)
        return self.history.twin({tool.identity(call.args)}) if self.history and tool and not call.is_meant else None

    def _read(
        self,
        line: int,
        name: str,
        args: list[Any],
        kwargs: dict[str, Any],
        is_ignored: bool,
        is_cleanup: bool,
        lane: str = "",
    ) -> _Call:
        """Count, check and name a call. That goes in the program's order, so that names are the same on a resume."""
        if name in Readings.NAMES:
            given = self.shared.crossing.out_of(args, "a call's arguments")
            return self._named(_Call(0, line, name, {"given": given.data}, types={"given": given.note}), is_cleanup)
        self.shared.made += 1
        if self.shared.made > MOST_CALLS and not self.shared.is_given:
            raise Halt(
                "failed",
                f"the program has passed the limit of {MOST_CALLS:,} calls. Do less, or use a tool that takes a batch.",
                line,
            )
        self.seen.counts[str(line)] = self.seen.counts.get(str(line), 0) + 1
        try:
            call = self._bound(line, name, args, kwargs)
        except PlanError as error:
            raise Halt("failed", str(error), line) from None
        except (TypeError, UnknownType, AuthorError) as error:
            self.seen.unchecked |= is_ignored
            return _Call(self.shared.made, line, name, {}, answer=_raising(Failure.of(TypeError, str(error))))
        call = self._named(replace(call, is_ignored=is_ignored, lane=lane if call.wait else ""), is_cleanup)
        self.replay.reach(call.branch, self.setup.tools.get(call.name), is_agent=call.name == ":react")
        if call.wait:
            branch = self.scope.branch_name(call.branch)
            return replace(call, reply_name=self.shared.waits.name(call.wait, branch, lane, again=call.is_meant))
        replies = self.shared.replies
        return replace(call, reply_name=replies.name(**call.args)) if replies and call.name == ":llm" else call

    def _named(self, call: _Call, is_cleanup: bool) -> _Call:
        same = digest(call.name, call.args) + call.lane
        self._occurrences[same] += 1
        after_stop = f" after {self.shared.made}" if self.stop else ""  # a run that goes on must not get these results
        return replace(call, branch=f"{same}:{self._occurrences[same]}{after_stop}", is_cleanup=is_cleanup)

    def _bound(self, line: int, name: str, args: list[Any], kwargs: dict[str, Any]) -> _Call:
        """Return the call with its arguments by name. Raises `TypeError` if they do not fit."""
        crossing, number, tool = self.shared.crossing, self.shared.made, self.setup.tools.get(name)
        if tool is None:
            verb = VERBS[name[1:]]
            given = crossing.out_of(verb.bind(args, kwargs), "a call's arguments", is_for_reader=True)
            types = {own: self._reply_type(given, own) for own in verb.unevaluated if own in given.data}
            if verb.wait is None:
                return _Call(number, line, name, verb.arguments(**given.data | types))
            values = {own: host_value(given.data[own], note_at(given.note, own)) for own in given.data.keys() - types}
            is_meant = bool(values.pop(AGAIN, False))
            wait = verb.wait(**values | types).in_zone(zone_of(self.scope.run))
            return _Call(number, line, name, {"for": wait.subject, "limit": wait.limit}, is_meant=is_meant, wait=wait)
        is_meant = AGAIN not in tool.parameters and bool(kwargs.pop(AGAIN, False))
        named = named_arguments(outline(tool), args, kwargs)
        given = crossing.out_of(named, "a call's arguments", is_for_reader=tool.is_agent)
        notes = {own: note for own in given.data if (note := note_at(given.note, own))}
        bound = tool.bind(given.data, is_by_model=not crossing.keeps_types)  # as the call of a paused run was named
        return _Call(number, line, name, bound, is_meant=is_meant, types=notes if crossing.keeps_types else None)

    def _reply_type(self, given: Value, parameter: str) -> ReplyType:
        """Read a verb's argument that is a type's text, or a list of choices."""
        wanted, known = given.data[parameter], self.shared.reply_types
        if not isinstance(wanted, str):
            return ReplyType.of_choices(wanted, note_at(given.note, parameter))
        if wanted not in known:
            known[wanted] = ReplyType.of(self.shared.annotations.of_text(wanted))
        return known[wanted]

    async def _make(self, call: _Call) -> Answer:
        if call.answer:
            return call.answer
        if self.stop and not call.is_cleanup:
            raise self.stop
        if self.stop and self._may_write(call):
            await self._cleanup.before_write(str(self.stop))
        scope = self._cleanup.scope_for(self.scope, is_cleanup=call.is_cleanup)
        if call.name in Readings.NAMES:
            return await self._take_reading(scope, call)
        if call.wait:
            return await self._wait(scope.branch(call.branch), call, call.wait)
        if call.name.startswith(":"):
            return await self._run_verb(scope, call)
        if doubt := self._doubt_about(call):
            raise Halt("held", doubt, call.line)
        id = self._id_of(call)
        made = ToolCall(id, call.name, call.args, self.setup.tools, call.is_meant, call.line, history=self.history)
        made = replace(made, is_ignored=call.is_ignored and bool(self.history), types=call.types)
        ended = await call_tool(self.replay.branch(scope, call.branch), made)
        is_stood_in_for = ended.decision == BY_MIDDLEWARE and not ended.read_only
        self.seen.changed |= ended.decision in ("edit", "respond") or is_stood_in_for
        if ended.status in ("stopped", "held"):
            raise Halt(ended.status, ended.value, call.line)
        self.seen.unchecked |= call.is_ignored and ended.value is not None  # None cannot report a failure
        if ended.failure:
            self.seen.unchecked |= not ended.read_only
            return self._error(ended, ended.failure)
        await self._checked(call, ended.value, tool=ended.tool, args=ended.args)
        return None, await self.shared.crossing.into(Value(ended.value, ended.types))

    async def _take_reading(self, scope: Scope, call: _Call) -> Answer:
        given = Value(call.args["given"], (call.types or {})["given"])
        taken = await self.shared.readings.take(scope.branch(call.branch), call.name, given)
        return _raising(taken) if isinstance(taken, Failure) else (None, await self.shared.crossing.into(taken))

    async def _wait(self, scope: Scope, call: _Call, wait: WaitCall) -> Answer:
        if doubt := await self.shared.waits.keep(scope, call.reply_name, wait, call.lane):
            raise Halt("held", doubt, call.line)
        ended = await make_wait(scope, wait, call.line)
        if ended.ending == "timeout":
            return _raising(Failure.of(TimeoutError, timeout_text(ended)))
        return None, await self.shared.crossing.into(Value(ended.value, ended.types))

    def _doubt_about(self, call: _Call) -> str:
        """Say why a new write could be an earlier one with another time or UUID in it, if it could."""
        if not (self.history and self.shared.readings.are_repeated and self._may_write(call)) or self._twin(call):
            return ""
        return self.shared.readings.doubt(self.history.skipped(call.name), call.args, is_meant=call.is_meant)

    async def _checked(self, call: _Call, value: Any, **step: Any) -> None:
        """Put a call to the nodes after `step`, as a step of its own, before the program gets its result."""
        if self._check is None or self.stop:
            return
        as_step = Step.model_construct(id=self._id_of(call), line=call.line, **step)
        ended = StepResult(step=as_step, status="done", value=value, path=self.scope.run.path[:-1])
        try:
            result = await self._check(ended)
        except GraphInterrupt:
            self._is_held_by_check = True
            raise
        if result.status != "done":
            raise Halt(result.status, result.value, call.line, result.objection)

    def _id_of(self, call: _Call) -> str:
        return f"{self.scope.run.path[-1]}.{call.number}"

    def _may_write(self, call: _Call) -> bool:
        tool = self.setup.tools.get(call.name)
        if tool or call.name in Readings.NAMES:
            return tool is not None and not tool.policy.read_only
        return VERBS[call.name[1:]].effect == "writes"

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
        self.seen.unchecked |= call.is_ignored or (outcome.status != "done" and verb.effect == "writes")
        if outcome.status != "done":
            return _raising(Failure.of(RuntimeError, outcome.value))
        await self._checked(call, outcome.value, **{"goal" if verb.effect == "writes" else "prompt": call.args["text"]})
        return None, await self.shared.crossing.into(Value(outcome.value, outcome.types))

    def _error(self, ended: Observation, failure: Failure) -> Answer:
        message = revealed(self.scope.run, failure.message)
        if ended.status == "rejected":
            self.rejections.add(message)
        return _raising(replace(failure, message=message))


def _raising(failure: Failure) -> Answer:
    """Return the answer that raises a failure in the program, as an exception of its own class."""
    if failure.is_a(KeyError):  # its text is the key's repr
        with suppress(ValueError, SyntaxError):
            return failure.classes, [ast.literal_eval(failure.message)]
    return failure.classes, [failure.message] if failure.message else []
