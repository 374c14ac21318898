"""Write a file of each stored format into a new folder: `python -m tests.stored.write v2`.

Do that when a format's version goes up, and keep the older folders as they are. It needs PostgreSQL and Temporal.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster, program
from benchmarks.processes import Server
from tests.stored import graphs, looping, nested, paused, untyped
from wayline import Plan, build_agent, compare, freeze
from wayline.cli.threads import FileStore
from wayline.testing import ScriptedModel

HERE = Path(__file__).parent
NAMES = ("hybrid", "react", "flow")
SPECS = [f"graphs.py:{name}" for name in NAMES]
TASK = "Refund order A7."
TIMED, YEAR = f"{HERE.parent / 'serve' / 'timed.py'}:errand", 366 * 86400
LARGE = "It is long. " * 6000 + "That is all."


def dump(database, target):
    with closing(sqlite3.connect(database)) as connection:
        target.write_text("\n".join(connection.iterdump()) + "\n", encoding="utf-8")


def dump_postgres(cluster, target):
    command = [program("initdb").with_name("pg_dump"), "--inserts", "--no-owner", cluster.url]
    sql = subprocess.check_output(command, text=True)
    lines = [line for line in sql.splitlines() if line and not line.startswith(("--", "\\", "SET "))]
    target.write_text("\n".join(lines) + "\n", encoding="utf-8")


def pause_runs(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        for name in NAMES:
            assert client.runs.wait(name, name, input={"task": TASK}, if_not_exists="create")["__interrupt__"]


def plan_runs(server):
    """Leave threads that wait, an event that is not taken yet, a delayed run and a cron."""
    with get_sync_client(url=server.url, api_key=None) as client:
        for thread, task in [("sleeps", f"note:once sleep:{YEAR} wait:early"), ("waits", "wait:paid")]:
            assert client.runs.wait(thread, "errand", input={"task": task}, if_not_exists="create")["__interrupt__"]
        client.http.post("/threads/sleeps/events", json={"name": "early", "payload": 1})
        client.runs.create("later", "errand", input={"task": "note:later"}, if_not_exists="create", after_seconds=YEAR)
        client.threads.create(thread_id="cron")
        client.crons.create_for_thread("cron", "errand", schedule="0 0 1 1 *", input={"task": "note:tick"})


def write_timed(target, scratch):
    with Server(scratch, TIMED, "--db", "timed.db") as server:
        plan_runs(server)
    dump(scratch / "timed.db", target / "timed.sqlite.sql")
    with Cluster(scratch, TIMED) as cluster:
        cluster.worker()
        plan_runs(cluster.api())
        dump_postgres(cluster, target / "timed.postgres.sql")


def write_nested(target, scratch):
    with SqliteSaver.from_conn_string(str(scratch / "nested.db")) as saver:
        for name in nested.NAMES:
            graph = getattr(nested, name).copy({"checkpointer": saver})
            assert graph.invoke({"task": TASK}, {"configurable": {"thread_id": name}})["__interrupt__"]
    dump(scratch / "nested.db", target / "nested.sql")


def write_loop(target, scratch):
    """Paused at the second call of a loop."""
    with SqliteSaver.from_conn_string(str(scratch / "loop.db")) as saver:
        agent = looping.agent(looping.PROGRAM, saver)
        (question,) = agent.invoke(looping.INPUT, looping.CONFIG)["__interrupt__"]
        assert agent.invoke(Command(resume={question.id: {"type": "approve"}}), looping.CONFIG)["__interrupt__"]
    dump(scratch / "loop.db", target / "loop.sql")
    (target / "program.yaml").write_text(Plan.parse(looping.PROGRAM).to_yaml(), encoding="utf-8")


def write_untyped(target, scratch):
    """Paused after a write. Only version 2 can write this, since later ones refuse the program."""
    with SqliteSaver.from_conn_string(str(scratch / "untyped.db")) as saver:
        agent = untyped.agent(saver, untyped.REPLIES)
        (question,) = agent.invoke("Bill it.", untyped.CONFIG)["__interrupt__"]
        assert agent.invoke(Command(resume={question.id: {"type": "approve"}}), untyped.CONFIG)["__interrupt__"]
    dump(scratch / "untyped.db", target / "untyped.sql")


def write_paused(target, scratch):
    with SqliteSaver.from_conn_string(str(scratch / "paused.db")) as saver:
        for name, decisions in paused.DECISIONS.items():
            graph, config = getattr(paused, name).copy({"checkpointer": saver}), {"configurable": {"thread_id": name}}
            with suppress(KeyboardInterrupt):
                result = graph.invoke(paused.TASK, config)
            for decision in decisions:
                result = graph.invoke(Command(resume={result["__interrupt__"][0].id: decision}), config)
            assert graph.get_state(config).next
    dump(scratch / "paused.db", target / "paused.sql")


def write_learned(target, scratch):
    model = ScriptedModel(['answer = total("A7")', 'answer = total("B2")'])
    agent = build_agent(model, [graphs.total], learn=True, store=FileStore(scratch / "learned.db"))
    for order in ("A7", "B2"):
        agent.invoke(f"Total order {order}.", {"configurable": {"user_id": "ann"}})
    dump(scratch / "learned.db", target / "learned.sql")


def write_large(target, scratch):
    with SqliteSaver.from_conn_string(str(scratch / "large.db")) as saver:
        agent = build_agent(ScriptedModel([LARGE]), strategy="direct", checkpointer=saver)
        agent.invoke("Say it.", looping.CONFIG)
    dump(scratch / "large.db", target / "large.sql")


def write(target, scratch):
    write_learned(target, scratch)
    write_large(target, scratch)
    write_loop(target, scratch)
    write_nested(target, scratch)
    write_paused(target, scratch)
    write_timed(target, scratch)
    shutil.copy(HERE / "graphs.py", scratch)
    for name, spec in zip(NAMES, SPECS, strict=True):
        command = [sys.executable, "-m", "wayline", "run", spec, TASK, "--thread", name, "--db", "threads.db"]
        assert subprocess.run(command, cwd=scratch, input="", capture_output=True, text=True).returncode == 4
    with closing(sqlite3.connect(scratch / "threads.db")) as connection, connection:  # so that it opens in any folder
        connection.execute(
            "UPDATE wayline_recipes SET recipe = replace(recipe, ?, '\".\"')", [json.dumps(str(scratch))]
        )
    dump(scratch / "threads.db", target / "threads.sql")

    with Server(scratch, *SPECS) as server:
        pause_runs(server)
    dump(scratch / "wayline.db", target / "server.sqlite.sql")

    with Cluster(scratch, *SPECS) as cluster:
        cluster.worker()
        pause_runs(cluster.api())
        dump_postgres(cluster, target / "server.postgres.sql")

    report = compare({"react": graphs.unchecked}, [{"task": TASK, "expected": 40}], save=target / "runs.jsonl")
    (target / "plan.yaml").write_text(freeze(report.results("react")).to_yaml(), encoding="utf-8")


if __name__ == "__main__":
    (target := HERE / sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write(target, Path(scratch).resolve())
