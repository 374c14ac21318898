"""The one graph. A strategy says which of its parts are wired in."""

from dataclasses import replace
from typing import Any

from langgraph.graph import END

from wayline import nodes
from wayline.engine.model.setup import Setup
from wayline.graphs.blueprint import Blueprint, with_jumps_through_own_nodes, with_middleware, with_own_nodes
from wayline.graphs.compiled import Graph
from wayline.graphs.typed import Agent, ExtendedAgent


def wire(setup: Setup, **compile_options: Any) -> Graph:
    """Compile the graph that `setup` describes."""
    setup, table = full_blueprint(setup)
    builder = table.builder(setup, compile_options.pop("context_schema", None))
    compiled = builder.compile(name=setup.name, **compile_options)
    kind = ExtendedAgent if setup.extension.hints or setup.middleware.given else Agent
    return kind.of(compiled, setup=setup, budget=None if setup.depth else setup.budget)


def full_blueprint(setup: Setup) -> tuple[Setup, Blueprint]:
    """Return the settings with the subgraphs that steps run, and the blueprint with users' nodes and hooks."""
    setup, table = with_own_nodes(blueprint(setup), setup)
    table = with_jumps_through_own_nodes(with_middleware(table, setup), setup)
    if "execute" in table.rows:
        setup = replace(setup, subgraphs=setup.compile_subgraphs(setup.wire or wire))
    return setup, table


def blueprint(setup: Setup) -> Blueprint:
    start = setup.strategy.start
    entry = {"react": "think", "plan": "plan", "answer": "respond", "route": "route"}[start]
    ended = "judge" if setup.judge else "finish"
    answered = "shape" if setup.typed else ended
    first = "choose" if setup.library else entry
    plans = start in ("plan", "route") or setup.library is not None
    stuck = "plan" if start == "route" else None
    replan = "plan" if plans and setup.strategy.replan != "never" else None

    table = Blueprint().with_node(nodes.begin, start="recall" if setup.judge else first)
    if setup.library:
        table = table.with_node(nodes.choose, saved="plan", none=entry, stop="solve")
    if start == "route":
        table = table.with_node(nodes.route, direct="respond", react="think", hybrid="plan", stop="solve")
    if start in ("answer", "route"):
        table = table.with_node(nodes.respond, answer=answered, stop=ended)
    if start in ("react", "route"):
        table = table.with_node(nodes.think, call="act", answer=answered, stuck=stuck, stop="solve")
        direct = answered if any(tool.returns_direct for tool in setup.tools.values()) else None
        table = table.with_node(nodes.act, observe="think", answer=direct, stuck=stuck, stop="solve")
    if plans:
        table = table.with_node(nodes.plan, planned="approve_plan" if setup.approve_plan else "execute", stop="solve")
        if setup.approve_plan:
            table = table.with_node(nodes.approve_plan, approved="execute", replan=replan, stop="solve")
        table = table.with_node(nodes.execute, executed="review")
        table = table.with_node(nodes.review, solve="solve", answer=answered, replan=replan, stop="solve")
    if start != "answer":
        table = table.with_node(nodes.solve, answer=answered, replan=replan, stop=ended)
    if setup.typed:
        table = table.with_node(nodes.shape, answer=ended, stop=ended)
    if setup.judge:
        table = table.with_node(nodes.recall, start=first)
        table = table.with_node(nodes.judge, passed="finish", retry="reflect", stop="finish")
        table = table.with_node(nodes.reflect, start=entry, stop="finish")
    return table.with_node(nodes.finish, end=END)
