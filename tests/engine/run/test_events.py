import asyncio
from dataclasses import dataclass

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime

from tests.graphs.test_workflow import flow_of
from tests.kit import Shop, plan, step
from wayline import Step, build_agent
from wayline.testing import ScriptedModel, call

ANSWER = 'There are "forty" in 北京 now.'
SCRIPTS = {
    "native": [call("stock", sku="K7"), f"<think>so</think>{ANSWER}"],
    "text": ["Thought: look\nAction: stock[K7]", f"Thought: got it\nFinal Answer: {ANSWER}"],
    "json": [{"action": {"tool": "stock", "args": {"sku": "K7"}}}, {"thought": "got it", "action": {"answer": ANSWER}}],
    "rewoo": [plan(step("E1", "stock", sku="K7"), Step(id="E2", prompt="#E1")), "not the answer", ANSWER],
}


@pytest.fixture(params=["stream", "astream"])
def events(request):
    async def collect(stream):
        return [event async for event in stream]

    def events(graph, mode="custom"):
        arguments = {"input": {"messages": [("user", "go")]}, "stream_mode": mode}
        return (
            list(graph.stream(**arguments))
            if request.param == "stream"
            else asyncio.run(collect(graph.astream(**arguments)))
        )

    return events


@pytest.mark.parametrize("way", SCRIPTS)
@pytest.mark.parametrize("within", ["nothing", "workflow", "plain graph"])
def test_tokens_are_the_answer_alone_at_any_depth(events, way, within):
    settings = {"strategy": way} if way == "rewoo" else {"protocol": way}
    graph = build_agent(ScriptedModel(SCRIPTS[way]), Shop().tools, **settings)
    if within == "workflow":
        graph = flow_of((START, "x"), ("x", END), x={"agent": graph, "task": "go", "into": "a"}).compile()
    elif within == "plain graph":
        graph = StateGraph(MessagesState).add_node("x", graph).add_edge(START, "x").compile()
    seen = events(graph)
    tokens = [event for event in seen if event.kind == "token"]
    assert "".join(token.text for token in tokens) == ANSWER and len(tokens) > 3
    assert [event.kind for event in seen if event.kind in ("call", "observation", "finish")] == [
        "call",
        "observation",
        "finish",
    ]


def test_text_that_turns_out_not_to_be_the_answer_is_taken_back(events):
    preamble = call("stock", sku="K7").model_copy(update={"content": "Let me look."})
    shown = ""
    for event in events(build_agent(ScriptedModel([preamble, "Forty."]), Shop().tools)):
        if event.kind == "token":
            shown = event.text if event.reset else shown + event.text
    assert shown == "Forty."


@pytest.mark.parametrize("way", ["text", "json", "rewoo"])
def test_the_messages_stream_has_no_scaffolding_and_no_repeat(events, way):
    settings = {"strategy": way} if way == "rewoo" else {"protocol": way}
    seen = events(build_agent(ScriptedModel(SCRIPTS[way]), Shop().tools, **settings), "messages")
    assert "".join(m.text for m, _ in seen if m.type.lower().startswith("ai") and not m.tool_calls) == ANSWER


def test_events_come_from_inside_steps_and_match_the_trace(events):
    model = ScriptedModel([call("stock", sku="K7"), "40"])
    agent = build_agent(model, Shop().tools, plan=plan(Step(id="E1", goal="count"), answer="#E1"))
    seen = events(agent, ["custom", "values"])
    assert [event for mode, event in seen if mode == "custom" and event.kind != "token"] == seen[-1][1]["trace"]
    assert [event.path for mode, event in seen if mode == "custom" and event.kind == "call"] == [("E1",)]


def test_callbacks_tags_and_context_reach_every_nested_call(run):
    @dataclass
    class Context:
        user: str

    class Tracer(BaseCallbackHandler):
        def __init__(self):
            self.chains, self.calls = set(), []

        def on_chain_start(self, serialized, inputs, *, run_id, **kwargs):
            self.chains.add(run_id)

        def on_chat_model_start(self, serialized, given, *, parent_run_id, tags, **kwargs):
            self.calls.append(("mine" in tags, parent_run_id in self.chains))

        on_tool_start = on_chat_model_start

    @tool
    def injected(runtime: ToolRuntime[Context]) -> str:
        """Who is asking."""
        return runtime.context.user

    async def ambient() -> str:
        return get_runtime().context.user

    helper = build_agent(
        ScriptedModel([[call("injected"), call("ambient")], lambda m: m[-2].text + m[-1].text]),
        [injected, ambient],
        name="helper",
        description="Helps.",
    )
    agent = build_agent(
        ScriptedModel(), [helper], plan=plan(step("E1", "helper", task="who"), answer="#E1"), context_schema=Context
    )
    result = run(agent, "go", {"callbacks": [tracer := Tracer()], "tags": ["mine"]}, context=Context("ann"))
    assert (result["answer"], tracer.calls) == ("annann", [(True, True)] * 4)


def test_invoke_works_inside_a_running_loop_with_async_tools():
    async def slow() -> str:
        await asyncio.sleep(0)
        return "slept"

    async def cell():
        return build_agent(ScriptedModel([call("slow"), lambda messages: messages[-1].text]), [slow]).invoke("go")

    assert asyncio.run(cell())["answer"] == "slept"
