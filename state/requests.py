"""A model call's request as the trace keeps it: only what is new since an earlier call, so that storage stays linear.

Checkpoints store the class by module and name, so neither may change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from wayline.state.media import standard
from wayline.state.values import Compact, as_text, plain

Message = dict[str, Any]
"""`role` and `content`, and where they apply `tool_calls` or `tool_call_id`."""
_ROLES = {"human": "user", "ai": "assistant"}


@dataclass(kw_only=True)
class KeptRequest(Compact):
    """A stored request. Read one with `wayline.events.request_of`."""

    id: str
    base: str | None = None
    """The id of the earlier request in the same trace that this one takes parts from."""
    parts: list[Any]
    """Each is a message, or says where to find some: `[start, stop]` in the base's, `{"from": id, "count": n}` in the
    conversation's earlier turns, or `{"result": at, "tool_call_id": id}` in the observation that began then."""
    tools: list[dict[str, Any]] | None = None
    """None if they are the base's."""
    schema: dict[str, Any] | None = None


def as_data(message: BaseMessage) -> Message:
    return dict(plain(message_fields(message)))


def message_fields(message: BaseMessage) -> Message:
    """Return the parts of a message that the trace keeps, with their values not yet converted."""
    content = message.content if isinstance(message.content, str) else [_block(each) for each in message.content]
    data: Message = {"role": _ROLES.get(message.type, message.type), "content": content}
    if isinstance(message, AIMessage) and (calls := [*message.tool_calls, *message.invalid_tool_calls]):
        data["tool_calls"] = [{key: call.get(key) for key in ("id", "name", "args")} for call in calls]
    if isinstance(message, ToolMessage) and message.tool_call_id:
        data["tool_call_id"] = message.tool_call_id
    return data


def _block(block: Any) -> Any:
    """Return a content block, without the data of an image or a file."""
    if (media := standard(block)) and "base64" in media:
        return {key: value for key, value in media.items() if key != "base64"}
    return block


class Requests:
    """Puts a trace's requests together again."""

    def __init__(self, records: Sequence[Any], conversation: Iterable[Any] = ()) -> None:
        self.kept = {each.request.id: each.request for each in records if each.kind == "model" and each.request}
        self._results = {(each.at, each.id): each.value for each in records if each.kind == "observation"}
        self._conversation = list(conversation)
        self._places = {getattr(message, "id", None): at for at, message in enumerate(self._conversation)}

    def whole(self, request: KeptRequest) -> tuple[list[Message], list[dict[str, Any]]]:
        """Return a request's messages and its tools."""
        chain = [request]
        while base := self.kept.get(chain[-1].base or ""):
            chain.append(base)
        messages: list[Message] = []
        tools: list[dict[str, Any]] = []
        for each in reversed(chain):
            messages = [message for part in each.parts for message in self.messages_in(part, messages)]
            tools = tools if each.tools is None else each.tools
        return messages, tools

    def messages_in(self, part: Any, base: list[Message]) -> list[Message]:
        if not isinstance(part, Mapping):
            return base[part[0] : part[1]]
        if "result" in part:
            text = as_text(self._results.get((part["result"], part["tool_call_id"]), "(not in this trace)"))
            return [{"role": "tool", "content": text, "tool_call_id": part["tool_call_id"]}]
        if "from" not in part:
            return [dict(part)]
        start = self._places.get(part["from"], len(self._conversation))
        found = [
            as_data(each) for each in self._conversation[start : start + part["count"]] if isinstance(each, BaseMessage)
        ]
        gone = {"role": "earlier", "content": "A message of an earlier turn, which the result does not have."}
        return found + [gone] * (part["count"] - len(found))
