"""A user's node: `@node`, which says where a function goes, and the `NodeRuntime` that the function calls through."""

from __future__ import annotations

import asyncio
import copy
import inspect
import threading
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AnyMessage, MessageLikeRepresentation, convert_to_messages
from langgraph.errors import GraphBubbleUp
from langgraph.store.base import BaseStore
from pydantic import BaseModel

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.briefing import findings
from wayline.engine.model.chain import ask, ask_json
from wayline.engine.model.exchange import Reply, Request, arrange
from wayline.engine.model.profile import name_of
from wayline.engine.model.setup import ROLES, Setup
from wayline.engine.run import internals
from wayline.engine.run.branches import once
from wayline.engine.run.ledger import Ledger
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope, StopSignal
from wayline.engine.run.sync_async import Bridge, sleep
from wayline.nodes.answers import read_output
from wayline.state.errors import AuthorError, ToolError
from wayline.state.schema import AgentState
from wayline.state.values import as_text, call_text, choices, clip, digest, plain

NEXT = "next"
"""The outcome of a node that names none."""
STOP = "stop"
OUT_OF_BUDGET = "budget"
"""Not for a function to return: it leads to the best answer so far."""


@dataclass(frozen=True)
class OwnNode:
    """What `@node` makes. Calling it calls the function."""

    function: Callable[..., Any]
    name: str
    before: str | None
    after: str | None
    outcomes: Mapping[str, str]
    max_visits: int

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise AuthorError(f"A node cannot be named {self.name!r}. Give it a name such as node(name='verify').")
        if self.before is not None and self.after is not None:
            raise AuthorError(f"The node {self.name!r} has both before= and after=. Keep one.")
        if not isinstance(self.outcomes, Mapping) or not all(
            isinstance(word, str) and word for pair in self.outcomes.items() for word in pair
        ):
            raise AuthorError(f'The outcomes of {self.name!r} must name nodes, as in outcomes={{"replan": "plan"}}.')
        for outcome in self.outcomes:
            if outcome in (STOP, OUT_OF_BUDGET) or (outcome == NEXT and self.has_place):
                raise AuthorError(f"The outcome {outcome!r} of {self.name!r} is built in. Leave it out, or rename it.")
        if not self.has_place and NEXT not in self.outcomes:
            raise AuthorError(
                f"The node {self.name!r} needs a place: before= or after=. "
                f'If only outcomes lead to it, say where it goes on to: outcomes={{"{NEXT}": ...}}.'
            )
        if self.max_visits < 1:
            raise AuthorError(f"The max_visits of {self.name!r} must be 1 or more.")
        if not (self.takes_runtime or self._takes("state")):
            raise AuthorError(f"The node {self.name!r} must take (state) or (state, runtime).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def has_place(self) -> bool:
        return self.before is not None or self.after is not None

    @property
    def sees_plans_first(self) -> bool:
        """Whether the node may refuse a plan, so that no step can start while the plan is being written."""
        return self.before == "execute" or self.after in ("plan", "plan.planned")

    @property
    def takes_runtime(self) -> bool:
        """Whether the function takes a runtime. A second parameter with a default does only under that name."""
        is_named = "runtime" in inspect.signature(self.function).parameters
        return self._takes("state", "runtime") and (is_named or not self._takes("state"))

    @property
    def is_async(self) -> bool:
        forms = (self.function, inspect.unwrap(self.function), type(self.function).__call__)
        return any(map(inspect.iscoroutinefunction, forms))

    def _takes(self, *args: str) -> bool:
        try:
            inspect.signature(self.function).bind(*args)
        except TypeError:
            return False
        return True


def node(
    *,
    before: str | None = None,
    after: str | None = None,
    outcomes: Mapping[str, str] | None = None,
    name: str | None = None,
    max_visits: int = 10,
) -> Callable[[Callable[..., Any]], OwnNode]:
    """Make a function, sync or async, a node for `build_agent(nodes=[...])`.

    It takes the state, and a `NodeRuntime` if it has a second parameter. It returns None to go on, or a dict of
    updates, which may also hold an `outcome` and its `reason`. The outcome `stop` ends the run as failed.

    Args:
        before: A node of the strategy, such as `"think"` or `"finish"`.
        after: A node of the strategy, one outcome of it such as `"think.call"`, or `"answer"` for every answer.
        outcomes: The node that each outcome leads to, as in `{"replan": "plan"}`.
        name: Its name in the graph. By default, the function's.
        max_visits: How often it may run with none of the strategy's nodes in between. Then the run stops with `loop`.
    """

    def decorate(function: Callable[..., Any]) -> OwnNode:
        named = name or getattr(function, "__name__", repr(function))
        return OwnNode(function, str(named), before, after, outcomes or {}, max_visits)

    return decorate


T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Prompt = str | Sequence[MessageLikeRepresentation]
Model = LanguageModelLike | str | None

_IF_HELD = "If the tool changes nothing, mark it read_only. If it is meant once more, pass again=True."


class NodeRuntime:
    """A node's second argument. Its calls are under the run's budget, approvals and trace, and outlast a resume."""

    def __init__(self, calls: NodeCalls) -> None:
        self._calls = calls

    @property
    def context(self) -> Any:
        """The `context=` that the agent was invoked with."""
        return internals.runtime(self._calls.scope.config).context

    @property
    def store(self) -> BaseStore | None:
        return internals.runtime(self._calls.scope.config).store

    @property
    def findings(self) -> str:
        """The calls that the agent has made for the task and what they gave, as text for a prompt."""
        return self._calls.findings()

    @overload
    def ask(self, prompt: Prompt, output: None = None, *, model: Model = None) -> str: ...
    @overload
    def ask(self, prompt: Prompt, output: type[M], *, model: Model = None) -> M: ...
    def ask(self, prompt: Prompt, output: type[M] | None = None, *, model: Model = None) -> M | str:
        """Ask for text, or for the pydantic type `output`. `model` is a role in `models=`, or a chat model."""
        return self._calls.wait("aask", self._calls.ask(prompt, output, model))

    @overload
    async def aask(self, prompt: Prompt, output: None = None, *, model: Model = None) -> str: ...
    @overload
    async def aask(self, prompt: Prompt, output: type[M], *, model: Model = None) -> M: ...
    async def aask(self, prompt: Prompt, output: type[M] | None = None, *, model: Model = None) -> M | str:
        """Do what `ask` does, in an async node."""
        return await self._calls.bridge.wait_async(self._calls.ask(prompt, output, model))

    def call(self, tool: str, args: Mapping[str, Any] | None = None, *, again: bool = False) -> Any:
        """Call one of the agent's tools by name, and return its result. Raises `ToolError` if it gives none.

        A write that the run made before it was sent back is made once more only with `again`.
        """
        return self._calls.wait("acall", self._calls.call(tool, args or {}, again))

    async def acall(self, tool: str, args: Mapping[str, Any] | None = None, *, again: bool = False) -> Any:
        """Do what `call` does, in an async node."""
        return await self._calls.bridge.wait_async(self._calls.call(tool, args or {}, again))


class NodeCalls:
    """The calls of one visit to a node. Each is a branch, named by what it asks and its count among equal calls."""

    def __init__(self, own: OwnNode, setup: Setup, state: AgentState, scope: Scope, *, may_use_reserve: bool) -> None:
        self.own, self.setup, self.state, self.scope = own, setup, state, scope
        self.bridge = Bridge()
        self._may_use_reserve = may_use_reserve
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._under_way = 0
        self._stop = StopSignal(scope.run.stop)
        self._halt: Exception | None = None
        """A pause, or the end of the budget. It holds even if the function catches it."""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[NodeRuntime]:
        """Give the node its runtime. Afterwards no call starts, not even from a thread that a cancel left behind."""
        try:
            yield NodeRuntime(self)
        except Exception:
            await self._settle()
            raise
        else:
            await self._settle()
        finally:
            self._stop.set()

    async def _settle(self) -> None:
        """Wait for the calls that ran beside one which raised, so that a pause cuts no write short."""
        with self._lock:
            self._stop.set()
        while self._under_way:
            await sleep(0.005)
        if self._halt:
            raise self._halt

    def findings(self) -> str:
        """Return the findings without the node's own writes, which after a resume would change its prompts."""
        run, journal = self.scope.run, copy.copy(self.scope.run.journal)
        own = (*run.path, self.own.name)
        others = Ledger().behind(write for write in run.ledger.writes() if write.path[: len(own)] != own)
        journal.ledgers = defaultdict(Ledger, {run.owner: others})
        return findings(self.state, replace(run, journal=journal), self.setup.tools)

    def halt_on(self, error: BaseException | None) -> None:
        if isinstance(error, GraphBubbleUp | OutOfBudget):
            self._halt = self._halt or error

    def wait(self, async_twin: str, work: Coroutine[Any, Any, T]) -> T:
        if self.own.is_async and _is_on_a_loop():
            work.close()
            raise AuthorError(f"The node {self.own.name!r} is async, so it must use `await runtime.{async_twin}(...)`.")
        return self.bridge.wait(work)

    async def ask(self, prompt: Prompt, output: type[M] | None, model: Model) -> M | str:
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise AuthorError(
                f"The node {self.own.name!r} asks for {output!r}, which is not a pydantic model. Wrap it."
            )
        if isinstance(model, str) and model not in ROLES:
            raise AuthorError(f"model={model!r} is neither a chat model nor a role. {choices(model, ROLES)}")
        chosen = self.setup.model_for(model or "") if model is None or isinstance(model, str) else model
        given: list[Any] = convert_to_messages([prompt] if isinstance(prompt, str) else prompt)
        schema = output.model_json_schema() if output else {}
        rule = f"Reply with one JSON object of this schema.\n{as_text(schema)}" if output else None
        messages: list[AnyMessage] = arrange([rule], given)
        role = self.own.name if self.own.name.isascii() else "node"  # providers get it as the schema's name
        request = Request(chosen, role, messages, reserve=self._may_use_reserve)

        async def reply(scope: Scope) -> str:  # the journal keeps text, since a checkpointer may not know the type
            if output is None:
                return await ask(scope, request, Reply.answer)
            return await ask_json(scope, request, schema, lambda reply: read_output(output, reply.answer())[1])

        asked = digest("model", name_of(chosen), [(message.type, message.content) for message in messages])
        text = await self._in_branch(asked, None, lambda scope: once(scope, reply))
        return output.model_validate_json(text) if output else text

    async def call(self, name: str, args: Mapping[str, Any], again: bool) -> Any:
        tools = self.setup.tools
        if not isinstance(name, str) or tools.find(name) is None:
            raise AuthorError(
                f"The node {self.own.name!r} calls {name!r}, which is not the name of one of the agent's tools. "
                f"{choices(name, tools)}"
            )
        given = plain(dict(args))

        async def made(scope: Scope) -> Any:
            asked = ToolCall(digest(scope.key)[:9], name, given, tools, again=again, feeds_code=True)
            call = await call_tool(scope, asked)
            if call.status == "stopped":
                raise OutOfBudget(call.value)
            if call.status != "done":
                problem = f"{clip(call_text(call.tool, call.args), 200)}: {clip(as_text(call.value), 500)}"
                raise ToolError(f"{problem} {_IF_HELD}" if call.status == "held" else problem.strip(), call.status)
            return call.value

        return await self._in_branch(digest("tool", name, given), self.own.name, made)

    async def _in_branch(self, key: str, label: str | None, work: Callable[[Scope], Awaitable[T]]) -> T:
        with self._lock:
            self._stop.check()
            if self._halt:
                raise self._halt
            self._under_way += 1
            self._counts[key] += 1
            name = f"{key}:{self._counts[key]}"
        try:
            return await work(self.scope.branch(name, label))
        except (GraphBubbleUp, OutOfBudget) as halt:
            self.halt_on(halt)
            raise
        finally:
            with self._lock:
                self._under_way -= 1


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
