"""Middleware around a turn of ReAct. It sees native messages and calls, whatever the protocol."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool

from wayline.nodes.dialects.asking import TurnRequest
from wayline.nodes.middleware.conversation import with_notes
from wayline.nodes.middleware.hooks import AnyMiddleware
from wayline.nodes.middleware.model_wrappers import rewritten, through_wrappers, without_system
from wayline.nodes.middleware.toolboxes import all_shown, chosen
from wayline.nodes.model.request import Request, landmarks
from wayline.nodes.offers import all_tools, tools_to_send
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.tool import wire_name
from wayline.nodes.tools.toolbox import Toolbox
from wayline.nodes.turns import PROBLEMS, WITHHELD, take_turn
from wayline.state.errors import ReplyError


async def wrap_turn(wrappers: Sequence[AnyMiddleware], setup: Setup, scope: Scope, asked: TurnRequest) -> AIMessage:
    """Middleware chooses among all the tools. If it leaves too many, a search chooses among those."""
    every, made = all_tools(setup, asked.state), list[AIMessage]()

    async def send(request: Request, seen: ModelRequest[Any]) -> AIMessage:
        allowed = chosen(seen.tools, every)
        own = setup if request.model is asked.request.model else replace(setup, models={"executor": request.model})
        tools = tools_to_send(setup, asked.state, allowed, request.instructions)
        turn = TurnRequest(_as_conversation(request, seen, asked), tools, asked.state, seen.tool_choice)
        reply = await take_turn(own, scope.but(model_wrapper=None), turn)
        made.append(_without_withheld(reply, allowed.plus(tools), every, setup))
        return made[-1]

    reply = await through_wrappers(wrappers, scope, asked.request, all_shown(every), send)
    for original in made:
        reply = with_notes(reply, original)
    if not reply.tool_calls and not reply.text.strip():
        raise ReplyError("Middleware gave an empty reply.")
    calls = [{**call, "id": call["id"] or uuid.uuid4().hex[:9]} for call in reply.tool_calls]
    is_used = any(message.id == reply.id for message in asked.state["messages"])  # as a cache's reply may be
    return reply.model_copy(
        update={"id": str(uuid.uuid4()) if is_used or not reply.id else reply.id, "tool_calls": calls}
    )


def _as_conversation(request: Request, seen: ModelRequest[Any], asked: TurnRequest) -> Request:
    if not any(message.type == "human" for message in request.messages):  # trimmed away, but providers need one
        request = rewritten(
            request, request.instructions, [HumanMessage(asked.state["goal"]), *without_system(request)]
        )
    extras = {wire_name(tool.name): tool.extras for tool in seen.tools if isinstance(tool, BaseTool) and tool.extras}
    return replace(request, **landmarks(request.messages), tool_extras=extras)


def _without_withheld(reply: AIMessage, allowed: Toolbox, every: Toolbox, setup: Setup) -> AIMessage:
    """A tool that middleware took out of the request does not run, and no error or search names it."""
    if not (withheld := [name for name in every if name not in allowed]):
        return reply
    notes = reply.response_metadata
    for call in reply.tool_calls:
        tool = every.find(call["name"]) or allowed.find(call["name"])
        if tool is None or tool.name in withheld:
            notes[PROBLEMS] = {**notes.get(PROBLEMS, {}), call["id"]: allowed.unknown(call["name"])}
        elif setup.catalog and tool.name == setup.catalog.finder_name:
            notes[WITHHELD] = withheld
    return reply
