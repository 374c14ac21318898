"""The nodes that pick, with one short call, a way of reasoning or a saved plan."""

from functools import partial
from typing import Any

from wayline.engine.model.briefing import briefed, briefing
from wayline.engine.model.chain import ask_json, closed_object
from wayline.engine.model.exchange import Offer, Reply
from wayline.engine.model.prompts import Examples, as_turns
from wayline.engine.model.setup import Setup
from wayline.engine.plans.fixed import chosen, given_inputs, if_it_fits, with_inputs
from wayline.engine.plans.inputs import plan_taking
from wayline.engine.plans.library import saved_plans
from wayline.engine.run.scope import Scope
from wayline.engine.tools.catalog import FOUND
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.node import node_factory
from wayline.state.errors import ReplyError
from wayline.state.library import shortlist
from wayline.state.literals import find_object
from wayline.state.schema import AgentState
from wayline.state.trace import Repair, Routed
from wayline.state.values import as_text, clip
from wayline.state.wording import mentions

_CHOICES = ["direct", "react", "hybrid"]
_BOOKS = "Tools:\n- pages: How many pages a book has.\n\nTask: "
ROUTES: Examples = (
    (_BOOKS + "Say hello in French.", {"reason": "no tool is needed", "route": "direct"}),
    (_BOOKS + "How many more pages has Emma than Dracula?", {"reason": "several calls of pages", "route": "hybrid"}),
    (_BOOKS + "How long is Emma?", {"reason": "one call of pages", "route": "react"}),
)


@node_factory("model")
async def route(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Ask the router which way of reasoning suits the task. Outcomes: `direct`, `react`, `hybrid`, `stop`."""
    if not setup.tools and not setup.tools.hosted:
        return {"outcome": scope.log(Routed(to="direct", reason="There are no tools.")).to}
    messages = [*as_turns(setup.prompts.router_examples, ROUTES), *briefed(state, briefing(state))]
    offer = Offer(setup.tools, partial(_listing, setup, state["goal"]))
    request = setup.request("router", setup.prompts.router, messages, offer=offer)
    schema = closed_object(reason={"type": "string", "maxLength": 160}, route={"enum": _CHOICES})
    try:
        choice = await ask_json(scope, request, schema, _read)
    except ReplyError:
        choice = {"route": "react", "reason": "The router gave no usable reply."}
    to, reason = choice["route"], as_text(choice.get("reason", ""))
    if to == "direct" and _may_need_a_tool(setup, reason):
        to = "react"  # ReAct can still answer at once, but `direct` would have to make the tool's result up
    return {"outcome": scope.log(Routed(to=to, reason=reason)).to}


def _listing(setup: Setup, task: str, tools: Toolbox) -> str:
    """List the tools for the router. Of many, the best few tell enough of how many calls the task takes."""
    shown = tools
    if setup.catalog and not (catalog := setup.catalog.among(tools)).is_small:
        shown = tools.only(catalog.ranked(task)[:FOUND])
    lines = [f"{tool.name}: {clip(tool.description, 100)}" for tool in shown.values()]
    if len(shown) < len(tools):
        lines.append(f"and {len(tools) - len(shown)} more, for other things")
    return "\n- ".join(["Tools:", *lines, *tools.hosted_names])


def _may_need_a_tool(setup: Setup, reason: str) -> bool:
    """Whether to distrust a `direct` route: its reason names a tool, or the router has not seen every tool."""
    names = [*setup.tools, *setup.tools.hosted_names]
    return setup.catalog is not None or any(mentions(reason, name) for name in names)


def _read(reply: Reply) -> dict[str, Any]:
    choice = {"route": reply.text} if reply.text in _CHOICES else find_object(reply.text)
    if choice.get("route") not in _CHOICES:
        raise ReplyError(f'"route" must be one of: {", ".join(_CHOICES)}.')
    return choice


@node_factory("model")
async def choose(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Pick a saved plan that fits the task, if there is one. Outcomes: `saved`, `none`, `stop`."""
    assert setup.library
    given, types = given_inputs(state)
    if given is not None:
        plan = plan_taking(given, setup.library.plans, types)
        return {"plan": await with_inputs(plan, state, scope), "outcome": "saved"}
    plans = shortlist(await saved_plans(setup, scope), state["goal"])
    try:
        choice = await chosen(setup, plans, state, scope) if plans else None
    except ReplyError:
        choice = None
    if choice is None:
        return {"outcome": "none"}
    if isinstance(ready := if_it_fits(setup, *choice, state), str):
        scope.log(Repair(text=f"The saved plan {choice[0].name} is not used. {ready}"))
        return {"outcome": "none"}
    return {"plan": ready, "outcome": "saved"}
