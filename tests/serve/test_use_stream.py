"""The JavaScript SDK and both `useStream` hooks, in Chromium. `.ci/run` installs them in `NODE_PACKAGES`."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.processes import until
from tests.browser import chromium
from tests.serve.conftest import noted

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
def script():
    modules = Path(os.environ["NODE_PACKAGES"], "node_modules")
    command = [modules / ".bin" / "esbuild", Path(__file__).with_name("hooks.js"), "--bundle", "--log-level=error"]
    return subprocess.check_output(command, env={**os.environ, "NODE_PATH": str(modules)}, text=True)


class Chat:
    def __init__(self, page, script, hook, user):
        self.page, self.script, self.hook, self.user = page, script, hook, user

    def open(self, **options):
        self.page.goto(f"{self.user.server.url}/ok")
        self.page.add_script_tag(content=self.script)
        where = {"apiUrl": self.user.server.url, "assistantId": "agent", "defaultHeaders": {"x-user": self.user.name}}
        self.page.evaluate("given => mount(...given)", [self.hook, where | {"fetchStateHistory": True} | options])
        self.wait("window.stream && !stream.isThreadLoading")

    def wait(self, condition):
        try:
            self.page.wait_for_function(condition, timeout=60_000)
        except Exception as error:
            seen = "JSON.stringify([stream.isLoading, String(stream.error), shown()])"
            raise AssertionError(f"{condition}: {self.page.evaluate(seen)}") from error

    def do(self, code, given=None):
        self.page.evaluate(f"given => {{ {code} }}", given)

    def say(self, text, **options):
        self.do("stream.submit({messages: [{type: 'human', content: given[0]}]}, given[1])", [text, options])

    def ends_with(self, text):
        self.wait(f"!stream.isLoading && shown().at(-1)?.includes({text!r})")
        assert self.page.evaluate("stream.error") is None
        return self.page.evaluate("shown()")

    def decide(self, amount, decision):
        self.wait(f"!stream.isLoading && stream.interrupt?.value?.action_requests[0].args.amount === {amount}")
        if self.hook == "locked":
            self.do("stream.submit({}, {command: {resume: {decisions: [given]}}})", decision)
        elif self.hook == "runs":
            self.do("stream.submit(null, {command: {resume: {[stream.interrupt.id]: {decisions: [given]}}}})", decision)
        else:
            self.do("stream.respond({decisions: [given]}, {interruptId: stream.interrupt.id})", decision)

    def fork_before(self, text):
        history = self.page.evaluate("stream.client.threads.getHistory(threadId, {limit: 100})")
        parent = [state for state in history if text in str(state["values"].get("messages"))][-1]["parent_checkpoint"]
        return {"forkFrom": parent["checkpoint_id"]} if self.hook == "commands" else {"checkpoint": parent}


@pytest.fixture(params=["locked", "runs", "commands"])
def chat(request, script, ann):
    with chromium() as browser:
        chat = Chat(browser.new_page(), script, request.param, ann)
        chat.open()
        yield chat


def test_turns_tokens_and_decisions(chat, ann):
    chat.say("word " * 300)
    chat.ends_with("Turn 1 is done")
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 20}}}
    for turn, decision in enumerate([{"type": "approve"}, edit, {"type": "reject", "message": "No."}], 2):
        chat.say(f"pay:{turn}")
        chat.decide(turn, decision)
        assert len(chat.ends_with(f"Turn {turn} is done")) == 4 * turn - 2
    assert ann.paid() == ["2", "20"]
    assert chat.page.evaluate("[...texts].filter(text => text?.startsWith('Turn 1')).length") > 1

    chat.say("pay:5 pay:6")
    chat.decide(5, {"type": "approve"})
    chat.wait("stream.interrupt?.value?.args.amount === 6")
    chat.open(threadId=chat.page.evaluate("threadId"))
    chat.decide(6, {"type": "approve"})
    assert len(chat.ends_with("Turn 5 is done")) == 20 and ann.paid() == ["2", "20", "5", "6"]


def test_stop_regenerate_edit_rename_and_failure(desk, chat, ann):
    chat.say(f"gate:{ann.thread}")
    until(lambda: chat.page.wait_for_timeout(20) or f"at {ann.thread}" in noted(desk))
    chat.do("stream.stop()")
    chat.wait("!stream.isLoading")
    thread = chat.page.evaluate("threadId")
    until(lambda: chat.page.wait_for_timeout(20) or ann.get(f"/threads/{thread}").json()["status"] == "idle")

    chat.open()
    chat.say("again")
    first = chat.ends_with("Take ")
    chat.do("stream.submit(null, given)", chat.fork_before("Take "))
    chat.wait(f"stream.messages.length === 2 && shown()[1] !== {first[1]!r}")
    assert chat.ends_with("Take ")[0] == "again"
    chat.say("other", **chat.fork_before("again"))
    assert chat.ends_with("done: other") == ["other", "Turn 1 is done: other"]

    chat.page.evaluate("stream.client.threads.update(threadId, {metadata: {title: 'Mine'}})")
    listed = chat.page.evaluate("stream.client.threads.search({metadata: {graph_id: 'agent'}})")
    assert [each["metadata"].get("title") for each in listed] == ["Mine", None]
    chat.say("crash")
    chat.wait("String(stream.error?.message).includes('The run failed')")
