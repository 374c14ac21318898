"""Name a graph by its code, its settings and the data that they use, alike in every process.

A saved run counts only while that name is unchanged. What the runs change themselves, such as a log, a cache or a
counter, is read as it was before them.
"""

import contextlib
import dataclasses
import dis
import functools
import importlib.util
import operator
import re
import site
import string
import sys
import sysconfig
import uuid
from collections import ChainMap, UserDict, deque
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from fractions import Fraction
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, ForwardRef, get_args, get_origin

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from wayline.engine.model.profile import name_of
from wayline.state.values import digest, from_table, plain

_MODEL_OPTIONS = (
    *("temperature", "top_p", "top_k", "seed", "n", "logit_bias", "stop", "stop_sequences"),
    *("frequency_penalty", "presence_penalty", "repeat_penalty"),
    *("max_tokens", "max_output_tokens", "num_predict", "num_ctx", "verbosity"),
    *("reasoning", "reasoning_effort", "effort", "thinking", "thinking_budget", "thinking_level", "output_config"),
    *("native_tools", "grammar", "send_reasoning", "format", "model_kwargs", "extra_body"),
)
"""The options that shape a model's replies, as the providers' LangChain classes name them. Its key is not one."""
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_FRAMEWORKS = ("wayline", "langchain", "langgraph", "pydantic")
"""The libraries whose objects hold a graph's settings. Another library's object, such as a client, is not opened."""
_DECLARED = ("__annotations__", "__doc__", "__pydantic_fields__")
_RECORDS = (BaseModel, SimpleNamespace, UserDict, ChainMap, string.Template)
_COMPILED = ("nodes", "channels", "trigger_to_nodes")
_ABSENT = object()
_ITEMS = (list, set, deque)

_CHANGED: dict[int, tuple[object, dict[Any, tuple[Any, Any]]]] = {}
"""By id, each object that a run has changed in this process, with each changed entry's first and latest value."""


class Fingerprints:
    """Takes fingerprints, and watches the objects that went into them."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[object, dict[Any, Any]]] = {}
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, value: object) -> str:
        self._known = {}
        try:
            return digest(self._describe(value))
        except RecursionError:  # what cannot be read to its end may have changed
            return uuid.uuid4().hex

    def note_changes(self) -> None:
        """Put what has changed since the fingerprints were taken down to the runs, so that later ones leave it out."""
        for holder, old in self._watched.values():
            new = _entries(holder)
            for key in old.keys() | new.keys():
                was, now = old.get(key, _ABSENT), new.get(key, _ABSENT)
                is_same = [*map(id, was)] == [*map(id, now)] if isinstance(holder, _ITEMS) else was is now
                if not is_same:
                    changes = _CHANGED.setdefault(id(holder), (holder, {}))[1]
                    first, latest = changes.get(key, (was, was))
                    changes[key] = first if latest is was or isinstance(holder, _ITEMS) else was, now
            self._watched[id(holder)] = holder, new

    def _before_runs(self, holder: object) -> dict[Any, Any]:
        """Return an object's entries, with the runs' changes undone. An entry that was set since is the user's."""
        if id(holder) not in self._watched:
            self._watched[id(holder)] = holder, _entries(holder)
        entries = self._watched[id(holder)][1]
        if id(holder) not in _CHANGED:
            return entries
        changes = _CHANGED[id(holder)][1].items()
        undone = {
            k: first for k, (first, now) in changes if isinstance(holder, _ITEMS) or entries.get(k, _ABSENT) is now
        }
        return {key: value for key, value in (entries | undone).items() if value is not _ABSENT}

    def _describe(self, value: object) -> object:
        if value is None or type(value) in (str, float, bool):
            return value
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            self._known[id(value)] = value, digest([self._describe(part) for part in self._parts(value)])
        return [self._known[id(value)][1]]

    def _parts(self, value: Any) -> Iterator[object]:
        """Yield what tells a value from others of its type."""
        kind = type(value)
        yield kind.__name__ if isinstance(value, Enum) else kind  # an enum's class leads back to its members
        if isinstance(value, (dict, FunctionType, *_ITEMS)) and hasattr(value, "__dict__"):
            yield vars(value)
        match value:
            case Enum():
                yield from (value.name, value.value)
            case int():
                yield hex(value)
            case bytes() | bytearray():
                yield value.hex()
            case BaseLanguageModel():
                yield name_of(value)
                yield from ((name, getattr(value, name, None)) for name in _MODEL_OPTIONS)
            case BaseCheckpointSaver() | BaseStore() | BaseCache():
                pass
            case CompiledStateGraph():  # LangGraph compiles edges in no fixed order, so they are read from the builder
                yield {name: node.bound for name, node in value.nodes.items()}
                yield from (each for each in sorted(vars(value).items()) if each[0] not in _COMPILED)
            case BaseMessage():
                yield {**vars(value), "id": None}  # which may be drawn at random
            case SecretStr() | SecretBytes() | Secret():
                yield value.get_secret_value()
            case re.Pattern():
                yield from (value.pattern, value.flags)
            case ForwardRef() | Fraction() | range() | operator.itemgetter() | operator.attrgetter():
                yield repr(value)
            case _ if get_origin(value):
                yield from (get_origin(value), *get_args(value))
            case dict() | MappingProxyType():
                yield from self._before_runs(value).items()
            case tuple():
                yield from value
            case list() | deque():
                yield from self._before_runs(value)[""]
            case set() | frozenset():
                items = self._before_runs(value)[""] if isinstance(value, set) else value
                yield from sorted(digest(self._describe(item)) for item in items)
            case functools.partial():
                yield from (value.func, value.args, value.keywords)
            case MethodType():
                yield from (value.__func__, value.__self__)
            case BuiltinFunctionType():
                yield from (value.__qualname__, value.__self__)
            case property():
                yield from (value.fget, value.fset)
            case functools.cached_property():
                yield value.func
            case FunctionType():
                yield from self._function(value)
            case CodeType():
                yield from (value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, value.co_consts)
            case ModuleType():
                yield from self._module(value, [name for name in vars(value) if not name.startswith("__")])
            case type():
                yield from self._class(value)
            case _:
                yield from self._object(value)

    def _function(self, function: FunctionType) -> Iterator[object]:
        """Yield a function's code and what it closes over. Unless it is a library's, also the globals that it uses."""
        code, cells = function.__code__, function.__closure__ or ()
        yield from (code, function.__defaults__, function.__kwdefaults__)
        used = [self._before_runs(cell).get("") for cell in cells]
        if _is_library(function.__globals__.get("__name__")):
            yield from used
            return
        steps = list(_instructions(code))
        scope = self._before_runs(function.__globals__)
        used += [scope.get(step.argval) for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used += _imports(steps, function.__globals__)
        names = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
        for value in used:
            yield from self._module(value, names) if isinstance(value, ModuleType) else [value]

    def _module(self, module: ModuleType, names: Collection[str]) -> Iterator[object]:
        """Yield what a module of the user's has under these names."""
        if _is_library(module.__name__):
            yield module.__name__
            return
        scope = self._before_runs(vars(module))
        for name in filter(scope.__contains__, names):
            is_module = isinstance(scope[name], ModuleType)
            yield from (
                self._module(scope[name], [n for n in names if n != name]) if is_module else [(name, scope[name])]
            )

    def _class(self, kind: type) -> Iterator[object]:
        yield kind.__qualname__
        is_importable = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
        if kind.__module__ == "builtins" or (is_importable and _is_library(kind.__module__)):
            return
        yield from kind.__bases__
        for name, member in self._before_runs(kind).items():
            if not name.startswith("__") or name in _DECLARED or isinstance(member, FunctionType):
                yield name, member

    def _object(self, value: Any) -> Iterator[object]:
        kind = type(value)
        is_record = dataclasses.is_dataclass(kind) or isinstance(value, _RECORDS)
        if isinstance(value, str | float):
            yield str(value)
        elif is_record or kind.__module__.startswith(_FRAMEWORKS) or not _is_library(kind.__module__):
            for name, held in sorted(self._before_runs(value).items()):
                if not isinstance(getattr(kind, name, None), functools.cached_property):
                    yield name, held
        elif hasattr(value, "__wrapped__"):
            yield value.__wrapped__
        elif (table := from_table(value)) is not NotImplemented:
            yield digest(plain(table))
        elif not isinstance(value, Iterator | Mapping):
            with contextlib.suppress(ValueError):  # a date, a path or a decimal has a form in JSON, and a client none
                yield to_jsonable_python(value)


def _entries(holder: Any) -> dict[Any, Any]:
    """Return a shallow copy of what an object holds. A variable's value, or a list of the items, is under `""`."""
    if isinstance(holder, dict | MappingProxyType):
        return dict(holder)
    if isinstance(holder, _ITEMS):
        return {"": list(holder)}
    if isinstance(holder, CellType):
        try:
            return {"": holder.cell_contents}
        except ValueError:  # not assigned yet
            return {}
    if isinstance(holder, type):
        return dict(vars(holder))
    members = (each for kind in type(holder).__mro__ for each in vars(kind).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType) and name != "__dict__"]
    held = {name: getattr(holder, name, None) for name in slots if name != "__pydantic_fields_set__"}
    return held | dict(getattr(holder, "__dict__", {}))


def _is_library(module: str | None) -> bool:
    """Return whether a module is Python's, Wayline's or an installed package's, and so not one that the user edits."""
    package = (module or "").partition(".")[0]
    if package == "wayline" or package in sys.builtin_module_names:
        return True
    loaded = sys.modules.get(module or "") or sys.modules.get(package)
    if loaded is None:
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        return spec is not None and (spec.origin or "").startswith(_INSTALLED)
    return package != "__main__" and (getattr(loaded, "__file__", None) or "").startswith(_INSTALLED)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imports(steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[ModuleType]:
    """Yield the user's modules that a function imports in its body."""
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (level.argval or not _is_library(step.argval)):
            with contextlib.suppress(Exception):  # the run will report it, if it comes to that line
                yield __import__(step.argval, scope, None, names.argval, level.argval)
