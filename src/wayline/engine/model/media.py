"""Show a model the images and files that its request holds or names, or say clearly that it cannot take them."""

import base64
import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from wayline.engine.model.exchange import CallModel, Reply, Request, start_of_turn
from wayline.engine.model.profile import name_of
from wayline.engine.model.provider_errors import Overflow
from wayline.engine.run.attachments import may_hold_media
from wayline.engine.run.entries import Attachment
from wayline.engine.run.scope import Run, Scope
from wayline.state import media
from wayline.state.errors import AuthorError, ProviderError
from wayline.state.media import Block

_NOUNS = {"image": "images", "pdf": "PDF files", "audio": "audio", "video": "video", "file": "files"}
_LEFT_OUT = {"type": "text", "text": "[Left out, since you cannot read this kind of file. Do not guess what it holds.]"}
_ABOUT_MEDIA = re.compile(
    r"(?<![a-z])(image|vision|audio|video|pdf|document|file|mime|media)s?(?![a-z])"
    r"|multi-?modal|content.{0,40}\bstring|图片|图像|多模态",
    re.I,
)
_ABOUT_FORM = re.compile(r"tool|function|response_format|schema", re.I)
"""Such a refusal may name a vision model, and another way of asking may still work."""


async def show_media(inner: CallModel, scope: Scope, request: Request) -> Reply:
    """An attachment that the model cannot take is an error, but a chart or an earlier task's is left out."""
    if not scope.run.tallies.sum("media in the request", may_hold_media, request.messages):
        return await inner(scope, request)
    showing = _Showing(request, scope.run)
    messages = await showing.messages()
    try:
        return await inner(scope, replace(request, messages=messages))
    except ProviderError as error:
        if not showing.kinds or isinstance(error, Overflow):
            raise
        held = " and ".join(_NOUNS[kind] for kind in sorted(set(showing.kinds.values())))
        said = str(error).replace(name_of(request.model), "")
        if not _ABOUT_MEDIA.search(said) or _ABOUT_FORM.search(said):
            error.args = (f"{error} The request held {held}.",)
            raise
        if not all(map(showing.is_optional, showing.kinds)):
            raise ProviderError(f"{error} It did not accept the request's {held}. {_fix(request)}") from None
    return await inner(scope, replace(request, messages=await _Showing(request, scope.run, refused=True).messages()))


def _fix(request: Request) -> str:
    return f"Use a model that takes them, for the whole agent or as models={{{request.role!r}: ...}}."


class _Showing:
    """One request's messages. An attachment follows its name's first mention, so earlier messages never change."""

    def __init__(self, request: Request, run: Run, *, refused: bool = False) -> None:
        """`refused` says that the server has just refused this request's attachments."""
        self.request, self.stored, self._refused = request, run.journal.stored, refused
        self._run = run
        self.is_anthropic = "anthropic" in str(getattr(request.model, "_llm_type", ""))
        self.kinds: dict[str, str] = {}
        """Of the attachments that are sent, by name."""
        self._shown: set[str] = set()

    def is_optional(self, name: str) -> bool:
        return media.is_chart(name) or name in self._earlier

    @functools.cached_property
    def _earlier(self) -> set[str]:
        """The names of the attachments that only the conversation's earlier tasks had."""
        messages = self._run.given.conversation
        task = max((number for number, message in enumerate(messages) if message.type == "human"), default=0)
        turn, made = start_of_turn(messages, task), {entry.key for entry in self._run.journal.entries(Attachment)}
        return _names(messages[:turn]) - _names(messages[turn : task + 1]) - made

    async def messages(self) -> list[AnyMessage]:
        """Most APIs take only text from a tool, so what a round's results hold follows them in a user message."""
        sent: list[AnyMessage] = []
        waiting: list[Any] = []
        for message in self.request.messages:
            if waiting and message.type != "tool":
                sent.append(_from_tools(waiting))
                waiting = []
            if not may_hold_media(message):
                sent.append(message)
                continue
            parts = [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content
            content: Any
            if message.type == "tool" and not self.is_anthropic:
                waiting += [shown for part in parts if media.standard(part) for shown in await self._in_place(part)]
                content = media.naming(message.text, media.blocks_in(message))
                waiting += await self._named_in(content)
            else:
                content = [shown for part in parts for shown in await self._in_place(part)]
                content += await self._named_in(message.text)
            sent.append(message if content == parts else message.model_copy(update={"content": content}))
        return [*sent, _from_tools(waiting)] if waiting else sent

    async def _in_place(self, part: Any) -> list[Any]:
        """A part of a message. It keeps its own form, and so its options, where the model's client reads that."""
        if (read := media.standard(part)) is None:
            return [part]
        name = media.name_of(read)
        found = await self.stored.read([name]) if name == media.data_of(read) else {name: read}
        if not found:
            raise AuthorError(f"A message holds {name}, whose data this thread does not have. Send the data itself.")
        label, block = self._labelled(name, media.put_back(read, found))
        is_anthropics = "source" in part or "cache_control" in part
        is_understood = isinstance(part.get("image_url"), dict) or (self.is_anthropic and is_anthropics)
        if block is not _LEFT_OUT and (
            is_understood or (part["type"] == block["type"] and "extras" in part and "base64" in part)
        ):
            block = media.put_back(part, found)
        return [label, block]

    async def _named_in(self, text: str) -> list[Block]:
        names = [name for name in media.names_in(text) if name not in self._shown and media.is_for_models(name)]
        return [part for name, block in (await self.stored.read(names)).items() for part in self._labelled(name, block)]

    def _labelled(self, name: str, block: Block) -> tuple[Block, Block]:
        """With its name, a model can hand an attachment to a tool."""
        self._shown.add(name)
        label = {"type": "text", "text": f"{name} ({block['filename']}):" if "filename" in block else f"{name}:"}
        if block["type"] == "non_standard":
            return label, block["value"]
        if "base64" in block and "mime_type" not in block:
            raise AuthorError(f'A block of type {block["type"]!r} has no "mime_type". Add one, such as "image/png".')
        if media.is_text(block) and ("text" in block or "base64" in block):  # any model can read it this way
            text = block.get("text") or base64.b64decode(block["base64"]).decode(errors="replace")
            return label, {"type": "text", "text": text}
        if not self._may_send(name, "pdf" if block.get("mime_type") == "application/pdf" else block["type"]):
            return label, _LEFT_OUT
        return label, {**block, "filename": media.filename_of(block)} if block["type"] == "file" else dict(block)

    def _may_send(self, name: str, kind: str) -> bool:
        model = self.request.model
        if not self._refused and (getattr(model, "profile", None) or {}).get(f"{kind}_inputs") is not False:
            self.kinds[name] = kind
        elif not self.is_optional(name):
            raise ProviderError(
                f"The model {name_of(model)} takes no {_NOUNS[kind]}, as its profile says, and the "
                f"{self.request.role}'s request holds some. {_fix(self.request)}"
            )
        return name in self.kinds


def _names(messages: Sequence[AnyMessage]) -> set[str]:
    """Return the names of the attachments in messages, and in the results of plans that their answers carry."""
    texts = " ".join(f"{message.text} {message.response_metadata}" for message in messages)
    return {*media.names_in(texts), *(name for message in messages for name in media.blocks_in(message))}


def _from_tools(parts: list[Any]) -> HumanMessage:
    return HumanMessage([{"type": "text", "text": "These belong to the tool results above."}, *parts])
