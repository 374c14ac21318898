"""Search among an agent's tools, when it has too many to send them all.

The tools that a model has been shown are read from `messages`, in their order. So the list only grows at its end, and
needs no state of its own to be the same after a resume, a compaction or a new task.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import AnyMessage
from langchain_core.tools import StructuredTool

from wayline.engine.tools.arguments import Arguments
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.results import READER, is_cut
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.programs.text import python_name
from wayline.state.values import as_text, clip, plain, wire_name
from wayline.state.wording import Index, keywords

Size = Callable[[Tool], int]
"""How many characters a tool takes in one kind of request."""

FOUND = 8
"""How many tools one search gives, beside those that it names."""
_ROOM = 0.5
"""What a first request spends on tools: as much as this share of `max_tools` would take, at their average size."""
_FOR_NAMES = 0.4
"""The share of that room which is kept for the names of the tools that are left out."""
_FEW_AGENTS = 5
_LONGEST_QUERY = 4000
_MOST_CLAUSES = 12
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CLAUSE = re.compile(r"[.?!;]\s|[\n。？！；，]|\b(?:and|then)\b")
_CHATTER = re.compile(
    "a|about|again|all|also|am|an|and|any|are|as|at|be|but|by|can|could|do|for|from|go|good|great|have|hello|hi|how|i|"
    "if|in|is|it|its|just|like|me|my|need|no|not|now|of|ok|okay|on|one|or|our|please|s|so|sure|t|thank|thanks|that|the|"
    "them|then|there|these|they|this|to|too|us|want|we|what|will|with|would|yes|you|your|[的了吗呢吧啊请我你是好谢]+",
    re.I,
)
"""Words that say nothing of which tool is wanted. They are rare in descriptions, so BM25 would rate them highly."""


@dataclass(frozen=True)
class Shortlist:
    shown: tuple[str, ...]
    others: str
    """The names of the rest, as far as there is room, and how many that leaves out."""


class Catalog:
    """A search index of tools. A result follows from the tools and the query alone, so a resume gets the same."""

    def __init__(self, tools: Toolbox, max_tools: int, pinned: Collection[str] = (), finder_name: str = "") -> None:
        """The `pinned` tools are always sent."""
        self.tools, self._max_tools, self._pinned, self._names = tools, max_tools, pinned, list(tools)
        self.finder_name = finder_name or _free_name(tools)
        self._index = Index((_words_apart(tool.name), _words_apart(" ".join(_about(tool)))) for tool in tools.values())
        self._spellings = {name: {name, wire_name(name), python_name(name)} for name in tools}
        self.ranked = functools.lru_cache(512)(self._ranked)
        self.named_in = functools.lru_cache(512)(self._named_in)
        self.shortlist = functools.lru_cache(64)(self._shortlist)
        self._part = functools.lru_cache(16)(self._part_of)

    @property
    def is_small(self) -> bool:
        """Whether all its tools may be sent."""
        return len(self.tools) <= self._max_tools

    def among(self, allowed: Container[str]) -> Catalog:
        """Return the catalog of only the allowed tools, which neither finds nor names the others."""
        names = tuple(name for name in self._names if name in allowed)
        return self if len(names) == len(self._names) else self._part(names)

    def _part_of(self, names: tuple[str, ...]) -> Catalog:
        return Catalog(self.tools.only(names), self._max_tools, self._pinned, self.finder_name)

    def search(self, query: str) -> tuple[str, ...]:
        """Return the tools that match best. A query that is only names gets just those tools."""
        named = self.named_in(query)
        spellings = {spelling.casefold() for name in named for spelling in self._spellings[name]}
        is_only_names = all(word in spellings for word in re.findall(r"[\w.-]+", query.casefold()))
        if is_only_names and not all(name.isalpha() and name.islower() for name in named):  # `mail` is a word too
            return named
        return self.ranked(query)[: len(named) + FOUND]

    def _named_in(self, text: str) -> tuple[str, ...]:
        folded = text.casefold()
        return tuple(
            name
            for name, spellings in self._spellings.items()
            if any(spelling.casefold() in folded and _stands_whole(spelling, text) for spelling in spellings)
        )

    def _ranked(self, query: str) -> tuple[str, ...]:
        """The tools that match, best first. Each clause gets its best, so that one part cannot crowd out another."""
        half = _LONGEST_QUERY // 2
        text = query
        if len(query) > _LONGEST_QUERY:
            text = f"{query[-half:]}\n{query[:half]}"  # a request often comes last
        whole = self._matches(text, len(self._names))
        clauses = _CLAUSE.split(text)
        parts = [self._matches(clause, 2) for clause in clauses] if 1 < len(clauses) <= _MOST_CLAUSES else []
        in_turn = [name for names in itertools.zip_longest(*parts) for name in names if name]
        return tuple(dict.fromkeys([*self.named_in(query), *whole[:3], *in_turn, *whole]))

    def _matches(self, text: str, limit: int) -> list[str]:
        words = [word for word in keywords(_words_apart(text)) if not _CHATTER.fullmatch(word)]
        return [self._names[number] for number in self._index.search(words, limit)]

    def _shortlist(self, task: str, instructions: str, size: Size) -> Shortlist:
        """What a first request holds. On top come pinned tools, those in the instructions, and a few subagents."""
        sizes = {name: size(tool) for name, tool in self.tools.items()}
        room = _ROOM * self._max_tools * sum(sizes.values()) / len(sizes)
        agents = self.tools.specialists
        pinned = [name for name in self._names if name in self._pinned]
        always = [*pinned, *self.named_in(instructions), *(agents if len(agents) <= _FEW_AGENTS else ())]
        ranked = [name for name in self.ranked(task) if name not in always]
        for_names = min(room * _FOR_NAMES, sum(map(_size_of_name, sizes)))
        found = _fitting(ranked, sizes.__getitem__, room - for_names)[: self._max_tools] or ranked[:1]
        shown = dict.fromkeys([*always, *found])
        rest = [name for name in dict.fromkeys([*ranked, *sizes]) if name not in shown]
        listed = set(_fitting(rest, _size_of_name, max(for_names, room - sum(sizes[name] for name in found))))
        unlisted = [f"{len(rest) - len(listed)} that are not named here"] if len(rest) > len(listed) else []
        return Shortlist(tuple(shown), ", ".join([*(name for name in sizes if name in listed), *unlisted]))


def _free_name(tools: Toolbox) -> str:
    name = "search_tools"
    while tools.find(name):
        name = f"more_{name}"
    return name


def declaration_size(tool: Tool) -> int:
    return len(as_text(tool.declaration))


def signature_size(tool: Tool) -> int:
    return len(tool.signature)


def _size_of_name(name: str) -> int:
    return len(name) + len(", ")


def _fitting(names: Sequence[str], size: Callable[[str], int], room: float) -> list[str]:
    """Take names in order while there is room, passing over any that is too large."""
    kept = []
    for name in names:
        if size(name) <= room:
            kept.append(name)
            room -= size(name)
    return kept


def _stands_whole(name: str, text: str) -> bool:
    """`get_order` is not in `get_order_status`."""
    return bool(re.search(rf"(?<![A-Za-z0-9_]){re.escape(name)}(?![A-Za-z0-9_])", text, re.I))


def _words_apart(text: str) -> str:
    """`getHTTPStatus` as three words. A word with humps is also kept whole, so that `github` finds `GitHub`."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    return " ".join([plain(text), *(_HUMP.sub(" ", word) for word in words if _HUMP.search(word))])


def _about(tool: Tool) -> Iterable[str]:
    yield tool.description
    for name, schema in tool.parameters.items():
        yield name
        if isinstance(schema, dict):
            yield str(schema.get("description", ""))
            yield from map(str, schema.get("enum", ()))


_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def finder(catalog: Catalog, description: str = "") -> Tool:
    def search(query: str) -> str:
        if not (found := catalog.search(query)):
            return f"Nothing matches. Search again with other words, or with any of these: {', '.join(catalog.tools)}"
        lines = [f"- {name}: {clip(catalog.tools[name].description, 100)}" for name in found]
        return "\n".join(["You can now call these. If none fits, search with other words.", *lines])

    name = catalog.finder_name
    runs = StructuredTool(name=name, description=description, args_schema=_SCHEMA, func=search)
    return Tool(
        name, description, Arguments(_SCHEMA, is_closed=True), ToolPolicy(read_only=True), runs, is_internal=True
    )


_NOTE = "tools_shown"
"""In `response_metadata`: what a planner came to be shown, since its calls are not in `messages`."""


def shown_so_far(catalog: Catalog, messages: Sequence[AnyMessage], instructions: str | None, size: Size) -> Shortlist:
    """The first task's shortlist, and what has been added since. That includes the reader, once it is needed."""
    task = next((message for message in messages if message.type == "human"), None)
    first = catalog.shortlist(str(task.text) if task else "", instructions or "", size)
    shown = dict.fromkeys(first.shown)
    for message in messages:
        if message.type == "human" and message is not task:
            shown |= dict.fromkeys(for_new_subject(catalog, str(message.text), shown))
        shown |= dict.fromkeys(_asked_for(catalog, message))
    return replace(first, shown=tuple(shown))


def for_new_subject(catalog: Catalog, text: str, shown: Container[str]) -> tuple[str, ...]:
    """Return the tools to add for a later task. None if the best match is shown, since a change costs the cache."""
    ranked, named = catalog.ranked(text), catalog.named_in(text)
    return () if all(name in shown for name in (*ranked[:1], *named)) else ranked[: len(named) + FOUND]


def _asked_for(catalog: Catalog, message: AnyMessage) -> Iterator[str]:
    if message.type == "system":
        yield from catalog.named_in(str(message.text))
    elif message.type == "ai":
        for call in message.tool_calls:
            if call["name"].casefold() == catalog.finder_name and "query" in call["args"]:
                yield from catalog.search(as_text(call["args"]["query"]))
    elif message.type == "tool":
        if message.status == "error" and (tool := catalog.tools.find(message.name or "")):
            yield tool.name  # it may have been called by a guess
        if is_cut(message):
            yield READER
    yield from message.response_metadata.get(_NOTE, ())


def with_note(message: AnyMessage, names: Sequence[str]) -> AnyMessage:
    """The message, saying that these tools are shown from here on."""
    noted = [*message.response_metadata.get(_NOTE, ()), *names]
    return message.model_copy(update={"response_metadata": {**message.response_metadata, _NOTE: noted}})
