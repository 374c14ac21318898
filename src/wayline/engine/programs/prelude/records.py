"""Classes that hold data: dataclasses, named tuples, enums, and the objects and members that tools give."""

import collections
import copy
import functools
import json
from typing import Any

from wayline.engine.programs.prelude.base import (
    NATIVE_METHODS,
    RECEIVERS,
    Function,
    Object,
    bare,
    callee,
)
from wayline.engine.programs.prelude.calls import call, host_tuples
from wayline.engine.programs.prelude.errors import error_class, standard_error
from wayline.engine.programs.prelude.objects import NOTHING, formatted, less, set_attribute

classes_by_name: dict[str, Any] = {}
"""The program's own classes of data, and those that stand for the host's, by their full names."""


def entered(kind: Any) -> Any:
    classes_by_name[f"<program>.{kind.__name__}"] = kind
    return kind


# Dataclasses


class Field:
    def __init__(
        self,
        *,
        default: Any = NOTHING,
        default_factory: Any = None,
        init: bool = True,
        repr: bool = True,
        compare: bool = True,
        kw_only: bool = False,
        metadata: Any = None,
    ) -> None:
        self.name, self.default, self.default_factory, self.metadata = "", default, default_factory, metadata or {}
        self.init, self.repr, self.compare, self.kw_only = init, repr, compare, kw_only


def dataclass(
    kind: Any = None,
    *,
    eq: bool = True,
    order: bool = False,
    frozen: bool = False,
    kw_only: bool = False,
    slots: bool = False,
    unsafe_hash: bool = False,
) -> Any:
    """Make a dataclass. The rewriting has given the class `annotated_` and `defined_`, its own names."""
    if kind is None:
        return functools.partial(dataclass, eq=eq, order=order, frozen=frozen, kw_only=kw_only, unsafe_hash=unsafe_hash)
    kind.fields_ = dict(getattr(kind, "fields_", {}))
    for name in kind.annotated_:
        given = getattr(kind, name, NOTHING)
        field = kind.fields_[name] = given if isinstance(given, Field) else Field(default=given)
        field.name, field.kw_only = name, field.kw_only or kw_only
        if isinstance(field.default, list | dict | set):
            raise ValueError(f"mutable default {type(field.default)} for field {name} is not allowed")
        if field.default is not NOTHING:
            setattr(kind, name, field.default)
    made: dict[str, Any] = {"__init__": fill_fields, "__repr__": fields_text}
    made["__match_args__"] = tuple([name for name in kind.fields_ if not kind.fields_[name].kw_only])
    if eq:
        made["__eq__"] = lambda self, other: type(self) is type(other) and compared_by(self) == compared_by(other)
        made["__hash__"] = (lambda self: hash(compared_by(self))) if frozen or unsafe_hash else None
    if order:
        made.update(__lt__=in_order(False), __le__=in_order(True))
    for name in [name for name in made if name not in kind.defined_]:
        setattr(kind, name, made[name])
    kind.attributes_, kind.is_frozen_ = tuple(kind.fields_), frozen
    return entered(kind)


def fill_fields(self: Any, /, *args: Any, **kwargs: Any) -> None:
    taken = [field for field in self.fields_.values() if field.init]
    by_place = [field.name for field in taken if not field.kw_only][: len(args)]
    wrong = [name for name in kwargs if name in by_place or name not in [field.name for field in taken]]
    if wrong or len(args) > len(by_place):
        raise TypeError(f"{type(self).__name__}() cannot take {wrong[0] if wrong else 'so many arguments'}")
    kwargs.update(zip(by_place, args))  # noqa: B905
    for field in self.fields_.values():
        if field.name in kwargs:
            setattr(self, field.name, kwargs[field.name])
        elif field.default_factory:
            setattr(self, field.name, callee(field.default_factory)())
        elif field.default is not NOTHING:
            setattr(self, field.name, field.default)
        elif field.init:
            raise TypeError(f"{type(self).__name__}() is missing the argument {field.name!r}")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def fields_text(self: Any) -> str:
    shown = [f"{name}={getattr(self, name)!r}" for name, field in self.fields_.items() if field.repr]
    return f"{type(self).__name__}({', '.join(shown)})"


def compared_by(self: Any) -> tuple[Any, ...]:
    return tuple([getattr(self, name) for name, field in self.fields_.items() if field.compare])


def in_order(or_equal: bool) -> Function:
    return lambda self, other: (
        less(compared_by(self), compared_by(other), or_equal) if type(self) is type(other) else NotImplemented
    )


def total_ordering(kind: Any) -> Any:
    """Complete a class that has `__eq__` and one of the four orders."""
    orders = {"__lt__": [-1], "__le__": [-1, 0], "__gt__": [1], "__ge__": [0, 1]}
    given = [name for name in orders if hasattr(kind, name)]

    def place(self: Any, other: Any) -> int:
        side = sum(orders[given[0]])
        return 0 if self == other else side if getattr(self, given[0])(other) else -side

    def derived(name: str) -> Function:
        return lambda self, other: place(self, other) in orders[name]

    for missing in [name for name in orders if name not in given]:
        setattr(kind, missing, derived(missing))
    return kind


def dumped(value: Any, make: Any = dict) -> Any:
    """Return a copy of a value with a dict, or a tuple, for each dataclass or model in it."""
    if hasattr(value, "fields_"):
        fields = {name: dumped(getattr(value, name), make) for name in value.fields_}
        return fields if make is dict else tuple(fields.values())
    if type(value) in (list, tuple):
        return type(value)([dumped(item, make) for item in value])
    if type(value) is dict:
        return {key: dumped(item, make) for key, item in value.items()}
    return value.copy() if isinstance(value, set | dict) else value


def replaced(value: Any, /, **changes: Any) -> Any:
    if isinstance(value, Record):
        return value.model_copy(update=changes)
    return type(value)(**{**{name: getattr(value, name) for name, own in value.fields_.items() if own.init}, **changes})


def named_tuple(name: str, fields: list[str], defaults: list[Any]) -> Any:
    return entered(collections.namedtuple(name, fields, defaults=defaults))


# Objects from the host


class Record(Object):
    """A tool's model or dataclass. It can also be read as the dict that a model is shown of it."""

    about_: Any
    keys_: dict[str, str]
    """By its key in that dict, each field's name."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        """Have the host make one, so that the class's own defaults and validators apply."""
        made = call(0, ":new", [type(self).about_[0][0], list(args), kwargs], {}, False)
        self.fill_(made.about_, [getattr(made, name) for name in made.about_[2]])
        self.unset_ = tuple([name for key, name in self.keys_.items() if key not in kwargs and name not in kwargs])

    def fill_(self, about: Any, values: Any) -> Any:
        self.about_, self.attributes_, self.unset_ = about, about[2], about[4]
        self.keys_, self.fields_ = layout_of(about[2], about[3])
        for place in range(len(values)):
            setattr(self, about[2][place], values[place])
        return self

    def marked_(self) -> Any:
        about = (*self.about_[:4], self.unset_, *self.about_[5:])
        return "object", about, tuple([getattr(self, name) for name in self.fields_])

    def __repr__(self) -> str:
        return fields_text(self)

    def __str__(self) -> str:
        is_model = self.about_[1] == "model"
        return " ".join([f"{name}={getattr(self, name)!r}" for name in self.fields_]) if is_model else repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and type(self) is type(other) and compared_by(self) == compared_by(other)

    def __hash__(self) -> int:
        return hash(compared_by(self))

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise standard_error("KeyError", key)
        return getattr(self, self.keys_.get(key, key))

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self:
            names, keys = (*self.about_[2], key), (*self.about_[3], key)
            self.fill_((*self.about_[:2], names, keys, self.unset_, *self.about_[5:]), [])
        set_attribute(self, self.keys_.get(key, key), value)

    def __contains__(self, key: str) -> bool:
        return key in self.keys_ or key in self.fields_

    def __iter__(self) -> Any:
        return iter(self.keys_)

    def __len__(self) -> int:
        return len(self.keys_)

    def __bool__(self) -> bool:
        return True

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return self.keys_.keys()

    def values(self) -> list[Any]:
        return [self[key] for key in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self]

    def copy(self) -> Any:
        return self.model_copy()

    def model_copy(self, *, update: Any = None, deep: bool = False) -> Any:
        made = copy.deepcopy(self) if deep else copy.copy(self)
        for key in update or {}:
            made[key] = update[key]
        return made

    def model_dump(self, *, mode: str = "python", include: Any = None, exclude: Any = ()) -> Any:
        kept = [name for name in self.fields_ if (include is None or name in include) and name not in exclude]
        fields = {name: dumped(self[name]) for name in kept}
        return call(0, ":data", [fields], {}, False) if mode == "json" else fields

    def model_dump_json(self, *, indent: int | None = None) -> str:
        separators = (",", ":") if indent is None else None
        return json.dumps(self.model_dump(mode="json"), indent=indent, separators=separators, ensure_ascii=False)


@functools.cache
def layout_of(names: tuple[str, ...], keys: tuple[str, ...]) -> tuple[dict[str, str], dict[str, Field]]:
    fields = {name: Field() for name in names}
    for name in names:
        fields[name].name = name
    return dict(zip(keys, names)), fields  # noqa: B905


def record_class(lineage: tuple[str, ...]) -> Any:
    if lineage[0] not in classes_by_name:
        base = record_class(lineage[1:]) if lineage[1:] else Record
        classes_by_name[lineage[0]] = type(lineage[0].rpartition(".")[2], (base,), {"about_": (lineage,)})
    return classes_by_name[lineage[0]]


def tuple_class(lineage: tuple[str, ...], fields: Any, defaults: Any) -> Any:
    kind = collections.namedtuple(lineage[0].rpartition(".")[2], fields, defaults=defaults)  # type: ignore[misc]
    classes_by_name[lineage[0]], host_tuples[kind] = kind, lineage
    return kind


def received_object(about: Any, values: tuple[Any, ...]) -> Any:
    name = about[0][0]
    if about[1] == "tuple" and name not in classes_by_name:
        tuple_class(about[0], about[2], [])
    kind = record_class(about[0])
    if issubclass(kind, Record):
        return object.__new__(kind).fill_(about, values)
    if about[1] == "dataclass":  # an earlier program made it, and has run its `__post_init__`
        made = object.__new__(kind)
        for place in range(len(values)):
            setattr(made, about[2][place], values[place])
        return made
    return kind(**dict(zip(about[2], values)))  # noqa: B905


# Enums


class Member(Object):
    enum_: "Enumeration"
    name: str
    value: Any
    style_ = "plain"
    """As `typed.enum_style` gives it."""
    in_patterns_: Any = None
    """If it is also a text or a number: that and itself, for a pattern such as `str(name)`."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}.{self.name}: {self.value!r}>"

    def __str__(self) -> str:
        return str(self.value) if self.style_ == "bare" else f"{type(self).__name__}.{self.name}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Member) and type(self) is type(other):
            return self.name == other.name
        return self.style_ != "plain" and bool(self.value == bare(other))

    def __hash__(self) -> int:
        return hash(self.name if self.style_ == "plain" else self.value)

    def __bool__(self) -> bool:
        return self.style_ == "plain" or bool(self.value)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, _: Any) -> Any:
        return self

    def format_(self, spec: str) -> str:
        return formatted(self.value if self.style_ == "bare" else str(self), spec)

    def bare_(self) -> Any:
        return self if self.style_ == "plain" else self.value

    def is_also_(self, kind: Any) -> bool:
        return self.style_ != "plain" and isinstance(self.value, kind)

    def marked_(self) -> Any:
        return "member", (self.enum_.full_name_, self.style_, self.name), self.value


AS_ITS_VALUE: dict[str, Function] = {
    "__add__": lambda self, other: self.value + bare(other),
    "__radd__": lambda self, other: other + self.value,
    "__sub__": lambda self, other: self.value - bare(other),
    "__rsub__": lambda self, other: other - self.value,
    "__mul__": lambda self, other: self.value * bare(other),
    "__rmul__": lambda self, other: other * self.value,
    "__truediv__": lambda self, other: self.value / bare(other),
    "__rtruediv__": lambda self, other: other / self.value,
    "__floordiv__": lambda self, other: self.value // bare(other),
    "__rfloordiv__": lambda self, other: other // self.value,
    "__mod__": lambda self, other: self.value % bare(other),
    "__pow__": lambda self, other: self.value ** bare(other),
    "__rpow__": lambda self, other: other**self.value,
    "__abs__": lambda self: abs(self.value),
    "__neg__": lambda self: -self.value,
    "__int__": lambda self: int(self.value),
    "__index__": lambda self: self.value,
    "__float__": lambda self: float(self.value),
    "__len__": lambda self: len(self.value),
    "__getitem__": lambda self, key: self.value[key],
    "__contains__": lambda self, part: part in self.value,
}
"""What the members of an enum of texts or numbers can also do."""


class Enumeration(Object):
    """An enum. Monty has no metaclasses, so this stands where the class of the members would."""

    def __init__(self, kind: Any, full_name: str, style: str) -> None:
        self.class_, self.full_name_, self.__name__, self.__members__ = kind, full_name, kind.__name__, {}  # type: ignore[var-annotated]
        kind.enum_, kind.style_ = self, style
        if style != "plain":
            for name in AS_ITS_VALUE:
                setattr(kind, name, AS_ITS_VALUE[name])
            for name in [name for name, (owners, _) in NATIVE_METHODS.items() if str in owners]:
                setattr(kind, name, getattr(kind, name, None) or of_its_value(name))
        classes_by_name[full_name] = self

    def member_(self, name: str, value: Any) -> Any:
        if name not in self.__members__:
            alike = [member for member in self.__members__.values() if member.value == value]
            member = self.__members__[name] = alike[0] if alike else object.__new__(self.class_)
            if not alike:
                member.name, member.value = name, value
                member.in_patterns_ = None if member.style_ == "plain" else (value, member)
            setattr(self, name, member)
            if name not in ("name", "value") and name not in NATIVE_METHODS:
                setattr(self.class_, name, member)
        return self.__members__[name]

    def __iter__(self) -> Any:
        return iter([member for name, member in self.__members__.items() if member.name == name])

    def __len__(self) -> int:
        return len(list(self))

    def __contains__(self, member: Any) -> bool:
        return member in list(self)

    def __getitem__(self, name: str) -> Any:
        return self.__members__[name]

    def __call__(self, value: Any) -> Any:
        for member in self:
            if member == value or member.value == value:
                return member
        raise ValueError(f"{value!r} is not a valid {self.__name__}")

    def marked_(self) -> Any:
        return None, None, list(self)


def of_its_value(name: str) -> Function:
    return lambda self, *args, **kwargs: NATIVE_METHODS[name][1](self.value, *args, **kwargs)


def enumeration(kind: Any, style: str, members: dict[str, Any]) -> Enumeration:
    """Return the enum for a program's class, whose members the host has read."""
    made = Enumeration(kind, f"<program>.{kind.__name__}", style)
    for name in members:
        made.member_(name, getattr(kind, name) if members[name] is None else members[name])
    return made


def enum_named(full_name: str, style: str) -> Any:
    return classes_by_name.get(full_name) or Enumeration(
        type(full_name.rpartition(".")[2], (Member,), {}), full_name, style
    )


def received_class(about: Any, members: Any) -> Any:
    """Return what stands for a class of the host's that the program names. An enum's members have just been made."""
    if about[0] == "error":
        return error_class(about[1])
    if about[0] == "tuple":
        return tuple_class(about[1], about[2], members)
    return enum_named(*about[1:]) if about[0] == "enum" else record_class(about[1]) if about[1] else dict


RECEIVERS.update(object=received_object, member=lambda about, value: enum_named(*about[:2]).member_(about[2], value))
RECEIVERS["class"] = received_class
