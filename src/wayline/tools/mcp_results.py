"""The result of an MCP call as one value, with nothing left out."""

from typing import TYPE_CHECKING, Any

from wayline.state.media import Block, of_type
from wayline.state.references import structured
from wayline.state.values import as_text, digest

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

_WRAPPED = "result"
"""The one key under which servers put a value that is no object."""


def result_schema(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `value_of` gives."""
    if output_schema and list(output_schema.get("properties") or ()) == [_WRAPPED]:
        inner = output_schema["properties"][_WRAPPED]
        definitions: dict[str, Any] = {
            key: output_schema[key] for key in ("$defs", "definitions") if key in output_schema
        }
        return {**inner, **definitions} if isinstance(inner, dict) else None
    return output_schema


def value_of(result: "CallToolResult") -> Any:
    """The structured content if there is any, and else the text. Images and files come as blocks after it."""
    data, is_alone = result.structured_content, len(result.content) == 1
    texts = [_text(part, is_alone) for part in result.content if result.is_error or not _attachment(part)]
    text = "\n".join(texts)
    value = text if data is None else _with_texts(data, texts)
    if result.is_error:
        raise RuntimeError(as_text(value) or "the server gave no reason")
    if not (blocks := [block for part in result.content if (block := _attachment(part))]):
        return value
    # The structured form of a result that is made of content blocks repeats their data.
    said = text if any(block["base64"] in as_text(value) for block in blocks) else as_text(value)
    if said:
        return [{"type": "text", "text": said}, *blocks]
    return blocks[0] if len(blocks) == 1 else blocks


def _with_texts(data: Any, texts: list[str]) -> Any:
    """Most servers repeat the data as text. Text that says anything else joins it, under the key `text`."""
    fields = data if isinstance(data, dict) else {_WRAPPED: data}
    items = [item for value in fields.values() if isinstance(value, list) for item in value]
    known = {_fingerprint(part) for part in (data, *fields.values(), *items)}
    if not (others := [text for text in texts if text.strip() and _fingerprint(text) not in known]):
        return fields[_WRAPPED] if list(fields) == [_WRAPPED] else data
    key = "text"
    while key in fields:
        key = f"more_{key}"
    return {**fields, key: "\n".join(others)}


def _fingerprint(value: Any) -> str:
    """The same for a value and its JSON text."""
    data = structured(value)
    return digest(data if isinstance(data, dict | list) else as_text(data))


def _text(part: "ContentBlock", is_alone: bool) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return as_text(part.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta", "icons"}))
    if part.type == "resource" and (text := getattr(part.resource, "text", None)) is not None:
        return str(text) if is_alone else f"{part.resource.uri}:\n{text}"
    return f"[{part.type}]"


def _attachment(part: "ContentBlock") -> Block | None:
    """An image, a sound or a binary resource, as LangChain's block."""
    if part.type == "image" or part.type == "audio":
        return of_type(part.mime_type, part.data)
    if part.type == "resource" and (blob := getattr(part.resource, "blob", None)):
        block = of_type(part.resource.mime_type or "application/octet-stream", blob)
        return {**block, "filename": str(part.resource.uri).rpartition("/")[2]}
    return None
