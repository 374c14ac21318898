"""Rewrite a program so that a table's rows are made only where it reads them.

In the sandbox a table is a list that is empty until it is read. So each expression that could give such a list, or a
value with one inside, goes through the prelude before it is used. Only the uses that are listed here, such as being
a tool's argument, leave a table unread. Any other gets all its rows.
"""

import ast
import copy
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, Literal, TypeVar

from wayline.engine.programs.language import ITEM, PREFIX, Imports, function, helper
from wayline.state.programs.text import bound_names, dotted, loaded_names, names_bound_by, walk

Use = Literal["read_whole", "opened", "put_inside", "tested", "told", "passed"]
"""What is done with a value. All but the last are the names of the prelude's functions for it."""
Node = TypeVar("Node", bound=ast.AST)
_NOT_EVALUATED = ("annotation", "returns", "pattern", "decorator_list")


def note_reads(module: ast.Module, program: list[ast.stmt], given: Iterable[str], models: Container[object]) -> None:
    """Rewrite statements whose calls go to the host already.

    `program` is the whole program as it was written, and `models` names the verbs and agents that hand text to a model.
    """
    _Reads(program, given, models).inside(module)


class _Reads:
    def __init__(self, program: list[ast.stmt], given: Iterable[str], models: Container[object]) -> None:
        self._models, self._told = models, set[int]()
        """The parts of f-strings that go straight to a model. A table is its name there, which the host fills in."""
        nodes = list(walk(program))
        self._bound = Counter(name for node in nodes for name in names_bound_by(node))
        classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
        self._variables = {ITEM, *self._bound, *given} - Imports(program).names.keys() - classes
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        as_values = {node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called}
        defined = (node.name for node in nodes if isinstance(node, ast.FunctionDef) and not node.decorator_list)
        self._functions = {name for name in defined if self._bound[name] == 1} - as_values
        """The functions that only the program's own calls reach. They may take and return unread tables."""
        self._has_classes = bool(classes)
        """If so, an object could hide an unread table from the prelude."""
        self._functions = set() if classes else self._functions
        self._callbacks = {n.name: n for n in nodes if isinstance(n, ast.FunctionDef) and n.name in as_values}
        self._returns: Use = "read_whole"

    def inside(self, node: Node, **uses: Use) -> Node:
        """Rewrite a node's parts. An expression among them is read whole, unless `uses` names its field."""
        for field, part in ast.iter_fields(node):
            if field not in _NOT_EVALUATED:
                setattr(node, field, self._part(part, uses.get(field, "read_whole")))
        return node

    def _part(self, part: Any, use: Use) -> Any:
        if isinstance(part, list):
            return [each for item in part for each in (*self._before(item), self._part(item, use))]
        if isinstance(part, ast.expr):
            return self._expression(part, use)
        return self._statement(part) if isinstance(part, ast.AST) else part

    def _before(self, node: Any) -> list[ast.stmt]:
        """Return a statement that reads the variable of `table += rows`, which the tree has only as a target."""
        if not (isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)):
            return []
        return [ast.copy_location(ast.Expr(self._expression(ast.Name(node.target.id, ast.Load()), "opened")), node)]

    def _statement(self, node: ast.AST) -> Any:
        match node:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                return self.inside(node, value=self._assigned_to(target))
            case ast.For(target=ast.Name()) | ast.comprehension(target=ast.Name()):
                return self.inside(node, iter="opened")
            case ast.AugAssign(target=ast.Subscript() as target):
                self.inside(target)
                node.value = self._expression(node.value, "read_whole")
                return node
            case ast.ClassDef():  # its other statements are fields, which are read again as they are written
                node.body = [self._statement(n) if isinstance(n, ast.FunctionDef) else n for n in node.body]
                return node
            case ast.Expr():
                return self.inside(node, value="passed")
            case ast.Return():
                return self.inside(node, value=self._returns)
            case ast.FunctionDef(name=name):
                outer, self._returns = self._returns, "passed" if name in self._functions else "read_whole"
                self.inside(node)
                self._returns = outer
                return node
            case ast.If() | ast.While():
                return self.inside(node, test="tested")
        return self.inside(node)

    def _assigned_to(self, target: ast.expr) -> Use:
        match target:
            case ast.Name() if not self._has_classes:
                return "passed"
            case ast.Tuple(elts=parts) if all(isinstance(part, ast.Name) for part in parts) and not self._has_classes:
                return "opened"
            case ast.Subscript(slice=key) if not isinstance(key, ast.Slice) and not self._has_classes:
                return "put_inside"
        return "read_whole"

    def _expression(self, node: ast.expr, use: Use) -> ast.expr:
        of_parts: Use = "passed" if use in ("opened", "tested") else "read_whole" if use == "told" else use
        match node:
            case ast.Lambda():
                return self._callback(self.inside(node), node)
            case ast.Name(id=name, ctx=ast.Load()) if name in self._callbacks:
                return self._callback(node, self._callbacks[name])
            case ast.Name(id=name, ctx=ast.Load()) if name in self._variables and use != "passed":
                return helper(use, node) if use == "told" else _if_unread(helper(use, node), copy.copy(node))
            case ast.Subscript(ctx=ast.Load(), slice=key) if not isinstance(key, ast.Tuple):
                return self._subscript(node, use)
            case ast.Subscript(ctx=ast.Store()):
                return self.inside(node, value="opened")
            case ast.List(ctx=ast.Load()) | ast.Tuple(ctx=ast.Load()) | ast.ListComp():
                return self.inside(node, elts=of_parts, elt=of_parts)
            case ast.Dict():
                return self.inside(node, values=of_parts if all(node.keys) else "read_whole")
            case ast.DictComp():
                return self.inside(node, value=of_parts)
            case ast.IfExp():
                return self.inside(node, test="tested", body=use, orelse=use)
            case ast.BoolOp() if use == "tested":
                return self.inside(node, values=use)
            case ast.UnaryOp(op=ast.Not()):
                return self.inside(node, operand="tested")
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return self.inside(node, left="passed", comparators="passed")
            case ast.FormattedValue(conversion=-1, format_spec=None) if id(node) in self._told:
                return self.inside(node, value="told")
            case ast.Call():
                return self._call(node, use)
        return self.inside(node)

    def _callback(self, node: ast.expr, body: ast.AST) -> ast.expr:
        """Have a function's outer variables read beforehand. The standard library cannot wait for rows."""
        outer = sorted((loaded_names([body]) & self._variables) - bound_names([body]))
        getters = ast.List([function([], ast.Name(name, ast.Load())) for name in outer], ast.Load())
        return helper("after_reading", _if_unread(getters, ast.List([], ast.Load())), node) if outer else node

    def _subscript(self, node: ast.Subscript, use: Use) -> ast.expr:
        """Rewrite `value[key]`. Where that is only names and constants, it stays as it is until there is a table."""
        as_it_is = copy.deepcopy(node) if not any(isinstance(part, ast.Call) for part in ast.walk(node)) else None
        key = self._expression(node.slice, "read_whole")
        if isinstance(key, ast.Slice):
            key = helper("slice", *(part or ast.Constant(None) for part in (key.lower, key.upper, key.step)))
        found = _used(helper("indexed", self._expression(node.value, "passed"), key), use)
        return _if_unread(found, as_it_is) if as_it_is and use != "told" else found

    def _call(self, node: ast.Call, use: Use) -> ast.expr:
        name = dotted(node.func) or ""
        own = name.removeprefix(PREFIX) if name.startswith(PREFIX) else None
        if own == "call":
            if getattr(node.args[1], "value", None) in self._models:
                self._told |= {id(part) for text in _texts_given(node) for part in text.values}
            return _used(self.inside(node, args="passed"), use)
        if own in ("end", "drained") or name in self._functions:
            node.args = self._part(node.args, "passed")
            for keyword in node.keywords:
                self.inside(keyword, value="passed" if keyword.arg else "read_whole")
            return _used(node, use)
        if own in ("together", "for_each"):
            *items, last, has_waits = node.args
            node.args = [*self._part(items, "opened"), last, has_waits]
            for step in getattr(last, "elts", [last]):
                self.inside(step, body="passed")
            return _used(node, use)
        if name == "len" and name not in self._variables and len(node.args) == 1 and not node.keywords:
            return helper("length", self._expression(node.args[0], "passed"))
        if isinstance(node.func, ast.Attribute) and node.func.attr == "append" and not self._has_classes:
            self.inside(node.func, value="opened")
            node.args, node.keywords = self._part(node.args, "put_inside"), self._part(node.keywords, "read_whole")
            return node
        return self.inside(node)


def _texts_given(call: ast.Call) -> list[ast.JoinedStr]:
    """Return the f-strings among the arguments of a call that goes to the host."""
    return [text for given in call.args for text in ast.iter_child_nodes(given) if isinstance(text, ast.JoinedStr)]


def _used(value: ast.expr, use: Use) -> ast.expr:
    return value if use == "passed" else helper(use, value)


def _if_unread(careful: ast.expr, quick: ast.expr) -> ast.expr:
    """Return an expression that costs next to nothing more while the program has no unread table."""
    return ast.IfExp(ast.Name(f"{PREFIX}unread", ast.Load()), careful, quick)
