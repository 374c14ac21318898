"""The part of Python that a program may use."""

import ast
from typing import Any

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
