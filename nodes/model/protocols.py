"""Three ways to talk about tools, behind one function: native calls, JSON and text.

The conversation is always stored as native messages. The other two protocols render it for each request.
"""

import itertools
import json
import re
from dataclasses import replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.nodes.dialects.grammar import traits
from wayline.nodes.dialects.grammar.examples import LINE_TURNS
from wayline.nodes.dialects.grammar.turns import hidden, turn_grammar
from wayline.nodes.dialects.text_form import Turn, answer_so_far, parse_text, turn_of
from wayline.nodes.model.call import Request, ask
from wayline.nodes.model.context import arrange, text_of
from wayline.nodes.model.examples import as_turns, react_example
from wayline.nodes.model.failures import Refused
from wayline.nodes.model.profile import facts_of, name_of
from wayline.nodes.model.prompts import Prompts
from wayline.nodes.model.reply import CUT_OFF, Reply, call_in, stray_calls
from wayline.nodes.model.structured import ask_in_grammar, ask_json
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.references import structured
from wayline.state.trace import Observation, Repair
from wayline.state.values import as_text, call_text, passages

Protocol = Literal["auto", "native", "json", "text"]


async def next_turn(
    scope: Scope,
    request: Request,
    protocol: Protocol,
    tools: Toolbox,
    prompts: Prompts,
    thinks: bool,
    calls: list[Observation],
) -> tuple[Turn, Reply]:
    """Ask for the next calls or the answer. `auto` is native until the endpoint shows that it cannot do that."""
    facts = facts_of(request.model)
    if protocol == "native" or (protocol == "auto" and (facts.native_tools is not False or not tools)):
        try:
            return await _native(scope, request, tools)
        except Refused as error:
            if protocol == "native" or facts.native_tools or not tools:
                raise
            scope.log(Repair(text=f"Switched to the json protocol. {error}"))
    fits_grammar = protocol == "auto" and facts.grammar and thinks and traits.can_write(tools)
    if fits_grammar and (found := await _in_grammar(scope, request, tools, prompts, calls)):
        return found
    if protocol == "text":
        request = _rendered(request, "text", prompts.text_format if thinks else prompts.text_format_act, tools, thinks)
        return await ask(scope, replace(request, visible=answer_so_far), lambda r: (_read_text(r), r))
    request = _rendered(request, "json", prompts.json_format if thinks else prompts.json_format_act, tools, thinks)
    schema = _turn_schema(tools, thinks)
    found = await ask_json(scope, replace(request, visible=_json_so_far), schema, lambda r: (read_json(r), r))
    if protocol == "auto":
        facts.native_tools = False
    return found


async def _native(scope: Scope, request: Request, tools: Toolbox) -> tuple[Turn, Reply]:
    facts = facts_of(request.model)

    def read(reply: Reply) -> tuple[Turn, Reply]:
        if reply.calls:
            facts.native_tools = True
            return Turn(reply.text, reply.calls), reply
        if reply.dropped_tools:
            scope.show_answer("")
            raise Refused(
                f"The server of {name_of(request.model)} drops the tools: the prompt that it reports is too short "
                'to hold them. Its chat template may have no tool support, which protocol="json" does not need.'
            )
        last_thought = reply.reasoning[max(0, reply.reasoning.rfind("<tool_call>")) :]
        calls = stray_calls(reply.text or last_thought)
        if calls and all(tools.find(call.name) for call in calls):
            return Turn(calls=calls, repairs=["Took a tool call that the server left in the reply's text."]), reply
        if calls and re.search(r'<tool_call>|"action_input"', reply.text):
            turn = turn_of("", calls[0])
            if turn.answer:
                return turn, reply
            raise ReplyError(tools.unknown(next(call.name for call in calls if not tools.find(call.name))))
        return Turn(answer=reply.answer()), reply

    declarations = [tool.declaration for tool in tools.values()]
    return await ask(scope, replace(request, tools=declarations, visible=_prose_so_far, verbatim=True), read)


async def _in_grammar(
    scope: Scope, request: Request, tools: Toolbox, prompts: Prompts, calls: list[Observation]
) -> tuple[Turn, Reply] | None:
    """If the last call's error was hidden and the model gives up, it answers again with the error before it."""
    before = list(itertools.takewhile(lambda message: message is not request.task, request.messages))
    task = " ".join(text_of(m) for m in [*before, request.task] if m and m.type != "system")

    async def ask_with(messages: list[AnyMessage], grammar: str, **changes: Any) -> tuple[Turn, Reply] | None:
        shown = _rendered(replace(request, messages=messages), "calls", prompts.text_format_calls, tools, thinks=True)
        shown = replace(shown, options={"grammar": grammar}, **changes)
        return await ask_in_grammar(scope, shown, lambda reply: (_read_text(reply), reply))

    if ids := hidden(calls, tools):
        kept = [message for message in request.messages if not _is_about(message, ids)]
        found = await ask_with(kept, turn_grammar(tools, task, calls, opens=len(ids) == len(calls)))
        if not found or found[0].calls or calls[-1].id not in ids:
            return found
    return await ask_with(request.messages, turn_grammar(tools, task, calls, opens=not calls), visible=answer_so_far)


def _is_about(message: AnyMessage, ids: set[str]) -> bool:
    if isinstance(message, AIMessage):
        return any(call["id"] in ids for call in message.tool_calls)
    return isinstance(message, ToolMessage) and message.tool_call_id in ids


def _prose_so_far(text: str) -> str:
    return "" if text.startswith(("{", "`")) else text.partition("<tool_call>")[0].rstrip()


def _read_text(reply: Reply) -> Turn:
    return Turn(reply.text, reply.calls) if reply.calls else parse_text(reply.text, cut_off=reply.cut_off)


def read_json(reply: Reply) -> Turn:
    if reply.calls:
        return Turn(reply.text, reply.calls)
    try:
        data = find_object(reply.text)
    except ReplyError as error:
        raise ReplyError(CUT_OFF) if reply.cut_off else error from None
    thought = as_text(data.get("thought") or "")
    action = data["action"] if isinstance(data.get("action"), dict) else data
    answer = next((action[key] for key in ("answer", "final_answer") if action.get(key) not in (None, "")), None)
    if (call := call_in(data)) and (answer is None or not turn_of("", replace(call, args={"": "x"})).answer):
        return turn_of(thought, call)
    if answer is None or not as_text(answer).strip():
        raise ReplyError('The "action" must be {"tool": ..., "args": {...}} or {"answer": ...}.')
    return Turn(thought, answer=as_text(answer).strip())


def _json_so_far(text: str) -> str:
    begun = re.search(r'"action"\s*:\s*\{\s*"answer"\s*:\s*"((?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*)', text)
    try:
        return str(json.loads(f'"{begun[1]}"', strict=False)).encode(errors="ignore").decode().strip() if begun else ""
    except ValueError:
        return ""


def closed_object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _turn_schema(tools: Toolbox, thinks: bool) -> dict[str, Any]:
    """Each tool with its own arguments: small models do far better when only valid calls can be decoded."""
    calls = [
        closed_object(tool={"enum": [tool.name]}, args={"additionalProperties": False, **tool.schema})
        for tool in tools.values()
    ]
    thought = {"thought": {"type": "string"}} if thinks else {}
    return closed_object(**thought, action={"anyOf": [*calls, closed_object(answer={"type": "string"})]})


def _rendered(request: Request, form: str, rules: str, tools: Toolbox, thinks: bool) -> Request:
    """The conversation as alternating plain messages, after a worked example."""
    system = [text_of(message) for message in request.messages if message.type == "system"]
    shown = as_turns(None, LINE_TURNS) if form == "calls" else []
    listing = traits.listing(tools) if form == "calls" else tools.listing()
    task = None
    for message in request.messages if form == "calls" else [*react_example(), *request.messages]:
        if isinstance(message, AIMessage):
            shown.append(AIMessage(_said(message, form, tools, thinks)))
        elif isinstance(message, ToolMessage):
            earlier = f"{shown.pop().content}\n" if shown[-1].type == "human" else ""
            prose = "\n".join(passages(structured(text_of(message)))) if form == "calls" else ""
            shown.append(HumanMessage(f"{earlier}Observation: {prose or text_of(message)}"))
        elif message is request.task:
            head, body = f"{listing}\n\nTask: ", message.content
            task = HumanMessage(head + body if isinstance(body, str) else [{"type": "text", "text": head}, *body])
            shown.append(task)
        elif message.type != "system":
            shown.append(message)
    return replace(request, messages=arrange([*system, rules], shown), task=task)


def _said(message: AIMessage, form: str, tools: Toolbox, thinks: bool) -> str:
    calls = [(tool.name if (tool := tools.find(c["name"])) else c["name"], c["args"]) for c in message.tool_calls]
    text = text_of(message)
    thought = (text if calls else message.response_metadata.get("thought", "")) if thinks else ""
    if form == "json":
        actions = [{"tool": name, "args": args} for name, args in calls] or [{"answer": text}]
        return "\n".join(as_text({**({"thought": thought} if thinks else {}), "action": action}) for action in actions)
    written = [
        call_text(*call) if form == "calls" else f"{call[0]}\nAction Input: {as_text(call[1])}" for call in calls
    ]
    lines = [f"Action: {action}" for action in written] or [f"Final Answer: {text}"]
    return "\n".join([f"Thought: {thought}"] * bool(thought) + lines)
