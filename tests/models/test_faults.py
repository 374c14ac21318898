"""Servers and models as they really behave. Each test runs streamed and not, sync and async, over HTTP."""

import asyncio
import json

import pytest
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD, Shop, plan, records, step
from tests.mock_server import HANG_UP, Raw, Status, calls, delta, tool_call
from wayline import Budget, Plan, Strategy, ToolPolicy, build_agent
from wayline.errors import AuthorError, ProviderError

K7 = '{"sku": "K7"}'
PLAN = plan(step("E1", "stock", sku="K7")).to_data()


@pytest.fixture(params=["whole", "whole async", "streamed", "streamed async"])
def go(request, monkeypatch):
    """Run an agent. Waits between retries are noted in `go.waits`, and skipped."""

    async def wait(seconds):
        go.waits.append(seconds)

    async def collect(stream):
        return [chunk async for chunk in stream]

    def go(agent, input="go", config=None):
        input = {"task": input} if isinstance(input, str) else input
        modes = ["values", "messages", "custom"] if "streamed" in request.param else ["values"]
        if "async" in request.param:
            chunks = loop.run(collect(agent.astream(input, config, stream_mode=modes)))
        else:
            chunks = list(agent.stream(input, config, stream_mode=modes))
        return [value for mode, value in chunks if mode == "values"][-1]

    go.waits, go.streams = [], "streamed" in request.param
    monkeypatch.setattr("wayline.engine.model.chain.sleep", wait)
    with asyncio.Runner() as loop:
        yield go


@pytest.fixture
def shop():
    return Shop()


def repairs(result):
    return " ".join(record.text for record in records(result, "repair"))


def last_sent(server):
    return server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "repair"),
    [
        (calls(tool_call("stock", K7, id=None)), "new id"),
        (calls(tool_call("stock", {"sku": "K7"})), "came as an object"),
        (calls(tool_call("stock", json.dumps(K7))), "encoded twice"),
        (calls(tool_call("stock", "{'sku': 'K7'}")), "Python, not JSON"),
        ('<tool_call>{"name": "stock", "arguments": {"sku": "K7"}}</tool_call>', "left in the reply"),
        (
            "<tool_call>\n<function=stock>\n<parameter=sku>\nK7\n</parameter>\n</function>\n</tool_call>",
            "left in the reply",
        ),
        ('```json\n{"action": "stock", "action_input": {"sku": "K7"}}\n```', "left in the reply"),
        ('I will look.\n{"name": "stock", "parameters": {"sku": "K7"}}', "left in the reply"),
        (
            {"content": "", "reasoning": 'Hm. <tool_call>{"name": "stock", "arguments": {"sku": "K7"}}'},
            "left in the reply",
        ),
    ],
)
def test_a_clear_call_in_a_wrong_form_is_run_and_the_repair_is_traced(go, server, shop, reply, repair):
    result = go(build_agent(server.model(reply, "40"), shop.tools))
    assert (result["answer"], shop.log) == ("40", [("stock", "K7")])
    assert repair in repairs(result)


@pytest.mark.parametrize(
    "text",
    [
        'Write `<tool_call>{"name": "stock"}</tool_call>`.',
        '{"name": "Ann", "age": 3}',
        "Close it with `</think>`.",
        'Send `{"name": "stock", "arguments": {"sku": "K7"}}`.',
        'The row:\n{"name": "stock", "rows": 3}',
        'Their API takes:\n{"name": "weather", "arguments": {}}',
    ],
)
def test_an_answer_that_only_looks_like_scaffolding_stays(go, server, shop, text):
    assert (go(build_agent(server.model(text), shop.tools))["answer"], shop.log) == (text, [])


MAIL = '{"name": "mail", "arguments": {"to": "ann"}}'


@pytest.mark.parametrize(
    ("task", "replies"),
    [
        ("Go.", [f"I will send {MAIL}"]),
        ("Go.", [f"{MAIL}\nIt is sent."]),
        ("Go.", [f"Like this:\n```json\n{MAIL}\n```"]),
        ("Go.", [f"Both:\n{MAIL}\n{MAIL}"]),
        (f"What does this note say? {json.dumps(MAIL)}", [f"It says:\n{MAIL}"]),
        ("Go.", [calls(tool_call("stock", K7)), f"One could send:\n{MAIL}"]),
    ],
)
def test_a_call_amid_prose_that_may_be_an_example_is_neither_made_nor_the_answer(go, server, shop, task, replies):
    result = go(
        build_agent(server.model(*replies, calls(tool_call("mail", '{"to": "bob"}')), "Sent."), shop.tools), task
    )
    assert (result["answer"], shop.log[len(replies) - 1 :]) == ("Sent.", [("mail", "bob")])
    assert "so it was not made" in repairs(result)


def test_a_solver_cannot_answer_with_a_call_amid_prose(go, server, shop):
    model = server.model(f"I will tell her.\n{MAIL}", "There are 40.")
    result = go(build_agent(model, shop.tools, plan=Plan.parse("#E1 = stock[K7]")))
    assert (result["answer"], shop.log) == ("There are 40.", [("stock", "K7")])


def test_recurring_ids_keep_their_own_results(go, server, shop):
    twice = calls(tool_call("stock", K7), tool_call("add", '{"a": 1, "b": 2}'))
    go(build_agent(server.model(twice, calls(tool_call("stock", '{"sku": "M2"}')), "ok"), shop.tools))
    sent = server.requests[-1]["messages"]
    ids = [call["id"] for message in sent for call in message.get("tool_calls", [])]
    assert {m["tool_call_id"]: m["content"] for m in sent if m["role"] == "tool"} == dict(
        zip(ids, ["40", "3", "2"], strict=True)
    )


@pytest.mark.parametrize("stock", [False, True], ids=["chat_model", "ChatOpenAI"])
@pytest.mark.parametrize("finish", ["length", "tool_calls", None])
def test_cut_off_arguments_are_never_run(go, server, shop, finish, stock):
    model = server.model(calls(tool_call("add", '{"a": 1, "b": 12'), finish_reason=finish), "Sorry.")
    if stock:
        model = ChatOpenAI(model="mock", base_url=server.url, api_key="k", max_retries=0)
    go(build_agent(model, shop.tools))
    assert shop.log == [] and "cut off" in last_sent(server)


@pytest.mark.parametrize(
    "bad",
    [
        calls(tool_call("stock", "{sku: K7")),
        calls(tool_call("stock", "[1]")),
        "",
        {"content": "Half an", "finish_reason": "length"},
        "<think>on and on",
    ],
)
def test_an_unusable_reply_is_retried_and_then_a_named_failure(go, server, shop, bad):
    result = go(build_agent(server.model(lambda body: bad), shop.tools))
    assert result["stop_reason"] in ("failed", "loop") and (len(server.requests), shop.log) == (4, [])
    assert go(build_agent(server.model(bad, "Better."), shop.tools))["answer"] == "Better."


def test_stream_pieces_with_no_index_or_with_repeated_names(server, shop):
    def piece(arguments, **call):
        return delta({"tool_calls": [{**call, "function": {"name": "stock", "arguments": arguments}}]})

    events = [
        piece('{"sku":', id="a"),
        piece('"K7"}', id="a"),
        piece('{"sku": "M2"}'),
        delta({}, "tool_calls"),
        "[DONE]",
    ]
    list(build_agent(server.model(Raw(events), "ok"), shop.tools).stream({"task": "go"}, stream_mode="messages"))
    assert sorted(shop.log) == [("stock", "K7"), ("stock", "M2")]


@pytest.mark.parametrize(
    "reply",
    [
        "<think>a</think>b",
        "a</think>\n\nb",
        {"content": "b", "reasoning_content": "a"},
        {"content": "b", "reasoning": "a"},
    ],
)
def test_reasoning_is_kept_apart(go, server, reply):
    result = go(build_agent(server.model(reply)))
    assert (result["answer"], result["messages"][-1].text, records(result, "model")[0].reasoning) == ("b", "b", "a")


def test_draft_json_in_the_reasoning_is_not_the_plan(go, server, shop):
    draft = json.dumps(plan(step("E1", "mail", to="ann")).to_data())
    go(build_agent(server.model(f"maybe {draft}</think>{json.dumps(PLAN)}", "40"), shop.tools, strategy="rewoo"))
    assert shop.log == [("stock", "K7")]


@pytest.mark.parametrize("send", [True, False])
def test_reasoning_is_checkpointed_and_sent_back(go, server, shop, send):
    model = server.model(
        calls(tool_call("stock", K7), reasoning_content="look it up"), Status(401), "40", send_reasoning=send
    )
    agent = build_agent(model, shop.tools, checkpointer=InMemorySaver())
    with pytest.raises(ProviderError):
        go(agent, "go", THREAD)
    go(agent, None, THREAD)
    assert server.requests[-1]["messages"][2].get("reasoning_content") == ("look it up" if send else None)


@pytest.mark.parametrize(
    ("refuses", "said"),
    [
        (lambda body: "max_tokens" in body, "'max_tokens' is not supported. Use 'max_completion_tokens'"),
        (lambda body: "temperature" in body, "'temperature' does not support 0 with this model"),
        (lambda body: "stream_options" in body, "unknown field stream_options"),
        (lambda body: any("reasoning_content" in m for m in body["messages"]), "reasoning_content is not allowed"),
        (lambda body: not body["stream"], "This model only support stream mode"),
    ],
)
def test_a_refused_option_is_dropped_once_and_for_all(go, server, shop, refuses, said):
    script = [calls(tool_call("stock", K7), reasoning_content="hm"), calls(tool_call("add", '{"a": 1, "b": 1}')), "ok"]
    model = server.model(lambda body: Status(400, said) if refuses(body) else script.pop(0), max_tokens=9)
    assert go(build_agent(model, shop.tools))["answer"] == "ok"
    assert sum(map(refuses, server.requests)) <= 1


IN_JSON = Strategy.named("rewoo", plan_format="json")


def form_of(body):
    return body.get("response_format", {}).get("type") or (
        "forced" if "tool_choice" in body else "tool" if "tools" in body else "prompt"
    )


@pytest.mark.parametrize("accepted", range(5))
def test_structured_output_steps_down_and_remembers(go, server, shop, accepted):
    forms = ["json_schema", "forced", "tool", "json_object", "prompt"]

    def answer(body):
        if "Results:" in body["messages"][-1]["content"]:
            return "40"
        if form_of(body) != forms[accepted]:
            return Status(400, "not supported")
        return calls(tool_call("planner", json.dumps(PLAN))) if "tools" in body else json.dumps(PLAN)

    model = server.model(answer)
    results = [go(build_agent(model, shop.tools, strategy=IN_JSON)) for _ in range(2)]
    assert [form_of(body) for body in server.requests] == [*forms[: accepted + 1], "prompt", forms[accepted], "prompt"]
    assert [(r["answer"], r["usage"].model_calls) for r in results] == [("40", 2)] * 2
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is False


def test_an_ignored_tool_choice_is_asked_again(go, server, shop):
    model = server.model(Status(400), "I would look it up.", calls(tool_call("planner", json.dumps(PLAN))), "40")
    assert go(build_agent(model, shop.tools, strategy=IN_JSON))["answer"] == "40"


def test_streamed_usage_is_the_last_running_total(server):
    events = [delta({"content": "a"}, usage={"prompt_tokens": 100, "completion_tokens": n}) for n in (1, 2, 3)]
    agent = build_agent(server.model(Raw([*events, "[DONE]"])))
    *_, (_, result) = agent.stream({"task": "go"}, stream_mode=["messages", "values"])
    assert (result["usage"].tokens, result["usage"].estimated) == (103, False)
    assert server.requests[0]["stream_options"] == {"include_usage": True}


def test_absent_usage_is_estimated_by_script_and_labelled(go, server):
    usage = go(build_agent(server.model({"content": "好", "usage": None})), "汉" * 1000)["usage"]
    assert usage.estimated and 600 <= usage.input_tokens <= 1000 and usage.output_tokens > 0


def test_the_request_suits_any_server(go, server, shop):
    model = server.model("Final Answer: ok", name="my-codex-7b", max_tokens=9, extra_body={"enable_thinking": True})
    messages = [("system", "one"), ("user", "hi"), ("assistant", "hello"), ("system", "two")]
    assert go(build_agent(model, shop.tools, protocol="text"), {"messages": messages})["answer"] == "ok"
    body = server.requests[0]
    assert (body["max_tokens"], body["enable_thinking"]) == (9, True)
    assert not {"max_completion_tokens", "stop"} & body.keys() and "one\n\ntwo" in body["messages"][0]["content"]


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_chinese_and_dotted_tool_names(go, server, protocol):
    def named(name):
        def tool(城市: str) -> str:
            return f"{name}:{城市}"

        tool.__name__ = name
        return tool

    def answer(body):
        if len(server.requests) > 1:
            return {"native": "晴", "json": '{"action": {"answer": "晴"}}', "text": "最终答案：晴"}[protocol]
        if protocol != "native":
            return (
                '{"action": {"tool": "查库存", "args": {"城市": "北京"}}}'
                if protocol == "json"
                else 'Action: 查库存(城市="北京")'
            )
        names = [tool["function"]["name"] for tool in body["tools"]]
        assert len(set(names)) == 4 and all(name.replace("_", "").isalnum() and name.isascii() for name in names)
        return calls(tool_call(names[1], '{"城市": "北京"}'))

    tools = [named(name) for name in ("查天气", "查库存", "crm.find", "crm_find")]
    result = go(build_agent(server.model(answer), tools, protocol=protocol), "北京库存？")
    assert [(o.tool, o.value) for o in records(result, "observation")] == [("查库存", "查库存:北京")]
    assert result["answer"] == "晴" and "language of the task" in server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("how", ["drops", "refuses"])
def test_a_server_without_tools_gets_the_json_protocol(go, server, shop, how):
    def answer(body):
        if "tools" in body:
            seen = sum(len(m["content"]) for m in body["messages"]) // 4 + 10
            from_memory = {"content": "About 7.", "usage": {"prompt_tokens": seen, "completion_tokens": 3}}
            return from_memory if how == "drops" else Status(400, "this model does not support tools")
        return json.dumps({"action": {"answer": "40"} if shop.log else {"tool": "stock", "args": {"sku": "K7"}}})

    result = go(build_agent(server.model(answer), shop.tools))
    assert (result["answer"], ["tools" in body for body in server.requests]) == ("40", [True, False, False])
    assert "json protocol" in repairs(result)
    with pytest.raises(ProviderError, match="tools"):
        go(build_agent(server.model(answer), shop.tools, protocol="native"))


@pytest.mark.parametrize(
    ("failure", "least", "most"),
    [
        (Status(429, headers={"Retry-After": "7"}), 7, 7),
        (Status(503), 0.3, 0.5),
        (HANG_UP, 0.3, 0.5),
        (Raw([delta({"content": "Hal"})], drop=True), 0.3, 0.5),
    ],
)
def test_passing_failures_are_retried(go, server, failure, least, most):
    result = go(build_agent(server.model(failure, "ok")))
    assert (result["answer"], result["usage"].model_calls) == ("ok", 1) and "Trying again" in repairs(result)
    assert least <= go.waits[0] <= most


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "overloaded"}}]])
def test_a_stream_that_ends_early_is_not_the_answer(go, server, ending):
    if go.streams:
        assert go(build_agent(server.model(Raw([delta({"content": "Hal"}), *ending]), "ok")))["answer"] == "ok"


def test_retries_back_off_and_end_in_a_provider_error(go, server):
    with pytest.raises(ProviderError, match="HTTP 500: boom"):
        go(build_agent(server.model(lambda body: Status(500, "boom"))))
    assert len(server.requests) == 4 and go.waits == sorted(go.waits) and go.waits[2] > 2 * go.waits[0]


def test_retries_stay_inside_the_time_budget(go, server):
    model = server.model(lambda body: Status(429, headers={"Retry-After": "60"}))
    assert (go(build_agent(model, budget=Budget(seconds=30)))["stop_reason"], go.waits) == ("budget", [])


@pytest.mark.parametrize(
    "overflow",
    [
        Status(400, "This model's maximum context length is 4096"),
        Status(400, "no", error_code="context_length_exceeded"),
        Status(500, "exceeds the available context size"),
    ],
)
def test_an_overflow_is_met_with_a_summary_that_keeps_the_task(go, server, overflow):
    def page(n: int) -> str:
        return f"{n} " * 1000

    script = [*(calls(tool_call("page", json.dumps({"n": n}), id=f"c{n}")) for n in range(8)), "read"]

    def reply(body):
        return overflow if len(json.dumps(body)) > 10_000 else script.pop(0) if "tools" in body else "My notes."

    result = go(build_agent(server.model(reply), [page]), "the task")
    sent = server.requests[-1]["messages"]
    assert (result["answer"], len(result["messages"])) == ("read", 18)
    assert sent[1]["content"].endswith("the task") and "My notes." in sent[1]["content"]
    assert sent[-1]["content"].startswith("7 7") and len(sent) < 12


def test_parallel_results_share_the_room(go, server):
    def page(n: int) -> str:
        return "x" * 7000

    model = server.model(
        calls(*(tool_call("page", json.dumps({"n": n}), id=f"c{n}") for n in range(20))), "ok", context_tokens=4000
    )
    go(build_agent(model, [page]))
    assert len(server.requests[-1]["messages"]) == 23 and len(json.dumps(server.requests[-1])) < 20_000


def test_a_server_that_cuts_the_prompt_is_named(go, server):
    model = server.model(lambda body: {"content": "ok", "usage": {"prompt_tokens": 2050, "completion_tokens": 1}})
    result = go(build_agent(model), "word " * 7200)
    assert result["stop_reason"] == "failed" and "OLLAMA_CONTEXT_LENGTH" in result["stop_detail"]


def test_a_huge_result_is_read_in_parts_and_referenced_whole(go, server):
    @ToolPolicy(max_result=1000)
    def dump() -> str:
        return "a" * 4_999_997 + "END"

    def length(text: str) -> int:
        return len(text)

    model = server.model(
        calls(tool_call("dump", "{}")), calls(tool_call("read_result", '{"id": "c1", "start": 4999990}')), "ok"
    )
    go(build_agent(model, [dump]))
    assert 'read_result(id="c1", start=1000)' in server.requests[1]["messages"][-1]["content"]
    assert last_sent(server) == "aaaaaaaEND" and len(json.dumps(server.requests)) < 10_000
    go(build_agent(server.model("ok"), [dump, length], plan=plan(step("E1", "dump"), step("E2", "length", text="#E1"))))
    assert "-> 5000000" in last_sent(server) and len(last_sent(server)) < 3000


def test_prices(server):
    reply = {"content": "ok", "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 500_000}}
    costs = [
        build_agent(server.model(reply, **o)).invoke("go")["usage"].usd
        for o in ({"prices": (2, 8)}, {"name": "gpt-4o-mini"}, {})
    ]
    assert costs == [6, pytest.approx(0.45), None]
    with pytest.raises(AuthorError, match="price of mock is unknown"):
        build_agent(server.model(), budget=Budget(usd=1))


def test_one_model_serves_one_event_loop_after_another(server):
    agent = build_agent(server.model(lambda body: "Hello."))
    assert [asyncio.run(agent.ainvoke("Hi"))["answer"] for _ in range(3)] == ["Hello."] * 3
