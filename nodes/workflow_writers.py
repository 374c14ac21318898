"""Catch the mistakes that LangGraph lets pass while a workflow runs, and record its usage, trace and ledger.

These hang on the compiled nodes' writers, so the user's nodes, edges and step counts stay as written.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import set_config_context
from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.channels import UntrackedValue
from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import Command, Overwrite, Send

from wayline.engine.run import internals, parent_keys
from wayline.engine.run.child import attachment_names
from wayline.engine.run.entries import WeakModel
from wayline.engine.run.exact_serializer import for_graph
from wayline.engine.run.live_state import fields_of, has_reducer
from wayline.engine.run.scope import RUN, Run
from wayline.engine.run.sync_async import DualRunnable, either
from wayline.nodes.agent_node import Stopped
from wayline.nodes.fan_out import item_in
from wayline.nodes.inspection import Builder, edges_of, joined_edges
from wayline.nodes.joins import EmptyListWatcher, note_empty_list, note_skipped
from wayline.nodes.node import AgentUpdate
from wayline.nodes.workflow_node import Returned
from wayline.state import media, tables
from wayline.state.budget import Usage
from wayline.state.errors import AuthorError
from wayline.state.previews import CHANGES_ROOM, INPUT_ROOM, preview
from wayline.state.schema import ACCOUNTS, AgentResult
from wayline.state.trace import Record, Visit
from wayline.state.values import choices

Writes = Sequence[tuple[str, Any]]
_UNCACHED = "__wayline_uncached__"
"""Keeps a node's update out of the cache: if its agent stopped, if it made files or names a table, which stay in
this thread, or if a weak model has had a say, since in another run its update would make no write ask."""


def checked_branches(flow: Builder) -> Any:
    """Return the conditional edges, changed to raise on a target that is not a node, and to note an empty list."""

    def checked(start: str, branch: Any) -> Any:
        path = branch.path
        if not branch.ends:
            path |= RunnableLambda(lambda targets: _check_targets(flow, start, targets), name="check")
        if flow.waiting_edges:
            path |= EmptyListWatcher(flow, start, list((branch.ends or {}).values()))
        return branch._replace(path=path)

    return defaultdict(dict) | {
        start: {name: checked(start, branch) for name, branch in branches.items()}
        for start, branches in flow.branches.items()
    }


def _check_targets(flow: Builder, start: str, targets: Any) -> Any:
    for target in targets if isinstance(targets, list | tuple) else [targets]:
        if (name := target.node if isinstance(target, Send) else target) not in (END, *flow.nodes):
            raise AuthorError(f"{start!r} goes to {name!r}, which is not a node. {choices(name, flow.nodes)}")
    return targets


def add_writers(graph: CompiledStateGraph[Any, Any, Any, Any], accounts: list[str], agents: list[str]) -> None:
    """Add the checks and records to a compiled workflow. `accounts` are our state keys, `agents` its agent nodes."""

    def reset(input: object) -> list[tuple[str, Any]]:
        fresh = {"usage": Usage(), "trace": [], "ledger": []}
        return [(key, Overwrite(fresh[key])) for key in accounts if input is not None]  # None: LangGraph is drawing

    graph.nodes[START].writers.insert(0, internals.channel_writer(reset))
    if graph.cache is not None:
        graph.cache = CacheOfUpdates(graph.cache, accounts)
        graph.channels[_UNCACHED] = UntrackedValue(bool, guard=False)
    if isinstance(graph.output_channels, list):
        graph.output_channels = [*graph.output_channels, *accounts]
    declared, joined = edges_of(graph.builder), joined_edges(graph.builder)
    for name in graph.builder.nodes:
        follows, joins = (sorted(start for start, end in pairs if end == name) for pairs in (declared, joined))
        update, *edges = graph.nodes[name].writers
        if name in agents:
            edges = [internals.drawn_as(edge, _UnlessDiverted(edge)) for edge in edges]
        is_cached = graph.cache is not None and bool(graph.nodes[name].cache_policy or graph.cache_policy)
        recorder = _VisitRecorder(graph.builder, name, follows, joins, accounts, is_cached)
        graph.nodes[name].writers = [recorder, update, *edges]


@dataclass(eq=False)
class _VisitRecorder(DualRunnable):
    """Sees what a node returned before it is written: checks it, and accounts for the visit."""

    flow: Builder
    node: str
    follows: list[str]
    joins: list[str]
    accounts: list[str]
    is_cached: bool

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        run: Run | None = config["configurable"].get(RUN)
        if run is None:  # `update_state` is acting as this node
            return input
        returned = input if isinstance(input, Returned) else Returned(input)
        if _is_result(returned.value):
            returned = self._without_accounts(returned, run)
        updates = list(self._updates(returned.value))
        if self.joins:
            await note_skipped(config, [self.node], reason="")
        if isinstance(returned.value, Command) and returned.value.goto == []:
            await note_empty_list(config, self.flow, self.node, self.flow.nodes[self.node].ends or ())
        self._write_for_tools(returned.writes, updates, config)
        records: list[Record] = [self._visit(run, config, [dict(returned.writes), *updates]), *returned.records]
        records += [record for update in updates if isinstance(update, AgentUpdate) for record in update.trace]
        for update in updates:
            self._check_keys(update)
        written = {"usage": run.meter.usage, "trace": records, "ledger": run.journal.all_writes()}
        internals.write_channels(config, {key: written[key] for key in self.accounts})
        if self.is_cached and (
            isinstance(returned, Stopped)
            or attachment_names(run.journal, records)
            or run.journal.get(WeakModel)
            or any(names_in(str([returned.writes, updates])) for names_in in (media.names_in, tables.names_in))
        ):
            internals.write_channels(config, {_UNCACHED: True})
        return returned.value

    def _without_accounts(self, returned: Returned, run: Run) -> Returned:
        """Return an inner graph's result as an update of the state. The run has its usage and writes already."""
        result = returned.value
        is_agents = result.keys() >= AgentResult.__annotations__.keys()
        ours = parent_keys.agent_keys(None, is_judged=False) if is_agents else parent_keys.added_keys(ACCOUNTS)
        keys = {key: channel for key, channel in self.flow.channels.items() if key not in self.accounts}
        update = {key: value for key, value in parent_keys.shared(result, ours, keys).items() if key in keys}
        inner = [record for record in result["trace"] if len(record.path) > len(run.path)]  # if it was of this run
        return replace(returned, value=update, records=[*returned.records, *inner])

    def _write_for_tools(self, writes: Writes, updates: list[object], config: RunnableConfig) -> None:
        """Write the updates of the tools that the node called. For a key with no reducer, the node's own value wins."""
        for key, value in writes:
            channel = self.flow.channels.get(key)
            if has_reducer(channel) or (channel and not any(key in fields_of(update) for update in updates)):
                internals.write_channels(config, {key: value})

    def _visit(self, run: Run, config: RunnableConfig, updates: list[object]) -> Visit:
        info = internals.runtime(config).execution_info
        began = (info and info.node_first_attempt_time) or time.time()
        visit = Visit(node=self.node, path=run.path, at=began, follows=self.follows, joins=self.joins)
        visit.seconds, visit.superstep = time.time() - began, config["metadata"]["langgraph_step"]
        if "trace" in self.accounts:
            self._add_details(visit, run, config, updates)
        if listener := run.events.listener or internals.listener(config):
            with set_config_context(config) as context:
                context.run(listener, visit)
        return visit

    def _add_details(self, visit: Visit, run: Run, config: RunnableConfig, updates: list[object]) -> None:
        """Give a visit what the inspector shows: the node's input and changes, and on the first visit the graph."""
        flow, (read, _) = self.flow, internals.channel_access(config)
        number, sent = internals.sent_to_task(config)
        if not number and not read("trace"):
            visit.graph = run.outline
        if not run.keeps_details:
            return
        if number is None:
            given = read(list(flow.schemas[flow.nodes[self.node].input_schema].keys() & flow.channels))
        else:
            given = fields_of(item_in(sent)) or {"input": item_in(sent)}
        changes = {key: value for update in updates for key, value in fields_of(update).items() if key in flow.channels}
        visit.input, visit.changes = self._preview(given, INPUT_ROOM), self._preview(changes, CHANGES_ROOM)

    def _preview(self, values: Any, room: int) -> dict[str, Any]:
        """Shorten values for the trace, in the state's order. Keys that are kept out of checkpoints are left out."""
        order = {key: place for place, key in enumerate(self.flow.channels)}
        tracked = (key for key in values if not isinstance(self.flow.channels.get(key), UntrackedValue))
        return dict(preview({key: values[key] for key in sorted(tracked, key=lambda key: order.get(key, 0))}, room))

    def _updates(self, returned: object) -> Iterator[object]:
        for update in returned if isinstance(returned, list | tuple) else [returned]:
            if not isinstance(update, Command):
                yield update
            elif update.graph != Command.PARENT:
                _check_targets(self.flow, self.node, update.goto)
                yield update.update

    def _check_keys(self, update: object) -> None:
        runnable = self.flow.nodes[self.node].runnable
        is_subgraph = isinstance(getattr(runnable, "bound", runnable), PregelProtocol)  # it may have keys of its own
        if is_subgraph or not isinstance(update, dict):
            return
        keys = [key for key in (*self.flow.channels, *self.flow.managed) if key not in self.accounts]
        for key in update:
            if key not in keys:
                raise AuthorError(
                    f"{self.node!r} returned {key!r}, which is not a key of the state. {choices(key, keys)}"
                )


def _is_result(returned: object) -> bool:
    """Whether a node returned the result of an agent or a workflow that it invoked."""
    return isinstance(returned, dict) and isinstance(returned.get("usage"), Usage) and "trace" in returned


@dataclass(eq=False)
class _UnlessDiverted(DualRunnable):
    """An edge out of an agent's node, which is not taken when it goes to its `on_stop` node or a tool hands over."""

    edge: Runnable[Any, Any]

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        if isinstance(input, Command) and input.goto:
            return input
        return await either(self.edge.invoke, self.edge.ainvoke, input, config)


class CacheOfUpdates(BaseCache[Writes]):
    """A workflow's view of its nodes' cache. A run's `accounts` stay out of it, since another run would get them."""

    def __init__(self, inner: BaseCache[Any], accounts: list[str]) -> None:
        self._inner, self._accounts = inner, accounts

    def _updates(self, writes: Writes) -> Writes:
        return [(key, value) for key, value in writes if key not in self._accounts]

    def _kept(self, pairs: Mapping[FullKey, tuple[Writes, int | None]]) -> dict[FullKey, tuple[Writes, int | None]]:
        cachable = {key: pair for key, pair in pairs.items() if all(channel != _UNCACHED for channel, _ in pair[0])}
        return {key: (self._updates(writes), ttl) for key, (writes, ttl) in cachable.items()}

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Writes]:
        return {key: self._updates(writes) for key, writes in self._inner.get(keys).items()}

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Writes]:
        return {key: self._updates(writes) for key, writes in (await self._inner.aget(keys)).items()}

    def set(self, pairs: Mapping[FullKey, tuple[Writes, int | None]]) -> None:
        with for_graph({}):  # so that the values are stored as a checkpointer stores them
            self._inner.set(self._kept(pairs))

    async def aset(self, pairs: Mapping[FullKey, tuple[Writes, int | None]]) -> None:
        with for_graph({}):
            await self._inner.aset(self._kept(pairs))

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._inner.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._inner.aclear(namespaces)
