"""Wiring mistakes that LangGraph accepts, named when a `Workflow` is compiled."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING

from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph import END, START

from wayline.engine.tools.tool import Toolbox
from wayline.nodes.inspection import (
    AnyGraph,
    Builder,
    arrivals,
    by_start,
    edges_of,
    joined_edges,
    reach,
    setups_in,
    unseen_tools,
)
from wayline.nodes.joins import FIX
from wayline.state.calls import Approvals
from wayline.state.errors import AuthorError
from wayline.state.values import choices


def check_wiring(flow: Builder, found: list[str]) -> None:
    """Raise one error with every problem, those already `found` included."""
    if not found:
        flow.validate()
        flow.compiled = False
        found = [*_stranded(flow), *_double_joins(flow)]
    if found:
        raise AuthorError("The workflow is wired wrongly.\n" + "\n".join(f"- {problem}" for problem in found))


def check_approvals(approvals: Approvals, tools: Toolbox, agents: Mapping[str, AnyGraph]) -> None:
    """Refuse an `approve=` that names no known tool, or one that it cannot reach, since that call would run unasked."""
    for node, agent in agents.items():
        for name in approvals.names & {tool.name for tool in unseen_tools(agent)}:
            raise AuthorError(
                f"{name!r} needs approval, which cannot reach it inside {node!r}. "
                "Give it to an agent from build_agent, or use HumanInTheLoopMiddleware in that graph."
            )
    graphs = [*agents.values(), *(tool.runs for tool in tools.values())]
    known = {*tools, *(name for graph in graphs for setup in setups_in(graph) for name in setup.tools)}
    for name in approvals.names - known - {"*"}:
        raise AuthorError(
            f"approve names {name!r}, which is not a tool. If a node of the workflow calls it, list it in "
            f"compile(tools=[...]). {choices(name, sorted(known))}"
        )


def warn_of_skipped_joins(flow: Builder, name: str, on_stop: str, joins: Sequence[str]) -> None:
    """Warn of the joins that can never run once this agent has stopped. The flow then raises at its end."""
    after_stop = reach(by_start(flow, edges_of(flow)), on_stop) if joins else set()
    if any(branch.ends is None for start in after_stop for branch in flow.branches.get(start, {}).values()):
        return  # a router that does not list its targets may lead back
    for join in sorted(set(joins) - after_stop):
        warnings.warn(
            f"If {name!r} stops, it goes to its on_stop, and the join {join!r} never runs. {FIX}", stacklevel=3
        )


def warn_of_unused_defaults(flow: Builder) -> None:
    """Warn of each key whose default LangGraph ignores, since a key with a reducer starts empty."""
    for key, channel in flow.channels.items():
        if not isinstance(channel, BinaryOperatorAggregate) or not channel.is_available():
            continue
        default, empty = _default_of(flow.state_schema, key), channel.get()
        if isinstance(default, type(empty)) and default != empty:
            warnings.warn(
                f"The key {key!r} has a reducer, so it starts from {empty!r} and not from its default. "
                "Give its starting value in a thread's first input.",
                stacklevel=3,
            )


def _default_of(schema: type, key: str) -> object:
    """Return a field's default, or something of another type than the field if it has none."""
    if field := getattr(schema, "__pydantic_fields__", {}).get(key):
        return None if field.default_factory_takes_validated_data else field.get_default(call_default_factory=True)
    if field := getattr(schema, "__dataclass_fields__", {}).get(key):
        return field.default if field.default_factory is MISSING else field.default_factory()
    return None


def _stranded(flow: Builder) -> Iterable[str]:
    """Describe each node that is unreachable, a dead end, or on a loop with no way out."""
    nodes = [name for name, spec in flow.nodes.items() if not spec.is_error_handler]
    anywhere = {*nodes, END}
    edges = by_start(flow, edges_of(flow))
    for start, branches in flow.branches.items():
        if any(branch.ends is None for branch in branches.values()):  # a router that does not list its targets
            edges[start] |= anywhere
    onward = {name: set(targets) for name, targets in edges.items()}
    for name, spec in flow.nodes.items():
        if spec.error_handler_node:
            edges[name] |= anywhere
        stop = getattr(spec.runnable, "on_stop", None)
        if onward[name] == {stop} and (name, stop) not in flow.edges | joined_edges(flow) and name not in flow.branches:
            onward[name] = set()  # where an agent goes when it stops is no way on when it succeeds
    reached = reach(edges, START)
    for name in nodes:
        if name not in reached:
            yield f"{name!r} is unreachable. Add an edge to it, or list it in another node's `destinations`."
        elif not onward[name]:
            yield f"{name!r} is a dead end. Add an edge from it, to END if the flow ends there."
        elif END not in (later := reach(edges, name)) and all(onward[other] for other in later):
            yield f"{name!r} is on a loop with no way to END. Add a conditional edge that leaves it."


def _double_joins(flow: Builder) -> Iterable[str]:
    """Describe each node that would run twice, since parallel branches reach it after different numbers of steps."""
    plain, possible = by_start(flow, flow.edges), by_start(flow, edges_of(flow, joined=False))
    reported: set[str] = set()
    for fork, targets in plain.items():
        branches = [arrivals(possible, fork, target) for target in sorted(targets - {END})]
        for one, other in itertools.combinations(branches, 2):
            for name in sorted(one.keys() & other.keys() - reported - {END}):
                (steps, via), (other_steps, other_via) = one[name], other[name]
                if steps != other_steps and via != other_via and not flow.nodes[name].defer:
                    reported.add(name)
                    yield (
                        f"{name!r} would run twice, because branches of different lengths lead to it. "
                        f"Join them with add_edge([{via!r}, {other_via!r}], {name!r}), or add it with defer=True."
                    )
