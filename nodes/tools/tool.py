"""One shape for everything that can be a tool: functions, LangChain tools and agents."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.pregel import Pregel
from pydantic import BaseModel, TypeAdapter, ValidationError

from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import read_value
from wayline.state.plan_text import SOLE_INPUT
from wayline.state.references import references, resolve
from wayline.state.values import as_text, choices, clip, digest

IDEMPOTENCY_KEY = "idempotency_key"
POLICY = "wayline_policy"
_INJECTABLE = (ToolRuntime, InjectedStore, InjectedToolCallId, InjectedState)
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ToolPolicy:
    """How a tool is run. Use it as a decorator, or give it to `build_agent(tool_policy=...)`."""

    timeout: float | None = 120.0
    """Seconds for one try. An agent that is used as a tool is bounded by the budget instead."""
    safe_to_repeat: bool = False
    """Whether a call that raised or timed out may be tried again."""
    read_only: bool = False
    """The tool changes nothing, so the order of its calls does not matter."""
    retries: int = 2
    backoff: float = 0.5
    """Seconds before the first retry. Each later wait is twice as long."""
    needs_approval: bool = False
    max_result: int = 8000
    """How many characters of a result the model is shown at once."""

    def __post_init__(self) -> None:
        if (self.timeout is not None and self.timeout <= 0) or min(self.retries, self.backoff, self.max_result - 1) < 0:
            raise AuthorError("ToolPolicy: timeout and max_result must be above 0, retries and backoff 0 or more.")

    def __call__(self, tool: T) -> T:
        if isinstance(tool, BaseTool):
            tool.metadata = {**(tool.metadata or {}), POLICY: self}
        else:
            setattr(tool, POLICY, self)
        return tool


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

    @property
    def is_agent(self) -> bool:
        return not isinstance(self.runs, BaseTool)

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
        """The JSON schema of the result, as far as the function's annotation tells."""
        function = getattr(self.runs, "func", None) or getattr(self.runs, "coroutine", None)
        try:
            return dereference_refs(TypeAdapter(get_type_hints(function)["return"]).json_schema())
        except Exception:  # no annotation, or one that has no schema
            return {}

    @functools.cached_property
    def injected(self) -> dict[str, Any]:
        """The parameters that the model does not give, each with what it asks for."""
        hints = get_all_basemodel_annotations(self._model) if self._model else {}
        found: dict[str, Any] = {IDEMPOTENCY_KEY: IDEMPOTENCY_KEY} if IDEMPOTENCY_KEY in hints else {}
        for name, hint in hints.items():
            for mark in (get_origin(hint) or hint, *getattr(hint, "__metadata__", ())):
                found.update((name, kind) for kind in _INJECTABLE if mark is kind or isinstance(mark, kind))
        return found

    def bind(self, args: dict[str, Any]) -> dict[str, Any]:
        """Give an unnamed argument to the main parameter, and write a number as text where text is wanted."""
        if list(args) == [SOLE_INPUT] and SOLE_INPUT not in self.parameters:
            main = self.schema.get("required") or list(self.parameters)[:1]
            args = {main[0]: args[SOLE_INPUT]} if len(main) == 1 else args
        return {k: as_text(v) if type(v) in (int, float) and self.takes_text(k) else v for k, v in args.items()}

    def filled(self, args: dict[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
        """A step's arguments with their references filled in."""
        return {k: v if v == args[k] else self._coerce(k, v) for k, v in resolve(args, results).items()}

    def _coerce(self, name: str, value: Any) -> Any:
        """A referenced result as a parameter takes it: data as text, or an llm step's text as data."""
        if self.takes_text(name):
            return value if value is None else as_text(value)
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
    def _validator(self) -> Any:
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


class Toolbox(dict[str, Tool]):
    """An agent's tools by name."""

    @classmethod
    def of(cls, tools: Iterable[Any], policy: ToolPolicy | Mapping[str, ToolPolicy] | None = None) -> Toolbox:
        if isinstance(tools, str | Runnable) or not isinstance(tools, Iterable):
            raise AuthorError("tools is a list. For one tool, write [tool].")
        policies = {"*": policy} if isinstance(policy, ToolPolicy) else dict(policy or {})
        box = cls()
        for given in tools:
            tool = _as_tool(given, policies)
            if tool.name in box:
                raise AuthorError(f"Two tools are named {tool.name!r}. Give each its own name.")
            if InjectedState in tool.injected.values():
                raise AuthorError(
                    f"{tool.name} asks for InjectedState, which a tool does not get. Take the value as an argument, or "
                    "from ToolRuntime's context."
                )
            box[tool.name] = tool
        for name in policies.keys() - box.keys() - {"*"}:
            raise AuthorError(f"tool_policy names {name!r}, which is not a tool. {choices(name, box)}")
        return box

    def find(self, name: str) -> Tool | None:
        """By its name or its wire name, or in another letter case if that fits one tool only."""
        if name in self:
            return self[name]
        found = [t for t in self.values() if name.casefold() in (t.name.casefold(), wire_name(t.name).casefold())]
        return found[0] if len(found) == 1 else None

    def unknown(self, name: str) -> str:
        return f"There is no tool {clip(name, 80)!r}. {choices(name, self)}"

    def listing(self) -> str:
        return "Tools:\n" + ("\n".join(f"- {tool.signature}" for tool in self.values()) or "none")


def _as_tool(given: Any, policies: dict[str, ToolPolicy]) -> Tool:
    if isinstance(given, Pregel):
        return _agent_tool(given, policies)
    tool = given if isinstance(given, BaseTool) else _from_function(given)
    declared = convert_to_openai_tool(tool)["function"]
    schema = {"type": "object", "properties": {}, **copy.deepcopy(declared.get("parameters", {}))}
    if isinstance(tool.args_schema, dict) and "properties" not in tool.args_schema:
        schema.setdefault("additionalProperties", True)
    if isinstance(tool.args_schema, type) and schema["properties"].pop(IDEMPOTENCY_KEY, None) is not None:
        schema["required"] = [name for name in schema.get("required", []) if name != IDEMPOTENCY_KEY]
    own = (tool.metadata or {}).get(POLICY) or getattr(getattr(tool, "func", None) or given, POLICY, None)
    policy = _layered(policies.get("*"), own, policies.get(tool.name))
    return Tool(tool.name, " ".join(tool.description.split()), schema, policy, tool)


def _layered(*policies: ToolPolicy | None) -> ToolPolicy:
    """Each policy changes only what it sets, so a timeout cannot switch a tool's approval off."""
    default = vars(ToolPolicy())
    return ToolPolicy(**{k: v for policy in policies if policy for k, v in vars(policy).items() if v != default[k]})


def _agent_tool(agent: Any, policies: dict[str, ToolPolicy]) -> Tool:
    if not getattr(agent, "description", None):
        raise AuthorError(
            "An agent that is a tool needs build_agent(name=..., description=...), to say what it is for."
        )
    schema = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
    return Tool(agent.name, agent.description, schema, policies.get(agent.name) or ToolPolicy(), agent)


def _from_function(function: Callable[..., Any]) -> BaseTool:
    name = getattr(function, "__name__", "<lambda>")
    if isinstance(function, list):
        raise AuthorError("tools holds a list of tools. Unpack it, as in [calculator, *file_tools(folder)].")
    if str(getattr(function, "__module__", "")).startswith("wayline.tools") and name.endswith(("_tool", "_tools")):
        raise AuthorError(f"{name} makes tools, and is not one. Call it, as in {name}(path).")
    if not callable(function) or name == "<lambda>":
        raise AuthorError(f"{function!r} is not a tool. Give a named function, a LangChain tool or an agent.")
    form: dict[str, Any] = {"coroutine" if inspect.iscoroutinefunction(function) else "func": function}
    return StructuredTool.from_function(
        **form, name=name, description=inspect.getdoc(function) or name.replace("_", " ")
    )


def _has(schema: Any, key: str) -> bool:
    return isinstance(schema, dict) and bool(schema.get(key))


def _fields(schema: dict[str, Any]) -> str:
    required = schema.get("required", [])
    return ", ".join(f"{k}{'?' * (k not in required)}: {_type(v)}" for k, v in schema.get("properties", {}).items())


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


def _at(value: Any, where: list[Any]) -> Any:
    """As far along an error's location as the value goes."""
    for part in where:
        try:
            value = value if isinstance(value, str) else value[part]
        except (KeyError, IndexError, TypeError):
            break
    return value
