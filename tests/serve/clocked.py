"""A server in this process whose time a test moves, with the official client."""

import asyncio
import functools
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest
from langgraph_sdk.client import LangGraphClient

from tests.serve import timed
from wayline.engine.run import clock
from wayline.serve import Caller, Settings, create_app
from wayline.serve.timers import targets_due
from wayline.testing import Clock


def login(request):
    name = request.headers["x-user"]
    return Caller(name, context={"account": f"{name}'s"}, reviewer=name == "rev")


class Site:
    def __init__(self, settings):
        self.settings, self.clock = settings, Clock()

    async def start(self, graphs=None, **settings):
        settings = Settings(**{"authenticate": login, "context": ["language"], **self.settings, **settings})
        app = create_app(graphs or {"errand": timed.errand}, settings)
        self.service, self._stack = app.state.service, AsyncExitStack()
        await self._stack.enter_async_context(app.router.lifespan_context(app))
        self.store = self.service.store
        if settings.temporal:
            await self._stack.enter_async_context(self._worker(settings))
        for name in ("ann", "bo", "rev"):
            http = httpx.AsyncClient(
                transport=httpx.ASGITransport(app), base_url="http://localhost", headers={"x-user": name}
            )
            setattr(self, name, LangGraphClient(await self._stack.enter_async_context(http)))

    @asynccontextmanager
    async def _worker(self, settings):
        from wayline.serve.temporal import work

        working = asyncio.create_task(work(self.service.runner, settings, stopping := asyncio.Event()))
        yield
        stopping.set()
        await working

    async def stop(self):
        await self._stack.aclose()

    async def restart(self, graphs=None, *, down_for=0, **settings):
        await self.stop()
        self.clock.advance(down_for)
        await self.start(graphs, **settings)
        await self.advance(0)

    async def advance(self, seconds, *, rests=True):
        self.clock.advance(seconds)
        if self.service.settings.temporal:  # no Clock moves Temporal's timers. test_timers.py waits for them
            for target in await targets_due(self.store.query, 0, clock.now()):
                await self.store.wake(target)
        if rests:
            await self.rest()

    async def rest(self):
        """Wait until no run is queued and no timer is due."""
        sql = "SELECT due FROM wayline_timers UNION SELECT 0 FROM wayline_threads WHERE status = 'busy'"
        while any(row["due"] <= clock.now() for row in await self.store.query(sql)):
            await asyncio.sleep(0.005)

    async def run(self, task, thread="t", **options):
        """Start a task as Ann, and return its run once nothing more happens."""
        run = await self.begin(task, thread, **options)
        await self.rest()
        return run

    async def begin(self, task, thread="t", *, aside="", **options):
        input = {"task": task, "aside": aside}
        return await self.ann.runs.create(thread, "errand", input=input, if_not_exists="create", **options)

    async def send(self, name, payload=None, thread="t", **more):
        await self.ann.http.post(f"/threads/{thread}/events", json={"name": name, "payload": payload, **more})

    async def answer(self, value, client=None, *, to=None, **options):
        pending = (await self.ann.threads.get_state("t"))["interrupts"]
        [id] = [each["id"] for each in pending if to in (None, each["value"]["type"])]
        return await (client or self.ann).runs.create("t", "errand", command={"resume": {id: value}}, **options)

    async def results(self, thread="t"):
        await self.rest()
        return (await self.ann.threads.get(thread))["values"].get("results")

    async def status(self, thread="t"):
        found = await self.ann.threads.get(thread)
        return found["waiting_for"] or found["status"]

    async def statuses(self, thread="t"):
        """Return the statuses of the thread's runs, oldest first."""
        return [run["status"] for run in reversed(await self.ann.runs.list(thread, limit=100))]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@asynccontextmanager
async def refused(status, words=""):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        yield
    response = raised.value.response
    assert response.status_code == status and words in response.json()["detail"], response.text


def on_site(test):
    """Run an async test with its `site` started."""

    @functools.wraps(test)
    def run(site, **others):
        async def main():
            await site.start()
            try:
                await asyncio.wait_for(test(site, **others), 120)
            finally:
                await site.stop()

        with site.clock:
            asyncio.run(main())

    return run
