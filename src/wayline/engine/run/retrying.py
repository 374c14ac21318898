"""`retry_failed`: run a thread's last program, or a workflow's failed node, again in the same run.

The work goes back to its old place in the journal, so its finished writes give their results as after a resume. A call
that failed, and any read, is made afresh in a branch below its old one, where it has no key and no approval yet.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from wayline.engine.run import internals, snapshots
from wayline.engine.run.entries import CallEnded, Reentered, Retried
from wayline.engine.run.journal import Journal
from wayline.engine.run.reentry import ending_in, reenter
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.snapshots import RunnableGraph
from wayline.state.errors import ResumeError
from wayline.state.trace import Observation, Record, Repair
from wayline.state.values import call_text, clip, digest
from wayline.state.waits import Wait
from wayline.state.writes import Write

_RUNS_A_PLAN = "execute"
_NEW_TASK = "Give the thread a new task that says what is left to do."
_BY_REACT = f"the run has no plan or program, and under ReAct a model would choose its calls anew. {_NEW_TASK}"


@dataclass(frozen=True)
class RetryFailed:
    """The input with which `invoke` or `stream` does what `retry_failed` does."""


async def begin_retry(graph: RunnableGraph, journal: Journal, config: RunnableConfig) -> None:
    """Prepare a locked thread, which the caller then resumes. A run in which nothing failed is left as it is."""
    state = await snapshots.stored_state(graph, snapshots.at_newest(config))
    check_retry(graph, journal, state)
    if not graph.is_workflow:
        calls = (record for record in state.values["trace"] if isinstance(record, Observation))
        has_failure = any(call.status == "failed" or call.has_expired for call in calls)
        if state.values["stop_reason"] == "done" and not has_failure:
            return
        if not await reenter(graph, journal, config, [_RUNS_A_PLAN]):
            raise ResumeError(f"retry_failed was refused, since the run ended before its plan began. {_NEW_TASK}")
    elif not state.next:
        return
    await journal.append(Retried())


def check_retry(graph: RunnableGraph, journal: Journal, state: StateSnapshot) -> None:
    """Raise `ResumeError` if the thread's run cannot be retried."""
    if refusal := _refusal(graph, journal, snapshots.without_decided(state, journal)):
        raise ResumeError(f"retry_failed was refused, since {refusal}")


def _refusal(graph: RunnableGraph, journal: Journal, state: StateSnapshot) -> str:
    if unknown := journal.unknown_writes():
        return (
            f"it is unknown whether this took effect: {_listed(unknown)}. Check it, and then record the outcome under "
            f"the key {unknown[0].key!r}, with resolve_write or the command `resolve`."
        )
    if state.interrupts:
        waits = map(Wait.of, state.interrupts)
        if all(wait and not wait.needs_person for wait in waits):
            return "the run waits for a time or an event. It goes on with invoke(None, config) once that has come."
        return "the run waits for a decision. Resume it with that first."
    if graph.is_team:
        return f"a team's conversation cannot be taken back to one of its programs. {_NEW_TASK}"
    if not graph.is_workflow:
        if state.next:
            return "the run has not ended. Resume it first, as with invoke(None, config)."
        return _BY_REACT if state.values.get("plan") is None else ""
    if not state.next:
        since = (write for write in journal.all_writes() if (write.key, write.at) not in journal.given_up)
        failed = [write for write in since if journal.whole.latest_try(write).write.status != "done"]
        return f"no node failed: the workflow went on past {_listed(failed)}. {_NEW_TASK}" if failed else ""
    return _BY_REACT if all(map(graph.only_reacts, state.next)) else ""


async def retry_inside(graph: RunnableGraph, run: Run, config: RunnableConfig) -> None:
    """Take an agent that had failed inside a retried node back to its plan, once for each `retry_failed`."""
    journal, inside = run.journal, f"{internals.namespace(config)}|"
    if not any(entry.seq < journal.retried_at and entry.key.startswith(inside) for entry in journal.entries(CallEnded)):
        return
    if any(entry.seq > journal.retried_at and entry.key.startswith(inside) for entry in journal.entries(Reentered)):
        return
    if await ending_in(journal, config) == "failed":
        await reenter(graph, journal, config, [_RUNS_A_PLAN])


def branch_to_call_in(scope: Scope) -> Scope:
    """Return where a call is made or found: its own branch, or one below for each retry that made it afresh."""
    journal = scope.run.journal
    while (ended := journal.get(CallEnded, scope.key)) and ended.seq < journal.retried_at:
        below = scope.branch("retry")
        has_begun = journal.get(CallEnded, below.key) or scope.run.ledger.line(below.key)
        if not (has_begun or journal.writes_below(below.key) or _is_made_afresh(scope, ended.observation)):
            break
        scope = below
    return scope


def _is_made_afresh(scope: Scope, call: Observation) -> bool:
    """Whether a call is a read, or failed and was not made up for by a further try, a repair or a person's check."""
    if call.read_only:
        return call.decision is None or call.decision == "approve"
    if call.status in ("done", "rejected", "stopped"):
        return call.has_expired
    ledger = scope.run.ledger
    if (line := ledger.line(scope.key)) and ledger.whole.latest_try(line.write).write.status == "done":
        return False
    return not any(write.status == "done" for write in scope.run.journal.writes_below(scope.key).values())


def report_not_reached(scope: Scope, place: str, records: Iterable[Record]) -> str:
    """Log and return a text that names the done writes at `place` which a retry, with these records, did not reach."""
    journal, ledger = scope.run.journal, scope.run.ledger
    if not journal.retried_at:
        return ""
    reached = Counter(digest(r.tool, r.args) for r in records if isinstance(r, Observation) and r.status == "done")
    lines = {key: line for key, line in journal.lines().items() if key.startswith(place) and ledger.line(key)}
    inside_others = {below for key, line in lines.items() if line.write.counts for below in journal.writes_below(key)}
    own, left = (line.write for key, line in lines.items() if key not in inside_others), []
    for write in (write for write in own if write.status == "done"):
        reached[digest(write.tool, write.args)] -= 1
        if reached[digest(write.tool, write.args)] < 0:
            left.append(write)
    if not left:
        return ""
    return scope.log(Repair(text=f"The retry did not come to these writes, which stand: {_listed(left)}.")).text


def _listed(writes: list[Write]) -> str:
    calls = [clip(call_text(write.tool, write.args), 200) for write in writes[:20]]
    return "; ".join(calls) + (f"; and {len(writes) - len(calls):,} more" if len(writes) > len(calls) else "")
