"""Check a whole program before any of it runs. Each problem names its line."""

import ast
import builtins
import importlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from wayline.engine.programs import language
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
    walk,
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


Schema = dict[str, Any]
Types = dict[str, Schema]
"""What is known of variables. An empty schema says nothing."""
_SCALARS = ("string", "number", "integer", "boolean")


def wrong_fields(body: list[ast.stmt], names: Names, tools: Toolbox) -> list[tuple[int, str]]:
    """Return the fields that a program reads and a return type rules out, each with its line.

    Nothing is said of a variable that is bound twice, or of a value that may have changed.
    """
    finder = _Finder(body, names, tools)
    for statement in body:
        finder.check(statement, finder.variables)
    return [] if finder.changes_a_result else list(dict.fromkeys(finder.found))


class _Finder:
    def __init__(self, body: list[ast.stmt], names: Names, tools: Toolbox) -> None:
        self.names, self.tools = names, tools
        self.variables: Types = {}
        self.found: list[tuple[int, str]] = []
        self.changes_a_result = False
        own_scope = {
            id(each) for node in walk(body) if isinstance(node, ast.comprehension) for each in ast.walk(node.target)
        }
        self._bindings = Counter(
            name for node in walk(body) if id(node) not in own_scope for name in names_bound_by(node)
        )
        stores = (
            node.slice for node in walk(body) if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        )
        self._added = {key.value for key in stores if isinstance(key, ast.Constant)}

    def check(self, node: ast.AST, types: Types) -> None:
        match node:
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                types = self._inside(node.generators, types)
            case ast.Assign(targets=[target], value=value):
                self._bind(target, self.type_of(value, types), types)
            case ast.For(target=target, iter=source):
                self._bind(target, self._item_of(source, types), types)
            case ast.Subscript(value=value, slice=key, ctx=ast.Store()) if not isinstance(key, ast.Constant):
                self.changes_a_result |= bool(self.type_of(value, types))
            case ast.Call(
                func=ast.Attribute(value=value, attr="update" | "setdefault" | "append" | "extend" | "insert")
            ):
                self.changes_a_result |= bool(self.type_of(value, types))
            case ast.Subscript(value=value, slice=ast.Constant(value=str(key)), ctx=ast.Load()):
                self._check_field(value, key, types)
            case ast.Call(func=ast.Attribute(value=value, attr="get"), args=[ast.Constant(value=str(key))]):
                self._check_field(value, key, types)
            case ast.Call(func=ast.Name(id="len"), args=[value]):
                self._check_length(value, types)
            case ast.Attribute(value=value, attr=key) if not hasattr(dict, key) and self.type_of(value, types).get(
                "properties"
            ):
                self._check_field(value, key, types)
        for child in ast.iter_child_nodes(node):
            self.check(child, types)

    def _check_field(self, value: ast.expr, key: str, types: Types) -> None:
        schema, text = self.type_of(value, types), ast.unparse(value)
        known = None if schema.get("additionalProperties") else schema.get("properties")
        if schema.get("type") in (*_SCALARS, "array"):
            what = "a list" if schema["type"] == "array" else f"one {schema['type']}"
            self.found.append((value.lineno, f"{text} is {what}, so it has no field {key!r}."))
        elif known and key not in known and key not in self._added:
            self.found.append((value.lineno, f"{text} has no field {key!r}. {choices(key, known)}"))

    def _check_length(self, value: ast.expr, types: Types) -> None:
        fields, text = self.type_of(value, types).get("properties", {}), ast.unparse(value)
        if lists := [name for name, field in fields.items() if _schema(field).get("type") == "array"]:
            problem = f"{text} is a dict, so len would count its fields. Count a list in it: len({text}[{lists[0]!r}])."
            self.found.append((value.lineno, problem))

    def _inside(self, generators: list[ast.comprehension], types: Types) -> Types:
        types = dict(types)
        for each in generators:
            self._bind(each.target, self._item_of(each.iter, types), types, is_own=True)
        return types

    def _bind(self, target: ast.expr, schema: Schema, types: Types, *, is_own: bool = False) -> None:
        if isinstance(target, ast.Name):
            types[target.id] = schema if is_own or self._bindings[target.id] == 1 else {}
            return
        if isinstance(target, ast.Tuple | ast.List) and (fields := schema.get("properties")):
            problem = f"Unpacking a dict would give its keys. Read its fields by name: {', '.join(fields)}."
            self.found.append((target.lineno, problem))
        parts = schema.get("prefixItems", [])
        for number, part in enumerate(elements := getattr(target, "elts", [])):
            self._bind(part, parts[number] if len(parts) == len(elements) else {}, types, is_own=is_own)

    def _item_of(self, source: ast.expr, types: Types) -> Schema:
        return _schema(self.type_of(source, types).get("items"))

    def type_of(self, node: ast.expr, types: Types) -> Schema:
        match node:
            case ast.Name(id=name):
                return types.get(name, {})
            case ast.Call(func=callee) if tool := self.names.tool(callee):
                return _schema(self.tools[tool.name].returns)
            case ast.Call(func=ast.Name(id="sorted" | "list" | "reversed"), args=[source]):
                return self.type_of(source, types)
            case ast.Call(func=callee, args=[source]) if self.names.effect(callee) == "groups":
                return self.type_of(source, types)
            case ast.Call(func=ast.Name(id="min" | "max" | "next"), args=[source]):
                return self._item_of(source, types)
            case ast.Call(func=ast.Name(id="zip"), args=sources):
                return {"items": {"prefixItems": [self._item_of(source, types) for source in sources]}}
            case ast.Call(func=ast.Name(id="enumerate"), args=[source, *_]):
                return {"items": {"prefixItems": [{}, self._item_of(source, types)]}}
            case ast.ListComp(elt=item, generators=generators) | ast.GeneratorExp(elt=item, generators=generators):
                inner = self.type_of(item, self._inside(generators, types))
                return {"type": "array", "items": inner} if inner else {}
            case ast.Subscript(value=value, slice=ast.Slice()):
                return self.type_of(value, types)
            case ast.Subscript(value=value, slice=ast.Constant(value=str(key))) | ast.Attribute(value=value, attr=key):
                return {} if key in self._added else _schema(self.type_of(value, types).get("properties", {}).get(key))
            case ast.Subscript(value=value):
                return self._item_of(value, types)
        return {}


def _schema(given: object) -> Schema:
    """Return a schema, or for an optional value the schema that it has when it is there."""
    if not isinstance(given, dict):
        return {}
    options = [option for option in given.get("anyOf", []) if _schema(option).get("type") != "null"]
    return _schema(options[0]) if len(options) == 1 else given
