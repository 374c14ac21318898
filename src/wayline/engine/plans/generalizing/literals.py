"""Read a program as a shape with holes: its literals, and what each of them is used for."""

import ast
import copy
import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wayline.engine.programs.language import imported_names
from wayline.engine.programs.verbs import VERBS
from wayline.state.literals import parse_module
from wayline.state.programs.text import (
    VERB_EFFECTS,
    bound_names,
    dotted,
    is_for_editors,
    python_name,
    read_program,
    walk,
)
from wayline.state.values import digest

_SCALARS = (str, int, float, bool)


@dataclass(frozen=True)
class Hole:
    node: ast.expr
    value: Any
    around: tuple[ast.AST, ...]
    """The nodes that it stands in, innermost first."""

    def items(self) -> list["Hole"]:
        """Return a list's items, as holes of their own."""
        nodes = getattr(self.node, "elts", [])
        return [Hole(node, ast.literal_eval(node), (self.node, *self.around)) for node in nodes]


class Outline:
    """A program's statements, which may be changed, with its holes in a fixed order."""

    def __init__(self, text: str) -> None:
        self.program = read_program(text)
        given = [parse_module(f"{name} = {value!r}").body[0] for name, value in self.program.defaults.items()]
        own = [copy.deepcopy(statement) for statement in self.program.body if not is_for_editors(statement)]
        self.module: ast.Module = _Normal().visit(ast.Module([*given, *own], []))
        self.holes: list[Hole] = []
        nodes = list(ast.walk(self.module))
        self._locals = bound_names([self.module]) - imported_names(self.module.body).keys() - {"answer"}
        self._functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self._numbers: dict[str, int] = {}
        self.shape = digest(sorted(self.program.inputs.keys() - self.program.defaults), self._read(self.module, ()))
        """A digest that programs share if they differ only in literals, variables' names and layout."""

    def _read(self, node: Any, around: tuple[ast.AST, ...], *, is_fixed: bool = False) -> Any:
        """Return the node as plain data, without its holes' values and its variables' names."""
        if isinstance(node, list):
            return [self._read(item, around, is_fixed=is_fixed) for item in node]
        if not isinstance(node, ast.AST):
            return repr(node)
        is_fixed = is_fixed or (bool(around) and _is_structure(node, around[0]))
        if not is_fixed and isinstance(node, ast.expr) and (_is_scalar(node) or _is_list(node, around[0])):
            self.holes.append(Hole(node, _value(node), around))
            return "hole" if _is_scalar(node) else "list"
        present = [name for name, value in ast.iter_fields(node) if name != "kind" and value not in (None, [])]
        fields = [
            self._numbers.setdefault(getattr(node, name), len(self._numbers))
            if self._is_local(node, name, around)
            else self._read(getattr(node, name), (node, *around), is_fixed=is_fixed)
            for name in present
        ]
        return [type(node).__name__, present, fields]

    def _is_local(self, node: ast.AST, field: str, around: tuple[ast.AST, ...]) -> bool:
        name = getattr(node, field)
        if field not in ("id", "arg", "name") or isinstance(node, ast.keyword) or name not in self._locals:
            return False
        is_called = isinstance(around[0], ast.Call) and around[0].func is node
        return not is_called or name in self._functions  # in `price = price("lamp")`, the second is a tool


def _is_scalar(node: ast.AST) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return isinstance(node.operand, ast.Constant) and type(node.operand.value) in (int, float)
    return isinstance(node, ast.Constant) and type(node.value) in _SCALARS


def _is_list(node: ast.AST, parent: ast.AST) -> bool:
    is_gone_through = isinstance(parent, ast.For | ast.comprehension | ast.Compare)
    if isinstance(node, ast.List) or (isinstance(node, ast.Tuple) and is_gone_through):
        return bool(node.elts) and all(map(_is_scalar, node.elts))
    return False


def _value(node: ast.expr) -> Any:
    value = ast.literal_eval(node)
    return list(value) if isinstance(value, tuple) else value


def _is_structure(node: ast.AST, parent: ast.AST) -> bool:
    """Whether a node is a key, an index, a format or a type. Programs that differ in those do different things."""
    match parent:
        case ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[key, *_]):
            return node is key and _is_scalar(node)
        case ast.Dict(keys=keys):
            return _is_scalar(node) and any(node is key for key in keys)
        case ast.FormattedValue(format_spec=fixed) | ast.AnnAssign(annotation=fixed):
            return node is fixed
        case ast.Call(func=ast.Name(id=name)) if name in VERBS and not VERBS[name].check(parent):
            given, written = VERBS[name].written(parent), node.value if isinstance(node, ast.keyword) else node
            return any(given.get(parameter) is written for parameter in VERBS[name].unevaluated)
    return isinstance(parent, ast.pattern | ast.arg)


def fixed_words(outline: Outline) -> Iterator[str]:
    """Yield the keys, fields and keywords that the program spells out."""
    holes = {id(node) for node in walk(hole.node for hole in outline.holes)}
    for node in ast.walk(outline.module):
        match node:
            case ast.Constant(value=str(word)) | ast.keyword(arg=str(word)) | ast.Attribute(attr=word):
                if id(node) not in holes:
                    yield word.casefold()


class _Normal(ast.NodeTransformer):
    """Write in one way what can be written in several."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """Put a text, if only an empty one, on each side of each value."""
        texts, values = [""], list[ast.expr]()
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
                values.append(part)
                texts.append("")
            else:
                texts[-1] += ast.literal_eval(part)
        if not values:
            return ast.Constant(texts[0])
        pairs = zip(values, texts[1:], strict=True)
        return ast.JoinedStr(
            [ast.Constant(texts[0]), *(n for value, text in pairs for n in (value, ast.Constant(text)))]
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Write `date(2023, 12, 1)` with one literal, since it is one value and not three."""
        self.generic_visit(node)
        name = dotted(node.func)
        if name not in ("date", "datetime", "datetime.date", "datetime.datetime") or node.keywords:
            return node
        try:
            numbers = [ast.literal_eval(arg) for arg in node.args]
            moment = datetime.date(*numbers) if len(numbers) == 3 else datetime.datetime(*numbers)
        except (ValueError, TypeError, OverflowError):
            return node
        return ast.Call(ast.Attribute(node.func, "fromisoformat", ast.Load()), [ast.Constant(str(moment))], [])


Use = Literal["argument", "variable", "field", "operand", "answer", "remark", "other"]
"""`argument`: of a tool or of the program's own function. `field`: compared with one. `remark`: printed or raised."""
_WRAPPERS = (ast.List, ast.Tuple, ast.JoinedStr)


@dataclass(frozen=True)
class Role:
    use: Use
    name: str = ""
    line: str = ""
    """The code around it, for messages."""

    @property
    def is_prose(self) -> bool:
        """Whether it is only for people to read."""
        return self.use in ("answer", "remark")


class Roles:
    def __init__(self, module: ast.Module, tools: Mapping[str, Mapping[str, Any]]) -> None:
        nodes = list(ast.walk(module))
        self._parameters = {python_name(name): list(tool.get("parameters") or ()) for name, tool in tools.items()}
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                self._parameters.setdefault(node.name, [arg.arg for arg in node.args.args])
        returned = {id(node.value) for node in module.body if isinstance(node, ast.Return)}
        self._answer_is_read = any(
            isinstance(node, ast.Name) and node.id == "answer" and isinstance(node.ctx, ast.Load)
            for node in nodes
            if id(node) not in returned
        )

    def of(self, hole: Hole) -> Role:
        if isinstance(hole.value, str) and (use := self._as_prose(hole)):
            return Role(use, "text")
        chain = [hole.node, *hole.around]
        while isinstance(chain[1], _WRAPPERS):
            del chain[0]
        use, name = self._use(chain[0], chain[1])
        shown = next(node for node in chain[1:] if not isinstance(node, ast.keyword))
        return Role(use, name, ast.unparse(shown).split("\n")[0].strip())

    def _use(self, node: ast.AST, parent: ast.AST) -> tuple[Use, str]:
        match parent:
            case ast.keyword(arg=str(name)):
                return "argument", name
            case ast.Call(func=callee, args=args) if (called := dotted(callee) or "") in self._parameters:
                names = [name for arg, name in zip(args, self._parameters[called], strict=False) if arg is node]
                return "argument", "".join(names)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                return "variable", name
            case ast.For(target=ast.Name(id=name)) | ast.comprehension(target=ast.Name(id=name)):
                return "variable", name
            case ast.Dict(keys=keys, values=values):
                key = next((key for key, value in zip(keys, values, strict=True) if value is node), None)
                return "other", str(getattr(key, "value", ""))
            case ast.Compare(left=left, comparators=[right, *_]):
                other = right if left is node else left
                return "other" if isinstance(other, ast.Name) else "field", _field_in(other)
            case ast.BinOp():
                return "operand", ""
            case ast.Slice():
                return "other", "count"
        return "other", ""

    def _as_prose(self, hole: Hole) -> Use | None:
        """Whether a text is only for people to read, so that no call depends on it."""
        for node, parent in zip((hole.node, *hole.around), hole.around, strict=False):
            match parent:
                case ast.JoinedStr() | ast.BinOp(op=ast.Add()):
                    continue
                case ast.IfExp(test=test) if test is not node:
                    continue
                case ast.BoolOp(values=[*_, last]) if last is node:
                    continue
                case ast.Assign(targets=[ast.Name(id="answer")]) | ast.AugAssign(target=ast.Name(id="answer")):
                    return None if self._answer_is_read else "answer"
                case ast.Return() if not any(isinstance(outer, ast.FunctionDef) for outer in hole.around):
                    return "answer"
                case ast.Call(func=ast.Name(id=name)) if name == "print" or VERB_EFFECTS.get(name) == "ends":
                    return "remark"
                case ast.Call() if any(isinstance(outer, ast.Raise) for outer in hole.around):
                    return None if dotted(parent.func) in self._parameters else "remark"
            break
        return None


def _field_in(node: ast.AST) -> str:
    match node:
        case ast.Subscript(slice=ast.Constant(value=str(name))) | ast.Attribute(attr=name) | ast.Name(id=name):
            return name
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(name)), *_]):
            return name
        case ast.Call(func=ast.Name(id="len")):
            return "count"
        case ast.Call(func=ast.Attribute(value=inner)) | ast.Call(args=[inner, *_]) | ast.Subscript(value=inner):
            return _field_in(inner)
    return ""
