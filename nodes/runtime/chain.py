"""A call as a chain of wrappers, each of which holds one policy."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from wayline.nodes.runtime.scope import Scope

In = TypeVar("In")
Out = TypeVar("Out")
Handler = Callable[[Scope, In], Awaitable[Out]]
Wrapper = Callable[[Handler[In, Out], Scope, In], Awaitable[Out]]
"""Gets the rest of the chain first. It may change the request, call the rest any number of times, or answer itself."""


def chain(*wrappers: Wrapper[In, Out], end: Handler[In, Out]) -> Handler[In, Out]:
    """The wrappers around `end`, outermost first."""
    handler = end
    for wrapper in reversed(wrappers):
        handler = partial(wrapper, handler)
    return handler
