"""An agent's tools as middleware sees them, and back."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from wayline.nodes.tools.tool import Tool
from wayline.nodes.tools.toolbox import Toolbox


def shown(tool: Tool) -> BaseTool:
    """A subagent is shown as a tool that has only its description."""
    if isinstance(tool.runs, BaseTool):
        return tool.runs
    return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema)


def all_shown(tools: Toolbox) -> list[BaseTool | dict[str, Any]]:
    return [*map(shown, tools.values()), *tools.hosted]


def chosen(given: Sequence[BaseTool | dict[str, Any]], known: Toolbox) -> Toolbox:
    """The tools that middleware left, as a toolbox. A changed copy of a known tool keeps that tool's policy."""
    box = copy.copy(known)
    box.clear()
    box.hosted = tuple(tool for tool in given if isinstance(tool, dict))
    for tool in (tool for tool in given if not isinstance(tool, dict)):
        old = known.get(getattr(tool, "name", ""))
        if old and (old.runs is tool or old.is_agent):
            box[old.name] = old
        else:
            [new] = Toolbox.of([tool]).values()
            box[new.name] = replace(new, policy=old.policy, shapes=old.shapes) if old else new
    return box
