"""The server's throughput beside `ainvoke`, its memory over many runs, and what kill -9 under load loses."""

import asyncio
import contextlib
import itertools
import json
import random
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.common import options, table
from benchmarks.load_graph import agent
from benchmarks.processes import Server

GRAPH = f"{Path(__file__).with_name('load_graph.py').resolve()}:agent"


async def request(port: int, path: str, body: Any = None) -> Any:
    """A bare client: it shares two cores with the server, and a pooling one would use much of them."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = b"" if body is None else json.dumps(body).encode()
    head = f"{'POST' if data else 'GET'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
    with contextlib.closing(writer):
        status, _, content = (await reader.read()).partition(b"\r\n\r\n")
    if not status.startswith(b"HTTP/1.1 200") or not content:
        raise ConnectionError(status[:12] + content)
    return json.loads(content)


def over_http(port: int) -> Callable[[str], Awaitable[Any]]:
    return lambda task: request(port, "/runs/wait", {"assistant_id": "agent", "input": {"task": task}})


async def runs_a_second(run: Callable[[str], Awaitable[Any]], tasks: Iterable[int], at_once: int) -> float:
    began, left, done = time.perf_counter(), iter(tasks), itertools.count()

    async def worker() -> None:
        for number in left:
            assert (await run(f"t{number}"))["answer"] == f"t{number}-0 t{number}-1"
            next(done)

    await asyncio.gather(*(worker() for _ in range(at_once)))
    return next(done) / (time.perf_counter() - began)


@contextlib.contextmanager
def serving(seconds: float) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), GRAPH, MODEL_SECONDS=str(seconds)) as server:
        yield server


async def throughput() -> None:
    with serving(1) as server:
        async with AsyncSqliteSaver.from_conn_string(str(server.folder / "direct.db")) as saver:
            direct = agent.copy({"checkpointer": saver})
            ways = [
                lambda task: direct.ainvoke({"task": task}, {"configurable": {"thread_id": task}}),
                over_http(server.port),
            ]
            await asyncio.gather(*(runs_a_second(way, [-1], 1) for way in ways))
            rates = [await runs_a_second(way, range(200), 200) for way in ways]
    table(["Runs a second by ainvoke", "Through the server", "Ratio"], [[*rates, rates[1] / rates[0]]])


async def memory(runs: int) -> None:
    sizes = []
    with serving(0) as server:
        for fifth in range(5):
            await runs_a_second(over_http(server.port), range(fifth * runs // 5, (fifth + 1) * runs // 5), 20)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss // 10**6)
    table(["After runs", *(f"{(fifth + 1) * runs // 5:,}" for fifth in range(5))], [["Resident MB", *sizes]])


class Load:
    """Clients that start runs, and approve only the first of each paying run's two calls."""

    def __init__(self, port: int) -> None:
        self.port, self.accepted, self.approved = port, list[Any](), set[str]()
        self._numbers = itertools.count()

    async def client(self) -> None:
        while True:
            task = f"{'pay' if (number := next(self._numbers)) % 2 else 't'}{number}"
            with contextlib.suppress(OSError, ValueError):
                paused = await self._run(task, {"input": {"task": task}, "if_not_exists": "create"})
                if "__interrupt__" in paused:
                    self.approved.add(f"{task}-0")
                    await self._run(
                        task, {"command": {"resume": {paused["__interrupt__"][0]["id"]: {"type": "approve"}}}}
                    )
            await asyncio.sleep(0.05)

    async def _run(self, task: str, body: dict[str, Any]) -> Any:
        run = await request(self.port, f"/threads/{task}/runs", {"assistant_id": "agent", **body})
        self.accepted.append((task, "command" in body, f"/threads/{task}/runs/{run['run_id']}/join"))
        return await request(self.port, self.accepted[-1][2])

    async def verdict(self, folder: Path) -> list[int]:
        """Accepted runs, those that were lost or ended wrongly, and calls that ran without approval."""
        lost = 0
        for task, resumed, path in self.accepted:
            output = await request(self.port, path)
            waits_for = [question["value"]["args"]["text"] for question in output.get("__interrupt__", [])]
            paused_rightly = waits_for == [f"{task}-{int(resumed)}"]
            if not (paused_rightly if task.startswith("pay") else output.get("answer") == f"{task}-0 {task}-1"):
                print(task, "resumed" if resumed else "", "ended as", waits_for, str(output)[:600])
                lost += 1
        paid = set((folder / "paid").read_text().split()) if (folder / "paid").exists() else set()
        return [len(self.accepted), lost, len(paid - self.approved)]


async def kills(count: int) -> None:
    chance = random.Random(0)
    with serving(0.05) as server:
        load = Load(server.port)
        for _ in range(count):
            clients = [asyncio.create_task(load.client()) for _ in range(8)]
            await asyncio.sleep(chance.uniform(0.3, 1.5))
            server.kill()
            for client in clients:
                client.cancel()
            server.start()
        found = await load.verdict(server.folder)
    table(["Kills", "Accepted runs", "Lost or wrong", "Calls without approval"], [[count, *found]])


async def main() -> None:
    given = options(__doc__, parts="throughput,memory,kills", runs=5000, kills=50)
    for part in given.parts.split(","):
        await {"throughput": throughput, "memory": lambda: memory(given.runs), "kills": lambda: kills(given.kills)}[
            part
        ]()


if __name__ == "__main__":
    asyncio.run(main())
