"""Rewrite a program's statements for the sandbox, so that its calls go to the host, side by side where they can."""

import ast
import copy
import functools
from collections.abc import Iterable
from typing import cast

from wayline.engine.programs.annotations import Annotations
from wayline.engine.programs.language import ITEM, PREFIX, Imports, function, helper
from wayline.engine.programs.mending import Mending, made_hideable
from wayline.engine.programs.overlap import Effects, branches_of, work_on_item
from wayline.engine.programs.reading import note_reads
from wayline.engine.programs.verbs import VERBS, Verb
from wayline.state.literals import parse_expression, parse_module
from wayline.state.programs.text import (
    Names,
    ToolOutline,
    bound_names,
    dotted,
    is_for_editors,
    loaded_names,
    read_program,
    walk,
)
from wayline.state.references import TASK

_DECLARATIONS = (ast.FunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom)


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


Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_TAKE_ALL = {"list", "tuple", "set", "frozenset", "dict", "sum", "sorted", "min", "max", "Counter", "deque"}
_METHODS_TAKE_ALL = {"join", "extend", "update", "union", "Counter", "deque", "mean", "median", "fsum", "prod"}


@functools.lru_cache(maxsize=256)
def rewritten(
    text: str,
    statements: tuple[int, ...],
    given: frozenset[str],
    outside: frozenset[str],
    tools: tuple[ToolOutline, ...],
    agents: frozenset[str],
) -> tuple[str, dict[int, int]]:
    """Return some of a program's statements as the sandbox's source, and the program's line for each of its lines."""
    program, (start, end) = read_program(text), statements
    names = Names(program.body, [TASK, *program.inputs, *given], {tool.name: tool for tool in tools})
    body = copy.deepcopy(program.body)
    own = _Calls(body, names).block([statement for statement in body[start:end] if not is_for_editors(statement)])
    module = ast.Module(own or [ast.Pass()], [])
    note_reads(module, program.body, given, {":llm", ":react", *agents})
    Mending(program.body, outside).visit(module)
    if any(isinstance(node, ast.Try | ast.With) for node in walk(program.body)):
        _note_errors(module)
    module.body[:0] = made_hideable(program.body)
    source = ast.unparse(ast.fix_missing_locations(module))
    pairs = zip(_statements(parse_module(source)), _statements(module), strict=True)
    return source, {new.lineno: old.lineno for new, old in pairs}


def _note_errors(module: ast.Module) -> None:
    """Have each statement note the errors that leave it, so that one which is raised again keeps its first line."""
    name = f"{PREFIX}error"

    def noting(statement: ast.stmt) -> ast.stmt:
        if isinstance(statement, _DECLARATIONS) or not hasattr(statement, "lineno"):
            return statement
        note = ast.Expr(helper("note", ast.Name(name, ast.Load()), ast.Constant(statement.lineno)))
        handler = ast.ExceptHandler(ast.Name(f"{PREFIX}Exception", ast.Load()), name, [note, ast.Raise()])
        return ast.copy_location(ast.Try([statement], [handler], [], []), statement)

    for node in [node for node in ast.walk(module) if not isinstance(node, ast.ClassDef)]:
        for field, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                setattr(node, field, [noting(statement) for statement in block])


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


class _Calls(ast.NodeTransformer):
    """Rewrites calls of tools and verbs, generators and the program's end, and counts branches for pictures."""

    def __init__(self, body: list[ast.stmt], names: Names) -> None:
        self.names, self.effects = names, Effects(copy.deepcopy(body), names)
        self._ignored = set(ignored_calls(body, names))
        self._annotations = Annotations(copy.deepcopy(body), {}, names.variables - bound_names(body))
        self._imports = Imports(body)
        self._shared = {
            name for node in walk(body) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
        }
        self._functions = self._tries = 0
        """How many of each the current node is in."""

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Rewrite statements, so that reads in a row which do not use each other's results are made side by side."""
        groups: list[list[ast.stmt]] = []
        for statement in statements:
            if groups and not self._tries and all(self._is_independent(statement, other) for other in groups[-1]):
                groups[-1].append(statement)
            else:
                groups.append([statement])
        return [self.visit(group[0]) if len(group) == 1 else self._assigned_together(group) for group in groups]

    def _is_independent(self, statement: ast.stmt, earlier: ast.stmt) -> bool:
        match earlier, statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as first), ast.Assign(
                targets=[ast.Name()], value=ast.Call() as second
            ):
                are_reads = all(self.effects.can_overlap([call], writes_too=False) for call in (first, second))
                # A comprehension overlaps its own calls.
                has_loop = any(isinstance(node, Comprehension) for node in walk([first, second]))
                return are_reads and not has_loop and name not in self.effects.names_used(second) | self._shared
        return False

    def _assigned_together(self, group: list[ast.stmt]) -> ast.stmt:
        assignments = cast("list[ast.Assign]", group)
        targets = ast.Tuple([each.targets[0] for each in assignments], ast.Store())
        return ast.copy_location(ast.Assign([targets], self._together([each.value for each in assignments])), group[0])

    def _together(self, expressions: list[ast.expr]) -> ast.expr:
        has_waits = ast.Constant(self.effects.may_wait(expressions))
        tasks = ast.List([function([], self.visit(each)) for each in expressions], ast.Load())
        return helper("together", tasks, has_waits)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(node, name, self.block([each for each in value if not is_for_editors(each)] or [ast.Pass()]))
            elif isinstance(value, list):
                setattr(node, name, [self.visit(each) if isinstance(each, ast.AST) else each for each in value])
            elif isinstance(value, ast.AST):
                setattr(node, name, self.visit(value))
        if isinstance(node, ast.For | ast.While | ast.If | ast.ExceptHandler):
            node.body.insert(0, _count(node, "body"))
        if isinstance(node, ast.If):
            node.orelse.insert(0, _count(node, "else"))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if tool := self.names.tool(node.func):
            return self._to_host(node, tool.name)
        if verb := self.names.verb(node.func):
            return self._verb(node, VERBS[verb])
        first = next(iter(node.args), None)
        if isinstance(first, ast.GeneratorExp) and self._takes_all(node.func, first):
            node.args[0] = ast.ListComp(first.elt, first.generators)  # whose calls can overlap
        return self.generic_visit(node)

    def _takes_all(self, callee: ast.expr, items: ast.expr) -> bool:
        """Whether a call takes all the items before it changes anything that they could look at."""
        if "next" in self.effects.names_used(items):  # Its failure is another error in a generator than in a list.
            return False
        if isinstance(callee, ast.Attribute):
            return callee.attr in _METHODS_TAKE_ALL and not loaded_names([callee]) & self.effects.names_used(items)
        return dotted(callee) in _TAKE_ALL and dotted(callee) not in self._imports.variables

    def _to_host(self, node: ast.Call, name: str) -> ast.expr:
        args = ast.List([self.visit(arg) for arg in node.args], ast.Load())
        keys: list[ast.expr | None] = [ast.Constant(each.arg) if each.arg else None for each in node.keywords]
        kwargs = ast.Dict(keys, [self.visit(each.value) for each in node.keywords])
        is_ignored = ast.Constant(node in self._ignored)
        return helper("call", ast.Constant(node.lineno), ast.Constant(name), args, kwargs, is_ignored)

    def _verb(self, node: ast.Call, verb: Verb) -> ast.expr:
        if verb.effect == "groups":
            return self._parallel(node)
        given = verb.written(node)
        if verb.effect == "ends":
            return helper("end", ast.Constant(verb.name), *map(self.visit, given.values()))
        literals = {given[name]: self._as_type(verb, given[name]) for name in verb.unevaluated if name in given}
        node.args = [literals.get(arg, arg) for arg in node.args]
        node.keywords = [ast.keyword(each.arg, literals.get(each.value, each.value)) for each in node.keywords]
        return self._to_host(node, f":{verb.name}")

    def _as_type(self, verb: Verb, node: ast.expr) -> ast.expr:
        """Return what gives the host a type's text, or else the choices."""
        if self._annotations.is_type(node):
            return ast.Constant(ast.unparse(node))
        return helper("type_or_choices", ast.Constant(verb.name), node)

    def _parallel(self, node: ast.Call) -> ast.expr:
        if isinstance(items := branches_of(node), ast.ListComp):
            return self._comprehension(items, writes_too=True)
        is_spread = any(isinstance(item, ast.Starred) for item in items)
        if len(items) > 1 and not is_spread and self.effects.can_overlap(items, writes_too=True):
            return self._together(items)
        is_lone_call = len(items) == 1 and isinstance(items[0], ast.Call) and self.names.tool(items[0].func)
        results = ast.List([self.visit(item) for item in items], ast.Load())
        return results if is_spread or is_lone_call or items is not node.args else helper("parallel", results)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._as_value(node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._as_value(node) or self.generic_visit(node)

    def _as_value(self, node: ast.expr) -> ast.expr | None:
        tool, verb = self.names.tool_as_value(node), self.names.verb(node)
        name = tool.name if tool else f":{verb}" if verb and VERBS[verb].can_be_passed else None
        if name is None:
            return None
        call = ast.unparse(helper("call", ast.Constant(node.lineno), ast.Constant(name))).removesuffix(")")
        return parse_expression(f"lambda *args, **kwargs: {call}, args, kwargs, False)")

    def visit_Starred(self, node: ast.Starred) -> ast.Starred:
        self.generic_visit(node)
        return ast.Starred(helper("drained", node.value), node.ctx) if isinstance(node.ctx, ast.Load) else node

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        self.generic_visit(node)
        takes_all = isinstance(getattr(node.targets[0], "slice", node.targets[0]), ast.Tuple | ast.List | ast.Slice)
        if takes_all and len(node.targets) == 1:
            node.value = helper("drained", node.value)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._comprehension(node, writes_too=False)

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return helper("set", self._comprehension(ast.ListComp(node.elt, node.generators), writes_too=False))

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        pairs = ast.ListComp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        return helper("dict", self._comprehension(pairs, writes_too=False))

    def _comprehension(self, node: ast.ListComp, *, writes_too: bool) -> ast.expr:
        first, overlaps = node.generators[0], self.effects.can_overlap_items(node, writes_too=writes_too)
        has_waits = ast.Constant(overlaps and self.effects.may_wait(work_on_item(node)))
        self.generic_visit(node)
        if not overlaps:
            return node
        items, first.iter = first.iter, ast.List([ast.Name(ITEM, ast.Load())], ast.Load())
        return helper("for_each", items, function([ITEM], node), has_waits)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        return _lazy(node.elt, node.generators)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        if self._functions:
            return node
        value = helper("drained", node.value or ast.Constant(None))
        return ast.copy_location(ast.Expr(helper("end", ast.Constant("return"), value)), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._functions += 1
        self.generic_visit(node)
        self._functions -= 1
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(each) for each in node.body]  # Monty takes only plain assignments here
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        self._tries += 1
        self.generic_visit(node)
        self._tries -= 1
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self._tries += 1
        self.generic_visit(node)
        self._tries -= 1
        if node.finalbody:  # the host lets its calls pass a spent budget
            enter, leave = (ast.Expr(helper("in_finally", ast.Constant(change))) for change in (1, -1))
            guarded = ast.Try(node.finalbody, [], [], [leave])
            first = node.finalbody[0]
            node.finalbody = [ast.copy_location(each, first) for each in (enter, guarded)]
        return node


def _count(node: ast.stmt | ast.ExceptHandler, side: str) -> ast.stmt:
    return ast.copy_location(ast.Expr(helper("tally", ast.Constant(f"{node.lineno}:{side}"))), node)


def _lazy(value: ast.expr, generators: list[ast.comprehension]) -> ast.expr:
    """Write `(v for x in xs if c)` as `Lazy(xs, lambda item: [v for x in [item] if c])`, and inner loops likewise."""
    first, *rest = generators
    one = ast.comprehension(first.target, ast.List([ast.Name(ITEM, ast.Load())], ast.Load()), first.ifs, 0)
    step: ast.expr = ast.ListComp(_lazy(value, rest) if rest else value, [one])
    if rest:
        step = helper("Lazy", step, function([ITEM], ast.Name(ITEM, ast.Load())))
    return helper("generator", first.iter, function([ITEM], step))
