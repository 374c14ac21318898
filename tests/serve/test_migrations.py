"""The databases that releases stored, in today's server."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.serve.timed import noted
from tests.stored import graphs
from tests.stored.write import HERE, NAMES, YEAR


def open_stored(site, version, name, scenario, served=None):
    db = site.settings["db"]
    if db.startswith("postgresql"):
        import psycopg

        with psycopg.connect(db) as connection:
            connection.execute((HERE / version / f"{name}.postgres.sql").read_text(encoding="utf-8"))
    else:
        with closing(sqlite3.connect(db)) as connection:
            connection.executescript((HERE / version / f"{name}.sqlite.sql").read_text(encoding="utf-8"))

    async def main():
        await site.start(served, authenticate=None)
        try:
            await asyncio.wait_for(scenario(), 120)
            assert await site.store.count("wayline_migrations") == 3
        finally:
            await site.stop()

    with site.clock:
        asyncio.run(main())


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_databases_paused_threads_wait_for_a_decision_and_take_timers(site, version):
    async def scenario():
        waiting = await site.ann.http.post("/threads/search", json={"waiting_for": ["decision"]})
        assert sorted(each["thread_id"] for each in waiting) == sorted(NAMES)
        await site.ann.crons.create_for_thread("react", "react", schedule="0 * * * *", input={"task": "Again."})
        await site.ann.runs.create("flow", "flow", input={"task": "Again."}, after_seconds=60)
        await site.advance(3600)
        assert [await site.statuses(name) for name in ("react", "flow")] == [
            ["interrupted"],
            ["interrupted", "pending"],
        ]

    open_stored(site, version, "server", scenario, {name: getattr(graphs, name) for name in NAMES})


def test_stored_waits_events_delayed_runs_and_crons_go_on(site):
    async def scenario():
        await site.send("paid", 2, "waits")
        await site.advance(2 * YEAR)
        assert (await site.results("sleeps"), await site.results("waits")) == (["once", None, 1], [2])
        assert set(noted) == {"later", "tick"} and noted.count("later") == 1

    open_stored(site, "v3", "timed", scenario)
