"""One shape for everything that can be a tool: how it is shown to a model, and which arguments it takes."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_origin, get_type_hints

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ValidationError, create_model

from wayline.nodes.tools.policy import ToolPolicy
from wayline.nodes.tools.returns import return_schema
from wayline.nodes.tools.shapes import Shapes
from wayline.state.errors import ReplyError
from wayline.state.literals import read_value
from wayline.state.plan_text import SOLE_INPUT
from wayline.state.references import references, resolve
from wayline.state.values import as_text, clip, digest

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

IDEMPOTENCY_KEY = "idempotency_key"
_INJECTABLE = (ToolRuntime, InjectedStore, InjectedToolCallId, InjectedState)


def wire_name(name: str) -> str:
    """A name that every provider accepts. It depends on nothing else, so it is the same in every run."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[:50] or 'tool'}_{digest(name)[:8]}"


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON schema of the arguments that a model gives."""
    policy: ToolPolicy
    runs: Runnable[Any, Any]
    """A LangChain tool, or an agent."""
    shapes: Shapes = field(default_factory=Shapes, compare=False, repr=False)
    is_internal: bool = False
    """Wayline's own, to search for tools or to read on. It does none of the task's work, and needs no approval."""

    @property
    def is_agent(self) -> bool:
        return getattr(self.runs, "takes_task", not isinstance(self.runs, BaseTool))

    @property
    def may_write(self) -> bool:
        """A subagent's calls count one by one, so it is no write itself, unless they cannot be seen."""
        return not self.policy.read_only and getattr(self.runs, "is_opaque", not self.is_agent)

    @property
    def may_try_again(self) -> bool:
        """Whether a call may be made again when its outcome is unknown."""
        return self.policy.safe_to_repeat or self.policy.read_only or IDEMPOTENCY_KEY in self.injected

    @property
    def returns_direct(self) -> bool:
        """Whether its result is the answer, with no further model call."""
        return bool(getattr(self.runs, "return_direct", False))

    @property
    def parameters(self) -> dict[str, Any]:
        return self.schema.get("properties") or {}

    @functools.cached_property
    def declaration(self) -> dict[str, Any]:
        named = "" if wire_name(self.name) == self.name else f"{self.name}: "
        function = {"name": wire_name(self.name), "description": named + self.description, "parameters": self.schema}
        return {"type": "function", "function": function}

    @functools.cached_property
    def signature(self) -> str:
        """The tool as a prompt lists it."""
        notes = [f" {name}: {p['description']}" for name, p in self.parameters.items() if _has(p, "description")]
        returns = f" -> {_type(self.returns)}" if self.returns else ""
        return f"{self.name}({_fields(self.schema)}){returns}: {self.description}{';'.join(notes)}"

    @functools.cached_property
    def returns(self) -> dict[str, Any]:
        return return_schema(getattr(self.runs, "func", None) or getattr(self.runs, "coroutine", None))

    @functools.cached_property
    def is_typed(self) -> bool:
        """Whether its return type says what a result holds, as `dict` and `list[dict]` do not."""
        return self.is_agent or not re.search(r"\b(any|object|array)\b", _type(self.returns))

    @functools.cached_property
    def injected(self) -> dict[str, Any]:
        """The parameters that the model does not give, each with what it asks for."""
        hints = get_all_basemodel_annotations(self._model) if self._model else {}
        found: dict[str, Any] = {IDEMPOTENCY_KEY: IDEMPOTENCY_KEY} if IDEMPOTENCY_KEY in hints else {}
        function = getattr(self.runs, "func", None) or getattr(self.runs, "coroutine", None)
        declared = list(hints.items())
        with contextlib.suppress(NameError, TypeError):  # a schema of its own may leave out what the function asks for
            declared += get_type_hints(function, include_extras=True).items()
        for name, hint in declared:
            for mark in (get_origin(hint) or hint, *getattr(hint, "__metadata__", ())):
                found.update((name, kind) for kind in _INJECTABLE if mark is kind or isinstance(mark, kind))
                if found.get(name) is InjectedState:
                    found[name] = mark if isinstance(mark, InjectedState) else InjectedState()
        return found

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        """Give an unnamed argument to the main parameter, and each value the form that its parameter takes."""
        if list(args) == [SOLE_INPUT] and SOLE_INPUT not in self.parameters:
            main = self.schema.get("required") or list(self.parameters)[:1]
            args = {main[0]: args[SOLE_INPUT]} if len(main) == 1 else args
        return {name: self._as_taken(name, value) for name, value in args.items()}

    def _as_taken(self, name: str, value: Any) -> Any:
        """A number as text where text is wanted, and a list or an object out of its JSON text where text is not."""
        if type(value) in (int, float) and self.takes_text(name):
            return as_text(value)
        if isinstance(value, str) and (kind := {"[": "array", "{": "object"}.get(value.lstrip()[:1])):
            kinds = _kinds(self.parameters.get(name))
            if kind in kinds and not kinds & {"string", "any"}:
                with contextlib.suppress(ReplyError):
                    return read_value(value)
        return value

    def as_received(self, args: dict[str, Any]) -> dict[str, Any]:
        """Valid arguments as the function would get them: `"500"` as a number, validated, and with the defaults."""
        if self._given_model is None:
            defaults = {
                name: p["default"] for name, p in self.parameters.items() if isinstance(p, dict) and "default" in p
            }
            return {**defaults, **args}
        return {name: value for name, value in self._given_model.model_validate(args) if name not in self.injected}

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
        kind = _type(self.parameters.get(name, {}))
        if (
            isinstance(value, str)
            and re.match(r"integer|number|boolean|array|object|[\[{]", kind)
            and "|string" not in kind
        ):
            with contextlib.suppress(ReplyError):
                return read_value(value)
        return value

    def takes_text(self, name: str) -> bool:
        return _type(self.parameters.get(name, {})) in ("string", "string|null")

    def problems(self, args: dict[str, Any], steps: Container[str] | None = None) -> str:
        """What is wrong with these arguments. In a plan, a value that refers to one of `steps` is checked later."""
        closed = self.schema.get("additionalProperties", False) is False
        found = [f"there is no parameter {name!r}" for name in args if closed and name not in self.parameters]
        found += [f"{name} is missing" for name in self.schema.get("required", []) if name not in args]
        for where, message in self._type_errors(args):
            if where and where[0] in args and (steps is None or not any(references(_at(args, where), steps))):
                found.append(f"{'.'.join(map(str, where))}: {clip(message, 200)}")
        return f"Bad arguments for {self.name}({_fields(self.schema)}): {'; '.join(found[:6])}." if found else ""

    @functools.cached_property
    def _model(self) -> type[BaseModel] | None:
        model = getattr(self.runs, "args_schema", None)
        return model if isinstance(model, type) and issubclass(model, BaseModel) else None

    @functools.cached_property
    def _given_model(self) -> type[BaseModel] | None:
        """The model, in which the injected parameters are optional."""
        if self._model is None:
            return None
        fields: dict[str, Any] = {name: (Any, None) for name in self._model.model_fields if name in self.injected}
        return create_model(self._model.__name__, __base__=self._model, **fields) if fields else self._model

    @functools.cached_property
    def _validator(self) -> Validator:
        import jsonschema  # slow to import, and only tools without a pydantic model need it

        return jsonschema.Draft202012Validator(self.schema)

    def _type_errors(self, args: dict[str, Any]) -> list[tuple[list[Any], str]]:
        if self._model is None:
            return [(list(e.path), e.message) for e in self._validator.iter_errors(args)]
        try:
            self._model.model_validate(args)
        except ValidationError as error:
            return [(list(e["loc"]), e["msg"]) for e in error.errors()]
        except Exception:  # a validator of the user's own: it fails again in the call, which reports it
            return []
        return []


def _has(schema: Any, key: str) -> bool:
    return isinstance(schema, dict) and bool(schema.get(key))


def _fields(schema: dict[str, Any]) -> str:
    required = schema.get("required", [])
    fields = schema.get("properties", {}).items()
    return ", ".join(f"{name}{'' if name in required else '?'}: {_type(kind)}" for name, kind in fields)


def _type(schema: Any) -> str:
    if _has(schema, "enum"):
        return "|".join(repr(option) for option in schema["enum"])
    if _has(schema, "anyOf"):
        return "|".join(_type(option) for option in schema["anyOf"])
    if _has(schema, "items"):
        return f"[{_type(schema['items'])}]"
    if _has(schema, "properties"):
        return f"{{{_fields(schema)}}}"
    kind = schema.get("type", "any") if isinstance(schema, dict) else "any"
    return kind if isinstance(kind, str) else "|".join(kind)


def _kinds(schema: Any) -> set[str]:
    """The JSON types that a schema allows at its top."""
    if options := next((schema[key] for key in ("anyOf", "oneOf") if _has(schema, key)), None):
        return set().union(*map(_kinds, options))
    implied = "object" if _has(schema, "properties") else "array" if _has(schema, "items") else "any"
    kind = schema["type"] if _has(schema, "type") else implied
    return {kind} if isinstance(kind, str) else set(kind)


def _at(value: Any, where: list[Any]) -> Any:
    """As far along an error's location as the value goes."""
    for part in where:
        try:
            value = value if isinstance(value, str) else value[part]
        except (KeyError, IndexError, TypeError):
            break
    return value
