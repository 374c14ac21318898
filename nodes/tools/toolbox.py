"""An agent's tools, made from functions, LangChain tools and other agents."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.pregel import Pregel

from wayline.nodes.tools.policy import POLICY, ToolPolicy, layered
from wayline.nodes.tools.subagents import agent_tool
from wayline.nodes.tools.tool import IDEMPOTENCY_KEY, Tool, wire_name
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
        """`more` are the tools that middleware brings."""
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
                raise AuthorError(f"Two tools are named {tool.name!r}. Give each its own name.")
            box[tool.name] = tool
        box.approves_all = policies.get("*", ToolPolicy()).needs_approval
        for name in policies.keys() - box.keys() - {"*"}:
            raise AuthorError(f"tool_policy names {name!r}, which is not a tool. {choices(name, box)}")
        return box

    def plus(self, others: Mapping[str, Tool]) -> Toolbox:
        box = copy.copy(self)
        box.update(others)
        return box

    def only(self, names: Iterable[str]) -> Toolbox:
        """Those of these that it has, in this order."""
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
        """By its name or its wire name, or in another letter case if that fits one tool only."""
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
    tool = given if isinstance(given, BaseTool) else _from_function(given)
    declared = convert_to_openai_tool(tool)["function"]
    schema = {"type": "object", "properties": {}, **copy.deepcopy(declared.get("parameters", {}))}
    if isinstance(tool.args_schema, dict) and "properties" not in tool.args_schema:
        schema.setdefault("additionalProperties", True)
    if isinstance(tool.args_schema, type) and schema["properties"].pop(IDEMPOTENCY_KEY, None) is not None:
        schema["required"] = [name for name in schema.get("required", []) if name != IDEMPOTENCY_KEY]
    own = (tool.metadata or {}).get(POLICY) or getattr(getattr(tool, "func", None) or given, POLICY, None)
    policy = layered(policies.get("*"), own, policies.get(tool.name))
    return Tool(tool.name, " ".join(tool.description.split()), schema, policy, tool)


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
