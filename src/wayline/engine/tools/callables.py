"""What any callable says of itself, through partials, decorators, bound methods and `__call__`."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel

Function = Callable[..., Any]


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something which is not there at run time."""

    reason: str


def layers(function: Any) -> Iterator[Any]:
    """The callable, and each one inside it."""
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
    """A callable object goes by its class."""
    named = next(layer for layer in layers(function) if hasattr(layer, "__name__") or not isinstance(layer, partial))
    return str(getattr(named, "__name__", type(named).__name__))


def docstring_of(function: Function) -> str:
    """A callable object may have one on its class and one on `__call__`."""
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
    """Without what a partial has fixed. Each annotation is resolved by itself, or else is `Unresolved`."""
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
