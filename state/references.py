"""References such as `#E1`, `#E1.field`, `#E1.rows[0]` and `#E1[*].email`, found and filled in one pass."""

import functools
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from wayline.state.errors import PlanError
from wayline.state.tables import StoredRows, is_reference
from wayline.state.typed import Note, note_at, note_of_parts
from wayline.state.values import as_text, between, clip, leaves, map_text

STEP_ID = r"[A-Za-z_][A-Za-z0-9_]*"
TASK = "task"
"""In a fixed plan, `#task` is the text of the task."""
_PART = r"""\.(?:[^\W\d]\w*|\d+(?!\w))|\[-?\d{1,9}\]|\[\*\]|\["[^"\n]{0,200}"\]|\['[^'\n]{0,200}'\]"""
_PARTS = re.compile(_PART)
_REFERENCE = re.compile(rf"(?P<escape>#)?#(?P<id>{STEP_ID})(?P<path>(?:{_PART})*)")
_USUAL_ID = re.compile(r"E\d+(_\w*)?")
_NO_PATH = re.compile(r"\[(?:\]|\?|-?\d*:)")
"""What follows a reference in a query language that we do not read: `[]`, a filter or a slice."""
_POWER = re.compile(r"\s*(?:\*\*|\^)\s*[-(\d#]")
_EXTENSION = re.compile(r"\.(?:csv|tsv|txt|md|jsonl?|ya?ml|xml|pdf|docx|xlsx|pptx|png|jpe?g|svg|gz|py|sql|bak)$", re.I)


class Reference(NamedTuple):
    id: str
    keys: list[str | int | None]
    """None stands for every item of a list."""


def _names_step(match: re.Match[str], ids: Container[str]) -> bool:
    # `#general` is text unless a step has that id. `#E9` and `#E9_final` are always meant as references.
    return match["id"] in ids or bool(_USUAL_ID.fullmatch(match["id"]))


def references(value: Any, ids: Container[str]) -> Iterator[str]:
    """Yield the step ids that a value refers to, at any depth."""
    return (id for id, _ in paths(value, ids))


def paths(value: Any, ids: Container[str]) -> Iterator[tuple[str, str]]:
    """Yield each reference in a value, at any depth, as (step id, the path that follows it)."""
    texts = (leaf for leaf in leaves(value) if isinstance(leaf, str))
    return ((match["id"], match["path"]) for text in texts for match in _matches(text, ids))


def _matches(text: str, ids: Container[str]) -> Iterator[re.Match[str]]:
    return (match for match in _REFERENCE.finditer(text) if _names_step(match, ids) and not match["escape"])


class Spellings:
    """Finds what is written like a reference, and misses an id only by its case or by one letter."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = dict.fromkeys(ids)
        self._by_variant = {variant: id for id in self._ids for variant in _variants(id)}

    def slips(self, value: Any) -> dict[str, str]:
        """Return each such name in a value, at any depth, with the id that it is close to."""
        found = (match for leaf in leaves(value) if isinstance(leaf, str) for match in _REFERENCE.finditer(leaf))
        names = dict.fromkeys(m["id"] for m in found if not m["escape"] and not _names_step(m, self._ids))
        known = self._by_variant
        return {name: known[variant] for name in names for variant in _variants(name) if variant in known}


def _variants(name: str) -> list[str]:
    """Return a name with each letter left out in turn, and then whole. Names that differ by one slip share a variant.

    A short or numbered name stays whole, since `#B2` and `#A100` are no slips for `#E2` and `#E100`.
    """
    is_word, name = 4 <= len(name) <= 64 and not _USUAL_ID.fullmatch(name), name.lower()
    return [*(name[:at] + name[at + 1 :] for at in range(len(name)) if is_word), name]


def resolve(value: Any, results: Mapping[str, Any]) -> Any:
    """Fill in references. One that is a whole value keeps its type. Results are never scanned."""

    def fill(match: re.Match[str]) -> Any:
        if not _names_step(match, results):
            return match.group()
        return match.group()[1:] if match["escape"] else _follow(match, results)

    return _substitute(value, fill)


def filled_note(value: Any, own: Note, notes: Mapping[str, Note]) -> Note:
    """Return the note that a value has once references to the ids in `notes` are filled in. `own` is its note now."""
    if not any(notes[id] for id in references(value, notes) if id in notes):
        return own
    if isinstance(value, dict):
        return note_of_parts({key: filled_note(item, note_at(own, key), notes) for key, item in value.items()})
    if isinstance(value, list):
        return note_of_parts([filled_note(item, note_at(own, place), notes) for place, item in enumerate(value)])
    match pieces(value, notes):
        case [Reference(id, keys)] if None not in keys:
            return functools.reduce(note_at, [key for key in keys if key is not None], notes[id])
    return None


def rename(value: Any, new_ids: Mapping[str, str]) -> Any:
    """Point references at other steps."""

    def swap(match: re.Match[str]) -> str:
        return match.group() if match["escape"] else f"#{new_ids.get(match['id'], match['id'])}{match['path']}"

    return map_text(value, lambda text: _REFERENCE.sub(swap, text))


def escaped(value: Any, ids: Container[str]) -> Any:
    """Return the value with its references escaped, so that they stay text."""

    def escape(match: re.Match[str]) -> str:
        return f"#{match.group()}" if _names_step(match, ids) else match.group()

    return map_text(value, lambda text: _REFERENCE.sub(escape, text))


def fill_in(value: Any, inputs: Mapping[str, Any], ids: Container[str], keep_type: bool) -> Any:
    """Write inputs in, and leave references to steps for later. An input's own text never becomes a reference."""

    def fill(match: re.Match[str]) -> Any:
        if match["id"] not in inputs or match["id"] in ids:
            return match.group()
        return match.group()[1:] if match["escape"] else escaped(_follow(match, inputs), ids)

    return _substitute(value, fill, keep_type)


def text_between(value: Any, ids: Container[str]) -> list[str]:
    """Return the pieces of text that a value holds besides its references."""
    texts = map(as_text, leaves(value))
    return [piece for text in texts for piece in between(text, (match.span() for match in _matches(text, ids)))]


def pieces(text: str, ids: Container[str]) -> list[str | Reference]:
    """Split a text into its references and the plain text between them."""
    found: list[str | Reference] = []
    position = 0
    for match in (match for match in _REFERENCE.finditer(text) if _names_step(match, ids)):
        path = match["path"].removesuffix(extension := file_extension(match["path"]))
        keys = [None if key == "*" else int(key) if _is_index(key) else key for key in map(_key, _PARTS.findall(path))]
        found.append(text[position : match.start()])
        found += [match.group()[1:]] if match["escape"] else [Reference(match["id"], keys), extension]
        position = match.end()
    return [piece for piece in (*found, text[position:]) if piece]


def file_extension(path: str) -> str:
    """Return the `.csv` of `#E1.csv`, which is text after the reference unless the result has such a field."""
    return found.group() if (found := _EXTENSION.search(path)) else ""


def _substitute(value: Any, fill: Callable[[re.Match[str]], Any], keep_type: bool = True) -> Any:
    def fill_text(text: str) -> Any:
        whole = _REFERENCE.fullmatch(text) if keep_type else None
        return fill(whole) if whole else _REFERENCE.sub(lambda match: _in_text(fill(match), match), text)

    return map_text(value, fill_text)


def _in_text(value: Any, match: re.Match[str]) -> str:
    """Return a value as it is written into a text. A negative base of a power gets brackets: (-3) ** 2."""
    text = as_text(value)
    is_negative = re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", text)
    start, end = match.span()
    before, after = match.string[max(0, start - 2) : start], match.string[end : end + 200]
    return f"({text})" if is_negative and is_raised(before, after) else text


def is_raised(before: str, after: str) -> bool:
    """Whether the value between two texts is raised to a power, and is not just bold in Markdown."""
    return bool(_POWER.match(after)) and not before.endswith("**")


def _key(part: str) -> str:
    return part[1:] if part[0] == "." else part[1:-1].strip("\"'")


def _is_index(key: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", key))


def _follow(match: re.Match[str], results: Mapping[str, Any]) -> Any:
    if match["id"] not in results:
        raise PlanError(f"#{match['id']} has no result.")
    if _NO_PATH.match(match.string, match.end()):
        raise PlanError(f"{match.group()} is followed by a slice or a filter. A reference takes [0], [*] and .field.")
    found = _along(results[match["id"]], match, 0, results)
    return json.loads(json.dumps(found)) if match["path"] else found  # a copy, since what `_parsed` gives is shared


def _along(value: Any, match: re.Match[str], start: int, results: Mapping[str, Any]) -> Any:
    """Follow a reference's path from `start` on. A path into a large table finds that in `results`, by its name."""
    path = match["path"]
    for part in _PARTS.finditer(path, start):
        if isinstance(value, str):
            value = _parsed(value)
        key = _key(part.group())
        if is_reference(value):
            if "rows" not in value and value["table"] not in results:
                raise PlanError(f"{match.group()} reads a table whose rows are not at hand.")
            value = value["rows"] if "rows" in value else results[value["table"]]
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list | StoredRows) and part.group() == "[*]":
            return [_along(item, match, part.end(), results) for item in value]
        elif isinstance(value, list | StoredRows) and _is_index(key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and (field := _leading_field(key, value)):
            return as_text(value[field]) + key[len(field) :] + path[part.end() :]
        elif isinstance(value, str | int | float) and path[part.start() :] == file_extension(path):
            return as_text(value) + part.group()
        else:
            holds = f"the fields {', '.join(value)}" if isinstance(value, dict) else as_text(value)
            reached = f"#{match['id']}{path[: part.start()]}"
            raise PlanError(f"{match.group()} does not exist: {reached} holds {clip(holds, 300)}.")
    return value


def structured(value: Any) -> Any:
    """Parse a text that is a JSON object or list, as many tools return. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


_parsed = functools.lru_cache(maxsize=8)(structured)
"""Parses a result once, however many steps refer to its parts."""


def _leading_field(key: str, fields: dict[str, Any]) -> str:
    """Return the known field that a key starts with, as in `#E1.price的两倍`. Chinese has no space to end it."""
    return max((f for f in fields if key.startswith(f) and not key[len(f)].isascii()), key=len, default="")
