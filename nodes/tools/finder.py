"""The tool with which a model finds the tools that it was not sent."""

from langchain_core.tools import StructuredTool

from wayline.nodes.tools.arguments import Arguments
from wayline.nodes.tools.catalog import Catalog
from wayline.nodes.tools.policy import ToolPolicy
from wayline.nodes.tools.tool import Tool
from wayline.state.values import clip

_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def finder(catalog: Catalog, description: str = "") -> Tool:
    def search(query: str) -> str:
        if not (found := catalog.search(query)):
            return f"Nothing matches. Search again with other words, or with any of these: {', '.join(catalog.tools)}"
        lines = [f"- {name}: {clip(catalog.tools[name].description, 100)}" for name in found]
        return "\n".join(["You can now call these. If none fits, search with other words.", *lines])

    name = catalog.finder_name
    runs = StructuredTool(name=name, description=description, args_schema=_SCHEMA, func=search)
    return Tool(
        name, description, Arguments(_SCHEMA, is_closed=True), ToolPolicy(read_only=True), runs, is_internal=True
    )
