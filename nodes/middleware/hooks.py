"""Call a middleware's hooks: in whichever of the sync and async forms it has, and with its own model calls metered."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

from langchain.agents.middleware import AgentMiddleware
from langgraph.types import Command

from wayline.nodes.model.foreign import watched
from wayline.nodes.runtime import internals
from wayline.nodes.runtime.channel_access import with_channels
from wayline.nodes.runtime.effects import Bridge, within
from wayline.nodes.runtime.live_state import update_of
from wayline.nodes.runtime.meter import OutOfBudget
from wayline.nodes.runtime.scope import Scope
from wayline.state.errors import AuthorError

AnyMiddleware = AgentMiddleware[Any, Any, Any]
Hook = Literal["before_agent", "before_model", "after_model", "after_agent", "wrap_model_call", "wrap_tool_call"]
Inner = Callable[[Any], Awaitable[Any]]


def _forms(middleware: AnyMiddleware, hook: Hook) -> list[Any]:
    """The sync and the async method, or None for one that it does not define."""
    return [
        getattr(middleware, name) if getattr(type(middleware), name) is not getattr(AgentMiddleware, name) else None
        for name in (hook, f"a{hook}")
    ]


def having(hook: Hook, given: Sequence[AnyMiddleware]) -> list[AnyMiddleware]:
    """In the order in which they run, which for the `after_` hooks is the reverse of the list's."""
    found = [middleware for middleware in given if any(_forms(middleware, hook))]
    return found[::-1] if hook.startswith("after") else found


def jumps_of(middleware: AnyMiddleware, hook: Hook) -> set[str]:
    return {jump for form in _forms(middleware, hook) for jump in getattr(form, "__can_jump_to__", ())}


async def run_hook(scope: Scope, middleware: AnyMiddleware, hook: Hook, state: dict[str, Any]) -> dict[str, Any]:
    """The update that one of the four hooks on the state returns."""
    forms = [form and partial(form, state, internals.runtime(scope.config)) for form in _forms(middleware, hook)]
    async with with_channels(scope, middleware.name) as own, watched(own, middleware.name):
        returned = await within(None, *forms)
    if isinstance(returned, Command) and (returned.goto or returned.graph):
        raise AuthorError(
            f'{middleware.name}.{hook} returned a Command with a goto. Return {{"jump_to": ...}} instead.'
        )
    update = update_of(returned) if isinstance(returned, Command) else dict(returned or {})
    if (jump := update.get("jump_to")) and jump not in jumps_of(middleware, hook):
        raise AuthorError(f"{middleware.name}.{hook} jumps to {jump!r}. Declare that with can_jump_to=[{jump!r}].")
    return update


class _Spent(BaseException):
    """Carries `OutOfBudget` past a wrapper's `except Exception`, which would try again or make an answer of it."""


async def run_wrapper(scope: Scope, middleware: AnyMiddleware, hook: Hook, request: Any, inner: Inner) -> Any:
    """Call one of the two hooks that get a request and a handler."""
    bridge, (sync, async_) = Bridge(), _forms(middleware, hook)

    def handler(request: Any) -> Any:
        with _uncatchable():
            return bridge.wait(_awaited(inner, request))

    async def async_handler(request: Any) -> Any:
        with _uncatchable():
            return await bridge.wait_async(_awaited(inner, request))

    try:
        async with with_channels(scope, middleware.name) as own, watched(own, middleware.name):
            return await within(
                None, sync and partial(sync, request, handler), async_ and partial(async_, request, async_handler)
            )
    except _Spent as spent:
        raise OutOfBudget(*spent.args) from None


async def _awaited(inner: Inner, request: Any) -> Any:
    return await inner(request)


@contextmanager
def _uncatchable() -> Iterator[None]:
    try:
        yield
    except OutOfBudget as error:
        raise _Spent(*error.args) from None
