"""Plain data as text, and dataclasses that are stored without their defaults."""

import dataclasses
import difflib
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any


def as_text(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def passages(value: Any) -> list[str]:
    """Return search results as paragraphs, and none for any other value."""
    if isinstance(value, list) and all(isinstance(item, dict) and item.keys() == {"title", "text"} for item in value):
        return [f"About {item['title']}: {item['text']}" for item in value]
    return []


def call_text(tool: str, args: dict[str, Any]) -> str:
    shown = (f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in args.items())
    return f"{tool}({', '.join(shown)})"


def between(text: str, spans: Iterable[tuple[int, int]]) -> list[str]:
    """Return the text before, between and after some spans, which are in order and do not overlap."""
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} more characters]"


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… cut to fit the context …]\n{text[len(text) - limit // 2 :]}"


def free_name(name: str, taken: Container[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3` and so on that is not taken."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


_IN_ONE_ORDER = json.JSONEncoder(sort_keys=True, default=str)


def digest(*values: Any) -> str:
    """Return a name for some data that is the same in every process."""
    return hashlib.blake2b(_IN_ONE_ORDER.encode(values).encode(), digest_size=16).hexdigest()


def count_tokens(text: str) -> int:
    """Estimate tokens: four ASCII characters to a token, and most of a token for any other character."""
    if text.isascii():
        return (len(text) + 3) // 4
    narrow = len(text.encode("ascii", "ignore"))
    return round(narrow / 4 + (len(text) - narrow) * 0.8)


def choices(wrong: str, known: Iterable[str]) -> str:
    """Return the half of an error about an unknown name that lists the known ones."""
    names = list(known)
    close = difflib.get_close_matches(str(wrong)[:100], names, n=1)
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + (
        f"Choose from: {listed}." if names else "There are none."
    )


class Compact:
    """A dataclass that is stored without the fields that have their default. So its defaults may never change."""

    def _asdict(self) -> dict[str, Any]:
        """Return the other fields, which LangGraph's serializer stores as the arguments of the class."""
        kind: type = type(self)
        return {
            name: value
            for name, default in _defaults(kind)
            if type(value := getattr(self, name)) is not type(default) or value != default
        }


@functools.cache
def _defaults(cls: Any) -> list[tuple[str, Any]]:
    empty: dict[Any, Any] = {list: [], dict: {}}
    return [(field.name, empty.get(field.default_factory, field.default)) for field in dataclasses.fields(cls)]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value
