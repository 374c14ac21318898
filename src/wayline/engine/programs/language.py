"""The part of Python that a program may use. The lists hold what is known to agree with CPython, and tests check them.

The modules and their members are in `prelude/modules.py`.
"""

import ast
import functools
import importlib
import inspect
from collections import Counter
from typing import Any

from wayline.engine.programs.prelude import base, modules, numbers, records, texts, times
from wayline.state.programs.text import dotted, is_for_editors, names_bound_by, walk

MODULES = modules.MODULES
BUILTINS = {
    *("abs", "bin", "bool", "bytes", "chr", "dict", "divmod", "float", "frozenset", "hash", "hex", "int"),
    *("list", "next", "oct", "ord", "pow", "print", "range", "repr", "round", "set", "slice", "str", "super", "tuple"),
    *("type", "NotImplemented", "Ellipsis", "__name__"),
    *base.BUILTINS,
}
"""Besides the exceptions, which `outside.py` finds."""
NATIVE_METHODS = {
    "builtins.str builtins.bytes": """
        capitalize casefold center count decode encode endswith expandtabs find format hex index isalnum isalpha isascii
        isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower lstrip
        partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines
        startswith strip swapcase title upper zfill""",
    "builtins.int builtins.float": "as_integer_ratio bit_length bit_count is_integer",
    "builtins.list builtins.tuple collections.deque": """
        append appendleft clear copy count extend extendleft index insert pop popleft remove reverse rotate sort""",
    "builtins.dict collections.Counter": """
        clear copy get items keys pop popitem setdefault update values elements most_common subtract total""",
    "builtins.set builtins.frozenset": """
        add clear copy difference discard intersection isdisjoint issubset issuperset pop remove symmetric_difference
        union update""",
    "decimal.Decimal": """
        adjusted as_integer_ratio as_tuple compare copy_abs copy_negate copy_sign exp fma is_finite is_infinite is_nan
        is_signed is_zero ln log10 max min normalize quantize remainder_near same_quantum scaleb sqrt to_eng_string
        to_integral to_integral_exact to_integral_value next_minus next_plus max_mag min_mag""",
    "datetime.date datetime.datetime datetime.time datetime.timedelta datetime.timezone": """
        astimezone date dst isoformat isoweekday replace strftime time timestamp timetz toordinal total_seconds tzname
        utcoffset weekday""",
    "decimal.Context": "create_decimal create_decimal_from_float divide multiply power",
    "random.Random": """
        choice choices gauss getrandbits randint random randrange sample seed shuffle uniform randbytes triangular
        normalvariate lognormvariate expovariate betavariate gammavariate""",
    "": "digest hexdigest cache_clear _asdict _make _replace",
}
"""Monty's own methods, by the types that have some of them. Those of the last row can only be called."""
_OUR_CLASSES = (
    *(records.Record, times.ZoneInfo, numbers.Fraction),
    *(texts.Pattern, texts.Match, texts.StringIO, texts.Template, texts.SequenceMatcher),
    *(texts.RowWriter, texts.DictWriter),
)
OUR_METHODS = {
    name: function
    for kind in _OUR_CLASSES
    for name, function in vars(kind).items()
    if inspect.isfunction(function) and not name.endswith("_")
}
MENDED_METHODS = {*base.MENDS, *(name for _, name in base.CLASS_MEMBERS)}
METHODS = {*" ".join(NATIVE_METHODS.values()).split(), *MENDED_METHODS, *OUR_METHODS}
CLASS_CONSTANTS = {"min", "max", "resolution", "utc"}
SPECIAL_ATTRIBUTES = {"__name__", "__class__", "__dict__", "__members__", "__cause__", "__init__", "__post_init__"}
SPECIAL_METHODS_THAT_WAIT = {"__init__", "__post_init__", "__call__"}
"""Only these special methods can wait for the host, as a tool's call must."""
SPECIAL_METHODS = {
    *SPECIAL_METHODS_THAT_WAIT,
    *(f"__{name}__" for name in ("repr", "str", "eq", "hash", "lt", "le", "gt", "ge", "bool", "len", "contains")),
    *(f"__{name}__" for name in ("getitem", "setitem", "iter", "next", "neg", "abs", "int", "float", "round")),
    *(f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod") for side in ("", "r")),
}
MODULES_THAT_WAIT = {
    *(
        "base64",
        "calendar",
        "csv",
        "difflib",
        "email",
        "hmac",
        "html",
        "re",
        "shlex",
        "statistics",
        "textwrap",
        "time",
        "urllib",
    ),
    *("uuid", "zlib", "zoneinfo"),
}
METHODS_THAT_WAIT = {"now", "today", "utcnow", "strptime", "astimezone"}
MODULES_OF_ANNOTATIONS = {"typing", "collections.abc"}
"""Any name of these may be imported, as long as only annotations use it."""
UNSUPPORTED: dict[type[ast.AST], str] = {
    ast.Yield: "yield cannot be used. Build a list and return it",
    ast.YieldFrom: "yield cannot be used. Build a list and return it",
    ast.AsyncFunctionDef: "async cannot be used. Call tools plainly, and use parallel(...) to overlap them",
    ast.Await: "await cannot be used. Call tools plainly, and use parallel(...) to overlap them",
    ast.AsyncFor: "async cannot be used. Write a plain for",
    ast.AsyncWith: "async cannot be used. Write a plain with",
    ast.TryStar: "except* cannot be used. Use except",
}

PREFIX = "_wayline_"
ITEM = f"{PREFIX}item"


def helper(name: str, *args: ast.expr) -> ast.Call:
    """Return a call of one of the prelude's functions, or of a builtin as it was before the program could hide it."""
    return ast.Call(ast.Name(PREFIX + name, ast.Load()), list(args), [])


def function(parameters: list[str], value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), value)


def is_module(name: str) -> bool:
    """Whether it is one of the modules, or a package around one."""
    return name in MODULES or any(each.startswith(f"{name}.") for each in MODULES)


@functools.cache
def members_of(module: str) -> dict[str, Any]:
    """Return what a program finds in a module, less what this version of Python does not have."""
    real = importlib.import_module(module)
    inner = {each.rpartition(".")[2]: None for each in MODULES if each.rpartition(".")[0] == module}
    return inner | {name: member for name, member in MODULES.get(module, {}).items() if hasattr(real, name)}


def imported_names(body: list[ast.stmt], *, for_editors_too: bool = False) -> dict[str, str]:
    """Return each name that an import binds, with the full name of what it stands for."""
    found: dict[str, str] = {}
    for node in walk(body):
        if isinstance(node, ast.ImportFrom) and (for_editors_too or not is_for_editors(node)):
            found |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names = ((alias.asname, alias.name, alias.name.partition(".")[0]) for alias in node.names)
            found |= {own or head: whole if own else head for own, whole, head in names}
    return found


class Imports:
    """Tells what imported names stand for. A name that the program also uses for a variable could be anything."""

    def __init__(self, body: list[ast.stmt], *, for_editors_too: bool = False) -> None:
        others = (node for node in walk(body) if not isinstance(node, ast.Import | ast.ImportFrom))
        self.variables = Counter(name for node in others for name in names_bound_by(node))
        """How often each name is bound by something other than an import."""
        found = imported_names(body, for_editors_too=for_editors_too)
        self.names = {name: full for name, full in found.items() if name not in self.variables}
        self._hidden = {name: full for name, full in found.items() if name in self.variables}

    def may_be_member(self, node: ast.expr) -> bool:
        """Whether it names a module's member, at least where no variable hides the module."""
        head, dot, rest = (dotted(node) or "").partition(".")
        module, _, member = ((self.names | self._hidden).get(head, "") + dot + rest).rpartition(".")
        return is_module(module) and member in members_of(module)

    def full_name(self, node: ast.expr) -> str:
        """Return what an expression names, such as `datetime.timedelta` for `dt.timedelta`, or an empty text."""
        head, dot, rest = (dotted(node) or "").partition(".")
        return self.names[head] + dot + rest if head in self.names else ""
