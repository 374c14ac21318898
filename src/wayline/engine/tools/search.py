"""Tool search in a conversation: the tool that finds others, and which tools a model has been shown so far.

What has been shown is read from `messages`, in their order. So the list only grows at its end, and needs no state of
its own to be the same after a resume, a compaction or a new task.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from langchain_core.messages import AnyMessage
from langchain_core.tools import StructuredTool

from wayline.engine.tools.arguments import Arguments
from wayline.engine.tools.catalog import FOUND, Catalog, Shortlist, Size
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.results import READER, is_cut
from wayline.engine.tools.tool import Tool
from wayline.state.values import as_text, clip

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
    """Nothing while the best match is shown already, since any change to the tools costs the prompt cache."""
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
