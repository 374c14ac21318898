"""Listen to a reply as it streams, and pass on the part that is the answer, piece by piece."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, ToolCallChunk

from wayline.engine.model.exchange import THINK_END, THINK_START, Filter, ReplyWatcher, Request
from wayline.engine.model.profile import WEAK
from wayline.engine.run.scope import Run

_LONGEST_TAG = len("</thinking>")


class Trimmed:
    """`str.strip` for a stream. What could be stripped from the end is held back until more follows."""

    def __init__(self, chars: str | None = None) -> None:
        self._chars, self._has_begun = chars, False
        self._held: list[str] = []

    def __call__(self, piece: str) -> str:
        piece = piece if self._has_begun else piece.lstrip(self._chars)
        if not (kept := piece.rstrip(self._chars)):
            self._held.append(piece)
            return ""
        before, self._held, self._has_begun = "".join(self._held), [piece[len(kept) :]], True
        return before + kept


class WithoutReasoning:
    """`split_reasoning` for a stream. It never gives part of a tag."""

    def __init__(self) -> None:
        self._half_tag, self._last = "", ""
        self._is_blank, self._is_thinking, self._may_close = True, False, True
        self._trimmed = Trimmed()

    def read(self, piece: str) -> tuple[str, bool]:
        """What the piece adds to the reply, and whether all before it has turned out to be reasoning."""
        text = self._whole_tags(piece)
        if self._is_blank and text.strip():
            self._is_blank, self._is_thinking = False, bool(THINK_START.match(text))
        last, self._last = self._last, text[-1:] or self._last
        closed = THINK_END.search(last + text, len(last)) if self._may_close else None
        before = text[: closed.start() - len(last)] if closed else text
        if not self._is_thinking and "<think" in before:  # the reply is about such tags
            self._may_close = False
        elif closed:
            starts_over = not self._is_thinking
            self._is_thinking, self._may_close, self._trimmed = False, False, Trimmed()
            return self._trimmed(text[closed.end() - len(last) :]), starts_over
        return "" if self._is_thinking else self._trimmed(text), False

    def _whole_tags(self, piece: str) -> str:
        text = self._half_tag + piece
        head, mark, tail = text.rpartition("<")
        may_be_tag = mark and ">" not in tail and len(tail) <= _LONGEST_TAG
        self._half_tag = mark + tail if may_be_tag else ""
        return head if may_be_tag else text


class Prose:
    """Passes a text on, `until` a tag, `unless` it starts in one of the given ways."""

    def __init__(self, *, unless: tuple[str, ...], until: str | None = None) -> None:
        self._unless, self._until = unless, until
        self._opening: str | None = ""
        self._has_ended, self._trimmed = False, Trimmed()

    def __call__(self, piece: str) -> str:
        if self._opening is not None:
            piece = self._opening = self._opening + piece
            self._has_ended = piece.startswith(self._unless)
            if not self._has_ended and any(start.startswith(piece) for start in self._unless):
                return ""
            self._opening = None
        if self._has_ended:
            return ""
        if self._until and self._until in piece:
            piece, self._has_ended = piece.partition(self._until)[0], True
        return self._trimmed(piece)


T = TypeVar("T")


class Tap(BaseCallbackHandler):
    """Keeps the raw pieces of tool calls, if anything makes the model stream. Notes whether a weak client ran."""

    run_inline = True

    def __init__(self) -> None:
        self.pieces: list[AIMessageChunk] = []
        self.closed = self.saw_weak_model = False

    def on_chat_model_start(self, *args: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        """Without this, LangChain would render the whole history as text for `on_llm_start`."""
        self.saw_weak_model |= bool(metadata and metadata.get(WEAK))

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self.pieces.append(chunk.message)

    def calls(self) -> Sequence[ToolCallChunk]:
        return (self.pieces[0] + self.pieces[1:]).tool_call_chunks if self.pieces else ()


class _Streamer(Tap):
    """Passes on the reply's pieces. Having the two `tap_` methods is what makes LangChain stream."""

    def __init__(self, watcher: ReplyWatcher) -> None:
        super().__init__()
        self._watcher, self._reply = watcher, WithoutReasoning()
        watcher.on_start()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        super().on_llm_new_token(token, chunk=chunk)
        if not self.closed and (piece := chunk.text if chunk else token):
            text, starts_over = self._reply.read(piece)
            if starts_over:
                self._watcher.on_start()
            self._watcher.on_text(text)

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output


class _AnswerWatcher:
    """Shows the run's listener the part of a reply that is the answer."""

    def __init__(self, run: Run, visible: Callable[[], Filter]) -> None:
        self._run, self._visible = run, visible

    def on_start(self) -> None:
        self._answer_in, self._is_first = self._visible(), True

    def on_text(self, piece: str) -> None:
        show = self._run.show_answer if self._is_first else self._run.add_to_answer
        self._is_first = False
        show(self._answer_in(piece))


def tap_for(run: Run, request: Request) -> Tap:
    """Return the callback for a call. It makes the model stream only if someone wants the text early."""
    if request.watcher:
        return _Streamer(request.watcher)
    if request.visible and run.streams_answer and not request.is_hidden:
        return _Streamer(_AnswerWatcher(run, request.visible))
    return Tap()
