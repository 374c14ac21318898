"""Ranked search over documents."""

import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from langchain_core.tools import BaseTool, StructuredTool
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.value_types import OnlyBest
from wayline.reading import decode, read_text
from wayline.state.errors import AuthorError
from wayline.state.wording import Index, keywords
from wayline.tools.files import files_in

PASSAGE = 1200
_TEXT_FILES = {".txt", ".md", ".rst", ".html", ".csv", ".json", ".yaml", ".yml", ".toml", ".py"}


class Passage(TypedDict):
    title: str
    text: str


def search_tool(
    source: str | os.PathLike[str], *, name: str = "search", results: int = 3, description: str | None = None
) -> BaseTool:
    """A tool that finds the passages that best match a query, as `[{"title": ..., "text": ...}]`.

    `source` is a folder of text files, or a JSONL file whose lines have `text` and perhaps `title`. It is read once,
    into an index in memory. It gives no more than `results`, so it cannot count matches.
    """
    passages = [(title, part) for title, text in _documents(Path(source).expanduser()) for part in _passages(text)]
    if not passages:
        raise AuthorError(
            f"{source} holds no text to search. It should hold files that end in {', '.join(sorted(_TEXT_FILES))}."
        )
    index = Index(passages)

    def search(query: str) -> list[Passage]:
        if not (words := keywords(query)):
            raise ValueError("the query holds no words")
        return [{"title": passages[n][0], "text": passages[n][1]} for n in index.search(words, results)]

    if len(passages) > results:
        search.__annotations__["return"] = Annotated[list[Passage], OnlyBest(results)]
    tool = StructuredTool.from_function(
        search, name=name, description=description or "Searches the documents by keywords."
    )
    return ToolPolicy(read_only=True)(tool)


def _documents(source: Path) -> Iterator[tuple[str, str]]:
    if not source.is_dir():
        yield from _lines(source) if source.suffix.lower() == ".jsonl" else [(source.name, read_text(source))]
        return
    for path in files_in(source, source.resolve(), _warn_of_folder):
        if path.suffix.lower() == ".jsonl":
            yield from _lines(path)
        elif path.suffix.lower() in _TEXT_FILES:
            if (text := decode(path.read_bytes())) is None:
                warnings.warn(f"{path} is not text in a known encoding, so it is not searched.", stacklevel=2)
            yield path.relative_to(source).as_posix(), text or ""


def _warn_of_folder(error: OSError) -> None:
    warnings.warn(f"{error.filename} cannot be read, so it is not searched.", stacklevel=2)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                document = {key.strip().lower(): value for key, value in json.loads(line).items()}
                yield (
                    str(document.get("title") or document.get("id") or f"{path.name}:{number}"),
                    document["text"].strip(),
                )
            except (ValueError, KeyError, AttributeError):
                raise AuthorError(f'{path}, line {number}: each line must be a JSON object with a "text".') from None


def _passages(text: str) -> Iterator[str]:
    """Split at a paragraph, a sentence or a word: whichever is the first to be found late enough."""
    start = 0
    while start < len(text):
        end = start + PASSAGE
        if end < len(text):
            breaks = (text.rfind(mark, start + PASSAGE // 2, end) for mark in ("\n\n", ". ", "。", "\n", " "))
            end = next((at + 1 for at in breaks if at >= 0), end)
        if passage := text[start:end].strip():
            yield passage
        start = end
