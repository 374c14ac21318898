"""The strict servers do refuse what their providers refuse. Otherwise passing them would show nothing."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.models.strict.claude import Claude
from tests.models.strict.providers import PROVIDERS, serving
from wayline.engine.model.prompts import Prompts

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOL = {"name": "look_up", "description": "Look a thing up.", "parameters": SCHEMA}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("fault", ["an unsigned call", "a call with no result"])
def test_a_broken_history_is_refused_and_recorded(provider, fault):
    with serving(provider) as (server, model):
        model, start = model.bind_tools([TOOL]), [SystemMessage(Prompts.react), HumanMessage("Find lamp.")]
        reply = model.invoke(start)
        result = ToolMessage("lamp is 34", tool_call_id=reply.tool_calls[0]["id"])
        assert model.invoke([*start, reply, result]).text == "lamp is 34."

        if fault == "a call with no result":
            broken = [*start, reply, HumanMessage("Go on.")]
        elif "claude" in provider:  # which takes a call with no thinking, but no thinking after a change
            broken = [start[0], HumanMessage("Please. Find lamp."), reply, result]
        elif provider == "openai":
            broken = [*start, reply.model_copy(update={"content": reply.content[1:]}), result]
        else:
            broken = [*start, AIMessage("", tool_calls=reply.tool_calls), result]
        with pytest.raises(Exception, match="400"):
            model.invoke(broken)
        assert "Traceback" not in server.violations.pop()


def claude_request(messages, **changes):
    tools = [{"name": "look_up", "input_schema": SCHEMA}]
    return {"model": "m", "max_tokens": 9, "system": Prompts.react, "tools": tools, "messages": messages, **changes}


def go_on(server, messages):
    reply = server.respond("", claude_request(messages))[1]
    call = reply["content"][-1]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"{call['input']['name']} is 1"}
    return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]


def without_thinking(messages, places):
    return [{**m, "content": m["content"][1:]} if i in places else m for i, m in enumerate(messages)]


@pytest.mark.parametrize(
    ("dropped", "changes", "status"),
    [
        ([1], {}, 200),
        ([5], {}, 200),
        ([3], {}, 400),
        ([], {"tool_choice": {"type": "none"}}, 200),
        ([], {"tools": []}, 400),
        ([], {"system": f"{Prompts.react} Be brief."}, 400),
        ([1, 3, 5], {"tools": [], "system": f"{Prompts.react} Be brief."}, 200),
    ],
)
def test_claude_binds_thinking_to_what_came_before(dropped, changes, status):
    server, messages = Claude(), [{"role": "user", "content": "Find a, then b, then c."}]
    for _ in range(3):
        messages += go_on(server, messages)
    assert server.respond("", claude_request(without_thinking(messages, dropped), **changes))[0] == status


def test_claude_refuses_thinking_that_is_put_back():
    server, messages = Claude(), [{"role": "user", "content": "Find a, then b."}]
    messages += go_on(server, messages)
    messages += go_on(server, without_thinking(messages, [1]))
    assert server.respond("", claude_request(without_thinking(messages, [1])))[0] == 200
    assert server.respond("", claude_request(messages))[0] == 400
