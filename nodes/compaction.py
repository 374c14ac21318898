"""Compact a long conversation: old exchanges become a summary, in rare large steps so that prompt caches hit."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from langchain_core.messages import AnyMessage, HumanMessage

from wayline.engine.calls.ledger_text import summary_within, writes_in
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.chain import ask
from wayline.engine.model.exchange import (
    SUMMARY,
    Reply,
    Request,
    Window,
    arrange,
    estimate,
    size_of,
    text_of,
    with_background,
)
from wayline.engine.model.profile import profile_of
from wayline.engine.model.provider_errors import Overflow
from wayline.engine.model.setup import Setup
from wayline.engine.run.branches import once
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.nodes.node import Work
from wayline.state.errors import ReplyError
from wayline.state.schema import AgentState
from wayline.state.trace import Compacted, Repair
from wayline.state.values import call_text, clip, count_tokens, head_and_tail

_FULL = 0.8
"""The share of a model's context at which a conversation is compacted."""
_BRIEFING = 20_000
"""Where the conversation is quoted to a planner, whose prompt no cache holds: the most tokens of it."""
# The shares of a full conversation that are left after it is compacted:
_RECENT = 0.15
_USERS_WORDS = 0.08
_NOTES = 0.08
_LEDGER = 0.12
_MOST_NOTES = 2000
_NOTHING = "(Some messages could not be summarised.)"


def compacting(role: str, *, quotes: bool = False) -> Callable[[Work], Work]:
    """Make room before a node that shows the conversation to this role's model, and again if it overflows."""

    def decorate(work: Work) -> Work:
        @functools.wraps(work)
        async def with_room(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
            room, changed = _room(setup, role, quotes), list[AnyMessage]()
            while True:
                window = Window.of(state["messages"])
                if room is not None and estimate(window.messages()) > room and (cut := _cut(window, room)):
                    changed.append(await _compact(setup, scope, window, cut, room))
                    state = {**state, "messages": [*window.whole[:cut], changed[-1], *window.whole[cut + 1 :]]}
                    continue
                try:
                    update = await work(
                        setup, state, replace(scope, can_compact=functools.partial(_can_shrink, window))
                    )
                except Overflow:
                    if not _can_shrink(window):
                        raise
                    room = estimate(window.messages()) - 1
                else:
                    return {**update, "messages": [*changed, *update.get("messages", [])]} if changed else update

        return with_room

    return decorate


def _room(setup: Setup, role: str, quotes: bool) -> int | None:
    """Return the most tokens that the conversation may hold, by our estimate. None if the context is unknown."""
    profile = profile_of(setup.model_for(role))
    if profile.context_tokens is None:
        return _BRIEFING if quotes else None
    room = int(profile.context_tokens * _FULL / profile.token_ratio) - count_tokens(setup.instructions or "")
    return min(room // 2, _BRIEFING) if quotes else room


def _can_shrink(window: Window) -> bool:
    return bool(_cut(window, estimate(window.messages()) - 1))


def _cut(window: Window, room: int) -> int:
    """Return the index of the first message to keep, never a tool's result. 0 if too little would be gained."""
    messages, cut, kept = window.whole, 0, 0
    first = max(window.start, next((at for at, message in enumerate(messages) if message.type == "human"), 0))
    for at in range(len(messages) - 1, first, -1):
        kept += size_of(messages[at])
        if cut and kept > room * _RECENT:
            break
        if messages[at].type in ("human", "ai"):
            cut = at
    return cut if cut and estimate(messages[first + 1 : cut]) > room * _RECENT else 0


async def _compact(setup: Setup, scope: Scope, window: Window, cut: int, room: int) -> AnyMessage:
    """Return the message at `cut`, with a summary of all before it. A model writes only the summary's notes."""
    old = window.whole[:cut]

    async def summarise(own: Scope) -> dict[str, str]:
        notes = await _notes(setup, own, window.summary("notes"), old[window.start :], room)
        text = paragraphs(
            "[The start of this conversation is summarised here.]",
            _users_words(window.whole[: cut + 1], room * _USERS_WORDS),
            f"Notes on what was said and found, which include any later change to the user's wishes:\n{notes}",
            summary_within(writes_in(old), int(room * _LEDGER)),
            "[End of the summary.]",
        )
        own.log(Compacted(text=text, messages=cut))
        return {"text": text, "notes": notes}

    note, kept = await once(scope.branch(f"summary:{cut}"), summarise), window.whole[cut]
    return kept.model_copy(update={"response_metadata": {**kept.response_metadata, SUMMARY: note}})


def _users_words(messages: Sequence[AnyMessage], room: float) -> str:
    """Quote the user's earliest messages, where standing rules mostly are. The last one is sent anyway."""
    lines: list[str] = []
    for text in [text_of(message) for message in messages if message.type == "human"][:-1]:
        if lines and count_tokens(text) > room:
            continue
        lines.append(f"- {_clip_to_tokens(text, room)}")
        room -= count_tokens(lines[-1])
    return "\n".join(["The user's earliest messages, word for word:", *lines]) if lines else ""


def _clip_to_tokens(text: str, tokens: float) -> str:
    return head_and_tail(text, int(len(text) * tokens / max(1, count_tokens(text))))


async def _notes(setup: Setup, scope: Scope, notes: str, messages: Sequence[AnyMessage], room: int) -> str:
    """Ask a model to add these messages to the notes. If it cannot, the run goes on with the notes so far."""
    most = min(int(room * _NOTES), _MOST_NOTES)
    prompt = f"{setup.prompts.summary} Use at most {max(30, most * 2 // 3)} words."
    for part in _transcripts(messages, min(room, _room(setup, "summary", quotes=False) or room)):
        text = paragraphs(f"Your notes so far:\n{notes}" if notes else "", f"The conversation:\n{part}")
        request = Request(
            setup.model_for("summary"), "summary", arrange([prompt], [with_background(HumanMessage(text), part)])
        )
        try:
            notes = _clip_to_tokens(await ask(scope, request, Reply.answer, tries=2), 2 * most)
        except (ReplyError, OutOfBudget) as error:
            scope.log(Repair(text=f"Some old messages are left out with no summary. {error}"))
            return paragraphs(notes.removesuffix(_NOTHING).strip(), _NOTHING)
    return notes


def _transcripts(messages: Sequence[AnyMessage], room: int) -> Iterator[str]:
    """Yield the messages as text, in parts that each fit one request. Most often there is one."""
    lines: list[str] = []
    size = 0
    for message in messages:
        line = _clip_to_tokens(_line(message), room / 2)
        if lines and size + count_tokens(line) > room:
            yield "\n".join(lines)
            lines, size = [], 0
        if line:
            lines.append(line)
            size += count_tokens(line)
    yield "\n".join(lines)


def _line(message: AnyMessage) -> str:
    if message.type == "ai":
        calls = [clip(call_text(call["name"], call["args"]), 1000) for call in message.tool_calls]
        return " ".join(filter(None, ["Assistant:", text_of(message), *calls]))
    label = {"human": "User", "tool": "Tool result"}.get(message.type)
    return f"{label}: {text_of(message)}" if label else ""
