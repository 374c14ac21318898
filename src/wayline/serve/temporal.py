"""Schedule work on Temporal: a workflow for each thread or cron that has some, and an activity for each step.

Temporal carries only a thread's key or a cron's id, and times. Its settings come from the usual `TEMPORAL_*` variables.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from wayline.engine.run import clock
from wayline.serve import dispatch
from wayline.serve.errors import refuse
from wayline.serve.repeating import repeating
from wayline.serve.runner import Runner
from wayline.serve.settings import Settings
from wayline.serve.store import Store
from wayline.serve.timers import Wake, targets_due
from wayline.state.errors import AuthorError

log = logging.getLogger("wayline")
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
_SECOND = timedelta(seconds=1)
_LONGEST_TIMER = timedelta(days=365)
_LAST_STRETCH = 5.0
_LONGEST_HISTORY = 60
"""Workers cache no workflow, so each wake replays its whole history."""
_RESTORE_SECONDS = 300


@workflow.defn(name="wayline.thread")
class Steps:
    """Takes a target's steps one at a time, and sleeps between them. Temporal allows one workflow for an id."""

    def __init__(self) -> None:
        self.woken = True

    @workflow.signal
    def wake(self) -> None:
        self.woken = True

    @workflow.run
    async def run(self, target: str) -> None:
        # Retries are unbounded here, to outlast an outage. The runner bounds those that a run itself causes.
        retries = RetryPolicy(initial_interval=_SECOND / 2, maximum_interval=3 * _SECOND)
        while self.woken:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(target)
            self.woken = False
            following = await workflow.execute_activity(
                "wayline.run_next",
                target,
                start_to_close_timeout=timedelta(days=30),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=retries,
            )
            if not isinstance(following, bool):
                await self._sleep_until(following, target)
            self.woken = self.woken or bool(following)

    async def _sleep_until(self, due: float, target: str) -> None:
        if workflow.info().get_current_history_length() > _LONGEST_HISTORY:
            workflow.continue_as_new(target)
        # A timer starts when its workflow task ends, which on a busy worker is seconds after `workflow.time()`.
        # So a long sleep ends early, and its last stretch is measured afresh.
        if (seconds := due - workflow.time()) > 2 * _LAST_STRETCH:
            await self._sleep(seconds - _LAST_STRETCH)
        await self._sleep(due - workflow.time())

    async def _sleep(self, seconds: float) -> None:
        if not self.woken:
            seconds = min(max(seconds, 0.05), _LONGEST_TIMER.total_seconds())
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self.woken, timeout=seconds)


async def connect(settings: Settings) -> Client:
    try:
        options: Any = {**ClientConfig.load_client_connect_config(), "target_host": settings.temporal}
        client = await Client.connect(**options)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, ValueError, RPCError) as error:
        raise AuthorError(
            f"Temporal at {settings.temporal} cannot be used: {str(error)[:300]} Check --temporal and TEMPORAL_*."
        ) from None
    return client


@asynccontextmanager
async def schedule_on_temporal(store: Store, settings: Settings) -> AsyncIterator[Wake]:
    client = await connect(settings)

    async def start(target: str, **options: Any) -> None:
        id, queue = f"{settings.queue}/{target}", settings.queue
        async with asyncio.timeout(4):  # a caller may hold a lock meanwhile, and the client would go on retrying
            await client.start_workflow(Steps.run, target, id=id, task_queue=queue, **options)

    async def wake(target: str) -> None:
        try:
            await start(target, start_signal="wake")
        except (RPCError, TimeoutError) as error:
            log.warning("Temporal did not take the request", extra={"cause": repr(error)})
            refuse("Temporal cannot be reached, so the request was not accepted. Try again.", 503)

    async def restore() -> None:
        """Start the workflows of the next timers where they are missing, as after a loss of Temporal's data."""
        for target in await targets_due(store.query, 0, clock.now() + 1.2 * _RESTORE_SECONDS):
            await start(target, id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING)

    async with repeating(restore, _RESTORE_SECONDS, "the timers could not be checked against Temporal"):
        yield wake


async def work(runner: Runner, settings: Settings, stopping: asyncio.Event) -> None:
    """Take the steps that Temporal hands out, until `stopping`."""

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(1)

    @activity.defn(name="wayline.run_next")
    async def run_next(target: str) -> bool | float:
        beating = asyncio.create_task(beat())
        try:
            if activity.info().attempt > 1:
                await runner.store.database.evict(target)
            return await dispatch.step(runner, target)
        except Exception as error:
            log.warning("run put back", extra={"thread": target, "cause": repr(error)})
            raise ApplicationError(type(error).__name__) from None  # no message: Temporal gets ids only
        finally:
            beating.cancel()

    async with Worker(
        await connect(settings),
        task_queue=settings.queue,
        workflows=[Steps],
        activities=[run_next],
        workflow_runner=UnsandboxedWorkflowRunner(),  # the sandbox would import LangChain for each workflow
        max_cached_workflows=0,  # or a dead worker's threads would wait for it
        max_concurrent_activities=settings.slots,
        max_heartbeat_throttle_interval=_SECOND,
        graceful_shutdown_timeout=timedelta(seconds=settings.drain_seconds),
    ):
        log.info("working", extra={"graphs": list(runner.graphs), "slots": settings.slots})
        await stopping.wait()
