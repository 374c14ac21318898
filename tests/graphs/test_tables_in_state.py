"""A frame that the user gives: as a plan's input, or in a workflow's state."""

import operator
from typing import Annotated, TypedDict

import pandas as pd
import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START
from langgraph.types import CachePolicy, Command, RetryPolicy, Send

from tests.engine.calls.test_tables import Desk, decide, last_name, rows_made, sales  # noqa: F401
from tests.kit import THREAD
from wayline import Plan, Workflow, build_agent, node
from wayline.testing import ScriptedModel, call

SAVERS = pytest.mark.parametrize("saver", [lambda: None, InMemorySaver], ids=["no checkpointer", "checkpointer"])


class State(TypedDict, total=False):
    table: pd.DataFrame
    said: str
    all_said: Annotated[list[str], operator.add]


def in_a_row(flow, *names):
    for start, end in zip([START, *names], [*names, END], strict=True):
        flow.add_edge(start, end)
    return flow


def sender(desk, program="def go(table):\n    return send(table)", **options):
    return build_agent(ScriptedModel([]), desk.tools, plan=Plan.from_python(program), **options)


@SAVERS
@pytest.mark.parametrize("annotation", ["", ": list[dict]"])
def test_an_input_stays_a_frame(annotation, saver, rows_made):  # noqa: F811
    desk = Desk()
    agent = sender(desk, f"def go(table{annotation}):\n    return send(table)", checkpointer=saver())
    result = agent.invoke({"inputs": {"table": desk.frame}}, THREAD)
    desk.assert_got_the_frame()
    assert max(rows_made) == 5 and '"rows_not_shown": 2995' in result["messages"][0].text


@pytest.mark.parametrize("in_library", [False, True])
@pytest.mark.parametrize("to", ["table[-1]['region']", "[row['region'] for row in table][-1]"])
def test_a_program_reads_the_rows_of_an_input_after_a_pause(to, in_library):
    desk, plan = Desk(), Plan.from_python(f'def go(table):\n    """Send."""\n    return send(table, {to})')
    given = {"plans": [plan]} if in_library else {"plan": plan}
    agent = build_agent(ScriptedModel([]), desk.tools, approve=["send"], checkpointer=InMemorySaver(), **given)
    agent.invoke({"inputs": {"table": desk.frame}}, THREAD)
    assert decide(agent)["answer"] == "sent to West"
    desk.assert_got_the_frame()


def test_an_input_of_bytes_reaches_a_tool_unchanged():
    def show(data: bytes) -> str:
        return data.hex()

    agent = build_agent(ScriptedModel([]), [show], plan=Plan.from_python("def go(data):\n    return show(data)"))
    assert agent.invoke({"inputs": {"data": b"\xff\0"}})["answer"] == "ff00"


def test_a_retried_node_that_gives_an_equal_frame_does_not_write_again():
    desk, errors = Desk(), [ConnectionError()]
    agent = sender(desk)

    def work(state):
        said = agent.invoke({"inputs": {"table": sales()}})["answer"]
        if errors:
            raise errors.pop()
        return {"said": said}

    flow = Workflow(State).add_node(work, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert in_a_row(flow, "work").compile(InMemorySaver()).invoke({}, THREAD)["said"] == "sent to ann"
    desk.assert_got_the_frame()


def test_a_frame_in_the_state_is_stored_once_and_lasts_over_a_pause():
    def stored_bytes(visits):
        desk, names = Desk(sales(20_000)), [f"idle{number}" for number in range(visits)]
        flow = Workflow(State).add_agent("send", sender(desk, approve=["send"]), inputs={"table": "table"}, into="said")
        for name in names:
            flow.add_node(name, lambda state: {"said": ""})
        with SqliteSaver.from_conn_string(":memory:") as saver:
            saver.serde = JsonPlusSerializer(allowed_msgpack_modules=None)
            graph = in_a_row(flow, *names, "send").compile(saver)
            graph.invoke({"table": desk.frame}, THREAD)
            assert decide(graph)["said"] == "sent to ann"
            desk.assert_got_the_frame()
            pd.testing.assert_frame_equal(graph.get_state(THREAD).values["table"], desk.frame)
            return saver.conn.execute("select sum(length(checkpoint)) from checkpoints").fetchone()[0]

    assert stored_bytes(6) < 1.3 * stored_bytes(1)


def test_frames_go_by_send():
    desk = Desk()
    flow = Workflow(State).add_node(
        "one", lambda table, runtime: {"all_said": [runtime.call("send", {"table": table})]}
    )
    flow.add_conditional_edges(START, lambda state: [Send("one", sales(count)) for count in (3, 3000)], ["one"])
    graph = flow.add_edge("one", END).compile(InMemorySaver(), tools=[desk.send], approve=["send"])
    asked = graph.invoke({}, THREAD)["__interrupt__"]
    graph.invoke(Command(resume={each.id: {"type": "approve"} for each in asked}), THREAD)
    for got, count in zip(sorted(desk.got, key=len), (3, 3000), strict=True):
        pd.testing.assert_frame_equal(got, sales(count))


def test_an_agent_can_pass_on_a_frame_that_its_task_names():
    desk = Desk()
    model = ScriptedModel(lambda messages: "Sent." if desk.got else call("send", table=last_name(messages)))
    flow = Workflow(State).add_agent(
        "a", build_agent(model, [desk.send], approve=["send"]), task="Send {table}", into="said"
    )
    graph = in_a_row(flow, "a").compile(InMemorySaver())
    graph.invoke({"table": desk.frame}, THREAD)
    decide(graph)
    desk.assert_got_the_frame()


def test_an_update_that_names_a_table_is_not_cached_for_another_thread():
    desk = Desk()
    model = ScriptedModel(lambda messages: last_name(messages) if messages[-1].type == "tool" else call("load"))
    flow = Workflow(State).add_agent(
        "a", build_agent(model, [desk.load]), task="Load.", into="said", cache_policy=CachePolicy()
    )
    flow.add_node("b", lambda state, runtime: {"said": runtime.call(desk.send, {"table": state["said"]})})
    graph = in_a_row(flow, "a", "b").compile(InMemorySaver(), cache=InMemoryCache())
    for thread in "12":
        graph.invoke({}, {"configurable": {"thread_id": thread}})
    desk.assert_got_the_frame(2)


def test_a_cached_node_may_return_a_frame():
    frames = [sales()]
    flow = Workflow(State).add_node("a", lambda state: {"table": frames.pop()}, cache_policy=CachePolicy())
    graph = in_a_row(flow, "a").compile(cache=InMemoryCache())
    for _ in range(2):
        pd.testing.assert_frame_equal(graph.invoke({})["table"], sales())


def test_a_node_after_a_step_gets_the_frame():
    desk = Desk()

    @node(after="step")
    def check(state, runtime):
        desk.got.append(runtime.step.value)

    build_agent(ScriptedModel(["answer = len(load())"]), desk.tools, strategy="hybrid", nodes=[check]).invoke("Count.")
    pd.testing.assert_frame_equal(desk.got[0], desk.frame)


def test_with_no_checkpointer_an_earlier_tasks_name_is_not_given_to_another_table():
    desk = Desk()
    messages = build_agent(ScriptedModel([call("load"), "Loaded."]), desk.tools).invoke("Load.")["messages"]
    desk.frame.loc[2000, "amount"] = -1
    model = ScriptedModel([call("load"), call("send", table=last_name(messages[:3])), "It is gone."])
    result = build_agent(model, desk.tools).invoke({"messages": messages, "task": "Load it again. Send the old one."})
    assert desk.got == [] and "nothing is stored" in result["messages"][-2].text
