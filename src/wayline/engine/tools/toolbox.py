"""An agent's tools, made from functions, LangChain tools and other agents."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, InjectedToolArg
from langgraph.pregel import Pregel
from pydantic import PydanticUserError

from wayline.engine.tools.arguments import Arguments, arguments_of, check_fit
from wayline.engine.tools.callables import split_docstring
from wayline.engine.tools.functions import FunctionTool, exact, from_function
from wayline.engine.tools.policy import POLICY, ToolPolicy, layered, own_policy
from wayline.engine.tools.schemas import DanglingReference
from wayline.engine.tools.tool import Tool, wire_name
from wayline.state.calls import Rule
from wayline.state.errors import AuthorError
from wayline.state.values import choices, clip


class Toolbox(dict[str, Tool]):
    """An agent's tools by name."""

    approves_all: bool | Rule = False
    """Whether the default policy needs approval, which holds for the tools of subagents too."""
    hosted: tuple[dict[str, Any], ...] = ()
    """The provider's own tools, such as web search. It runs them itself, so they are only passed on."""
    remark: str = ""
    """What a listing says after the tools."""

    @classmethod
    def of(
        cls, tools: Iterable[Any], policy: ToolPolicy | Mapping[str, ToolPolicy] | None = None, more: Iterable[Any] = ()
    ) -> Toolbox:
        """Make the toolbox from what the user gave. `more` are the tools that middleware brings."""
        if isinstance(tools, str | Runnable) or not isinstance(tools, Iterable):
            raise AuthorError("tools is a list. For one tool, write [tool].")
        policies = {"*": policy} if isinstance(policy, ToolPolicy) else dict(policy or {})
        box = cls()
        for given in (*more, *tools):
            if isinstance(given, dict):
                box.hosted += (_hosted(given),)
                continue
            tool = _as_tool(given, policies)
            if tool.name in box:
                raise AuthorError(f"Two tools are named {tool.name!r}. Give each its own name, or `__name__`.")
            box[tool.name] = tool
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
    description, notes = split_docstring(tool.description, _undescribed(arguments))
    for name, note in notes.items():
        arguments.shown["properties"][name] = {**arguments.shown["properties"][name], "description": note}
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


def _undescribed(arguments: Arguments) -> set[str]:
    declared = arguments.shown["properties"].items()
    return {name for name, own in declared if isinstance(own, dict) and not own.get("description")}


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
