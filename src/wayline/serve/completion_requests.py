"""Read a request for a chat completion as a graph's input."""

import contextlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from wayline.serve.errors import refuse
from wayline.serve.schemas import input_schema
from wayline.serve.shapes import Served, agent_setup

_OWN_TOOLS = "An agent runs its own tools, so a client cannot send tools, their calls or their results."


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[Any] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""


class Completion(BaseModel):
    """Sampling settings, such as `temperature` and `max_tokens`, are the agent's own, so a client's are ignored."""

    model_config = ConfigDict(extra="ignore")

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    n: Literal[1] | None = 1
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    response_format: dict[str, Any] | None = None


def graph_input(asked: Completion, graph: Served) -> dict[str, Any]:
    if asked.tools or asked.functions or any(m.tool_calls or m.role in ("tool", "function") for m in asked.messages):
        refuse(_OWN_TOOLS, 400)
    setup = agent_setup(graph)
    if (asked.response_format or {}).get("type", "text") != "text" and not (setup and setup.output):
        refuse("The answer's format is the agent's own. Build it with output=, or leave out response_format.", 400)
    said = [message for message in asked.messages if message.role in ("user", "assistant")]
    if not said or said[-1].role != "user":
        refuse("The last message must be the user's.", 400)
    keys = input_schema(graph).get("properties", {})
    if "messages" not in keys:
        return _as_fields(said[-1].text, keys)
    # A client's system prompt must not outrank the author's, so it counts as the user's words.
    instructions = [
        {"role": "user", "content": m.text} for m in asked.messages if m.role in ("system", "developer") and m.text
    ]
    turns = [{"role": m.role, "content": (m.content or "") if m.role == "user" else m.text} for m in said]
    return {"messages": [*instructions, *turns]}


def _as_fields(text: str, keys: dict[str, Any]) -> dict[str, Any]:
    """For a graph that takes no conversation, the last message is its input as JSON, or its one field."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(given := json.loads(text), dict) and given and given.keys() <= keys.keys():
            return given
    if "task" in keys:
        return {"task": text}
    if len(keys) == 1:
        return dict.fromkeys(keys, text)
    refuse(f"This graph takes no messages. Send a JSON object as the message, with keys of {', '.join(keys)}.", 400)
