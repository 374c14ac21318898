"""What a program that starts over after a setback is given, so that it asks for its earlier writes in the same words.

That is the earlier writes' results, the replies of `llm()`, how its waits ended, the time and the random values.
"""

from collections import Counter, defaultdict
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cached_property
from zoneinfo import ZoneInfo

from wayline.engine.calls.history import WAIT_AGAIN_FIX, Earlier, History
from wayline.engine.calls.waits import WaitCall, branch_to_wait_in, wait_text
from wayline.engine.model.findings import plans_in
from wayline.engine.programs.checks import names_of
from wayline.engine.run.entries import Replied, Result
from wayline.engine.run.journal import FORMAT
from wayline.engine.run.scope import Run, Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.plan import Plan
from wayline.state.programs.text import read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Planned, Waited
from wayline.state.values import digest


def history_for(plan: Plan, state: AgentState, run: Run, tools: Toolbox) -> History | None:
    """Return what a program may restate: earlier writes, and calls that a person answered in their place."""
    calls = [r for r in state["trace"] if isinstance(r, Observation) and r.status == "done"]
    responses = [call for call in calls if call.decision == "respond" and not call.read_only]
    if not (run.writes_before or responses or any(isinstance(record, Waited) for record in state["trace"])):
        return None
    lines = [line for line in run.ledger.lines(run.writes_before) if line.write.status == "done"]
    earlier = [*(Earlier.of_write(line, tools) for line in lines), *(Earlier.of_call(c, tools) for c in responses)]
    plans = plans_in(state, run.path)
    replaced = plans[-2].plan if len(plans) > 1 and plans[-1].reason else None
    # If a tool is called from fewer places than before, a call that is left could be any of the old ones.
    fewer = Counter(_tools_called(replaced, tools)) - Counter(_tools_called(plan, tools)) if replaced else ()
    reads = (Earlier.of_call(call, tools) for call in calls if call.read_only)
    return History((line.write for line in lines), earlier, reads, fewer)


def _tools_called(plan: Plan, tools: Toolbox) -> list[str]:
    if plan.program is None:
        return [step.tool for step in plan.steps if step.tool]
    program = read_program(plan.program)
    return [tool.name for tool in names_of(program, tools).tools_in(program.body)]


def moment_for(state: AgentState, run: Run) -> tuple[float, datetime]:
    """Return a program's random seed and the time when it began, in the time zone in which the run began.

    Both are from when its plan was made, or the first plan that may have written.
    """
    header, at = run.journal.header, 0.0
    is_pinned = header is None or header.format == FORMAT  # in earlier formats each plan had a moment of its own
    for record in state["trace"]:
        if isinstance(record, Planned) and record.path == run.path:
            at = record.at
        elif at and is_pinned and _may_have_written(record):
            break
    return at, datetime.fromtimestamp(at).astimezone(zone_of(run))


def zone_of(run: Run) -> tzinfo | None:
    """Return the time zone in which a run began, or None if that was not stored."""
    header = run.journal.header
    if header and header.zone:
        return ZoneInfo(header.zone)
    return timezone(timedelta(seconds=header.utc_offset)) if header and header.utc_offset is not None else None


def _may_have_written(record: object) -> bool:
    if not isinstance(record, Observation) or record.read_only:
        return False
    return record.status == "done" or (record.failure is not None and record.failure.may_have_acted)


class ModelReplies:
    """One program's `llm()` calls and readings. Each is known by what it asks, and by its count among equal ones."""

    def __init__(self, run: Run) -> None:
        self._agent, self._counts = (run.owner, run.path), Counter[str]()

    def name(self, text: str, schema: object, number: int | None = None) -> str:
        """Count a call, and return its name in any program. Steps start in any order, so each gives its `number`."""
        same = digest(self._agent, text.strip(), schema)
        self._counts[same] += 1
        return f"{same}:{number or self._counts[same]}"

    def second(self, text: str, schema: object) -> str:
        """Return the name of the second such call, without counting one."""
        return f"{digest(self._agent, text.strip(), schema)}:2"


def is_kept(run: Run, name: str) -> bool:
    """Whether an earlier program got this reply, and it may have gone into a write."""
    earlier = run.journal.get(Replied, name)
    return earlier is not None and earlier.writes < run.writes_before


async def keep_reply(scope: Scope, name: str) -> None:
    """Before a branch asks the model or the clock: give it an earlier program's reply, if that `is_kept`."""
    run, journal = scope.run, scope.run.journal
    earlier = journal.get(Replied, name)
    if journal.get(Result, scope.key) or (earlier and earlier.branch == scope.key):
        return
    if earlier and is_kept(run, name) and (reply := journal.get(Result, earlier.branch)):
        await journal.append(Result(key=scope.key, value=reply.value))
    else:
        await journal.append(Replied(key=name, branch=scope.key, writes=run.ledger.count))


class EarlierWaits:
    """Gives one program's waits the endings that they had in the agent's earlier programs, so that no event is lost.

    A wait keeps one name through all programs. Waits that are alike get the earlier names in order, and each branch of
    `parallel` first gets its own, since branches come to their waits in another order once none of those pauses.
    """

    def __init__(self, scope: Scope, history: History | None) -> None:
        self._journal, self._history, self._own = scope.run.journal, history, f"{scope.key}|"
        self._agent = scope.key.rpartition("|")[0]
        """The namespace of the agent's graph, which each call of a subagent has to itself."""

    @cached_property
    def _names(self) -> dict[str, str]:
        """By branch, the names that waits had before this program began or was resumed."""
        return {entry.branch: entry.key for entry in self._journal.entries(Replied)}

    @cached_property
    def _left(self) -> dict[str, list[Replied]]:
        """By what they wait for, the waits of earlier programs that this one has not come to."""
        left: dict[str, list[Replied]] = defaultdict(list)
        for name, entry in {entry.key: entry for entry in self._journal.entries(Replied)}.items():
            if not entry.branch.startswith(self._own):
                left[name.partition(":")[0]].append(entry)
        return left

    def name(self, wait: WaitCall, branch: str, lane: str, *, again: bool) -> str:
        """Return a wait's name in any program. One that is meant `again` takes a name of its own."""
        same = digest(self._agent, wait.subject, wait.limit if wait.type == "sleep" else None)
        left = self._left[same]
        if again:
            left.clear()
        if branch in self._names or not left:
            return self._names.get(branch, f"{same}:{digest(branch)[:16]}")
        return left.pop(next((n for n, entry in enumerate(left) if entry.lane == lane), 0)).key

    async def keep(self, scope: Scope, name: str, wait: WaitCall, lane: str) -> str:
        """Before a branch waits: give it the earlier ending, if the program is starting over and has come to that.

        Return why the program cannot go on, if it is unclear whether it means the earlier event or answer, or the next.
        """
        journal, history, earlier = self._journal, self._history, self._journal.get(Replied, name)
        branch = branch_to_wait_in(scope).key
        if not (earlier and earlier.branch == branch):
            if history and earlier and not journal.get(Result, branch) and (ended := self._ending(earlier, wait)):
                if lane or not history.has_passed(ended.writes_seen):  # in `parallel`, others' writes say nothing
                    await journal.append(Result(key=branch, value=ended))
                elif ended.ending in ("event", "answer"):
                    return f"{wait_text(ended)} has ended once already. {WAIT_AGAIN_FIX}"
            await journal.append(Replied(key=name, branch=branch, writes=0, limit=digest(wait.limit), lane=lane))
        if history and (kept := journal.get(Result, branch)) and not kept.records:
            history.claim_wait(wait_text(kept.value), kept.value.writes_seen)
        return ""

    def _ending(self, earlier: Replied, wait: WaitCall) -> Waited | None:
        """Return how an earlier program's wait ended, unless it did not, or timed out after another time."""
        if earlier.branch.startswith(self._own) or (entry := self._journal.get(Result, earlier.branch)) is None:
            return None
        ended: Waited = entry.value
        return ended if ended.ending != "timeout" or earlier.limit == digest(wait.limit) else None
