"""Rewrite a program so that it goes through the prelude wherever Monty would do other than Python."""

import ast
import builtins
import copy
import itertools
from collections.abc import Container
from typing import Any, cast

from wayline.engine.programs.annotations import OWN_MODULE, Annotations, own_fields
from wayline.engine.programs.language import (
    MENDED_METHODS,
    PREFIX,
    Imports,
    function,
    helper,
    is_module,
    members_of,
)
from wayline.state.literals import parse_module
from wayline.state.programs.text import bound_names, dotted, local_names, walk

_OPERATIONS = {ast.Add: "plus", ast.Sub: "minus", ast.Mult: "times", ast.Div: "divided"}
_ORDERS = {ast.Lt: ("less", False), ast.LtE: ("less", True), ast.Gt: ("greater", False), ast.GtE: ("greater", True)}
_DISPLAYS = (ast.JoinedStr, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp)


class Mending(ast.NodeTransformer):
    def __init__(self, body: list[ast.stmt], outside: Container[str]) -> None:
        self._imports, self._outside, self._annotations = Imports(body), outside, Annotations(body, {})
        functions = [node for node in walk(body) if isinstance(node, ast.FunctionDef)]
        self._functions = {each.name for each in functions if self._imports.variables[each.name] == 1}
        self._looked_up = MENDED_METHODS | {each.name for each in functions if each.decorator_list}
        self._reads_errors = any(isinstance(node, ast.ExceptHandler) and node.name for node in walk(body))
        self._numbers = itertools.count()
        self._handling: list[str] = []
        self._around: list[ast.FunctionDef | ast.ClassDef] = []

    def _variable(self) -> str:
        return f"{PREFIX}{next(self._numbers)}"

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return cast("ast.Module", self.generic_visit(ast.Module(statements, []))).body

    # Names and attributes

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        whole = {each.asname or each.name.partition(".")[0]: each for each in node.names if is_module(each.name)}
        modules = {name: _module(each.name if each.asname else name) for name, each in whole.items()}
        return _at(node, *(_assigned(name, module) for name, module in modules.items()))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = node.module or ""
        known = [each for each in node.names if is_module(module) and each.name in members_of(module)]
        values = {each.asname or each.name: ast.Attribute(_module(module), each.name, ast.Load()) for each in known}
        return _at(node, *(_assigned(name, value) for name, value in values.items()))

    def _outside_class(self, node: ast.Name | ast.Attribute) -> ast.expr | None:
        written = dotted(node) or ""
        return _loaded(variable_for(written)) if written in self._outside else None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._outside_class(node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if found := self._outside_class(node):
            return found
        if is_module(self._imports.full_name(node.value)):
            return node
        name = ast.Constant(node.attr)
        if isinstance(node.value, ast.Call) and dotted(node.value.func) == "super":
            owner, method = self._around[-2], cast("ast.FunctionDef", self._around[-1])
            return helper("inherited", _loaded(owner.name), _loaded(method.args.args[0].arg), name)
        if isinstance(node.ctx, ast.Store):
            return ast.Attribute(helper("settable", self.visit(node.value), name), node.attr, node.ctx)
        return helper("attribute", self.visit(node.value), name)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if dotted(node.func) in ("isinstance", "issubclass") and len(node.args) == 2:
            node.args[1] = _without_unions(node.args[1])
        node.args, node.keywords = [*map(self.visit, node.args)], [*map(self.visit, node.keywords)]
        callee, written = node.func, dotted(node.func) or ""
        if written in self._functions or written.startswith(PREFIX):
            return node
        is_member = written in self._outside or self._imports.may_be_member(callee)
        if not isinstance(callee, ast.Attribute) or is_member:
            node.func = helper("callee", self.visit(callee))
        elif self._may_be_a_class(callee.value):
            node.func = self.visit(callee)
        elif callee.attr in self._looked_up:
            node.func = helper("method", self.visit(callee.value), ast.Constant(callee.attr))
        else:
            callee.value = self.visit(callee.value)
        return node

    def _may_be_a_class(self, node: ast.expr) -> bool:
        name = dotted(node.func if isinstance(node, ast.Call) else node) or ""
        is_builtin = hasattr(builtins, name) and name not in self._imports.variables
        return name == "super" if isinstance(node, ast.Call) else is_builtin or bool(self._imports.full_name(node))

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        value = self.visit(node.value)
        return ast.keyword(node.arg, value if node.arg else helper("mapping", value))

    def visit_Dict(self, node: ast.Dict) -> ast.Dict:
        self.generic_visit(node)
        node.values = [
            each if key else helper("mapping", each) for key, each in zip(node.keys, node.values, strict=True)
        ]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        is_text = isinstance(getattr(node.slice, "value", None), str)
        self.generic_visit(node)
        is_plain = is_text or not isinstance(node.ctx, ast.Load) or isinstance(node.slice, ast.Slice)
        return helper("item_of", node.value, node.slice) if self._reads_errors and not is_plain else node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.FormattedValue:
        self.generic_visit(node)
        if node.format_spec is None or node.conversion != -1:
            return node
        return ast.FormattedValue(helper("formatted", node.value, node.format_spec), -1, None)

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
        return _at(node, *map(self._deleted, targets))

    def _deleted(self, target: ast.expr) -> ast.stmt:
        if not isinstance(target, ast.Subscript):
            return ast.Assign([target], ast.Constant(None))
        return ast.Expr(helper("delete", self.visit(target.value), _as_value(self.visit(target.slice))))

    # Operators

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = node.left, node.right
        constants = [each.value for each in operands if isinstance(each, ast.Constant)]
        is_plain = any(isinstance(each, _DISPLAYS) for each in operands) or {*map(type, constants)} - {float}
        self.generic_visit(node)
        name = _OPERATIONS.get(type(node.op))
        return helper(name, node.left, node.right) if name and not is_plain else node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        """Write `target += value` as an assignment that works out each part of the target once."""
        target, before = node.target, list[ast.stmt]()
        if type(node.op) not in _OPERATIONS:
            self.generic_visit(node)
            return [node]
        for field in ("value", "slice") if not isinstance(target, ast.Name) else ():
            if hasattr(target, field):
                before.append(_assigned(name := self._variable(), _as_value(self.visit(getattr(target, field)))))
                setattr(target, field, _loaded(name))
        fields: dict[str, Any] = {**dict(ast.iter_fields(target)), "ctx": ast.Load()}
        old, value = self.visit(type(target)(**fields)), self.visit(node.value)
        operation = _loaded(PREFIX + _OPERATIONS[type(node.op)])
        return _at(node, *before, ast.Assign([self.visit(target)], helper("in_place", old, operation, value)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Rewrite a comparison. A chain needs a lambda, so it stays as it is where that would change a scope."""
        has_walrus = any(isinstance(each, ast.NamedExpr) for each in walk(node.comparators[1:]))
        is_in_class = bool(node.ops[1:] and self._around) and isinstance(self._around[-1], ast.ClassDef)
        self.generic_visit(node)
        return node if has_walrus or is_in_class else self._compared(node.left, node.ops, node.comparators)

    def _compared(self, left: ast.expr, signs: list[ast.cmpop], others: list[ast.expr]) -> ast.expr:
        sign, right = signs[0], others[0]
        if signs[1:]:
            one, other = self._variable(), self._variable()
            first = self._compared(_loaded(one), [sign], [_loaded(other)])
            both = ast.BoolOp(ast.And(), [first, self._compared(_loaded(other), signs[1:], others[1:])])
            return ast.Call(function([one, other], both), [left, right], [])
        if type(sign) in _ORDERS:
            name, or_equal = _ORDERS[type(sign)]
            return helper(name, left, right, ast.Constant(or_equal))
        if isinstance(sign, ast.In | ast.NotIn) and not isinstance(right, _DISPLAYS):
            found = helper("contains", left, right)
            return found if isinstance(sign, ast.In) else ast.UnaryOp(ast.Not(), found)
        return ast.Compare(left, [sign], [right])

    def _tested(self, node: ast.expr) -> ast.expr:
        is_plain = isinstance(node, ast.Compare | ast.Constant) or (dotted(node) or "").startswith(PREFIX)
        is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return cast("ast.expr", self.visit(node)) if is_plain or is_negated else helper("truth", self.visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        node.values = [*map(self._tested, node.values[:-1]), self.visit(node.values[-1])]
        return helper("untested", node) if isinstance(node.op, ast.And) else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self._tested(node.operand) if isinstance(node.op, ast.Not) else self.visit(node.operand)
        return node

    def _with_tests(self, node: ast.If | ast.While | ast.IfExp) -> ast.AST:
        test, node.test = self._tested(node.test), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_If = visit_While = visit_IfExp = _with_tests

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        return ast.comprehension(node.target, self.visit(node.iter), [*map(self._tested, node.ifs)], 0)

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        """Leave the pattern as it is, but for its outside classes and for enums of texts or numbers."""
        for each in ast.walk(node.pattern):
            for field, part in ast.iter_fields(each):
                if isinstance(part, ast.Name | ast.Attribute):
                    setattr(each, field, self._outside_class(part) or part)
        pattern = _MatchingMembers().visit(node.pattern)
        return ast.match_case(pattern, node.guard and self._tested(node.guard), self._block(node.body))

    # Exceptions

    def visit_Try(self, node: ast.Try) -> ast.Try:
        """Catch any of Monty's exceptions, and choose the handler by the program's exception that it carries."""
        handlers, node.handlers = node.handlers, []
        self.generic_visit(node)
        if not handlers:
            return node
        native, error = self._variable(), self._variable()
        self._handling.append(error)
        chosen = _at(node, ast.Raise())
        for handler in reversed(handlers):
            named = _at(handler, _assigned(handler.name, _loaded(error))) if handler.name else []
            body = [*named, *self._block(handler.body)]
            fits = handler.type and helper("is_instance", _loaded(error), self.visit(handler.type))
            chosen = _at(handler, ast.If(fits, body, chosen)) if fits else body
        self._handling.pop()
        body = [*_at(node, _assigned(error, helper("caught", _loaded(native)))), *chosen]
        node.handlers = [ast.ExceptHandler(_loaded(f"{PREFIX}Exception"), native, body)]
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        given = [self.visit(each) for each in (node.exc, node.cause) if each] or [*map(_loaded, self._handling[-1:])]
        return _at(node, ast.Raise(helper("thrown", *given)))[0] if given else node

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        error = helper("standard_error", ast.Constant("AssertionError"), *([self.visit(node.msg)] if node.msg else []))
        return _at(node, ast.If(ast.UnaryOp(ast.Not(), self._tested(node.test)), _at(node, ast.Raise(error)), []))

    # Functions and classes

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return _at(node, ast.Assign([self.visit(node.target)], self.visit(node.value))) if node.value else _at(node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> list[ast.stmt]:
        """Make it `global` for the variables of the plan's own `def`, which are the sandbox's globals."""
        outer = {name for each in self._around[:-1] if isinstance(each, ast.FunctionDef) for name in local_names(each)}
        return _at(node, *((ast.Nonlocal if name in outer else ast.Global)([name]) for name in node.names))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        is_method = bool(self._around) and isinstance(self._around[-1], ast.ClassDef)
        handling, self._handling, node.returns = self._handling, [], None
        self._around.append(copy.deepcopy(node))
        self.generic_visit(node)
        self._around.pop()
        self._handling = handling
        if not is_method:
            return [node]
        decorators, node.decorator_list = node.decorator_list[::-1], []  # Monty takes none on a method
        return [
            node,
            *_at(node, *(_assigned(node.name, ast.Call(each, [_loaded(node.name)], [])) for each in decorators)),
        ]

    def visit_ClassDef(self, node: ast.ClassDef) -> list[ast.stmt]:
        kind, name, fields = self._annotations.kind_of(node), node.name, own_fields(node)
        if kind == "dict":
            return _at(node, _assigned(name, _loaded(f"{PREFIX}dict")))
        if kind == "model":
            return _at(node, _assigned(name, helper("record_class", _constant((f"{OWN_MODULE}.{name}",)))))
        if kind == "tuple":
            defaults = ast.List([self.visit(each.value) for each in fields.values() if each.value], ast.Load())
            return _at(node, _assigned(name, helper("named_tuple", ast.Constant(name), _constant([*fields]), defaults)))
        members = {member: made for member, (_, made) in self._annotations.members(node).items()}
        style, defined = self._annotations.enum_style(node), local_names(node)
        self._around.append(node)
        self.generic_visit(node)
        self._around.pop()
        if kind == "enum":
            node.bases, node.decorator_list = [_loaded(f"{PREFIX}Member")], []
            made = helper("enumeration", _loaded(name), ast.Constant(style), _constant(members))
            return [node, *_at(node, _assigned(name, made))]
        node.bases = node.bases or [_loaded(f"{PREFIX}Object")]
        node.body += _at(
            node, _assigned("annotated_", _constant([*fields])), _assigned("defined_", _constant([*defined]))
        )
        return [node]


class _MatchingMembers(ast.NodeTransformer):
    """Let `str()` and `int()` match an enum's member too. Monty's classes cannot inherit from those."""

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.pattern:
        self.generic_visit(node)
        if dotted(node.cls) not in ("str", "int") or node.kwd_attrs:
            return node
        pair = ast.MatchSequence([ast.MatchClass(node.cls, [], [], []), *(node.patterns or [ast.MatchAs()])])
        return ast.MatchOr([node, ast.MatchClass(_loaded(f"{PREFIX}Member"), [], ["in_patterns_"], [pair])])


def variable_for(written: str) -> str:
    """Return the sandbox's variable for an outside class."""
    return f"{PREFIX}outside_{written.replace('.', '_')}"


def made_hideable(body: list[ast.stmt]) -> list[ast.stmt]:
    """Declare each builtin's name that the program binds. In Monty, `[id for id in ids]` would give the builtin."""
    names = sorted(name for name in bound_names(body) if hasattr(builtins, name))
    return parse_module("".join(f"try: {name} = {name}\nexcept {PREFIX}NameError: pass\n" for name in names)).body


def _at(place: ast.AST, *statements: ast.stmt) -> list[ast.stmt]:
    """Return statements that stand where another did, and at least one."""
    return [ast.copy_location(each, place) for each in statements or [ast.Pass()]]


def _assigned(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _loaded(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _constant(value: object) -> ast.expr:
    return ast.Constant(cast("Any", value))  # it is written out by its `repr`


def _module(name: str) -> ast.expr:
    return helper("module_named", ast.Constant(name))


def _without_unions(classes: ast.expr) -> ast.expr:
    if not isinstance(classes, ast.BinOp):
        return helper("type", classes) if isinstance(classes, ast.Constant) else classes
    return ast.Tuple([_without_unions(classes.left), _without_unions(classes.right)], ast.Load())


def _as_value(key: ast.expr) -> ast.expr:
    if not isinstance(key, ast.Slice):
        return key
    return helper("slice", *(part or ast.Constant(None) for part in (key.lower, key.upper, key.step)))
