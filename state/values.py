"""Tool results as plain data and as text."""

import difflib
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python


def plain(value: Any) -> Any:
    """Return JSON-like data, so that a value is the same before and after a checkpoint."""
    if isinstance(value, str):
        return str.__str__(value) if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {as_text(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value) is int and not -(2**63) <= value < 2**63:
        return str(value)  # checkpoints hold 64-bit integers
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return plain(to_jsonable_python(value, fallback=_unknown, bytes_mode="base64"))


def _unknown(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def as_text(value: Any) -> str:
    """Text stays as it is; everything else is JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def passages(value: Any) -> list[str]:
    """Search results as paragraphs, and none for any other value."""
    if isinstance(value, list) and all(isinstance(item, dict) and item.keys() == {"title", "text"} for item in value):
        return [f"About {item['title']}: {item['text']}" for item in value]
    return []


def call_text(tool: str, args: dict[str, Any]) -> str:
    shown = (f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in args.items())
    return f"{tool}({', '.join(shown)})"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} more characters]"


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… cut to fit the context …]\n{text[len(text) - limit // 2 :]}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def digest(*values: Any) -> str:
    """A name for some data that is the same in every process."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True, default=str).encode(), digest_size=16).hexdigest()


def count_tokens(text: str) -> int:
    """Estimate tokens: four ASCII characters to a token, and most of a token for any other character."""
    if text.isascii():
        return (len(text) + 3) // 4
    narrow = len(text.encode("ascii", "ignore"))
    return round(narrow / 4 + (len(text) - narrow) * 0.8)


def choices(wrong: str, known: Iterable[str]) -> str:
    """The second half of an error about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(str(wrong)[:100], names, n=1)
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + (
        f"Choose from: {listed}." if names else "There are none."
    )
