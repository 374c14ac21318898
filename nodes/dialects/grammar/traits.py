"""What a tool's name, description and types say about how it is used."""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from wayline.nodes.tools.tool import Tool
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.trace import Observation

Gives = Literal["number", "text", "either", "fields", "unknown"]

_CALCULATOR = re.compile(r"calc|calculat(e|or)|compute|math|arithmetic|evaluate", re.I)
_PROSE = re.compile(
    r"^q$|query|keyword|question|prompt|task|sql|^code|command|text|message|content|subject|note|reason|summary"
    r"|descri|comment|path|(^|_)(file|url|date|time)|expr|formula"
)
_VAGUE = re.compile("name|id|number|key")
_FILLER = re.compile(
    "get|find|fetch|look|up|lookup|info|details?|of|for|by|to|the|an?|in|is|how|what|who|and|that|has|doe?s?|are|ha[vd]e?|it|its|many|much|which|where|when|one|on|at|per|with|from|returns?|gives?"
)


def can_write(tools: Toolbox) -> bool:
    return bool(tools) and all(
        name.isidentifier() and not keyword.iskeyword(name) for tool in tools.values() for name in tool.parameters
    )


def computes(tool: Tool) -> bool:
    """A calculator, whose one argument is written as bare arithmetic."""
    names = list(tool.parameters)
    return len(names) == 1 and (names[0] in ("expression", "expr") or bool(_CALCULATOR.fullmatch(tool.name)))


def searches(tool: Tool) -> bool:
    has_query = {"query", "q", "keywords"} & tool.parameters.keys()
    return bool(has_query) and "sql" not in f"{tool.name} {tool.description}".lower()


def finds_passages(tool: Tool) -> bool:
    """A search whose return type is that of `search_tool`."""
    items = tool.returns.get("items")
    return searches(tool) and isinstance(items, dict) and items.get("properties", {}).keys() == {"title", "text"}


def is_prose(tool: Tool, parameter: str) -> bool:
    """Whether a model composes its value, and does not copy it from the task."""
    return bool(_PROSE.search(parameter)) or computes(tool) or (parameter == "body" and len(tool.parameters) > 1)


def may_take(tool: Tool, kind: str) -> bool:
    """Whether a tool could be called for a thing of this kind, though no parameter has its name."""
    is_described = re.search(rf"\b(an?|or) {re.escape(kind)}\b(?!')", tool.description)
    return bool(is_described) or not tool.schema.get("required") or len(tool.parameters) > 1


def kind_of(tool: Tool, parameter: str) -> str:
    """The kind of thing that a parameter takes. For the `name` of `get_team`, that is a team."""
    return " ".join(_words(tool.name)) or parameter if _VAGUE.fullmatch(parameter) else parameter


def gives(tool: Tool, tools: Toolbox) -> Gives:
    kind = tool.returns.get("type")
    if kind in ("number", "integer", "boolean") or computes(tool):
        return "number"
    if kind == "string" and "json" not in tool.description.lower():
        kinds = {other.returns.get("type") for other in tools.values() if not computes(other)}
        return "text" if kinds - {"string", None} else "either"  # where every tool returns text, some of it is numbers
    return "fields" if kind in ("object", "array") else "unknown"


def mentioned(tools: Toolbox, task: str) -> list[str]:
    """The tools whose name or description has a word of the task that no other tool's has."""
    stems = {name: _stems(f"{name} {tool.description}") for name, tool in tools.items() if not computes(tool)}
    counts, asked = Counter(stem for own in stems.values() for stem in own), _stems(task)
    return [name for name, own in stems.items() if any(counts[stem] == 1 for stem in own & asked)]


def shares_a_word(one: str, other: str) -> bool:
    return bool(_stems(one) & _stems(other))


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s")[:5] for word in _words(text)}


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]{2,}", text.lower()) if not _FILLER.fullmatch(word)]


def listing(tools: Toolbox, calls: Sequence[Observation] = ()) -> str:
    """Without the types, which the grammar holds. A calculator is first, or every plan would end with it."""
    seen = {call.tool: list(call.value)[:12] for call in calls if isinstance(call.value, dict)}

    def line(tool: Tool) -> str:
        notes = [
            f" {name}: {about}"
            for name, p in tool.parameters.items()
            if isinstance(p, dict) and (about := p.get("description") or p.get("enum"))
        ]
        fields = (
            f" Gives {', '.join(known)}." if (known := tool.returns.get("properties") or seen.get(tool.name)) else ""
        )
        return f"- {tool.name}({', '.join(tool.parameters)}): {tool.description}{';'.join(notes)}{fields}"

    return "\n".join(["Tools:", *map(line, sorted(tools.values(), key=computes, reverse=True))])
