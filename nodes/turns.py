"""One turn of ReAct: which tools it has, and the message that the conversation will keep."""

import uuid
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from wayline.engine.model.claude import binds_thinking
from wayline.engine.model.dialects import dialect_for_turns
from wayline.engine.model.dialects.asking import Turn, TurnRequest
from wayline.engine.model.reply import Reply, ToolRequest, stored_reply
from wayline.engine.model.setup import Setup
from wayline.engine.run.scope import Scope
from wayline.engine.tools.catalog import declaration_size, finder, shown_so_far, signature_size
from wayline.engine.tools.results import READER, with_reader
from wayline.engine.tools.tool import wire_name
from wayline.engine.tools.toolbox import Toolbox
from wayline.nodes.conversation import identified
from wayline.state.plan_text import SOLE_INPUT
from wayline.state.schema import AgentState
from wayline.state.trace import Repair, Thought

PROBLEMS, ANSWERED = "problems", "answered"
"""Notes on a reply, by the ids of its calls: why one cannot be run, and what middleware said in place of running it."""
WITHHELD = "withheld"
"""A note on a reply that searches for tools: those that middleware kept from its request."""


async def take_turn(setup: Setup, scope: Scope, asked: TurnRequest) -> AIMessage:
    """Whatever the protocol, its calls are `tool_calls`. With none, its text is the answer."""
    turn, reply = await dialect_for_turns(setup).turn(scope, asked)
    for text in turn.repairs:
        scope.log(Repair(text=text))
    if turn.thought and setup.strategy.reasoning != "none":
        scope.log(Thought(text=turn.thought))
    if not turn.calls:
        return stored_reply(reply, turn.answer, thought=turn.thought)
    return _call_message(scope, turn, reply, asked.tools, asked.state["messages"])


def _call_message(scope: Scope, turn: Turn, reply: Reply, tools: Toolbox, history: list[AnyMessage]) -> AIMessage:
    """Give each call an id that no other has, so that nothing keyed by id can mix two up."""
    used = {message.tool_call_id for message in history if message.type == "tool"}
    calls, problems = [], {}
    for call in turn.calls:
        id, is_native = call.id, any(call is native for native in reply.calls)
        if not id or id in used:
            id = uuid.uuid4().hex[:9]  # nine letters and digits suit the strictest provider
            if is_native:
                scope.log(Repair(text=f"Gave a call of {call.name} a new id, since its own was missing or in use."))
        used.add(id)
        name, args = _named_arguments(call, tools)
        if not is_native and name in tools:  # a provider's own call goes back as it came
            args = tools[name].bind(args)
        calls.append({"id": id, "name": wire_name(name), "args": args})
        if call.problem:
            problems[id] = call.problem
    message = stored_reply(reply, turn.thought, calls, problems=problems)
    message.id = None if message.id and any(earlier.id == message.id for earlier in history) else message.id
    return identified(message)


def _named_arguments(call: ToolRequest, tools: Toolbox) -> tuple[str, dict[str, Any]]:
    if (tool := tools.find(call.name)) is None:
        return call.name, {SOLE_INPUT: call.positional, **call.args} if call.positional else call.args
    names = list(tool.parameters)[: len(call.positional)]
    if len(names) < len(call.positional) or set(names) & set(call.args):
        call.problem = f"The call was not run: it has too many arguments for {tool.signature}"
    return tool.name, {**dict(zip(names, call.positional, strict=False)), **call.args}


def all_tools(setup: Setup, state: AgentState) -> Toolbox:
    """With the reader. A tool that is added later would cost a model that binds its thinking all of it."""
    return with_reader(setup.tools, state["messages"], from_the_start=binds_thinking(setup.model_for("executor")))


def tools_for_turn(setup: Setup, state: AgentState) -> Toolbox:
    return tools_to_send(setup, state, all_tools(setup, state), setup.instructions)


def tools_to_send(setup: Setup, state: AgentState, allowed: Toolbox, instructions: str | None) -> Toolbox:
    """Of many, that is a tool to search with, those that were found, and any that are not the agent's own."""
    if setup.catalog is None or (catalog := setup.catalog.among(allowed)).is_small:
        return allowed
    size = signature_size if setup.protocol == "text" else declaration_size
    found = shown_so_far(catalog, state["messages"], instructions, size)
    search = finder(catalog, f"{setup.prompts.search_tools} {found.others}".strip())
    from_the_start = [READER] if binds_thinking(setup.model_for("executor")) else []
    added = [name for name in allowed if name not in catalog.tools and name != READER]
    return allowed.plus({search.name: search}).only([search.name, *from_the_start, *added, *found.shown])


def tools_to_run(setup: Setup, state: AgentState) -> Toolbox:
    """A tool that was not sent runs all the same. A search does not find what middleware withheld from the turn."""
    tools, pending = all_tools(setup, state), state.get("pending")
    if setup.catalog is None:
        return tools
    withheld = pending.response_metadata.get(WITHHELD, ()) if pending else ()
    search = finder(setup.catalog.among(setup.tools.keys() - set(withheld)))
    return tools.plus({search.name: search})
