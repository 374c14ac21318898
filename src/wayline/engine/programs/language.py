"""The part of Python that a program may use: its lists, and the rewriting that gives it Python's meaning in Monty."""

import ast
import builtins
import functools
import re
from pathlib import Path
from typing import Any, cast

from wayline.state.literals import parse_expression, parse_module
from wayline.state.programs.text import bound_names, dotted, is_for_editors, loaded_names, walk

MODULES = {
    "base64",
    "bisect",
    "collections",
    "copy",
    "dataclasses",
    "datetime",
    "decimal",
    "fnmatch",
    "functools",
    "hashlib",
    "itertools",
    "json",
    "math",
    "random",
    "re",
    "statistics",
    "time",
    "typing",
    "unicodedata",
}
"""Those that Monty has, and that reach nothing outside it."""
ADDED = {
    "calendar": {"monthrange", "isleap", "day_name", "month_name"},
    "collections": {"OrderedDict"},
    "datetime": {"UTC"},
    "heapq": {"nlargest", "nsmallest"},
    "operator": {"itemgetter", "attrgetter", "add", "mul"},
    "string": {"ascii_lowercase", "ascii_uppercase", "ascii_letters", "digits", "punctuation"},
}
"""What the prelude adds."""
MISSING = {
    "collections": {"ChainMap", "UserDict", "UserList", "UserString"},
    "functools": {"wraps", "total_ordering", "cmp_to_key", "singledispatch", "cached_property"},
    "datetime": {"tzinfo"},
    "json": {"JSONEncoder", "JSONDecoder"},
    "re": {"Scanner", "subn", "X", "VERBOSE", "U", "UNICODE"},
    "statistics": {"NormalDist", "correlation", "covariance", "geometric_mean", "harmonic_mean", "linear_regression"},
    "time": {"sleep"},
}
MISSING_METHODS = {
    "format_map",
    "maketrans",
    "translate",
    "timetuple",
    "difference_update",
    "intersection_update",
    "move_to_end",
}

REPLACED = ("any", "all", "zip", "enumerate", "map", "filter", "reversed", "sorted", "min", "max")
"""The builtins that the prelude has its own of, with `_` after the name."""
OS_ERRORS = ("ConnectionError", "ConnectionRefusedError", "ConnectionResetError", "IOError")
"""Monty lacks these, so in a program they mean `OSError`."""
ERRORS = (
    *("ValueError", "KeyError", "IndexError", "LookupError", "TypeError", "AttributeError", "RuntimeError"),
    *("AssertionError", "ZeroDivisionError", "OverflowError", "ArithmeticError", "NotImplementedError", "Exception"),
    *("TimeoutError", "PermissionError", "FileNotFoundError", "FileExistsError", "OSError"),
)
"""What a tool's error can be raised as."""
BUILTINS = {
    *("abs", "bin", "bool", "bytes", "chr", "dict", "divmod", "float", "format", "frozenset", "getattr", "hasattr"),
    *("hex", "int", "isinstance", "iter", "len", "list", "object", "oct", "ord", "pow", "print", "range", "repr"),
    *("round", "set", "setattr", "slice", "str", "sum", "tuple", "type", "next", "__name__"),
    *("BaseException", "NameError", "StopIteration", "RecursionError", "UnicodeDecodeError", "ImportError"),
    *REPLACED,
    *OS_ERRORS,
    *ERRORS,
}
UNSUPPORTED: dict[type[ast.AST], str] = {
    ast.Yield: "yield cannot be used. Build a list and return it",
    ast.YieldFrom: "yield cannot be used. Build a list and return it",
    ast.AsyncFunctionDef: "async cannot be used. Call tools plainly, and use parallel(...) to overlap them",
    ast.Await: "await cannot be used. Call tools plainly, and use parallel(...) to overlap them",
    ast.AsyncFor: "async cannot be used",
    ast.AsyncWith: "async cannot be used",
    ast.With: "with cannot be used, since a program has no files or connections. Use the tools",
    ast.TryStar: "except* cannot be used. Use except",
}
_SIMPLE: dict[str, dict[str, Any]] = {
    "str": {"type": "string"},
    "bool": {"type": "boolean"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "list": {"type": "array"},
    "dict": {"type": "object"},
}


def error_kind(classes: list[str]) -> str:
    """Return the nearest of `ERRORS` to a tool's exception, given the classes of its `Failure`."""
    built_in = (name for module, _, name in (each.rpartition(".") for each in classes) if module == "builtins")
    return next((name for name in built_in if name in ERRORS), "Exception")


def reply_schema(kind: ast.expr) -> dict[str, Any]:
    """Return the JSON schema of the type that `llm` is given. Raises `ValueError` for one that has none."""
    match kind:
        case ast.Name(id=name) if name in _SIMPLE:
            return _SIMPLE[name]
        case ast.Subscript(value=ast.Name(id="list" | "List"), slice=item):
            return {"type": "array", "items": reply_schema(item)}
        case ast.Subscript(value=ast.Name(id="dict" | "Dict"), slice=ast.Tuple(elts=[_, item])):
            return {"type": "object", "additionalProperties": reply_schema(item)}
        case ast.Subscript(value=ast.Name(id="Literal"), slice=choices):
            return {
                "enum": [*ast.literal_eval(choices)] if isinstance(choices, ast.Tuple) else [ast.literal_eval(choices)]
            }
        case ast.List() | ast.Tuple():
            return {"enum": list(ast.literal_eval(kind))}
        case ast.BinOp(left=left, op=ast.BitOr(), right=ast.Constant(value=None)):
            return {"anyOf": [reply_schema(left), {"type": "null"}]}
    raise ValueError(ast.unparse(kind))


PREFIX = "_wayline_"
ITEM = f"{PREFIX}item"
HOST = f"{PREFIX}host"


def helper(name: str, *args: ast.expr) -> ast.Call:
    """Return a call of one of the prelude's functions, or of a builtin as it was before the program could hide it."""
    return ast.Call(ast.Name(PREFIX + name, ast.Load()), list(args), [])


def function(parameters: list[str], value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), value)


@functools.cache
def prelude() -> str:
    """Return the source of `prelude.py`, with a prefix on its own names and on the builtins that it uses."""
    tree = parse_module(Path(__file__).with_name("prelude.py").read_text(encoding="utf-8"))
    tree.body = [each for each in tree.body if not isinstance(each, ast.ImportFrom)]  # Monty skips annotations
    own = {getattr(each, "name", "") for each in tree.body}
    own |= bound_names(each for each in tree.body if isinstance(each, ast.Import | ast.Assign | ast.AnnAssign))
    used = sorted({name for name in loaded_names([tree]) if hasattr(builtins, name)} | {"locals"})
    lines = [f"{PREFIX}{name} = {name}" for name in used]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (node.id in own or node.id in used):
            node.id = PREFIX + node.id
        elif isinstance(node, ast.alias):
            node.asname = PREFIX + node.name
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node in tree.body:
            node.name = PREFIX + node.name
    lines.append(ast.unparse(tree))
    lines += [f"{PREFIX}ERRORS[{name!r}] = {name}" for name in ERRORS]
    lines += [f"{name} = {PREFIX}{name}_" for name in REPLACED]
    lines += [f"{name} = OSError" for name in OS_ERRORS]
    return "\n".join(lines)


_TYPES: tuple[type, ...] = (str, dict, list, set)
_PARTS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$", re.S)
"""In a pattern: an escape, a set of characters, or a `$` outside both."""


class Compatibility(ast.NodeTransformer):
    def __init__(self, body: list[ast.stmt]) -> None:
        self._imported = imported_names(body)
        self._has_dates = any(full.startswith("datetime") for full in self._imported.values())
        self._has_patterns = any(full in ("re", "re.compile") for full in self._imported.values())
        self._has_classes = any(isinstance(node, ast.ClassDef) for node in walk(body))

    def _full_name(self, node: ast.expr) -> str:
        """Return what an imported name stands for, such as `datetime.timedelta` for `dt.timedelta`."""
        head, dot, rest = (dotted(node) or "").partition(".")
        return self._imported[head] + dot + rest if head in self._imported else ""

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [
            ast.copy_location(ast.Import([alias]), node)
            if alias.name in MODULES
            else _assigned(alias, helper("module", ast.Constant(alias.name)), node)
            for alias in node.names
        ]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = node.module or ""
        return [
            _assigned(alias, _added(module, alias.name), node)
            if alias.name in ADDED.get(module, ())
            else ast.copy_location(ast.ImportFrom(module, [alias], 0), node)
            for alias in node.names
        ]

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        self.generic_visit(node)
        targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
        return [ast.copy_location(_deleted(target), node) for target in targets]

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = {ast.Mult: "times", ast.Div: "divided"}.get(type(node.op))
        return helper(name, node.left, node.right) if name and self._has_dates else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee, full = node.func, self._full_name(node.func)
        node.args, node.keywords = [*map(self.visit, node.args)], [*map(self.visit, node.keywords)]
        if full.startswith("re.") and full != "re.escape" and node.args:
            _mend_pattern(node.args[0])
        if full in ("datetime.timedelta", "re.sub"):
            node.func = helper(full.partition(".")[2]).func
        elif dotted(callee) == "hasattr" and len(node.args) == 2 and isinstance(name := node.args[1], ast.Constant):
            return helper("has", *node.args, _owners(str(name.value), (*_TYPES, tuple, int, float)))
        elif not isinstance(callee, ast.Attribute) or dotted(callee.value) in ("str", "set", "list") or _is_added(full):
            node.func = self.visit(callee)
        elif callee.attr == "sub" and self._has_patterns and not self._has_classes:
            node.func, node.args = helper("sub").func, [self.visit(callee.value), *node.args]
        elif callee.attr in ("sort", "isocalendar") and not self._has_classes:
            node.func, node.args = helper(callee.attr).func, [self.visit(callee.value), *node.args]
        else:
            callee.value = self.visit(callee.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if full := self._full_name(node):
            return _added(*full.split(".")) if _is_added(full) else cast("ast.expr", self.generic_visit(node))
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or node.attr.startswith("_"):
            return node
        if (owners := _owners(node.attr, _TYPES)).elts:
            apply = parse_expression(f"lambda self, *args, **kwargs: self.{node.attr}(*args, **kwargs)")
            return helper("method", node.value, ast.Constant(node.attr), owners, apply)
        return helper("attribute", node.value, ast.Constant(node.attr))


def _owners(attribute: str, kinds: tuple[type, ...]) -> ast.Tuple:
    """Return a tuple of the types that have the attribute."""
    names = (PREFIX + kind.__name__ for kind in kinds if hasattr(kind, attribute))
    return ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())


def _mend_pattern(pattern: ast.expr) -> None:
    """Make a pattern's `$` also match before a last newline, as Python's does."""
    if isinstance(pattern, ast.Constant) and isinstance(pattern.value, str):
        pattern.value = _PARTS.sub(lambda part: r"(?:$|(?=\n\Z))" if part[0] == "$" else part[0], pattern.value)


def made_hideable(body: list[ast.stmt]) -> list[ast.stmt]:
    """Declare each builtin's name that the program binds. In Monty, `[id for id in ids]` would give the builtin."""
    names = sorted(name for name in bound_names(body) if hasattr(builtins, name))
    return parse_module("".join(f"try: {name} = {name}\nexcept NameError: pass\n" for name in names)).body


def imported_names(body: list[ast.stmt]) -> dict[str, str]:
    """Return each name that an import binds, with the full name of what it stands for."""
    found: dict[str, str] = {}
    for node in walk(body):
        if isinstance(node, ast.Import | ast.ImportFrom) and not is_for_editors(node):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found |= {alias.asname or alias.name: module + alias.name for alias in node.names}
    return found


def _is_added(full_name: str) -> bool:
    module, _, member = full_name.partition(".")
    return member in ADDED.get(module, ())


def _added(module: str, member: str) -> ast.expr:
    return ast.Attribute(helper("module", ast.Constant(module)), member, ast.Load())


def _assigned(alias: ast.alias, value: ast.expr, place: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(alias.asname or alias.name, ast.Store())], value), place)


def _deleted(target: ast.expr) -> ast.stmt:
    if not isinstance(target, ast.Subscript):
        return ast.Assign([target], ast.Constant(None))
    if isinstance(target.slice, ast.Slice):
        return ast.Assign([target], ast.List([], ast.Load()))
    return ast.Expr(ast.Call(ast.Attribute(target.value, "pop", ast.Load()), [target.slice], []))
