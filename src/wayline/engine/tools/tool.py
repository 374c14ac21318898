"""One shape for everything that can be a tool: how it is shown to a model, and which arguments it takes."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool

from wayline.engine.tools.arguments import Arguments
from wayline.engine.tools.callables import IDEMPOTENCY_KEY, return_schema
from wayline.engine.tools.functions import exact
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.schemas import (
    DanglingReference,
    has,
    inlined,
    kinds_of,
    parameters_text,
    type_text,
    without_defaults,
)
from wayline.state.errors import ReplyError
from wayline.state.literals import read_value
from wayline.state.plan_text import SOLE_INPUT
from wayline.state.references import resolve
from wayline.state.values import as_text, digest


def wire_name(name: str) -> str:
    """A name that every provider accepts. It depends on nothing else, so it is the same in every run."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[:50] or 'tool'}_{digest(name)[:8]}"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: Arguments
    policy: ToolPolicy
    runs: Runnable[Any, Any]
    """A LangChain tool, or an agent."""
    is_internal: bool = False
    """Wayline's own, to search for tools or to read on. It does none of the task's work, and needs no approval."""

    @functools.cached_property
    def is_agent(self) -> bool:
        return getattr(self.runs, "takes_task", not isinstance(self.runs, BaseTool))

    @functools.cached_property
    def may_write(self) -> bool:
        """A subagent's calls count one by one, so it is no write itself, unless they cannot be seen."""
        return not self.policy.read_only and getattr(self.runs, "is_opaque", not self.is_agent)

    @property
    def may_try_again(self) -> bool:
        """Whether a call may be made again when its outcome is unknown."""
        return self.policy.safe_to_repeat or self.policy.read_only or IDEMPOTENCY_KEY in self.injected

    @functools.cached_property
    def returns_direct(self) -> bool:
        """Whether its result is the answer, with no further model call."""
        return bool(getattr(self.runs, "return_direct", False))

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model gives."""
        return self.arguments.shown

    @property
    def parameters(self) -> dict[str, Any]:
        return self.schema.get("properties") or {}

    @property
    def injected(self) -> dict[str, Any]:
        return self.arguments.injected

    @functools.cached_property
    def callee(self) -> Runnable[Any, Any]:
        """What is invoked. Middleware is shown `runs`, which is the user's own object."""
        return exact(self.runs) if isinstance(self.runs, BaseTool) else self.runs

    @functools.cached_property
    def declaration(self) -> dict[str, Any]:
        named = "" if wire_name(self.name) == self.name else f"{self.name}: "
        function = {"name": wire_name(self.name), "description": named + self.description, "parameters": self.schema}
        return {"type": "function", "function": function}

    @functools.cached_property
    def signature(self) -> str:
        """The tool as a prompt lists it."""
        notes = [f" {name}: {p['description']}" for name, p in self.parameters.items() if has(p, "description")]
        returns = f" -> {type_text(self.returns)}" if self.returns else ""
        return f"{self.name}({parameters_text(self.schema)}){returns}: {self.description}{';'.join(notes)}"

    @functools.cached_property
    def version(self) -> str:
        """Changes with anything that a model is told of the tool, since a plan may rely on any of it."""
        return digest(self.description.split(), self.schema, self.returns)[:8]

    @functools.cached_property
    def returns(self) -> dict[str, Any]:
        function: Any = getattr(self.runs, "func", None) or getattr(self.runs, "coroutine", None)
        has_artifact = getattr(self.runs, "response_format", "content") != "content"
        try:
            return inlined(
                getattr(self.runs, "result_schema", None) or return_schema(function, has_artifact=has_artifact)
            )
        except DanglingReference:
            return {}

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        """Give an unnamed argument to the main parameter, and each value the form that its parameter takes."""
        if list(args) == [SOLE_INPUT] and SOLE_INPUT not in self.parameters:
            main = self.schema.get("required") or list(self.parameters)[:1]
            args = {main[0]: args[SOLE_INPUT]} if len(main) == 1 else args
        args = {name: self._as_taken(name, value) for name, value in args.items()}
        fewer: dict[str, Any] = without_defaults(args, self.schema, is_harmless=self.policy.read_only)
        if fewer == args or not (problems := self.arguments.problems(args)):
            return args
        return fewer if len(self.arguments.problems(fewer)) < len(problems) else args

    def identity(self, args: dict[str, Any]) -> str:
        """Return a name that two calls share if they are the same call."""
        return digest(self.name, self.essence(args))

    def essence(self, args: dict[str, Any]) -> dict[str, Any]:
        """What tells one call from another: not a default that is spelled out, or whether 50 is `50.0` or `"50"`."""
        amounts = {name: self._as_amount(name, value) for name, value in args.items()}
        return dict(without_defaults(amounts, self.schema, is_harmless=False))

    def _as_amount(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and kinds_of(self.parameters.get(name)) <= {"integer", "number", "null"}:
            with contextlib.suppress(ReplyError):
                value = read_value(value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _as_taken(self, name: str, value: Any) -> Any:
        """A number as text where text is wanted, and a list or an object out of its JSON text where text is not."""
        if type(value) in (int, float) and self.takes_text(name):
            return as_text(value)
        if isinstance(value, str) and (kind := {"[": "array", "{": "object"}.get(value.lstrip()[:1])):
            kinds = kinds_of(self.parameters.get(name))
            if kind in kinds and not kinds & {"string", "any"}:
                with contextlib.suppress(ReplyError):
                    return read_value(value)
        return value

    def filled(self, args: dict[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
        """A step's arguments with their references filled in."""
        return {k: v if v == args[k] else self._coerce(k, v) for k, v in resolve(args, results).items()}

    def _coerce(self, name: str, value: Any) -> Any:
        """A referenced result as a parameter takes it: data as text, or an llm step's text as data.

        A write never gets a list or a dict as text: `["a@b.org"]` is no address. Its check then refuses the call.
        """
        if self.takes_text(name):
            is_harmless = type(value) in (int, float) or self.policy.read_only or self.is_agent
            return as_text(value) if value is not None and is_harmless else value
        kind = type_text(self.parameters.get(name, {}))
        if (
            isinstance(value, str)
            and re.match(r"integer|number|boolean|array|object|[\[{]", kind)
            and "|string" not in kind
        ):
            with contextlib.suppress(ReplyError):
                return read_value(value)
        return value

    def takes_text(self, name: str) -> bool:
        return type_text(self.parameters.get(name, {})) in ("string", "string|null")

    def problems(self, args: dict[str, Any], steps: Container[str] | None = None) -> str:
        """What is wrong with these arguments. In a plan, a value that refers to one of `steps` is checked later."""
        if not (found := self.arguments.problems(args, steps)):
            return ""
        return f"Bad arguments for {self.name}({parameters_text(self.schema)}): {'; '.join(found[:6])}."
