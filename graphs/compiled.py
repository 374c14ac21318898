"""A compiled graph that opens a run (its budget, journal and event stream) around each invocation."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot, StateUpdate

from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import may_wait
from wayline.engine.plans.inputs import checked_input
from wayline.engine.run import internals, parent_keys, pruning, snapshots, unknown_writes, updating
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.inbox import Inbox
from wayline.engine.run.live_state import fields_of
from wayline.engine.run.packing_saver import packing
from wayline.engine.run.restarts import ScratchSaver
from wayline.engine.run.retrying import RetryFailed
from wayline.engine.run.start import Invocation
from wayline.engine.run.stopping import GRACE, stopping_together
from wayline.engine.run.stored_types import allow_stored_types, declare_types
from wayline.engine.run.sync_async import in_thread, run_async, run_blocking
from wayline.graphs.outline import cached_outline
from wayline.graphs.shape import shape_of
from wayline.nodes.inspection import AnyGraph, setups_in
from wayline.nodes.joins import check_joins
from wayline.nodes.typed_state import by_names
from wayline.state.budget import Budget
from wayline.state.calls import Approvals
from wayline.state.display import Displayed
from wayline.state.errors import AuthorError
from wayline.state.schema import ACCOUNTS
from wayline.state.writes import Write

Configs = RunnableConfig | Sequence[RunnableConfig] | None
_END = object()


class Graph(Displayed, internals.WrappingGraph):
    """What `build_agent` and `Workflow.compile` return. Use it as any compiled LangGraph graph."""

    is_member = False
    """Whether it is an agent inside a team, which keeps the conversation and the ledger for it."""

    def __init__(
        self,
        *,
        setup: Setup | None = None,
        budget: Budget | None = None,
        agents: dict[str, AnyGraph] | None = None,
        approve: Approvals | None = None,
        description: str | None = None,
        accounts: Sequence[str] = ACCOUNTS,
        trace_details: bool = True,
        **pregel: Any,
    ) -> None:
        super().__init__(**pregel)
        self.setup = setup
        """An agent's settings. A workflow has none."""
        self.budget = budget
        self.agents = agents or {}
        """A workflow's or a team's agents, by node."""
        self.approve = approve
        """A workflow's `approve=`. An agent's is in its `setup`."""
        self.description = description
        self.accounts = accounts
        """Which of `usage`, `trace` and `ledger` are Wayline's. A workflow's state may have its own of those names."""
        self.trace_details = trace_details and (setup is None or setup.trace_details)
        hints = [hint for each in self.setups() for hint in (each.output, *each.extension.hints.values())]
        hints += [schema for inner in self.agents.values() if isinstance(inner, Graph) for schema in inner._classes]  # noqa: SLF001
        self._classes: list[type] = declare_types([*self.builder.schemas, *hints])
        allow_stored_types(self.checkpointer, self._classes)
        allow_stored_types(self.cache, self._classes)

    @classmethod
    def of(cls, compiled: CompiledStateGraph[Any, Any, Any, Any], **ours: Any) -> Self:
        graph = cls(**{key: value for key, value in vars(compiled).items() if key != "__orig_class__"}, **ours)
        internals.copy_hidden_settings(compiled, graph)
        return graph

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        graph = super().copy(update)
        internals.copy_hidden_settings(self, graph)
        return graph

    @property
    def is_workflow(self) -> bool:
        return self.setup is None

    @property
    def is_team(self) -> bool:
        return self.setup is not None and bool(self.agents)

    def approvals(self) -> list[str]:
        """Return the names of what may wait for a person in this graph, at any depth."""
        always = {name for setup in self.setups() for name in setup.needs_approval}
        by_rule = {name for setup in self.setups() for name, _ in setup.approval_rules}
        own = self.approve.names if self.approve else set()
        tools = sorted("some calls" if name == "*" else name for name in always | by_rule | own)
        return [*tools, "the plan"] if any(setup.approve_plan for setup in self.setups()) else tools

    def has_waits(self) -> bool:
        """Whether a plan that it was given sleeps, waits for an event or asks the user, at any depth."""
        return any(may_wait(plan, setup.tools) for setup in self.setups() for plan in setup.given_plans)

    def only_reacts(self, node: str) -> bool:
        """Whether a workflow's node is an agent that makes no plans."""
        agent = self.agents.get(node)
        return isinstance(agent, Graph) and not agent.is_workflow and "execute" not in agent.nodes

    def setups(self) -> list[Setup]:
        """Return the settings of every agent in this graph, at any depth."""
        own = self.setup.family() if self.setup else []
        return [*own, *(setup for agent in self.agents.values() for setup in setups_in(agent))]

    def shape(self) -> GraphShape:
        return shape_of(self)

    def outline(self) -> dict[str, Any]:
        return cached_outline(self.builder)

    def _wrapped(self, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
        return saver if isinstance(saver, ScratchSaver) else packing(saver, self._classes)

    def named_keys(self) -> dict[str, Any]:
        """Return the types of the keys of its input and result that are Wayline's, as opposed to the user's."""
        if self.setup:
            return parent_keys.agent_keys(self.setup.output, is_judged=self.setup.judge is not None)
        added = parent_keys.added_keys(self.accounts)
        return {key: kind for key, kind in added.items() if key in self.accounts or key not in self.channels}

    def _invocation(self, input: Any, config: RunnableConfig | None) -> Invocation:
        if isinstance(input, RetryFailed):
            self._thread(config or {})
        elif isinstance(input, Command):
            input = replace(input, update=by_names(self.builder.state_schema, input.update))
        elif self.is_workflow:
            input = by_names(self.builder.input_schema, input)
        elif self.setup and input is not None:
            has_other_task = not isinstance(fields_of(input).get("task"), str | None)
            if has_other_task and "task" in (internals.channels_of_parent(config or {}, self) or ()):
                input = {**fields_of(input), "task": None}  # the parent's key is no text, so it is for something else
            input = checked_input(input, self.setup.given_plans, self.setup.extension.inputs)
        allow_stored_types(internals.checkpointer(config or {}, self.checkpointer), self._classes)
        return Invocation(self, input, config)

    def _stream_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Leave Wayline's keys out of a stream whose states are of the user's class, which has no place for them."""
        keys = options.get("output_keys") or self.stream_channels_asis
        if options.get("version") != "v2" or not internals.has_typed_result(self) or isinstance(keys, str):
            return options
        return {**options, "output_keys": [key for key in keys if key not in self.accounts]}

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        options = self._stream_options(kwargs)
        with self._invocation(input, config) as invocation:
            run_blocking(invocation.start_run())
            chunks = cast("Generator[Any]", super().stream(invocation.input, invocation.config, **options))
            try:
                with closing(chunks), invocation.stopped_if_left():
                    for chunk in chunks:
                        yield run_blocking(invocation.complete(chunk, options))
                run_blocking(invocation.end_run())
            finally:
                run_blocking(invocation.wait_for_work_left())
            run_blocking(check_joins(invocation, self.builder))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        options = self._stream_options(kwargs)
        with self._invocation(input, config) as invocation:
            reader = invocation.reader
            await reader.wait_for(run_async(invocation.start_run()))
            chunks = cast("AsyncGenerator[Any]", super().astream(invocation.input, invocation.config, **options))
            try:
                async with aclosing(chunks):
                    with invocation.stopped_if_left():
                        while (chunk := await reader.wait_for(anext(chunks, _END))) is not _END:
                            yield await reader.wait_for(run_async(invocation.complete(chunk, options)))
                await run_async(invocation.end_run())
            finally:
                await run_async(invocation.wait_for_work_left())
            await run_async(check_joins(invocation, self.builder))

    def batch(self, inputs: list[Any], config: Configs = None, **kwargs: Any) -> list[Any]:
        """Run the inputs side by side. LangChain waits for its threads after Ctrl-C, so it waits on another thread."""
        config = self._with_own_limit(config)
        if len(inputs) < 2:
            return super().batch(inputs, config, **kwargs)
        job = None
        try:
            with stopping_together(config, len(inputs)) as configs:
                job = in_thread(partial(super().batch, inputs, configs, **kwargs))
                return job.result()
        finally:
            wait([job] if job else [], GRACE)

    async def abatch(
        self, inputs: list[Any], config: Configs = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[Any]:
        """Run the inputs side by side. As in `batch`, an error is raised only once the other runs have ended."""
        results = await super().abatch(inputs, self._with_own_limit(config), return_exceptions=True, **kwargs)
        errors = [result for result in results if isinstance(result, Exception)]
        if errors and not return_exceptions:
            raise errors[0]
        return results

    def batch_as_completed(self, inputs: Sequence[Any], config: Configs = None, **kwargs: Any) -> Iterator[Any]:
        with stopping_together(self._with_own_limit(config), len(inputs)) as configs:
            results = super().batch_as_completed(inputs, configs, **kwargs)
            while result := in_thread(partial(next, results, None)).result():
                yield result

    async def abatch_as_completed(
        self, inputs: Sequence[Any], config: Configs = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        with stopping_together(self._with_own_limit(config), len(inputs)) as configs:
            async for result in super().abatch_as_completed(inputs, configs, **kwargs):
                yield result

    def _with_own_limit(self, config: Configs) -> Any:
        """Give a batch the recursion limit that `invoke` has. LangChain would fill in 25."""
        if isinstance(config, Sequence):
            return [self._with_own_limit(each) for each in config]
        return {**(config or {}), "recursion_limit": internals.full_config(self.config, config)["recursion_limit"]}

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return run_blocking(snapshots.with_journal(self, config, super().get_state(config, subgraphs=subgraphs)))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        state = await super().aget_state(config, subgraphs=subgraphs)
        return await run_async(snapshots.with_journal(self, config, state))

    def get_state_history(self, config: RunnableConfig, **kwargs: Any) -> Iterator[StateSnapshot]:
        for state in super().get_state_history(config, **kwargs):
            yield run_blocking(snapshots.with_media(self, config, state))

    async def aget_state_history(self, config: RunnableConfig, **kwargs: Any) -> AsyncIterator[StateSnapshot]:
        async for state in super().aget_state_history(config, **kwargs):
            yield await run_async(snapshots.with_media(self, config, state))

    def unknown_writes(self, config: RunnableConfig) -> list[Write]:
        """Return the thread's writes that may or may not have taken effect, from all its tasks."""
        return run_blocking(unknown_writes.of_thread(*self._thread(config)))

    async def aunknown_writes(self, config: RunnableConfig) -> list[Write]:
        """Do what `unknown_writes` does, in async code."""
        return await run_async(unknown_writes.of_thread(*self._thread(config)))

    def resolve_write(self, config: RunnableConfig, key: str, *, happened: bool, result: Any = None) -> Write:
        """Record what a person found out about an unknown write, and return its new line in the ledger.

        Args:
            config: Names the thread.
            key: The write's `key`.
            happened: Whether it took effect. If so it is `done`. If not it is `failed`, and may run again.
            result: What the tool would have returned, for whatever goes on from the write.
        """
        return run_blocking(unknown_writes.resolve(*self._thread(config), key, happened=happened, result=result))

    async def aresolve_write(self, config: RunnableConfig, key: str, *, happened: bool, result: Any = None) -> Write:
        """Do what `resolve_write` does, in async code."""
        return await run_async(unknown_writes.resolve(*self._thread(config), key, happened=happened, result=result))

    def send_event(self, config: RunnableConfig, name: str, payload: Any = None, *, id: str | None = None) -> str:
        """Store an event for the thread's `wait_for(name)`, and return its id. `invoke(None, config)` then goes on.

        Args:
            config: Names the thread. It may be running, waiting, or yet to come to its wait.
            name: What the wait asks for. Each event ends one wait, the oldest event first.
            payload: What the wait returns.
            id: Such as the sender's own for its message. Of the events with one name and one id, the first counts.
        """
        return run_blocking(Inbox(*self._thread(config)).send(name, payload, id))

    async def asend_event(
        self, config: RunnableConfig, name: str, payload: Any = None, *, id: str | None = None
    ) -> str:
        """Do what `send_event` does, in async code."""
        return await run_async(Inbox(*self._thread(config)).send(name, payload, id))

    def retry_failed(self, config: RunnableConfig, **kwargs: Any) -> Any:
        """Run the thread's last program again, or a workflow's failed node, and return a result as `invoke` does.

        Done writes give their stored results, reads are made afresh, and failed writes run under a new key.
        `kwargs` are those of `invoke`, such as `context`.
        """
        return self.invoke(RetryFailed(), config, **kwargs)

    async def aretry_failed(self, config: RunnableConfig, **kwargs: Any) -> Any:
        """Do what `retry_failed` does, in async code."""
        return await self.ainvoke(RetryFailed(), config, **kwargs)

    def prune(self, config: RunnableConfig, *, keep: int = 1) -> int:
        """Delete the checkpoints and journals of a thread's old tasks, and return how many tasks that was.

        The state stays whole, and so do an unfinished task and every write that is not settled.

        Args:
            config: Names the thread.
            keep: How many of the latest tasks stay, besides an unfinished one. Only those can be read or forked.
        """
        return run_blocking(pruning.prune(self, *self._thread(config), keep))

    async def aprune(self, config: RunnableConfig, *, keep: int = 1) -> int:
        """Do what `prune` does, in async code."""
        return await run_async(pruning.prune(self, *self._thread(config), keep))

    def _thread(self, config: RunnableConfig) -> tuple[BaseCheckpointSaver[Any], object]:
        """Return the checkpointer and the id of the thread that a config names."""
        config = internals.full_config(self.config, config)
        saver, thread = internals.checkpointer(config, self.checkpointer), config["configurable"].get("thread_id")
        if saver is None or thread is None:
            raise AuthorError(
                "This works on a stored thread. Build the graph with the checkpointer that has it, and pass "
                'config={"configurable": {"thread_id": ...}}.'
            )
        allow_stored_types(saver, self._classes)
        return saver, thread

    def bulk_update_state(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        return run_blocking(self._update(config, supersteps))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return await run_async(self._update(config, supersteps))

    async def _update(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        schema = self.builder.state_schema
        named = [[StateUpdate(by_names(schema, values), *rest) for values, *rest in step] for step in supersteps]
        return await updating.update(self, config, named)


def _allow_types_inside(graph: Any, saver: BaseCheckpointSaver[Any]) -> None:
    """Let a plain graph store and load the values of our graphs inside it, though none has run in this process."""
    for node in () if isinstance(graph, Graph) else graph.nodes.values():
        for inner in node.subgraphs or [node.bound]:  # LangGraph does not list one with `checkpointer=False`
            if isinstance(inner, Graph):
                allow_stored_types(saver, inner._classes)  # noqa: SLF001
            elif isinstance(inner, Pregel):
                _allow_types_inside(inner, saver)


internals.before_reading_a_thread(_allow_types_inside)
