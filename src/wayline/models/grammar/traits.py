"""What the words of a task, and a tool's name and types, say about how the tool is used.

The rules that go by words know English and a little Chinese. They only pick among lookups and values.
"""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.trace import Observation

CALCULATOR = re.compile(r"calc|calculat(e|or)|math|arithmetic", re.I)
"""A calculator's whole name."""
PROSE = re.compile(
    r"^q$|query|keyword|question|prompt|task|sql|^code|command|text|message|content|subject|note|reason|summary"
    r"|descri|comment|path|(^|_)(file|url|date|time)|expr|formula"
)
"""Parameters whose values are composed, and not copied from the task."""
VAGUE = re.compile("name|id|number|key")
"""Parameters that do not say what kind of thing they take."""
NUMERIC = re.compile("(^|_)(id|number|no|year|zip|key)$")
"""String parameters that a number may fill."""
CODED = re.compile(r"code|currenc|symbol|ticker|abbrev|airport|\b[A-Z]{3}\b")
"""Parameters and tools that take a short code, which the task may not spell out."""
PLURAL = re.compile("[a-z ]+[^aisu]s")
SPELLED = re.compile(
    r"\b(one|two|three|four|five|six|seven|eight|nine|ten|dozen|hundred|thousand)\b|[一二两三四五六七八九十百千]", re.I
)
CHOICE = re.compile(r"\b(which|who|or)\b", re.I)
COMBINES = re.compile(r"\b(how .* than|together|in all|in total|combined|sum|average|difference)\b", re.I)
FILLER = re.compile(
    "get|find|fetch|look|up|lookup|info|details?|of|for|by|to|the|an?|in|is|how|what|who|and|that|has|doe?s?|are"
    "|ha[vd]e?|it|its|many|much|which|where|when|one|on|at|per|with|from|returns?|gives?"
)
_HAN = "\u3400-\u9fff"


def plain_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]{2,}", text.lower()) if not FILLER.fullmatch(word)]


def stems(text: str) -> set[str]:
    """Return the stems of a text's words. In Chinese, each pair of characters counts as a word."""
    pairs = re.findall(f"(?=([{_HAN}]{{2}}))", text)
    return {word.removesuffix("s")[:5] for word in plain_words(re.sub(f"[{_HAN}]", " ", text))} | set(pairs)


def shares_a_word(one: str, other: str) -> bool:
    return bool(stems(one) & stems(other))


Kind = Literal["number", "text", "boolean", "record", "list", "unknown"]
_KINDS: dict[str, Kind] = {
    "number": "number",
    "integer": "number",
    "string": "text",
    "boolean": "boolean",
    "object": "record",
    "array": "list",
}
_TYPES: dict[type, Kind] = {int: "number", float: "number", str: "text", bool: "boolean"}


@dataclass(frozen=True)
class Shape:
    kind: Kind = "unknown"
    fields: dict[str, Kind] = field(default_factory=dict)
    """A record's fields, if they are known."""
    item: "Shape | None" = None
    """The shape of a list's items."""


def shape_of(tool: Tool, calls: Sequence[Observation] = ()) -> Shape:
    """Return what the tool last gave in this run's `calls`, or else what its return type says."""
    seen = [call.value for call in calls if call.tool == tool.name and call.status == "done" and call.value]
    return _of_value(seen[-1]) if seen else _of_schema(tool.returns)


def _of_schema(schema: Any) -> Shape:
    if not isinstance(schema, dict):
        return Shape()
    kind = _KINDS.get(str(schema.get("type")), "unknown")
    fields = {name: _of_schema(part).kind for name, part in schema.get("properties", {}).items()}
    return Shape(kind, fields, _of_schema(schema.get("items")) if kind == "list" else None)


def _of_value(value: Any) -> Shape:
    if isinstance(value, dict):
        return Shape("record", {str(name): _of_value(part).kind for name, part in list(value.items())[:30]})
    if isinstance(value, list):
        return Shape("list", item=_of_value(value[0]) if value else Shape())
    return Shape(_TYPES.get(type(value), "unknown"))


def fits_grammar(tools: Toolbox) -> bool:
    """Return whether there are tools, and each call of them can be written with keyword arguments."""
    return bool(tools) and all(is_name(name) for tool in tools.values() for name in tool.parameters)


def is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def computes(tool: Tool) -> bool:
    """Return whether a tool is a calculator, whose one argument is arithmetic."""
    return len(tool.parameters) == 1 and bool(CALCULATOR.fullmatch(tool.name))


def writes(tool: Tool) -> bool:
    """Return whether a tool is offered as an action. A calculator never is, even if it is not marked `read_only`."""
    return tool.may_write and not computes(tool)


def lookups(tools: Toolbox) -> list[Tool]:
    """Return the tools whose results may be built on. If none is marked `read_only`, any of them may be one."""
    reads = [tool for tool in tools.values() if not writes(tool)]
    return list(tools.values()) if all(map(computes, reads)) else reads


def without_calculators(tools: Toolbox) -> Toolbox:
    """Return the tools that a program may name. The model writes arithmetic as Python does."""
    return Toolbox({name: tool for name, tool in tools.items() if not computes(tool)})


def searches(tool: Tool) -> bool:
    has_query = {"query", "q", "keywords"} & tool.parameters.keys()
    return bool(has_query) and "sql" not in f"{tool.name} {tool.description}".lower()


def finds_passages(tool: Tool) -> bool:
    """Return whether a tool is a search whose return type is that of `search_tool`."""
    items = tool.returns.get("items")
    return searches(tool) and isinstance(items, dict) and items.get("properties", {}).keys() == {"title", "text"}


def is_prose(tool: Tool, parameter: str) -> bool:
    """Return whether a model composes the parameter's value, and does not copy it from the task."""
    return bool(PROSE.search(parameter)) or computes(tool) or (parameter == "body" and len(tool.parameters) > 1)


def may_take(tool: Tool, kind: str) -> bool:
    """Return whether a tool could be called for a thing of this kind, though no parameter has its name."""
    is_described = re.search(rf"\b(an?|or) {re.escape(kind)}\b(?!')", tool.description)
    return bool(is_described) or not tool.schema.get("required") or len(tool.parameters) > 1


def kind_of(tool: Tool, parameter: str) -> str:
    """Return the kind of thing that a parameter takes. For the `name` of `get_team`, that is a team."""
    if not VAGUE.fullmatch(parameter):
        return parameter
    return " ".join(plain_words(tool.name)) or parameter


def mentioned(tools: Toolbox, task: str) -> list[str]:
    """Return the lookups whose name or description has a word of the task that no other's has."""
    known = {tool.name: stems(f"{tool.name} {tool.description}") for tool in lookups(tools) if not computes(tool)}
    counts, asked = Counter(stem for own in known.values() for stem in own), stems(task)
    return [name for name, own in known.items() if any(counts[stem] == 1 for stem in own & asked)]


def listing(tools: Toolbox, calls: Sequence[Observation] = ()) -> str:
    """List the tools for a prompt, without their types. A calculator is first, or every task would end with it."""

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
