"""The repeat decision: whether a call runs, gets an earlier result, is held, or waits for a person.

`decide` judges every call, in replans, repairs, retries, resumes, forks and new tasks alike. It changes nothing, so the
tool chain asks it again wherever middleware or a person may have changed the arguments.
"""

from dataclasses import dataclass, replace
from typing import Any

from wayline.engine.calls.forks import is_of_another_branch, why_fork_asks
from wayline.engine.calls.history import AGAIN_FIX, Earlier
from wayline.engine.calls.request import CallTool, ToolCall, log_call
from wayline.engine.run import clock
from wayline.engine.run.entries import Blocked, Declined, Edited, Reentered, Resolved
from wayline.engine.run.ledger import Ledger, Line
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.sync_async import sleep
from wayline.state.calls import ToolResult
from wayline.state.errors import Failure, MadeOnce
from wayline.state.trace import Repair
from wayline.state.values import as_text, call_text, clip, counted
from wayline.state.writes import Write


@dataclass(frozen=True)
class Proceed:
    """The call goes on down the chain."""

    is_meant: bool = False
    """Whether it is known to be a deliberate repeat."""


@dataclass(frozen=True)
class Reuse:
    """The call does not run, and ends as an earlier one did."""

    result: ToolResult
    args: dict[str, Any] | None = None
    """The arguments that the earlier call ran with."""
    restates: Earlier | None = None


@dataclass(frozen=True)
class Hold:
    """The call does not run, since it could make a write twice. The result tells its caller why."""

    result: ToolResult
    repeats: Write | None = None
    """The earlier write that may have taken effect, if that is the reason."""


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
    has_reason_to_look = call.may_write and (run.writes_before or run.ledger.has_edits)
    same = run.ledger.same_call(call.name, call.tool.identity, call.args) if has_reason_to_look else []
    made = [line for line in same if line.write.status == "done" and line.write.number < run.writes_before]
    is_meant = call.history is not None and bool(made)  # a program that has restated them all wants one more
    return (
        _cut_short(scope, call)
        or _restated(run, call)
        or _may_have_acted(scope, call)
        or _edit_of_a_further_try(scope, call)
        or _made_in_this_task(run, call)
        or _made_before_retry(run, call)
        or _found_to_be_made(run, call)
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
            call.history.claim(earlier, is_ignored=call.is_ignored)
            shown = clip(call_text(call.name, call.args), 200)
            scope.log(Repair(text=f"Kept the earlier result of {shown}, and did not run it again."))
        case Reuse(args=dict() as args):
            log_call(scope, replace(call, args=args))
        case Hold(result=ToolResult(write=Write() as write)):
            scope.run.ledger.put(scope.key, Line(write, has_ended=True))
            log_call(scope, replace(call, args=write.args), write.at)
        case Hold(repeats=Write(status="unknown") as write):
            await scope.run.journal.append(Blocked(key=f"{scope.run.owner}:{write.key}"))
            log_call(scope, call)
        case _:
            log_call(scope, call)
    return decision.result


async def take_turns(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    """Let a write that is made once in a task wait while the same one is under way, and be judged by how that ends."""
    if not _is_made_once(scope.run, call):
        return await inner(scope, call)
    name, holders = call.tool.identity(call.args), scope.run.turns
    while not f"{scope.key}|".startswith(holders.setdefault(name, f"{scope.key}|")):
        scope.run.stop.check()
        await sleep(0.01)
    try:
        return await inner(scope, call)
    finally:
        if holders.get(name) == f"{scope.key}|":  # and not a call around this one
            del holders[name]


def declined(decision: dict[str, Any]) -> ToolResult:
    """Return the result of a call that a person rejected, or answered in the tool's place."""
    kind, message = decision["type"], decision.get("message", "")
    if kind == "respond":
        return ToolResult("done", message, decision=kind)
    return ToolResult("rejected", f"A person rejected this call. Do not try it again. {message}", decision=kind)


async def reopen_if_failed(scope: Scope, call: ToolCall, node: str) -> None:
    """Let a node that LangGraph retries make a failed call again, if that is safe and it has not acted on the failure.

    `node` is the node's place.
    """
    journal, line = scope.run.journal, scope.run.ledger.line(scope.key)
    if not (ended := journal.ending(scope.key)) or ended.observation.status != "failed" or call.tool.is_agent:
        return
    is_safe = line is None or not line.write.counts or _is_safe_to_repeat(call, line.write)
    if is_safe and not journal.has_acted(node, after=ended.seq):
        await journal.append(Reentered(key=scope.key))


def open_intents(run: Run, call: ToolCall) -> list[Write]:
    """Return the failed writes whose idempotency key this call may take over, the best first.

    Those are the write that it repairs, and earlier tries at this very call, of which the doubtful ones come first.
    """
    ledger = run.ledger
    if ledger.whole.all_went_as_asked:
        return []
    repaired = ledger.line(run.repairing or "")
    own = [repaired] if repaired and repaired.write.tool == call.name else []
    tries = [
        *_doubts_about(run, call),
        *_failed_tries(ledger, ledger.open_tries(call.name, call.tool.identity, call.args)),
    ]
    found = _failed_tries(ledger, own) + [write for write in tries if _is_same_write(call, write)]
    return [write for write in found if not _is_given_up(run, call, write)]


# The rules


def _cut_short(scope: Scope, call: ToolCall) -> Proceed | Reuse | Hold | None:
    """Hold a write that was under way at a crash or a cancel, unless its tool makes a second try safe."""
    if (line := scope.run.ledger.line(scope.key)) is None:
        return None
    if (checked := scope.run.journal.get(Resolved, scope.key)) and checked.write.status == "done":
        decision = None if checked.write.asked is None else "edit"
        return Reuse(ToolResult("done", checked.value, decision=decision, types=checked.types), checked.write.args)
    is_in_doubt = line.write.status == "unknown" or line.write.may_have_acted
    if line.has_ended and not (is_in_doubt and line.call and line.call.status == "stopped"):  # as by the time budget
        return Proceed()  # middleware paused after the call and is about to replay it, or it is known not to be made
    if _is_safe_to_repeat(call, line.write):
        return None
    problem = f"The run was cut short during this call, so it may have taken effect. {_why_not_again(call)}"
    write = replace(line.write, result=problem, seconds=clock.now() - line.write.at)
    return Hold(replace(_in_doubt(problem, write), write=write, decision=None if write.args == call.args else "edit"))


def _restated(run: Run, call: ToolCall) -> Reuse | Hold | None:
    """Give a program that starts over after a setback the results of the writes that it makes again in order."""
    if (history := call.history) is None or call.tool.policy.read_only:
        return None
    shown = clip(call_text(call.name, call.args), 300)
    if not call.again and (earlier := history.twin({call.tool.identity(call.args)})):
        if history.may_reuse(earlier, is_ignored=call.is_ignored):
            return Reuse(ToolResult("done", earlier.value, restated=True, types=earlier.types), restates=earlier)
        if earlier.writes:
            return _held(f"{shown} was already made, so it was not run. {AGAIN_FIX}")
    unknown = [write for write in _doubts_about(run, call) if _is_same_write(call, write)]
    if not call.again and call.tool.may_try_again and any(map(history.may_have_changed_a_read, unknown)):
        return _held(
            f"{shown} was not tried again. It may have taken effect, and a read before it now gives something else. "
            "Use that read's earlier result, or add again=True to the call."
        )
    return _held(problem) if (problem := history.outdated()) else None


def _may_have_acted(scope: Scope, call: ToolCall) -> Hold | None:
    """Hold a repeat of a write that gave no result and may have acted, unless its tool makes that safe."""
    if call.may_write and call.tool.is_agent and "task" in call.tool.parameters and not call.tool.may_try_again:
        # A graph that writes unseen is asked in words, so any new task could be the same one reworded.
        for line in scope.run.ledger.doubts().values():
            if line.has_ended and line.write.tool == call.name:
                problem = f"Not run: an earlier call of {call.name} may have taken effect in part."
                return Hold(_in_doubt(problem, line.write), line.write)
    doubts = _doubts_about(scope.run, call)
    if doubts and why_fork_asks(scope, call):  # its question tells of the other branches' writes, and of no others
        doubts = [write for write in doubts if not is_of_another_branch(scope, write)]
    for write in doubts:
        if _is_same_write(call, write) and not _is_safe_to_repeat(call, write):
            problem = f"This call was made before, and may have taken effect. {_why_not_again(call)}"
            return Hold(_in_doubt(f"{problem} It gave: {write.result or 'no reply'}", write), write)
        if call.asked is None and _was_edited_from(call, write):
            return Hold(ToolResult("failed", f"Not run. {_changed_to(write)}, which may have taken effect."))
    return None


def _edit_of_a_further_try(scope: Scope, call: ToolCall) -> Hold | None:
    """Hold a further try at a write that may have acted, if an edit has made it another write with another key."""
    if call.asked is None or scope.run.journal.get(Edited, scope.key):  # a fork's edit is meant as another write
        return None
    for write in _doubts_about(scope.run, replace(call, args=call.asked, asked=None)):
        if not _is_same_write(call, write):
            first = clip(call_text(write.tool, write.args), 300)
            problem = f"Not run with other arguments, since {first} may have taken effect."
            return Hold(_in_doubt(problem, write), write)
    return None


def _made_in_this_task(run: Run, call: ToolCall) -> Hold | None:
    """Hold ReAct from repeating a write whose tool says what makes it the same one. No model can insist on that.

    Nor can it by calling a subagent again, though a program inside one call may repeat its own write.
    """
    if not _is_made_once(run, call):
        return None
    is_named = call.tool.policy.identity is not None
    # A key alone does not say that two agents of a workflow, each with a task of its own, mean the same write.
    ledger = run.ledger.whole if is_named else run.ledger
    for line in ledger.same_call(call.name, call.tool.identity, call.args, outside=run.react_call):
        if line.write.status == "done" and _is_same_write(call, line.write):
            made = f"{clip(call_text(call.name, line.write.args), 300)} was already made in this task"
            problem = f"Not run, since {made}, and it is never made twice. It gave: {_result_of(call, line)}"
            return Hold(ToolResult("held", problem, failure=Failure.of(MadeOnce, problem)))
    return None


def _is_made_once(run: Run, call: ToolCall) -> bool:
    return bool(run.react_call) and call.may_write and (call.tool.policy.identity is not None or call.tool.takes_key)


def _made_before_retry(run: Run, call: ToolCall) -> Reuse | None:
    """After `retry_failed`, give a write the result of a done one with its `identity`, whatever else has changed."""
    if not (run.journal.retried_at and call.may_write and call.tool.policy.identity is not None) or call.again:
        return None
    for line in run.ledger.same_call(call.name, call.tool.identity, call.args):
        if line.call and line.write.status == "done" and _is_same_write(call, line.write):
            return Reuse(ToolResult("done", line.call.value, types=line.call.types), line.write.args)
    return None


def _found_to_be_made(run: Run, call: ToolCall) -> Hold | None:
    """Hold ReAct once from a write that was left unknown, and that a person has since found made."""
    if call.is_by_react and not call.times_held and (write := _checked_as_made(run, call)):
        return _held(f"Not run, since a person has checked that this call was already made. It gave: {write.result}")
    return None


def _checked_as_made(run: Run, call: ToolCall) -> Write | None:
    earlier = run.journal.header.earlier_writes if run.journal.header else ()
    checked = [*earlier, *(entry.write for entry in run.journal.entries(Resolved))]
    return next((w for w in checked if w.status == "done" and w.tool == call.name and _is_same_write(call, w)), None)


def _already_made(call: ToolCall, made: list[Line]) -> Hold | None:
    """Hold a write that succeeded before the setback. Once told of each success, the caller may make it again."""
    made = [line for line in made if call.asked is None or _is_same_write(call, line.write)]
    if len(made) <= call.times_held:
        return None
    last, result = made[-1], _result_of(call, made[-1])
    if _was_edited_from(call, last.write):
        return _held(f"Not run. {_changed_to(last.write)}, which was already made. It gave: {result}")
    return _held(f"Not run, since this very call was already made ({counted(len(made), 'time')}). It gave: {result}")


def _needs_a_person(scope: Scope, call: ToolCall, same: list[Line], is_meant: bool) -> Reuse | Ask | None:
    """Ask a person about a call that one did not let through, or that another branch of the thread made.

    A rejection stands for the rest of the run, so that no repair or replan can wear a person down. Every other call of
    that tool asks, so that none can be split up or reworded to slip under a rule.
    """
    journal, reasons = scope.run.journal, []
    if reason := why_fork_asks(scope, call):
        reasons.append(reason)
    if call.tool.policy.identity is None and (made := [w for w in scope.run.may_stand_for if w.tool == call.name]):
        calls = "\n".join(clip(str(write), 500) for write in made[:20])
        reasons.append(f"This call is new in the retry. It may be one that was already made, in other words:\n{calls}")
    if _checked_as_made(scope.run, call):
        reasons.append("This call was made before, and got no reply. A person has checked that it took effect.")
    if earlier := journal.get(Declined, call.tool.fingerprint(call.args)):
        is_rejected = earlier.decision["type"] == "reject"
        if is_rejected and not scope.has_asked:
            return Reuse(declined(earlier.decision))
        did = "rejected it" if is_rejected else "answered in its place"
        message = clip(earlier.decision.get("message", ""), 300)
        reasons.append(f"This call was asked for before, and was not run: a person {did}. {message}".strip())
    elif edited := [line.write for line in same if line.has_ended and _was_edited_from(call, line.write)]:
        changed = clip(call_text(edited[-1].tool, edited[-1].args), 1000)
        reasons.append(f"This call was asked for before, and a person changed it to {changed}.")
    elif call.name in journal.rejected_tools:
        did = "rejected" if journal.rejected_tools[call.name] else "not approved"
        reasons.append(f"A person has {did} an earlier call of {call.name} in this task.")
    return Ask("\n".join(reasons), is_meant) if reasons else None


def _doubts_about(run: Run, call: ToolCall) -> list[Write]:
    """Return the thread's writes that were asked for or ran as this one, and may have acted. Unknown ones are first."""
    whole = run.ledger.whole
    if whole.all_went_as_asked or not call.may_write:
        return []
    tries = _failed_tries(whole, whole.open_tries(call.name, call.tool.identity, call.args))
    doubts = (write for write in tries if write.may_have_acted and not _is_given_up(run, call, write))
    return sorted(doubts, key=lambda write: write.status != "unknown")


def _is_given_up(run: Run, call: ToolCall, write: Write) -> bool:
    """Whether a person, by calling `retry_failed`, has asked for this failed write to be made anew."""
    return (write.key, write.at) in run.journal.given_up and not call.is_by_react


def _failed_tries(ledger: Ledger, lines: list[Line]) -> list[Write]:
    """Return the latest try at each line's intent, where that try is over and did not succeed."""
    latest = (ledger.whole.latest_try(line.write) for line in lines if line.write.status != "done")
    return [line.write for line in latest if (line.has_ended or line.is_abandoned) and line.write.status != "done"]


def _is_safe_to_repeat(call: ToolCall, write: Write) -> bool:
    """Whether a further try cannot make a write twice: by the tool's nature, or under a key that is still known."""
    policy, key_age = call.tool.policy, clock.now() - (write.key_since or write.at)
    return policy.safe_to_repeat or policy.read_only or (call.tool.takes_key and key_age < policy.key_seconds)


def _why_not_again(call: ToolCall) -> str:
    forgotten = "The service may have forgotten its idempotency key. " if call.tool.takes_key else ""
    return f"{forgotten}It is not tried again, since that could do it twice."


def _is_same_write(call: ToolCall, write: Write) -> bool:
    return write.args == call.args or call.tool.identity(write.args) == call.tool.identity(call.args)


def _was_edited_from(call: ToolCall, write: Write) -> bool:
    """Whether a person gave an earlier call other arguments than this one has."""
    return write.asked is not None and call.tool.fingerprint(write.args) != call.tool.fingerprint(call.args)


def _result_of(call: ToolCall, line: Line) -> str:
    return clip(as_text(line.call.value), call.tool.policy.max_result) if line.call else line.write.result


def _changed_to(write: Write) -> str:
    return f"A person changed this call to {clip(call_text(write.tool, write.args), 1000)}"


def _held(why: str) -> Hold:
    return Hold(ToolResult("held", why))


def _in_doubt(why: str, write: Write) -> ToolResult:
    return ToolResult("failed", why, failure=Failure.of(RuntimeError, why).like(write))
