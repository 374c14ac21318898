"""`Workflow`: a `StateGraph` whose uncertain steps are agents."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Annotated, Any, Self, cast

from langgraph.graph import StateGraph
from langgraph.types import Checkpointer
from langgraph.typing import ContextT, InputT, OutputT, StateT
from typing_extensions import TypedDict

from wayline.graphs.checks import check_wiring
from wayline.graphs.compiled import Graph, displayed
from wayline.nodes.agent_node import AgentNode
from wayline.nodes.runtime import guards
from wayline.state.budget import Budget, Usage
from wayline.state.errors import AuthorError
from wayline.state.schema import Trace
from wayline.state.writes import Write


def _latest(old: Usage, new: Usage) -> Usage:
    """Each node writes the run's total so far, and parallel nodes write in any order."""
    return max(new, old, key=lambda usage: (usage.model_calls + usage.tool_calls, usage.tokens))


def _fullest(old: list[Write], new: list[Write]) -> list[Write]:
    """Likewise. A write that has ended is later news than the same one under way."""
    return max(new, old, key=lambda writes: (len(writes), len([write for write in writes if write.seconds])))


class _Accounts(TypedDict):
    usage: Annotated[Usage, _latest]
    trace: Trace
    ledger: Annotated[list[Write], _fullest]


class Workflow(StateGraph[StateT, ContextT, InputT, OutputT]):
    """A `StateGraph` with `add_agent`, one budget, and checks that LangGraph leaves out.

    Its result also holds `usage`, `trace` and `ledger`, unless the state has keys of those names.
    """

    def add_agent(
        self, name: str, agent: Graph, *, task: str | Callable[[Any], str], into: str, on_stop: str | None = None
    ) -> Self:
        """Add a node that gives `agent` a task.

        Args:
            name: The node's name.
            agent: What `build_agent` returned.
            task: A template over the state's keys, such as `"Why did {region} fall?"`, or a function of the state.
            into: The state key for the answer, or for the typed `output` if the agent has one.
            on_stop: The node to go to, instead of along this node's edges, if the agent stops short of an
                answer. Without it, that raises `AgentStopped`.
        """
        if not isinstance(agent, Graph) or agent.setup is None:
            raise AuthorError(f"add_agent({name!r}) needs an agent from build_agent. For anything else, use add_node.")
        node = AgentNode(agent, task, into, on_stop, typed=agent.setup.output is not None, name=name)
        self.add_node(name, node, destinations={on_stop: "stop"} if on_stop else None)
        return self

    def compile(self, checkpointer: Checkpointer = None, *, budget: Budget | None = None, **options: Any) -> Graph:
        """Check the wiring, and compile. `budget` covers every agent inside, and is by default the sum of theirs."""
        steps = {name: spec.runnable for name, spec in self.nodes.items() if isinstance(spec.runnable, AgentNode)}
        agents = {name: spec.runnable for name, spec in self.nodes.items() if isinstance(spec.runnable, Graph)}
        agents |= {name: cast("Graph", step.agent) for name, step in steps.items()}
        check_wiring(self, [problem for step in steps.values() for problem in step.problems(self)])

        builder = copy.copy(self)
        builder.channels, builder.schemas, builder.nodes = dict(self.channels), dict(self.schemas), dict(self.nodes)
        builder.branches = guards.checked_branches(self)
        accounts = [key for key in _Accounts.__annotations__ if key not in self.channels]
        builder.channels |= {key: channel for key, channel in StateGraph(_Accounts).channels.items() if key in accounts}
        compiled = StateGraph.compile(builder, checkpointer, **{"name": "workflow", **options})
        graph = Graph.of(compiled, budget=budget or _pooled(agents), agents=agents, keeps_ledger="ledger" in accounts)
        guards.install(graph, accounts, [name for name, step in steps.items() if step.on_stop])
        for setup in graph.setups():
            setup.check_prices(graph.budget or Budget())
        return graph

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return displayed(self)


def _pooled(agents: dict[str, Graph]) -> Budget:
    limits = [agent.budget.model_calls if agent.budget else None for agent in agents.values()]
    return Budget(model_calls=None if None in limits else max(sum(filter(None, limits)), Budget().model_calls or 0))
