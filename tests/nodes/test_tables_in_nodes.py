"""Tables in plans' references, answers, middleware and users' nodes."""

import asyncio
import json
from typing import TypedDict

import pandas as pd
import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START

from tests.engine.calls.test_tables import Desk, decide, run, sales
from tests.kit import THREAD, plan, step
from wayline import Plan, Workflow, build_agent
from wayline.errors import ProviderError
from wayline.testing import ScriptedModel, call


@pytest.mark.parametrize("count", [4, 3000])
def test_a_reference_reads_into_a_table_after_a_pause(count):
    desk = Desk(sales(count))
    steps = [
        step("E1", "load"),
        step("E2", "send", table="#E1", to="#E1[-1].region"),
        step("E3", "upload", ["E2"], rows=[{"all": "#E1[*].amount"}]),
    ]
    model = ScriptedModel([plan(*steps, answer="#E2, #E1[2].amount")])
    agent = build_agent(model, desk.tools, strategy="rewoo", approve=["send"], checkpointer=InMemorySaver())
    agent.invoke("Go.", THREAD)
    assert decide(agent)["answer"] == "sent to West, 2.0"
    assert desk.got[1] == [{"all": [0, None, *range(2, count)]}]


def test_an_llm_step_gets_the_rows():
    model = ScriptedModel([plan(step("E1", "load"), {"id": "E2", "prompt": "Sum up #E1"}, answer="#E2"), "Fine."])
    assert build_agent(model, Desk(sales(500)).tools, strategy="rewoo").invoke("Go.")["answer"] == "Fine."
    assert "499.0" in model.requests[1][-1].text


@pytest.mark.parametrize("program", ["answer = load()", "for n in [1]:\n    answer = load()"])
def test_an_answer_that_is_a_table_has_all_its_rows(program):
    assert len(json.loads(run(program, Desk().tools)["answer"])) == 3000
    typed = run(program, Desk().tools, output=list[dict])
    assert len(typed["output"]) == 3000 and typed["usage"].model_calls == 0


def test_a_table_that_is_returned_directly_has_all_its_rows():
    load = tool("load", description="Load.", return_direct=True)(lambda: sales())
    assert len(json.loads(build_agent(ScriptedModel([call("load")]), [load]).invoke("Go.")["answer"])) == 3000


def test_a_subagents_program_answers_with_the_frame():
    desk, program = Desk(), Plan.from_python("answer = load()")
    inner = build_agent(ScriptedModel([]), [desk.load], plan=program, name="clerk", description="Gets the sales.")
    run("answer = total(clerk('The sales.'))", [desk.total, inner])
    desk.assert_got_the_frame()


def test_middleware_sees_every_row_and_an_unchanged_table_stays_a_frame():
    def replacing(old):
        @wrap_tool_call
        def redact(request, handler):
            message = handler(request)
            return message.model_copy(update={"content": message.content.replace(old, "null")})

        return [redact]

    desk = Desk()
    run("answer = total(load())", desk.tools, middleware=replacing("secret"))
    desk.assert_got_the_frame()
    assert run("answer = [load()[-1]['amount']]", desk.tools, middleware=replacing("2999.0"))["answer"] == "[null]"


class Sums(TypedDict, total=False):
    said: str


@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_gets_a_frame_and_passes_one_over_a_pause(is_async):
    desk = Desk()

    def work(state, runtime):
        table = runtime.call(desk.load)
        table["amount"] *= 2
        return {"said": runtime.call("send", {"table": table})}

    flow = Workflow(Sums).add_node(work).add_edge(START, "work").add_edge("work", END)
    graph = flow.compile(checkpointer=InMemorySaver(), tools=[desk.send], approve=["send"])
    asyncio.run(graph.ainvoke({}, THREAD)) if is_async else graph.invoke({}, THREAD)
    assert decide(graph)["said"] == "sent to ann"
    pd.testing.assert_frame_equal(desk.got[0], sales().assign(amount=lambda table: table["amount"] * 2))


def test_a_step_of_a_later_task_goes_without_an_image_that_its_model_cannot_take():
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    model = ScriptedModel(['answer = react("Say hello.")', "Hello."], profile={"image_inputs": False})
    agent = build_agent(model, Desk().tools, strategy="hybrid", checkpointer=InMemorySaver())
    with pytest.raises(ProviderError, match="takes no images"):
        agent.invoke({"messages": [{"role": "user", "content": [image]}]}, THREAD)
    assert agent.invoke("Never mind.", THREAD)["answer"] == "Hello."
