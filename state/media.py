"""Images and files in content blocks, and the short names that stand for their data inside a run.

A name is plain text, so it goes wherever a value goes: into a plan's references, an f-string, a step's goal.
"""

import base64
import contextlib
import hashlib
import mimetypes
import re
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from wayline.state.values import as_text, clip, map_text

Block = dict[str, Any]
Attachments = dict[str, Block]
"""LangChain's standard blocks, by name."""

PREFIX = "stored:"
NAME = re.compile(rf"{PREFIX}(?:image|audio|video|file|data|chart):[0-9a-f]{{20}}")
"""`data` is what tools pass to each other and no model reads, such as an archive.

A `chart` is an image that a tool drew for the user. A model that takes no images does without it.
"""
_LABEL = "attachment"
"""The key that names a tool's block if it has no data to replace, as when it is a URL."""
_KINDS = ("image", "audio", "video", "file")
_TYPES = (*_KINDS, "text-plain", "document", "image_url", "input_image", "input_file", "input_audio", "media")
_SOURCES = ("base64", "url", "file_id", "text")
_DATA_KEYS = {"base64", "data", "source", "image_url", "input_audio", "file", "file_data"}
_LINK_KEYS = {"type", "url", "file_id", "mime_type", "image_url", "source", "source_type", "extras", "id"}
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,")
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"RIFF....WAVE": "audio/wav",
    rb"%PDF-": "application/pdf",
}


def standard(block: object) -> Block | None:
    """Return an image or a file in any provider's form as LangChain's block, and None for anything else."""
    if not isinstance(block, dict) or block.get("type") not in _TYPES:
        return None
    try:
        read: Block = dict(HumanMessage([_in_chat_form(block)]).content_blocks[0])
    except (LookupError, TypeError, ValueError, AttributeError):  # data that only has a `type` of the same name
        return None
    source = next((key for key in _SOURCES if read.get(key) and isinstance(read[key], str)), None)
    if source is None or read["type"] not in (("text-plain",) if source == "text" else _KINDS):
        return None
    found = {"type": read["type"], source: read[source]}
    extras = read["extras"] if isinstance(read.get("extras"), dict) else {}
    about = {"mime_type": read.get("mime_type"), "filename": read.get("filename") or extras.get("filename")}
    found |= {key: text for key, text in about.items() if isinstance(text, str)}
    if source == "url" and (head := _DATA_URL.match(found["url"])):
        found |= {"mime_type": head[1], "base64": found.pop("url")[head.end() :]}
    return found


def _in_chat_form(block: Block) -> Block:
    """Rewrite the blocks that LangChain does not read: of the Responses API, Gemini, LangChain.js, or a bare URL."""
    if block["type"] in _KINDS and "mimeType" in block and "data" in block:
        about = block.get("metadata") or {}
        named = {"filename": about["filename"]} if "filename" in about else {}
        return {"type": block["type"], "mime_type": block["mimeType"], "base64": block["data"], **named}
    if block["type"] == "media":
        return of_type(block["mime_type"], block["data"])
    if isinstance(url := block.get("image_url"), str):
        return {"type": "image_url", "image_url": {"url": url}}
    if block["type"] == "input_file" and "file_data" in block:
        return {"type": "file", "file": block}
    if block["type"] in ("input_image", "input_file"):
        return {**block, "type": block["type"].removeprefix("input_"), "url": block.get("file_url")}
    return block


def name_of(block: Block, kind: str | None = None) -> str:
    """Return a standard block's name, which depends on its data alone."""
    data = data_of(block)
    if NAME.fullmatch(data):
        return data
    kind = kind or (block["type"] if block["type"] in _KINDS else "file")
    return f"{PREFIX}{kind}:{hashlib.blake2b(data.encode(errors='replace'), digest_size=10).hexdigest()}"


def data_of(block: Block) -> str:
    return next(as_text(block[key]) for key in (*_SOURCES, "value") if key in block)


def is_text(block: Block) -> bool:
    return "text" in block or bool(re.search(r"^text/|[/+](json|xml|yaml)$", block.get("mime_type", "")))


def filename_of(block: Block) -> str:
    return str(block.get("filename") or f"file{mimetypes.guess_extension(block.get('mime_type', '')) or ''}")


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(NAME.findall(text))) if PREFIX in text else []


def is_for_models(name: str) -> bool:
    return not name.startswith(f"{PREFIX}data:")


def blocks_in(message: AnyMessage) -> Attachments:
    blocks = () if isinstance(message.content, str) else filter(None, map(standard, message.content))
    return {name_of(block): block for block in blocks}


def unknown_blocks_in(message: AnyMessage) -> Attachments:
    """Return a message's blocks that only a provider can read. They are passed on as they are."""
    parts = (part for part in message.content if isinstance(part, dict) and part.get("type") != "text")
    blocks = ({"type": "non_standard", "value": part} for part in parts if not standard(part))
    return {name_of(block): block for block in blocks}


def naming(text: str, names: Iterable[str]) -> str:
    """Add a line with the names that a text lacks, so that a model which reads it is shown their attachments."""
    lacking = [name for name in names if name not in text]
    return f"{text}\n\nAttached: {', '.join(lacking)}" if lacking else text


def clip_around_names(text: str, limit: int) -> str:
    return text if len(text) <= limit else naming(clip(text, limit), names_in(text))


def set_aside(message: AnyMessage, found: Attachments) -> AnyMessage:
    """Return the message with names in place of its data, which is added to `found`."""
    if isinstance(message.content, str) or message.type not in ("human", "tool"):
        return message
    content = [
        _named(block, read, found) if (read := standard(block)) and "base64" in read else block
        for block in message.content
    ]
    return message if content == message.content else message.model_copy(update={"content": content})


def _named(block: Any, read: Block, found: Attachments, kind: str | None = None) -> Any:
    """Return the block with a name in place of its data. It keeps its form, so that `put_back` restores it."""
    name, data = name_of(read, kind), read["base64"]
    if name != data:
        found[name] = read
    return map_text(block, lambda text: text.removesuffix(data) + name if text.endswith(data) else text)


def from_bytes(data: bytes, found: Attachments) -> str:
    """Return a name for a file's bytes, or their text if they are UTF-8 text, which gives the same bytes back."""
    mime_type = next((kind for signature, kind in _SIGNATURES.items() if re.match(signature, data, re.S)), None)
    if mime_type is None and b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode()
    block = of_type(mime_type or "application/octet-stream", base64.b64encode(data).decode())
    return str(_named_result(block["base64"], block, found))


def from_chart(png: bytes, found: Attachments) -> str:
    block = of_type("image/png", base64.b64encode(png).decode())
    return str(_named(block["base64"], block, found, "chart"))


def is_chart(name: str) -> bool:
    return name.startswith(f"{PREFIX}chart:")


def base64_in(value: object) -> str:
    """Return what a content block or a `data:` URL has as its data, and any other text as it is."""
    if isinstance(value, str):
        return value[head.end() :] if (head := _DATA_URL.match(value)) else value
    return str((standard(value) or {}).get("base64", ""))


def of_type(mime_type: str, data: str) -> Block:
    kind = mime_type.partition("/")[0]
    return {"type": kind if kind in _KINDS else "file", "base64": data, "mime_type": mime_type}


def set_aside_result(value: Any, found: Attachments, depth: int = 0) -> Any:
    """Return a tool's result with names in place of its images and files, which are added to `found`."""
    if isinstance(value, list):
        return [set_aside_result(item, found, depth + 1) for item in value]
    if isinstance(value, str) and not depth and (head := _DATA_URL.match(value)):
        return _named_result(value, of_type(head[1], value[head.end() :]), found)
    if not isinstance(value, dict):
        return value
    read = standard(value) if value.keys() & _DATA_KEYS or value.keys() <= _LINK_KEYS else None
    if read and "base64" in read and "mime_type" in read:
        return _named_result(value, read, found)
    # Many APIs list things as {"type": "file", "url": ...}, so a link must be a content block and nothing more.
    if read and depth < 2 and value.keys() <= _LINK_KEYS and (read["type"] == "image" or "mime_type" in read):
        found[name_of(read)] = read
        return {**value, _LABEL: name_of(read)}
    return {key: set_aside_result(item, found, depth + 2) for key, item in value.items()}


def _named_result(value: Any, read: Block, found: Attachments) -> Any:
    is_readable = read["type"] != "file" or read["mime_type"] == "application/pdf" or is_text(read)
    return _named(value, read, found, None if is_readable else "data")


def put_back(value: Any, found: Attachments) -> Any:
    """Return the value with data in place of the names that are in `found`."""
    if isinstance(value, list):
        return [put_back(item, found) for item in value]
    if isinstance(value, dict):
        is_link = value.get("type") in _TYPES and value.get(_LABEL) in list(found)
        return {key: put_back(item, found) for key, item in value.items() if not (is_link and key == _LABEL)}
    if isinstance(value, str):
        return NAME.sub(lambda name: data_of(found[name[0]]) if name[0] in found else name[0], value)
    return value
