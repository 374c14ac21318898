"""A worker that has lost its thread writes no checkpoint. These tests need no PostgreSQL server."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

pytest.importorskip("langgraph.checkpoint.postgres", reason="needs the cluster extra")

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from wayline.serve.errors import TakenOver
from wayline.serve.postgres import Postgres

CONFIG = {"configurable": {"thread_id": "ann/1", "checkpoint_ns": "", "checkpoint_id": "1"}}
WRITES = {
    "aput": (CONFIG, empty_checkpoint(), {}, {}),
    "aput_writes": (CONFIG, [("answer", "42")], "task"),
    "adelete_thread": ("ann/1",),
}


class EmptyDatabase:
    """Stands in for the pool, its connection and their cursor. No query finds a row, as after a takeover."""

    def __init__(self):
        self.statements = []

    @asynccontextmanager
    async def connection(self):
        yield self

    def transaction(self):
        return nullcontext()

    async def execute(self, sql, values):
        self.statements.append((sql, values))
        return self

    async def fetchone(self):
        return None


@pytest.mark.parametrize("method", WRITES)
def test_a_write_after_a_takeover_stops_at_the_fence(method):
    pool = EmptyDatabase()

    async def write():
        saver = Postgres(pool, JsonPlusSerializer()).saver_for("ann/1", 7)
        await getattr(saver, method)(*WRITES[method])

    with pytest.raises(TakenOver):
        asyncio.run(write())
    [(sql, values)] = pool.statements
    assert "epoch = %s FOR SHARE" in sql
    assert values[1:] == ("ann/1", 7)


def test_langgraph_has_no_new_method_that_may_write_past_the_fence():
    """If this fails, fence the new method, or list it here if it only reads or a run never calls it."""
    unfenced = {"aget_tuple", "alist", "aget_delta_channel_history", "aprune"}
    assert {name for name in vars(AsyncPostgresSaver) if name.startswith("a")} == {*WRITES, *unfenced}
