"""Read a callable's name, docstring, signature and annotations, through partials, decorators and methods."""

import contextlib
import dataclasses
import inspect
import re
import sys
from collections import abc
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import AfterValidator, BaseModel, PlainValidator, TypeAdapter, WithJsonSchema
from typing_extensions import TypedDict, is_typeddict

from wayline.engine.tools.schemas import TABLE, TABLE_NAME
from wayline.state.references import structured
from wayline.state.tables import loaded_class

Function = Callable[..., Any]


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something which is not there at run time."""

    reason: str


def layers(function: Any) -> Iterator[Any]:
    """Yield the callable, and each one that it wraps."""
    seen: list[Any] = []
    while function is not None and not any(function is layer for layer in seen):
        seen.append(function)
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
            function = getattr(function, "__wrapped__", None)
        else:
            function = type(function).__call__ if callable(function) else None


def name_of(function: Function) -> str:
    """Return the name. A callable object goes by its class."""
    named = next(layer for layer in layers(function) if hasattr(layer, "__name__") or not isinstance(layer, partial))
    return str(getattr(named, "__name__", type(named).__name__))


def docstring_of(function: Function) -> str:
    """Return the docstring. A callable object may have one on its class and one on `__call__`."""
    inherited = (None, *map(inspect.getdoc, (partial, partial.__call__, BaseModel)))
    texts = list(dict.fromkeys(text for layer in layers(function) if (text := inspect.getdoc(layer)) not in inherited))
    is_object = not (isinstance(function, partial) or hasattr(function, "__name__"))
    return "\n\n".join(map(str, texts if is_object else texts[:1]))


def is_async(function: Function) -> bool:
    """Whether calling it only makes a coroutine. A plain decorator might block, whatever it wraps."""
    for layer in layers(function):
        if inspect.isroutine(layer) or inspect.isclass(layer) or hasattr(layer, "__wrapped__"):
            return inspect.iscoroutinefunction(layer)
    return False


def bound_names(function: Function) -> set[str]:
    """The keywords that a partial has fixed."""
    return {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}


def signature_of(function: Function) -> inspect.Signature:
    """Return the signature less what a partial has fixed. Each annotation is resolved, or else is `Unresolved`."""
    bare = partial(function.func, *function.args, **function.keywords) if isinstance(function, partial) else function
    signature, bound, names = inspect.signature(bare), bound_names(function), _names_in_reach(function)
    parameters = [
        parameter.replace(annotation=_resolved(parameter.annotation, names))
        for parameter in signature.parameters.values()
        if parameter.name not in bound
    ]
    returns = function if inspect.isclass(function) else _resolved(signature.return_annotation, names)
    return signature.replace(parameters=parameters, return_annotation=returns)


def _names_in_reach(function: Function) -> dict[str, Any]:
    *_, core = layers(function)
    module = sys.modules.get(getattr(core, "__module__", None) or "")
    names = dict(getattr(core, "__globals__", None) or (vars(module) if module else {}))
    if inspect.isfunction(core):
        for name, cell in zip(core.__code__.co_freevars, core.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                names[name] = cell.cell_contents
    return names


def _resolved(annotation: Any, names: dict[str, Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return annotation
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        return Unresolved(str(error))


_LAZY = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


def return_hint(function: Function, *, has_artifact: bool = False) -> Any:
    """Return the type of what a caller gets. It is `Any` with no annotation, or one that says nothing of that."""
    try:
        hint = signature_of(function).return_annotation
        if get_origin(hint) in (abc.Awaitable, abc.Coroutine):
            hint = get_args(hint)[-1]
        if has_artifact:
            hint = get_args(hint)[0]
        if get_origin(hint) in _LAZY:
            hint = list[get_args(hint)[0]]  # type: ignore[misc]
    except (ValueError, TypeError, IndexError):
        return Any
    is_message = inspect.isclass(kind := get_origin(hint) or hint) and issubclass(kind, ToolOutputMixin)
    return Any if is_message or hint is inspect.Signature.empty or isinstance(hint, Unresolved) else hint


def result_schema(hint: Any) -> dict[str, Any]:
    """Return the schema of a result as plain data. It is empty for a type that has none."""
    try:
        return TypeAdapter(for_pydantic(hint, is_result=True)).json_schema(mode="serialization")
    except Exception:
        return {}


def for_pydantic(hint: Any, *, is_result: bool = False, outer: tuple[Any, ...] = ()) -> Any:
    """Rebuild `typing.TypedDict`, which pydantic refuses on Python 3.11. In a result, a named tuple is an object."""
    if table := table_hint(hint, is_result=is_result):
        return table
    is_record = is_result and inspect.isclass(hint) and _becomes_a_dict(hint)
    if is_record or (is_typeddict(hint) and not hasattr(hint, "__pydantic_config__")):
        if hint in outer:
            return dict
        fields = {}
        for name, (inner, is_required) in fields_of(hint).items():
            own = for_pydantic(inner, is_result=is_result, outer=(*outer, hint))
            fields[name] = own if is_required else NotRequired[own]
        rebuilt: Any = TypedDict(hint.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = None if is_record else hint.__doc__
        return rebuilt
    parts = tuple(for_pydantic(part, is_result=is_result, outer=outer) for part in get_args(hint))
    if all(new is old for new, old in zip(parts, get_args(hint), strict=True)):
        return hint
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[parts]


def table_hint(hint: Any, *, is_result: bool = False) -> Any:
    """Return a type that pydantic can check and describe in place of a pandas type, and None for any other."""
    rows = {"type": "array", "items": {"type": "object"}}
    if hint is loaded_class("pandas", "DataFrame"):
        schema = {"anyOf": [{**rows, "title": TABLE}] if is_result else [TABLE_NAME, rows]}
        return Annotated[Any, PlainValidator(partial(_as_frame, hint)), WithJsonSchema(schema)]
    if (get_origin(hint) or hint) is (series := loaded_class("pandas", "Series")) and not is_result:
        return Annotated[list[Any] | dict[str, Any], AfterValidator(series)]
    return None


def _as_frame(kind: Any, value: Any) -> Any:
    if isinstance(value, kind):
        return value
    if isinstance(rows := structured(value), list) and all(isinstance(row, dict) for row in rows):
        return kind(rows)
    raise ValueError("give a table that a tool returned, its name, or a list of rows")


def _becomes_a_dict(kind: type) -> bool:
    is_plain_dataclass = dataclasses.is_dataclass(kind) and not hasattr(kind, "__pydantic_serializer__")
    return is_plain_dataclass or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def fields_of(record: Any) -> dict[str, tuple[Any, bool]]:
    """Each key of a `TypedDict`, a dataclass or a named tuple, with its type and whether it is required."""
    hints = get_type_hints(record, include_extras=True)
    if dataclasses.is_dataclass(record):
        return {field.name: (hints[field.name], True) for field in dataclasses.fields(record)}
    if hasattr(record, "_fields"):
        return {name: (hints.get(name, Any), True) for name in record._fields}
    return {name: _unmarked(hint, name in record.__required_keys__) for name, hint in hints.items()}


def _unmarked(hint: Any, is_required: bool) -> tuple[Any, bool]:
    """`__required_keys__` misses a `NotRequired` that was written under `from __future__ import annotations`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired):
        return parts[0], origin is Required
    if origin is Annotated:
        inner, is_required = _unmarked(parts[0], is_required)
        return Annotated[inner, *parts[1:]], is_required
    return hint, is_required


IDEMPOTENCY_KEY = "idempotency_key"
CALLBACKS = "callbacks"
_KINDS = (ToolRuntime, InjectedStore, InjectedToolCallId, InjectedState, InjectedToolArg)


def wanted(hint: Any) -> Any:
    """What an annotation asks for: one of `_KINDS`, an `InjectedState` with its field, or `RunnableConfig`."""
    for mark in _marks(hint):
        if mark is RunnableConfig:
            return RunnableConfig
        for kind in _KINDS:
            if isinstance(mark, kind) or (inspect.isclass(mark) and issubclass(mark, kind)):
                return kind if kind is not InjectedState else mark if isinstance(mark, kind) else InjectedState()
    return None


def wants_callbacks(parameter: inspect.Parameter) -> bool:
    """Say whether this is LangChain's `callbacks` parameter, which it is unless annotated as something else."""
    marks = set(map(id, _marks(parameter.annotation)))
    return parameter.name == CALLBACKS and bool(marks & {id(parameter.empty), id(Any), id(BaseCallbackManager)})


def takes_bytes(hint: Any) -> bool:
    return any(mark is bytes for mark in _marks(hint))


def holds_table(hint: Any) -> bool:
    return table_hint(hint) is not None or any(map(holds_table, get_args(hint)))


def _marks(hint: Any) -> Iterator[Any]:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        yield from parts[1:]
        yield from _marks(parts[0])
    elif origin in (Union, UnionType):
        for part in parts:
            yield from _marks(part)
    else:
        yield origin or hint


_HEADINGS = [
    f"{kind}{word}" for kind in ("", "Other ", "Keyword ") for word in ("Parameters", "Params", "Args", "Arguments")
]
_UNDERLINED = re.compile(r"^([ \t]*\w[\w ]*?):?[ \t]*\n[ \t]*[-=]{3,}[ \t]*$", re.M)
_MOVED = "\0"
_EMPTIED_HEADING = re.compile(rf"^[ \t]*(?:{'|'.join(_HEADINGS)}):(?:\s*{_MOVED})++(?!\s*\**[a-z_]\w* ?[:(])", re.M)
"""A heading whose entries have all been moved."""
_PLAIN_TYPE = re.compile(r"(?:[\w.]+(?:\[.*\])?)?(?:,? *optional)?")


def split_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the rest of the text on one line, and a note for each of `names` that the docstring describes.

    The library finds the entries, and each is then cut out of the original. So text that it passes over is not lost.
    """
    rest, notes = docstring, dict[str, str]()
    for name, words in _entries(docstring) if names and "\n" in docstring else ():
        meant = [each.strip(" *") for each in name.split(",")]
        head = rf"^[ \t]*(?::param +(?P<before>[^:\n]*?) *)?{re.escape(name)}(?P<after> *[:(].*?)??"
        entry = re.search(head + r"\s*" + r"\s+".join(map(re.escape, words)) + r"[ \t]*$", rest, re.M)
        if entry and all(each in names and each not in notes for each in meant):
            rest = rest[: entry.start()] + _MOVED + rest[entry.end() :]
            notes |= dict.fromkeys(meant, _note(entry["before"] or entry["after"] or "", " ".join(words)))
    rest = _EMPTIED_HEADING.sub("", _UNDERLINED.sub(r"\1:", rest)).replace(_MOVED, "")
    return " ".join(rest.split()), {name: note for name, note in notes.items() if note}


def _entries(docstring: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each documented parameter's name and words."""
    from docstring_parser import Docstring, ParseError, google, numpydoc, rest

    sections = [google.Section(heading, "param", google.SectionType.MULTIPLE) for heading in _HEADINGS]
    styles: list[tuple[Callable[[str], Docstring], str]] = [
        (numpydoc.parse, docstring),
        (google.GoogleParser(sections).parse, docstring),
    ]
    styles += [
        (rest.parse, f"\n{paragraph}") for paragraph in docstring.split("\n\n")
    ]  # or an entry runs on into prose
    for parse, text in styles:
        with contextlib.suppress(ParseError):  # it is not in this style
            yield from ((param.arg_name, (param.description or "").split()) for param in parse(text).params)


def _note(kind: str, said: str) -> str:
    """Keep a type only where it says more than the schema does, such as a unit or a choice."""
    kind = re.sub(r"^\((.*)\)$", r"\1", kind.strip(" :"))
    return said if _PLAIN_TYPE.fullmatch(kind) else f"{said} ({kind})" if said else kind
