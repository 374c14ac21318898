"""What the benchmarks share."""

import argparse
import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from wayline.comparing.report import wilson_interval

THREAD: RunnableConfig = {"configurable": {"thread_id": "1"}}


def options(doc: str | None, **defaults: object) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    return parser.parse_args()


def read(folder: Path, name: str) -> list[Any]:
    if not (path := folder / f"{name}.jsonl").exists():
        raise SystemExit(f"There is no {path}. Give the folder of the public data sets with --data.")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def share(right: int, count: int) -> str:
    """With its 95% interval."""
    low, high = wilson_interval(right / count, count)
    return f"{right} of {count} ({low:.0%} to {high:.0%})"


def table(head: list[str], rows: Sequence[Sequence[object]]) -> None:
    for row in [head, ["---"] * len(head), *rows]:
        print("| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")


@contextmanager
def runner(graph: Any, mode: str, database: Path | None) -> Iterator[Any]:
    """A function that invokes the graph through `invoke` or `ainvoke`, on a SQLite file if one is given."""
    if mode == "sync":
        with closing(sqlite3.connect(database or ":memory:", check_same_thread=False)) as connection:
            attached = graph.copy({"checkpointer": SqliteSaver(connection) if database else None})
            yield partial(_call, attached)
        return

    @asynccontextmanager
    async def opened() -> AsyncIterator[Any]:
        async with AsyncSqliteSaver.from_conn_string(str(database or ":memory:")) as saver:
            yield graph.copy({"checkpointer": saver if database else None})

    with asyncio.Runner() as loop:
        context = opened()
        attached = loop.run(context.__aenter__())
        try:
            yield lambda *args, **kwargs: loop.run(_call(attached, *args, prefix="a", **kwargs))
        finally:
            loop.run(context.__aexit__(None, None, None))


def _call(graph: Any, input: Any, method: str = "invoke", *args: Any, prefix: str = "", **kwargs: Any) -> Any:
    return getattr(graph, prefix + method)(*((input, THREAD) if method == "invoke" else (THREAD, *args)), **kwargs)
