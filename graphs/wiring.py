"""The one graph. A strategy says which of its parts are wired in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langgraph.graph import END, START, StateGraph

from wayline import nodes
from wayline.graphs.compiled import Graph
from wayline.nodes.node import Node
from wayline.nodes.setup import Setup
from wayline.state.schema import AgentInput, AgentResult, AgentState

Part = dict[Callable[[Setup], Node], dict[str, str | None]]
"""Nodes, and for each the node that every outcome leads to. An outcome that leads to None cannot happen."""


def wire(setup: Setup, **compile_options: Any) -> Graph:
    """Compile the graph that `setup` describes."""
    start = setup.strategy.start
    entry = {"react": "think", "plan": "plan", "answer": "respond", "route": "route"}[start]
    ended = "judge" if setup.judge else "finish"
    answered = "shape" if setup.output else ended

    parts: Part = {nodes.begin: {"start": "recall" if setup.judge else entry}}
    if start == "route":
        parts[nodes.route] = {"direct": "respond", "react": "think", "hybrid": "plan", "stop": "solve"}
    if start in ("answer", "route"):
        parts[nodes.respond] = {"answer": answered, "stop": ended}
    if start in ("react", "route"):
        parts |= _react(answered, stuck="plan" if start == "route" else None)
    replan = "plan" if start in ("plan", "route") and setup.strategy.replan != "never" else None
    if start in ("plan", "route"):
        parts |= _planning(answered, replan, setup.approve_plan)
    if start != "answer":
        parts[nodes.solve] = {"answer": answered, "replan": replan, "stop": ended}
    if setup.output:
        parts[nodes.shape] = {"answer": ended, "stop": ended}
    if setup.judge:
        parts |= _reflexion(entry)
    parts[nodes.finish] = {"end": END}
    return _compile(setup, parts, compile_options)


def _react(answered: str, stuck: str | None) -> Part:
    return {
        nodes.think: {"call": "act", "answer": answered, "stuck": stuck, "stop": "solve"},
        nodes.act: {"observe": "think", "stuck": stuck, "stop": "solve"},
    }


def _planning(answered: str, replan: str | None, reviewed: bool) -> Part:
    review: Part = {nodes.approve_plan: {"approved": "execute", "replan": replan, "stop": "solve"}} if reviewed else {}
    return {
        nodes.plan: {"planned": "approve_plan" if reviewed else "execute", "stop": "solve"},
        **review,
        nodes.execute: {"executed": "review"},
        nodes.review: {"solve": "solve", "answer": answered, "replan": replan, "stop": "solve"},
    }


def _reflexion(entry: str) -> Part:
    return {
        nodes.recall: {"start": entry},
        nodes.judge: {"passed": "finish", "retry": "reflect", "stop": "finish"},
        nodes.reflect: {"start": entry, "stop": "finish"},
    }


def _compile(setup: Setup, parts: Part, options: dict[str, Any]) -> Graph:
    context = options.pop("context_schema", None)
    builder = StateGraph(AgentState, context, input_schema=AgentInput, output_schema=AgentResult)
    for make, outcomes in parts.items():
        routes = {outcome: target for outcome, target in outcomes.items() if target}
        labels = {target: " / ".join(o for o in routes if routes[o] == target) for target in routes.values()}
        builder.add_node(make.__name__, replace(make(setup), routes=routes), destinations=labels)
    builder.add_edge(START, "begin")
    compiled = builder.compile(name=setup.name, **options)
    return Graph.of(compiled, setup=setup, budget=None if setup.depth else setup.budget)
