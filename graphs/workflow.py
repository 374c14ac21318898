"""`Workflow`: a `StateGraph` whose uncertain steps are agents."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Self, Unpack

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Checkpointer
from langgraph.typing import ContextT, InputT, OutputT, StateT
from typing_extensions import TypedDict

from wayline.engine.tools.tool import Toolbox
from wayline.graphs.checks import check_approvals, check_wiring, warn_of_skipped_joins, warn_of_unused_defaults
from wayline.graphs.compiled import Graph
from wayline.graphs.typed import CompiledWorkflow, NodeAction, NodeOptions
from wayline.nodes import workflow_writers
from wayline.nodes.agent_node import AgentNode, Inputs, Task
from wayline.nodes.fan_out import bound_loops, pass_items, takes_items
from wayline.nodes.guest import with_guests
from wayline.nodes.inspection import AnyGraph
from wayline.nodes.into import Into
from wayline.nodes.joins import empty_at_start, joins_behind
from wayline.nodes.own import OwnNode
from wayline.nodes.typed_state import map_to_classes
from wayline.nodes.workflow_node import add_runtimes
from wayline.state.budget import Budget, Usage
from wayline.state.calls import Approvals, Rule
from wayline.state.display import Displayed
from wayline.state.errors import AuthorError
from wayline.state.schema import Trace
from wayline.state.writes import Write


def _latest_usage(old: Usage, new: Usage) -> Usage:
    """Keep the larger usage. Each node writes the run's total so far, and parallel nodes write in any order."""
    return max(new, old, key=lambda usage: (usage.model_calls + usage.tool_calls, usage.tokens))


def _latest_ledger(old: list[Write], new: list[Write]) -> list[Write]:
    """Keep the newer ledger: the longer, or the one with more ended writes. Each node writes the whole ledger."""
    return max(new, old, key=lambda writes: (len(writes), sum(w.status != "unknown" or bool(w.result) for w in writes)))


class _Accounts(TypedDict):
    usage: Annotated[Usage, _latest_usage]
    trace: Trace
    ledger: Annotated[list[Write], _latest_ledger]


class Workflow(StateGraph[StateT, ContextT, InputT, OutputT], Displayed):
    """A `StateGraph` with `add_agent`, one budget, and checks that LangGraph leaves out.

    Its result also holds `usage`, `trace` and `ledger`, unless the state has keys of those names.
    """

    def add_node(
        self,
        node: str | NodeAction[ContextT],
        action: NodeAction[ContextT] | None = None,
        *,
        destinations: dict[str, str] | tuple[str, ...] | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self:
        """Add a node, as in a `StateGraph`. It may take a `NodeRuntime`, and may be a function under `@node`."""
        given = (node.name, node) if isinstance(node, OwnNode) else (node, action)
        name, function = (each.function if isinstance(each, OwnNode) else each for each in given)
        add: Callable[..., Self] = super().add_node  # its signature allows only LangGraph's own `Runtime`
        return add(name, function, destinations=destinations, **options)

    def add_agent(
        self,
        name: str,
        agent: Pregel[Any, Any, Any, Any],
        *,
        task: Task = None,
        into: Into,
        on_stop: str | None = None,
        inputs: Inputs = None,
        destinations: Sequence[str] | Mapping[str, str] = (),
        **options: Unpack[NodeOptions],
    ) -> Self:
        """Add a node that gives `agent` a task.

        Args:
            name: The node's name.
            agent: What `build_agent` returned, or any other compiled graph.
            task: A template over the state's keys, such as `"Why did {region} fall?"`, or a function of the state.
            into: The state key for the answer, or for the typed `output` if the agent has one. Or the state key
                for each key of the result to keep. Or a function of the result that returns the update. A list of
                messages gets the answer as an `AIMessage`.
            on_stop: The node to go to, instead of along this node's edges, if the agent stops short of an
                answer. Under `Send` it runs for each stopped item. Without it, a stop raises `AgentStopped`.
            inputs: The state key for each of the agent's inputs: those of its fixed plan, its `state_schema`, or
                another graph's state. Or a function of the state that returns them.
            destinations: The nodes that its tools may hand over to, with `Command(goto=..., graph=Command.PARENT)`.
            **options: Those of `add_node`, such as `retry_policy`, `cache_policy`, `timeout` and `error_handler`.
        """
        if not isinstance(agent, Pregel):
            raise AuthorError(
                f"add_agent({name!r}) needs an agent from build_agent, or a compiled graph. "
                "For anything else, use add_node."
            )
        node = AgentNode(agent, task, inputs, into, on_stop, name, self.channels)
        labels = dict.fromkeys([destinations] if isinstance(destinations, str) else destinations, "hand-off")
        labels |= destinations if isinstance(destinations, Mapping) else {}
        labels |= {on_stop: "stop"} if on_stop else {}
        if unknown := options.keys() - NodeOptions.__annotations__.keys():  # `add_node` would ignore them
            raise TypeError(f"add_agent() got an unexpected keyword argument {min(unknown)!r}")
        self.add_node(name, node, destinations=labels or None, **options)
        return self

    def compile(
        self,
        checkpointer: Checkpointer = None,
        *,
        budget: Budget | None = None,
        tools: Iterable[Any] = (),
        approve: Iterable[str] | Mapping[str, bool | Rule] | Rule = (),
        description: str | None = None,
        trace_details: bool = True,
        **options: Any,
    ) -> CompiledWorkflow[InputT, OutputT, ContextT]:
        """Check the wiring, and compile. `budget` covers every call inside. By default only a loop of agents is capped.

        `approve` says which calls wait for a person, as in `build_agent`, in the workflow's own nodes and in its
        agents. It names the agents' tools, or `tools`, which the workflow's own nodes may also call by name.

        With a `name` and a `description`, the workflow can be a tool of an agent. `trace_details=False` keeps
        nodes' inputs and changes out of the trace, and its agents' requests and replies.
        """
        steps = {name: spec.runnable for name, spec in self.nodes.items() if isinstance(spec.runnable, AgentNode)}
        agents: dict[str, AnyGraph] = {
            name: spec.runnable for name, spec in self.nodes.items() if isinstance(spec.runnable, Graph)
        }
        agents |= {name: step.agent for name, step in steps.items()}
        check_wiring(self, [problem for step in steps.values() for problem in step.problems(self)])
        for name, step in steps.items():
            if step.on_stop:
                step.skipped_joins = joins_behind(self, [name], with_others=True)
                step.sends_item = takes_items(self, name, step.on_stop)
                warn_of_skipped_joins(self, name, step.on_stop, step.skipped_joins)

        warn_of_unused_defaults(self)

        approvals = Approvals.of(approve)
        toolbox = with_guests(Toolbox.of(tools), approvals.names)
        check_approvals(approvals, toolbox, agents)

        builder = copy.copy(self)
        builder.channels, builder.schemas, builder.nodes = dict(self.channels), dict(self.schemas), dict(self.nodes)
        builder.branches = workflow_writers.checked_branches(self)
        accounts = [key for key in _Accounts.__annotations__ if key not in self.channels]
        builder.channels |= {key: channel for key, channel in StateGraph(_Accounts).channels.items() if key in accounts}
        compiled = StateGraph.compile(builder, checkpointer, **{"name": "workflow", **options})
        graph = CompiledWorkflow.of(
            compiled,
            budget=budget or Budget(model_calls=None),
            agents=agents,
            approve=approvals,
            description=description,
            trace_details=trace_details,
            accounts=accounts,
        )
        map_to_classes(graph)
        add_runtimes(graph, toolbox, self.channels)
        pass_items(graph, {str(step.on_stop) for step in steps.values() if step.sends_item})
        empty_at_start(graph)
        if budget is None:
            bound_loops(graph, agents)
        workflow_writers.add_writers(graph, accounts, list(steps))
        for setup in graph.setups():
            setup.check_prices(graph.budget or Budget())
        return graph
