"""Joins that a workflow leaves waiting. LangGraph ends the flow there as if all had gone well, and Wayline raises.

A join is `add_edge(["a", "b"], "merge")`. It waits in vain if an agent on a branch goes to its `on_stop` node, or if a
router gives an empty list in place of a branch's `Send`s.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import NamedBarrierValue, NamedBarrierValueAfterFinish
from langgraph.graph import END, START
from langgraph.graph.state import CompiledStateGraph

from wayline.engine.run import internals, snapshots
from wayline.engine.run.entries import SkippedJoin
from wayline.engine.run.scope import RUN, Run
from wayline.engine.run.start import Invocation
from wayline.engine.run.sync_async import DualRunnable
from wayline.nodes.inspection import Builder, by_start, edges_of, reach
from wayline.state.errors import AgentStopped

FIX = (
    "To run it anyway, add it with defer=True, and give it a plain edge from each branch and each on_stop node. "
    "A router with nothing to send can return its name."
)
_BARRIERS = (NamedBarrierValue, NamedBarrierValueAfterFinish)


def joins_behind(flow: Builder, nodes: Iterable[str], *, with_others: bool = False) -> list[str]:
    """Return the joins that wait for these nodes' branches. `with_others` keeps those that also wait for another."""
    edges, found = by_start(flow, edges_of(flow)) if flow.waiting_edges else {}, set()
    for (starts, join), node in itertools.product(flow.waiting_edges, nodes):
        branch = reach(edges | {join: set()}, node)
        if join != END and branch & set(starts) and not (with_others and branch >= set(starts)):
            found.add(join)
    return sorted(found)


def empty_at_start(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    """Make a new input empty every join. LangGraph would count the branches that reached it in an earlier run."""
    joins = {key: each for key, each in graph.channels.items() if isinstance(each, _BARRIERS)}
    for key, channel in joins.items():
        graph.channels[key] = _emptiable(type(channel))(channel.typ, channel.names)
    if joins:
        emptied = [(key, START) for key in joins]
        graph.nodes[START].writers.append(internals.channel_writer(lambda input: [] if input is None else emptied))


@functools.cache
def _emptiable(barrier: Any) -> Any:
    """Return a subclass of one of LangGraph's channels for joins, which a write of `START` empties."""

    def update(self: Any, values: Sequence[str]) -> bool:
        if START not in values:
            return bool(barrier.update(self, values))
        had_any, self.seen = bool(self.seen), set()
        return had_any

    return type(barrier.__name__, (barrier,), {"update": update})


async def note_skipped(config: RunnableConfig, joins: Iterable[str], reason: str) -> None:
    """Note that these joins may never run. One that does run takes the note back, by giving no `reason`."""
    run: Run = config["configurable"][RUN]
    for key in (_key(config, join) for join in joins):
        noted = run.journal.get(SkippedJoin, key)
        if bool(reason) != bool(noted and noted.reason):
            await run.journal.append(SkippedJoin(key=key, reason=reason, checkpoint=internals.root_checkpoint(config)))


def _key(config: RunnableConfig, join: str) -> str:
    """Return a join's key, from the config of any of its workflow's tasks."""
    return f"{internals.namespace(config).rpartition('|')[0]}|{join}"


async def note_empty_list(config: RunnableConfig, flow: Builder, node: str, targets: Collection[str]) -> None:
    """Note the joins behind a node that went to an empty list. `targets` are where it may go, if it says."""
    if RUN not in config["configurable"] or not flow.waiting_edges:  # `update_state` runs routers too
        return
    targets = set(targets) - {END} or flow.nodes.keys() - {end for _, end in edges_of(flow)}
    await note_skipped(config, joins_behind(flow, targets), f"{node!r} went on to an empty list")


@dataclass(eq=False)
class EmptyListWatcher(DualRunnable):
    """Follows a router, and passes on what it returned."""

    flow: Builder
    node: str
    targets: Collection[str]

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        if isinstance(input, list | tuple) and not input:
            await note_empty_list(config, self.flow, self.node, self.targets)
        return input


async def check_joins(invocation: Invocation, flow: Builder) -> None:
    """Raise `AgentStopped` if a workflow has ended with a join left waiting."""
    assert invocation.run
    journal, config = invocation.run.journal, invocation.config
    for _, join in sorted(flow.waiting_edges):
        skipped = journal.get(SkippedJoin, f"{internals.namespace(config)}|{join}")
        if skipped is None or not skipped.reason:
            continue
        may_be_paused = journal.saver and not internals.is_nested(config)  # a nested graph's pause is an exception
        if may_be_paused and (await snapshots.stored_state(invocation.graph, snapshots.at_newest(config))).next:
            return
        detail = f"The workflow ended before its join {join!r} had run, since {skipped.reason}."
        raise AgentStopped(detail, {**invocation.values, "stop_reason": "failed", "stop_detail": detail}, FIX)
