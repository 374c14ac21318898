"""What a tool's name, description and types say about how it is used."""

import keyword
import re
from collections import Counter
from collections.abc import Sequence

from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import words
from wayline.models.grammar.shapes import shape_of
from wayline.state.trace import Observation


def can_write(tools: Toolbox) -> bool:
    return bool(tools) and all(is_name(name) for tool in tools.values() for name in tool.parameters)


def is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def computes(tool: Tool) -> bool:
    """A calculator, whose one argument is arithmetic."""
    return len(tool.parameters) == 1 and bool(words.CALCULATOR.fullmatch(tool.name))


def acts(tool: Tool) -> bool:
    """Whether a tool seems to be called for its effect. Where its words do not tell, one that gives no data does."""
    if tool.policy.read_only or computes(tool):
        return False
    if tool.policy.needs_approval or tool.returns.get("type") == "null":
        return True
    by_words = words.sounds_like_action(tool.name, tool.description)
    if by_words is None:
        return not tool.description.isascii() and shape_of(tool).kind in ("text", "boolean", "unknown")
    return by_words


def searches(tool: Tool) -> bool:
    has_query = {"query", "q", "keywords"} & tool.parameters.keys()
    return bool(has_query) and "sql" not in f"{tool.name} {tool.description}".lower()


def finds_passages(tool: Tool) -> bool:
    """A search whose return type is that of `search_tool`."""
    items = tool.returns.get("items")
    return searches(tool) and isinstance(items, dict) and items.get("properties", {}).keys() == {"title", "text"}


def is_prose(tool: Tool, parameter: str) -> bool:
    """Whether a model composes its value, and does not copy it from the task."""
    return bool(words.PROSE.search(parameter)) or computes(tool) or (parameter == "body" and len(tool.parameters) > 1)


def may_take(tool: Tool, kind: str) -> bool:
    """Whether a tool could be called for a thing of this kind, though no parameter has its name."""
    is_described = re.search(rf"\b(an?|or) {re.escape(kind)}\b(?!')", tool.description)
    return bool(is_described) or not tool.schema.get("required") or len(tool.parameters) > 1


def kind_of(tool: Tool, parameter: str) -> str:
    """The kind of thing that a parameter takes. For the `name` of `get_team`, that is a team."""
    if not words.VAGUE.fullmatch(parameter):
        return parameter
    return " ".join(words.plain_words(tool.name)) or parameter


def mentioned(tools: Toolbox, task: str) -> list[str]:
    """The lookups whose name or description has a word of the task that no other's has."""
    lookups = [tool for tool in tools.values() if not computes(tool) and not acts(tool)]
    stems = {tool.name: words.stems(f"{tool.name} {tool.description}") for tool in lookups}
    counts, asked = Counter(stem for own in stems.values() for stem in own), words.stems(task)
    return [name for name, own in stems.items() if any(counts[stem] == 1 for stem in own & asked)]


def listing(tools: Toolbox, calls: Sequence[Observation] = ()) -> str:
    """Without the types, which the grammar holds. A calculator is first, or every task would end with it."""

    def line(tool: Tool) -> str:
        notes = [
            f" {name}: {about}"
            for name, p in tool.parameters.items()
            if isinstance(p, dict) and (about := p.get("description") or p.get("enum"))
        ]
        shape = shape_of(tool, calls)
        fields = ", ".join(list((shape.item or shape).fields)[:12])
        if shape.item:
            gives = f" Gives a list of {fields}." if fields else " Gives a list."
        else:
            gives = f" Gives {fields}." if fields else ""
        return f"- {tool.name}({', '.join(tool.parameters)}): {tool.description}{';'.join(notes)}{gives}"

    return "\n".join(["Tools:", *map(line, sorted(tools.values(), key=computes, reverse=True))])
