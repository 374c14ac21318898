"""The task, and the results of earlier tasks, for model calls that do not get the conversation itself."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.engine.model.messages import Window, text_of
from wayline.engine.run.attachments import user_attachments
from wayline.engine.run.scope import Scope
from wayline.state.media import blocks_in, clip_around_names, naming
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, StepResult
from wayline.state.values import as_text, call_text, clip, count_tokens, head_and_tail


def paragraphs(*parts: str | None) -> str:
    """Join the parts as paragraphs, leaving out the empty ones."""
    return "\n\n".join(filter(None, parts))


def briefing(state: AgentState) -> str:
    """The task as text, with what came before it."""
    window = Window.of(state["messages"])
    before = window.whole[window.start : state["progress"].first_message]
    said = [
        f"{'User' if m.type == 'human' else 'Assistant'}: {head_and_tail(text_of(m), 4000)}"
        for m in before
        if m.type in ("human", "ai") and text_of(m)
    ]
    history = "Conversation so far:\n" + "\n".join(said) if said else ""
    return paragraphs(window.summary(), history, earlier_results(state), lessons_text(state), f"Task: {state['goal']}")


def lessons_text(state: AgentState) -> str:
    lessons = state.get("lessons")
    return "Lessons from earlier attempts:\n" + "\n".join(f"- {lesson}" for lesson in lessons) if lessons else ""


def briefed(state: AgentState, text: str) -> list[AnyMessage]:
    """`text` as the user's message, with their attachments, under any system messages of the caller's."""
    system = [message for message in state["messages"] if message.type == "system"]
    return [*system, noting_results(with_attachments(state, text), state)]


def with_attachments(state: AgentState, text: str) -> HumanMessage:
    return HumanMessage(naming(text, user_attachments(state["messages"])))


def for_step(scope: Scope, text: str) -> list[AnyMessage]:
    """Return `text` as the user's message of a step's own call, as `briefed` does for the task."""
    return [*scope.run.given.system, HumanMessage(naming(text, scope.run.given.names))]


_KEY = "plan_results"
_QUOTED = "earlier_results"
_LEFT_OUT = "[Older results are left out.]"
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
    return _section(_earlier_lines(state))


def noting_results(message: AnyMessage, state: AgentState) -> AnyMessage:
    """Note on a request's message which of its lines are earlier results, for `without_oldest_results`."""
    lines = _earlier_lines(state)
    return message.model_copy(update={"response_metadata": {_QUOTED: lines}}) if lines else message


def without_oldest_results(message: AnyMessage, tokens: int) -> AnyMessage:
    """Shorten a message by this many tokens, as far as dropping the earlier results that it quotes can do that."""
    lines = message.response_metadata.get(_QUOTED)
    if not lines or tokens <= 0 or not isinstance(message.content, str):
        return message
    whole = _section(lines)
    for start in range(1, len(lines) + 1):
        shorter = _section([_LEFT_OUT, *lines[start:]])
        if count_tokens(whole) - count_tokens(shorter) > tokens:
            break
    return message.model_copy(update={"content": message.content.replace(whole, shorter, 1)})


def _earlier_lines(state: AgentState) -> list[str]:
    before = state["messages"][: state["progress"].first_message + 1]  # after a hand-off, that is a result
    return _latest(_of_messages(before))


def _section(lines: list[str]) -> str:
    return "\n".join(["Results from earlier in the conversation, which may be out of date:", *lines]) if lines else ""


def _of_record(record: object) -> str:
    if isinstance(record, Observation) and record.status == "done":
        return _line(call_text(record.tool, record.args), as_text(record.value))
    if isinstance(record, StepResult) and record.status == "done" and (text := record.step.prompt or record.step.goal):
        return _line(text, as_text(record.value))
    return ""


def _of_messages(messages: list[AnyMessage]) -> Iterator[str]:
    """Yield a line for each call in the messages that worked, the latest first."""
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
    """Keep the latest lines that fit the room. They come latest first, and are returned oldest first."""
    kept: dict[str, None] = {}
    room = _ROOM
    for line in lines:
        room -= 0 if line in kept else len(line)
        if room < 0 and kept:
            kept[_LEFT_OUT] = None
            break
        kept[line] = None
    return list(reversed(kept))
