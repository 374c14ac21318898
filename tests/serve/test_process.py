"""Starting, stopping and dying, and the app inside another."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import httpx
import pytest
from fastapi import FastAPI
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph_sdk import get_sync_client

from benchmarks.processes import Server, free_port, until
from tests.kit import Shop
from tests.serve.conftest import GRAPHS, noted
from wayline import build_agent
from wayline.errors import AuthorError
from wayline.serve import Settings, create_app
from wayline.serve.errors import TakenOver
from wayline.testing import ScriptedModel, call


@pytest.mark.slow
def test_a_run_goes_on_after_a_kill_and_after_a_drain(tmp_path):
    (tmp_path / "langgraph.json").write_text(json.dumps({"graphs": {"chores": GRAPHS[0]}}))
    with Server(tmp_path, "--drain-seconds", "3") as server, get_sync_client(url=server.url, api_key=None) as sdk:
        thread = sdk.threads.create()["thread_id"]
        id = sdk.runs.wait(thread, "chores", input={"task": "note:once mail:one gate:a mail:two"})["__interrupt__"][0][
            "id"
        ]
        run = sdk.runs.create(thread, "chores", command={"resume": {id: {"type": "approve"}}})["run_id"]
        until(lambda: len(noted(server)) == 3)
        server.kill()
        server.start()
        quick = sdk.runs.create(None, "chores", input={"task": "gate:b"})
        until(lambda: len(noted(server)) == 5)
        server.process.terminate()
        (tmp_path / "b").touch()
        server.process.wait(60)
        ended = [
            line["run_id"]
            for line in map(json.loads, server.log.read_text().splitlines())
            if line["message"] == "run ended"
        ]
        assert quick["run_id"] in ended and run not in ended
        (tmp_path / "a").touch()
        server.start()
        assert sdk.runs.join(thread, run)["__interrupt__"][0]["value"]["args"] == {"text": "two"}
    assert [line for line in noted(server) if not line.startswith("at ")] == ["once", "mailed one"]


def test_another_address_needs_keys(tmp_path):
    command = [
        sys.executable,
        "-m",
        "wayline",
        "serve",
        "app.py:graph",
        "--host",
        "0.0.0.0",
        "--port",
        str(free_port()),
    ]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1 and "needs API keys" in refused.stderr


@pytest.fixture
def mounted(tmp_path):
    """Run a function of (client, service) against a keyless app that is mounted in another."""

    def run(scenario, **settings):
        model = ScriptedModel(lambda messages: call("mail", to="ann") if messages[-1].text == "mail" else "hello")
        served = create_app(
            {"agent": build_agent(model, Shop().tools, approve=["mail"])}, Settings(db=str(tmp_path / "db"), **settings)
        )
        outer = FastAPI(lifespan=served.router.lifespan_context)
        outer.mount("/agents", served)

        async def main():
            async with (
                outer.router.lifespan_context(outer),
                httpx.AsyncClient(
                    transport=httpx.ASGITransport(outer), base_url="http://localhost:8000/agents"
                ) as client,
            ):
                return await scenario(client, served.state.service)

        return asyncio.run(main())

    return run


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "http://localhost:8000"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "http://localhost:9"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.invalid:8000"}, 403),
    ],
)
def test_a_web_page_cannot_drive_a_keyless_server(mounted, headers, status):
    async def scenario(client, service):
        return await client.post("/runs/wait", json={"assistant_id": "agent", "input": {"task": "hi"}}, headers=headers)

    assert mounted(scenario, origins=["http://localhost:3000"]).status_code == status


def test_retention_keeps_what_is_pending(mounted, tmp_path):
    async def scenario(client, service):
        for task in ("hi", "mail"):
            await client.post(
                f"/threads/{task}/runs/wait",
                json={"assistant_id": "agent", "input": {"task": task}, "if_not_exists": "create"},
            )
        await service.store.sweep(1)
        assert len((await client.post("/threads/search", json={})).json()) == 2
        await service.store.sweep(0)

    mounted(scenario)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        for table, column in [("checkpoints", "thread_id"), ("wayline_runs", "thread"), ("wayline_threads", "id")]:
            assert database.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall() == [("mail",)]


def test_checkpoints_load_strictly(mounted):
    async def scenario(client, service):
        return service.store.database.saver.serde.loads_typed(JsonPlusSerializer().dumps_typed(Settings()))

    assert isinstance(mounted(scenario), dict)


def test_a_newer_database_is_refused(mounted, tmp_path):
    async def migrate_further(client, service):
        async with service.store.database.transaction() as query:
            await query("INSERT INTO wayline_migrations VALUES (99)")

    mounted(migrate_further)
    with pytest.raises(AuthorError, match="format version 4"):
        mounted(lambda client, service: asyncio.sleep(0))


NO_DELAY = """
[[operations]]
include-path-regex = "/runs/(wait|stream)$"
parameters = { "body.after_seconds" = 0 }
"""
"""These routes reply when the run has ended, however long it is delayed."""


@pytest.mark.outside
def test_schemathesis_finds_no_server_error(tmp_path):
    with Server(tmp_path, *GRAPHS) as server:
        with get_sync_client(url=server.url, api_key=None) as sdk:
            run = sdk.runs.create("0", "agent", input={"task": "mail:a"}, if_not_exists="create")["run_id"]
        # The second pass aims at a thread, a run and a graph that exist.
        for parameters in (
            "",
            f'[parameters]\nthread_id = "0"\nrun_id = "{run}"\n"path.name" = "agent"\n"body.assistant_id" = "agent"',
        ):
            (tmp_path / "schemathesis.toml").write_text(f"{parameters}\n{NO_DELAY}")
            options = [
                "--checks",
                "not_a_server_error",
                "--max-examples",
                "15",
                "--seed",
                "1",
                "--phases",
                "coverage,fuzzing",
                "--exclude-method",
                "DELETE" if parameters else "TRACE",
            ]
            command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
            found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1200)
            assert found.returncode == 0 and "generated" in found.stdout, found.stdout[-4000:] + found.stderr[-2000:]


def test_a_death_just_after_an_approved_call_loses_nothing(mounted):
    """The call's node has written its result, and the checkpoint after it was never stored."""

    async def scenario(client, service):
        body = {"assistant_id": "agent", "if_not_exists": "create"}
        paused = (await client.post("/threads/t/runs/wait", json={**body, "input": {"task": "mail"}})).json()
        saver = service.store.database.saver

        async def die_once(*args, **kwargs):
            del saver.aput
            raise TakenOver

        saver.aput = die_once
        command = {"resume": {paused["__interrupt__"][0]["id"]: {"type": "approve"}}}
        return (await client.post("/threads/t/runs/wait", json={**body, "command": command})).json()

    result = mounted(scenario)
    assert (result["answer"], result["usage"]["tool_calls"]) == ("hello", 1)


@pytest.mark.slow
def test_a_run_that_kills_the_server_fails_in_the_end_and_takes_no_other_along(tmp_path):
    server = Server(tmp_path, GRAPHS[0], "--max-tries", "3")
    with server, get_sync_client(url=server.url, api_key=None) as sdk:
        poison, innocent = (sdk.runs.create(None, "agent", input={"task": t}) for t in ("gate:go die:", "gate:later"))
        until(lambda: len(noted(server)) == 2)
        (tmp_path / "go").touch()
        for _ in range(3):
            server.process.wait(60)
            with suppress(AssertionError, httpx.TransportError):  # it may die before it answers
                server.start()
        (tmp_path / "later").touch()
        assert "died 3 times" in sdk.runs.join(poison["thread_id"], poison["run_id"])["__error__"]["message"]
        assert sdk.runs.join(innocent["thread_id"], innocent["run_id"])["answer"] == "Done: through"
