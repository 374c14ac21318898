"""Make tools of the graphs that are not agents of ours, and refuse the approvals that could not reach inside them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, get_type_hints

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from pydantic import BaseModel, PydanticUserError, create_model

from wayline.engine.tools.arguments import ModelArguments
from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.nodes import inspection
from wayline.nodes.guest import Guest
from wayline.state.errors import AuthorError


def with_guests(tools: Toolbox, approved: Collection[str]) -> Toolbox:
    """`approved` are the names in `approve=` and `interrupt_on`, with `*` for a rule that is asked about every call."""
    tools = tools.plus({name: _adapted(tool) for name, tool in tools.items()})
    below = [setup for tool in tools.values() for setup in getattr(tool.runs, "setups", list)()]
    for tool in (*tools.values(), *(tool for setup in below for tool in setup.tools.values())):
        if isinstance(tool.runs, Guest) and tool.runs.tool is None and tool.name not in approved:
            _check_reach(tool, tool.runs, approved, covers_all="*" in approved or bool(tools.approves_all))
    return tools


def _adapted(tool: Tool) -> Tool:
    if isinstance(tool.runs, BaseTool):
        graph = inspection.graph_behind(tool.runs)
        return replace(tool, runs=Guest(graph, tool.name, tool.runs)) if graph else tool
    if not isinstance(tool.runs, Pregel) or inspection.is_agent(tool.runs):
        return tool
    guest = Guest(tool.runs, tool.name)
    if guest.takes_task:
        return replace(tool, runs=guest)
    try:
        model = _arguments(tool.runs)
        names = {name: name for name in model.model_fields}
        return replace(tool, runs=guest, arguments=ModelArguments(model, model.model_json_schema(), names, None))
    except (PydanticUserError, TypeError) as error:
        raise AuthorError(
            f"The input of {tool.name!r} has no `task` and no `messages`, and cannot be shown to a model as it is. "
            "Give its StateGraph an input_schema of plain types, or use graph.as_tool(name=..., arg_types=...)."
        ) from error


def _arguments(graph: inspection.AnyGraph) -> type[BaseModel]:
    """A state that is also the input lists its results as required too, so then no key is."""
    if (builder := getattr(graph, "builder", None)) is None:
        raise TypeError("it is not a StateGraph")
    schema: type = builder.input_schema
    if issubclass(schema, BaseModel):
        return schema
    required = () if schema is builder.state_schema else getattr(schema, "__required_keys__", ())
    fields: Any = {key: (hint, ... if key in required else None) for key, hint in get_type_hints(schema).items()}
    return create_model("Input", **fields)


def _check_reach(tool: Tool, guest: Guest, approved: Collection[str], *, covers_all: bool) -> None:
    fix = (
        f"To approve each call of the graph as a whole, add {tool.name!r} to approve. "
        "To approve its tools, give them to an agent from build_agent, or use HumanInTheLoopMiddleware in that graph."
    )
    for unseen in inspection.unseen_tools(guest.graph):
        if unseen.name in approved:
            raise AuthorError(f"{unseen.name!r} needs approval, which cannot reach it inside {tool.name!r}. {fix}")
    if covers_all and tool.may_write:
        raise AuthorError(
            f"An approval for every tool cannot reach what {tool.name!r} runs inside itself. {fix} "
            "If it changes nothing, give it ToolPolicy(read_only=True)."
        )
