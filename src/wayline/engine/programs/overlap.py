"""What a program does with its calls: which can be made side by side, and whose results it ignores."""

import ast
from collections.abc import Iterable

from wayline.engine.programs.compatibility import imported_names
from wayline.state.programs.text import Names, bound_names, dotted, loaded_names, names_bound_by, walk

_MUTATING = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault", "popitem"),
    *("add", "discard", "subtract", "appendleft", "popleft", "extendleft", "rotate", "insort", "shuffle"),
}
_STATEFUL = {"next", "print", "setattr", "iter"}
_LAZY = {"map", "filter", "zip", "enumerate", "reversed", "iter", "count", "cycle", "chain", "islice", "partial"}
_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant, ast.JoinedStr)


class Effects:
    """Tells which expressions can overlap. What it cannot see through counts as an effect, and runs in order."""

    def __init__(self, body: list[ast.stmt], names: Names) -> None:
        self.names = names
        bindings = [name for node in walk(body) for name in names_bound_by(node)]
        defined = [node for node in walk(body) if isinstance(node, ast.FunctionDef) and not node.decorator_list]
        self.defined = {node.name for node in defined}
        self._functions = {node.name: node for node in defined if bindings.count(node.name) == 1}
        self._imported = imported_names(body)
        of_random = {name for name, full in self._imported.items() if full.startswith("random")}
        self._opaque = _opaque_names(body) | _STATEFUL | of_random
        self._has_classes = any(isinstance(node, ast.ClassDef) for node in walk(body))

    def can_overlap(self, nodes: list[ast.expr], *, writes_too: bool) -> bool:
        """Whether the expressions make calls, and do nothing else that could be noticed."""
        reached = self._reached(nodes)
        if self._has_classes or not all(self._is_pure(node) for node in reached):
            return False
        effects = self.names.effects_in(reached) - {"groups"}
        makes_calls = bool(self.names.tools_in(reached) or effects)
        return makes_calls and effects <= {"reads", "writes"} and (writes_too or not self.names.may_write(reached))

    def may_act_lazily(self, source: ast.expr) -> bool:
        """Whether taking the next item from `source` could do something."""
        is_lazy = isinstance(source, ast.GeneratorExp) or any(
            dotted(n.func) in ("map", "filter") for n in ast.walk(source) if isinstance(n, ast.Call)
        )
        return is_lazy or bool(loaded_names([source]) & self._opaque)

    def names_used(self, node: ast.expr) -> set[str]:
        return {inner.id for inner in walk(self._reached([node])) if isinstance(inner, ast.Name)}

    def _reached(self, nodes: Iterable[ast.AST]) -> list[ast.AST]:
        """Return the nodes, and the program's functions that they use, at any depth."""
        reached, seen = list(nodes), set[str]()
        for node in reached:
            for name in {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} - seen:
                seen.add(name)
                if name in self._functions:
                    reached.append(self._functions[name])
        return reached

    def _is_pure(self, root: ast.AST) -> bool:
        own = self._fresh_locals(root) if isinstance(root, ast.FunctionDef) else set()
        return not any(self._has_effect(node, own, isinstance(root, ast.FunctionDef)) for node in ast.walk(root))

    def _has_effect(self, node: ast.AST, own: set[str], is_function: bool) -> bool:
        match node:
            case ast.Global() | ast.Nonlocal() | ast.Delete() | ast.Try(finalbody=[_, *_]):
                return True
            case ast.NamedExpr():
                return not is_function
            case ast.Name(id=name):
                return name in self._opaque
            case ast.AugAssign(target=ast.Name(id=name)):
                return name not in own
            case ast.Subscript(value=value, ctx=ast.Store()) | ast.Attribute(value=value, ctx=ast.Store()):
                return dotted(value) not in own
            case ast.Attribute(value=value, attr=name) if name in _MUTATING and not self.names.tool(node):
                return dotted(value) not in own
            case ast.Call(func=ast.Name(id=name) as callee) if not self.names.tool(callee):
                return name in self.names.variables and name not in self._functions and name not in self._imported
            case ast.Call(func=callee):
                return not isinstance(callee, ast.Name | ast.Attribute)
        return False

    def _fresh_locals(self, function: ast.FunctionDef) -> set[str]:
        """Return the variables that only ever hold what the function made itself."""
        fresh = [
            target
            for node in ast.walk(function)
            if isinstance(node, ast.AugAssign) or (isinstance(node, ast.Assign) and self._is_fresh(node.value))
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        ]
        others = {name for node in ast.walk(function) if node not in fresh for name in names_bound_by(node)}
        return {target.id for target in fresh} - others

    def _is_fresh(self, value: ast.expr) -> bool:
        return isinstance(value, _FRESH) or (isinstance(value, ast.Call) and self.names.tool(value.func) is not None)


def _opaque_names(body: list[ast.stmt]) -> set[str]:
    """Return the variables that may hold a lambda or an iterator, which can act when it is merely used."""
    found: set[str] = set()
    for node in walk(body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and _is_lazy(node.value):
            found |= bound_names(node.targets if isinstance(node, ast.Assign) else [node.target])
    return found


def _is_lazy(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        callee = dotted(value.func) or ""
        return callee in _LAZY or callee.startswith("itertools.")
    return isinstance(value, ast.Lambda | ast.GeneratorExp)


def ignored_calls(body: list[ast.stmt], names: Names) -> Iterable[ast.AST]:
    """Return the calls whose result nothing looks at."""
    used = {*loaded_names(body), "answer"}
    for node in walk(body):
        if isinstance(node, ast.Expr) or (
            isinstance(node, ast.Assign)
            and not {each.id for each in walk(node.targets) if isinstance(each, ast.Name)} & used
        ):
            yield from _results(node.value, names)


def _results(value: ast.expr, names: Names) -> Iterable[ast.AST]:
    """Return the calls whose results make up a value."""
    match value:
        case ast.Call(func=callee, args=parts) if dotted(callee) == "list" or names.effect(callee) == "groups":
            yield from _results(ast.List(parts), names)
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            yield from (call for part in parts for call in _results(part, names))
        case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part) | ast.Starred(value=part):
            yield from _results(part, names)
        case ast.IfExp(body=one, orelse=other) | ast.BoolOp(values=[one, *_, other]):
            yield from (*_results(one, names), *_results(other, names))
        case ast.Call():
            yield value
