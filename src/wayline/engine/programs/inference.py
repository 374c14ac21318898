"""Work out the types of a program's expressions from its tools' return types. In doubt, a type is unknown."""

import ast
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType

from wayline.engine.tools.tool import Toolbox
from wayline.engine.tools.value_types import TEXT_IN_JSON, UNKNOWN, ValueType, field_of, of_schema
from wayline.state.programs.text import Names, dotted, names_bound_by, walk

Variables = dict[str, ValueType]
"""What is known of them at one place."""
TEXT = ValueType(str)
WRITTEN_FLOAT = ValueType(float, text="written")
"""Surely a float. A tool that is annotated with `float` may give an int."""
_CHANGING = ("update", "setdefault", "append", "extend", "insert", "add")
_BLOCKS = (ast.For, ast.While, ast.If, ast.Try, ast.ExceptHandler, ast.Match, ast.match_case, ast.ClassDef)


class Inference:
    """The types in one program. For an optional value, that is the type that it has when it is there."""

    def __init__(self, body: list[ast.stmt], names: Names, tools: Toolbox, inputs: Mapping[str, str]) -> None:
        """`inputs` has the program's inputs, each with its annotation as it is written."""
        self._names, self._tools, nodes = names, tools, list(walk(body))
        own_scope = {each for node in nodes for each in walk(_own_variables(node))}
        self._bindings = Counter(name for node in nodes if node not in own_scope for name in names_bound_by(node))
        self._bindings.update(inputs.keys())
        self._unsteady = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        self._unsteady |= {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}
        changed = [value for node in nodes if (value := _changed_by(node))]
        self._changed = set(map(dotted, changed))
        self.stored = {key for node in nodes for key in _stored_by(node)}
        """The keys and attributes that the program sets or removes anywhere. They may hold anything."""
        self._types: dict[ast.AST, ValueType] = {}
        self._visit(body, {name: _of_input(text) for name, text in inputs.items() if name not in self._unsteady})
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.changes_a_result = any(self[each] != UNKNOWN or dotted(each) in parameters for each in changed)
        """Whether a result may get fields or items that its type does not have, so that no type can be trusted."""

    def __getitem__(self, node: ast.AST) -> ValueType:
        return self._types.get(node, UNKNOWN)

    def builtin(self, callee: ast.expr) -> str | None:
        """Return the name that is called, unless the program or a tool has taken it."""
        return None if dotted(callee) in self._names.variables or self._names.tool(callee) else dotted(callee)

    def _visit(self, nodes: Sequence[ast.AST], variables: Variables) -> None:
        """Note the types in these nodes, and leave in `variables` what is known after them."""
        for node in nodes:
            match node:
                case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                    inner = dict(variables)
                    for each in node.generators:
                        self._visit([each.iter], inner)
                        self._bind(each.target, item_of(self[each.iter]), inner)
                        self._visit(each.ifs, inner)
                    self._visit([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt], inner)
                case (
                    ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self._visit([value], variables)
                    self._bind(target, self[value], variables)
                case ast.FunctionDef():
                    self._visit(node.body, self._inside(node, variables))
                case ast.Lambda():
                    self._visit([node.body], self._inside(node, variables))
                case _ if isinstance(node, _BLOCKS):
                    self._visit_blocks(node, variables)
                case _:
                    self._visit(list(ast.iter_child_nodes(node)), variables)
                    self._visit_sort_key(node, variables)
            if isinstance(node, ast.expr):
                self._types[node] = self._type_of(node, variables)
            for name in names_bound_by(node):
                variables.pop(name, None)

    def _visit_blocks(self, node: ast.AST, variables: Variables) -> None:
        """Visit a statement with blocks, any of which may run or not, and a loop's many times."""
        rebound = [name for inner in ast.walk(node) for name in names_bound_by(inner) if self._bindings[name] > 1]
        first = {ast.For: "iter", ast.If: "test", ast.Match: "subject"}.get(type(node))
        self._visit([getattr(node, first)] if first else [], variables)
        for name, part in [*ast.iter_fields(node), ("end", None)]:
            for each in rebound:
                variables.pop(each, None)
            if isinstance(node, ast.For) and name == "body":
                self._bind(node.target, item_of(self[node.iter]), variables)
            if name not in (first, "target") and isinstance(part, list | ast.AST):
                self._visit(part if isinstance(part, list) else [part], variables)

    def _visit_sort_key(self, node: ast.AST, variables: Variables) -> None:
        match node:
            case (
                ast.Call(func=ast.Name(id="sorted" | "min" | "max"), args=[source], keywords=keywords)
                | ast.Call(func=ast.Attribute(value=source, attr="sort"), keywords=keywords)
            ):
                for key in (each.value for each in keywords if isinstance(each.value, ast.Lambda)):
                    given = {each.arg: item_of(self[source]) for each in key.args.args[:1]}
                    self._visit([key.body], self._inside(key, variables) | given)

    def _inside(self, function: ast.FunctionDef | ast.Lambda, variables: Variables) -> Variables:
        """Return what holds whenever a function is called: the types of outer variables that are bound only once."""
        own = {name for node in ast.walk(function.args) for name in names_bound_by(node)}
        return {name: known for name, known in variables.items() if self._bindings[name] <= 1 and name not in own}

    def _bind(self, target: ast.expr, own: ValueType, variables: Variables) -> None:
        if isinstance(target, ast.Name):
            may_change = target.id in self._unsteady or (target.id in self._changed and not own.fields)
            variables[target.id] = UNKNOWN if may_change else own
        elif isinstance(target, ast.Tuple | ast.List):
            self._types[target] = own
            fits = own.is_fixed and len(own.parts) == len(target.elts)
            for place, part in enumerate(target.elts):
                self._bind(part, present(own.parts[place]) if fits else item_of(own), variables)
        else:
            self._visit([target], variables)

    def _type_of(self, node: ast.expr, variables: Variables) -> ValueType:
        match node:
            case ast.Name(id=name):
                return variables.get(name, UNKNOWN)
            case ast.Constant(value=""):  # it stands for no value, of any type
                return UNKNOWN
            case ast.Constant(value=str()) | ast.JoinedStr():
                return TEXT
            case ast.Constant(value=float()):
                return WRITTEN_FLOAT
            case ast.Constant(value=int()):
                return ValueType(int)
            case ast.UnaryOp(op=ast.USub(), operand=value):
                return self[value]
            case ast.BinOp(left=left, op=op, right=right):
                return _of_arithmetic(self[left], op, self[right])
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) if self._are_texts(items):
                return ValueType(list, (TEXT,))
            case ast.Dict(keys=keys) if self._are_texts(keys):
                return ValueType(dict, (TEXT, UNKNOWN))
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                best = self[node.generators[0].iter].only_best if len(node.generators) == 1 else None
                return ValueType(set if isinstance(node, ast.SetComp) else list, (self[node.elt],), only_best=best)
            case ast.Call(func=callee) if tool := self._names.tool(callee):
                own = self._tools[tool.name]
                return present(of_schema(own.returns) if self._tools.gives_json else own.result_type)
            case ast.Call(func=ast.Attribute(value=value, attr=name)):
                return self._of_method(self[value], name, node)
            case ast.Call():
                return self._of_builtin(node)
            case ast.Attribute(value=value, attr=name):
                return TEXT if self[value].is_a(Enum) and name == "name" else self._of_field(self[value], name)
            case ast.Subscript(value=value, slice=key):
                return self._of_item(self[value], key)
        return UNKNOWN

    def _are_texts(self, items: Sequence[ast.expr | None]) -> bool:
        return bool(items) and all(item and self[item].is_a(str) for item in items)

    def _of_item(self, owner: ValueType, key: ast.expr) -> ValueType:
        match key:
            case ast.Slice():
                return UNKNOWN if owner.is_fixed else replace(owner, only_best=None)
            case ast.Constant(value=known) if known in self.stored:
                return UNKNOWN
            case ast.Constant(value=str(name)) if owner.fields:
                return self._of_field(owner, name)
            case ast.Constant(value=int(place)) if owner.is_fixed and place < len(owner.parts):
                return present(owner.parts[place])
        return _value_of(owner) if owner.is_a(dict) else item_of(owner)

    def _of_field(self, owner: ValueType, name: str) -> ValueType:
        found = field_of(owner, name)
        return present(found.type) if found and name not in self.stored else UNKNOWN

    def _of_builtin(self, call: ast.Call) -> ValueType:
        name = "list" if self._names.effect(call.func) == "groups" else self.builtin(call.func)
        match name, [self[arg] for arg in call.args]:
            case "str", _:
                return TEXT
            case "sorted" | "list" | "reversed" | "set", [source]:
                return ValueType(set if name == "set" else list, (item_of(source),), only_best=source.only_best)
            case "min" | "max" | "next", [source] if not any(each.arg == "default" for each in call.keywords):
                return item_of(source)
            case "sum", [source, *_] if item_of(source).is_a(Decimal):
                return item_of(source)
            case "round", [number, _] if number.is_a(Decimal):
                return number
            case "zip", sources:
                return _list_of_tuples(*map(item_of, sources))
            case "enumerate", [source, *_]:
                return _list_of_tuples(UNKNOWN, item_of(source))
        return UNKNOWN

    def _of_method(self, owner: ValueType, name: str, call: ast.Call) -> ValueType:
        match name, call.args:
            case "get", [key]:
                return self._of_item(owner, key)
            case "get", [ast.Constant(value=str(key)), _] if (found := field_of(owner, key)) and found.is_required:
                return self._of_field(owner, key)
            case "keys" | "values", [] if owner.is_a(dict):
                return ValueType(list, (item_of(owner) if name == "keys" else _value_of(owner),))
            case "items", [] if owner.is_a(dict):
                return _list_of_tuples(item_of(owner), _value_of(owner))
            case "model_copy", [] if owner.is_object and not call.keywords:
                return owner
            case "date", [] if owner.is_a(datetime):
                return ValueType(date)
            case "isoformat" | "strftime", _:
                return TEXT
        return UNKNOWN


def _of_input(annotation: str) -> ValueType:
    name = annotation.removesuffix(" | None")
    kinds = (kind for kind in TEXT_IN_JSON if name in (kind.__name__, f"{kind.__module__}.{kind.__name__}"))
    return ValueType(next(kinds, None))


def _own_variables(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.comprehension):
        return [node.target]
    return [node.args] if isinstance(node, ast.Lambda) else []


def _stored_by(node: ast.AST) -> list[object]:
    match node:
        case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store() | ast.Del()):
            return [key]
        case ast.Call(func=ast.Attribute(attr="pop"), args=[ast.Constant(value=str(key)), *_]):
            return [key]
        case ast.Attribute(attr=name, ctx=ast.Store()):
            return [name]
    return []


def _changed_by(node: ast.AST) -> ast.expr | None:
    """Return the value that a node puts something into, other than under a key that is written out."""
    match node:
        case ast.Subscript(value=value, slice=key, ctx=ast.Store()) if not isinstance(key, ast.Constant):
            return value
        case ast.Call(func=ast.Name(id="setattr"), args=[value, *_]):
            return value
        case ast.Call(func=ast.Attribute(value=value, attr=method)) if method in _CHANGING:
            return value
    return None


def _of_arithmetic(left: ValueType, op: ast.operator, right: ValueType) -> ValueType:
    kinds = {left.kind, right.kind}
    if Decimal in kinds and kinds <= {Decimal, int}:
        return ValueType(Decimal)
    if WRITTEN_FLOAT in (left, right) and kinds <= {int, float}:
        return WRITTEN_FLOAT
    return ValueType(timedelta) if isinstance(op, ast.Sub) and left.is_a(date) and right.is_a(date) else UNKNOWN


def _list_of_tuples(*places: ValueType) -> ValueType:
    return ValueType(list, (ValueType(tuple, places, is_fixed=True),))


def _value_of(mapping: ValueType) -> ValueType:
    return present(mapping.parts[-1]) if mapping.parts else UNKNOWN


def present(own: ValueType) -> ValueType:
    """Return an optional type without its None."""
    options = [option for option in own.options if option.kind is not NoneType]
    return present(options[0]) if len(options) == 1 else own


def item_of(own: ValueType) -> ValueType:
    """Return the type of what a loop over the value gives."""
    return present(own.parts[0]) if own.parts and not own.is_fixed else UNKNOWN
