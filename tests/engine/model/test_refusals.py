"""A provider's refusal of one request fails the call that made it. Any other failure ends the run, which can resume."""

import json

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.kit import THREAD, Shop, records
from tests.mock_server import MockServer, Status, calls, tool_call
from wayline import Plan, build_agent
from wayline.errors import ProviderError

FILTERED = Status(400, "filtered", error_code="content_filter")
FLAGGED = {"error": {"code": 403, "message": "flagged", "metadata": {"reasons": ["x"], "flagged_input": "BAD"}}}
REFUSALS = {
    "filter": FILTERED,
    "moderation": Status(403, body=json.dumps(FLAGGED)),
    "no code": Status(400, "Not this one"),
    "too large": Status(413),
    "too long": Status(400, error_code="context_length_exceeded"),
    "in the reply": {"content": None, "refusal": "No."},
}
CALLS = ['llm(f"Sort {item}")', 'llm(f"Sort {item}", ["bug", "other"])', 'react(f"Sort {item}")']


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


def refusing(refusal):
    return lambda body: refusal if "BAD" in json.dumps(body["messages"]) else "bug"


def batch(call):
    return Plan.from_python(f"""
answer = []
for item in ["a", "BAD", "c"]:
    try:
        {call}
    except RuntimeError as error:
        answer.append(str(error))
        item = "person"
    mail(item)
""")


def mailed(shop):
    return [to for name, to in shop.log if name == "mail"]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("refusal", REFUSALS.values(), ids=REFUSALS)
def test_a_program_catches_a_refusal_and_a_resume_sees_the_same(server, tmp_path, call, refusal):
    shop = Shop()

    def invoke(script, given):
        with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            options = {"plan": batch(call), "approve": ["mail"], "checkpointer": saver}
            return build_agent(server.model(script), shop.tools, **options).invoke(given, THREAD)

    def approval(result):
        return Command(resume={result["__interrupt__"][0].id: {"type": "approve"}})

    result = invoke(refusing(refusal), approval(invoke(refusing(refusal), {"inputs": {}})))
    server.requests.clear()
    for _ in range(2):
        result = invoke(lambda body: "bug", approval(result))
    assert (result["stop_reason"], mailed(shop)) == ("done", ["a", "person", "c"])
    assert len(json.loads(result["answer"])) == 1 and "API key" not in result["answer"]
    assert "BAD" not in json.dumps(server.requests)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 503])
def test_a_failure_of_every_request_ends_the_run_until_it_is_resumed(server, tmp_path, call, status):
    shop = Shop()
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        model = server.model(lambda body: Status(status) if shop.log else "bug", max_retries=0)
        agent = build_agent(model, shop.tools, plan=batch(call), checkpointer=saver)
        with pytest.raises(ProviderError, match=f"HTTP {status}"):
            agent.invoke({"inputs": {}}, THREAD)
        server.script = lambda body: "bug"
        assert agent.invoke(None, THREAD)["answer"] == "[]"
    assert mailed(shop) == ["a", "BAD", "c"]


def test_a_filtered_request_is_not_sent_in_other_forms(server):
    with pytest.raises(ProviderError, match="filtered"):
        build_agent(server.model(refusing(FILTERED)), Shop().tools).invoke("BAD")
    assert len(server.requests) == 1


def test_a_goal_that_is_refused_halfway_keeps_its_calls_in_the_trace(server):
    model = server.model(calls(tool_call("mail", '{"to": "ann"}')), FILTERED)
    plan = Plan.from_python("try:\n    react('Mail Ann')\nexcept RuntimeError as error:\n    answer = str(error)")
    result = build_agent(model, Shop().tools, plan=plan).invoke({"inputs": {}})
    assert "filtered" in result["answer"]
    assert [call.tool for call in records(result, "observation")] == ["mail"]


def test_a_program_catches_the_refusal_of_a_subagents_request(server):
    sorter = build_agent(server.model(refusing(FILTERED)), name="sorter", description="Sorts.")
    shop = Shop()
    build_agent(server.model(server.script), [*shop.tools, sorter], plan=batch("sorter(item)")).invoke({"inputs": {}})
    assert mailed(shop) == ["a", "person", "c"]


@pytest.mark.parametrize("program", ['answer = [llm("BAD")][0]', 'said = llm("BAD")\nanswer = said'])
def test_an_uncaught_refusal_fails_the_run_and_a_retry_asks_again(server, tmp_path, program):
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = build_agent(server.model(refusing(FILTERED)), plan=Plan.from_python(program), checkpointer=saver)
        result = agent.invoke({"inputs": {}}, THREAD)
        assert result["stop_reason"] == "failed" and "filtered" in result["stop_detail"]
        server.script = lambda body: "bug"
        assert agent.retry_failed(THREAD)["answer"] == "bug"
