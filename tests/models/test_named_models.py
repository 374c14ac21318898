"""Models named as in LangChain, through each provider's real client, against a server on loopback."""

import json
import sys
import traceback

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.kit import THREAD, Shop
from tests.mock_server import Handler, Status, calls, tool_call
from wayline import build_agent, chat_model
from wayline.engine.model.profile import name_of, profile_of
from wayline.engine.model.usage import price
from wayline.errors import AuthorError, ProviderError
from wayline.models.endpoint import Endpoint
from wayline.testing import ScriptedModel

KEY = "sk-test-secret"
MARK = {"type": "ephemeral"}
CLAUDE, GEMINI = "anthropic:claude-sonnet-5-5", "google_genai:gemini-3.8-flash"
GPT, OLLAMA = "openai:gpt-6-luna", "ollama:qwen3:8b"
VERDICT = '{"feedback": "", "score": 9, "passed": true}'


class Native(Handler):
    """Answers any path. Text becomes a reply in that API's form, and a dict is sent as it is."""

    def do_POST(self):
        reply = self.server.next_reply(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        if isinstance(reply, Status):
            error = {"message": reply.message, "code": reply.code, "status": "FAILED"}
            body = {"error": reply.message if self.path == "/api/chat" else error}
            return self.send(reply.code, reply.body or json.dumps(body), reply.headers)
        write = {"/v1/messages": claude, "/v1/responses": gpt, "/api/chat": ollama}.get(self.path, gemini)
        return self.send(200, json.dumps(write(reply) if isinstance(reply, str) else reply))


def claude(said, **usage):
    content = [{"type": "text", "text": said}] if isinstance(said, str) else [said]
    about = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
    return {**about, "content": content, "usage": {"input_tokens": 900, "output_tokens": 5, **usage}}


def gpt(*said, **more):
    content = [{"type": "output_text", "text": said[0], "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    output = [message] if isinstance(said[0], str) else said
    return {"id": "resp_1", "object": "response", "model": "gpt", "status": "completed", "output": output, **more}


def gemini(said, **usage):
    candidate = {"content": {"role": "model", "parts": [{"text": said}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


def ollama(said):
    return {"model": "qwen", "message": {"role": "assistant", "content": said}, "done": True, "done_reason": "stop"}


@pytest.fixture
def named(server):
    server.RequestHandlerClass = Native

    def named(name, *script, **options):
        server.script = list(script)
        if name == GPT:
            return chat_model(name, base_url=server.url, api_key=KEY, use_responses_api=True, **options)
        return chat_model(name, base_url=server.url.removesuffix("/v1"), api_key=KEY, **options)

    return named


@pytest.fixture
def waits(monkeypatch):
    async def sleep(seconds):
        waited.append(seconds)

    waited = []
    monkeypatch.setattr("wayline.engine.model.chain.sleep", sleep)
    return waited


def marks(body):
    return json.dumps(body).count('"cache_control"')


class Count(BaseModel):
    units: int


class Tally(BaseModel):
    units: dict[str, int]


def test_an_agent_takes_names_and_a_judge_stays_a_rubric(named, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    server.script = ["Hi.", VERDICT]
    agent = build_agent(model=CLAUDE, judge="openai:is polite", models={"judge": "claude-haiku-4-5"})
    assert agent.invoke("go")["passed"]
    assert [body["model"] for body in server.requests] == ["claude-sonnet-5-5", "claude-haiku-4-5"]
    assert "Rubric: openai:is polite" in json.dumps(server.requests[1])


@pytest.mark.parametrize("name", ["qwen3:8b", "mistral:7b", "deepseek:7b-chat", "meta:latest", "claude-haiku-4-5"])
def test_an_endpoints_own_names_are_sent_as_they_are(server, name):
    server.model("Hi.", name=name).invoke("go")
    assert server.requests[0]["model"] == name


@pytest.mark.parametrize(
    ("variables", "kind"),
    [
        (["ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "ChatAnthropic"),
        (["GOOGLE_API_KEY"], "ChatGoogleGenerativeAI"),
        (["GEMINI_API_KEY"], "ChatGoogleGenerativeAI"),
        (["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "ChatOpenAI"),
    ],
)
def test_the_key_that_is_set_chooses_a_model_with_a_price(monkeypatch, variables, kind):
    for variable in variables:
        monkeypatch.setenv(variable, KEY)
    assert type(model := chat_model()).__name__ == kind and price(model, 1000, 1000) > 0


def test_a_missing_key_or_package_is_named(monkeypatch):
    for name, variable in {CLAUDE: "ANTHROPIC_API_KEY", GEMINI: "GOOGLE_API_KEY", GPT: "OPENAI_API_KEY"}.items():
        with pytest.raises(AuthorError, match=variable):
            build_agent(name)
    for module, name, command in [
        ("ollama", OLLAMA, r"wayline\[ollama\]"),
        ("groq", "groq:m", "install langchain-groq"),
    ]:
        monkeypatch.setitem(sys.modules, f"langchain_{module}", None)
        with pytest.raises(AuthorError, match=command):
            chat_model(name)


def test_a_bad_option_does_not_show_the_key():
    with pytest.raises(AuthorError, match="temperature") as caught:
        chat_model(GEMINI, api_key=KEY, temperature=9)
    assert KEY[-6:] not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", [CLAUDE, GEMINI, GPT, OLLAMA])
def test_the_usual_options_work_and_only_the_agent_retries(run, named, server, waits, name):
    options = {"max_retries": 2, "prices": (1e6, 0), "context_tokens": 9000, "send_reasoning": False, "grammar": True}
    model = named(name, *[Status(503, "busy")] * 3, "Hi.", **options)
    with pytest.raises(ProviderError, match=r"HTTP 503: busy\."):
        run(build_agent(model), "go")
    assert len(server.requests) == 3 and profile_of(model).context_tokens == 9000
    usage = build_agent(model).invoke("go")["usage"]
    assert usage.usd == usage.input_tokens > 0
    assert ("temperature" in json.dumps(server.requests[-1])) == (name == OLLAMA)


def test_ollama_is_given_the_usual_options_under_its_own_names(named, server):
    named(OLLAMA, "Hi.", context_tokens=9000, max_tokens=70, temperature=0.5).invoke("go")
    assert server.requests[0]["options"] == {"num_ctx": 9000, "num_predict": 70, "temperature": 0.5}


def test_openai_gets_responses_unless_the_options_say_otherwise():
    model = chat_model(api_key=KEY, native_tools=False, max_tokens=5)
    assert (type(model), model.use_responses_api, model.reasoning_effort) == (ChatOpenAI, True, None)
    assert profile_of(model).native_tools is False and profile_of(model).context_tokens > 100_000
    assert chat_model("gpt-4.1", api_key=KEY, base_url="https://api.openai.com/v1").use_responses_api
    assert chat_model("gpt-4.1", api_key=KEY).temperature == 0
    assert {type(chat_model(api_key=KEY, **o)) for o in ({"use_responses_api": False}, {"seed": 1})} == {Endpoint}


def test_reasoning_that_is_not_stored_goes_back(named, server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    made = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "stock", "arguments": '{"sku": "K7"}'}
    assert build_agent(named(GPT, gpt(thought, made), "40", store=False), Shop().tools).invoke("go")["answer"] == "40"
    assert server.requests[0]["include"] == ["reasoning.encrypted_content"]
    assert thought in server.requests[1]["input"]


@pytest.mark.parametrize(
    ("name", "find"),
    [
        (CLAUDE, lambda body: body["output_config"]["format"]["schema"]),
        (GEMINI, lambda body: body["generationConfig"]["responseJsonSchema"]),
        (GPT, lambda body: body["text"]["format"]["schema"]),
        (OLLAMA, lambda body: body["format"]),
    ],
)
def test_json_is_asked_for_by_each_apis_own_schema(named, server, name, find):
    turn = '{"thought": "", "action": {"answer": "Forty."}}'
    model = named(name, turn, '{"units": 40}', VERDICT)
    result = build_agent(model, Shop().tools, protocol="json", output=Count, judge="Right.").invoke("go")
    assert (result["output"], result["passed"]) == (Count(units=40), True)
    action, output, verdict = (find(body)["properties"] for body in server.requests)
    units = output["value"]["anyOf"][0]["properties"]["units"]
    assert len(action["action"]["anyOf"]) > 2 and units["type"] == verdict["score"]["type"] == "integer"


@pytest.mark.parametrize("name", [CLAUDE, GEMINI])
def test_a_free_form_object_is_not_decoded_as_an_empty_one(named, server, name):
    model = named(name, "Forty.", '{"units": {"K7": 40}}')
    assert build_agent(model, output=Tally).invoke("go")["output"].units == {"K7": 40}
    assert not any(word in json.dumps(server.requests[1]) for word in ("output_config", "tool_choice", "JsonSchema"))


def test_one_refused_schema_is_not_held_against_another(server):
    model = server.model("Forty.", Status(400, "Invalid schema"), '{"units": {}}', "Forty.", '{"units": 40}')
    for output in (Tally, Count):
        build_agent(model, output=output).invoke("go")
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize("given", [{"temperature": 0}, {"temperature": 0.3}, {"extra_body": {"temperature": 0.3}}])
def test_a_temperature_that_was_given_is_never_dropped(server, given):
    with pytest.raises(ProviderError, match="temperature is not supported"):
        build_agent(server.model(Status(400, "temperature is not supported"), **given)).invoke("go")
    assert [body["temperature"] for body in server.requests] == [given.get("temperature", 0.3)]


def test_a_refusal_with_another_cause_teaches_nothing(server):
    model = server.model(*[Status(400, "Invalid schema for function 'temperature'")] * 2, "Hi.")
    with pytest.raises(ProviderError):
        build_agent(model).invoke("go")
    model.invoke("go")
    assert server.requests[-1]["temperature"] == 0


def test_one_stale_signature_does_not_cost_other_threads_their_reasoning(server):
    model = server.model(Status(400, "Invalid signature in reasoning_content"), "One.", "Two.")
    for _ in range(2):
        model.invoke(["go", AIMessage("Hm.", additional_kwargs={"reasoning_content": "hm"}), "go on"])
    assert ["reasoning_content" in body["messages"][1] for body in server.requests] == [True, False, True]


def test_a_claude_that_the_user_built_caches_its_conversation(named, server):
    server.script = [claude({"type": "tool_use", "id": "c1", "name": "stock", "input": {"sku": "K7"}}), "40"]
    model = ChatAnthropic(model="claude-sonnet-5-5", api_key=KEY, base_url=server.url.removesuffix("/v1"))
    result = build_agent(model, Shop().tools, instructions="Be brief.", checkpointer=InMemorySaver()).invoke(
        "go", THREAD
    )
    first, second = server.requests
    assert first["cache_control"] == second["cache_control"] == second["system"][-1]["cache_control"] == MARK
    assert second["messages"][:1] == first["messages"] and "cache_control" not in str(result["messages"])


def test_the_planners_prefix_is_marked_where_the_task_begins(named, server):
    agent = build_agent(named(CLAUDE), Shop().tools, strategy="rewoo")
    for task in ("How many K7?", "Count the K7."):
        server.script = ['answer = stock("K7")', "40"]
        agent.invoke(task)
    plans = [body for body in server.requests if "Tools:" in json.dumps(body["messages"])]
    (tools, task), (same, other) = (body["messages"][0]["content"] for body in plans)
    assert tools == same and "stock" in tools["text"] and tools["cache_control"] == MARK
    assert "How many" in task["text"] and "Count the" in other["text"] and marks(plans[0]) == 2


def test_the_users_own_cache_control_stands_alone(named, server):
    hour = {**MARK, "ttl": "1h"}
    marked = HumanMessage([{"type": "text", "text": "go", "cache_control": hour}])
    build_agent(named(CLAUDE, "Hi.", model_kwargs={"cache_control": hour}), Shop().tools).invoke("go")
    build_agent(named(CLAUDE, "Hi."), Shop().tools).invoke({"messages": [marked]})
    build_agent(named(CLAUDE, "Hi.", model_kwargs={"cache_control": None}), Shop().tools).invoke("go")
    assert list(map(marks, server.requests)) == [1, 1, 0] and server.requests[0]["cache_control"] == hour


@pytest.mark.parametrize(("name", "count"), [("anthropic/claude-sonnet-5.5", 2), ("openai/gpt-6-luna", 0)])
def test_claude_is_cached_through_openrouter(server, name, count):
    model = server.model(calls(tool_call("stock", '{"sku": "K7"}')), "40", name=name, extra_body={"top_k": 1})
    model.openai_api_base = "https://openrouter.ai/api/v1"  # its client is made already, and stays on loopback
    build_agent(model, Shop().tools, instructions="Be brief.").invoke("go")
    assert [(marks(body), body["top_k"]) for body in server.requests] == [(count, 1)] * 2


@pytest.mark.parametrize(
    ("usage", "times"),
    [
        ({"cache_creation_input_tokens": 1000}, 1.25),
        ({"cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 0}}, 1.25),
        ({"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 1000}}, 2),
        ({"cache_read_input_tokens": 1000}, 0.1),
    ],
)
def test_the_cache_is_priced(named, usage, times):
    model = named("anthropic:claude-haiku-4-5", claude("Hi.", input_tokens=0, output_tokens=0, **usage))
    assert build_agent(model).invoke("go")["usage"].usd == pytest.approx(times * price(model, 1000, 0))


def test_thinking_is_priced_as_output(named):
    model = named(GEMINI, gemini("Hi.", promptTokenCount=9, candidatesTokenCount=2, thoughtsTokenCount=500))
    assert build_agent(model).invoke("go")["usage"].usd == price(model, 9, 502) > 0
    said = AIMessage("Hi.", usage_metadata={"input_tokens": 9, "output_tokens": 2, "total_tokens": 511})
    assert build_agent(ScriptedModel([said])).invoke("go")["usage"].output_tokens == 502


@pytest.mark.parametrize(
    ("name", "url", "is_priced"),
    [
        ("ollama:deepseek-r1:8b", None, False),
        ("deepseek-r1:8b", "https://gpu.example.com/v1", False),
        ("deepseek-reasoner", "http://192.168.1.4:8000/v1", False),
        ("deepseek-reasoner", "http://vllm:8000/v1", False),
        ("deepseek-reasoner", "https://api.deepseek.com/v1", True),
        ("gpt-6-luna", "http://localhost:4000/v1", True),
    ],
)
def test_a_local_model_gets_no_hosted_price(name, url, is_priced):
    assert (price(chat_model(name, base_url=url), 1000, 1000) is not None) == is_priced


@pytest.mark.parametrize(
    ("name", "status", "variable"),
    [
        (CLAUDE, 401, "ANTHROPIC_API_KEY"),
        (GEMINI, 400, "GOOGLE_API_KEY"),
        (GPT, 401, "OPENAI_API_KEY"),
        (OLLAMA, 401, "OLLAMA_API_KEY"),
    ],
)
def test_a_bad_key_is_reported_at_once_and_never_shown(run, named, server, name, status, variable):
    model = named(name, Status(status, f"API key not valid: {KEY}"))
    with pytest.raises(ProviderError, match=rf"HTTP {status}: API key not valid: \*\*\*\. .*{variable}") as caught:
        run(build_agent(model, Shop().tools), "go")
    assert KEY not in "".join(traceback.format_exception(caught.value)) and len(server.requests) == 1
    assert name_of(model) in str(caught.value)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (CLAUDE, "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000"),
        (GEMINI, "The input token count (9000) exceeds the maximum number of tokens allowed (8000)."),
        (GPT, "Your input exceeds the context window of this model."),
        (OLLAMA, "the input length exceeds the context length"),
    ],
)
def test_an_overflow_is_sent_again_shorter(named, server, name, said):
    messages = [("user", "word " * 3000), ("ai", "Noted."), ("user", "And now?")]
    assert build_agent(named(name, Status(400, said), "Read.")).invoke({"messages": messages})["answer"] == "Read."
    assert len(json.dumps(server.requests[1])) < len(json.dumps(server.requests[0]))


def test_geminis_quota_is_waited_out_for_as_long_as_it_asks(named, waits):
    error = {"code": 429, "message": "Token limit per minute", "details": [{"retryDelay": "7s"}]}
    model = named(GEMINI, Status(429, body=json.dumps({"error": error})), "Hi.")
    assert (build_agent(model).invoke("go")["answer"], waits) == ("Hi.", [7])


def test_a_failure_that_comes_with_status_200_is_the_providers(named, waits):
    def failed(code):
        return gpt("", status="failed", error={"code": code, "message": "the real cause"})

    with pytest.raises(ProviderError, match="the real cause"):
        build_agent(named(GPT, failed("server_error"), failed("invalid_prompt"))).invoke("go")
    with pytest.raises(ProviderError, match="out of memory"):
        build_agent(named(OLLAMA, {"error": "out of memory"})).invoke("go")
    assert len(waits) == 1


def test_an_ollama_model_without_tools_is_switched_to_json(named):
    model = named(OLLAMA, Status(400, "qwen3:8b does not support tools"), '{"action": {"answer": "Hi."}}')
    assert build_agent(model, Shop().tools).invoke("go")["answer"] == "Hi."
