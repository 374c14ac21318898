"""Check a whole program before any of it runs. Each problem names its line."""

import ast
import builtins
import importlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from wayline.engine.programs import language
from wayline.engine.programs.field_checks import wrong_fields
from wayline.engine.programs.language import PREFIX, imported_names
from wayline.engine.programs.verbs import VERBS
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.literals import parse_module
from wayline.state.programs.text import (
    AGAIN,
    Names,
    Program,
    ToolOutline,
    dotted,
    is_for_editors,
    named_arguments,
    names_bound_by,
    python_name,
)
from wayline.state.references import TASK
from wayline.state.values import choices, plain

_LATER = "#E1"
"""Stands for an argument whose value is not known yet."""
_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp, ast.Set, ast.SetComp, ast.Tuple)


def outline(tool: Tool) -> ToolOutline:
    return ToolOutline(tool.name, tuple(tool.parameters), tool.policy.read_only)


def outlines(tools: Toolbox) -> dict[str, ToolOutline]:
    return {name: outline(tool) for name, tool in tools.items()}


def names_of(program: Program, tools: Toolbox, given: Iterable[str] = ()) -> Names:
    return Names(program.body, [TASK, *program.inputs, *given], outlines(tools))


def problems(program: Program, tools: Toolbox, given: Iterable[str] = (), verbs: Iterable[str] = VERBS) -> list[str]:
    """Return what is wrong with a program that starts with the variables `given`, and may use the `verbs`."""
    body, names = program.body, names_of(program, tools, given)
    checker = _Checker(tools, names, set(verbs), imported_names(body))
    found = [*_misplaced(body), *checker.problems(body, 1), *wrong_fields(body, names, tools)]
    return list(dict.fromkeys(f"{program.at(line)}: {problem}" for line, problem in sorted(found)))


class _Checker:
    def __init__(self, tools: Toolbox, names: Names, verbs: set[str], imported: dict[str, str]) -> None:
        self.tools, self.names, self.verbs, self._imported = tools, names, verbs, imported
        self._callable = [python_name(name) for name in tools]

    def problems(self, nodes: Iterable[ast.AST], outer_line: int) -> Iterator[tuple[int, str]]:
        for node in nodes:
            line = getattr(node, "lineno", outer_line)
            if problem := self._problem(node):
                yield line, problem
            yield from self.problems(self._parts(node), line)

    def _parts(self, node: ast.AST) -> Iterable[ast.AST]:
        """Return the children to check: no annotation, and no name that was already understood or refused."""
        if isinstance(node, ast.Call) and (verb := VERBS.get(self.names.verb(node.func) or "")):
            given = {} if verb.check(node) else verb.written(node)
            evaluated = (value for name, value in given.items() if name not in verb.unevaluated)
            return [part for value in evaluated for part in (value if isinstance(value, tuple) else [value])]
        if isinstance(node, ast.Call) and (self.names.tool(node.func) or self._is_unknown(node.func)):
            return [*node.args, *node.keywords]
        if isinstance(node, ast.arg) or self.names.tool_as_value(node):
            return []
        skipped = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        return [child for child in ast.iter_child_nodes(node) if child not in skipped]

    def _problem(self, node: ast.AST) -> str:
        if type(node) in language.UNSUPPORTED:
            return f"{language.UNSUPPORTED[type(node)]}."
        if any(name.startswith(PREFIX) for name in (*names_bound_by(node), getattr(node, "id", ""))):
            return f"names that start with {PREFIX} are Wayline's own."
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda())
            ) if name in self._callable:
                return f"{name} is a tool, which exists already. Call it, and do not define it."
            case ast.ClassDef(bases=[_, *_]):
                return "a class cannot inherit here. Use a dict, or raise a built-in error."
            case ast.Import() | ast.ImportFrom():
                return self._of_import(node)
            case ast.GeneratorExp() if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
                return ":= cannot be used in a generator. Use a list comprehension or a for loop."
            case ast.Call():
                return self._of_call(node)
            case ast.Attribute(value=ast.Name(id=head), attr=member) if head in self._imported and not self.names.tool(
                node
            ):
                return _of_member(self._imported[head], member) if "." not in self._imported[head] else ""
            case ast.Name(id=name, ctx=ast.Load()) if self.names.verb(node) and not VERBS[name].can_be_passed:
                return f"{name} can only be called. Wrap it in a lambda."
            case ast.Name(id=name, ctx=ast.Load()) if self._is_unknown(node) and not self.names.tool_as_value(node):
                return self._unknown(name, is_called=False)
        return ""

    def _is_unknown(self, node: ast.expr) -> bool:
        head = (dotted(node) or "").partition(".")[0]
        return bool(head) and head not in self.names.variables and head not in language.BUILTINS and head not in VERBS

    def _unknown(self, name: str, *, is_called: bool) -> str:
        head = name.partition(".")[0]
        is_tool_prefix = any(tool.startswith(f"{head}.") for tool in self._callable)
        if not is_tool_prefix and (head in language.MODULES or head in language.ADDED):
            return f"{head} is not imported. Add `import {head}`."
        if head in ("open", "eval", "exec", "input", "compile", "globals", "locals", "vars", "exit", "__import__"):
            return f"{head} cannot be used, since a program reaches the world only through its tools."
        if not is_called:
            known = sorted(self.names.variables)
            return f"{name} is not defined. {choices(name, known)} A constant or a helper must be part of the program."
        if hasattr(builtins, name):
            return f"{name} is not in the sandbox. Write it another way."
        return f"there is no tool {name!r}. {choices(name, self._callable)} A helper must be part of the program."

    def _of_import(self, node: ast.Import | ast.ImportFrom) -> str:
        if is_for_editors(node) and isinstance(node, ast.ImportFrom):
            renamed = [alias for alias in node.names if alias.asname not in (None, alias.name)]
            return f"import {renamed[0].name} under its own name." if renamed else ""
        for alias in node.names:
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            if module not in language.MODULES and module not in language.ADDED:
                known = ", ".join(sorted({*language.MODULES, *language.ADDED}))
                return f"{module} cannot be imported. These can: {known}."
            if isinstance(node, ast.ImportFrom) and (problem := _of_member(module, alias.name)):
                return problem
        return ""

    def _of_call(self, node: ast.Call) -> str:
        if tool := self.names.tool(node.func):
            return _of_arguments(node, self.tools[tool.name])
        if verb := self.names.verb(node.func):
            return VERBS[verb].check(node) if verb in self.verbs else f"{verb}() cannot be used under this strategy."
        if self._is_unknown(node.func):
            return self._unknown(dotted(node.func) or "", is_called=True)
        if isinstance(node.func, ast.Attribute) and node.func.attr in language.MISSING_METHODS:
            return f".{node.func.attr}() is not in the sandbox. Write it another way."
        return ""


def _of_member(module: str, member: str) -> str:
    """Say why a module's member cannot be used. Only modules of our own list are imported, and nothing is called."""
    if member in language.ADDED.get(module, ()):
        return ""
    if module not in language.MODULES:
        return f"{module}.{member} is not in the sandbox. {choices(member, sorted(language.ADDED.get(module, ())))}"
    is_there = member not in language.MISSING.get(module, ()) and hasattr(importlib.import_module(module), member)
    return "" if is_there else f"{module}.{member} is not in the sandbox. Write it another way."


def _of_arguments(node: ast.Call, tool: Tool) -> str:
    if any(isinstance(arg, ast.Starred) for arg in node.args) or any(each.arg is None for each in node.keywords):
        return ""
    named: dict[str, object] = {
        str(each.arg): each.value for each in node.keywords if each.arg != AGAIN or AGAIN in tool.parameters
    }
    try:
        given = named_arguments(outline(tool), list(node.args), named)
    except TypeError as error:
        return f"{error}. It is {tool.signature}"
    for name, value in given.items():
        if isinstance(value, _COLLECTIONS) and tool.takes_text(name):
            return f"{name} of {tool.name} takes one text, and is given a list or a dict."
    values = {name: _literal(value) for name, value in given.items()}
    return tool.problems(tool.bind(values), ())


def _literal(node: object) -> object:
    try:
        return plain(ast.literal_eval(node)) if isinstance(node, ast.expr) else _LATER
    except (ValueError, TypeError):
        return _LATER


def _misplaced(body: list[ast.stmt]) -> Iterator[tuple[int, str]]:
    """Yield what Python's parser lets through, and its compiler does not. The result is thrown away, and never run."""
    module: Any = parse_module("def plan(): pass")
    module.body[0].body += [each for each in body if not is_for_editors(each)]
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(module, "plan", "exec", dont_inherit=True)
    except SyntaxError as error:
        if "nonlocal" not in error.msg and "await" not in error.msg:  # inputs are not declared here
            yield error.lineno or 1, f"this is not valid Python: {error.msg}."
