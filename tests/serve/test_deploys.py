"""A served thread outlives a deploy, even one that has to be undone."""

from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.processes import Server


def test_a_paused_thread_waits_out_a_graph_that_it_cannot_follow(tmp_path):
    @contextmanager
    def deployed(nodes):
        with (
            Server(tmp_path, f"{Path(__file__).with_name('deployed.py')}:flow", "--db", "db", NODES=nodes) as server,
            httpx.Client(base_url=f"{server.url}/threads", timeout=90) as http,
        ):
            yield http

    def run(**body):
        return http.post("/t/runs/wait", json={"assistant_id": "flow", **body})

    with deployed("wait") as http:
        (question,) = run(input={"task": "Go."}, if_not_exists="create").json()["__interrupt__"]
    answer = {"resume": {question["id"]: "yes"}}
    with deployed("renamed") as http:
        assert (refused := run(command=answer)).status_code == 409 and "node wait is gone" in refused.text
        assert "node wait is gone" in run().text
        assert http.get("/t").json()["status"] == "interrupted"
    with deployed("wait survey") as http:
        assert run(command=answer).json()["last"] == "survey"
