"""What a client may put into a run: input that fits the graph, and listed context. Nothing else."""

import functools
from collections.abc import Container, Sequence
from typing import Any, cast

import jsonschema
from jsonschema.protocols import Validator
from langchain_core.messages import BaseMessage, convert_to_messages

from wayline.engine.plans.fixed import checked_input
from wayline.serve.errors import refuse, refusing
from wayline.serve.graphs import Served, agent_setup, input_schema, schema_of, shown_keys
from wayline.serve.requests import Config, NewRun
from wayline.state.values import as_text, choices, clip

_MADE_UP = "do-not-render-"
"""How the ids begin of the tool results that agent-chat-ui makes up for calls that have none."""


def checked_context(asked: NewRun, graph: Served, allowed: Sequence[str], given: Container[str]) -> dict[str, Any]:
    """Return the client's part of the context. `given` holds the keys that the login sets."""
    configurable = (asked.config or Config()).configurable
    context = {key: value for key, value in configurable.items() if key not in ("thread_id", "checkpoint_id")}
    context |= asked.context or {}
    for key in context.keys() - set(allowed):
        refuse(f"A client may not set {clip(key, 80)!r}. {choices(key, allowed)}")
    check_no_overwrite([asked.input, context, asked.command and asked.command.resume])
    if context and graph.context_schema:
        schema = schema_of(cast("Any", graph.context_schema))
        required = [key for key in schema.get("required", ()) if key not in given]
        _check(jsonschema.Draft202012Validator({**schema, "required": required}), context, "context")
    return context


def has_echoes(input: dict[str, Any], graph: Served) -> bool:
    """Return whether the input holds what only the server may write, which `RemoteGraph` as a node sends back."""
    return bool(_result_keys(graph) & input.keys()) or not all(map(_is_allowed, _messages(input)))


def without_echoes(input: dict[str, Any], graph: Served, state: dict[str, Any]) -> dict[str, Any]:
    """Leave out the results and messages that the thread has already. The server's own copies stand."""
    kept = {key: value for key, value in input.items() if key not in _result_keys(graph) or key not in state}
    if "messages" in input:
        known = {getattr(message, "id", None) for message in [*state.get("messages", ()), state.get("pending")]}
        kept["messages"] = [
            given
            for given, message in zip(input["messages"], _messages(input), strict=True)
            if _is_allowed(message) or not message.id or not (message.id in known or message.id.startswith(_MADE_UP))
        ]
    return kept


def check_input(input: dict[str, Any], graph: Served) -> None:
    _check(_validator(graph), input, "input")
    if not all(map(_is_allowed, _messages(input))):
        refuse(
            "A client may send user messages and assistant text, but no system or tool message or call, "
            "except those that the thread has already."
        )
    if setup := agent_setup(graph):
        with refusing():
            checked_input(input, setup.given_plans)


@functools.cache
def _validator(graph: Served) -> Validator:
    return jsonschema.Draft202012Validator(input_schema(graph))


@functools.cache
def _result_keys(graph: Served) -> set[str]:
    return set(shown_keys(graph) or ()) - set(input_schema(graph).get("properties", ()))


def _check(validator: Validator, value: Any, what: str) -> None:
    if error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        refuse(f"The {what} does not fit the graph's schema at {error.json_path}: {clip(error.message, 300)}.")


def _messages(input: dict[str, Any]) -> list[BaseMessage]:
    if not isinstance(given := input.get("messages", []), list):
        refuse("The input's `messages` must be a list.")
    try:
        return convert_to_messages(given)
    except Exception as error:  # LangChain raises errors of many kinds here
        first_line = str(error).partition("\n")[0]
        refuse(f"The messages cannot be read: {clip(first_line, 200)}")


def _is_allowed(message: BaseMessage) -> bool:
    """Return whether a client may send it. A tool call might run, and a system message would outrank the author's."""
    if message.type != "ai":
        return message.type == "human"
    calls = getattr(message, "tool_calls", None) or getattr(message, "invalid_tool_calls", None)
    return not calls and not message.additional_kwargs and isinstance(message.content, str)


def task_in(input: dict[str, Any] | None) -> str | None:
    """Return the input in a few words, by which a list names its thread."""
    if not input:
        return None
    said = [message.text for message in _messages(input) if message.type == "human"]
    return as_text(input.get("task") or (said[-1] if said else input))[:200].replace("\0", "")


def check_no_overwrite(value: object) -> None:
    if _overwrites(value):
        refuse("`__overwrite__` is not accepted from a client.")


def _overwrites(value: object) -> bool:
    if isinstance(value, dict):
        return "__overwrite__" in value or value.get("type") == "__overwrite__" or any(map(_overwrites, value.values()))
    return isinstance(value, list) and any(map(_overwrites, value))
