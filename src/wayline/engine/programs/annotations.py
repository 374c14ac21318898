"""Read the types that a program writes, for its inputs and for `llm()`. None of the program's code runs for that."""

import ast
import builtins
import collections.abc
import datetime
import decimal
import enum
import functools
import operator
import typing
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pydantic
from typing_extensions import TypedDict

from wayline.engine.programs.language import Imports
from wayline.state.literals import parse_expression
from wayline.state.programs.text import dotted, walk

ClassKind = Literal["plain", "dataclass", "enum", "tuple", "dict", "model"]
OWN_MODULE = "<program>"
_TYPES: dict[str, Any] = {
    **{each.__name__: each for each in (str, int, float, bool, bytes, list, dict, tuple, set, frozenset)},
    **{each.__name__: each for each in (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)},
    **{name: getattr(typing, name) for name in ("Any", "Optional", "Union", "Literal", "Annotated", "NotRequired")},
    **{"List": list, "Dict": dict, "Tuple": tuple, "Set": set, "Decimal": decimal.Decimal, "UUID": uuid.UUID},
    **{"Sequence": collections.abc.Sequence, "Mapping": collections.abc.Mapping, "Iterable": list},
}
"""By their last names, since a function's annotation may stand without its import."""
_KINDS: dict[str, ClassKind] = {
    **{"Enum": "enum", "IntEnum": "enum", "StrEnum": "enum"},
    **{"NamedTuple": "tuple", "TypedDict": "dict", "BaseModel": "model"},
}
_FACTORIES = {"list": list, "dict": dict, "set": set}


class UnknownType(ValueError):
    pass


class Annotations:
    def __init__(self, body: list[ast.stmt], declared: Mapping[str, Any], given: Iterable[str] = ()) -> None:
        """`declared` has the user's types by name, and `given` the variables that the program starts with."""
        self._imports, self._declared = Imports(body, for_editors_too=True), declared
        self._imports.variables.update(given)
        once = {name for name, count in self._imports.variables.items() if count == 1}
        self.classes = {node.name: node for node in walk(body) if isinstance(node, ast.ClassDef)}
        self._aliases = {
            target.id: node.value
            for node in walk(body)
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name) and target.id in once
        }
        self._made: dict[str, Any] = {}

    def last_name(self, node: ast.expr) -> str:
        """Return the name that something has in its own module."""
        return (self._imports.full_name(node) or dotted(node) or "").rpartition(".")[2]

    def kind_of(self, node: ast.ClassDef) -> ClassKind:
        for base in node.bases:
            if (own := self.classes.get(dotted(base) or "")) and own.lineno < node.lineno:
                return self.kind_of(own)
            if self.last_name(base) in _KINDS:
                return _KINDS[self.last_name(base)]
        decorators = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
        return "dataclass" if "dataclass" in map(self.last_name, decorators) else "plain"

    def is_type(self, node: ast.expr) -> bool:
        """Whether an expression is written as a type, and not as a value that the program works out."""
        match node:
            case ast.Name(id=name) if name in self._aliases:
                value = self._aliases.pop(name)  # it may stand for itself
                is_type, self._aliases[name] = self.is_type(value), value
                return is_type
            case ast.Name(id=name):
                return name in self.classes or name not in self._imports.variables
            case ast.Attribute(value=inner) if dotted(inner) in self.classes:
                return False
            case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.BinOp(left=inner, op=ast.BitOr()):
                return self.is_type(inner)
        return False

    def of_text(self, text: str) -> Any:
        try:
            return (
                self._declared[text]
                if text in self._declared.keys() - self.classes.keys()
                else self.of(parse_expression(text))
            )
        except (SyntaxError, TypeError, RecursionError, pydantic.PydanticUserError) as error:
            raise UnknownType(f"{text} cannot be read as a type") from error

    def of(self, node: ast.expr) -> Any:
        """Return the type that an expression stands for. Raises `UnknownType`."""
        written = dotted(node) or ""
        match node:
            case ast.Constant(value=str(text)):
                return self.of_text(text)
            case ast.Constant(value=None | builtins.Ellipsis):
                return node.value
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return typing.Union[self.of(left), self.of(right)]  # noqa: UP007
            case ast.Subscript(value=generic, slice=inner):
                return self._subscripted(self.of(generic), getattr(inner, "elts", [inner]))
            case _ if written in self.classes:
                return self._own_class(self.classes[written])
            case _ if written in self._aliases and self.is_type(node):
                return self.of(self._aliases[written])
            case _ if written in self._declared:
                return self._declared[written]
            case _ if self.last_name(node) in _TYPES:
                return _TYPES[self.last_name(node)]
        raise UnknownType(f"{ast.unparse(node)} is not a type that is known here")

    def _subscripted(self, generic: Any, parts: list[ast.expr]) -> Any:
        if generic is Literal:
            given = [_literal(part) for part in parts]
        elif generic is typing.Annotated:
            given = [self.of(parts[0]), *(self._field(part) for part in parts[1:])]
        else:
            given = [self.of(part) for part in parts]
        return operator.getitem(generic, given[0] if len(given) == 1 else tuple(given))

    def _own_class(self, node: ast.ClassDef) -> Any:
        """Return a class with the name and the fields of the program's. Its methods stay in the sandbox."""
        if node.name not in self._made:
            self._made[node.name] = Any  # inside itself
            try:
                self._made[node.name] = self._make(node)
            except BaseException:
                del self._made[node.name]
                raise
        return self._made[node.name]

    def _make(self, node: ast.ClassDef) -> Any:
        kind, fields = self.kind_of(node), self._fields(node)
        if kind == "plain":
            raise UnknownType(f"{node.name} has no fields that a model could fill. Make it a dataclass")
        if kind == "enum":
            members = self.members(node)
            values = {name: _literal(given) if made is None else made for name, (given, made) in members.items()}
            return enum.Enum(node.name, values, module=OWN_MODULE)
        if kind == "dict":
            options = {str(each.arg): _literal(each.value) for each in node.keywords}
            make: Any = TypedDict
            return make(node.name, {name: self.of(each.annotation) for name, each in fields.items()}, **options)
        made: Any = {name: (self.of(each.annotation), self._field(each.value)) for name, each in fields.items()}
        return pydantic.create_model(node.name, __module__=OWN_MODULE, __doc__=ast.get_docstring(node), **made)

    def _fields(self, node: ast.ClassDef) -> dict[str, ast.AnnAssign]:
        bases = (own for base in node.bases if (own := self.classes.get(dotted(base) or "")) and own is not node)
        return functools.reduce(operator.or_, map(self._fields, bases), {}) | own_fields(node)

    def _field(self, default: ast.expr | None) -> Any:
        if default is None:
            return ...
        if not (isinstance(default, ast.Call) and self.last_name(default.func).lower() == "field"):
            if isinstance(default, ast.Attribute) and dotted(default.value) in self.classes:
                return self.of(default.value)[default.attr]
            return _literal(default)
        options: dict[Any, Any] = {
            each.arg: _FACTORIES.get(dotted(each.value) or "") or _literal(each.value) for each in default.keywords
        }
        for name in ("compare", "repr", "init", "kw_only", "metadata"):
            options.pop(name, None)
        return pydantic.Field(*map(_literal, default.args), **options)

    def members(self, node: ast.ClassDef) -> dict[str, tuple[ast.expr, Any]]:
        """Return an enum's members, each with what is written for it, and the value that `auto()` stands for."""
        found: dict[str, tuple[ast.expr, Any]] = {}
        is_text, last = "StrEnum" in map(self.last_name, node.bases), 0
        for each in node.body:
            match each:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if (
                    self.last_name(call.func) == "auto"
                ):
                    found[name] = call, name.lower() if is_text else (last := last + 1)
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    found[name] = value, None
                    last = value.value if isinstance(value, ast.Constant) and type(value.value) is int else last
        return found

    def enum_style(self, node: ast.ClassDef) -> str:
        """Return what `typed.enum_style` would for the class."""
        bases = set(map(self.last_name, node.bases))
        return "bare" if bases & {"IntEnum", "StrEnum"} else "plain" if len(bases) == 1 else "mixed"


def own_fields(node: ast.ClassDef) -> dict[str, ast.AnnAssign]:
    annotated = (each for each in node.body if isinstance(each, ast.AnnAssign))
    kinds = ((each, dotted(getattr(each.annotation, "value", each.annotation)) or "") for each in annotated)
    return {ast.unparse(each.target): each for each, kind in kinds if kind.rpartition(".")[2] != "ClassVar"}


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise UnknownType(f"{ast.unparse(node)} must be written out as a plain value") from None
