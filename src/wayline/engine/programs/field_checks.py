"""Check what a program does with its tools' results against the tools' return types."""

import ast
from collections import Counter
from typing import Any

from wayline.engine.tools.tool import Toolbox
from wayline.state.programs.text import Names, names_bound_by, walk
from wayline.state.values import choices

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
