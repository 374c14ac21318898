"""The type of a value as a program has it: read from an annotation or a JSON schema, and written as Python."""

import dataclasses
import functools
import inspect
from collections import abc
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from enum import Enum, StrEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin
from uuid import UUID

import pydantic
from pydantic import BaseModel, PlainSerializer, RootModel, WithJsonSchema, WrapSerializer
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from wayline.engine.tools.callables import fields_of, result_schema, return_hint
from wayline.engine.tools.parameters import shown_name
from wayline.engine.tools.schemas import KEYS_ARE, TABLE, has, inlined, options_of
from wayline.state.values import plain

TEXT_IN_JSON = (Decimal, datetime, date, time, timedelta, UUID)
"""The classes that a program gets as they are, and a model as text."""
_SCALARS = (NoneType, bool, int, float, str, bytes, *TEXT_IN_JSON)
_STANDS_FOR: dict[Any, type] = {
    bytearray: bytes,
    **dict.fromkeys((pydantic.AwareDatetime, pydantic.NaiveDatetime, pydantic.PastDatetime), datetime),
    pydantic.FutureDatetime: datetime,
    **dict.fromkeys((pydantic.PastDate, pydantic.FutureDate), date),
}
_COLLECTIONS = {abc.Mapping: dict, tuple: tuple, frozenset: frozenset, abc.Set: set}
_BY_JSON_TYPE = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}


@dataclass(frozen=True)
class OnlyBest:
    """Marks a returned list as the top of a ranking, whose length says nothing of how many items match."""

    count: int


class Field(NamedTuple):
    type: "ValueType"
    is_required: bool = True
    alias: str | None = None


@dataclass(frozen=True)
class ValueType:
    kind: type | None = None
    """The value's class, where one is known."""
    parts: "tuple[ValueType, ...]" = ()
    """A collection's item, a dict's key and value, or each place of a tuple that `is_fixed`."""
    is_fixed: bool = False
    fields: dict[str, Field] = field(default_factory=dict)
    is_open: bool = False
    """Whether it may have other fields too."""
    options: "tuple[ValueType, ...]" = ()
    """The members of a union."""
    text: str = ""
    """How it is written, if not by its class."""
    only_best: OnlyBest | None = None

    def is_a(self, *kinds: type) -> bool:
        return self.kind is not None and issubclass(self.kind, kinds)

    @property
    def is_object(self) -> bool:
        """Whether it is a pydantic model or a dataclass."""
        return self.is_a(BaseModel) or dataclasses.is_dataclass(self.kind)


UNKNOWN = ValueType()


def field_of(own: ValueType, key: str) -> Field | None:
    return own.fields.get(key) or next((each for each in own.fields.values() if each.alias == key), None)


def map_parts(data: Any, own: ValueType, change: abc.Callable[[Any, ValueType], Any]) -> Any:
    """Return plain data with a change made to each part whose type is known, from the inside out."""
    if len(options := [each for each in own.options if each.kind is not NoneType]) == 1:
        own = options[0]
    if isinstance(data, list) and own.parts:
        parts = own.parts if own.is_fixed and len(own.parts) == len(data) else own.parts[:1] * len(data)
        data = [map_parts(item, part, change) for item, part in zip(data, parts, strict=True)]
    elif isinstance(data, dict) and (own.fields or own.parts):
        other = Field(own.parts[-1] if own.is_a(dict) and own.parts else UNKNOWN)
        data = {key: map_parts(item, (field_of(own, key) or other).type, change) for key, item in data.items()}
    return data if data is None or own.kind is None else change(data, own)


def in_one_form(data: Any, own: ValueType) -> Any:
    """Return the same data for all the ways to write a value, such as `"10.10"` and `10.1` for a `Decimal`."""
    with suppress(ValueError, TypeError, ArithmeticError):
        if own.kind is Decimal:
            return str(Context(MAX_PREC).normalize(Decimal(str(data))) or 0)
        if own.kind is float and not isinstance(data, int):  # a float would make two long integers one
            return int(number) if (number := float(data)).is_integer() else number
        if own.kind in TEXT_IN_JSON:
            return plain(_adapter(own.kind).validate_python(data))
    return sorted(data, key=repr) if own.kind in (set, frozenset) and isinstance(data, list) else data


@functools.cache
def _adapter(kind: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def of_hint(hint: Any, *, is_given: bool = False, outer: tuple[type, ...] = ()) -> ValueType:
    """Return the type of a result, or with `is_given` of an argument. `outer` are the classes that it is a part of."""

    def inner(part: Any) -> ValueType:
        return of_hint(part, is_given=is_given, outer=outer)

    origin, parts = get_origin(hint), get_args(hint)
    kind = NoneType if hint is None else origin or hint
    if origin is Annotated:
        own = inner(parts[0])
        if not is_given and any(isinstance(mark, PlainSerializer | WrapSerializer) for mark in parts):
            return ValueType(options=(own, of_schema(inlined(result_schema(hint)))))
        if own.kind in (None, dict) and not own.options and any(isinstance(mark, WithJsonSchema) for mark in parts):
            return of_schema(inlined(result_schema(hint)))
        return replace(own, only_best=next((mark for mark in parts if isinstance(mark, OnlyBest)), None))
    if origin in (Union, UnionType):
        return ValueType(options=tuple(map(inner, parts)))
    if origin is Literal:
        return _one_of(parts)
    if kind is Any or isinstance(kind, TypeVar):
        return UNKNOWN
    if not inspect.isclass(kind):  # a `NewType` or a type alias
        with suppress(AttributeError, NameError):
            meant = getattr(kind, "__supertype__", None) or kind.__value__
            return UNKNOWN if kind in outer else of_hint(meant, is_given=is_given, outer=(*outer, kind))
        return UNKNOWN
    if issubclass(kind, Enum):
        return ValueType(kind) if kind.__members__ else UNKNOWN
    if is_typeddict(kind) or issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return _of_record(kind, dict(zip(getattr(kind, "__parameters__", ()), parts, strict=False)), is_given, outer)
    if scalar := _STANDS_FOR.get(kind) or next((each for each in _SCALARS if issubclass(kind, each)), None):
        return ValueType(scalar)
    if issubclass(kind, abc.Iterable) and kind.__module__.partition(".")[0] in ("builtins", "collections"):
        own_kind = next((each for base, each in _COLLECTIONS.items() if issubclass(kind, base)), list)
        is_fixed = own_kind is tuple and bool(parts) and ... not in parts
        items = [inner(part) for part in parts if part is not ...]
        if own_kind is dict and len(items) == 1:  # a `Counter`
            items.append(ValueType(int))
        return ValueType(own_kind, tuple(items if is_fixed or own_kind is dict else items[:1]), is_fixed)
    return of_schema(inlined(result_schema(hint)))


def _of_record(kind: Any, variables: dict[Any, Any], is_given: bool, outer: tuple[type, ...]) -> ValueType:
    """Return the type of a class with fields. `variables` has what the type variables of a generic one stand for."""

    def inner(part: Any) -> ValueType:
        if isinstance(part, TypeVar):
            part = variables.get(part, Any)
        elif variables and get_origin(part) and (free := getattr(part, "__parameters__", ())):
            part = part[tuple(variables.get(each, Any) for each in free)]
        return of_hint(part, is_given=is_given, outer=(*outer, kind))

    if kind in outer:
        return ValueType(dict if is_typeddict(kind) else kind, is_open=True)
    if issubclass(kind, RootModel):
        return inner(kind.model_fields["root"].rebuild_annotation())
    hooks = None if is_given else getattr(kind, "__pydantic_decorators__", None)
    if hooks and hooks.model_serializers:
        return of_schema(inlined(result_schema(kind)))
    serialized = {name for each in hooks.field_serializers.values() for name in each.info.fields} if hooks else set()
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    try:
        declared = _declared(kind)
    except (NameError, TypeError):  # an annotation names what is not there at run time
        return UNKNOWN
    fields = {}
    for name, about in declared.items():
        own = inner(about.rebuild_annotation())
        own = _with_enum_values(own) if config.get("use_enum_values") else own
        if serialized & {name, "*"} or (hooks and own.kind in (config.get("json_encoders") or ())):
            # A program gets what the serializer gives, unless the value can be read back from that.
            data = field_of(of_schema(inlined(result_schema(kind))), about.serialization_alias or name)
            own = ValueType(options=(own, data.type if data else UNKNOWN))
        if is_given and about.init is not False:
            fields[shown_name(name, about)] = Field(own, about.is_required())
        elif not is_given and not about.exclude:
            fields[name] = Field(own, about.is_required() or not is_typeddict(kind), about.serialization_alias)
    for name, computed in () if is_given else getattr(kind, "model_computed_fields", {}).items():
        getter = getattr(computed.wrapped_property, "fget", None) or computed.wrapped_property.func
        fields[name] = Field(inner(return_hint(getter)), alias=computed.alias)
    if is_typeddict(kind):
        return ValueType(dict, fields=fields, is_open=config.get("extra") == "allow")
    places = tuple(each.type for each in fields.values()) if issubclass(kind, tuple) else ()
    return ValueType(kind, places, bool(places), fields, is_open=config.get("extra") == "allow")


def _declared(kind: Any) -> dict[str, FieldInfo]:
    """Return the fields of any kind of record, in pydantic's form."""
    if own := getattr(kind, "__pydantic_fields__", None):
        return dict(own)
    if issubclass(kind, BaseModel):
        return {}
    given = inspect.signature(kind).parameters if not is_typeddict(kind) else {}
    optional = {name for name, parameter in given.items() if parameter.default is not parameter.empty}
    fields = {}
    for name, (hint, is_required) in fields_of(kind).items():
        fields[name] = FieldInfo.from_annotated_attribute(hint, ... if is_required and name not in optional else None)
        fields[name].init = is_typeddict(kind) or name in given
    return fields


def _with_enum_values(own: ValueType) -> ValueType:
    if own.kind and issubclass(own.kind, Enum):
        return _one_of([member.value for member in own.kind])
    return replace(
        own, parts=tuple(map(_with_enum_values, own.parts)), options=tuple(map(_with_enum_values, own.options))
    )


def _one_of(values: abc.Sequence[Any]) -> ValueType:
    kinds = set(map(type, values))
    written = (f"{type(value).__name__}.{value.name}" if isinstance(value, Enum) else repr(value) for value in values)
    return ValueType(kinds.pop() if len(kinds) == 1 else None, text="|".join(written))


def of_schema(schema: Any) -> ValueType:
    """Return the type of JSON data, given a schema with no references."""
    if not isinstance(schema, dict):
        return UNKNOWN
    if has(schema, "enum") or "const" in schema:
        return _one_of(schema.get("enum") or [schema["const"]])
    others, kind = schema.get("additionalProperties"), schema.get("type")
    if schema.get("title") == TABLE:
        return ValueType(list, (ValueType(dict),), text="table")
    if has(schema, "properties"):
        return ValueType(dict, fields=_properties(schema), is_open=bool(others or schema.get("patternProperties")))
    if options := options_of(schema) or [{**schema, "type": each} for each in (kind if isinstance(kind, list) else ())]:
        return ValueType(options=tuple(map(of_schema, options)))
    if has(schema, "prefixItems"):
        return ValueType(list, tuple(map(of_schema, schema["prefixItems"])), is_fixed=True)
    if kind == "array" or (kind is None and "items" in schema):
        return ValueType(list, (of_schema(schema.get("items")),))
    if kind == "object":
        key = ValueType(str, text=f"<{schema[KEYS_ARE]}>" if KEYS_ARE in schema else "")
        return ValueType(dict, (key, of_schema(others)) if isinstance(others, dict) else ())
    return ValueType(_BY_JSON_TYPE.get(str(kind)))


def _properties(schema: dict[str, Any]) -> dict[str, Field]:
    required = schema.get("required", [])
    return {name: Field(of_schema(own), name in required) for name, own in schema.get("properties", {}).items()}


def of_parameters(schema: dict[str, Any], model: Any) -> dict[str, Field]:
    """Return the parameters of a tool's schema. They have the types that `model` gives them, if that is pydantic's."""
    fields = _properties(schema)
    for name, about in getattr(model, "model_fields", {}).items():
        key = shown_name(name, about) if shown_name(name, about) in fields else name
        if key in fields and (own := of_hint(about.annotation, is_given=True)) != UNKNOWN:
            fields[key] = fields[key]._replace(type=own)
    others = dict(schema.get("patternProperties", {}))
    if schema.get("additionalProperties", False) is not False:
        others["others"] = schema["additionalProperties"]
    return fields | {f"**{name}": Field(of_schema(own)) for name, own in others.items()}


def in_python(own: ValueType, shown: dict[str, ValueType]) -> str:
    """Write a type. A class is spelled out the first time, and noted in `shown`. From then on its name is enough."""
    if own.text:
        return own.text
    if own.options:
        return "|".join(dict.fromkeys(in_python(option, shown) for option in own.options))
    if own.kind is None or own.kind is NoneType:
        return "None" if own.kind else "Any"
    name = own.kind.__name__
    if own.kind is dict and own.fields:
        return f"{{{fields_in_python(own.fields, shown)}}}"
    if issubclass(own.kind, StrEnum):  # in every use, its members are their text
        return _one_of([member.value for member in own.kind]).text
    if own.fields or own.is_a(Enum):
        if shown.get(name) == own:
            return name
        shown[name] = own
        if issubclass(own.kind, Enum):
            return "|".join(_member_text(name, member) for member in own.kind)
        return f"{name}({fields_in_python(own.fields, shown)})"
    if all(part == UNKNOWN for part in own.parts) and not own.is_fixed:
        return name
    parts = ", ".join(in_python(part, shown) for part in own.parts)
    if own.is_fixed:
        return f"[{parts}]" if own.kind is list else f"{name}[{parts}]"
    return f"{name}[{parts}, ...]" if own.kind is tuple else f"{name}[{parts}]"


def _member_text(enum: str, member: Enum) -> str:
    """Write a member, with its value unless that is its name in lower case."""
    return f"{enum}.{member.name}" + ("" if member.value == member.name.lower() else f"={member.value!r}")


def fields_in_python(fields: dict[str, Field], shown: dict[str, ValueType]) -> str:
    return ", ".join(
        f"{name}{'' if own.is_required else '?'}: {in_python(own.type, shown)}" for name, own in fields.items()
    )
