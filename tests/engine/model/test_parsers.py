import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage

from tests.kit import Shop, plan, records, said, step
from wayline import Plan, Strategy, build_agent
from wayline.engine.model.dialects.protocols import read_json
from wayline.engine.model.dialects.text_form import answer_so_far, parse_text
from wayline.engine.model.exchange import read_reply, stray_calls
from wayline.errors import PlanError
from wayline.nodes.reflexion import read_verdict
from wayline.state.errors import ReplyError
from wayline.state.literals import MAX_TEXT
from wayline.testing import ScriptedModel, call


def 查库存(仓: str, skus: list[str] | None = None, rush: bool = False) -> str:
    return "ok"


def first_call(text):
    result = build_agent(ScriptedModel([text, "Final Answer: ok"]), [查库存], protocol="text").invoke("go")
    return [(o.status, o.args) for o in records(result, "observation")]


@pytest.mark.parametrize(
    "text",
    [
        "Action: 查库存[苏州：一号]",
        "Thought 12: look\nAction 12: 查库存[苏州：一号]\nObservation 12: 40\nAction 13: Finish[40]",
        'Action: 查库存\nAction Input: {"仓": "苏州：一号"}\nObservation: 40\nFinal Answer: 40',
        "Action: 查库存\nAction Input: 苏州：一号",
        'Action: 查库存\nAction Input: ```json\n{"仓": "苏州：一号"}\n```',
        'Action: 查库存("苏州：一号")',
        'Action: `查库存(仓="苏州：一号")`',
        'Action: 查库存（仓="苏州：一号"）',
        '**Action**：查库存\n**Action Input**：{"仓":"苏州：一号"}',
        '1. **Thought:** look\n2. **Action:** 查库存\n3. **Action Input:** {"仓":"苏州：一号"}',
        '### Action\n查库存\n### Action Input\n{"仓":"苏州：一号"}',
        '思考：要查\n行动：查库存\n行动输入：{"仓":"苏州：一号"}',
        '{"action": "查库存", "action_input": {"仓": "苏州：一号"}}',
        'Thought: look\nAction:\n```json\n{"action": "查库存", "action_input": "苏州：一号"}\n```',
        'Thought: look\n{"action": "查库存", "action_input": "苏州：一号"}',
        "```\nAction: 查库存[苏州：一号]\n```",
        "Thought: the form is\n```\nAction: other[x]\nFinal Answer: y\n```\nAction: 查库存[苏州：一号]",
        "<think>Action: other[x]</think>Action: 查库存[苏州：一号]",
    ],
)
def test_the_forms_of_an_action(text):
    assert first_call(text) == [("done", {"仓": "苏州：一号"})]


def test_python_style_input_keeps_every_argument():
    text = "Action: 查库存\nAction Input: {'skus': ['K7'], '仓': 'a } b', 'rush': True}"
    assert first_call(text) == [("done", {"skus": ["K7"], "仓": "a } b", "rush": True})]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Thought: done\nFinal Answer: 40\nin all", "40\nin all"),
        ("Action: Finish[40 [approx]]", "40 [approx]"),
        ('Action: finish("40")', "40"),
        ('Action: finish(answer="40")', "40"),
        ("Action: finish(It's 40, really)", "It's 40, really"),
        ('finish("40")', "40"),
        ("Action: None\n**Final Answer:** 40", "40"),
        ("最终答案：四十", "四十"),
        ("Final Answer: Write\n```\nAction: x[y]\n```", "Write\n```\nAction: x[y]\n```"),
        ('{"action": "Final Answer", "action_input": "40"}', "40"),
    ],
)
def test_the_forms_of_an_answer(text, answer):
    assert parse_text(text).answer == answer


@pytest.mark.parametrize(
    "text",
    [
        "Thought: no lookup needed\nAction: N/A",
        "Thought: hm\nObservation: 40\nFinal Answer: 40",
        'Action: add\nAction Input: {"a": 12',
        "Action: add(a=1, b=",
        "Action: add(a=__import__('os'))",
        "Action: stock[K7",
        "Final Answer:",
    ],
)
def test_what_is_unclear_goes_back_and_is_never_the_answer(text):
    with ScriptedModel([text, "Final Answer: ok"]) as model:
        result = build_agent(model, (shop := Shop()).tools, protocol="text").invoke("go")
    assert (result["answer"], shop.log, model.requests[1][-1].type) == ("ok", [], "human")


def test_an_invented_observation_is_dropped_from_the_history():
    model = ScriptedModel(["Action: stock[M2]\nObservation: 999\nFinal Answer: 999", "Final Answer: 2"])
    result = build_agent(model, Shop().tools, protocol="text").invoke("go")
    assert "999" not in said([*model.requests[1], *result["messages"]]) and records(result, "repair")


@pytest.mark.parametrize(
    ("cycle", "calls"),
    [([call("stock", sku="K7")], 3), ([call("stock", sku="K7"), call("add", a=1, b=1)], 4), ([call("missing")], 3)],
)
def test_a_loop_is_warned_and_then_stopped(cycle, calls):
    with ScriptedModel([*(cycle * 3)[:calls], "so far"]) as model:
        result = build_agent(model, Shop().tools).invoke("go")
    assert (result["stop_reason"], result["answer"]) == ("loop", "so far")
    assert (
        model.requests[calls - 1][-1].type == "tool" and "made this call before" in model.requests[calls - 1][-1].text
    )


def test_polling_and_rereading_between_real_steps_are_not_loops():
    progress = iter(range(9))

    def status(job: int) -> int:
        return next(progress)

    script = [*[call("status", job=7), call("stock", sku="K7")] * 5, "done"]
    assert build_agent(ScriptedModel(script), [status, *Shop().tools]).invoke("go")["stop_reason"] == "done"


def test_an_unchanged_replan_stops_with_a_reason():
    same = plan(step("E1", "mail", to="ann"), step("E2", "stock", sku="?"))
    strategy = Strategy.named("hybrid", repair=False)
    with ScriptedModel([same, same, "Mailed, but no stock."]) as model:
        result = build_agent(model, (shop := Shop()).tools, strategy=strategy).invoke("go")
    assert (result["stop_reason"], len(shop.log)) == ("failed", 2) and "nothing new" in result["stop_detail"]


def test_replans_are_capped_whether_or_not_they_work():
    plans = [plan(step("E1", "stock", sku=sku)) for sku in "abc"]
    for script in ([*plans, "no"], [plans[0], "{}", "{}", "{}", "no"]):
        with ScriptedModel(script) as model:
            result = build_agent(model, Shop().tools, strategy=Strategy.named("hybrid", repair=False)).invoke("go")
        assert result["stop_reason"] == "failed"


PIECES = [
    *"{}[]()\"'\\,:：=#`\n *-&!1a查\x00\ud800",
    *[
        "Action",
        "Action: ",
        "Action Input: ",
        "Final Answer: ",
        "Thought: ",
        "Observation",
        "finish",
        "```",
        "<think>",
        "</think>",
    ],
    *[
        "<tool_call>",
        "</tool_call>",
        "<function=f>",
        "<parameter=",
        "steps:",
        '"steps"',
        "\n- ",
        "#E1",
        " = ",
        "LLM[",
        "1e999",
        "9" * 5000,
    ],
]
KEYS = st.sampled_from(
    ["steps", "id", "tool", "args", "after", "goal", "prompt", "action", "answer", "name", "passed", "score", "version"]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(PIECES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)
REPLIES = st.lists(st.sampled_from(PIECES) | st.text(max_size=3) | DATA.map(json.dumps), max_size=14).map(
    "".join
) | DATA.map(json.dumps)


@settings(max_examples=1000)
@given(REPLIES)
@pytest.mark.filterwarnings("ignore")
def test_no_reply_makes_a_parser_raise_anything_but_its_own_error(text):
    reply = read_reply(AIMessage(text), [{"name": "f", "args": text}])
    reply.calls.clear()
    answer_so_far(text)
    for parse, given_to_it in [(parse_text, text), (stray_calls, text), (read_json, reply), (read_verdict, reply)]:
        with contextlib.suppress(ReplyError):
            parse(given_to_it)
    with contextlib.suppress(PlanError):
        Plan.parse(text)


@given(st.dictionaries(st.from_regex(r"[a-z]{3,5}_", fullmatch=True), st.text() | st.integers(0, 99), min_size=1))
def test_arguments_survive_each_way_of_writing_them(args):
    keywords = ", ".join(f"{name}={value!r}" for name, value in args.items())
    for text in (
        f"Action: f\nAction Input: {json.dumps(args)}",
        f"Action: f\nAction Input: {args!r}",
        f"Action: f({keywords})",
    ):
        assert parse_text(text).calls[0].args == args


def test_text_past_the_size_limit_is_refused():
    with pytest.raises(ReplyError, match="over 1,000,000 characters"):
        parse_text("a" * (MAX_TEXT + 1))


def observed(replies, tools, **settings):
    result = build_agent(ScriptedModel(replies), tools, **settings).invoke("go")
    return result["answer"], [(o.status, o.value) for o in records(result, "observation")]


def finish(job: str) -> str:
    return f"closed {job}"


@pytest.mark.parametrize(
    ("protocol", "replies"),
    [
        ("json", ['{"action": {"tool": "finish", "args": {"job": "J7"}}}', '{"action": {"answer": "ok"}}']),
        ("text", ['Action: finish\nAction Input: {"job": "J7"}', "Final Answer: ok"]),
        ("text", ["Action: finish[J7]", "Final Answer: ok"]),
        ("text", ["Action: Finish[J7]", 'Action: finish("J7")', "Final Answer: ok"]),
    ],
)
def test_a_tool_named_finish_runs(protocol, replies):
    assert observed(replies, [finish], protocol=protocol) == ("ok", [("done", "closed J7")])


@pytest.mark.parametrize("half", ["Observ", "Obs", "**Observ", "Observation", "Observation:", "观"])
@pytest.mark.parametrize("action", ["查库存\nAction Input: K7", '查库存\nAction Input: {"仓": "K7"}', "查库存[K7]"])
def test_half_a_label_does_not_reach_the_tool(action, half):
    assert first_call(f"Action: {action}\n{half}") == [("done", {"仓": "K7"})]


def test_a_last_line_that_is_no_half_label_is_kept():
    assert first_call("Action: 查库存\nAction Input: K7\nOboe") == [("done", {"仓": "K7\nOboe"})]
    assert parse_text("Final Answer:\nObs").answer == "Obs"


def order(skus: list[int | str], sizes: dict[str, int] | None = None, note: str | list[str] = "") -> list:
    return [skus, sizes, note]


def test_a_list_or_an_object_sent_as_its_json_text_is_read_unless_text_is_taken():
    made = call("order", skus='["K7", 2]', sizes='{"K7": 1}', note='["a"]')
    assert observed([made, "ok"], [order]) == ("ok", [("done", [["K7", 2], {"K7": 1}, '["a"]'])])


@pytest.mark.parametrize("skus", ['["K7", ', '{"a": 1}', "K7"])
def test_text_that_is_not_a_whole_list_is_refused(skus):
    assert observed([call("order", skus=skus), "ok"], [order])[1][0][0] == "invalid"
