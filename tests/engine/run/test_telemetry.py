"""Spans, through OpenTelemetry's real SDK."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.kit import THREAD, Shop, plan, step
from tests.view.scenes import claims
from wayline import build_agent
from wayline.testing import ScriptedModel, call


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # set_tracer_provider works once for a process
    return exporter.get_finished_spans


def family(spans):
    names = {span.context.span_id: span.name for span in spans}
    return sorted((names[span.parent.span_id] if span.parent else "", span.name) for span in spans)


@pytest.mark.parametrize("is_async", [False, True])
def test_spans_nest_through_plans_subagents_and_other_libraries(spans, is_async):
    def fetch() -> str:
        with trace.get_tracer("other").start_as_current_span("GET"):
            return "page"

    helper = build_agent(ScriptedModel([call("fetch"), "Read."]), [fetch], name="reader", description="Reads.")
    fixed = plan(step("E1", "reader", task="Read it."), step("E2", "stock", sku="K7"), answer="#E1")
    agent = build_agent(ScriptedModel(), [helper, *Shop().tools], plan=fixed, name="desk")
    with trace.get_tracer("other").start_as_current_span("request"):
        asyncio.run(agent.ainvoke({"inputs": {}})) if is_async else agent.invoke({"inputs": {}})
    assert family(spans()) == [
        ("", "request"),
        ("execute_tool fetch", "GET"),
        ("execute_tool reader", "invoke_agent reader"),
        ("invoke_agent desk", "execute_tool reader"),
        ("invoke_agent desk", "execute_tool stock"),
        ("invoke_agent reader", "chat ScriptedModel"),
        ("invoke_agent reader", "chat ScriptedModel"),
        ("invoke_agent reader", "execute_tool fetch"),
        ("request", "invoke_agent desk"),
    ]


def test_attributes_follow_the_conventions_and_hold_no_content_unless_asked(spans, monkeypatch):
    counts = {"input_tokens": 11, "output_tokens": 2, "total_tokens": 13}
    script = [
        call("stock", sku="secret"),
        AIMessage("None.", usage_metadata=counts, response_metadata={"finish_reason": "stop"}),
    ]
    build_agent(ScriptedModel(script), Shop().tools, checkpointer=InMemorySaver()).invoke("How many secret?", THREAD)
    _, tool, chat, agent = spans()
    assert (chat.kind.name, chat.attributes["gen_ai.operation.name"]) == ("CLIENT", "chat")
    assert (chat.attributes["gen_ai.usage.input_tokens"], chat.attributes["gen_ai.response.finish_reasons"]) == (
        11,
        ("stop",),
    )
    assert (tool.status.status_code.name, tool.attributes["error.type"]) == ("ERROR", "KeyError")
    assert (agent.attributes["gen_ai.conversation.id"], agent.attributes["wayline.stop_reason"]) == ("t", "done")
    assert "secret" not in "".join(span.to_json() for span in spans())

    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    build_agent(ScriptedModel(script), Shop().tools).invoke("How many secret?")
    sent = json.loads(spans()[-2].attributes["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in sent] == ["text", "text", "tool_call", "tool_call_response"]


def test_a_pause_is_no_error_a_failure_is_and_a_setting_turns_spans_off(spans, monkeypatch):
    agent = build_agent(
        ScriptedModel([call("mail", to="a")]), Shop().tools, approve=["mail"], checkpointer=InMemorySaver()
    )
    agent.invoke("Mail.", THREAD)
    assert [span.status.status_code.name for span in spans()] == ["UNSET", "UNSET"]
    with pytest.raises(ValueError, match="negative"):
        claims().invoke({"claim": "C", "amount": -1})
    assert ("invoke_workflow workflow", "invoke_agent agent") in family(spans())
    assert spans()[-1].attributes["error.type"] == "ValueError"
    monkeypatch.setenv("WAYLINE_OTEL", "0")
    before = len(spans())
    claims().invoke({"claim": "C", "amount": 1})
    assert len(spans()) == before
