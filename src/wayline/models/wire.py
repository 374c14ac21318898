"""Write a LangChain message as chat completions take it."""

import json
from collections.abc import Container
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_openai.chat_models.base import _convert_message_to_dict
from pydantic_core import to_json

from wayline.models import signed


def wire_message(message: BaseMessage, reader: signed.Author, unwanted: Container[str]) -> dict[str, Any]:
    """`unwanted` names the fields that are not to be sent back."""
    if isinstance(text := message.content, str):  # the common cases, without the general converter's cost
        if type(message) is ToolMessage:
            failed = message.status == "error" and not text.startswith("Error")
            content = f"Error: {text}" if failed else text
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
        if type(message) is HumanMessage and not message.name:
            return {"role": "user", "content": text}
    if not isinstance(message, AIMessage):
        return _convert_message_to_dict(message)
    wire = _assistant(message)
    if kept := message.additional_kwargs.get(signed.KEY):
        signed.put_back(wire, kept, reader, unwanted)
    elif (reasoning := message.additional_kwargs.get("reasoning_content")) and "reasoning_content" not in unwanted:
        wire["reasoning_content"] = reasoning  # from another client, or from a thread of an earlier release
    return wire


def _assistant(message: AIMessage) -> dict[str, Any]:
    """Only text and calls. The blocks that another provider's client keeps would be refused here."""
    is_plain = isinstance(message.content, str) or (
        signed.KEY not in message.additional_kwargs and all(map(_is_plain_text, message.content))
    )
    content = (message.content or "") if is_plain else str(message.text)
    wire: dict[str, Any] = {"role": "assistant", "content": content}
    if message.name:
        wire["name"] = message.name
    calls = [_call(call["id"], call["name"], json_bytes(call["args"]).decode()) for call in message.tool_calls]
    calls += [_call(call["id"], call["name"], call["args"]) for call in message.invalid_tool_calls]
    return {**wire, "content": content or None, "tool_calls": calls} if calls else wire


def _is_plain_text(block: str | dict[str, Any]) -> bool:
    return isinstance(block, dict) and block.keys() - {"cache_control"} == {"type", "text"} and block["type"] == "text"


def _call(id: str | None, name: str | None, arguments: str | None) -> dict[str, Any]:
    return {"type": "function", "id": id, "function": {"name": name, "arguments": arguments}}


def json_bytes(value: Any) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # half of a surrogate pair
        return json.dumps(value).encode()
