"""What the names in a program stand for: variables, tools, verbs or Python's own."""

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

Effect = Literal["reads", "writes", "ends", "groups"]
"""What a verb can do: make a call that changes nothing, call any tool, end the program, or overlap its arguments."""
VERB_EFFECTS: dict[str, Effect] = {"llm": "reads", "react": "writes", "replan": "ends", "parallel": "groups"}
"""All that splitting a program needs to know of the verbs. The rest is in `engine/programs/verbs.py`."""
AGAIN = "again"
"""The keyword that marks a call as meant, although the run has made it before."""


@dataclass(frozen=True)
class ToolOutline:
    """What splitting a program needs to know of a tool."""

    name: str
    parameters: tuple[str, ...] | None = None
    """In order. None while the tools are not known."""
    read_only: bool = False


def python_name(name: str) -> str:
    """How a program writes a tool's or a parameter's name. Dots stay, as in `mail.send`."""
    parts = [re.sub(r"\W", "_", part) for part in name.split(".")]
    return ".".join(
        f"{part}_" if keyword.iskeyword(part) else part if part.isidentifier() else f"_{part}" for part in parts
    )


def dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return f"{head}.{node.attr}" if (head := dotted(node.value)) else None
    return node.id if isinstance(node, ast.Name) else None


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def is_for_editors(statement: ast.AST) -> bool:
    """Return whether a statement imports verbs or tools, which a file needs only to pass an editor's checks."""
    if not isinstance(statement, ast.ImportFrom):
        return False
    return statement.module == "__future__" or (statement.module or "").partition(".")[0] not in sys.stdlib_module_names


def names_bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.arg(arg=name)
            | ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
        ):
            yield name
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            yield name
        case ast.MatchMapping(rest=str(name)):
            yield name
        case ast.Import(names=names) | ast.ImportFrom(names=names) if not is_for_editors(node):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in names)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in walk(nodes) for name in names_bound_by(node)}


def loaded_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in walk(nodes) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}


class Names:
    """With no `tools`, any name that is called and stands for nothing else is taken for one."""

    def __init__(self, body: list[ast.stmt], given: Iterable[str], tools: Mapping[str, ToolOutline] | None) -> None:
        self.variables = {*bound_names(body), *given}
        self._tools = None if tools is None else {python_name(name): tool for name, tool in tools.items()}

    def tool(self, callee: ast.expr) -> ToolOutline | None:
        """Return the tool that is called. Its name counts even if a variable has it too: `price = price("lamp")`."""
        if (name := dotted(callee)) is None:
            return None
        if self._tools is not None:
            return self._tools.get(name)
        head = name.partition(".")[0]
        return None if head in self.variables or head in VERB_EFFECTS or hasattr(builtins, head) else ToolOutline(name)

    def tool_as_value(self, node: ast.AST) -> ToolOutline | None:
        """Return the tool that is passed on as a value, as in `map(price, items)`."""
        if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load) or self._tools is None:
            return None
        return None if (dotted(node) or "").partition(".")[0] in self.variables else self.tool(node)

    def verb(self, callee: ast.expr) -> str | None:
        is_verb = isinstance(callee, ast.Name) and callee.id in VERB_EFFECTS and callee.id not in self.variables
        return dotted(callee) if is_verb and not self.tool(callee) else None

    def effect(self, callee: ast.expr) -> Effect | None:
        """Return the effect of the verb that is called, or None if `callee` is no verb."""
        return VERB_EFFECTS.get(self.verb(callee) or "")

    def tools_in(self, nodes: Iterable[ast.AST]) -> list[ToolOutline]:
        found = (self.tool(n.func) if isinstance(n, ast.Call) else self.tool_as_value(n) for n in walk(nodes))
        return [tool for tool in found if tool]

    def verbs_in(self, nodes: Iterable[ast.AST]) -> set[str]:
        return {verb for node in walk(nodes) if isinstance(node, ast.Name) and (verb := self.verb(node))}

    def effects_in(self, nodes: Iterable[ast.AST]) -> set[Effect]:
        return {VERB_EFFECTS[verb] for verb in self.verbs_in(nodes)}

    def may_write(self, nodes: list[ast.AST] | list[ast.stmt]) -> bool:
        return "writes" in self.effects_in(nodes) or any(not tool.read_only for tool in self.tools_in(nodes))


def named_arguments(tool: ToolOutline, args: list[object], named: dict[str, object]) -> dict[str, object]:
    """Return a call's arguments by the tool's own parameter names. Raises `TypeError` as Python would."""
    if tool.parameters is None:
        return {**{str(number): value for number, value in enumerate(args)}, **named}
    if len(args) > len(tool.parameters):
        raise TypeError(f"{tool.name}() takes {len(tool.parameters)} arguments, and is given {len(args)}")
    own = {python_name(name): name for name in tool.parameters}
    found = dict(zip(tool.parameters, args, strict=False))
    for name, value in named.items():
        if own.get(name, name) in found:
            raise TypeError(f"{tool.name}() is given {name} twice")
        found[own.get(name, name)] = value
    return found
