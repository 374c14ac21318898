"""Attributes, operators and the builtins that look at a value, as Python has them."""

import collections
import datetime
import decimal
import functools
from typing import Any

from wayline.engine.programs.prelude.base import (
    BUILTINS,
    CLASS_MEMBERS,
    MENDS,
    NATIVE_METHODS,
    Function,
    Lazy,
    Object,
    bare,
    builtin,
    constructs,
    drained,
    draining,
    mends,
    truth,
)
from wayline.engine.programs.prelude.errors import as_data, derives_from, standard_error

NOTHING = Object()
OPERATORS: dict[tuple[type, str, type], Function] = {}
"""By the types of its operands and its sign, each operation that Monty lacks or gets wrong. All are on `TIMES`."""
TIMES = {datetime.datetime, datetime.timedelta}


class Descriptor:
    """A property or a class method. `bind` is given the instance or the class that it is read from."""

    def __init__(self, bind: Function) -> None:
        self.bind = bind


class StaticMethod:
    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@builtin("classmethod")
def class_method(function: Function) -> Descriptor:
    return Descriptor(lambda owner: functools.partial(function, owner if isinstance(owner, type) else type(owner)))


BUILTINS.update(property=Descriptor, staticmethod=StaticMethod, object=Object)


def attribute(value: Any, name: str) -> Any:
    """Read an attribute, a method or a dict's field."""
    if name in MENDS or name in NATIVE_METHODS or isinstance(value, type):
        found = built_in_attribute(value, name)
        if found is not NOTHING:
            return found
    if isinstance(value, dict) and name in value:
        return value[name]
    found = getattr(value, name)
    return found.bind(value) if type(found) is Descriptor else found


def built_in_attribute(value: Any, name: str) -> Any:
    owners, apply = NATIVE_METHODS.get(name, ((), None))
    if isinstance(value, tuple) and name in getattr(value, "_fields", ()):
        return NOTHING
    if isinstance(value, type):
        if (value, name) in CLASS_MEMBERS:
            return CLASS_MEMBERS[value, name]
        is_method = issubclass(value, (owners, *[own for own, _, is_data in MENDS.get(name, []) if not is_data]))
        return (lambda self, *args, **kwargs: attribute(self, name)(*args, **kwargs)) if is_method else NOTHING
    for kinds, mend, is_attribute in MENDS.get(name, []):
        if isinstance(value, kinds):
            return mend(value) if is_attribute else functools.partial(mend, value)
    return functools.partial(apply, value) if apply and isinstance(value, owners) else NOTHING


def method(value: Any, name: str) -> Any:
    """Return what `value.name(...)` calls, for a name that some type has from us."""
    if isinstance(value, Object | type):
        return attribute(value, name)
    for kinds, mend, is_attribute in MENDS.get(name, []):
        if isinstance(value, kinds) and not is_attribute:
            return functools.partial(mend, value)
    if name not in NATIVE_METHODS:
        return attribute(value, name)
    return functools.partial(natively, name, value)


def natively(name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = [as_data(arg) if isinstance(value, str) and not isinstance(arg, str) else drained(arg) for arg in args]
    return NATIVE_METHODS[name][1](value, *given, **kwargs)


def inherited(kind: type, own: Any, name: str) -> Any:
    """Return `super().name` in a class that has one base."""
    if kind.__bases__[0] is Object and name == "__init__":
        return lambda: None
    found = getattr(kind.__bases__[0], name)
    if type(found) is Descriptor:
        return found.bind(own)
    return functools.partial(found, own) if isinstance(found, FUNCTIONS) else found


def settable(value: Any, name: str) -> Any:
    """Return a value whose attribute is about to be set."""
    if isinstance(value, Object):
        if value.is_frozen_:
            raise standard_error("FrozenInstanceError", f"cannot assign to field {name!r}")
        if name in value.unset_:
            value.unset_ = tuple([each for each in value.unset_ if each != name])
        if name not in value.attributes_:
            if type(getattr(value, name, None)) is Descriptor:
                raise AttributeError(f"property {name!r} of {type(value).__name__!r} object has no setter")
            value.attributes_ = (*value.attributes_, name)
    return value


@builtin("setattr")
def set_attribute(value: Any, name: str, new: Any) -> None:
    setattr(settable(value, name), name, new)


@builtin("getattr")
def get_attribute(value: Any, name: str, *default: Any) -> Any:
    return default[0] if default and not has_attribute(value, name) else attribute(value, name)


@builtin("hasattr")
def has_attribute(value: Any, name: str) -> bool:
    return built_in_attribute(value, name) is not NOTHING or hasattr(value, name)


@builtin("vars")
@mends(Object, "__dict__", True)
def attributes_of(value: Object) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.attributes_}


@mends(object, "__class__", True)
@constructs(type)
def class_of(value: Any) -> Any:
    return getattr(value, "enum_", None) or type(value) if isinstance(value, Object) else type(value)


@builtin("isinstance")
def is_instance(value: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return True in [is_instance(value, each) for each in kind]
    kind = getattr(kind, "class_", kind)  # an enum is not itself the class of its members
    return kind is Object or isinstance(value, kind) or (isinstance(value, Object) and value.is_also_(kind))


@builtin("issubclass")
def is_subclass(own: type, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return True in [is_subclass(own, each) for each in kind]
    return issubclass(own, kind) or derives_from(own, kind)


FUNCTIONS = (type(truth), type(abs), functools.partial)


@builtin("callable")
def is_callable(value: Any) -> bool:
    return isinstance(value, (type, *FUNCTIONS)) or hasattr(value, "__call__")  # noqa: B004


@builtin("format")
def formatted(value: Any, spec: str = "") -> str:
    if hasattr(value, "format_"):
        return str(value.format_(spec))
    if spec and not isinstance(value, (str, int, float, decimal.Decimal, datetime.date, datetime.time)):
        raise TypeError(f"unsupported format string passed to {type(value).__name__}.__format__")
    return format(value, spec)


@constructs(bool)
def as_bool(value: Any = False) -> bool:
    return bool(truth(value))


def mapping(value: Any) -> Any:
    """Return what `**value` spreads."""
    return {key: value[key] for key in value} if hasattr(value, "keys_") else value


@constructs(dict)
def as_dict(items: Any = (), /, **more: Any) -> dict[Any, Any]:
    return dict(mapping(drained(items)), **more)


for each_kind in (list, tuple, set, frozenset, range, collections.Counter, collections.deque):
    constructs(each_kind)(draining(each_kind))


# Operators


def mended(one: Any, sign: str, other: Any) -> Any:
    return OPERATORS.get((type(one), sign, type(other)))


def plus(one: Any, other: Any) -> Any:
    return own(one, other) if type(one) in TIMES and (own := mended(one, "+", other)) else one + other


def minus(one: Any, other: Any) -> Any:
    return own(one, other) if type(one) in TIMES and (own := mended(one, "-", other)) else one - other


def times(one: Any, other: Any) -> Any:
    return own(one, other) if float in (type(one), type(other)) and (own := mended(one, "*", other)) else one * other


def divided(one: Any, other: Any) -> Any:
    return own(one, other) if type(one) in TIMES and (own := mended(one, "/", other)) else one / other


def in_place(one: Any, operation: Function, other: Any) -> Any:
    """Return the result of `+=` or the like. A container is changed, and anything else is made anew."""
    if not isinstance(one, (list, set, dict, collections.deque)):
        return operation(one, other)
    if operation is plus and isinstance(other, Lazy):
        extend(one, other)
    elif operation is plus:
        one += other
    elif operation is minus:
        one -= other
    else:
        one *= other
    return one


def less(one: Any, other: Any, or_equal: bool = False) -> Any:
    """Return `one < other`. Monty asks no `__lt__`, also not of the items of tuples."""
    if type(one) in TIMES and (as_ordered := mended(one, "<", other)):
        one, other = as_ordered(one, other)
    try:
        return one <= other if or_equal else one < other
    except TypeError:
        if isinstance(one, (list, tuple)) and isinstance(other, list if isinstance(one, list) else tuple):
            for place in range(min(len(one), len(other))):
                if one[place] != other[place]:
                    return less(one[place], other[place], or_equal)
        if type(one).__name__ == "dict_items":
            return (or_equal or len(one) < len(other)) and False not in [item in other for item in one]
        if bare(one) is not one or bare(other) is not other:
            return less(bare(one), bare(other), or_equal)
        forward, backward = ("__le__", "__ge__") if or_equal else ("__lt__", "__gt__")
        for own, name, operand in ((one, forward, other), (other, backward, one)):
            if isinstance(own, Object) and hasattr(own, name):
                result = getattr(own, name)(operand)
                if result is not NotImplemented:
                    return result
        raise


def greater(one: Any, other: Any, or_equal: bool = False) -> Any:
    return less(other, one, or_equal)


def contains(item: Any, container: Any) -> bool:
    if not isinstance(container, Lazy):
        return (bare(item) if isinstance(container, str) else item) in container
    for each in container:
        if each is item or each == item:
            return True
    return False


def item_of(value: Any, key: Any) -> Any:
    """Return `value[key]`. Monty's own `KeyError` has only the key's text."""
    if type(value) is dict and key not in value:
        raise standard_error("KeyError", key)
    return value[key]


def delete(value: Any, key: Any) -> None:
    if isinstance(value, list | collections.deque):
        gone = set(range(len(value))[key]) if isinstance(key, slice) else {range(len(value))[key]}
        if len(gone) == 1 and isinstance(value, list):
            value.pop(gone.pop())
            return
        kept = [item for place, item in enumerate(value) if place not in gone]
        value.clear()
        value.extend(kept)
    elif key in value:
        value.pop(key)
    elif not isinstance(value, collections.Counter):
        raise standard_error("KeyError", key)


# Methods of containers


def with_many_sets(name: str) -> Function:
    def apply(value: Any, *others: Any) -> Any:
        result = value.copy()
        for other in others:
            result = natively(name, result, other)
        return result

    return apply


def updating(name: str) -> Function:
    def update(value: set[Any], *others: Any) -> None:
        result = with_many_sets(name)(value, *others)
        value.clear()
        value.update(result)

    return update


@mends((list, collections.deque), "extend")
def extend(value: Any, items: Any) -> None:
    """Add a generator's items one by one, as Python does. It may look at those that are there already."""
    for item in items if isinstance(items, Lazy) else list(items):
        value.append(item)


@mends(set, "update")
def update_set(value: set[Any], *others: Any) -> None:
    for items in others:
        for item in items if isinstance(items, Lazy) else list(items):
            value.add(item)


@mends(dict, "update")
def update_dict(value: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    for part in Lazy(other, lambda item: [[item]]) if isinstance(other, Lazy) else [mapping(other)]:
        value.update(part)
    value.update(more)


@mends(dict, "pop")
def pop_key(value: dict[Any, Any], key: Any, *default: Any) -> Any:
    if not default and key not in value:
        raise standard_error("KeyError", key)
    return value.pop(key, *default)


mends(collections.Counter, "most_common")(lambda counts, n=None: counts.most_common(n))
mends(collections.Counter, "elements")(lambda counts: iter(counts.elements()))
for each_name in ("union", "intersection", "difference", "symmetric_difference"):
    mends((set, frozenset), each_name)(with_many_sets(each_name))
for each_name in ("intersection", "difference", "symmetric_difference"):
    mends(set, f"{each_name}_update")(updating(each_name))
for each_name in ("extendleft", "subtract", "issubset", "issuperset", "isdisjoint", "startswith", "endswith", "split"):
    MENDS[each_name] = []  # they only need their arguments as Monty takes them
CLASS_MEMBERS[dict, "fromkeys"] = lambda keys, value=None: {key: value for key in keys}


@mends(dict, "popitem")
def pop_item(value: dict[Any, Any], last: bool = True) -> Any:
    if last or not value:
        return value.popitem()
    key = next(iter(value))
    return key, value.pop(key)


@mends(dict, "move_to_end")
def move_to_end(value: dict[Any, Any], key: Any, last: bool = True) -> None:
    moved = {key: value.pop(key)}
    if not last:
        moved.update(value)
        value.clear()
    value.update(moved)
