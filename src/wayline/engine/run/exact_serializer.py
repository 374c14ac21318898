"""A serializer from which a value comes back as it went in: of the same types, and not validated again.

LangGraph's own stores a model as its `model_dump`, and loads it by calling the class. A tuple becomes a list, and a
`Counter` a dict. This one keeps LangGraph's form for an object, `[module, name, arguments]` in a msgpack extension, so
any reader can load what it writes. But each part of a value is an object of its own, and a last item holds our notes.
"""

import contextlib
import copy
import dataclasses
import logging
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import time, timezone
from enum import Enum
from fractions import Fraction
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, cast

import ormsgpack
import pydantic_core
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_KW_ARGS as KEYWORDS
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_POS_ARGS as ARGUMENTS
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_SINGLE_ARG as ARGUMENT
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT as SNAPSHOT
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2 as MODEL
from langgraph.types import Command, Interrupt, Overwrite, Send
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, networks
from typing_extensions import is_typeddict

from wayline.engine.run import instances, internals
from wayline.state.classes import subclasses
from wayline.state.tables import is_frame
from wayline.state.values import free_name

Classes = Mapping[tuple[str, str], Sequence[type]]
"""By module and name. Classes that functions define may share both."""

logger = logging.getLogger(__name__)
_of_graph: ContextVar[Classes | None] = ContextVar("wayline_stored_classes", default=None)
_LANGGRAPHS = jsonplus.JsonPlusSerializer()
_SCALARS = frozenset({type(None), bool, float, str, bytes})
_ONLY_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_LIBRARIES = ("wayline.", "langchain_core.", "langgraph.")
"""Their classes, such as records and messages, are left to LangGraph's serializer, which they are made for."""
_COMMONEST = (b"wayline.", b"langchain_core.")
"""How the module of a record or a message starts, after the headers of a list and a short text."""
FRAME = "wayline.state.frames", "decoded"
"""The function that loads a pandas `DataFrame`."""
_WRAPPERS = (Command, Interrupt, Overwrite)
_FACTORIES = {each.__name__: each for each in (list, dict, set, int, float, str, bool, tuple, Counter)}
_AS_TEXT = {
    *(complex, Fraction, PurePosixPath, PureWindowsPath, pydantic_core.Url, pydantic_core.MultiHostUrl),
    *(each for each in map(vars(networks).get, networks.__all__) if isinstance(each, type)),
}
_CONTAINERS = {dict, tuple, set, frozenset, deque, Counter, OrderedDict, defaultdict}
_HARMLESS = {
    (each.__module__, each.__name__): each
    for each in (*_AS_TEXT, *_CONTAINERS, *_WRAPPERS, int, Send, Secret, SecretStr, SecretBytes)
}
"""The classes that load under any allowlist, since they only hold data."""
_BUILT_IN: tuple[Any, ...] = (dict, list, tuple, set, frozenset, str, bytes, int, float)


def is_stored_by_name(cls: type) -> bool:
    """Whether it is a class of the user's whose instances are stored with its name."""
    if cls in (BaseModel, Enum, bool, *_BUILT_IN, *_HARMLESS.values()) or cls.__module__.startswith(_LIBRARIES):
        return False
    is_data = issubclass(cls, (BaseModel, Enum, networks.AnyUrl, *_BUILT_IN)) and not is_typeddict(cls)
    return is_data or dataclasses.is_dataclass(cls) or hasattr(cls, "get_secret_value")


def by_name(classes: Iterable[type]) -> Classes:
    named: dict[tuple[str, str], list[type]] = {}
    for each in dict.fromkeys(classes):
        named.setdefault((each.__module__, each.__name__), []).append(each)
    return named


@contextlib.contextmanager
def for_graph(classes: Classes) -> Iterator[None]:
    """Tell the serializer, which many graphs may share, that it works for one of ours, which declares these classes."""
    token = _of_graph.set(classes)
    try:
        yield
    finally:
        _of_graph.reset(token)


class ExactSerializer(jsonplus.JsonPlusSerializer):
    declared: dict[tuple[str, str], Sequence[type]]
    """The classes of all our graphs that have used it. They serve a journal, and a plain graph around one of ours."""

    @classmethod
    def like(cls, serde: jsonplus.JsonPlusSerializer) -> "ExactSerializer":
        """Return one with the settings of a user's serializer, which stays as it is."""
        if isinstance(serde, cls):
            return serde
        exact: Any = copy.copy(serde)
        exact.__class__, exact.declared = _below(type(serde)), {}
        return cast("ExactSerializer", exact)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        """Store a value. One of another graph is stored as LangGraph would, unless it holds a declared class."""
        is_ours = _of_graph.get() is not None
        if is_ours or self.declared:
            with contextlib.suppress(ormsgpack.MsgpackEncodeError, RecursionError):  # LangGraph reports them below
                writer = _Writer(self)
                prepared = writer.prepared(obj)
                if is_ours or writer.has_declared:
                    return _LANGGRAPHS.dumps_typed(prepared)
        return super().dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._unpacked(data[1]) if data[0] == "msgpack" else super().loads_typed(data)

    def declared_as(self, module: str, name: str, path: str | None) -> list[type]:
        """Return the declared classes of this name. `path` is the qualified name, where that is known."""
        named = (_of_graph.get() or {}).get((module, name)) or self.declared.get((module, name), ())
        return [each for each in named if path in (None, each.__qualname__)]

    def _unpacked(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self._loaded, option=ormsgpack.OPT_NON_STR_KEYS)

    def _loaded(self, code: int, data: bytes) -> Any:
        if code == SNAPSHOT:
            return internals.DeltaSnapshot(self._unpacked(data))
        if code in (ARGUMENT, ARGUMENTS, KEYWORDS, MODEL) and not data.startswith(_COMMONEST, 2):
            module, name, _, *rest = ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
            notes = rest[-1] if rest and isinstance(rest[-1], dict) else None
            is_users = not module.startswith(_LIBRARIES) and (code in (KEYWORDS, MODEL) or notes is not None)
            if is_users or (module, name) in _HARMLESS or self.declared_as(module, name, None):
                stored = self._unpacked(data)[2]
                try:
                    if cls := self._class(module, name, notes or {}):
                        return _built(cls, code, stored, notes)
                    if notes is not None:
                        raise LookupError(
                            "name it in the graph's types, or in the serializer's allowed_msgpack_modules"
                        )
                except Exception as error:
                    is_ours = type(error) in (LookupError, instances.NewField)  # another's text may quote a secret
                    _warn_once(module, name, str(error) if is_ours else f"making it raised {type(error).__name__}")
                    return stored["root"] if notes and "root" in notes else _by_name(stored, notes or {})
        return super().loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data))))

    def _class(self, module: str, name: str, notes: dict[str, Any]) -> type | None:
        """Return the class of a stored object, or None if it is not allowed. Raise if it is gone."""
        if (module, name) in _HARMLESS:
            return _HARMLESS[module, name]
        if declared := self.declared_as(module, name, notes.get("path")):
            return declared[min(notes.get("number", 0), len(declared) - 1)]
        path = notes.get("path", name)
        if "[" in name:  # a generic model is equal to one of its origin with the same fields
            return self._class(module, name.partition("[")[0], {"path": path.partition("[")[0]})
        if self.with_msgpack_allowlist([(module, name)]) is not self:
            return None
        found: list[Any]
        if "<locals>" in path:
            bases = chain(*(_of_graph.get() or self.declared).values())
            found = [each for base in bases for each in subclasses(base) if each.__qualname__ == path]
        else:
            found = [import_module(module)]
            for part in path.split("."):
                found = [getattr(found[0], part, None)]
        for each in reversed(found):
            if isinstance(each, type) and each.__name__ == name:
                return each
        raise LookupError("its class is gone, or is defined in a function and not named by the graph's types")


@cache
def _below(cls: type) -> type:
    """Return a class in which a user's subclass of LangGraph's serializer finds ours as its `super()`."""
    return ExactSerializer if cls is jsonplus.JsonPlusSerializer else type(cls.__name__, (cls, ExactSerializer), {})


def _built(cls: Any, code: int, stored: Any, notes: dict[str, Any] | None) -> Any:
    """Make an object again. It has no `notes` if LangGraph's own serializer stored it."""
    if code in (MODEL, KEYWORDS):
        return _from_fields(cls, stored, notes)
    if cls is Send:
        return Send(*stored[:2], timeout=stored[2] if stored[2:] else None)
    if notes and cls is deque:
        return deque(stored, notes.get("maxlen"))
    if notes and cls is defaultdict:
        return defaultdict(_FACTORIES.get(notes.get("factory", "")), stored)
    built = cls(stored) if code == ARGUMENT else cls(*stored)
    if notes and notes.get("base") and built != next(base for base in _BUILT_IN if isinstance(built, base))(stored):
        raise LookupError("its class changes the value that it is given")
    return built


def _from_fields(cls: Any, stored: Any, notes: dict[str, Any] | None) -> Any:
    is_dataclass = dataclasses.is_dataclass(cls) and cls not in _WRAPPERS
    if not (is_dataclass or issubclass(cls, BaseModel)):
        return cls(**{name: value for name, value in stored.items() if name in getattr(cls, "_fields", stored)})
    if notes is None or "dump" in notes:
        return instances.dataclass_from_dump(cls, stored) if is_dataclass else instances.model_from_dump(cls, stored)
    extra = {key: stored[key] for key in notes.get("extra", ())}
    fields = _by_name({key: value for key, value in stored.items() if key not in extra}, notes)
    if is_dataclass:
        return instances.dataclass_from(cls, fields, has_others="others" in notes)
    return instances.model_from(cls, fields, extra, notes.get("unset", ()))


@lru_cache(maxsize=1000)
def _warn_once(module: str, name: str, why: str) -> None:
    logger.warning("A stored %s.%s is loaded as plain data: %s.", module, name, why)


def _by_name(stored: Any, notes: dict[str, Any]) -> Any:
    """Return an object's stored arguments, with each field under its name in place of its alias."""
    names = {key: name for name, key in notes.get("keys", {}).items()}
    return {names.get(key, key): value for key, value in stored.items()} if names else stored


class _Writer:
    """Puts an extension in place of each part of a value that LangGraph's serializer would not give back as it is."""

    def __init__(self, serializer: ExactSerializer) -> None:
        self._serializer = serializer
        self._secrets: list[Any] = []
        self.has_declared = False

    def prepared(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**64 else self._stored(ARGUMENT, int, str(value))
        if kind is list:
            return value if _is_plain(value) else [self.prepared(item) for item in value]
        if kind is dict:
            if all(type(key) in _SCALARS or (type(key) is int and abs(key) < 2**63) for key in value):
                return {key: self.prepared(item) for key, item in value.items()}
            return self._stored(ARGUMENT, dict, [list(pair) for pair in value.items()])  # a date would become text
        if kind is internals.DeltaSnapshot:
            return kind(self.prepared(value.value))
        if kind is Send:
            return Send(value.node, self.prepared(value.arg), timeout=value.timeout)
        if kind is tuple and value and type(value[0]) is Interrupt:  # LangGraph's own, which any reader must load
            return self.prepared(list(value))
        if kind in _WRAPPERS:
            return self._stored(KEYWORDS, kind, _fields(value))
        return value if kind.__module__.startswith(_LIBRARIES) else self._object(value, kind)

    def _object(self, value: Any, kind: type) -> Any:
        if isinstance(value, BaseModel):
            return self._model(value)
        if hasattr(kind, "get_secret_value"):
            self._secrets.append(value)
            return self._stored(ARGUMENT, kind, value.get_secret_value())
        if isinstance(value, Enum):
            return self._stored(ARGUMENT, kind, value.value)
        if dataclasses.is_dataclass(kind):
            fields = _fields(value)
            others = any(name not in fields and not hasattr(kind, name) for name in getattr(value, "__dict__", ()))
            keys = _keys(kind, tuple(fields), ())
            by_key = {keys.get(name, name): item for name, item in fields.items()}
            return self._stored(KEYWORDS, kind, by_key, keys=keys, others=others)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._stored(KEYWORDS, kind, dict(zip(kind._fields, value, strict=True)))
        if is_frame(value):
            from wayline.state.frames import encoded, zipped

            return ormsgpack.Ext(ARGUMENT, ormsgpack.packb([*FRAME, zipped(encoded(value))]))
        if kind in _AS_TEXT or isinstance(value, networks.AnyUrl):
            return self._stored(ARGUMENT, kind, str(value))
        if kind is time and isinstance(value.tzinfo, pydantic_core.TzInfo):
            return value.replace(tzinfo=timezone(value.utcoffset()))
        if kind is deque:
            return self._stored(ARGUMENT, kind, list(value), maxlen=value.maxlen)
        base = next((each for each in _BUILT_IN if isinstance(value, each)), None)
        if base is None:
            return value
        data = (
            list(value) if base in (tuple, set, frozenset) else base(value) if base is not str else str.__str__(value)
        )
        if kind is defaultdict:
            factory = next((name for name, each in _FACTORIES.items() if each is value.default_factory), None)
            return self._stored(ARGUMENT, kind, data, factory=factory) if factory else self.prepared(data)
        if kind in _CONTAINERS:
            return self._stored(ARGUMENT, kind, data)
        return self._stored(ARGUMENT, kind, data, base=True) if self._namesakes(kind) else self.prepared(base(data))

    def _model(self, model: BaseModel) -> Any:
        """Store a model's fields as they are, or else its dump."""
        kind, own, extra = type(model), vars(model), model.__pydantic_extra__ or {}
        names = [name for name, field in kind.__pydantic_fields__.items() if name in own and not field.exclude]
        keys, secrets = _keys(kind, tuple(names), tuple(extra)), len(self._secrets)
        with contextlib.suppress(ormsgpack.MsgpackEncodeError):  # the class may have a serializer for such a field
            stored = self._stored(
                MODEL,
                kind,
                {keys.get(name, name): own[name] for name in names} | extra,
                keys=keys,
                extra=list(extra),
                unset=[name for name in names if name not in model.model_fields_set],
                root=kind.__pydantic_root_model__,
            )
            if len(self._secrets) == secrets or not self._are_hidden(self._secrets[secrets:], model):
                return stored
        return self._stored(MODEL, kind, model.model_dump(), dump=True)

    def _are_hidden(self, secrets: list[Any], model: BaseModel) -> bool:
        """Whether the model's dump masks or leaves out one of the secrets that it holds."""
        writer = _Writer(self._serializer)
        writer.prepared(model.model_dump())
        return any(secret not in writer._secrets for secret in secrets)

    def _namesakes(self, kind: type) -> list[type]:
        """Return the declared classes with this one's qualified name, if it is among them."""
        declared = self._serializer.declared_as(kind.__module__, kind.__name__, kind.__qualname__)
        self.has_declared |= kind in declared
        return declared if kind in declared else []

    def _stored(self, code: int, kind: type, arguments: Any, **notes: Any) -> ormsgpack.Ext:
        namesakes = self._namesakes(kind)
        notes |= {"path": kind.__qualname__, "number": namesakes and namesakes.index(kind)}
        notes = {key: note for key, note in notes.items() if note}
        parts = [kind.__module__, kind.__name__, self.prepared(arguments), notes]
        return ormsgpack.Ext(code, _LANGGRAPHS.dumps_typed(parts)[1])


def _is_plain(value: Any) -> bool:
    """Whether msgpack gives a value back as it is. Packing it takes a tenth of the time of a walk in Python."""
    try:
        ormsgpack.packb(value, option=_ONLY_PLAIN)
    except ormsgpack.MsgpackEncodeError:
        return False
    return True


@lru_cache(maxsize=256)
def _keys(kind: type, names: tuple[str, ...], extra: tuple[str, ...]) -> dict[str, str]:
    """Return the key of each field that is stored under its alias, by which LangGraph's serializer can load it."""
    config = instances.config_of(kind)
    described = getattr(kind, "__pydantic_fields__", {})
    keys: dict[str, str] = {}
    taken = set(extra)
    for name in names:
        alias = (
            described[name].validation_alias if name in described and config.get("validate_by_alias", True) else name
        )
        key = next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)
        keys[name] = key = free_name(key, taken) if key in taken else key
        taken.add(key)
    return {name: key for name, key in keys.items() if name != key}


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
