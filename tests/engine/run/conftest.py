"""Checkpointers of each `kind`, for the tests that are parametrized by it."""

import uuid
from contextlib import asynccontextmanager, contextmanager, nullcontext

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.cluster import Database
from tests.stopping import saver_at


@pytest.fixture(scope="module")
def postgres():
    with Database() as database:
        with saver_at(database.url) as saver:
            saver.setup()
        yield database


@pytest.fixture
def thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


@pytest.fixture
def address(request, kind, tmp_path):
    return str(tmp_path / "threads.db") if kind in ("sqlite", "memory") else request.getfixturevalue("postgres").url


@pytest.fixture
def opened(kind, address):
    """Open a checkpointer, as a web application does for each request."""
    memory = InMemorySaver()

    @contextmanager
    def pooled():
        from langgraph.checkpoint.postgres import PostgresSaver
        from psycopg_pool import ConnectionPool

        with ConnectionPool(address, min_size=1, kwargs={"autocommit": True}) as pool:
            yield PostgresSaver(pool)

    return {"memory": lambda: nullcontext(memory), "pool": pooled}.get(kind, lambda: saver_at(address))


@pytest.fixture
def aopened(kind, address):
    @asynccontextmanager
    async def aopened():
        if kind == "sqlite":
            async with AsyncSqliteSaver.from_conn_string(address) as saver:
                yield saver
            return
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg_pool import AsyncConnectionPool

        if kind == "postgres":
            async with AsyncPostgresSaver.from_conn_string(address, pipeline=True) as saver:
                yield saver
        else:
            async with AsyncConnectionPool(address, min_size=1, kwargs={"autocommit": True}, open=False) as pool:
                yield AsyncPostgresSaver(pool)

    return aopened
