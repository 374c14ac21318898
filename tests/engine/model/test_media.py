import base64
import json
import random
import re
import sqlite3

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from tests.kit import THREAD, plan, records, said, step
from tests.mock_server import Status, calls, tool_call
from wayline import Plan, Step, WaylineError, build_agent
from wayline.errors import ProviderError
from wayline.testing import ScriptedModel, call
from wayline.view import draw


def png(seed, size=3000):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size)).decode()


def block(data):
    return {"type": "image", "base64": data, "mime_type": "image/png"}


PHOTO, SHOT = png(1), png(2)
STRATEGIES = ["react", "act", "plan_execute", "rewoo", "hybrid", "hierarchical", "auto", "direct", "cot", "plan_solve"]
WITH_TOOLS = STRATEGIES[:7]


def asking(*blocks, text="What is this?"):
    return {"messages": [HumanMessage([{"type": "text", "text": text}, *blocks])]}


def seen(messages):
    """The data that a request shows as images or files. None of it may be in the text."""
    assert "iVBORw0KGg" not in said(messages)
    return [part["base64"] for message in messages for part in message.content_blocks if "base64" in part]


def name_in(messages):
    return re.findall(r"stored:\w+:\w+", said(messages))[-1]


def screenshot() -> dict:
    """Take a screenshot."""
    return block(SHOT)


class Player(ScriptedModel):
    """Plays any role of any strategy: takes a screenshot once, and has it read."""

    by_role: list

    def __init__(self, **options):
        super().__init__(lambda messages: None, by_role=[], **options)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        role = run_manager.metadata["wayline_role"]
        self.by_role.append((role, messages))
        self.script = lambda _: self._line(role, messages)
        return super()._generate(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages, stop, run_manager)

    def _line(self, role, messages):
        rules = messages[0].text
        if role == "router":
            return {"reason": "several steps", "route": "hybrid"}
        if role == "judge":
            return {"feedback": "", "score": 10, "passed": True}
        if role == "planner" and "python" in rules.lower():
            return '```python\nshot = screenshot()\ntext = llm(f"Read {shot}")\n```'
        if role == "planner":
            return {"steps": [{"id": "E1", "goal": "Read the screen."}]}
        if '"animal"' in rules:
            return {"animal": "cat"}
        if (
            role == "executor"
            and not messages[-1].text.startswith("Read {")
            and "tool" not in [m.type for m in messages]
        ):
            return call("screenshot")
        return "Final Answer: a cat" if "Final Answer" in rules else "a cat"


class Seen(BaseModel):
    animal: str


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_users_image_reaches_every_model_call_once(strategy, run):
    model = Player()
    agent = build_agent(model, [screenshot], strategy=strategy, judge="It is right.", output=Seen)
    given = asking(block(PHOTO))
    result = run(agent, given)
    assert result["output"] == Seen(animal="cat") and result["passed"]
    assert [role for role, messages in model.by_role if seen(messages).count(PHOTO) != 1] == []
    assert result["messages"][0].content == given["messages"][0].content
    assert PHOTO not in repr(result["trace"]) and result["usage"].input_tokens < 8000


@pytest.mark.parametrize("strategy", WITH_TOOLS)
def test_a_tools_image_reaches_the_model_that_reads_it_as_an_image(strategy, run):
    model = Player()
    result = run(build_agent(model, [screenshot], strategy=strategy), "What is on the screen?")
    assert result["answer"] == "a cat"
    assert seen([messages for role, messages in model.by_role if role == "executor"][-1]) == [SHOT]
    assert list(result["attachments"].values()) == [block(SHOT)]
    assert SHOT[:40] not in repr(result["trace"]) + draw(result).svg


@pytest.mark.parametrize("source", ["user", "tool"])
@pytest.mark.parametrize("strategy", WITH_TOOLS)
def test_an_image_is_stored_once_over_two_turns(strategy, source, tmp_path):
    large = png(3, 750_000)

    def screenshot() -> dict:
        """Take a screenshot."""
        return block(large if source == "tool" else SHOT)

    for _ in range(2):
        with SqliteSaver.from_conn_string(str(tmp_path / "t.db")) as saver:
            model = Player()
            agent = build_agent(model, [screenshot], strategy=strategy, checkpointer=saver)
            agent.invoke(asking(block(large)) if source == "user" else "Look.", THREAD)
            assert any(large in seen(messages) for _, messages in model.by_role)
    dump = b"".join(
        cell
        for table in ("checkpoints", "writes")
        for row in sqlite3.connect(tmp_path / "t.db").execute(f"select * from {table}")
        for cell in row
        if isinstance(cell, bytes)
    )
    assert dump.count(large[:100].encode()) == 1


URL = f"data:image/png;base64,{PHOTO}"
FORMS = [
    block(PHOTO),
    {"type": "image", "source_type": "base64", "data": PHOTO, "mime_type": "image/png"},
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PHOTO}},
    {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
    {"type": "image_url", "image_url": URL},
    {"type": "input_image", "image_url": URL},
    {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PHOTO}"}},
    {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PHOTO}"},
    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PHOTO}},
    {"type": "input_audio", "input_audio": {"data": PHOTO, "format": "wav"}},
    {"type": "media", "data": PHOTO, "mime_type": "video/mp4"},
]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_and_comes_back_as_it_was_given(form):
    for strategy in ("react", "rewoo"):
        model, saver = Player(), InMemorySaver()
        agent = build_agent(model, [screenshot], strategy=strategy, checkpointer=saver)
        result = agent.invoke(asking(form), THREAD)
        assert all(PHOTO in seen(messages) for _, messages in model.by_role)
        for state in (result, agent.get_state(THREAD).values, next(agent.get_state_history(THREAD)).values):
            assert state["messages"][0].content[1] == form
        assert PHOTO not in repr(saver.writes)


@pytest.mark.parametrize("form", FORMS)
def test_a_block_passes_whole_from_tool_to_tool(form):
    got = []

    def fetch() -> dict:
        """Fetch it."""
        return {"items": [form]}

    def save(item: dict) -> dict:
        """Save it."""
        got.append(item)
        return {"saved": json.dumps(item)}

    fixed = plan(step("E1", "fetch"), step("E2", "save", item="#E1.items[0]"), answer="saved")
    result = build_agent(ScriptedModel(), [fetch, save], plan=fixed).invoke("Save it.")
    assert got == [form] and PHOTO not in repr([result["trace"], result["ledger"]])


def test_a_model_hands_an_image_to_a_tool_by_its_name_across_a_pause(run):
    got = []

    def camera() -> bytes:
        """Take a photo."""
        return base64.b64decode(SHOT)

    def post(raw: bytes, encoded: str) -> str:
        """Post it."""
        got.append((raw, encoded))
        return "posted"

    def hand_over(messages):
        return call("post", raw=name_in(messages), encoded=name_in(messages[:2]))

    model, saver = ScriptedModel([call("camera"), hand_over, "Done."]), InMemorySaver()
    agent = build_agent(model, [camera, post], approve=["post"], checkpointer=saver)
    (question,) = run(agent, asking(block(PHOTO)), THREAD)["__interrupt__"]
    assert len(str(question.value)) < 600
    result = run(agent, Command(resume={question.id: {"type": "approve"}}), THREAD)
    assert got == [(base64.b64decode(SHOT), PHOTO)]
    assert seen(model.requests[-1]) == [PHOTO, SHOT] and list(result["attachments"].values()) == [block(SHOT)]


def test_a_name_means_nothing_on_another_thread():
    def post(image: str) -> str:
        """Post it."""
        raise AssertionError("it ran")

    model = ScriptedModel(["A cat.", lambda messages: call("post", image=name_in(messages)), "I cannot."])
    agent = build_agent(model, [post], checkpointer=InMemorySaver())
    agent.invoke(asking(block(PHOTO)), THREAD)
    result = agent.invoke(f"Post {name_in(model.requests[0])}", {"configurable": {"thread_id": "other"}})
    assert "nothing is stored as" in records(result, "observation")[0].value and seen(model.requests[-1]) == []


def test_the_messages_of_a_result_can_be_sent_again():
    model = ScriptedModel([call("screenshot"), "A cat.", "Black."])
    first = build_agent(model, [screenshot]).invoke(asking(block(PHOTO)))
    assert first["messages"][2].content[1] == block(SHOT)
    build_agent(model, [screenshot]).invoke({"messages": [*first["messages"], HumanMessage("Its colour?")]})
    before, after = ([m.content for m in request] for request in model.requests[1:])
    assert after[: len(before)] == before and seen(model.requests[2]) == [PHOTO, SHOT]


@pytest.mark.parametrize("protocol", ["native", "json", "text"])
def test_on_chat_completions_images_follow_the_rounds_results_in_a_user_message(protocol, server):
    script = {
        "native": [calls(tool_call("screenshot", "{}"), tool_call("screenshot", "{}", "c2")), "A cat."],
        "json": ['{"action": {"tool": "screenshot", "args": {}}}', '{"action": {"answer": "A cat."}}'],
        "text": ["Action: screenshot\nAction Input: {}", "Final Answer: A cat."],
    }
    result = build_agent(server.model(*script[protocol]), [screenshot], protocol=protocol).invoke(asking(FORMS[3]))
    sent = server.requests[-1]["messages"]
    parts = [(m["role"], part) for m in sent if isinstance(m["content"], list) for part in m["content"]]
    assert result["answer"] == "A cat." and json.dumps(sent).count(SHOT) == 1
    assert [each for each in parts if each[1]["type"] != "text"] == [
        ("user", FORMS[3]),
        ("user", {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{SHOT}"}}),
    ]


@pytest.mark.parametrize("protocol", ["native", "json"])
def test_an_image_in_a_given_tool_message_is_shown(protocol):
    made = AIMessage("", tool_calls=[{"id": "1", "name": "screenshot", "args": {}}])
    history = [HumanMessage("Look."), made, ToolMessage([block(SHOT)], tool_call_id="1"), HumanMessage("Well?")]
    model = ScriptedModel(['{"action": {"answer": "A cat."}}'])
    build_agent(model, [screenshot], protocol=protocol).invoke({"messages": history})
    assert seen(model.requests[0]) == [SHOT]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_model_that_takes_no_images_is_a_clear_error(strategy, server):
    blind = Player(profile={"image_inputs": False})
    with pytest.raises(ProviderError, match="takes no images"):
        build_agent(blind, [screenshot], strategy=strategy).invoke(asking(block(PHOTO)))
    assert blind.by_role == []
    model = server.model(lambda body: Status(400, "unknown variant `image_url`, expected `text`"))
    with pytest.raises(ProviderError, match=r"unknown variant.*did not accept the request's images"):
        build_agent(model, [screenshot], strategy=strategy).invoke(asking(block(PHOTO)))
    assert len(server.requests) == 1


@pytest.mark.parametrize("strategy", WITH_TOOLS)
def test_a_tools_image_is_not_ignored_by_a_model_that_takes_none(strategy):
    with pytest.raises(ProviderError, match="takes no images"):
        build_agent(Player(profile={"image_inputs": False}), [screenshot], strategy=strategy).invoke("Look.")


@pytest.mark.parametrize("source", ["user", "tool"])
def test_a_thread_goes_on_without_an_image_that_its_model_cannot_take(source):
    first = [call("screenshot")] if source == "tool" else []
    model = ScriptedModel([*first, "Hello."], profile={"image_inputs": False})
    agent = build_agent(model, [screenshot], checkpointer=InMemorySaver())
    with pytest.raises(ProviderError, match="takes no images"):
        agent.invoke("Look." if first else asking(block(PHOTO)), THREAD)
    assert agent.invoke("Never mind. Say hello.", THREAD)["answer"] == "Hello."
    assert seen(model.requests[-1]) == [] and "Left out" in said(model.requests[-1])
    with pytest.raises(ProviderError, match="takes no images"):
        agent.invoke(asking(block(SHOT if first else PHOTO)), THREAD)


def test_a_thread_goes_on_without_an_image_that_its_server_refuses(server):
    model = server.model(lambda body: Status(400, "unknown variant `image_url`") if "image_url" in str(body) else "Hi.")
    agent = build_agent(model, [], checkpointer=InMemorySaver())
    with pytest.raises(ProviderError, match="did not accept the request's images"):
        agent.invoke(asking(block(PHOTO)), THREAD)
    assert agent.invoke("Never mind. Say hello.", THREAD)["answer"] == "Hi."


def test_data_that_only_looks_like_a_block_is_left_alone():
    listing = [{"type": "file", "url": "https://example.com/a", "name": "a"}, {"type": "image", "source": "camera"}]
    listing += [{"type": "file", "file": 3}, {"type": ["image"]}, {"type": "image_url", "image_url": None}]

    def files() -> list:
        """List the files."""
        return listing

    model = ScriptedModel([call("files"), "Two."], profile={"image_inputs": False})
    result = build_agent(model, [files]).invoke("List.")
    assert records(result, "observation")[0].value == listing and "attachments" not in result


def test_links_text_files_and_archives():
    link = {"type": "image", "url": "https://example.com/a.png"}
    table = {"type": "file", "mime_type": "text/csv", "base64": base64.b64encode(b"a,b\n1,2").decode()}
    archive, got = {"type": "file", "mime_type": "application/zip", "base64": SHOT}, []

    def fetch() -> list:
        """Fetch them."""
        return [link, table, archive]

    def save(items: list) -> str:
        """Save them."""
        got.extend(items)
        return "saved"

    model = ScriptedModel(["Saved."])
    build_agent(model, [fetch, save], plan=plan(step("E1", "fetch"), step("E2", "save", items="#E1"))).invoke("Go.")
    shown = model.requests[0][-1]
    assert got == [link, table, archive] and "a,b\n1,2" in shown.text
    assert [part for part in shown.content if part["type"] != "text"] == [link]


def test_a_block_with_no_mime_type_names_the_fix():
    with pytest.raises(WaylineError, match='no "mime_type"'):
        build_agent(ScriptedModel()).invoke(asking({"type": "image", "base64": PHOTO}))


@pytest.mark.parametrize("strategy", ["react", "hybrid"])
@pytest.mark.parametrize("kind", ["image", "audio"])
def test_an_image_in_the_middle_of_a_long_result_is_shown(strategy, kind):
    @tool(response_format="content_and_artifact")
    def page() -> tuple[list, int]:
        """Read the page."""
        words = {"type": "text", "text": "word " * 50_000}
        return [words, {**block(SHOT), "type": kind}, words], 7

    model = ScriptedModel([call("page") if strategy == "react" else plan(step("E1", "page")), "A cat."])
    build_agent(model, [page], strategy=strategy).invoke("Read it.")
    assert seen(model.requests[-1]) == [SHOT]


def test_steps_and_repairs_get_the_callers_system_message_and_image():
    tries = []

    def flaky() -> str:
        """Fails at first."""
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionRefusedError("busy")
        return "ok"

    program = 'a = flaky()\nb = react(f"Go on from {a}")\nc = llm(f"Is {b} good?", bool)\nanswer = llm(f"Say {c}")'
    model = ScriptedModel([call("flaky"), "ok", "went on", {"value": True}, "good"])
    agent = build_agent(model, [flaky], strategy="hybrid", plan=Plan.from_python(program))
    result = agent.invoke({"messages": [SystemMessage("Never refund."), *asking(block(PHOTO))["messages"]]})
    assert result["answer"] == "good" and len(model.requests) == 5
    assert all("Never refund." in request[0].text and seen(request) == [PHOTO] for request in model.requests)


@pytest.mark.parametrize("strategy", ["plan_execute", "hierarchical"])
def test_the_step_that_holds_the_tools_gets_the_callers_system_message(strategy):
    model = Player()
    agent = build_agent(model, [screenshot], strategy=strategy)
    agent.invoke({"messages": [SystemMessage("Never refund."), HumanMessage("Look.")]})
    assert {said(messages).count("Never refund.") for _, messages in model.by_role} == {1}


def test_a_subagent_sees_the_users_image_and_one_that_its_task_names():
    inner = ScriptedModel(["Both are cats."])
    expert = build_agent(inner, name="expert", description="Knows animals.")
    model = ScriptedModel([call("screenshot"), lambda m: call("expert", task=f"Compare with {name_in(m)}"), "Cats."])
    build_agent(model, [screenshot, expert]).invoke(asking(block(PHOTO)))
    assert seen(inner.requests[0]) == [SHOT, PHOTO]


def test_as_a_node_of_a_plain_graph_it_hands_whole_messages_back():
    model = ScriptedModel([call("screenshot"), "A cat."])
    graph = StateGraph(MessagesState).add_node("agent", build_agent(model, [screenshot])).add_edge(START, "agent")
    result = graph.compile(checkpointer=InMemorySaver()).invoke(asking(block(PHOTO)), THREAD)
    assert seen(result["messages"]) == seen(model.requests[1]) == [PHOTO, SHOT]


@pytest.mark.parametrize("first", ["react", "hybrid"])
def test_a_later_turns_planner_sees_earlier_results_and_images(first):
    def order(code: str) -> dict:
        """Find an order."""
        return {"tracking": "ZX-99"}

    work = {
        "react": [[call("order", code="A1"), call("screenshot")]],
        "hybrid": [plan(step("E1", "order", code="A1"), step("E2", "screenshot"))],
    }
    look = plan(Step(id="E1", prompt="Look again."))
    model, saver = ScriptedModel([*work[first], "It has shipped.", look, "A cat.", "ZX-99"]), InMemorySaver()
    build_agent(model, [order, screenshot], strategy=first, checkpointer=saver).invoke(asking(block(PHOTO)), THREAD)
    build_agent(model, [order, screenshot], strategy="hybrid", checkpointer=saver).invoke("Its number?", THREAD)
    planner, llm_step, _ = model.requests[2:]
    assert 'order(code="A1") -> {"tracking": "ZX-99"}' in planner[-1].text
    assert seen(planner) == [SHOT, PHOTO] and seen(llm_step) == [PHOTO]


def test_a_block_that_only_its_provider_knows_reaches_the_planner_as_it_is():
    upload, model = {"type": "container_upload", "file_id": "file_1"}, Player()
    build_agent(model, [screenshot], strategy="plan_execute").invoke(asking(upload))
    assert all(any(upload in m.content for m in sent if isinstance(m.content, list)) for _, sent in model.by_role)


def test_a_vision_model_with_no_tool_calls_still_falls_back_to_json(server):
    script = Status(400, "library/llama3.2-vision does not support tools"), '{"action": {"answer": "A cat."}}'
    assert build_agent(server.model(*script), [screenshot]).invoke(asking(block(PHOTO)))["answer"] == "A cat."
    assert PHOTO in json.dumps(server.requests[-1])
