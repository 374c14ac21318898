"""A compiled graph that opens a run (its budget, journal and event stream) around each invocation."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph, StateGraph

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.effects import run_async, run_blocking
from wayline.nodes.runtime.opening import Opening
from wayline.nodes.setup import Setup
from wayline.state.budget import Budget


class Graph(CompiledStateGraph[Any, Any, Any, Any]):
    """What `build_agent` and `Workflow.compile` return. Use it as any compiled LangGraph graph."""

    def __init__(
        self,
        *,
        setup: Setup | None = None,
        budget: Budget | None = None,
        agents: dict[str, Graph] | None = None,
        description: str | None = None,
        **pregel: Any,
    ) -> None:
        super().__init__(**pregel)
        self.setup = setup
        """An agent's settings. A workflow has none."""
        self.budget = budget
        self.agents = agents or {}
        """A workflow's agents, by node."""
        self.description = description

    @classmethod
    def of(cls, compiled: CompiledStateGraph[Any, Any, Any, Any], **ours: Any) -> Graph:
        own = {key: value for key, value in vars(compiled).items() if key != "__orig_class__"}
        graph = cls(**own, **ours)
        vars(graph).update({key: value for key, value in own.items() if key.startswith("_")})
        if graph._serde_allowlist is not None:  # strict mode
            graph._serde_allowlist |= internals.types_in([setup.output for setup in graph.setups()])
        return graph

    def copy(self, update: dict[str, Any] | None = None) -> Graph:
        graph = super().copy(update)
        vars(graph).update({key: value for key, value in vars(self).items() if key.endswith(("_allowlist", "_mapper"))})
        return graph

    def setups(self) -> list[Setup]:
        """The settings of every agent in this graph, at any depth."""
        return self.setup.family() if self.setup else [s for agent in self.agents.values() for s in agent.setups()]

    def shape(self) -> list[str]:
        """What a stored run relies on, in words, so that a refusal can say what has changed."""
        builder = self.builder
        facts = [f"node {name}" for name in builder.nodes] + [f"edge {a} -> {b}" for a, b in edges_of(builder)]
        facts += [f"state key {key}" for key in builder.channels]
        inner = dict(self.agents)
        if self.setup:
            facts += [f"tool {name}" for name in self.setup.tools]
            facts += [f"approval of {name}" for name in self.setup.needs_approval]
            inner = {name: tool.runs for name, tool in self.setup.tools.items() if isinstance(tool.runs, Graph)}
        return sorted({*facts, *(f"{fact} in {name}" for name, graph in inner.items() for fact in graph.shape())})

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        with Opening(self, input, config) as opening:
            run_blocking(opening.open())
            chunks = cast("Generator[Any]", super().stream(opening.input, opening.config, **kwargs))
            with closing(chunks), opening.watching():
                for chunk in chunks:  # noqa: UP028  (`yield from` would close `chunks` before `watching` hears of it)
                    yield chunk

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        with Opening(self, input, config) as opening:
            await run_async(opening.open())
            chunks = cast("AsyncGenerator[Any]", super().astream(opening.input, opening.config, **kwargs))
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return displayed(self)  # LangGraph's own display calls a web service


def displayed(graph: Any) -> dict[str, Any]:
    from wayline.view import draw

    return draw(graph)._repr_mimebundle_()


def edges_of(builder: StateGraph[Any, Any, Any, Any], *, joined: bool = True) -> set[tuple[str, str]]:
    """Every declared edge: plain, conditional, by `Command`, and those that wait for each other."""
    commanded = {(name, end) for name, spec in builder.nodes.items() for end in spec.ends or ()}
    chosen = {
        (name, end) for name, by in builder.branches.items() for b in by.values() for end in (b.ends or {}).values()
    }
    return (builder._all_edges if joined else builder.edges) | commanded | chosen
