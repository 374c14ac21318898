"""The repeat decision: whether a call runs, gets an earlier result, is held, or waits for a person.

`decide` judges every call, in replans, repairs, new attempts, resumes and forks alike. It changes nothing, so the tool
chain asks it again wherever middleware or a person may have changed the arguments.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.calls.forks import why_fork_asks
from wayline.engine.calls.history import AGAIN_FIX, Earlier
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.run.entries import Declined
from wayline.engine.run.ledger import Ledger, Line, in_doubt
from wayline.engine.run.scope import Run, Scope
from wayline.state.calls import ToolResult
from wayline.state.errors import Failure
from wayline.state.trace import Observation, Repair
from wayline.state.values import as_text, call_text, clip, counted
from wayline.state.writes import Write

_NOT_AGAIN = "It is not tried again, since that could do it twice."


@dataclass(frozen=True)
class Proceed:
    """The call goes on down the chain."""

    is_meant: bool = False
    """Whether it is known to be a deliberate repeat."""


@dataclass(frozen=True)
class Reuse:
    """The call does not run, and ends as an earlier one did."""

    result: ToolResult
    restates: Earlier | None = None


@dataclass(frozen=True)
class Hold:
    """The call does not run, since it could make a write twice. The result tells its caller why."""

    result: ToolResult


@dataclass(frozen=True)
class Ask:
    """The call runs only if a person approves it, whatever the rules for approval say."""

    reason: str
    is_meant: bool = False


def decide(scope: Scope, call: ToolCall) -> Proceed | Reuse | Hold | Ask:
    """Judge a call by what its thread has done so far. The first rule that applies decides."""
    if call.name not in call.tools:
        return Proceed()
    run = scope.run
    has_reason_to_look = call.may_write and (run.writes_before or not run.ledger.all_went_as_asked)
    same = run.ledger.same_call(call.name, call.tool.identity, call.args) if has_reason_to_look else []
    made = [line for line in same if line.write.status == "done" and line.write.number < run.writes_before]
    is_meant = call.history is not None and bool(made)  # a program that has restated them all wants one more
    return (
        _cut_short(scope, call)
        or _restated(run.ledger, call, same)
        or _still_unknown(run.ledger, call, same)
        or (None if call.again or is_meant else _already_made(call, made))
        or _needs_a_person(scope, call, same, is_meant)
        or Proceed(is_meant)
    )


async def judge_repeat(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Act on `decide`, as a link of the tool chain."""
    match decision := decide(scope, call):
        case Proceed() | Ask():
            reason = decision.reason if isinstance(decision, Ask) else ""
            if call.history or reason:
                call = replace(call, history=None, again=call.again or decision.is_meant, must_ask=reason)
            return await inner(scope, call)
        case Reuse(restates=Earlier() as earlier) if call.history:
            call.history.claim(earlier)
            shown = clip(call_text(call.name, call.args), 200)
            scope.log(Repair(text=f"Kept the earlier result of {shown}, and did not run it again."))
        case Hold(result=ToolResult(write=Write() as write)):
            scope.run.ledger.put(scope.key, Line(write, has_ended=True))
            log_call(scope, replace(call, args=write.args), write.at)
        case _:
            log_call(scope, call)
    return decision.result


def declined(decision: dict[str, Any]) -> ToolResult:
    """Return the result of a call that a person rejected, or answered in the tool's place."""
    kind, message = decision["type"], decision.get("message", "")
    if kind == "respond":
        return ToolResult("done", message, decision=kind)
    return ToolResult("rejected", f"A person rejected this call. Do not try it again. {message}", decision=kind)


def open_intents(run: Run, call: ToolCall) -> list[Write]:
    """Return the failed writes whose idempotency key this call may take over, the best first.

    Those are the write that it repairs, and earlier tries at this very call, of which unknown ones come first.
    """
    ledger = run.ledger
    if ledger.all_went_as_asked:
        return []
    repaired = ledger.line(run.repairing or "")
    own = [repaired] if repaired and repaired.write.tool == call.name else []
    same = [line for line in ledger.same_call(call.name, call.tool.identity, call.args) if _ran_as(call, line.write)]
    return _failed_tries(ledger, own) + sorted(_failed_tries(ledger, same), key=lambda write: write.status != "unknown")


# The rules


def _cut_short(scope: Scope, call: ToolCall) -> Proceed | Hold | None:
    """Hold a write that was under way at a crash or a cancel, unless its tool makes a second try safe."""
    if (line := scope.run.ledger.line(scope.key)) is None:
        return None
    if line.has_ended:  # middleware paused after the call, and is about to replay it
        return Proceed()
    if call.tool.may_try_again:
        return None
    problem = f"The run was cut short during this call, so it may have taken effect. {_NOT_AGAIN}"
    write = replace(line.write, result=problem, seconds=time.time() - line.write.at)
    return Hold(replace(_unknown_again(problem), write=write, decision=None if write.args == call.args else "edit"))


def _restated(ledger: Ledger, call: ToolCall, same: list[Line]) -> Reuse | Hold | None:
    """Give a program that starts over after a setback the results of the writes that it makes again in order."""
    if (history := call.history) is None or call.tool.policy.read_only:
        return None
    shown = clip(call_text(call.name, call.args), 300)
    if not call.again and (earlier := history.twin({call.tool.identity(call.args)})):
        if history.may_reuse(earlier):
            return Reuse(ToolResult("done", earlier.value, restated=True), restates=earlier)
        if earlier.writes:
            return _held(f"{shown} was already made, so it was not run. {AGAIN_FIX}")
    unknown = [write for write in _failed_tries(ledger, same) if write.status == "unknown" and _ran_as(call, write)]
    if not call.again and call.tool.may_try_again and any(map(history.may_have_changed_a_read, unknown)):
        return _held(
            f"{shown} was not tried again. It may have taken effect, and a read before it now gives something else. "
            "Use that read's earlier result, or add again=True to the call."
        )
    return _held(problem) if (problem := history.outdated()) else None


def _still_unknown(ledger: Ledger, call: ToolCall, same: list[Line]) -> Hold | None:
    """Hold a repeat of a write of unknown outcome, unless its tool makes that safe and it is repeated as it ran."""
    if call.may_write and call.tool.is_agent and "task" in call.tool.parameters and not call.tool.may_try_again:
        # A graph that writes unseen is asked in words, so any new task could be the same one reworded.
        ended = (line.write for line in ledger.lines() if line.has_ended and line.write.tool == call.name)
        if in_doubt(ended):
            return Hold(_unknown_again(f"Not run: an earlier call of {call.name} may have taken effect in part."))
    for line in (line for line in same if line.write.status != "done"):
        write = next(iter(_failed_tries(ledger, [line])), None)
        if write is None or write.status != "unknown":
            continue
        if _ran_as(call, line.write) and not call.tool.may_try_again:
            return Hold(_unknown_again(f"This call was made before, and may have taken effect. {_NOT_AGAIN}"))
        if call.asked is None and not _ran_as(call, line.write) and not _ran_as(call, write):
            return Hold(ToolResult("failed", f"Not run. {_changed_to(write)}, which may have taken effect."))
    return None


def _already_made(call: ToolCall, made: list[Line]) -> Hold | None:
    """Hold a write that succeeded before the setback. Once told of each success, the caller may make it again."""
    made = [line for line in made if call.asked is None or _ran_as(call, line.write)]
    if len(made) <= call.times_held:
        return None
    last = made[-1]
    result = clip(as_text(last.call.value), call.tool.policy.max_result) if last.call else last.write.result
    if not _ran_as(call, last.write):
        return _held(f"Not run. {_changed_to(last.write)}, which was already made. It gave: {result}")
    return _held(f"Not run, since this very call was already made ({counted(len(made), 'time')}). It gave: {result}")


def _needs_a_person(scope: Scope, call: ToolCall, same: list[Line], is_meant: bool) -> Reuse | Ask | None:
    """Ask a person about a call that one did not let through, or that another branch of the thread made.

    A rejection stands for the rest of the run, so that no repair or replan can wear a person down.
    """
    journal, reasons = scope.run.journal, []
    if reason := why_fork_asks(scope, call):
        reasons.append(reason)
    if earlier := journal.get(Declined, call.tool.identity(call.args)):
        is_rejected = earlier.decision["type"] == "reject"
        if is_rejected and not scope.has_asked:
            return Reuse(declined(earlier.decision))
        did = "rejected it" if is_rejected else "answered in its place"
        message = clip(earlier.decision.get("message", ""), 300)
        reasons.append(f"This call was asked for before, and was not run: a person {did}. {message}".strip())
    elif edited := [line.write for line in same if line.has_ended and not _ran_as(call, line.write)]:
        changed = clip(call_text(edited[-1].tool, edited[-1].args), 1000)
        reasons.append(f"This call was asked for before, and a person changed it to {changed}.")
    return Ask("\n".join(reasons), is_meant) if reasons else None


def _failed_tries(ledger: Ledger, lines: list[Line]) -> list[Write]:
    """Return the latest try at each line's intent, where that try is over and did not succeed."""
    latest = (ledger.latest_try(line.write) for line in lines if line.write.status != "done")
    return [line.write for line in latest if line.has_ended and line.write.status != "done"]


def _ran_as(call: ToolCall, write: Write | Observation) -> bool:
    """Return whether an earlier call of the same tool ran with this call's arguments, however they are spelled."""
    return write.args == call.args or call.tool.identity(write.args) == call.tool.identity(call.args)


def _changed_to(write: Write) -> str:
    return f"A person changed this call to {clip(call_text(write.tool, write.args), 1000)}"


def _held(why: str) -> Hold:
    return Hold(ToolResult("held", why))


def _unknown_again(why: str) -> ToolResult:
    return ToolResult("failed", why, failure=Failure.of(RuntimeError, why, may_have_acted=True))
