"""A service's own login, reviewers, and what clients are not shown."""

import json
from datetime import UTC, datetime

import pytest
from fastapi import HTTPException
from fastapi.testclient import TestClient
from pydantic import BaseModel, SecretStr

from tests import forked
from tests.kit import Shop
from tests.serve.conftest import ANN, BO, PAGE, User, approving
from wayline import build_agent
from wayline.errors import AuthorError
from wayline.serve import Caller, Settings, create_app
from wayline.serve.settings import run_context, stored_context
from wayline.testing import ScriptedModel, call

READ, OWNERS = (200, 200), (200, 403)
T, R = "/threads/{thread_id}", "/threads/{thread_id}/runs/{run_id}"
NEW_RUN = {"assistant_id": "agent", "input": {"task": "hi"}}
NEW_CRON = {**NEW_RUN, "schedule": "0 0 1 1 *", "enabled": False}
ON_A_THREAD = {  # the body, and the statuses for the owner and for a reviewer
    ("get", T): (None, *READ),
    ("patch", T): ({"metadata": {"title": "x"}}, *OWNERS),
    ("delete", T): (None, 204, 403),
    ("get", f"{T}/state"): (None, *READ),
    ("get", f"{T}/state/{{checkpoint_id}}"): (None, *READ),
    ("post", f"{T}/state/checkpoint"): ({"checkpoint": {}}, *READ),
    ("post", f"{T}/state"): ({}, 403, 403),
    ("post", f"{T}/history"): ({}, *READ),
    ("get", f"{T}/runs"): (None, *READ),
    ("post", f"{T}/runs"): (NEW_RUN, *OWNERS),
    ("post", f"{T}/runs/wait"): ({"assistant_id": "agent"}, *OWNERS),
    ("post", f"{T}/runs/stream"): (NEW_RUN, *OWNERS),
    ("post", f"{T}/runs/crons"): (NEW_CRON, *OWNERS),
    ("post", f"{T}/events"): ({"name": "paid"}, *OWNERS),
    ("post", f"{T}/commands"): ({"method": "input.respond", "params": {"interrupt_id": "0" * 32}}, 409, 409),
    ("post", f"{T}/stream/events"): ({"channels": ["values"]}, *READ),
    ("get", f"{T}/report"): (None, *READ),
    ("post", f"{T}/reruns"): ({"checkpoint_id": "c", "record": "r"}, 403, 422),
    ("get", f"{T}/unknown-writes"): (None, *READ),
    ("post", f"{T}/unknown-writes/{{key}}"): ({"happened": True}, 403, 409),
    ("get", R): (None, *READ),
    ("get", f"{R}/join"): (None, *READ),
    ("get", f"{R}/stream"): (None, *READ),
    ("get", f"{R}/report"): (None, *READ),
    ("post", f"{R}/cancel"): (None, 409, 403),
}
BODIES = {"crons/": {}, "crons": NEW_CRON, "runs": NEW_RUN}
BODIES |= {"completions": {"model": "agent", "messages": [{"role": "user", "content": "hi"}]}}


def test_every_route_as_nobody_a_stranger_a_reviewer_and_the_owner(desk, ann, rev):
    paths = ann.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [("post", f"{T}/stream/events"), ("post", f"{T}/state")]
    assert {route for route in routes if "{thread_id}" in route[1]} == set(ON_A_THREAD)
    for number, (method, path) in enumerate(routes):
        ids = {"thread_id": f"{ann.thread}-{number}", "name": "agent", "key": "k"}
        if "{thread_id}" in path:
            ann.say("pay:1", thread=ids["thread_id"])
            ids["run_id"] = ann.get(f"/threads/{ids['thread_id']}/runs").json()[0]["run_id"]
            ids |= {
                "checkpoint_id": ann.get(f"/threads/{ids['thread_id']}/state").json()["checkpoint"]["checkpoint_id"]
            }
            body, owner, reviewer = ON_A_THREAD[method, path]
            expected = [401, 404, reviewer, owner]
        elif "{cron_id}" in path:
            ids["cron_id"], body = ann.post("/runs/crons", json=NEW_CRON).json()["cron_id"], {}
            expected = [401, 404, 404, 204 if method == "delete" else 200]
        else:
            body = next((body for word, body in BODIES.items() if word in path), {} if method == "post" else None)
            expected = [200 if path in ("/ok", "/health") else 401, 200, 200, 200]
        found = []
        for user in ("", "stranger", rev.name, ann.name):
            with ann.stream(method, path.format(**ids), json=body, headers={"x-user": user}) as response:
                found.append(response.status_code)
        assert found == expected, (method, path)
    assert ann.paid() == []


def test_the_logins_context_reaches_tools_and_middleware_and_no_client_overrules_it(ann):
    result = ann.say("who:", "counted", context={"language": "zh", "user": "bo"})
    assert (result["answer"], result["visitor"]) == (f"Turn 1 is done: {ann.name} 2020 zh", ann.name)
    assert ann.say("hi", "counted")["visits"] == 2
    assert ann.run(input={"task": "who:"}, context={"since": "1999-01-01"}).status_code == 422


def test_a_reviewer_finds_a_question_and_the_run_goes_on_as_its_owners(ann, rev):
    began = datetime.now(UTC)
    paused = ann.say("pay:5 who:", context={"language": "fr"})
    waiting = rev.post("/threads/search", json={"status": "interrupted", "limit": 1000}).json()
    assert [each["thread_id"] for each in waiting if each["owner"] == ann.name] == [ann.thread]
    assert rev.run(thread=ann.thread, command=approving(paused), context={"language": "de"}).status_code == 403
    result = rev.run(thread=ann.thread, command=approving(paused)).json()
    assert result["answer"] == f"Turn 1 is done: {ann.name} paid 5, {ann.name} 2020 fr"

    [decision] = ann.get(f"/threads/{ann.thread}/runs").json()[0]["decisions"]
    assert (decision["decided_by"], decision["question"]["args"]) == (rev.name, {"amount": 5})
    assert began < datetime.fromisoformat(decision["decided_at"]) < datetime.now(UTC)
    assert rev.get(f"/threads/{ann.thread}").status_code == 200
    ann.say("something private")
    assert rev.get(f"/threads/{ann.thread}").status_code == 404


def test_a_reviewer_tells_apart_threads_of_one_id(desk, ann, rev):
    with User(desk, "bo") as bo:
        bo.say("pay:2", thread=ann.thread)
        paused = ann.say("pay:1")
        assert rev.run(thread=ann.thread, command=approving(paused)).status_code == 409
        ids = {
            each["owner"]: each["thread_id"] for each in rev.post("/threads/search", json={"ids": [ann.thread]}).json()
        }
        assert rev.run(thread=ids[bo.name], command=approving(paused)).status_code == 409
        rev.run(thread=ids[ann.name], command=approving(paused)).raise_for_status()
        assert (ann.paid(), bo.paid()) == (["1"], [])


def test_any_host_is_answered_but_another_sites_page_cannot_use_the_cookie(ann):
    def status(**headers):
        return ann.get("/info", headers={"host": "desk.example", "cookie": "s=1", **headers}).status_code

    assert [status(), status(origin=PAGE), status(origin="https://desk.example")] == [200] * 3
    assert status(origin="https://other.example") == 403


@pytest.mark.parametrize(("graph", "task"), [("agent", "leak:x"), ("planner", "run $answer = leak('x')")])
def test_a_tools_exception_reaches_the_model_and_no_client(desk, ann, graph, task):
    body = {"assistant_id": graph, "input": {"task": task}, "if_not_exists": "create", "stream_subgraphs": True}
    modes = ["values", "updates", "messages-tuple", "custom", "tools"]
    streamed = ann.post(f"/threads/{ann.thread}/runs/stream", json={**body, "stream_mode": modes})
    shown = streamed.text + json.dumps(ann.history()) + ann.get(f"{streamed.headers['content-location']}/report").text
    assert "ConnectionError: [withheld" in shown and "db7." not in shown and "hunter2" not in shown
    assert graph == "planner" or "I saw the cause." in shown
    logs = "".join(log.read_text() for log in desk.folder.glob("*.log"))
    assert "db7.internal refused postgresql://app:***@db7" in logs and "app:hunter2" not in logs


def test_the_command_line_lists_and_decides(desk, ann, rev):
    def threads(*words, typed="", user=rev.name):
        return forked.wayline("threads", "-H", f"x-user: {user}", *words, typed=typed, env={"WAYLINE_URL": desk.url})

    question = ann.say("pay:1 pay:2 \x1b[2J")["__interrupt__"][0]["id"][:8]
    listed = threads("--status", "interrupted").stdout
    assert f"{question}  Approval is needed for pay(amount=1)" in listed and "\x1b" not in listed
    approved = threads("approve", ann.thread, question)
    assert approved.returncode == 4 and "pay(amount=2)" in approved.stdout
    assert "has no pending question" in threads("approve", ann.thread, question).stderr
    assert threads("decide", ann.thread, typed='e\n{"amount": 3}\n').returncode == 0
    assert ann.paid() == ["1", "3"]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def app(tmp_path, shop):
    def make(**settings):
        model = ScriptedModel(lambda messages: call("mail", to="ann") if messages[-1].text == "mail" else "hello")
        graphs = {"agent": build_agent(model, shop.tools, approve=["mail"])}
        return TestClient(create_app(graphs, Settings(db=str(tmp_path / "db"), **settings)))

    return make


def test_without_self_review_even_a_reviewer_waits_for_another(app, shop):
    with app(api_keys={ANN: "ann", BO: "bo"}, reviewers=["ann", "bo"], self_review=False) as client:

        def run(key, **body):
            body = {"assistant_id": "agent", "if_not_exists": "create", **body}
            return client.post("/threads/t/runs/wait", json=body, headers={"x-api-key": key})

        command = approving(run(ANN, input={"task": "mail"}).json())
        assert run(ANN, command=command).status_code == 403 and shop.log == []
        assert run(BO, command=command).status_code == 200 and shop.log == [("mail", "ann")]


def refusing(request):
    raise HTTPException(403, "Your account is closed.")


@pytest.mark.parametrize(
    ("login", "status", "said"),
    [
        (lambda request: Caller("ann"), 200, "hello"),
        (lambda request: None, 401, "Sign in"),
        (refusing, 403, "closed"),
        (lambda request: True, 500, "must return None, or a Caller"),
        (lambda request: Caller(""), 500, "must return None, or a Caller"),
        (lambda request: Caller("ann", reviewer="false"), 500, "True or False"),
        (lambda request: Caller("ann", {"db": object()}), 500, "that JSON can hold"),
    ],
)
def test_a_login_that_goes_wrong_lets_nobody_in(app, login, status, said):
    with app(authenticate=login) as client:
        response = client.post("/runs/wait", json=NEW_RUN)
    assert response.status_code == status and said in response.text


def test_a_logins_context_is_kept_only_while_a_run_may_need_it(app):
    async def contexts(service):
        return [run["context"] for run in await service.store.runs("ann/t", limit=9)]

    with app(authenticate=lambda request: Caller("ann", {"token": "t0"})) as client:
        body, service = {"assistant_id": "agent", "if_not_exists": "create"}, client.app.state.service
        paused = client.post("/threads/t/runs/wait", json={**body, "input": {"task": "mail"}}).json()
        assert client.portal.call(contexts, service) == ['{"token": "t0"}']
        client.post("/threads/t/runs/wait", json={**body, "command": approving(paused)})
        assert client.portal.call(contexts, service) == [None, None]


def test_a_context_reaches_a_worker_as_it_was_given():
    class Context(BaseModel):
        token: SecretStr
        since: datetime

    given = Context(token="t0", since=datetime(2020, 1, 2))
    assert run_context(Context, {}, stored_context(Caller("ann", given))) == given


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"api_keys": {ANN: "ann"}, "reviewers": ["anne"]}, "has no API key"),
        ({"api_keys": {ANN: "ann"}, "self_review": False}, "nobody could decide"),
        ({"authenticate": "auth.py:login"}, "must be a function"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, said):
    with pytest.raises(AuthorError, match=said):
        Settings(**settings)


def test_a_bare_string_is_one_context_key_or_one_origin():
    settings = Settings(context="locale", origins="https://app.example")
    assert (settings.context, settings.origins) == (("locale",), ("https://app.example",))
    assert Settings(origins="").origins == ()


def test_a_full_disk_is_said_and_shows_in_the_health_check(app):
    with app(api_keys={ANN: "ann"}) as client:
        query, body = client.app.state.service.store.query, {"assistant_id": "agent", "input": {"task": "x" * 200_000}}
        client.headers["x-api-key"] = ANN
        client.portal.call(query, "PRAGMA max_page_count = 1")  # SQLite takes this as the size that it has now
        response = client.post("/runs/wait", json=body)
        assert response.status_code == client.get("/health").status_code == 503 and "disk is full" in response.text
        client.portal.call(query, "PRAGMA max_page_count = 100000")
        assert client.get("/health").status_code == client.post("/runs/wait", json=body).status_code == 200
