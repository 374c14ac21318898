"""`build_team`: agents that hand one conversation to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from wayline import nodes
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.setup import Setup
from wayline.engine.run.live_state import Extension
from wayline.engine.run.start import Invocation
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.tool import Toolbox
from wayline.graphs.blueprint import Blueprint
from wayline.graphs.compiled import Graph
from wayline.graphs.typed import ExtendedAgent
from wayline.graphs.wiring import full_blueprint
from wayline.nodes.fan_out import pooled_budget
from wayline.nodes.team import HOLDER, begin_node, checked_holder, hand_off, hand_off_tool, member_node, with_hand_off
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError
from wayline.state.strategy import Strategy
from wayline.state.values import wire_name

_CALLERS = ("act", "execute")
"""The nodes that run tools."""


def build_team(
    agents: Sequence[Graph],
    *,
    budget: Budget | None = None,
    name: str = "team",
    description: str | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
) -> ExtendedAgent:
    """Join agents into one, in which each can hand the conversation to another, who keeps it on later turns.

    It is invoked as an agent is. Its result also has `holder`, the name of the agent that has the conversation.

    Args:
        agents: Agents from `build_agent`, each with a `name` and a `description`. The first takes a new conversation.
        budget: Limits on one turn, over all the agents. By default, the sum of their model calls.
        name: The team's name, as a tool and in traces.
        description: What the team is for. Needed to use it as a tool of an agent.
        checkpointer: Any LangGraph checkpointer, which keeps the conversation and its holder between turns.
        store: A LangGraph store, for the agents that have none of their own.

    Raises:
        AuthorError: If a setting is wrong. The message names the fix.
    """
    by_name = _checked(agents, checkpointer)
    if budget is not None and not isinstance(budget, Budget):
        raise AuthorError("budget must be a Budget, such as Budget(model_calls=10).")
    members = {own: _member(agent, by_name) for own, agent in by_name.items()}
    setups = [_setup(member) for member in members.values()]
    setup = Setup(
        setups[0].model,  # never called: only the agents call models
        strategy=Strategy(name="team"),
        budget=budget or pooled_budget(members),
        name=name,
        extension=_shared_keys(setups),
    )
    transformers = list(dict.fromkeys(made for agent in agents for made in agent.stream_transformers))
    builder = _blueprint(setup, members).builder(setup, _context_schema(agents))
    compiled = builder.compile(checkpointer, store=store, name=name, transformers=transformers)
    team = _Team.of(compiled, setup=setup, budget=setup.budget, agents=members, description=description)
    for own in setups:
        own.check_prices(setup.budget)
    return team


class _Team(ExtendedAgent):
    def _invocation(self, input: Any, config: RunnableConfig | None) -> Invocation:
        if isinstance(input, Mapping) and input.get(HOLDER) is not None:
            checked_holder(input[HOLDER], self.agents)
        return super()._invocation(input, config)


class _Member(Graph):
    is_member = True


@dataclass(frozen=True)
class _Unhidden(Extension):
    """An extension that hides no key, since the team keeps an agent's private keys between its turns."""

    def _shown_in(self, side: str) -> dict[str, Any]:
        return {key: hint for key, hint in self.hints.items() if key in self.channels}


def _setup(agent: Graph) -> Setup:
    assert agent.setup
    return agent.setup


def _checked(agents: Sequence[Graph], checkpointer: Checkpointer) -> dict[str, Graph]:
    if not isinstance(agents, list | tuple) or len(agents) < 2:
        raise AuthorError("build_team takes a list of two or more agents.")
    by_name: dict[str, Graph] = {}
    for agent in agents:
        if not isinstance(agent, Graph) or agent.setup is None or agent.agents:
            raise AuthorError("A team's agents come from build_agent. Give any other graph to one of them as a tool.")
        setup, name = agent.setup, agent.setup.name
        if not agent.description:
            raise AuthorError(
                f"{name!r} needs build_agent(name=..., description=...), so the others know when to ask it."
            )
        is_alike = wire_name(name).casefold() in [wire_name(other).casefold() for other in by_name]
        if is_alike or name in ("begin", "finish", START, END) or set(name) & set(":|"):
            raise AuthorError(f"The name {name!r} is taken, or holds ':' or '|'. Give the agent another name.")
        if setup.strategy.start == "answer":
            raise AuthorError(
                f"{name!r} could never hand back, since {setup.strategy.name!r} calls no tools. Use 'react'."
            )
        if HOLDER in setup.extension.hints:
            raise AuthorError(f"The state of {name!r} has the key {HOLDER!r}, which a team uses itself. Rename it.")
        if agent.checkpointer and not checkpointer:
            raise AuthorError(f"The checkpointer of {name!r} would not be used. Give it to build_team instead.")
        by_name[name] = agent
    return by_name


def _member(agent: Graph, team: Mapping[str, Graph]) -> Graph:
    """Compile an agent again, with a hand-off tool for each of the others, and an exit after its tool nodes."""
    setup = _setup(agent)
    others = [
        hand_off_tool(setup.name, name, str(other.description)) for name, other in team.items() if other is not agent
    ]
    transfers = Toolbox.of(others, ToolPolicy(needs_approval=setup.tools.approves_all))
    if taken := [name for name in transfers if name in setup.tools]:
        raise AuthorError(
            f"{setup.name!r} has a tool named {taken[0]!r}, which the team gives it too. Remove or rename it."
        )
    setup, table = full_blueprint(_with_transfers(setup, transfers))
    for name in table.rows.keys() & set(_CALLERS):
        caller = table.rows[name].make(setup)
        routes = {**table.rows[name].routes, "hand_off": "hand_off"}
        table = table.with_made(replace(caller, work=with_hand_off(caller.work)), routes)
    builder = table.with_node(hand_off, end=END).builder(setup)
    compiled = builder.compile(name=setup.name, store=agent.store).with_config(agent.config)
    return _Member.of(compiled, setup=setup, budget=agent.budget, description=agent.description)


def _with_transfers(setup: Setup, transfers: Toolbox) -> Setup:
    extension = _Unhidden({**setup.extension.hints, HOLDER: str})
    setup = replace(setup, tools=setup.tools.plus(transfers), extension=extension, subgraphs=None)
    if setup.catalog:  # of many tools, those that the instructions name are always sent
        named = f"To hand the conversation over, use {' or '.join(transfers)}."
        setup = replace(setup, instructions=paragraphs(setup.instructions or "", named))
    if setup.middleware.given:
        from wayline.nodes.middleware import attach

        setup = attach.attach_middleware(setup, setup.middleware.given)
    return setup


def _blueprint(setup: Setup, members: Mapping[str, Graph]) -> Blueprint:
    names = list(members)
    table = Blueprint().with_made(begin_node(setup, names), {f"to {name}": name for name in names})
    for name, member in members.items():
        onward = {f"to {other}": other for other in names if other != name}
        node = member_node(setup, member, _setup(member), names)
        table = table.with_made(node, {**onward, "answer": END, "stop": "finish"})
    return table.with_node(nodes.finish, end=END)


def _shared_keys(setups: list[Setup]) -> Extension:
    hints: dict[str, Any] = {}
    for setup in setups:
        for key, hint in setup.extension.hints.items():
            if hints.setdefault(key, hint) != hint:
                raise AuthorError(
                    f"The agents share one state, but {setup.name!r} gives the key {key!r} another type or reducer "
                    "than an agent before it. Use one schema for both, or rename the key."
                )
    return Extension(hints)


def _context_schema(agents: Sequence[Graph]) -> type[Any] | None:
    schemas = {agent.context_schema for agent in agents} - {None}
    if len(schemas) > 1:
        raise AuthorError("The agents of a team get one context. Give them the same context_schema.")
    return next(iter(schemas), None)
