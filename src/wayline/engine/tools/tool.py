"""One shape for everything that can be a tool, and the toolbox that holds an agent's tools."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import Signature
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, InjectedToolArg
from langgraph.pregel import Pregel
from pydantic import PydanticUserError, TypeAdapter

from wayline.engine.run.stored_types import classes_named_by
from wayline.engine.tools.arguments import Arguments, arguments_of, check_fit
from wayline.engine.tools.callables import IDEMPOTENCY_KEY, for_pydantic, result_schema, return_hint, split_docstring
from wayline.engine.tools.functions import FunctionTool, exact, from_function
from wayline.engine.tools.parameters import Parameters
from wayline.engine.tools.policy import POLICY, ToolPolicy, layered, own_policy
from wayline.engine.tools.schemas import (
    TABLE,
    TABLE_NAME,
    DanglingReference,
    has,
    inlined,
    kinds_of,
    parameters_text,
    takes_only_rows,
    type_text,
    without_defaults,
)
from wayline.engine.tools.value_types import (
    UNKNOWN,
    Field,
    ValueType,
    fields_in_python,
    in_one_form,
    in_python,
    map_parts,
    of_hint,
    of_parameters,
    of_schema,
)
from wayline.state.calls import Rule
from wayline.state.classes import full_name
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import read_value
from wayline.state.plan import SOLE_INPUT
from wayline.state.programs.text import python_name
from wayline.state.references import resolve
from wayline.state.tables import loaded_class, map_tables
from wayline.state.typed import Note, data_and_note
from wayline.state.values import as_text, choices, clip, digest, wire_name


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
    is_among_tables: bool = False
    """Whether one of the agent's tools returns a table."""

    def __post_init__(self) -> None:
        for name in self.policy.identity or ():
            if name not in self.parameters:
                raise AuthorError(
                    f"The identity of {self.name!r} names {name!r}, which is not one of its arguments. "
                    f"{choices(name, self.parameters)}"
                )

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
        return self.policy.safe_to_repeat or self.policy.read_only or self.takes_key

    @property
    def takes_key(self) -> bool:
        return IDEMPOTENCY_KEY in self.injected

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
    def offered(self) -> dict[str, Any]:
        """The schema for a model that calls it. One that could give no name for rows would copy the few that it saw."""
        by_name = {n: {"anyOf": [TABLE_NAME, own]} for n, own in self.parameters.items() if takes_only_rows(own)}
        is_wider = self.is_among_tables and by_name
        return {**self.schema, "properties": self.parameters | by_name} if is_wider else self.schema

    @functools.cached_property
    def declaration(self) -> dict[str, Any]:
        named = "" if wire_name(self.name) == self.name else f"{self.name}: "
        function = {"name": wire_name(self.name), "description": named + self.description, "parameters": self.offered}
        return {"type": "function", "function": function}

    @functools.cached_property
    def signature(self) -> str:
        """The tool as a prompt lists it for a model that writes JSON."""
        returns = f" -> {type_text(self.returns)}" if self.returns else ""
        return f"{self.name}({parameters_text(self.schema)}){returns}: {self._about}"

    def python_signature(self, shown: dict[str, ValueType] | None = None) -> str:
        """Return the tool as a program calls it. `shown` gathers the classes that a listing has spelled out."""
        shown = {} if shown is None else shown
        parameters = fields_in_python(self._parameter_types, shown)
        returns = "" if self.result_type == UNKNOWN else f" -> {in_python(self.result_type, shown)}"
        best = self.result_type.only_best
        cap = f" It gives only the best {best.count} matches, so it can neither count nor list all." if best else ""
        return f"{python_name(self.name)}({parameters}){returns}: {self._about}{cap}"

    @functools.cached_property
    def _parameter_types(self) -> dict[str, Field]:
        own = getattr(self.callee, "parameters", None)
        model = own.model if isinstance(own, Parameters) else getattr(self.callee, "args_schema", None)
        return of_parameters(self.schema, model)

    @property
    def _about(self) -> str:
        notes = [f" {name}: {p['description']}" for name, p in self.parameters.items() if has(p, "description")]
        return f"{self.description}{';'.join(notes)}"

    @functools.cached_property
    def version(self) -> str:
        """Changes with anything that a model is told of the tool, since a plan may rely on any of it."""
        returns = {} if TABLE in as_text(self.returns) else self.returns  # as in the plans that are saved already
        return digest(self.description.split(), self.schema, returns)[:8]

    @functools.cached_property
    def returns(self) -> dict[str, Any]:
        """The JSON schema of the result, as a model or a plan of steps gets it."""
        try:
            return inlined(getattr(self.runs, "result_schema", None) or result_schema(self._return_hint))
        except DanglingReference:
            return {}

    @functools.cached_property
    def result_type(self) -> ValueType:
        """The type of the result, as a program gets it."""
        return of_schema(self.returns) if self._return_hint is Any else of_hint(self._return_hint)

    def as_result(self, data: Any) -> tuple[Any, Note]:
        """Return JSON as the type that the tool returns, as data and its note. What does not fit stays as it is."""
        for text in (json.dumps(data), as_text(data)):
            with contextlib.suppress(Exception):
                value = TypeAdapter(for_pydantic(self._return_hint)).validate_json(text)
                return data_and_note(value)
        return data, None

    @property
    def _return_hint(self) -> Any:
        function: Any = getattr(self.runs, "func", None) or getattr(self.runs, "coroutine", None)
        return return_hint(function, has_artifact=getattr(self.runs, "response_format", "content") != "content")

    @functools.cached_property
    def classes(self) -> dict[str, type]:
        """The user's classes that its annotations and its policy name, by their full names."""
        signature = self.callee.signature if isinstance(self.callee, FunctionTool) else Signature()
        hints = [signature.return_annotation, *(each.annotation for each in signature.parameters.values())]
        output = getattr(getattr(self.runs, "setup", None), "output", None)
        found = classes_named_by([*hints, output, *(self.policy.fails_with or ())])
        return {full_name(each): each for each in found}

    def bind(self, args: dict[str, Any], *, is_by_model: bool = True) -> dict[str, Any]:
        """Give an unnamed argument to the main parameter, and each value the form that its parameter takes.

        A model writes null for what it leaves out, so its read gets the default. A None from code stays None.
        """
        if list(args) == [SOLE_INPUT] and SOLE_INPUT not in self.parameters:
            main = self.schema.get("required") or list(self.parameters)[:1]
            args = {main[0]: args[SOLE_INPUT]} if len(main) == 1 else args
        args = {name: self._as_taken(name, value) for name, value in args.items()}
        fewer: dict[str, Any] = without_defaults(args, self.schema, is_harmless=is_by_model and self.policy.read_only)
        if fewer == args or not (problems := self.arguments.problems(args)):
            return args
        return fewer if len(self.arguments.problems(fewer)) < len(problems) else args

    def identity(self, args: dict[str, Any]) -> str:
        """Return a name that two calls share if they are the same write, by the policy's `identity`."""
        if (names := self.policy.identity) is None:
            return self.fingerprint(args)
        return self.fingerprint({name: value for name, value in args.items() if name in names})

    def fingerprint(self, args: dict[str, Any]) -> str:
        """Return a name that two calls share if all their arguments are the same, however they are spelled."""
        return digest(self.name, self.essence(args))

    def essence(self, args: dict[str, Any]) -> dict[str, Any]:
        """What tells one call from another: not a default that is spelled out, or whether 50 is `50.0` or `"50"`."""
        amounts = {name: self._as_amount(name, map_tables(value, str)) for name, value in args.items()}
        given = without_defaults(amounts, self.schema, is_harmless=False)
        return dict(map_parts(given, ValueType(dict, fields=self._parameter_types), in_one_form))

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


class Toolbox(dict[str, Tool]):
    """An agent's tools by name."""

    approves_all: bool | Rule = False
    """Whether the default policy needs approval, which holds for the tools of subagents too."""
    hosted: tuple[dict[str, Any], ...] = ()
    """The provider's own tools, such as web search. It runs them itself, so they are only passed on."""
    remark: str = ""
    """What a listing says after the tools."""
    was_listed: bool = False
    """Whether the author of the program that is checked against it was shown its listing."""
    gives_json: bool = False
    """Whether the program that is checked against it gets plain data, as one that an earlier release paused does."""
    policies: dict[str, ToolPolicy] | None = None
    """The `tool_policy=` that it was made with."""

    @classmethod
    def of(
        cls, tools: Iterable[Any], policy: ToolPolicy | Mapping[str, ToolPolicy] | None = None, more: Iterable[Any] = ()
    ) -> Toolbox:
        """Make the toolbox from what the user gave. `more` are the tools that middleware brings."""
        if isinstance(tools, str | Runnable) or not isinstance(tools, Iterable):
            raise AuthorError("tools is a list. For one tool, write [tool].")
        policies = {"*": policy} if isinstance(policy, ToolPolicy) else dict(policy or {})
        box = cls()
        box.policies = policies
        for given in (*more, *tools):
            if isinstance(given, dict):
                box.hosted += (_hosted(given),)
                continue
            tool = _as_tool(given, policies)
            if tool.name in box:
                raise AuthorError(f"Two tools are named {tool.name!r}. Give each its own name, or `__name__`.")
            box[tool.name] = tool
        if any(TABLE in as_text(tool.returns) for tool in box.values() if loaded_class("pandas", "DataFrame")):
            box.update({name: replace(tool, is_among_tables=True) for name, tool in box.items()})
        box.approves_all = policies.get("*", ToolPolicy()).needs_approval
        for name in policies.keys() - box.keys() - {"*"}:
            raise AuthorError(f"tool_policy names {name!r}, which is not a tool. {choices(name, box)}")
        return box

    def check_nothing_is_left_to_middleware(self) -> None:
        for tool in self.values():
            listed = tool.callee.signature.parameters if isinstance(tool.callee, FunctionTool) else {}
            for name, parameter in listed.items():
                if tool.injected.get(name) is InjectedToolArg and parameter.default is parameter.empty:
                    raise AuthorError(
                        f"Nothing gives the InjectedToolArg {name!r} of the tool {tool.name!r}. Read it from "
                        "ToolRuntime.context, or fix it with functools.partial, or set it in a wrap_tool_call."
                    )

    def adopted(self, given: object) -> Tool:
        """Return a tool that is not in this toolbox, with the policy that it would have here."""
        return _as_tool(given, self.policies or {})

    def plus(self, others: Mapping[str, Tool]) -> Toolbox:
        box = copy.copy(self)
        box.update(others)
        return box

    def only(self, names: Iterable[str]) -> Toolbox:
        """Return a toolbox with only the named tools, in the order of `names`."""
        box = copy.copy(self)
        box.clear()
        box.update((name, self[name]) for name in names if name in self)
        return box

    @property
    def declarations(self) -> list[dict[str, Any]]:
        return [*(tool.declaration for tool in self.values()), *self.hosted]

    @property
    def hosted_names(self) -> list[str]:
        return [str(tool.get("name") or tool.get("type") or next(iter(tool))) for tool in self.hosted]

    def find(self, name: str) -> Tool | None:
        """Find a tool by its name or its wire name, or in another letter case if that fits one tool only."""
        if name in self:
            return self[name]
        found = [t for t in self.values() if name.casefold() in (t.name.casefold(), wire_name(t.name).casefold())]
        return found[0] if len(found) == 1 else None

    @property
    def specialists(self) -> list[str]:
        """The names of the agents among them."""
        return [tool.name for tool in self.values() if tool.is_agent]

    def unknown(self, name: str) -> str:
        return f"There is no tool {clip(name, 80)!r}. {choices(name, self)}"

    def listing(self) -> str:
        lines = "\n".join(f"- {tool.signature}" for tool in self.values()) or "none"
        return f"Tools:\n{lines}{self.note_on_hosted()}" + (f"\n{self.remark}" if self.remark else "")

    def note_on_hosted(self) -> str:
        return f"\nOnly an agent that is handed a goal can use: {', '.join(self.hosted_names)}." if self.hosted else ""


def _hosted(given: dict[str, Any]) -> dict[str, Any]:
    if not given or given.get("type") == "function" or given.keys() & {"parameters", "input_schema", "properties"}:
        raise AuthorError(
            f"{clip(repr(given), 80)} describes a function, but there is nothing to run. Give the function itself, or "
            "StructuredTool(name=..., args_schema=schema, func=...)."
        )
    return given


def _as_tool(given: Any, policies: dict[str, ToolPolicy]) -> Tool:
    if isinstance(given, Pregel):
        return agent_tool(given, policies)
    tool = given if isinstance(given, BaseTool) else from_function(given)
    callee = exact(tool)
    arguments = _arguments(callee)
    check_fit(callee, arguments)
    declared = arguments.shown["properties"]
    undescribed = {name for name, own in declared.items() if isinstance(own, dict) and not own.get("description")}
    description, notes = split_docstring(tool.description, undescribed)
    for name, note in notes.items():
        declared[name] = {**declared[name], "description": note}
    policy = layered(policies.get("*"), own_policy(tool), policies.get(tool.name))
    return Tool(tool.name, f"{description} {arguments.choice}".strip(), arguments, policy, tool)


def _arguments(tool: BaseTool) -> Arguments:
    try:
        return arguments_of(tool)
    except DanglingReference as error:
        raise AuthorError(
            f"The schema of the tool {tool.name!r} refers to {error}, which is not in it. "
            "Add that definition to the schema, or leave the tool out."
        ) from None
    except (PydanticUserError, NameError) as error:
        raise AuthorError(
            f"The parameters of the tool {tool.name!r} have no JSON schema: {str(error).splitlines()[0]} "
            "Use types that JSON can hold, and that are defined at run time."
        ) from error


def agent_tool(agent: Any, policies: dict[str, ToolPolicy]) -> Tool:
    if not getattr(agent, "description", None):
        raise AuthorError(
            "An agent that is a tool needs build_agent(name=..., description=...), to say what it is for. A Workflow "
            f"takes them in compile. For any other graph, such as {agent.name!r}, set graph.description = '...'."
        )
    schema = {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]}
    gate = ToolPolicy(needs_approval=policies.get("*", ToolPolicy()).needs_approval)  # the rest is for functions
    policy = layered(gate, getattr(agent, POLICY, None), policies.get(agent.name))
    return Tool(agent.name, agent.description, Arguments(schema, is_closed=True), policy, agent)
