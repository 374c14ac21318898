"""Listen to a reply while it is written."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, ToolCallChunk

from wayline.nodes.model.pieces import Filter, WithoutReasoning
from wayline.nodes.model.request import ReplyWatcher, Request
from wayline.nodes.runtime.run import Run

T = TypeVar("T")


class Tap(BaseCallbackHandler):
    """Keeps the raw pieces of tool calls, if anything makes the model stream."""

    run_inline = True

    def __init__(self) -> None:
        self.pieces: list[AIMessageChunk] = []
        self.closed = False

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Without this, LangChain would render the whole history as text for `on_llm_start`."""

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
    """The model is made to stream only if someone wants the text early."""
    if request.watcher:
        return _Streamer(request.watcher)
    if request.visible and run.streams_answer and not request.is_hidden:
        return _Streamer(_AnswerWatcher(run, request.visible))
    return Tap()
