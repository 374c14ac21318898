"""The keys that a user's `state_schema` and middleware add to an agent's state."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, Required, cast, get_args, get_origin, get_type_hints

from langgraph.channels import BaseChannel
from langgraph.graph import StateGraph
from typing_extensions import TypedDict, is_typeddict

from wayline.state.errors import AuthorError
from wayline.state.schema import AgentInput, AgentResult, AgentState

_LANGCHAINS = ("messages", "jump_to", "structured_response")
"""The keys of LangChain's own `AgentState`, which the schemas of middleware extend."""


@dataclass(frozen=True)
class Extension:
    hints: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, schemas: Iterable[type[Any]]) -> Extension:
        ours, hints = _hints(AgentState), dict[str, Any]()
        for schema in schemas:
            if not is_typeddict(schema):
                raise AuthorError(f"The state schema {schema!r} is not a TypedDict. Write it as one.")
            for key, hint in _hints(schema).items():
                if key in ours and key not in _LANGCHAINS and hint != ours[key]:
                    raise AuthorError(f"{schema.__name__} has the key {key!r}, which an agent uses itself. Rename it.")
                if key not in ours and key not in _LANGCHAINS:
                    hints[key] = hint
        return cls(hints)

    @functools.cached_property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        """By key, how updates combine. A value that LangGraph manages, such as `RemainingSteps`, has none."""
        return StateGraph(_typed_dict("Extension", self.hints)).channels if self.hints else {}

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        return self._shown_in("input")

    def schemas(self) -> tuple[type[Any], type[Any], type[Any]]:
        """The types of the state, the input and the result."""
        if not self.hints:
            return AgentState, AgentInput, AgentResult
        return (
            _typed_dict("AgentState", {**_hints(AgentState), **self.hints}),
            _typed_dict("AgentInput", {**_hints(AgentInput), **self.inputs}),
            _typed_dict("AgentResult", {**_hints(AgentResult), **self._shown_in("output")}),
        )

    def _shown_in(self, side: str) -> dict[str, Any]:
        """LangChain's `OmitFromSchema` marks a key as left out of the `input`, the `output` or both."""
        return {
            key: hint
            for key, hint in self.hints.items()
            if key in self.channels
            and not any(getattr(mark, side, None) is True for mark in getattr(hint, "__metadata__", ()))
        }


def _hints(schema: type[Any]) -> dict[str, Any]:
    hints = get_type_hints(schema, include_extras=True)
    return {
        key: get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint for key, hint in hints.items()
    }


def _typed_dict(name: str, hints: Mapping[str, Any]) -> type[Any]:
    return cast("type[Any]", cast("Any", TypedDict)(name, dict(hints), total=False))
