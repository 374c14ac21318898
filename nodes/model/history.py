"""A reply as the conversation keeps it: whole, so that it can go back to its provider as it came."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage

from wayline.nodes.model.messages import text_of
from wayline.nodes.model.reply import Reply
from wayline.state.plain_data import plain

_RAW_CALLS = ("tool_calls", "function_call")
"""Second copies of the calls, which may be malformed."""


def stored_reply(reply: Reply, text: str, calls: Sequence[dict[str, Any]] = (), **notes: object) -> AIMessage:
    """`text` and `calls` are what was read from it. If they had to be parsed out, they replace its scaffolding."""
    original = reply.message
    content, extra = original.content, {k: v for k, v in original.additional_kwargs.items() if k not in _RAW_CALLS}
    if isinstance(content, str) or text != text_of(original).strip() or len(calls) != len(reply.calls):
        content = text
    if len(calls) == len(reply.calls):
        ids = {old.id: new["id"] for old, new in zip(reply.calls, calls, strict=True) if old.id and old.id != new["id"]}
        content, extra = _renamed([content, extra], ids) if ids else (content, extra)
    about = {key: value for key, value in original.response_metadata.items() if key != "repairs"}
    return AIMessage(
        content,
        id=original.id,
        tool_calls=list(calls),
        additional_kwargs=extra,
        response_metadata={**plain(about), **{key: note for key, note in notes.items() if note}},
        usage_metadata=original.usage_metadata,
    )


def _renamed(value: Any, ids: Mapping[str, str]) -> Any:
    """Providers also name a call in their own blocks, and key its signature by that name."""
    if isinstance(value, list):
        return [_renamed(item, ids) for item in value]
    if not isinstance(value, dict):
        return value
    named = {key: ids[id] for key in ("id", "call_id") if isinstance(id := value.get(key), str) and id in ids}
    return {ids.get(key, key): _renamed(item, ids) for key, item in value.items()} | named
