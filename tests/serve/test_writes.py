"""A person lists and resolves a served thread's unknown writes, and has its run go on."""

import json
import uuid
from pathlib import Path

import httpx
import openai
import pytest
from langgraph_sdk import get_sync_client

from benchmarks.processes import Server, until
from tests import forked
from tests.serve.conftest import BOTH, approving, noted, serving
from wayline import build_agent
from wayline.testing import ScriptedModel, call

NAMES = ("program", "careful", "thrifty", "react", "flow", "parent")
GRAPHS = [f"{Path(__file__).with_name('till.py')}:{name}" for name in NAMES]
KEYS = {name: f"{name}-key-0123456789" for name in ("ann", "bo", "rev", "eve")}


@pytest.fixture(scope="module", params=BOTH)
def till(request, tmp_path_factory):
    flags = ["--reviewer", "rev", "--reviewer", "eve", "--no-self-review"]
    keys = ",".join(f"{name}:{key}" for name, key in KEYS.items())
    with serving(request.param, tmp_path_factory.mktemp("till"), GRAPHS, flags, WAYLINE_API_KEYS=keys) as server:
        yield server


class Sale:
    """One order, on a thread of the same name."""

    def __init__(self, server):
        self.server, self.id = server, uuid.uuid4().hex

    def send(self, who, path, body=None, thread=None):
        url = f"{self.server.url}/threads/{thread or self.id}{path}"
        return httpx.request("POST" if body else "GET", url, json=body, headers={"x-api-key": KEYS[who]}, timeout=90)

    def trouble(self, kind):
        return self.server.folder / f"{kind}-{self.id}"

    def start(self, graph, trouble, who="ann"):
        self.trouble(trouble).touch()
        input = {"inputs": {"order": self.id}} if graph in NAMES[:3] else {"task": self.id}
        return self.send(who, "/runs/wait", {"assistant_id": graph, "input": input, "if_not_exists": "create"}).json()

    def unknown(self, who="ann"):
        return self.send(who, "/unknown-writes").json()

    def resolve(self, key, who="rev", **finding):
        return self.send(who, f"/unknown-writes/{key}", finding)

    def retry(self, graph, who="ann", how="/wait", **body):
        return self.send(who, f"/runs{how}", {"assistant_id": graph, "command": {"retry_failed": True}, **body})

    def writes(self):
        return [line.split()[0] for line in noted(self.server) if line.endswith(self.id)]

    def cli(self, who, command, *words):
        env = {"WAYLINE_URL": self.server.url, "WAYLINE_API_KEY": KEYS[who]}
        return forked.wayline("threads", command, self.id, *words, env=env)


@pytest.fixture
def sale(till):
    return Sale(till)


@pytest.mark.parametrize("graph", ["program", "react", "flow", "parent"])
def test_a_reviewer_resolves_an_unknown_write(sale, graph):
    sale.start(graph, "slow")
    [write] = sale.unknown()
    assert (write["tool"], write["args"], write["status"]) == ("charge", {"order": sale.id}, "unknown")
    assert "bank7" not in str(write) and sale.unknown("rev") == [write]
    resolved = sale.resolve(write["key"], happened=True, result="R7").json()
    assert (resolved["key"], resolved["status"], resolved["result"]) == (write["key"], "done", "R7")
    assert sale.unknown() == [] and sale.writes() == ["charged"]
    assert sale.send("rev", "/unknown-writes").status_code == 404
    [line] = [
        json.loads(line) for line in sale.server.log.read_text().splitlines() if '"key": "' + write["key"] in line
    ]
    assert (line["resolved_by"], line["owner"], line["happened"]) == ("rev", "ann", True)


def test_a_write_that_did_not_happen_runs_in_the_next_task(sale):
    sale.start("react", "slow")
    sale.resolve(sale.unknown()[0]["key"], happened=False)
    sale.trouble("slow").unlink()
    result = sale.send("ann", "/runs/wait", {"assistant_id": "react", "input": {"task": sale.id}}).json()
    assert result["stop_reason"] == "done" and sale.writes() == ["charged", "charged"]


def test_only_a_reviewer_who_is_not_the_owner_may_resolve(sale):
    sale.start("program", "slow")
    [write] = sale.unknown()
    assert [sale.resolve(write["key"], who, happened=True).status_code for who in ("ann", "bo")] == [403, 404]
    assert sale.send("bo", "/unknown-writes").status_code == sale.send("rev", "/state").status_code == 404

    sale.start("program", "slow", "rev")
    [own] = sale.unknown("rev")
    assert sale.resolve(own["key"], happened=True).status_code == 403
    both = sale.send("eve", "/unknown-writes")
    ids = both.json()["detail"].rpartition(": ")[2].rstrip(".").split(", ")
    assert both.status_code == 409
    assert {sale.send("eve", "/unknown-writes", thread=id).json()[0]["key"] for id in ids} == {write["key"], own["key"]}


def test_a_bad_finding_changes_nothing(sale):
    sale.start("program", "slow")
    [write] = sale.unknown()
    for finding in ({"happened": "no"}, {"result": "R7"}, {"happened": False, "result": "R7"}):
        assert sale.resolve(write["key"], **finding).status_code == 422
    wrong = sale.resolve("nope", happened=True)
    assert wrong.status_code == 409 and write["key"] in wrong.text and sale.unknown() == [write]


def test_a_write_that_is_under_way_cannot_be_resolved(sale):
    sale.send("rev", "/runs", {"assistant_id": "careful", "command": approving(sale.start("careful", "busy"))})
    until(lambda: "shipped" in sale.writes())
    [write] = sale.unknown("rev")
    assert [sale.resolve(write["key"], who, happened=False).status_code for who in ("rev", "eve")] == [409, 404]
    sale.trouble("busy").unlink()
    until(lambda: not sale.unknown("rev"))


def test_a_tool_does_not_take_a_served_agents_stop_for_a_refusal(sale):
    def buy(order: str) -> str:
        with openai.OpenAI(base_url=f"{sale.server.url}/v1", api_key=KEYS["ann"]) as client:
            return str(client.chat.completions.create(model="react", messages=[{"role": "user", "content": order}]))

    sale.trouble("slow").touch()
    build_agent(ScriptedModel([call("buy", order=sale.id), call("buy", order=sale.id), "Done."]), [buy]).invoke("Buy.")
    assert sale.writes() == ["charged"]


def test_the_command_line_lists_resolves_and_retries(sale):
    sale.start("program", "slow")
    [write] = json.loads(sale.cli("ann", "writes", "--json").stdout)
    assert f'charge(order="{sale.id}")' in sale.cli("rev", "writes").stdout
    assert "Only a reviewer" in sale.cli("ann", "resolve", write["key"], "--happened").stderr
    assert "took effect" in sale.cli("rev", "resolve", write["key"], "--happened", "--result", "R7").stdout
    assert "no unknown write" in sale.cli("ann", "writes").stdout
    assert sale.cli("ann", "retry").stdout == "Sent under R7.\n" and sale.writes() == ["charged", "shipped"]


def test_a_run_goes_on_once_its_graph_is_served_with_a_larger_budget(tmp_path):
    with Server(tmp_path, *GRAPHS, WAYLINE_API_KEYS=f"ann:{KEYS['ann']}") as server:
        sale = Sale(server)
        assert sale.start("thrifty", "none")["stop_reason"] == "budget"
        assert sale.cli("ann", "resume").returncode == 3 and sale.writes() == ["charged"]
    server.env["TOOL_CALLS"] = "2"
    with server:
        done = sale.cli("ann", "resume")
    assert (done.returncode, done.stdout, sale.writes()) == (0, "Sent under R1.\n", ["charged", "shipped"])


@pytest.mark.parametrize("graph", ["program", "flow"])
def test_a_retry_makes_only_the_write_that_failed(sale, graph):
    sale.start(graph, "closed")
    assert "Sent" not in sale.retry(graph).json().get("answer", "")
    sale.trouble("closed").unlink()
    with get_sync_client(url=sale.server.url, api_key=KEYS["ann"]) as client:
        for _ in range(2):
            assert client.runs.wait(sale.id, graph, command={"retry_failed": True})["answer"] == "Sent under R1."
    assert sale.writes() == ["charged", "shipped"]


@pytest.mark.parametrize("graph", ["program", "flow"])
def test_a_retry_waits_for_an_unknown_write_and_then_gets_its_result(sale, graph):
    sale.start(graph, "slow")
    [write], refused = sale.unknown(), sale.retry(graph)
    assert refused.status_code == 409 and write["key"] in refused.text
    sale.resolve(write["key"], happened=True, result="R7")
    assert "Sent under R7." in sale.retry(graph, how="/stream").text and sale.writes() == ["charged", "shipped"]


@pytest.mark.parametrize(
    ("graph", "asked", "status"),
    [
        ("react", {}, 409),
        ("parent", {}, 409),
        ("careful", {}, 409),
        ("careful", {"who": "rev"}, 403),
        ("program", {"who": "bo"}, 404),
        ("program", {"input": {"task": "More."}}, 422),
        ("program", {"checkpoint_id": "1"}, 422),
        ("program", {"command": {"retry_failed": True, "resume": "yes"}}, 422),
        ("program", {"command": {"retry_failed": False}}, 422),
    ],
)
def test_a_retry_that_is_refused_starts_no_run(sale, graph, asked, status):
    sale.start(graph, "closed")
    assert sale.retry(graph, **asked).status_code == status and len(sale.send("ann", "/runs").json()) == 1


def test_a_retry_whose_server_is_killed_goes_on_and_repeats_nothing(tmp_path):
    with Server(tmp_path, *GRAPHS, WAYLINE_API_KEYS=f"ann:{KEYS['ann']}") as server:
        sale = Sale(server)
        sale.start("program", "closed")
        sale.trouble("closed").rename(sale.trouble("busy"))
        run = sale.retry("program", how="").json()["run_id"]
        until(lambda: "shipped" in sale.writes())
    with server:
        assert sale.send("ann", f"/runs/{run}/join").json()["stop_reason"] == "failed"
        assert [write["tool"] for write in sale.unknown()] == ["ship"] and sale.writes() == ["charged", "shipped"]
