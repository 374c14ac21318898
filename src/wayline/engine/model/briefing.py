"""What a model is told in place of the conversation: the task, and earlier tasks' results."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.engine.model.exchange import Window, start_of_turn, text_of, with_background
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
    earlier, this_turn = _said_before(state)
    history = "\n".join(filter(None, ["Conversation so far:", earlier, this_turn])) if earlier or this_turn else ""
    summary_so_far, results = Window.of(state["messages"]).summary(), _section(_earlier_lines(state))
    return paragraphs(summary_so_far, history, results, lessons_text(state), f"Task: {state['goal']}")


def _said_before(state: AgentState) -> tuple[str, str]:
    """Quote the earlier turns, and then, whole, any messages that the user sent together with the task."""
    window, task = Window.of(state["messages"]), state["progress"].first_message
    turn = max(window.start, start_of_turn(window.whole, min(task, len(window.whole) - 1)))
    earlier = [
        f"{'User' if m.type == 'human' else 'Assistant'}: {head_and_tail(text_of(m), 4000)}"
        for m in window.whole[window.start : turn]
        if m.type in ("human", "ai") and text_of(m)
    ]
    return "\n".join(earlier), "\n".join(f"User: {text_of(m)}" for m in window.whole[turn:task] if text_of(m))


def lessons_text(state: AgentState) -> str:
    """What the model is to do better: the lessons, and the answer that a node has sent back."""
    lessons, refused = state.get("lessons"), state.get("refused_answer")
    return paragraphs(
        "Lessons from earlier attempts:\n" + "\n".join(f"- {lesson}" for lesson in lessons) if lessons else "",
        f"The answer that was not accepted:\n{refused}" if refused else "",
    )


def briefed(state: AgentState, text: str, *results: str) -> list[AnyMessage]:
    """`text` as the user's message, with their attachments, under any system messages of the caller's.

    The `results` that it quotes, and the earlier turns, may be shortened to fit the context.
    """
    system = [message for message in state["messages"] if message.type == "system"]
    return [*system, noting_results(with_attachments(state, text, _said_before(state)[0], *results), state)]


def with_attachments(state: AgentState, text: str, *background: str) -> AnyMessage:
    return with_background(HumanMessage(naming(text, user_attachments(state["messages"]))), *background)


def for_step(scope: Scope, text: str) -> list[AnyMessage]:
    """Return `text` as the user's message of a step's own call, as `briefed` does for the task."""
    return [*scope.run.given.system, HumanMessage(naming(text, scope.run.given.names))]


_KEY = "plan_results"
_QUOTED = "earlier_results"
_LEFT_OUT = "[Older results are left out.]"
_MOST_RESULT = 2000
_ROOM = 8000
"""Characters. The latest results get them."""


def with_results(answer: AIMessage, state: AgentState, *, only_tools: bool) -> AIMessage:
    """A plan's calls are not in `messages`, so its answer carries the last of them, where no provider is sent them."""
    if not state.get("plan"):
        return answer
    records = (record for record in reversed(state["trace"]) if isinstance(record, Observation) or not only_tools)
    lines = (line for record in records if (line := _of_record(record)))
    return answer.model_copy(update={"response_metadata": {**answer.response_metadata, _KEY: _latest(lines)}})


def noting_results(message: AnyMessage, state: AgentState) -> AnyMessage:
    """Note on a request's message which of its lines are earlier results, for `without_oldest_results`."""
    notes = {**message.response_metadata, _QUOTED: _earlier_lines(state)}
    return message.model_copy(update={"response_metadata": notes})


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
