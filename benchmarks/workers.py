"""Throughput with one worker and with two, when slots are the limit. Also a run's database writes and CPU."""

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.cluster import Cluster
from benchmarks.common import options, table
from benchmarks.serving import GRAPH, over_http, runs_a_second


def written(cluster: Cluster) -> int:
    """How many transactions have written so far."""
    with psycopg.connect(cluster.url) as connection:
        row: Any = connection.execute("SELECT txid_current()").fetchone()
    return int(row[0])


def main() -> None:
    given = options(__doc__, slots=4, runs=32)
    rows: list[list[float]] = []
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), GRAPH, MODEL_SECONDS="1") as cluster:
        run, workers = over_http(cluster.api().port), []
        for count in (1, 2):
            workers.append(psutil.Process(cluster.worker("--slots", str(given.slots)).pid))
            asyncio.run(runs_a_second(run, range(count * given.slots), count * given.slots))  # warms up
            time.sleep(1)
            before, cpu = written(cluster), sum(sum(worker.cpu_times()[:2]) for worker in workers)
            rate = asyncio.run(runs_a_second(run, range(given.runs), given.runs))
            cpu = sum(sum(worker.cpu_times()[:2]) for worker in workers) - cpu
            rows.append(
                [
                    count,
                    rate,
                    rate / (rows[0][1] if rows else rate),
                    round((written(cluster) - before) / given.runs),
                    round(1000 * cpu / given.runs),
                ]
            )
    table(["Workers", "Runs a second", "Ratio", "Write transactions a run", "Worker CPU ms a run"], rows)


if __name__ == "__main__":
    main()
