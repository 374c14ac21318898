"""Reports over HTTP, and running again from a step."""

import json
import re

import pytest

from tests.serve.conftest import approving, noted
from wayline import draw


def report(user, thread=None):
    page = user.get(f"/threads/{thread or user.thread}/report").text
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def again(user, label, thread=None, **body):
    data = report(user, thread)
    row = next(row for row in data["rows"] if label in row["label"] and "handle" in row)
    asked = {"checkpoint_id": data["checkpoint"], "record": row["handle"], **body}
    return user.post(f"/threads/{thread or user.thread}/reruns", json=asked)


def ended(user, started):
    assert started.status_code == 200, started.text
    return user.get(f"/threads/{started.json()['thread_id']}/runs/{started.json()['run_id']}/join").json()


def test_prompts_reach_a_reviewer_and_not_the_owner(ann, rev):
    body = {
        "assistant_id": "planner",
        "input": {"task": "run $pay(1)"},
        "if_not_exists": "create",
        "stream_subgraphs": True,
    }
    streamed = ann.post(
        f"/threads/{ann.thread}/runs/stream", json={**body, "stream_mode": ["values", "updates", "custom"]}
    )
    run, thread = streamed.headers["content-location"], f"/threads/{ann.thread}"
    paths = [f"{thread}/state", f"{thread}/report", f"{run}/report"]
    others = [ann.get(path).text for path in (thread, f"{run}/join", f"{run}/stream")]
    assert "House rule" not in "".join(
        [streamed.text, json.dumps(ann.history()), *others, *(ann.get(p).text for p in paths)]
    )
    assert all("House rule 7." in rev.get(path).text for path in paths)
    assert again(ann, "plan").status_code == 403


def test_a_served_result_and_a_served_state_can_be_drawn(ann):
    assert "pay(amount=1)" in draw(ann.say("who: pay:1")).html
    assert "paused" in draw(ann.get(f"/threads/{ann.thread}/state").json()).svg
    assert "The run failed" in draw(ann.say("crash")).html


def test_a_call_is_run_again_with_other_arguments_and_its_approval_is_asked_again(rev):
    rev.run(command=approving(rev.say("pay:1")))
    found = again(rev, "pay(", dry_run=True).json()
    assert (found["input"], [write["args"] for write in found["repeats"]]) == ({"amount": 1}, [{"amount": 1}])
    assert again(rev, "pay(", input={"amount": "many"}).status_code == 422
    paused = ended(rev, again(rev, "pay(", input={"amount": 2}))
    assert paused["__interrupt__"][0]["value"]["args"] == {"amount": 2} and rev.paid() == ["1"]
    assert "changed the call to pay(amount=2)" in rev.run(command=approving(paused)).json()["answer"]
    assert rev.paid() == ["1", "2"]


@pytest.mark.parametrize(
    "form", ["done = [note(f'{n}-ID') for n in 'abc']", "note('a-ID'); note('b-ID'); note('c-ID')"]
)
def test_in_a_program_earlier_writes_are_kept_and_later_ones_ask(desk, rev, form):
    def written():
        return [line[0] for line in noted(desk) if line.endswith(rev.name)]

    rev.say(f"run ${form.replace('ID', rev.name)}; answer = 'ok'", "planner")
    found = again(rev, 'note(text="b-', dry_run=True).json()
    assert [write["args"]["text"][0] for write in found["repeats"]] == ["b", "c"]
    paused = ended(rev, again(rev, 'note(text="b-', input={"text": f"x-{rev.name}"}))
    assert written() == list("abcx") and "another branch" in paused["__interrupt__"][0]["value"]["description"]
    result = rev.run("planner", command=approving(paused)).json()
    assert written() == list("abcxc") and [write["args"]["text"][0] for write in result["ledger"]] == list("axc")


def test_a_task_is_edited_and_a_model_is_asked_again(rev):
    first = rev.say("again")["answer"]
    assert ended(rev, again(rev, "think"))["answer"] not in (first, None)
    edited = ended(rev, again(rev, "begin", input={"task": "other"}))
    assert [message["content"] for message in edited["messages"]] == ["other", "Turn 1 is done: other"]


def test_a_failed_workflow_shows_where_and_runs_again_with_its_state_edited(rev):
    rev.run("order", input={"amount": -1})
    page = rev.get(f"/threads/{rev.thread}/report").text
    assert "price · failed" in page and "ValueError: The run failed" in page and "db7.internal" not in page
    assert again(rev, "price", dry_run=True).json()["input"] == {"amount": -1, "lines": ["opened"]}
    assert again(rev, "price", input={"usage": 1}).status_code == 422
    assert ended(rev, again(rev, "price", input={"amount": 3, "lines": ["mine"]}))["lines"] == ["mine", "priced 3"]
    assert ended(rev, again(rev, "price", input={"amount": 4}))["lines"] == ["mine", "priced 4"]
    assert ended(rev, again(rev, "open", input={"amount": 5}))["lines"] == ["opened", "priced 5"]


def test_a_reviewer_runs_a_waiting_thread_again_as_its_owner(ann, rev):
    before = ann.say("who:x pay:1")
    paused = ended(rev, again(rev, "who(", ann.thread))
    assert rev.run(thread=ann.thread, command=approving(before)).status_code == 409
    rev.run(thread=ann.thread, command=approving(paused)).raise_for_status()
    assert ann.paid() == ["1"] and again(rev, "who(", ann.thread).status_code == 403


def report_of(user, reply):
    return user.get(f"{reply.headers['content-location']}/report").text


def test_an_approval_leaves_the_reports_of_earlier_runs_as_they_were(rev):
    runs = [rev.run(input={"task": "who:a pay:1+who:b+pay:2 pay:3"})]
    reports = [report_of(rev, runs[0])]
    while questions := runs[-1].json().get("__interrupt__"):
        runs.append(rev.run(command={"resume": {questions[0]["id"]: {"type": "approve"}}}))
        reports.append(report_of(rev, runs[-1]))
        assert [report_of(rev, run) for run in runs] == reports
    assert len(set(reports)) == 4 and '"status":"paused"' in reports[0] and "who(text=&quot;b&quot;)" in reports[0]


def test_a_fork_leaves_the_report_of_a_paused_run_as_it_was_and_that_can_be_run_again(rev):
    first = rev.run(input={"task": "who:a+pay:1"})
    shown, data = report_of(rev, first), report(rev)
    assert shown == rev.get(f"/threads/{rev.thread}/report").text
    rev.run(command=approving(ended(rev, again(rev, "who(", input={"text": "b"}))))
    assert report_of(rev, first) == shown
    row = next(row for row in data["rows"] if "who(" in row["label"] and "handle" in row)
    asked = {"checkpoint_id": data["checkpoint"], "record": row["handle"], "dry_run": True}
    found = rev.post(f"/threads/{rev.thread}/reruns", json=asked).json()
    assert (found["input"], [write["args"] for write in found["repeats"]]) == ({"text": "a"}, [{"amount": 1}])


def test_a_failed_runs_report_outlasts_a_resume_and_forks(rev):
    runs = [rev.run("order", input={"amount": -1})]
    reports = [report_of(rev, runs[0])]
    runs.append(rev.run("order"))
    reports.append(report_of(rev, runs[1]))
    ended(rev, again(rev, "price", input={"amount": -2}))
    ended(rev, again(rev, "price", input={"amount": 3}))
    assert [report_of(rev, run) for run in runs] == reports and "price · failed" in reports[0]
