"""Turn one coroutine into a LangGraph node that serves `invoke` and `ainvoke`."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command, Overwrite

from wayline.engine.calls.forks import check_edit_was_used
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.context import QuestionTooLong
from wayline.engine.model.findings import findings
from wayline.engine.model.refusals import blocked_as_refusal
from wayline.engine.model.setup import Setup
from wayline.engine.run import forks, internals, old_formats
from wayline.engine.run.attachments import given_in
from wayline.engine.run.entries import WeakModel
from wayline.engine.run.journal import FORMAT, Journal
from wayline.engine.run.ledger import in_doubt
from wayline.engine.run.live_state import LiveState, as_messages, update_of
from wayline.engine.run.locks import AtWork, share_parents_lock
from wayline.engine.run.meter import Meter, OutOfBudget
from wayline.engine.run.reentry import note_halt
from wayline.engine.run.scope import RUN, SERVED, EventSink, Run, Scope
from wayline.engine.run.snapshots import keep_unfinished
from wayline.engine.run.stopping import outer_signal, signal_in_node
from wayline.engine.run.sync_async import DualRunnable
from wayline.engine.run.waits import stay_paused
from wayline.engine.tools.tool import Toolbox
from wayline.nodes import drafts
from wayline.state.budget import Usage
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.schema import AgentState
from wayline.state.trace import ModelCall, Observation, Record, StopReason, Visit
from wayline.state.values import wire_name

Kind = Literal["fixed", "model", "tools"]
Work = Callable[[Setup, AgentState, Scope], Awaitable[AgentState]]


def stop(reason: StopReason, detail: str) -> AgentState:
    return {"outcome": "stop", "stop_reason": reason, "stop_detail": detail}


def node_factory(kind: Kind, *, opens: bool = False, closes: bool = False) -> Callable[[Work], Callable[[Setup], Node]]:
    """Turn `work(setup, state, scope)` into a function that makes its `Node` from a `Setup`."""

    def decorate(work: Work) -> Callable[[Setup], Node]:
        def bind(setup: Setup) -> Node:
            return Node(work, setup, kind, opens, closes, name=work.__name__)

        bind.__name__, bind.__doc__ = work.__name__, work.__doc__
        return bind

    return decorate


@dataclass
class Node(DualRunnable):
    work: Work
    setup: Setup
    kind: Kind
    opens: bool = False
    """Whether it begins a task, and so starts the trace afresh."""
    closes: bool = False
    """Whether it ends a task, and so lets the answer out."""
    routes: Mapping[str, str] | None = None
    """Where each outcome leads. Without them, the graph's own edges decide."""
    name: str | None = None

    def __repr__(self) -> str:
        return f"Node({self.name})"

    async def _run(self, state: AgentState, config: RunnableConfig) -> AgentState | Command[str]:
        if run := config["configurable"].get(RUN):
            return await self._visit(run, state, config, is_alone=False)
        with (at_work := AtWork()).part():
            return await self._visit(await self._standalone_run(state, config, at_work), state, config, is_alone=True)

    async def _visit(
        self, run: Run, state: AgentState, config: RunnableConfig, *, is_alone: bool
    ) -> AgentState | Command[str]:
        config = run.journal.resolved(config)
        await stay_paused(Scope(config, run))
        has_draft = self.setup.checks_answers or bool(state.get("unchecked_answer"))
        if has_draft:
            state = await drafts.with_draft(state, run.journal.stored)
        run = await self._run_for_node(run, state, config)
        run.events.listener = run.events.listener or internals.listener(config)
        if run.journal.header and run.journal.header.format < FORMAT:
            old_formats.complete_results(
                [*state.get("trace", ()), *state.get("results", {}).values()], run.ledger.writes()
            )
        scope = Scope(config, run)
        about, outline = config["metadata"], run.outline if self.opens else None
        visit = scope.log(Visit(node=about["langgraph_node"], superstep=about["langgraph_step"], graph=outline))
        try:
            async with blocked_as_refusal(scope) if self.setup.depth or run.is_in_subagent else nullcontext():
                update = await self.work(self.setup, state, scope)
            check_edit_was_used(scope)
        except OutOfBudget as error:
            update = stop("budget", str(error))
        except QuestionTooLong as error:
            update = stop("failed", str(error))
        except ReplyError as error:
            update = stop("failed", f"The model gave no usable reply to `{self.name}`. The last problem: {error}")
        except Exception as error:
            visit.seconds = time.time() - visit.at
            await self._keep_records(state, scope, has_failed=not isinstance(error, GraphBubbleUp))
            raise
        visit.seconds = time.time() - visit.at
        if _has_run_out(update) and not _has_run_out(state):
            await note_halt(scope)
        if has_draft and self.closes:
            update = drafts.released(update, state)
        elif has_draft:
            update = await drafts.held_back(update, state, run.journal.stored)
        update["trace"] = cast("Any", Overwrite(scope.records)) if self.opens else scope.records
        update["usage"] = run.meter.usage
        if is_alone:
            update["ledger"] = run.ledger.writes()
        if for_parent := run.live.for_parent():
            if "|" not in internals.namespace(config):
                raise AuthorError(
                    "A tool returned a Command for the parent graph, but the agent is not a node of one. "
                    'To hand over within a team, return Command(update={"holder": name}).'
                )
            if not in_doubt(run.ledger.writes()):
                return _complete_command(for_parent, state, update, scope, self.setup.tools)
            if "stop" in (self.routes or ()):  # a plan goes on to its review, and `finish` reports the doubt
                update |= stop("failed", "The hand-off was not made, since the outcome of a write is unknown.")
        return self._returned(update, run.live)

    async def _keep_records(self, state: AgentState, scope: Scope, *, has_failed: bool) -> None:
        """Journal an unfinished node's records for the inspector. A paused node remakes its own on each resume."""
        inner = state.get("trace", []) if scope.run.path and not self.opens else []
        with suppress(Exception):  # the checkpointer may be what failed, and the first error is the one to raise
            await keep_unfinished(scope.run.journal, scope.key, [*inner, *(scope.records if has_failed else ())])

    async def _run_for_node(self, run: Run, state: AgentState, config: RunnableConfig) -> Run:
        """Return the run with this node's state and settings. A step's subgraph has its agent's settings already."""
        setup, progress = self.setup, state.get("progress")
        changes: dict[str, Any] = {
            "state": LiveState(state, setup.extension, run.journal, internals.namespace(config), run.state),
            "stop": signal_in_node(config, run.stop),
        }
        if not self.opens and progress and progress.writes_before > run.writes_before:
            changes["writes_before"] = progress.writes_before
        if self.kind != "fixed":
            changes["given"] = await given_in(state.get("messages", []), run.journal.stored, run.given)
        if setup.checks_answers and not self.closes:
            changes["hides_answer"] = True
        if not setup.trace_details:
            changes["keeps_details"] = False
        if not setup.depth:
            changes["approve"] = run.approve | setup.needs_approval
            changes["trusted"] = run.trusted | setup.trusted
            changes["rules"] = run.rules + setup.approval_rules
            changes["tool_wrappers"] = run.wrappers_below + setup.middleware.tool_wrappers
            changes["wrappers_below"] = run.wrappers_below + setup.middleware.wrappers_below
            changes["model_wrapper"] = setup.middleware.model_wrapper
        return replace(run, **changes)

    def _returned(self, update: AgentState, live: LiveState) -> AgentState | Command[str]:
        goto = () if self.routes is None else self.routes[update.pop("outcome")]
        if writes := live.writes():
            return Command(update=[*update.items(), *writes], goto=goto)
        return Command(update=update, goto=goto) if goto else update

    async def _standalone_run(self, state: AgentState, config: RunnableConfig, at_work: AtWork) -> Run:
        """Start a run for a node of a plain `StateGraph`, where only the state carries usage and writes along."""
        journal, is_served = Journal(internals.checkpointer(config), config), SERVED in config["configurable"]
        if journal.saver:
            at_work.at_end(await share_parents_lock(journal.saver, config, is_served=is_served))
        await journal.load()
        if journal.header is None:
            await journal.start()
        await journal.note_answers(internals.decisions(config), config)
        if self.kind == "tools":
            await forks.note_branches_of_parent(journal, config)
        usage, seconds = journal.spent("node")
        if not self.opens:
            usage += state.get("usage", Usage())
            seconds = max(seconds, sum(r.seconds for r in state["trace"] if isinstance(r, Visit) and not r.path))
            if any(isinstance(record, ModelCall) and record.weak for record in state["trace"]):
                await journal.append(WeakModel())
            journal.ledgers[""] = journal.ledgers[""].behind(state.get("ledger", []))
        meter = Meter("node", self.setup.budget, (usage, seconds))
        return Run(journal, meter, EventSink(), outer_signal(config), at_work, is_served=is_served)


def _has_run_out(values: AgentState) -> bool:
    """Whether a state or an update shows a budget's stop. That of a plan's step is the run's only after `review`."""
    steps = values.get("results") or {}
    return values.get("stop_reason") == "budget" or any(result.status == "stopped" for result in steps.values())


def _complete_command(
    command: Command[Any], state: AgentState, last: AgentState, scope: Scope, tools: Toolbox
) -> Command[Any]:
    """Add the agent's trace and calls to a tool's command for the parent graph. `last` is the node's own update."""
    update = AgentUpdate(update_of(command))
    update.trace = [*state.get("trace", []), *scope.records]
    if isinstance(update.get("messages"), list):
        sent = as_messages(update["messages"])
        if last.get("results"):
            update["messages"] = _with_plan(sent, scope, findings({**state, **last}, scope.run, tools, 2000))
        elif reply := state.get("pending"):
            update["messages"] = _with_round(sent, reply, list(last.get("messages", [])))
    return replace(command, update=update)


def _with_round(sent: list[BaseMessage], reply: AIMessage, made: list[BaseMessage]) -> list[BaseMessage]:
    """Add the whole reply and its other calls' results, if the tool passes on its own call or result."""
    results = {message.tool_call_id: message for message in made if isinstance(message, ToolMessage)}
    before, after = list(sent), list[BaseMessage]()
    while before and not _is_of_round(before[-1], reply):
        after.insert(0, before.pop())
    if not before or not results:
        return sent
    while before and isinstance(own := before[-1], ToolMessage) and _is_of_round(own, reply):
        results[own.tool_call_id] = own
        before.pop()
    if not before or before[-1].id != reply.id:
        before.append(reply)
    return [*before, *results.values(), *after]


def _is_of_round(message: BaseMessage, reply: AIMessage) -> bool:
    if isinstance(message, ToolMessage):
        return any(call["id"] == message.tool_call_id for call in reply.tool_calls)
    return message.id == reply.id


def _with_plan(sent: list[BaseMessage], scope: Scope, found: str) -> list[BaseMessage]:
    """Put a call before the tool's result, and the plan's findings in it, since a plan's calls are no messages."""
    calls = {record.id: record for record in scope.records if isinstance(record, Observation)}
    result = sent[-1] if sent else None
    if not isinstance(result, ToolMessage) or (call := calls.get(result.tool_call_id)) is None:
        return sent
    id = wire_name(call.id)
    asked = AIMessage("", tool_calls=[{"id": id, "name": wire_name(call.tool), "args": call.args}])
    told = result.model_copy(update={"content": paragraphs(result.text, found), "tool_call_id": id})
    return [*sent[:-1], *as_messages([asked, told])]


class AgentUpdate(dict[str, Any]):
    """What an agent's node writes, with the agent's trace on the side."""

    trace: list[Record]
