"""Schedule runs on Temporal: a workflow for each busy thread, and a heartbeating activity for each run.

Temporal carries only the thread's key. Its settings come from the usual `TEMPORAL_*` variables.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from wayline.serve.errors import refuse
from wayline.serve.runner import Runner
from wayline.serve.settings import Settings
from wayline.serve.store import Wake
from wayline.state.errors import AuthorError

log = logging.getLogger("wayline")
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
_SECOND = timedelta(seconds=1)


@workflow.defn(name="wayline.thread")
class ThreadRuns:
    """Runs a thread's runs one at a time. Temporal allows one workflow for an id, and the id names the thread."""

    def __init__(self) -> None:
        self.woken = True

    @workflow.signal
    def wake(self) -> None:
        self.woken = True

    @workflow.run
    async def run(self, thread: str) -> None:
        # Retries are unbounded here, to outlast an outage. The runner bounds those that a run itself causes.
        retries = RetryPolicy(initial_interval=_SECOND / 2, maximum_interval=3 * _SECOND)
        while self.woken:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(thread)
            self.woken = False
            ran = await workflow.execute_activity(
                "wayline.run_next",
                thread,
                start_to_close_timeout=timedelta(days=30),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=retries,
            )
            self.woken = self.woken or ran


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
async def schedule_on_temporal(settings: Settings) -> AsyncIterator[Wake]:
    client = await connect(settings)

    async def wake(thread: str) -> None:
        id, queue = f"{settings.queue}/{thread}", settings.queue
        try:
            async with asyncio.timeout(4):  # the caller holds a lock meanwhile, and the client would go on retrying
                await client.start_workflow(ThreadRuns.run, thread, id=id, task_queue=queue, start_signal="wake")
        except (RPCError, TimeoutError) as error:
            log.warning("Temporal did not take the run", extra={"cause": repr(error)})
            refuse("Temporal cannot be reached, so the run was not accepted. Try again.", 503)

    yield wake


async def work(runner: Runner, settings: Settings, stopping: asyncio.Event) -> None:
    """Run what Temporal hands out, until `stopping`."""

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(1)

    @activity.defn(name="wayline.run_next")
    async def run_next(thread: str) -> bool:
        beating = asyncio.create_task(beat())
        try:
            if activity.info().attempt > 1:
                await runner.store.database.evict(thread)
            return await runner.run_next(thread)
        except Exception as error:
            log.warning("run put back", extra={"thread": thread, "cause": repr(error)})
            raise ApplicationError(type(error).__name__) from None  # no message: Temporal gets ids only
        finally:
            beating.cancel()

    async with Worker(
        await connect(settings),
        task_queue=settings.queue,
        workflows=[ThreadRuns],
        activities=[run_next],
        workflow_runner=UnsandboxedWorkflowRunner(),  # the sandbox would import LangChain for each workflow
        max_cached_workflows=0,  # or a dead worker's threads would wait for it
        max_concurrent_activities=settings.slots,
        max_heartbeat_throttle_interval=_SECOND,
        graceful_shutdown_timeout=timedelta(seconds=settings.drain_seconds),
    ):
        log.info("working", extra={"graphs": list(runner.graphs), "slots": settings.slots})
        await stopping.wait()
