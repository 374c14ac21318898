"""An agent in a workflow: `add_node`'s options, the files that it makes, and the paths of branches side by side."""

import asyncio
import base64
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import NodeError
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy, Send
from pydantic import BaseModel

from tests.kit import THREAD, Shop, records, visits
from wayline import NodeRuntime, ToolPolicy, Workflow, build_agent, build_team
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.view.rows import walk
from wayline.view.run import RunView

RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


class Job(TypedDict, total=False):
    topic: str
    reply: str
    files: dict
    notes: Annotated[list[str], operator.add]


def flow_of(agent, state=Job, **options):
    flow = Workflow(state).add_agent("ask", agent, **{"task": "{topic}", "into": "reply", **options})
    return flow.add_edge(START, "ask").add_edge("ask", END)


def echo():
    return ScriptedModel(lambda messages: messages[-1].text)


def fails(messages):
    raise ValueError("no luck")


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_retry_goes_on_after_a_write(run, is_stored):
    shop = Shop()
    agent = build_agent(ScriptedModel([call("mail", to="Ann"), fails, "Sent."]), shop.tools)
    graph = flow_of(agent, retry_policy=RETRY).compile(InMemorySaver() if is_stored else None)
    result = run(graph, {"topic": "Mail Ann"}, THREAD)
    assert (result["reply"], shop.log, len(result["ledger"])) == ("Sent.", [("mail", "Ann")], 1)


@pytest.mark.parametrize("writes", [False, True])
def test_a_retry_starts_a_stopped_agent_afresh_only_if_it_wrote_nothing(run, writes):
    shop, starts = Shop(), []

    def reply(seen):
        starts.extend(seen[-1:] if seen[-1].text == "Mail" else ())
        return call("mail", to="Ann") if writes and not shop.log else "Done." if len(starts) > 1 else call("nothing")

    flow = flow_of(build_agent(ScriptedModel(reply), shop.tools), retry_policy=RETRY, error_handler=lambda state: {})
    assert run(flow.compile(), {"topic": "Mail"}).get("reply") == (None if writes else "Done.")
    assert len(shop.log) == writes


@pytest.mark.parametrize(("read_only", "runs"), [(True, 2), (False, 1)])
def test_a_retry_runs_a_failed_graph_again_only_if_it_changes_nothing(run, read_only, runs):
    made = []

    def work(state):
        made.append(1)
        return {"answer": "Done." if len(made) > 1 else fails([])}

    inner = StateGraph(TypedDict("Inner", {"task": str, "answer": str})).add_node(work).add_edge(START, "work")
    guest = ToolPolicy(read_only=read_only)(inner.compile())
    flow = flow_of(guest, retry_policy=RETRY, error_handler=lambda state: {"reply": "Gave up."})
    assert run(flow.compile(), {"topic": "Work"})["reply"] == ("Done." if read_only else "Gave up.")
    assert len(made) == runs


def test_a_timeout_is_retried_with_no_write_repeated():
    made = []

    async def mail(to: str) -> str:
        """Send a mail."""
        made.append(to)
        return "sent"

    @ToolPolicy(read_only=True)
    async def look() -> str:
        """Look."""
        made.append("look")
        await asyncio.sleep(60 if made.count("look") == 1 else 0)
        return "seen"

    agent = build_agent(ScriptedModel([call("mail", to="Ann"), call("look"), "Sent."]), [mail, look])
    graph = flow_of(agent, timeout=1, retry_policy=RETRY).compile()
    assert asyncio.run(graph.ainvoke({"topic": "Mail"}))["reply"] == "Sent."
    assert made == ["Ann", "look", "look"]


def test_the_state_has_the_outcome_of_a_write_that_outlasted_a_handled_timeout():
    handled = threading.Event()

    def mail(to: str) -> str:
        """Send a mail."""
        handled.wait(30)
        return "sent"

    agent = build_agent(ScriptedModel([call("mail", to="Ann")]), [mail])
    graph = flow_of(agent, timeout=1, error_handler=lambda state: {"reply": "Late."}).compile(InMemorySaver())

    async def statuses():
        [then] = (await graph.ainvoke({"topic": "Mail"}, THREAD))["ledger"]
        handled.set()
        async with asyncio.timeout(30):
            while await graph.aunknown_writes(THREAD):
                await asyncio.sleep(0.01)
        [now] = (await graph.aget_state(THREAD)).values["ledger"]
        return then.status, now.status

    assert asyncio.run(statuses()) == ("unknown", "done")


def test_an_error_handler_gets_the_error_and_the_result_has_the_agents_writes(run):
    def handle(state, error: NodeError):
        return {"reply": f"{error.node}: {error.error}"}

    shop = Shop()
    agent = build_agent(ScriptedModel([call("mail", to="Ann"), fails]), shop.tools)
    result = run(flow_of(agent, error_handler=handle).compile(), {"topic": "Mail"})
    assert "no luck" in result["reply"]
    assert (len(result["ledger"]), result["usage"].tool_calls) == (1, 1)


def test_a_cache_keeps_an_answer_for_its_own_agent_and_keeps_no_stop(run):
    cache, policy = InMemoryCache(), CachePolicy()
    graph = flow_of(build_agent(model := echo()), cache_policy=policy).compile(cache=cache)
    first, second = (run(graph, {"topic": "cats"}) for _ in range(2))
    assert (first["reply"], second["reply"], len(model.requests), second["usage"].model_calls) == ("cats", "cats", 1, 0)
    other = flow_of(build_agent(echo()), task="No {topic}", cache_policy=policy).compile(cache=cache)
    assert run(other, {"topic": "cats"})["reply"] == "No cats"

    verdicts = []
    judged = build_agent(echo(), judge=lambda answer: bool(verdicts), name="judged")
    graph = flow_of(judged, on_stop=END, cache_policy=policy).compile(cache=cache)
    assert "reply" not in run(graph, {"topic": "dogs"})
    verdicts.append(True)
    assert run(graph, {"topic": "dogs"})["reply"] == "dogs"


def test_an_input_schema_metadata_and_defer_work_as_for_any_node(run):
    class Item(TypedDict):
        item: str

    flow = Workflow(Job).add_node("pick", lambda state: {"item": "tea"}).add_node("wait", lambda state: None)
    options = {"input_schema": Item, "metadata": {"team": "red"}, "defer": True}
    flow.add_agent("ask", build_agent(echo()), task="{item}", into="reply", **options)
    flow.add_edge(START, "ask").add_edge(START, "wait").add_edge("wait", "pick").add_edge("pick", END)
    graph = flow.add_edge("ask", END).compile()
    result = run(graph, {})
    assert (result["reply"], visits(result)) == ("tea", ["wait", "pick", "ask"])
    assert {about["team"] for _, (_, about) in graph.stream({}, stream_mode="messages", subgraphs=True)} == {"red"}
    with pytest.raises(AuthorError, match="uses 'topic', which is not a key"):
        flow_of(build_agent(echo()), input_schema=Item).compile()
    with pytest.raises(TypeError, match="'retries'"):
        flow_of(build_agent(echo()), retries=3)


def test_a_plain_nodes_model_calls_are_counted_and_traced(run):
    flow = Workflow(Job).add_node("ask", lambda state: {"reply": echo().invoke("Hi").text})
    result = run(flow.add_edge(START, "ask").add_edge("ask", END).compile(), {})
    assert (result["usage"].model_calls, [call.role for call in records(result, "model")]) == (1, ["ask"])


def png(of):
    return b"\x89PNG\r\n\x1a\n" + of.encode() * 30


def chart(of: str) -> bytes:
    """Draw a chart."""
    return png(of)


def images(attachments):
    return {base64.b64decode(block["base64"]) for block in attachments.values()}


def painter(of):
    return build_agent(ScriptedModel(lambda seen: call("chart", of=of) if seen[-1].text == "Draw" else "Ok."), [chart])


def test_files_reach_the_caller_and_into_has_those_of_its_agent(run):
    def draw(state, runtime: NodeRuntime):
        runtime.call(chart, {"of": "costs"})

    flow = Workflow(Job).add_node(draw).add_edge(START, "draw").add_edge("draw", "ask").add_edge("ask", END)
    flow.add_agent("ask", painter("sales"), task="Draw", into={"attachments": "files"})
    graph = flow.compile(InMemorySaver(), interrupt_before=["ask"])
    assert images(run(graph, {}, THREAD)["attachments"]) == {png("costs")}
    result = run(graph, None, THREAD)
    assert (images(result["attachments"]), images(result["files"])) == ({png("costs"), png("sales")}, {png("sales")})
    assert all("attachments" not in update for update in flow.compile().stream({}))
    assert list(flow.compile().stream({}, stream_mode="values"))[-1]["attachments"] == result["attachments"]


def test_a_cache_loses_no_file_and_one_keys_value_gets_none():
    flow = flow_of(painter("sales"), into={"attachments": "files"}, cache_policy=CachePolicy())
    graph = flow.compile(cache=InMemoryCache())
    assert [images(graph.invoke({"topic": "Draw"})["attachments"]) for _ in range(2)] == [{png("sales")}] * 2
    assert images(graph.invoke({"topic": "Draw"}, output_keys="files")) == {png("sales")}


def test_files_come_out_of_a_workflow_in_a_workflow_and_leave_a_key_of_that_name_alone(run):
    inner = flow_of(painter("sales")).compile()

    class Mail(Job):
        attachments: list

    flow = flow_of(inner, Mail, task=None, inputs={"topic": "topic"}, into=lambda got: {"files": got["attachments"]})
    result = run(flow.compile(), {"topic": "Draw", "attachments": ["cv.pdf"]})
    assert (result["attachments"], images(result["files"])) == (["cv.pdf"], {png("sales")})


def mailer(shop, **options):
    def reply(seen):
        return "Sent." if seen[-1].type == "tool" else call("mail", to=seen[-1].text)

    return build_agent(ScriptedModel(reply), shop.tools, **options)


def fan_out(add):
    flow = add(Workflow(Job)).add_edge("work", END)
    return flow.add_conditional_edges(START, lambda _: [Send("work", {"topic": to}) for to in ("Ann", "Bob")], ["work"])


def approved(graph, given):
    """Stream a run to its pause and on to its end, and return the events of each part."""
    events = list(graph.stream(given, THREAD, stream_mode="custom"))
    answers = {question.id: {"type": "approve"} for question in graph.get_state(THREAD).interrupts}
    assert len(answers) == 2
    return events, list(graph.stream(Command(resume=answers), THREAD, stream_mode="custom"))


def mailed(events):
    return {event.args["to"]: event.path for event in events if event.kind == "observation" and event.tool == "mail"}


@pytest.mark.parametrize("kind", ["agent", "workflow"])
def test_each_branch_of_a_send_has_a_path_that_outlasts_a_pause(kind):
    shop = Shop()
    child, step = mailer(shop), {"task": "{topic}", "into": "notes"}
    if kind == "workflow":
        child, step = flow_of(child).compile(), {"inputs": {"topic": "topic"}, "into": {}}
    graph = fan_out(lambda flow: flow.add_agent("work", child, **step)).compile(InMemorySaver(), approve=["mail"])
    before, after = approved(graph, {})
    inner = ("ask",) if kind == "workflow" else ()
    paths = {"Ann": ("work[0]", *inner), "Bob": ("work[1]", *inner)}
    assert {event.task: event.path for event in before if event.kind == "start"} == mailed(after) == paths
    values = graph.get_state(THREAD).values
    assert {write.args["to"]: write.path for write in values["ledger"]} == paths
    rows = RunView(values).rows
    assert [row.label.partition(" ")[0] for row in rows] == ["work", "work"]
    assert [[each.label for each in walk([row]) if each.kind == "call"] for row in rows] == [
        ['mail(to="Ann")'],
        ['mail(to="Bob")'],
    ]


def test_a_run_that_a_release_paused_keeps_its_paths(monkeypatch):
    shop = Shop()
    graph = fan_out(lambda flow: flow.add_agent("work", mailer(shop), task="{topic}", into="notes"))
    monkeypatch.setattr("wayline.engine.run.child.FORMAT", 99)
    assert set(mailed(approved(graph.compile(InMemorySaver(), approve=["mail"]), {})[1]).values()) == {("work",)}


class Finding(BaseModel):
    claim: str


FOUND = [Finding(claim="a"), Finding(claim="b")]
BOTH = '[{"claim": "a"}, {"claim": "b"}]'


@pytest.mark.parametrize("into", ["kept", {"output": "kept"}])
@pytest.mark.parametrize(
    ("output", "reply", "hint", "before", "after"),
    [
        (bool, "false", bool, True, False),
        (list[Finding], "[]", list[Finding], FOUND, []),
        (Finding | None, "null", Finding | None, FOUND[0], None),
        (list[Finding], BOTH, Annotated[list[Finding], operator.add], FOUND, FOUND * 2),
        (list[Finding], "[]", Annotated[list[Finding], operator.add], FOUND, FOUND),
        (list[Finding], BOTH, Annotated[list[list[Finding]], operator.add], [], [FOUND]),
        (bool, "false", Annotated[list[bool], operator.add], [True], [True, False]),
        (bool | None, "null", Annotated[list[bool | None], operator.add], [True], [True, None]),
        (Finding | None, "null", Annotated[list[Finding], operator.add], FOUND, FOUND),
    ],
)
def test_into_takes_any_typed_output(into, output, reply, hint, before, after):
    agent = build_agent(ScriptedModel([reply]), output=output)
    graph = flow_of(agent, TypedDict("Kept", {"kept": hint}), task="Find", into=into).compile()
    assert graph.invoke({"kept": before})["kept"] == after


def test_an_output_of_none_comes_from_a_team_and_to_a_node_that_calls_the_agent():
    def finder(name):
        return build_agent(ScriptedModel(["null"]), output=Finding | None, name=name, description="Finds.")

    def ask(state, runtime: NodeRuntime):
        return {"files": runtime.call(finder("one"), {"task": "Find"})}

    flow = flow_of(build_team([finder("one"), finder("two")])).add_node("call", ask)
    result = flow.add_edge(START, "call").add_edge("call", END).compile().invoke({"topic": "Find"})
    assert (result["reply"], result["files"]) == (None, None)
