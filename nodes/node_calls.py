"""The calls and waits of one visit to a user's node, which its `NodeRuntime` makes."""

import asyncio
import copy
import inspect
import json
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.language_models import LanguageModelLike
from langchain_core.messages import AnyMessage, MessageLikeRepresentation, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from wayline.engine.calls.by_reference import as_arguments
from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.repeats import reopen_if_failed
from wayline.engine.calls.replay import Replay
from wayline.engine.calls.request import ToolCall
from wayline.engine.calls.typed_arguments import host_value
from wayline.engine.calls.waits import Time, WaitCall, make_wait, timeout_text
from wayline.engine.model.chain import ask, ask_json
from wayline.engine.model.exchange import Reply, Request, arrange
from wayline.engine.model.findings import findings, since_last_plan
from wayline.engine.model.output import Output
from wayline.engine.model.profile import name_of
from wayline.engine.model.setup import ROLES, Setup
from wayline.engine.model.usage import watched
from wayline.engine.programs.reply_types import ReplyType
from wayline.engine.programs.verbs import question_call
from wayline.engine.run import internals
from wayline.engine.run.branches import once
from wayline.engine.run.entries import Answer
from wayline.engine.run.ledger import Ledger
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.reentry import branch_of_dropped_visit
from wayline.engine.run.replies import Replies
from wayline.engine.run.retrying import branch_to_call_in
from wayline.engine.run.scope import Scope, StopSignal
from wayline.engine.run.sync_async import Bridge, sleep
from wayline.engine.run.waits import open_waits
from wayline.engine.tools.policy import rules_in
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.nodes.guest import with_guests
from wayline.state.calls import needs_checkpointer
from wayline.state.errors import ApprovalExpired, AuthorError, ResumeError, ToolError
from wayline.state.schema import AgentState
from wayline.state.trace import StepResult
from wayline.state.typed import data_and_note, recall_classes
from wayline.state.values import as_text, call_text, choices, clip, digest

T = TypeVar("T")
Prompt = str | Sequence[MessageLikeRepresentation]
Model = LanguageModelLike | str | None
AnyTool = str | Callable[..., Any] | Runnable[Any, Any]

_PATIENCE = 10.0
"""For how many seconds a node's threads and tasks may do nothing, on their way to a call that they made before."""
_MOMENT = 0.1
"""The same, on their way to a new call."""
_IF_HELD = "If the tool changes nothing, mark it read_only. If it is meant once more, pass again=True."


class NodeCalls:
    """The calls of one visit to a node. Each is a branch, named by what it asks and its count among equal calls."""

    def __init__(
        self,
        node: str,
        function: Callable[..., Any] | None,
        scope: Scope,
        tools: Toolbox,
        setup: Setup | None,
        *,
        is_async: bool,
        may_use_reserve: bool,
        state: AgentState | None = None,
        step: StepResult | None = None,
        is_check: bool = False,
    ) -> None:
        self.state: AgentState = state or {}
        """The agent's. Empty in a workflow."""
        self.step = step
        self.is_check = is_check
        """Whether the node follows answers. It sees the best answer of a stopped run only to check it."""
        self.node, self._function, self.scope, self.tools = node, function, scope, tools
        self.setup = setup
        """Of the agent that the node is in. None in a workflow."""
        self._bridge = Bridge()
        self._is_async, self._may_use_reserve = is_async, may_use_reserve
        self._adopted: dict[object, tuple[AnyTool, Tool]] = {}
        """The tools that the node gave as objects. Each object is kept, so that no other gets its `id`."""
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._under_way = 0
        self._pauses: dict[GraphInterrupt, set[str]] = {}
        """Those of its calls, with their interrupts' ids."""
        self._has_other_callers = False
        self._moved_at = 0.0
        """When a call last ended or paused."""
        self._stop = StopSignal(scope.run.stop)
        self._replay = Replay(scope, f"The node {node!r}")
        self._halt: Exception | None = None
        """A pause, a refused replay or the end of the budget. It holds even if the function catches it."""

    @asynccontextmanager
    async def opened(self, config: RunnableConfig) -> AsyncIterator[RunnableConfig]:
        """Give the node its `config`, changed to meter and store the model calls that it makes itself.

        Afterwards no call starts, not even from a thread that a cancel left behind.
        """
        self._replies = replies = Replies(self.scope, config)
        own = replace(self.scope, config=replies.config)
        try:
            async with watched(own, self.node, self.halt_on, may_use_reserve=self.setup is None) as inside:
                try:
                    yield inside.config
                except Exception:
                    await self._settle()
                    raise
                await self._settle()
                self._replay.check()
        except (GraphBubbleUp, OutOfBudget):
            await replies.keep()
            raise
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
        if self.setup is None:
            return ""
        run, journal = self.scope.run, copy.copy(self.scope.run.journal)
        own = (*run.path, self.node)
        others = Ledger().behind(write for write in run.ledger.writes() if write.path[: len(own)] != own)
        journal.ledgers = defaultdict(Ledger, {run.owner: others})
        return findings(since_last_plan(self.state, run.path), replace(run, journal=journal), self.tools)

    def patience(self) -> float:
        """Return how long the caller's new write waits for other threads or tasks to replay the node's old ones."""
        if not self._replay.is_behind:
            return 0.0
        return 0.25 if self._is_called_by_the_node_itself() else _PATIENCE

    def _is_called_by_the_node_itself(self) -> bool:
        """Whether the caller is the node's function, as opposed to a thread or a task that it has started."""
        code = getattr(inspect.unwrap(self._function), "__code__", None) if self._function else None
        return any(frame.f_code is code for frame, _ in traceback.walk_stack(inspect.currentframe()))

    def halt_on(self, error: BaseException | None) -> None:
        """Note what must end the node. The pauses of calls that were made side by side are raised together."""
        with self._lock:
            if isinstance(error, GraphInterrupt) and isinstance(self._halt, GraphInterrupt):
                asked = {each.id: each for each in (*self._halt.args[0], *error.args[0])}
                self._halt = GraphInterrupt(list(asked.values()))
            elif isinstance(error, GraphBubbleUp | OutOfBudget | ResumeError):
                self._halt = self._halt or error

    def wait(self, async_twin: str, work: Coroutine[Any, Any, T]) -> T:
        if self._is_async and _is_on_a_loop():
            work.close()
            raise AuthorError(f"The node {self.node!r} is async, so it must use `await runtime.{async_twin}(...)`.")
        self._has_other_callers |= not self._is_called_by_the_node_itself()
        return self._bridge.wait(work)

    async def wait_async(self, work: Coroutine[Any, Any, T]) -> T:
        self._has_other_callers |= not self._is_called_by_the_node_itself()
        return await self._bridge.wait_async(work)

    async def ask(self, prompt: Prompt, output: Any, model: Model) -> Any:
        typed = None if output in (None, str) else Output(output)
        chosen = self._model(model)
        given: list[Any] = convert_to_messages([prompt] if isinstance(prompt, str) else prompt)
        schema = typed.reply_schema(may_decline=False) if typed else {}
        rule = f"Reply with one JSON object of this schema.\n{as_text(schema)}" if typed else None
        messages: list[AnyMessage] = arrange([rule], given)
        role = self.node if self.node.isascii() else "node"  # providers get it as the schema's name
        request = Request(chosen, role, messages, is_all_question=True, reserve=self._may_use_reserve)

        async def reply(scope: Scope) -> str:  # the journal keeps text, since a checkpointer may not know the type
            if typed is None:
                return await ask(scope, request, Reply.answer)
            return await ask_json(scope, request, schema, lambda reply: json.dumps(typed.read(reply.answer()).data))

        asked = digest("model", name_of(chosen), [(message.type, message.content) for message in messages])
        text = await self._in_branch(asked, lambda scope: once(scope, reply))
        return typed.check(json.loads(text)).value if typed else text

    def _model(self, model: Model) -> LanguageModelLike:
        if not isinstance(model, str | None):
            return model
        if self.setup is None:
            raise AuthorError(
                f"The node {self.node!r} asks a model, and a workflow has none. Pass model=chat_model(name) to ask."
            )
        if model is not None and model not in ROLES:
            raise AuthorError(f"model={model!r} is neither a chat model nor a role. {choices(model, ROLES)}")
        return self.setup.model_for(model or "")

    def _tool(self, given: AnyTool) -> Tool:
        """Return the tool that the node means, by a name or as an object."""
        if isinstance(given, str):
            if (tool := self.tools.find(given)) is None:
                raise AuthorError(
                    f"The node {self.node!r} calls {given!r}, which is not the name of one of the "
                    f"{'agent' if self.setup else 'workflow'}'s tools. Pass the tool itself, or list it in tools=. "
                    f"{choices(given, self.tools)}"
                )
            return tool
        key = given if inspect.ismethod(given) else id(given)  # a bound method is a new object each time
        if key not in self._adopted:
            self._adopted[key] = given, self._adopt(given)
        return self._adopted[key][1]

    def _adopt(self, given: AnyTool) -> Tool:
        run, tool = self.scope.run, self.tools.adopted(given)
        if tool.policy.needs_approval and run.journal.saver is None:
            raise AuthorError(needs_checkpointer([tool.name]))
        approved = {*run.approve, *(name for name, _ in run.rules)}
        return with_guests(self.tools.only(()).plus({tool.name: tool}), approved)[tool.name]

    async def call(self, which: AnyTool, args: Mapping[str, Any], again: bool, patience: float) -> Any:
        tool = self._tool(which)
        name = which if isinstance(which, str) else tool.name
        tools = self.tools if isinstance(which, str) else self.tools.plus({name: tool})
        given = await as_arguments(self.scope.run.journal, args)
        if self.state.get("stop_reason") and self.is_check and not tool.policy.read_only:
            raise ToolError(f"{name}: it was not run, since the run has stopped with no final answer.", "rejected")

        async def made(scope: Scope) -> Any:
            if not tool.policy.read_only:
                await self._replies.keep()
            asked = ToolCall(digest(scope.key)[:9], name, given, tools, again=again, feeds_code=True)
            if internals.attempt_of(self.scope.config) > 1:
                await reopen_if_failed(branch_to_call_in(scope), asked, self.scope.key)
            call = await call_tool(_with_approval_of(tool, scope), asked)
            if call.status == "stopped":
                raise OutOfBudget(call.value)
            if call.status != "done":
                problem = f"{clip(call_text(call.tool, call.args), 200)}: {clip(as_text(call.value), 500)}"
                kind = ApprovalExpired if call.has_expired else ToolError
                raise kind(f"{problem} {_IF_HELD}" if call.status == "held" else problem.strip(), call.status)
            return await scope.run.journal.tables.with_frames(call.value)

        return await self._in_branch(digest("tool", name, given), made, tool, patience)

    def sleeping(self, duration: Time) -> Coroutine[Any, Any, Any]:
        """Return the work of a sleep, for `NodeRuntime`'s method. It is known by the text of the line that calls that.

        Its time may be worked out anew on each visit, and an earlier sleep may be skipped once its time has passed.
        Threads and tasks come to their sleeps in any order, so theirs are known by their length.
        """
        wait = WaitCall.sleep(duration)
        if self._is_called_by_the_node_itself():
            return self.waiting(wait, traceback.extract_stack(limit=3)[0].line)
        return self.waiting(wait, wait.limit if isinstance(wait.limit, float) else None)

    async def waiting(self, wait: WaitCall, known_by: object = None) -> Any:
        await self._replies.keep()
        key = digest("wait", wait.subject, known_by)
        ended = await self._in_branch(key, lambda scope: make_wait(scope, wait), is_traced=True)
        if ended.ending == "timeout":
            raise TimeoutError(timeout_text(ended))
        recall_classes(ended.types)
        return host_value(ended.value, ended.types)

    async def question(self, question: str, type: Any, timeout: Time | None) -> Any:
        try:
            wanted = ReplyType.of_choices(*data_and_note(type)) if isinstance(type, list) else ReplyType.of(type)
        except (TypeError, ValueError):
            raise AuthorError(
                f"The type of ask_user() is one that pydantic's TypeAdapter takes, such as bool or a dataclass, or "
                f"else a list of choices. It was given {clip(repr(type), 100)}."
            ) from None
        return await self.waiting(question_call(question, wanted, timeout))

    async def _in_branch(
        self,
        key: str,
        work: Callable[[Scope], Awaitable[T]],
        tool: Tool | None = None,
        patience: float = 0.0,
        *,
        is_traced: bool = False,
    ) -> T:
        # In a workflow, the path has the node's name already.
        label = self.node if (tool or is_traced) and self.setup else None
        with self._lock:
            self._stop.check()
            if self._halt:
                raise self._halt
            self._under_way += 1
            self._counts[key] += 1
            name = f"{key}:{self._counts[key]}"
            self._replay.reach(name, tool)
        try:
            dropped = branch_of_dropped_visit(self.scope, name, label)
            return await work(dropped or self._replay.branch(self.scope, name, label, patience))
        except (GraphBubbleUp, OutOfBudget, ResumeError) as halt:
            try:
                if isinstance(halt, GraphInterrupt) and self._has_other_callers and self.scope.run.journal.has_waited:
                    await self._let_others_go_on(halt)
            finally:
                self.halt_on(halt)
            raise
        finally:
            with self._lock:
                self._under_way -= 1
                self._moved_at = time.monotonic()

    async def _let_others_go_on(self, pause: GraphInterrupt) -> None:
        """Hold a pause back while the node's other threads and tasks make calls, or have yet to come to their waits."""
        with self._lock:
            self._pauses[pause] = {each.id for each in pause.args[0]}
            self._moved_at = time.monotonic()
        earlier = open_waits(self.scope)
        while not (self._halt or self._stop.is_set()):
            with self._lock:
                reached = set().union(*self._pauses.values())
                is_behind = any(not self.scope.run.journal.get(Answer, id) for id in earlier - reached)
                patience = _PATIENCE if is_behind else _MOMENT
                if self._under_way == len(self._pauses) and time.monotonic() > self._moved_at + patience:
                    return
            await sleep(0.005)


def _with_approval_of(tool: Tool, scope: Scope) -> Scope:
    """Return a scope in which the tool's own `needs_approval` holds, though no graph may list the tool."""
    run, need = scope.run, tool.policy.needs_approval
    if need is True:
        return scope.but(approve=run.approve | {tool.name})
    rules = [(tool.name, rule) for rule in rules_in(need) if (tool.name, rule) not in run.rules]
    return scope.but(rules=(*run.rules, *rules)) if rules else scope


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
