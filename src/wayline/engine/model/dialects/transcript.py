"""A conversation as plain alternating messages, for dialects with no native calls. It is stored native all the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from wayline.engine.model.messages import arrange, text_of
from wayline.engine.model.request import Request
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.media import blocks_in, naming


@dataclass(frozen=True)
class Said:
    """One of the model's earlier turns."""

    thought: str
    calls: list[tuple[str, dict[str, Any]]]
    answer: str


@dataclass(frozen=True)
class Notation:
    """How a dialect writes each part of a conversation."""

    rules: str
    listing: str
    turn: Callable[[Said], str]
    example: Sequence[AnyMessage] = ()
    """A worked example in native messages, to be written like the rest."""
    written_example: Sequence[AnyMessage] = ()
    result: Callable[[str], str] = str
    lists_tools_last: bool = False
    """List the tools with the newest task. With the first, each request extends the one before, and caches hit."""


def transcribed(request: Request, tools: Toolbox, notation: Notation) -> Request:
    shown, task = list(notation.written_example), None
    opening = request.task if notation.lists_tools_last else request.opening or request.task
    for message in [*notation.example, *request.messages]:
        if isinstance(message, AIMessage):
            shown.append(AIMessage(notation.turn(_said(message, tools))))
        elif isinstance(message, ToolMessage):
            earlier = f"{shown.pop().content}\n" if shown[-1].type == "human" else ""
            result = naming(notation.result(text_of(message)), blocks_in(message))
            shown.append(HumanMessage(f"{earlier}Observation: {result}"))
        elif message is opening:
            head, body = f"{notation.listing}\n\nTask: ", message.content
            task = HumanMessage(head + body if isinstance(body, str) else [{"type": "text", "text": head}, *body])
            shown.append(task)
        elif message.type != "system":
            shown.append(message)
    system = [text_of(message) for message in request.messages if message.type == "system"]
    return replace(
        request,
        messages=arrange([*system, notation.rules], shown),
        task=task,
        opening=request.opening if notation.lists_tools_last else None,
    )


def _said(message: AIMessage, tools: Toolbox) -> Said:
    calls = [(tool.name if (tool := tools.find(c["name"])) else c["name"], c["args"]) for c in message.tool_calls]
    if calls:
        return Said(text_of(message), calls, "")
    return Said(message.response_metadata.get("thought", ""), [], text_of(message))
