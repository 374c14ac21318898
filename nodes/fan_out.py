"""A workflow's parallel branches: their default budget, what a stop does to the others, and its item for `on_stop`."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END
from langgraph.graph.state import CompiledStateGraph

from wayline.engine.run import internals
from wayline.engine.run.meter import Meter
from wayline.engine.run.scope import RUN, Run, Scope
from wayline.engine.run.sync_async import DualRunnable, callers_loop, either, sleep
from wayline.nodes.inspection import AnyGraph, Builder, joined_edges
from wayline.state.budget import Budget, DefaultBudget
from wayline.state.errors import AgentStopped

Compiled = CompiledStateGraph[Any, Any, Any, Any]
STOPPED_ITEM = "__stopped_item__"
"""The only key of what a stopped `Send` branch sends to its `on_stop` node."""


def pooled_budget(agents: Mapping[str, AnyGraph]) -> Budget:
    """Return a budget of the sum of the agents' model calls. A graph with no budget counts as the default."""
    budgets = [getattr(agent, "budget", None) or DefaultBudget() for agent in agents.values()]
    limits = [budget.model_calls for budget in budgets]
    kind = DefaultBudget if DefaultBudget in map(type, budgets) else Budget
    return kind(model_calls=None if None in limits else max(sum(filter(None, limits)), Budget().model_calls or 0))


def bound_loops(graph: Compiled, agents: Mapping[str, AnyGraph]) -> None:
    """Hold the agents of a workflow that was given no budget to the sum of their own, which ends a runaway loop."""
    capped = {name: agent for name, agent in agents.items() if pooled_budget({name: agent}).model_calls is not None}
    pool = pooled_budget(capped)
    for name, agent in capped.items():
        node, has_budget = graph.nodes[name], getattr(agent, "budget", None) is not None
        graph.nodes[name] = node.copy({"bound": _DefaultBudget(node.bound, pool, has_budget)})


@dataclass(eq=False)
class _DefaultBudget(DualRunnable):
    """Runs an agent's node under the shared budget. A `Send` branch has only its agent's, or else the default."""

    inner: Runnable[Any, Any]
    pool: Budget
    has_budget: bool

    def __post_init__(self) -> None:
        self.__qualname__ = getattr(self.inner, "__qualname__", "")  # LangGraph tells nodes apart by this in a cache

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        run: Run = config["configurable"][RUN]
        config = internals.patched(config, {RUN: replace(run, meter=self._meter(run, config))})
        return await either(self.inner.invoke, self.inner.ainvoke, input, config)

    def _meter(self, run: Run, config: RunnableConfig) -> Meter:
        def inside(key: str, budget: Budget) -> Meter:
            return run.journal.meter(key, budget, run.meter, pools=True)

        if not internals.is_sent(config):
            with run.meter.lock:
                run.meter.loops = run.meter.loops or inside(f"{run.meter.key}:loops", self.pool)
            return run.meter.loops
        if self.has_budget:
            return run.meter
        return inside(f"{internals.meter_key(run.journal.resolved(config))}:branch", DefaultBudget())


@asynccontextmanager
async def among_branches(scope: Scope) -> AsyncIterator[None]:
    """Hold a node's `AgentStopped` back until the nodes beside it have ended.

    Under `ainvoke` LangGraph would cancel them, which leaves their writes unknown. Under `invoke` it waits by itself.
    """
    if not callers_loop():
        yield
        return
    at_work, workflow = scope.run.nodes_at_work, scope.key.rpartition("|")[0]
    try:
        at_work[workflow] += 1
        try:
            yield
        finally:
            at_work[workflow] -= 1
    except AgentStopped:
        while at_work[workflow]:
            await sleep(0.05)
        raise


def item_in(sent: object) -> Any:
    """Return the item that a `Send` carries, be it to an agent or on to its `on_stop` node."""
    return sent.get(STOPPED_ITEM, sent) if isinstance(sent, dict) else sent


def takes_items(flow: Builder, agent: str, on_stop: str) -> bool:
    """Whether an `on_stop` node runs for each stopped item. One that gathers the agent's results runs once for all."""
    return not (on_stop == END or flow.nodes[on_stop].defer or (agent, on_stop) in flow.edges | joined_edges(flow))


def pass_items(graph: Compiled, names: Iterable[str]) -> None:
    """Let these `on_stop` nodes take the item of a stopped branch."""
    for name in names:
        node = graph.nodes[name]
        keys = [key for key in node.channels if key in graph.channels]
        graph.nodes[name] = node.copy({"bound": _WithItem(node.bound, keys, node.mapper)})


@dataclass(eq=False)
class _WithItem(DualRunnable):
    """Gives a node the state with a stopped item's keys on top. The `Send` has only the item, as each one is stored."""

    inner: Runnable[Any, Any]
    keys: list[str]
    as_schema: Any
    """Makes the node's pydantic model or dataclass of a dict. None for a `TypedDict`."""

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        given = item = item_in(input)
        if item is not input and isinstance(item, Mapping):
            read, _ = internals.channel_access(config)
            given = {**read(self.keys), **item}
            if self.as_schema and item.keys() <= set(self.keys):
                given = self.as_schema(given)
        return await either(self.inner.invoke, self.inner.ainvoke, given, config)
