"""What sleeping threads cost an idle server, and how late threads wake among them. It needs Linux."""

import asyncio
import ctypes
import os
import re
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import httpx
import psutil
import psycopg

from benchmarks.cluster import Cluster
from benchmarks.common import options, table
from benchmarks.processes import Server, until
from benchmarks.serving import request
from wayline.serve import Settings
from wayline.serve.temporal import Steps, connect

GRAPH = f"{Path(__file__).with_name('sleeping_graph.py').resolve()}:sleeper"
MONTH = 30 * 86400
BATCH = 100
"""How many threads are made before waiting for them to sleep. Temporal's dev server slows down under a long queue."""
THREAD_COLUMNS = {
    "wayline_threads": ["key", "id"],
    "wayline_runs": ["thread", "id"],
    "wayline_timers": ["target", "id"],
    "wayline_parts": ["thread"],
    "checkpoints": ["thread_id"],
    "checkpoint_blobs": ["thread_id"],
    "checkpoint_writes": ["thread_id"],
}
"""The tables that hold a thread. Each has first the column that names it, and then any other that must be unique."""


@dataclass
class Site:
    api: Server
    parts: dict[str, list[int]]
    """The pids of what is measured together. Their children count too."""
    cluster: Cluster | None = None

    def count(self, metric: str) -> float:
        text = httpx.get(f"{self.api.url}/metrics", timeout=60).text
        [value] = re.findall(rf"^{metric} (\S+)$", text, re.M)
        return float(value)

    def put_to_sleep(self, times: Sequence[float]) -> None:
        """Start a thread for each time over HTTP, and return once all of them sleep."""

        async def client(left: Iterator[float]) -> None:
            for each in left:
                body = {"assistant_id": "sleeper", "input": {"until": each}, "if_not_exists": "create"}
                await request(self.api.port, f"/threads/{uuid.uuid4()}/runs", body)

        async def clients(left: Iterator[float]) -> None:
            await asyncio.gather(*(client(left) for _ in range(4)))

        for start in range(0, len(times), BATCH):
            asyncio.run(clients(iter(times[start : start + BATCH])))
            while self.count("wayline_runs_unfinished"):
                time.sleep(0.5)

    def fill(self, count: int, started: int) -> None:
        """Have this many threads sleep for a month. In a cluster, those after the first `started` are copies."""
        first = time.time() + MONTH
        self.put_to_sleep([first + n for n in range(self.sleepers(), min(count, started) if self.cluster else count)])
        if self.cluster:
            asyncio.run(copy_threads(self.cluster, count - self.sleepers()))
        assert self.sleepers() == count

    def sleepers(self) -> int:
        return int(self.count(r'wayline_threads_waiting\{\w+="sleep"\}'))


async def copy_threads(cluster: Cluster, count: int) -> None:
    """Copy a sleeping thread's rows, and give each copy a workflow that starts when the copy is due.

    Temporal then holds an open workflow and a timer for each, at a small part of the cost of running it.
    """
    settings = Settings(db=cluster.url, temporal=cluster.args[-1])
    client, keys = await connect(settings), [str(uuid.uuid4()) for _ in range(count)]
    with psycopg.connect(cluster.url) as connection:
        [(original, due)] = connection.execute("SELECT target, due FROM wayline_timers ORDER BY due DESC LIMIT 1")
        for name, columns in THREAD_COLUMNS.items():
            changes = ", ".join(f"'{column}', copy" for column in columns)
            connection.execute(
                f"INSERT INTO {name} SELECT new.* FROM {name} old, unnest(%s::text[]) copy, "
                f"jsonb_populate_record(old, jsonb_build_object({changes})) new WHERE old.{columns[0]} = %s",
                (keys, original),
            )
    for key in keys:
        id, delay = f"{settings.queue}/{key}", timedelta(seconds=due - time.time())
        await client.start_workflow(Steps.run, key, id=id, task_queue=settings.queue, start_delay=delay)


@contextmanager
def site_on(kind: str) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as name:
        if kind == "sqlite":
            with Server(Path(name), GRAPH) as server:
                yield Site(server, {"Wayline on SQLite": [server.process.pid]})
            return
        with Cluster(Path(name), GRAPH) as cluster:
            api, workers = cluster.api(), [cluster.worker(), cluster.worker()]
            ours = {"Wayline's API and two workers": [api.process.pid, *(worker.pid for worker in workers)]}
            others = {"Temporal": [cluster.temporal.pid], "PostgreSQL": [cluster.postgres_pid()]}
            yield Site(api, ours | others, cluster)


def cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a process and its ended children. Its own is read exactly: psutil's has steps of 10 ms."""
    ended, clock = process.cpu_times(), ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise psutil.NoSuchProcess(process.pid)
    return time.clock_gettime(clock.value) + ended.children_user + ended.children_system


def use(pids: Sequence[int]) -> tuple[float, float]:
    """Return the CPU seconds so far, and the resident MB. A process that forks has its shared pages counted once."""
    seconds = size = 0.0
    for root in map(psutil.Process, pids):
        children = root.children(recursive=True)
        for process in (root, *children):
            with suppress(psutil.NoSuchProcess):
                size += process.memory_full_info().pss if children else process.memory_info().rss
                seconds += cpu_seconds(process)
    return seconds, size / 1e6


def idle_use(site: Site, seconds: float) -> dict[str, tuple[float, float]]:
    """Return each part's milliseconds of CPU a second, and its MB at the end."""
    time.sleep(seconds / 10)  # for the last timers to be set
    before = {name: use(pids)[0] for name, pids in site.parts.items()}
    time.sleep(seconds)
    after = {name: use(pids) for name, pids in site.parts.items()}
    return {name: (1000 * (cpu - before[name]) / seconds, size) for name, (cpu, size) in after.items()}


def lateness(site: Site, count: int, apart: float) -> list[object]:
    """Wake more threads among those that sleep. Return the median and worst seconds late, and the machine's load."""
    (log := site.api.folder / "late").write_text("")
    first = time.time() + 10 + count / 4
    site.put_to_sleep([first + number * apart for number in range(count)])
    assert time.time() < first - 1, "The threads fell asleep too slowly."
    time.sleep(first - time.time())
    psutil.cpu_percent()
    until(lambda: len(log.read_text().split()) >= count, 300)
    busy, late = psutil.cpu_percent(), [float(line) for line in log.read_text().split()]
    assert len(late) == count and min(late) >= 0, "A thread woke twice, or early."
    return [statistics.median(late), max(late), f"{sum(each <= 1 for each in late)} of {count}", f"{busy:.0f}%"]


def main() -> None:
    given = options(__doc__, on="sqlite,cluster", few=100, many=10_000, started=100, idle=300.0, wakes=100)
    uses, wakes = [], []
    for kind in given.on.split(","):
        with site_on(kind) as site:
            measured = []
            for count in (given.few, given.many):
                began = time.time()
                site.fill(count, given.started)
                print(f"{kind}: {count:,} threads sleep after {time.time() - began:.0f} s", file=sys.stderr)
                measured.append(idle_use(site, given.idle))
            for name in site.parts:
                (cpu, size), (more_cpu, more_size) = (each[name] for each in measured)
                uses.append([name, cpu, more_cpu, more_cpu / cpu, round(size), round(more_size), more_size / size])
            for count, apart in ((given.wakes // 5, 1), (given.wakes, 0.3), (given.wakes, 0)):
                wakes.append([kind, f"{apart} s apart" if apart else "all at once", *lateness(site, count, apart)])
    few, many = f"{given.few:,}", f"{given.many:,}"
    table(["Processes", f"CPU ms a second, {few}", many, "Ratio", f"MB, {few}", many, "Ratio"], uses)
    table(["On", "Due", "Median seconds late", "Worst", "Within 1 s", f"Use of the {os.cpu_count()} cores"], wakes)


if __name__ == "__main__":
    main()
