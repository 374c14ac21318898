"""Start or join a run before a graph is invoked. Whatever is refused here leaves the thread as it was."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command, Interrupt

from wayline.engine.run import (
    attachments,
    changed_graphs,
    forks,
    internals,
    locks,
    parent_keys,
    past_states,
    reentry,
    restarts,
    retrying,
    snapshots,
    stopping,
    stored_children,
    telemetry,
    unknown_writes,
    updating,
)
from wayline.engine.run.answers import check_answer
from wayline.engine.run.child import attachment_names, path_in_plain_graph, path_of_invoked
from wayline.engine.run.entries import Question, Restarted
from wayline.engine.run.graph_shape import GraphShape
from wayline.engine.run.journal import Journal
from wayline.engine.run.live_state import fields_of
from wayline.engine.run.meter import Meter
from wayline.engine.run.replies import keep_replies
from wayline.engine.run.scope import RUN, RUN_NUMBER, SERVED, EventSink, Run, Scope, StopSignal
from wayline.engine.run.snapshots import RunnableGraph
from wayline.engine.run.sync_async import either, sleep
from wayline.state.budget import Usage
from wayline.state.calls import needs_checkpointer
from wayline.state.errors import AuthorError, ResumeError, WaylineError
from wayline.state.media import Attachments
from wayline.state.trace import Finished, Record
from wayline.state.waits import Wait
from wayline.state.writes import Write

if TYPE_CHECKING:
    from opentelemetry.trace import Span


class Invocation:
    """Gives a graph its `Run`: a new one, a stored one, or a part of the one that it is nested in."""

    def __init__(self, graph: RunnableGraph, input: Any, config: RunnableConfig | None) -> None:
        self._retries = isinstance(input, retrying.RetryFailed)
        self.graph, self.input = graph, None if self._retries else input
        self._given = config or {}
        self._full = internals.with_task_metadata(internals.full_config(graph.config, config))
        self.reader = stopping.Reader()
        self._stop = StopSignal(stopping.outer_signal(self._full), self.reader.has_left)
        self._joined: Run | None = self._full["configurable"].get(RUN) if internals.is_nested(self._full) else None
        """The run that this graph is a part of. None if it is the outermost."""
        self._at_work = self._joined.at_work if self._joined else locks.AtWork()
        self._parent = internals.channels_of_parent(self._given, graph)
        """The channels of the graph that this one is a node of."""
        self._attachments: Attachments = {}
        self._ends = ExitStack()
        self._span: Span | None = None
        self._is_paused = False
        self._branches: forks.Note | None = None
        self.run: Run | None = None
        self.values: dict[str, Any] = {}
        """The last state that was streamed."""

    @property
    def config(self) -> RunnableConfig:
        return {**self._given, "configurable": self._full["configurable"]}

    async def start_run(self) -> None:
        graph, nested, run = self.graph, internals.is_nested(self._full), self._joined
        self._stop.check()
        saver = internals.checkpointer(self._full, graph.checkpointer) if graph.checkpointer is not False else None
        if saver and nested:
            changed_graphs.check_parents(self._full)
        if saver and nested and not run:
            is_served = SERVED in self._full["configurable"]
            self._at_work.at_end(await locks.share_parents_lock(saver, self._full, is_served=is_served))
        child = await self._claim_place(run, saver) if nested else None
        if saver:
            self._full = internals.durable_by_default(self._full)
        if saver and run and run.child is not graph:  # a node or a tool invokes it, so no outer shape has it
            await self._check_shape(run.journal)
            await changed_graphs.note_shape(run.journal, self._full, self._shape)
        self.run = self._join_run(run) if run else await self._open_run(saver, nested)
        if child:
            self.run, self._full = child.joined(self.run), self._full if saver else child.with_checkpoints(self._full)
        self.run = self._with_tracing(self.run.under(graph.approve), is_outermost=run is None)
        self._full = internals.patched(internals.sharing_listener(self._full), {RUN: self.run})
        if saver and not run:  # LangGraph and the journal must know of the same large values
            self._full = internals.with_checkpointer(self._full, self.run.journal.saver)
        if self._retries:
            await retrying.begin_retry(graph, self.run.journal, self._full)
        elif internals.is_resuming(self._full) if nested else self.input is None:
            await reentry.lift_halt(graph, self.run, self._full)
            if run and run.journal.retried_at:
                await retrying.retry_inside(graph, self.run, self._full)
        if not graph.is_workflow and isinstance(self.input, dict):
            self.input = await attachments.stored_input(self.input, self.run.journal.stored, self.run.journal.tables)

    async def _claim_place(self, run: Run | None, saver: BaseCheckpointSaver[Any] | None) -> restarts.Child | None:
        """Settle a nested graph's namespace. That is its earlier one, if LangGraph has started its node afresh."""
        await keep_replies(self._full)
        if run:
            self._full = run.journal.resolved(self._full)
        given = self._full
        self._full, child = await restarts.claim_place(given, self.graph, self.input)
        if saver and not (child and child.run):
            self._full = await restarts.in_earlier_place(self._full, saver, run)
            if child:
                self._full = await stored_children.settle(given, self._full, child, saver, run)
        if child:
            child.namespace = internals.namespace(self._full)
            await child.at_work.wait_for("attempt")  # one that timed out may still be at work there
            (self._ends.callback if run else self._at_work.at_end)(child.at_work.begin("attempt"))
        return child

    def _with_tracing(self, run: Run, *, is_outermost: bool) -> Run:
        """Start this graph's OpenTelemetry span, and return the run with that and with its settings for the trace."""
        graph = self.graph
        if graph.budget is not None and (telemetry.is_on() if is_outermost else run.span):
            operation = "invoke_workflow" if graph.is_workflow else "invoke_agent"
            thread = self._full["configurable"].get("thread_id")
            about = {"gen_ai.agent.name": graph.name, "gen_ai.conversation.id": None if thread is None else str(thread)}
            self._span = telemetry.start(operation, graph.name or "", about, run.span)
        outline = graph.outline() if is_outermost else None
        return replace(
            run, keeps_details=run.keeps_details and graph.trace_details, outline=outline, span=self._span or run.span
        )

    async def complete(self, chunk: Any, options: Mapping[str, Any]) -> Any:
        """Return a chunk of the graph's stream as its caller is to have it. `options` are those of `stream`."""
        mode = options.get("stream_mode") or ("values" if internals.is_nested(self._full) else self.graph.stream_mode)
        values, is_paused = snapshots.streamed_values(chunk, mode)
        self._is_paused |= is_paused  # one more state follows a pause if a node beside the paused one has finished
        if isinstance(options.get("output_keys"), str):  # one key's value
            return chunk
        if not isinstance(values, dict):  # no state, or one of the user's class, which has no place for more
            self.values = dict(fields_of(values)) or self.values
            return chunk
        self.values = values or self.values
        self._add_totals(values)
        await self._add_media(values)
        if self._parent is None:
            return chunk
        values = parent_keys.shared(values, self.graph.named_keys(), self._parent)
        return (*chunk[:-1], values) if isinstance(chunk, tuple) else values

    async def _add_media(self, values: dict[str, Any]) -> None:
        """Give a state the data of the images and files in its messages, and those that tools made as `attachments`."""
        graph, run = self.graph, self.run
        if run is None or graph.is_member:
            return
        if graph.is_workflow:
            is_due = "attachments" in graph.named_keys() and bool(values.keys() - {"__interrupt__"})
        else:
            await attachments.restore_media(values, run.journal.stored, run.tallies)
            trace = values.get("trace") if values.get("stop_reason") else None
            is_due = bool(trace and isinstance(trace[-1], Finished))
        if not is_due or (self._joined and self._joined.child is graph):  # the caller of `run_child` has the names
            return
        names = attachment_names(run.journal, values.get("trace", ()) if self._joined else None)
        self._attachments |= await run.journal.stored.read(name for name in names if name not in self._attachments)
        if self._attachments:
            values["attachments"] = dict(self._attachments)

    def _add_totals(self, values: dict[str, Any]) -> None:
        if self._is_paused and values and "ledger" in self.graph.accounts:
            values["ledger"] = self.writes()
        if self._is_paused and "usage" in values and "usage" in self.graph.accounts and self.run and not self._joined:
            values["usage"] = self.run.journal.usage()

    def _meter(self, journal: Journal, outer: Meter | None, carried: Usage | None = None) -> Meter:
        assert self.graph.budget
        pools = self.graph.is_workflow or self.graph.is_team
        return journal.meter(internals.meter_key(self._full), self.graph.budget, outer, pools=pools, carried=carried)

    def _join_run(self, run: Run) -> Run:
        run = replace(run, stop=self._stop)
        if self.graph.budget is None:
            return run
        path = path_of_invoked(Scope(self._full, run)) if run.meter.pools else run.path
        run.events.listener = run.events.listener or internals.listener(self._full)
        meter = self._meter(run.journal, run.meter)
        owner = meter.key if run.meter.pools and run.is_top_level and not self.graph.is_member else run.owner
        return replace(run, meter=meter, path=path, owner=owner)

    def writes(self) -> list[Write]:
        """Return the invoked graph's ledger as it is now."""
        if self.run is None:
            return []
        return self.run.journal.all_writes() if self.graph.is_workflow else self.run.ledger.writes()

    async def _open_run(self, saver: BaseCheckpointSaver[Any] | None, nested: bool) -> Run:
        journal, is_served = Journal(saver, self._full), SERVED in self._full["configurable"]
        if saver is None:
            self._check_nothing_pauses()
        elif nested:
            await journal.load()
            await self._check_shape(journal)
            await journal.note_answers(internals.decisions(self._full), self._full)
        else:
            await self._claim_thread(saver)
            await self._open_thread(journal)
        if journal.header is None and self._retries:
            raise ResumeError("The thread has no run of this graph to retry. Check its thread_id.")
        if journal.header is None:
            await journal.start(
                shape=self._shape if saver else [],
                run_id=self._run_id,
                earlier_writes=await unknown_writes.from_earlier_tasks(journal, self._full),
                has_branches=self._branches is not None and self._branches.has_branches,
            )
        elif saver:
            await changed_graphs.note_shape(journal, self._full, self._shape)
        if nested:
            await unknown_writes.register(journal, self._full)
            await forks.note_branches_of_parent(journal, self._full)
        elif saver:
            addressed = self._full["configurable"].get("checkpoint_id") or None
            await forks.note_other_branches(journal, addressed, self._branches)
        events = EventSink(self._listener() if nested else None)
        meter = self._meter(journal, None, journal.header.carried if journal.header else None)
        restarted = next(iter(journal.entries(Restarted)), None)
        return Run(journal, meter, events, self._stop, self._at_work, is_served=is_served, restarted=restarted)

    def _listener(self) -> Callable[[Any], None] | None:
        """Return the listener of the plain graph around this run, to which the runs beside it stream too."""
        if (write := internals.listener(self._full)) and (above := path_in_plain_graph(self._full)):
            return lambda event: write(replace(event, path=above + event.path) if isinstance(event, Record) else event)
        return write

    @property
    def _run_id(self) -> str | None:
        run_id = self._full["metadata"].get("run_id")
        return str(run_id) if run_id else None

    async def _open_thread(self, journal: Journal) -> None:
        """Load the stored run if this goes on with it, or fork it if this starts from an older checkpoint."""
        await updating.load_last_run(self.graph, journal, self.config)
        await forks.check_checkpoint(journal, self._full)
        self._branches = forks.Note.of(journal) if journal.header else None
        if self.input is not None and not isinstance(self.input, Command):
            if self._run_id and journal.header and journal.header.run_id == self._run_id:
                await self._check_shape(journal)  # LangGraph takes the same input under the same run id as a retry
            else:
                journal.header = None
            return
        await self._check_shape(journal)
        command: Command[Any] = self.input or Command()
        addressed = self._full["configurable"].get("checkpoint_id")
        if not addressed and (number := self._full["configurable"].get(RUN_NUMBER)):
            await past_states.note_resume(journal, number)
        if self.input is None and not addressed:
            return
        if not addressed and await self._only_answers_pending(journal, command):
            self._full = snapshots.at_newest(self._full)
            await journal.note_answers(cast("dict[str, Any]", command.resume), self._full)
            return
        newest = await snapshots.stored_state(self.graph, snapshots.at_newest(self.config))
        if addressed and addressed != newest.config["configurable"].get("checkpoint_id"):
            await self._fork(journal, command)
            return
        self._full = snapshots.at_newest(self._full)  # or LangGraph would replay what has finished since
        if not self.graph.is_workflow and newest.next:
            updating.check_update(command.update, command.goto, is_team=self.graph.is_team)
        # A bare value for a node of the user's own is LangGraph's business.
        is_ours = _is_by_id(command.resume) or any(journal.get(Question, question.id) for question in newest.interrupts)
        if command.resume is not None and is_ours:
            answers = decisions_by_id(command.resume, newest.interrupts)
            await journal.note_answers(answers, self._full)
            self.input = replace(command, resume=answers)

    async def _only_answers_pending(self, journal: Journal, command: Command[Any]) -> bool:
        """Whether a resume only answers pending questions, as most do. That takes one checkpoint, not the state."""
        if not (saver := journal.saver) or command.update or command.goto or not _is_by_id(command.resume):
            return False
        where = {"thread_id": str(self._full["configurable"]["thread_id"]), "checkpoint_ns": ""}
        newest = await either(saver.get_tuple, saver.aget_tuple, {"configurable": where})
        return newest is not None and internals.pending_ids(newest).issuperset(command.resume or ())

    async def _fork(self, journal: Journal, command: Command[Any]) -> None:
        old = await snapshots.stored_state(self.graph, self.config)
        if not old.created_at:
            raise ResumeError(forks.NO_CHECKPOINT)
        if command.resume is not None and (not self.graph.is_workflow or snapshots.has_agent_question(old, journal)):
            raise ResumeError(
                "A decision cannot be sent to an older checkpoint, since the thread has moved on. It is untouched. "
                "To decide afresh, go on from there with invoke(None, config), which asks again."
            )
        await forks.begin_fork(journal, old, self._shape)
        if command.resume is not None:
            ids = await updating.fork_to_answer(cast("Any", self.graph), journal, old)
            self._full = snapshots.at_newest(self._full)
            if isinstance(answers := command.resume, dict) and _is_by_id(answers):
                self.input = replace(command, resume={ids.get(id, id): answer for id, answer in answers.items()})

    async def _check_shape(self, journal: Journal) -> None:
        await changed_graphs.check_shape(journal, self._full, self._shape)

    @cached_property
    def _shape(self) -> GraphShape:
        return self.graph.shape()

    def _check_nothing_pauses(self) -> None:
        if (approvals := self.graph.approvals()) or self.graph.has_waits():
            raise AuthorError(needs_checkpointer(approvals))

    async def _claim_thread(self, saver: BaseCheckpointSaver[Any]) -> None:
        """Lock the thread, since two runs on it would lose a turn."""
        thread = self._full["configurable"].get("thread_id")
        if thread is None:
            raise AuthorError(
                'With a checkpointer, invoke needs a thread: config={"configurable": {"thread_id": "1"}}.'
            )
        self._at_work.at_end(await locks.lock_thread(saver, thread, is_served=SERVED in self._full["configurable"]))

    @contextmanager
    def stopped_if_left(self) -> Iterator[None]:
        """Set the stop signal if the graph is left early: by an error, Ctrl-C, a cancel, or closing the stream."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, GraphBubbleUp):
                self._stop.set()
            raise

    async def end_run(self) -> None:
        """Note that the graph has returned. Its last state, which `invoke` returns, gets the final totals."""
        self._add_totals(self.values)  # a node beside a paused one may have worked on until it was drained
        if self.run and not self._joined and internals.is_nested(self._full):
            await unknown_writes.sign_off(self.run.journal, self._full)

    async def wait_for_work_left(self) -> None:
        """Give the calls that a stop has left under way a moment to end, before the caller closes its checkpointer."""
        if self._joined or not self._stop.is_set():
            return
        deadline, saver = time.monotonic() + stopping.GRACE, self.run and self.run.journal.saver
        while (len(self._at_work) > 1 or (saver and saver.writing)) and time.monotonic() < deadline:
            await sleep(0.005)

    def __enter__(self) -> Self:
        self._ends.callback(self._at_work.begin())
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        if isinstance(error, WaylineError):
            error.ledger = self.writes()
        if self._span:
            telemetry.end(self._span, error)
        self._ends.close()


def _is_by_id(resume: Any) -> bool:
    return isinstance(resume, dict) and bool(resume) and all(re.fullmatch(r"[0-9a-f]{32}", str(id)) for id in resume)


def decisions_by_id(resume: Any, pending: Sequence[Interrupt]) -> dict[str, Any]:
    """Return a resume value as answers by interrupt id. A bare value answers only a lone question, and no approval."""
    ids = [question.id for question in pending]
    if _is_by_id(resume):
        if stale := ", ".join(sorted(resume.keys() - ids)):
            others = f"These are: {', '.join(ids)}." if ids else "The thread waits for no decision."
            raise ResumeError(f"The interrupt {stale} is not pending: it is unknown, or was decided already. {others}")
        return dict(resume)
    if not pending:
        raise ResumeError("The thread has no question to decide: an interrupt is not pending, or was decided already.")
    waits = [Wait.of(question) for question in pending]
    if not (asked := [each for each, wait in zip(pending, waits, strict=True) if wait is None or wait.needs_person]):
        check_answer(ids[0], resume, pending[0].response_schema)
    if len(pending) == 1 and not (snapshots.is_approval(pending[0]) or waits[0]):
        return {ids[0]: resume}
    if not snapshots.is_approval(asked[0]) and any(waits):
        raise ResumeError(
            "An answer must name its interrupt, so that a retry cannot answer another question: "
            f'resume with {{"{asked[0].id}": answer}}.'
        )
    raise ResumeError(
        "A decision must name its interrupt, so that a retry cannot approve another call: "
        f'resume with {{"{asked[0].id}": {{"type": "approve"}}}}.'
    )
