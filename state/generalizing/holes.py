"""A program as a shape with holes: its literals, and what each of them is used for."""

import ast
import copy
import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from wayline.state.programs.names import bound_names, dotted, is_for_editors, walk
from wayline.state.programs.text import read_program
from wayline.state.values import digest

_SCALARS = (str, int, float, bool)


@dataclass(frozen=True)
class Hole:
    node: ast.expr
    value: Any
    around: tuple[ast.AST, ...]
    """The nodes that it stands in, innermost first."""

    def items(self) -> list["Hole"]:
        """A list's items, as holes of their own."""
        nodes = getattr(self.node, "elts", [])
        return [Hole(node, ast.literal_eval(node), (self.node, *self.around)) for node in nodes]


class Outline:
    """A program's statements, which may be changed, with its holes in a fixed order."""

    def __init__(self, text: str) -> None:
        self.program = read_program(text)
        given = [ast.parse(f"{name} = {value!r}").body[0] for name, value in self.program.defaults.items()]
        own = [copy.deepcopy(statement) for statement in self.program.body if not is_for_editors(statement)]
        self.module: ast.Module = _Normal().visit(ast.Module([*given, *own], []))
        self.holes: list[Hole] = []
        nodes = list(ast.walk(self.module))
        imported = bound_names(node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        self._locals = bound_names([self.module]) - imported - {"answer"}
        self._functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self._numbers: dict[str, int] = {}
        self.shape = digest(sorted(self.program.inputs.keys() - self.program.defaults), self._read(self.module, ()))

    def _read(self, node: Any, around: tuple[ast.AST, ...], *, is_fixed: bool = False) -> Any:
        """The node as plain data, without its holes' values and its variables' names."""
        if isinstance(node, list):
            return [self._read(item, around, is_fixed=is_fixed) for item in node]
        if not isinstance(node, ast.AST):
            return repr(node)
        is_fixed = is_fixed or (bool(around) and _is_structure(node, around[0]))
        if not is_fixed and isinstance(node, ast.expr) and (_is_scalar(node) or _is_list(node, around[0])):
            self.holes.append(Hole(node, _value(node), around))
            return "hole" if _is_scalar(node) else "list"
        fields = [
            self._numbers.setdefault(value, len(self._numbers))
            if self._is_local(node, name, around)
            else self._read(value, (node, *around), is_fixed=is_fixed)
            for name, value in ast.iter_fields(node)
            if name != "kind" and value is not None and value != []
        ]
        present = [name for name, value in ast.iter_fields(node) if name != "kind" and value not in (None, [])]
        return [type(node).__name__, present, fields]

    def _is_local(self, node: ast.AST, field: str, around: tuple[ast.AST, ...]) -> bool:
        name = getattr(node, field)
        if field not in ("id", "arg", "name") or isinstance(node, ast.keyword) or name not in self._locals:
            return False
        is_called = isinstance(around[0], ast.Call) and around[0].func is node
        return not is_called or name in self._functions  # in `price = price("lamp")`, the second is a tool


def shape_of(program: str) -> str:
    """A digest that is equal for programs that differ only in literals, variables' names, comments and layout."""
    return Outline(program).shape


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
    """Keys, indexes, formats and types. Programs that differ in these do different things."""
    match parent:
        case ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[key, *_]):
            return node is key and _is_scalar(node)
        case ast.Dict(keys=keys):
            return _is_scalar(node) and any(node is key for key in keys)
        case ast.FormattedValue(format_spec=fixed) | ast.AnnAssign(annotation=fixed):
            return node is fixed
        case ast.Call(func=ast.Name(id="llm"), args=args):
            return any(node is arg for arg in args[1:])
    return isinstance(parent, ast.pattern | ast.arg)


def fixed_words(outline: Outline) -> Iterator[str]:
    """The keys, fields and keywords that the program spells out."""
    holes = {id(node) for node in walk(hole.node for hole in outline.holes)}
    for node in ast.walk(outline.module):
        match node:
            case ast.Constant(value=str(word)) | ast.keyword(arg=str(word)) | ast.Attribute(attr=word):
                if id(node) not in holes:
                    yield word.casefold()


class _Normal(ast.NodeTransformer):
    """Write in one way what can be written in several."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """There is a text, if only an empty one, on each side of each value."""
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
        """`date(2023, 12, 1)` is one value, and not three."""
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
