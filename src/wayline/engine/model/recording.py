"""Keep a request for the trace, as what it adds to the last one of the same role."""

from __future__ import annotations

import itertools
import operator
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AnyMessage

from wayline.engine.run.scope import Scope
from wayline.state.requests import KeptRequest, Message, Requests, as_data
from wayline.state.trace import ModelCall, Observation, Record
from wayline.state.values import as_text, plain

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class _Sent:
    """A request in full, which the next one is compared with."""

    id: str | None
    objects: Sequence[AnyMessage]
    """Empty if it was read back from the trace."""
    messages: list[Message]
    tools: Sequence[dict[str, Any]]


def kept_request(
    scope: Scope,
    role: str,
    messages: Sequence[AnyMessage],
    tools: Sequence[dict[str, Any]] = (),
    schema: dict[str, Any] | None = None,
) -> KeptRequest:
    state = scope.run.state.began if scope.run.state else {}
    base, memory = _base(scope, role, state), scope.run.last_requests
    same = _same_objects(base.objects, messages)
    data = [as_data(messages[0]), *base.messages[1:same], *map(as_data, messages[same:])]
    parts: list[Any] = [[0, same] if data[:1] == base.messages[:1] else data[0]]
    if same > 1 and isinstance(parts[0], dict):
        parts.append([1, same])
    _add_rest(parts, list(zip(messages[same:], data[same:], strict=True)), base.messages, same, _earlier(scope, state))
    if base.id:
        parts = _pointing_at_results(parts, state.get("trace", ()), base.id)
    has_same_tools = base.id is not None and list(tools) == list(base.tools)
    own_tools = None if has_same_tools else plain(list(tools))
    kept = KeptRequest(id=uuid.uuid4().hex[:12], base=base.id, parts=parts, tools=own_tools, schema=plain(schema))
    memory[scope.run.path, role] = _Sent(kept.id, messages, data, tools)
    return kept


def _base(scope: Scope, role: str, state: Any) -> _Sent:
    """Only records that are stored whenever this one is can serve: the scope's own, and those of its graph's state."""
    stored, path = state.get("trace", ()), scope.run.path
    calls = (each for each in itertools.chain(reversed(scope.records), reversed(stored)) if isinstance(each, ModelCall))
    nearby = itertools.islice(calls, 50)
    request = next((call.request for call in nearby if (call.path, call.role) == (path, role) and call.request), None)
    if request is None:
        return _Sent(None, (), [], ())
    if (last := scope.run.last_requests.get((path, role))) and last.id == request.id:
        assert isinstance(last, _Sent)
        return last
    return _Sent(request.id, (), *Requests([*stored, *scope.records], state.get("messages", ())).whole(request))


def _same_objects(before: Sequence[AnyMessage], now: Sequence[AnyMessage]) -> int:
    """Where they begin to differ. The first message is left out, since a system message is made anew each time."""
    differing = itertools.compress(itertools.count(1), map(operator.is_not, before[1:], now[1:]))
    return next(differing, max(1, min(len(before), len(now))))


def _earlier(scope: Scope, state: Any) -> Sequence[AnyMessage]:
    """The conversation before this task, if the result will have it."""
    progress = state.get("progress")
    return state["messages"][: progress.first_message] if progress and not scope.run.path else ()


def _add_rest(
    parts: list[Any],
    rest: list[tuple[AnyMessage, Message]],
    base: list[Message],
    at: int,
    earlier: Sequence[AnyMessage],
) -> None:
    """Add each message as a place in the base from `at` on, as a place in the conversation, or else whole."""
    in_base: dict[str, int] = {}
    for place in range(at, len(base)):
        in_base.setdefault(repr(base[place]), place)
    in_conversation = {id(message): place for place, message in enumerate(earlier)} if not base else {}
    follows = -1
    for message, data in rest:
        last = parts[-1]
        if isinstance(last, list) and base[last[1] : last[1] + 1] == [data]:
            last[1] += 1
        elif in_base and (found := in_base.get(repr(data))) is not None:
            parts.append([found, found + 1])
        elif (found := in_conversation.get(id(message))) is None or not message.id:
            parts.append(data)
        else:
            if isinstance(last, dict) and "from" in last and found == follows:
                last["count"] += 1
            else:
                parts.append({"from": message.id, "count": 1})
            follows = found + 1


def _pointing_at_results(parts: list[Any], stored: Sequence[Record], base: str) -> list[Any]:
    """A tool's message is mostly its result, which the trace has already, since the base's call."""

    def is_later(record: Record) -> bool:
        return not (isinstance(record, ModelCall) and record.request and record.request.id == base)

    ended = {each.id: each for each in itertools.takewhile(is_later, reversed(stored)) if isinstance(each, Observation)}

    def pointed(part: Any) -> Any:
        found = ended.get(part.get("tool_call_id", "")) if isinstance(part, dict) else None
        is_same = found and as_text(found.value) == part["content"]
        return {"result": found.at, "tool_call_id": found.id} if found and is_same else part

    return list(map(pointed, parts))
