"""What earlier tasks of a conversation found, for the calls that do not get its messages."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, AnyMessage

from wayline.state.media import blocks_in, clip_around_names, naming
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, StepResult
from wayline.state.values import as_text, call_text, clip

_KEY = "plan_results"
_MOST_RESULT = 2000
_ROOM = 8000
"""Characters. The latest results get them."""


def with_results(answer: AIMessage, state: AgentState) -> AIMessage:
    """A plan's calls are not in `messages`, so its answer carries the last of them, where no provider is sent them."""
    if not state.get("plan"):
        return answer
    lines = (line for record in reversed(state["trace"]) if (line := _of_record(record)))
    return answer.model_copy(update={"response_metadata": {**answer.response_metadata, _KEY: _latest(lines)}})


def earlier_results(state: AgentState) -> str:
    before = state["messages"][: state["progress"].first_message + 1]  # after a hand-off, that is a result
    if lines := _latest(_of_messages(before)):
        return "\n".join(["Results from earlier in the conversation, which may be out of date:", *lines])
    return ""


def _of_record(record: object) -> str:
    if isinstance(record, Observation) and record.status == "done":
        return _line(call_text(record.tool, record.args), as_text(record.value))
    if isinstance(record, StepResult) and record.status == "done" and (text := record.step.prompt or record.step.goal):
        return _line(text, as_text(record.value))
    return ""


def _of_messages(messages: list[AnyMessage]) -> Iterator[str]:
    """The latest first."""
    results: dict[str | None, str] = {}
    for message in reversed(messages):
        if message.type == "tool" and message.status == "success":
            results[message.tool_call_id] = naming(message.text, blocks_in(message))
        elif message.type == "ai":
            yield from reversed(message.response_metadata.get(_KEY, []))
            for call in reversed(message.tool_calls):
                if call["id"] in results:
                    yield _line(call_text(call["name"], call["args"]), results.pop(call["id"]))


def _line(call: str, result: str) -> str:
    return f"{clip(call, 300)} -> {clip_around_names(result, _MOST_RESULT)}"


def _latest(lines: Iterator[str]) -> list[str]:
    """Of lines that come latest first, those that fit the room, in the order in which they happened."""
    kept: dict[str, None] = {}
    room = _ROOM
    for line in lines:
        room -= 0 if line in kept else len(line)
        if room < 0 and kept:
            kept["[Older results are left out.]"] = None
            break
        kept[line] = None
    return list(reversed(kept))
