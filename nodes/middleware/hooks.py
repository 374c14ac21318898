"""Call a middleware's hooks, show it an agent's tools, and know how the middleware that LangChain ships fits a plan."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from langchain.agents import middleware as shipped
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.types import Command

from wayline.engine.calls.invoke import with_channels
from wayline.engine.model.exchange import Request
from wayline.engine.model.usage import watched
from wayline.engine.run import internals
from wayline.engine.run.live_state import update_of
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import Bridge, within
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.errors import AuthorError

AnyMiddleware = AgentMiddleware[Any, Any, Any]
Hook = Literal["before_agent", "before_model", "after_model", "after_agent", "wrap_model_call", "wrap_tool_call"]
Inner = Callable[[Any], Awaitable[Any]]


def _forms(middleware: AnyMiddleware, hook: Hook) -> list[Any]:
    """Return a hook's sync and async method, with None for one that the middleware does not define."""
    return [
        getattr(middleware, name) if getattr(type(middleware), name) is not getattr(AgentMiddleware, name) else None
        for name in (hook, f"a{hook}")
    ]


def with_hook(hook: Hook, given: Sequence[AnyMiddleware]) -> list[AnyMiddleware]:
    """Return the middleware that define a hook, in the order in which they run: reversed for the `after_` hooks."""
    found = [middleware for middleware in given if any(_forms(middleware, hook))]
    return found[::-1] if hook.startswith("after") else found


def jumps_of(middleware: AnyMiddleware, hook: Hook) -> set[str]:
    return {jump for form in _forms(middleware, hook) for jump in getattr(form, "__can_jump_to__", ())}


async def run_hook(scope: Scope, middleware: AnyMiddleware, hook: Hook, state: dict[str, Any]) -> dict[str, Any]:
    """Call one of the four hooks on the state, and return its update."""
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


class _BudgetSpent(BaseException):
    """Carries `OutOfBudget` past a wrapper's `except Exception`, which would try again or make an answer of it."""


async def run_wrapper(scope: Scope, middleware: AnyMiddleware, hook: Hook, request: Any, inner: Inner) -> Any:
    """Call one of the two hooks that get a request and a handler."""
    bridge, (sync, async_) = Bridge(), _forms(middleware, hook)

    async def rest(request: Any) -> Any:
        try:
            return await inner(request)
        except OutOfBudget as error:
            raise _BudgetSpent(*error.args) from None

    def handler(request: Any) -> Any:
        return bridge.wait(rest(request))

    async def async_handler(request: Any) -> Any:
        return await bridge.wait_async(rest(request))

    try:
        async with with_channels(scope, middleware.name) as own, watched(own, middleware.name):
            return await within(
                None, sync and partial(sync, request, handler), async_ and partial(async_, request, async_handler)
            )
    except _BudgetSpent as spent:
        raise OutOfBudget(*spent.args) from None


REDACTS = shipped.PIIMiddleware
ASKS_PEOPLE = shipped.HumanInTheLoopMiddleware
LIMITS = (shipped.ModelCallLimitMiddleware, shipped.ToolCallLimitMiddleware)
SEARCHES_TOOLS = (shipped.ToolSearchMiddleware, shipped.ProviderToolSearchMiddleware)
_FOR_TURNS = (*SEARCHES_TOOLS, shipped.TodoListMiddleware, shipped.SummarizationMiddleware)


def applies_outside_turns(middleware: AnyMiddleware) -> bool:
    """Whether a middleware applies to model calls that are no turn of ReAct, such as the planner's."""
    return not isinstance(middleware, _FOR_TURNS)


def sees_reply(middleware: AnyMiddleware, request: Request) -> bool:
    """Whether a middleware's `after_model` sees the reply to such a call. Only the solver's is for the user."""
    return request.role == "solver" or isinstance(middleware, shipped.ModelCallLimitMiddleware)


def wraps_call(middleware: AnyMiddleware, request: Request) -> bool:
    """Whether a middleware wraps such a call. Redaction leaves a call's arguments alone, so also a plan."""
    return request.role == "solver" or not isinstance(middleware, REDACTS)


def problem_under_plans(middleware: AnyMiddleware) -> str:
    """Say why a middleware cannot work where a plan makes the calls, and what to do. Empty if it can."""
    if isinstance(middleware, LIMITS):
        return "counts turns, which a plan does not have. Use Budget(model_calls=..., tool_calls=...)"
    if isinstance(middleware, SEARCHES_TOOLS):
        return "loads tools between turns, which a plan does not have. Use max_tools=, or LLMToolSelectorMiddleware"
    if isinstance(middleware, shipped.TodoListMiddleware):
        return "keeps a plan of its own. Leave it out"
    if with_hook("after_model", [middleware]) and not isinstance(middleware, (REDACTS, ASKS_PEOPLE)):
        return (
            "has an after_model hook, which would not see the calls that a plan makes. Check calls in wrap_tool_call, "
            "and the answer in after_agent"
        )
    jumps = jumps_of(middleware, "before_agent") | jumps_of(middleware, "before_model")
    if "tools" in jumps or jumps_of(middleware, "after_agent") - {"end"}:
        return "jumps into the ReAct loop. Add a node with a replan edge instead"
    return ""


def as_langchain_tool(tool: Tool) -> BaseTool:
    """Return a tool as middleware sees it. A subagent becomes a LangChain tool that has only its description."""
    if isinstance(tool.runs, BaseTool):
        return tool.runs
    return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.schema)


def as_langchain_tools(tools: Toolbox) -> list[BaseTool | dict[str, Any]]:
    return [*map(as_langchain_tool, tools.values()), *tools.hosted]


def as_toolbox(given: Sequence[BaseTool | dict[str, Any]], known: Toolbox) -> Toolbox:
    """Return the tools that middleware left, as a toolbox. A changed copy of a known tool keeps its policy."""
    box = known.only(())
    box.hosted = tuple(tool for tool in given if isinstance(tool, dict))
    for tool in (tool for tool in given if not isinstance(tool, dict)):
        old = known.get(getattr(tool, "name", ""))
        if old and (old.runs is tool or old.is_agent):
            box[old.name] = old
        else:
            [new] = Toolbox.of([tool]).values()
            box[new.name] = replace(new, policy=old.policy) if old else new
    return box


def stands_in_for(middleware: AnyMiddleware | None, tool: Tool) -> bool:
    """Return whether a middleware's answer counts as a write's result: a person's, an emulator's or its own tool's."""
    is_its_own = any(own.name == tool.name for own in getattr(middleware, "tools", ()) if isinstance(own, BaseTool))
    return is_its_own or isinstance(middleware, ASKS_PEOPLE | shipped.LLMToolEmulator)
