"""What all of the prelude builds on, and the tables in which its files enter what they provide."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

BUILTINS: dict[str, Any] = {}
"""By name, the builtins that a program gets in place of Monty's."""
CONSTRUCTORS: dict[type, Function] = {}
"""What is called in place of a class, which itself stays as it is for `isinstance`."""
MENDS: dict[str, list[tuple[Any, Function, bool]]] = {}
"""By name, methods and attributes of Monty's types: the types, our function, and whether it is an attribute."""
CLASS_MEMBERS: dict[tuple[type, str], Any] = {}
NATIVE_METHODS: dict[str, tuple[Any, Function]] = {}
"""Monty's methods can only be called. This has their types and a function for each. It is filled in at loading."""
RECEIVERS: dict[str, Function] = {}
"""By the kind of a marked value from the host, what makes it from its `about` and its `value`."""
SENDERS: dict[type, Function] = {}
"""By type, what gives a value of Monty's as the host is to get it."""


def builtin(name: str) -> Callable[[F], F]:
    return lambda function: BUILTINS.setdefault(name, function)


def constructs(kind: type) -> Callable[[Function], Function]:
    return lambda function: CONSTRUCTORS.setdefault(kind, function)


def mends(owners: Any, name: str, is_attribute: bool = False) -> Callable[[F], F]:
    def enter(function: F) -> F:
        MENDS.setdefault(name, []).append((owners, function, is_attribute))
        return function

    return enter


def callee(function: Any) -> Any:
    return CONSTRUCTORS.get(function, function) if isinstance(function, type) else function


class Object:
    """The base of a program's classes and of ours. Names that end in `_` are for the prelude alone."""

    attributes_: Any = ()
    """The names that have been set on it. Monty cannot list them."""
    unset_: Any = ()
    """The fields of a model that have their defaults because nobody has set them."""
    is_frozen_ = False

    def is_also_(self, kind: Any) -> bool:
        """Whether it is an instance of a class that Monty does not let its own inherit from."""
        return False

    def bare_(self) -> Any:
        """Return the text or the number that it also is, or else itself."""
        return self

    def marked_(self) -> Any:
        """Return the parts of its mark for the host, as `typed.Marked` lists them."""
        names = tuple([name for name in self.attributes_ if not name.startswith("_")])
        about = (f"<program>.{type(self).__name__}",), "dataclass", names, names, ()
        return "object", about, tuple([getattr(self, name) for name in names])


def bare(value: Any) -> Any:
    return value.bare_() if isinstance(value, Object) else value


FALSE: list[Any] = []
last_false: list[Any] = [None]


def truth(value: Any) -> Any:
    """Return a value that is true or false as this one is in Python. Monty asks no `__bool__` or `__len__`."""
    if not isinstance(value, Object):
        return value
    test: Any = getattr(value, "__bool__", None) or getattr(value, "__len__", None)
    if test is None or test():
        return value
    last_false[0] = value
    return FALSE


def untested(value: Any) -> Any:
    """Return the value that `truth` has just stood in for, as the result of an `and`."""
    return last_false[0] if value is FALSE else value


class Lazy:
    """An iterator over all that `step` gives for each of the items. Monty's generators are eager."""

    def __init__(self, items: Iterable[Any], step: Callable[[Any], Iterable[Any]]) -> None:
        self.items, self.step, self.current = iter(items), step, iter([])  # type: ignore[var-annotated]

    def __iter__(self) -> "Lazy":
        return self

    def __next__(self) -> Any:
        while True:
            for value in self.current:
                return value
            self.current = iter(self.step(next(self.items)))


def drained(value: Any) -> Any:
    return [item for item in value] if isinstance(value, Lazy) else value


def fetched(value: Any) -> Any:
    """Return a value that one of Monty's functions can take. A generator then has its items at hand."""
    if isinstance(value, Lazy):
        value.current = iter(drained(value))
    return bare(value)


def draining(function: Function) -> Function:
    """Return one of Monty's functions in a form that takes generators, and members for their values."""
    return lambda *args, **kwargs: function(*[fetched(arg) for arg in args], **kwargs)


def generator(items: Iterable[Any], step: Function) -> Lazy:
    """Return a generator expression. A `next` that fails inside one must not look like its end."""

    def guarded(item: Any) -> Any:
        try:
            return step(item)
        except StopIteration:
            raise RuntimeError("generator raised StopIteration") from None

    return Lazy(items, guarded)
