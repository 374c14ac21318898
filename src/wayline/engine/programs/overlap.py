"""Tell which of a program's expressions can have their calls made side by side."""

import ast
from collections.abc import Iterable, Iterator

from wayline.engine.programs.language import imported_names
from wayline.state.programs.text import Names, bound_names, dotted, loaded_names, names_bound_by, walk

_MUTATING = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "setdefault", "popitem"),
    *("add", "discard", "subtract", "appendleft", "popleft", "extendleft", "rotate", "insort", "shuffle"),
    *("write", "writerow", "writerows", "writeheader", "read", "readline", "seek", "move_to_end"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}
_STATEFUL = {"next", "print", "setattr", "iter"}
_STATEFUL_MODULES = {"random", "heapq", "bisect"}
_CHANGED_BY_USE = {"Random", "defaultdict", "reader", "DictReader", "finditer", "groupby"}
_LAZY = {"map", "filter", "zip", "enumerate", "reversed", "iter", "count", "cycle", "chain", "islice", "partial"}
_AS_GENERATOR = "Write the calls inside it, as in parallel(work(item) for item in items)."
_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant, ast.JoinedStr)


class Effects:
    """Tells which expressions can overlap. What it cannot see through counts as an effect, and runs in order."""

    def __init__(self, body: list[ast.stmt], names: Names) -> None:
        self.names = names
        bindings = [name for node in walk(body) for name in names_bound_by(node)]
        defined = [node for node in walk(body) if isinstance(node, ast.FunctionDef) and not node.decorator_list]
        self._functions = {node.name: node for node in defined if bindings.count(node.name) == 1}
        self._assigned: dict[str, list[ast.expr]] = {}
        for node in (node for node in walk(body) if isinstance(node, ast.Assign)):
            self._assigned.setdefault(dotted(node.targets[0]) or "", []).append(node.value)
        self._imported = imported_names(body)
        acting = {name for name, full in self._imported.items() if full.partition(".")[0] in _STATEFUL_MODULES}
        self._opaque = _opaque_names(body) | _STATEFUL | acting
        self._changed_by_use = _changed_by_use(body)
        classes = [node for node in walk(body) if isinstance(node, ast.ClassDef)]
        self._classes = {node.name for node in classes}
        self._has_methods = any(isinstance(node, ast.FunctionDef | ast.Lambda) for node in walk(classes))

    def can_overlap(self, nodes: list[ast.expr], *, writes_too: bool) -> bool:
        """Whether the expressions make calls, and do nothing else that could be noticed."""
        reached = self._reached(nodes)
        if self._has_methods or any(any(self._effects_in(node)) for node in reached):
            return False
        effects = self.names.effects_in(reached) - {"groups"}
        makes_calls = bool(self.names.tools_in(reached) or effects)
        return makes_calls and "ends" not in effects and (writes_too or not self.names.keeps_order(reached))

    def can_overlap_items(self, node: ast.ListComp, *, writes_too: bool) -> bool:
        """Whether the same holds of the work on a comprehension's items."""
        is_lazy = self.may_act_lazily(node.generators[0].iter)
        return not is_lazy and self.can_overlap(work_on_item(node), writes_too=writes_too)

    def may_wait(self, nodes: list[ast.expr]) -> bool:
        return "waits" in self.names.effects_in(self._reached(nodes))

    def why_waits_take_turns(self, call: ast.Call) -> str:
        """Say why the branches of a call of `parallel` would wait one after another, if they would."""
        given = branches_of(call)
        if isinstance(given, ast.ListComp):
            branches, overlaps = work_on_item(given), self.can_overlap_items(given, writes_too=True)
        elif len(given) > 1 and not any(isinstance(each, ast.Starred) for each in given):
            branches, overlaps = given, self.can_overlap(given, writes_too=True)
        else:
            sources = [*given, *(value for name in loaded_names(given) for value in self._assigned.get(name, ()))]
            are_many = (each for each in sources if self.may_act_lazily(each) or not isinstance(each, ast.Call))
            return _AS_GENERATOR if self.may_wait(list(are_many)) else ""
        if overlaps or not self.may_wait(branches):
            return ""
        if effect := next((node for root in self._reached(branches) for node in self._effects_in(root)), None):
            return f"Line {getattr(effect, 'lineno', call.lineno)} does more than make calls and work out a result."
        return "The program has a class with methods, or the branches use replan() or items that are made lazily."

    def may_act_lazily(self, source: ast.expr) -> bool:
        """Whether taking the next item from `source` could do something."""
        is_lazy = isinstance(source, ast.GeneratorExp) or any(
            (dotted(n.func) or "").rpartition(".")[2] in ("map", "filter", "groupby")
            for n in ast.walk(source)
            if isinstance(n, ast.Call)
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

    def _effects_in(self, root: ast.AST) -> Iterator[ast.AST]:
        own = self._fresh_locals(root) if isinstance(root, ast.FunctionDef) else set()
        return (node for node in ast.walk(root) if self._has_effect(node, own, isinstance(root, ast.FunctionDef)))

    def _has_effect(self, node: ast.AST, own: set[str], is_function: bool) -> bool:
        match node:
            case ast.Global() | ast.Nonlocal() | ast.Delete() | ast.Try(finalbody=[_, *_]):
                return True
            case ast.NamedExpr():
                return not is_function
            case ast.Name(id=name):
                return name in self._opaque or name in self._changed_by_use
            case ast.AugAssign(target=ast.Name(id=name)):
                return name not in own
            case ast.Subscript(value=value, ctx=ast.Store()) | ast.Attribute(value=value, ctx=ast.Store()):
                return dotted(value) not in own
            case ast.Attribute(value=value, attr=name) if name in _MUTATING and not self.names.tool(node):
                return dotted(value) not in own
            case ast.Call(func=ast.Name(id=name) as callee) if not self.names.tool(callee):
                return name in self.names.variables - self._functions.keys() - self._imported.keys() - self._classes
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


def branches_of(call: ast.Call) -> ast.ListComp | list[ast.expr]:
    """Return what a call of `parallel` is given: a comprehension, or else expressions."""
    match call.args:
        case [ast.GeneratorExp() | ast.ListComp() as each] | [
            ast.Starred(value=ast.GeneratorExp() | ast.ListComp() as each)
        ]:
            return ast.ListComp(each.elt, each.generators)
        case [ast.List(elts=items)]:
            return items
    return call.args


def work_on_item(node: ast.ListComp) -> list[ast.expr]:
    """Return the parts of a comprehension that are evaluated for each item."""
    first, *rest = node.generators
    return [node.elt, *first.ifs, *(part for each in rest for part in (each.iter, *each.ifs))]


def _opaque_names(body: list[ast.stmt]) -> set[str]:
    """Return the variables that may hold a lambda or an iterator, which can act when it is merely used."""
    found: set[str] = set()
    for node in walk(body):
        if isinstance(node, ast.Assign | ast.AnnAssign) and _is_lazy(node.value):
            found |= bound_names(node.targets if isinstance(node, ast.Assign) else [node.target])
    return found


def _changed_by_use(body: list[ast.stmt]) -> set[str]:
    """Return the variables that may hold an object which is changed by being read, as a `defaultdict` is."""
    found: set[str] = set()
    for node in walk(body):
        match node:
            case (
                ast.Assign(targets=[target], value=ast.Call(func=callee))
                | ast.AnnAssign(target=target, value=ast.Call(func=callee))
                | ast.For(target=target, iter=ast.Call(func=callee))
                | ast.comprehension(target=target, iter=ast.Call(func=callee))
            ):
                name, is_loop = getattr(callee, "attr", None) or dotted(callee), hasattr(node, "iter")
                if name == "groupby" if is_loop else name in _CHANGED_BY_USE:
                    found |= bound_names([target])
    return found


def _is_lazy(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        callee = dotted(value.func) or ""
        return callee in _LAZY or callee.startswith("itertools.")
    return isinstance(value, ast.Lambda | ast.GeneratorExp)
