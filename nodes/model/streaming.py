"""Listen to a reply while it is written."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, ToolCallChunk

from wayline.nodes.model.reply import split_reasoning
from wayline.nodes.model.request import Request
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
    """Passes on the reply so far. Having the two `tap_` methods is what makes LangChain stream."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__()
        self._pass_on, self.text = on_text, ""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        super().on_llm_new_token(token, chunk=chunk)
        if not self.closed and (piece := chunk.text if chunk else token):
            self.text += piece
            head, mark, tail = self.text.rpartition("<")
            maybe_tag = mark and ">" not in tail and len(tail) < 12
            self._pass_on(split_reasoning(head if maybe_tag else self.text)[1])

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output


def tap_for(run: Run, request: Request) -> Tap:
    """The model is made to stream only if someone wants the text early."""
    if request.watcher:
        request.watcher.on_start()
        return _Streamer(request.watcher.on_text)
    if (visible := request.visible) and run.streams_answer and not request.is_hidden:
        return _Streamer(lambda text: run.show_answer(visible(text)))
    return Tap()
