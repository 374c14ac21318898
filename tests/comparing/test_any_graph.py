"""Every kind of graph gets a task's inputs and context, and is scored by the keys of its result."""

import json
import operator
from dataclasses import dataclass, field
from typing import Annotated, Any

import pandas as pd
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from wayline import Plan, Workflow, build_agent, build_team, compare
from wayline.engine.run.live_state import fields_of
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call


class Page(TypedDict, total=False):
    page: str
    relevant: bool
    found: Any


class Topic(TypedDict):
    topic: str


@dataclass
class PageData:
    page: str
    relevant: bool = False
    found: Annotated[list[str], operator.add] = field(default_factory=list)


@dataclass
class TopicData:
    topic: str


class PageModel(BaseModel):
    page: str
    relevant: bool | None = None


class TopicModel(BaseModel):
    topic: str


def grade(state, runtime: Runtime):
    return {"relevant": fields_of(runtime.context)["topic"] in fields_of(state)["page"]}


async def grade_async(state, runtime: Runtime):
    return grade(state, runtime)


def graph_of(node, kind=StateGraph, state=Page, context=None, **options):
    flow = kind(state, context_schema=context).add_node("node", node)
    return flow.add_edge(START, "node").add_edge("node", END).compile(**options)


TASKS = [
    {"inputs": {"page": "On cats"}, "context": {"topic": topic}, "expected": {"relevant": expected}}
    for topic, expected in [("cats", True), ("s3cret", False), ("dogs", True)]
]


@pytest.mark.parametrize("kind", [StateGraph, Workflow])
@pytest.mark.parametrize("types", [(Page, Topic), (PageData, TopicData), (PageModel, TopicModel)])
@pytest.mark.parametrize(("node", "saver"), [(grade, None), (grade, InMemorySaver), (grade_async, InMemorySaver)])
def test_a_graph_over_any_state(kind, types, node, saver, tmp_path):
    path = tmp_path / "runs.jsonl"
    for _ in range(2):
        report = compare({"a": graph_of(node, kind, *types, checkpointer=saver and saver())}, TASKS, save=path)
        assert [trial.score for trial in report.trials] == [1, 1, 0] and len(path.read_text().splitlines()) == 3
    assert json.loads(report.to_json())["trials"][2]["got"] == {"relevant": False} and "On cats" in str(report)
    files = [path, *(report.save(tmp_path / f"report.{form}") for form in ("html", "csv", "json"))]
    assert not any("s3cret" in file.read_text() for file in files)


def topic(runtime: ToolRuntime[TopicData]) -> str:
    """The topic."""
    return f"{runtime.context.topic} {runtime.state.get('page', '')}".strip()


async def topic_async(runtime: ToolRuntime[TopicData]) -> str:
    """The topic."""
    return topic(runtime)


def asking(tool="topic"):
    return ScriptedModel(lambda messages: messages[-1].text if messages[-1].type == "tool" else call(tool))


def test_agents_and_teams_get_the_context():
    def member(name):
        return build_agent(asking(), [topic], name=name, description="Knows.", context_schema=TopicData)

    agents = {
        "agent": member("one"),
        "team": build_team([member("one"), member("two")]),
        "create_agent": create_agent(asking(), [topic], context_schema=TopicData),
        "async": create_agent(asking("topic_async"), [topic_async], context_schema=TopicData),
    }
    tasks = [{"task": "Topic?", "context": each, "expected": "cats"} for each in ({"topic": "cats"}, TopicData("cats"))]
    assert [(row.accuracy, row.model_calls, row.tool_calls) for row in compare(agents, tasks).rows] == [(1, 2, 1)] * 4


def test_inputs_go_to_an_agents_state_and_to_a_fixed_plan():
    def echo(text: str) -> str:
        """Echo."""
        return text

    plan = Plan.from_python("def plan(page: str):\n    return echo(text='cats ' + page)")
    agents = {
        "state": build_agent(asking(), [topic], state_schema=Page, context_schema=TopicData),
        "plan": build_agent(ScriptedModel(), [echo], plan=plan),
    }
    task = {"inputs": {"page": "p1"}, "context": {"topic": "cats"}, "expected": "cats p1"}
    assert [row.accuracy for row in compare(agents, [{**task, "task": "Topic?"}]).rows] == [1, 1]
    assert compare({"plan": agents["plan"]}, [task]).rows[0].accuracy == 1
    with pytest.raises(AuthorError, match="'state' needs a 'task'"):
        compare(agents, [task])


class Verdict(BaseModel):
    answer: str
    sure: bool


@pytest.mark.parametrize(
    ("output", "value", "right", "wrong"),
    [
        (bool, False, "no", True),
        (list[str], ["a"], ["a"], ["a", "b"]),
        (list[Verdict], [{"answer": "a", "sure": True}], [{"sure": True}], {"output": []}),
    ],
)
def test_an_output_of_any_type(output, value, right, wrong, tmp_path):
    tasks = [{"task": "Well?", "expected": each} for each in (right, {"output": value}, wrong)]
    for _ in range(2):
        agent = build_agent(ScriptedModel(lambda messages: json.dumps(value)), output=output)
        assert [trial.score for trial in compare({"a": agent}, tasks, save=tmp_path / "runs").trials] == [1, 1, 0]
        assert len((tmp_path / "runs").read_text().splitlines()) == 3


def test_a_typed_answers_fields_are_keys_of_the_result():
    value = {"answer": "Lima", "sure": True}
    agents = {
        "ours": build_agent(ScriptedModel(lambda messages: value), output=Verdict),
        "theirs": create_agent(ScriptedModel(lambda messages: call("Verdict", **value)), response_format=Verdict),
    }
    expected = [{"answer": "lima"}, Verdict(**value), {"answer": "Lima", "sure": False}]
    report = compare(agents, [{"task": "Capital?", "expected": each} for each in expected])
    assert [list(scores.values()) for _, scores in report.grid] == [[1, 1], [1, 1], [0, 0]]
    nested = [{"task": "Capital?", "expected": {"output": {"sure": True}, "stop_reason": "done"}}]
    assert compare({"ours": agents["ours"]}, nested).rows[0].accuracy == 1


@pytest.mark.parametrize(
    ("value", "expected", "score"),
    [
        *[(True, "yes", 1), (False, "no", 1), (False, None, 0), (None, False, 0), (None, None, 1), (1, True, 0)],
        *[(0.1 + 0.2, 0.3, 1), (3, "3", 1), (30, 3, 0), (0, 0, 1), ("", "", 1), ("not spam", "spam", 0)],
        *[(["a"], ["a", "b"], 0), (["a", "b"], ["b", "a"], 0), (["a"], "a", 0), ([], [], 1), ("b", ["a", "b"], 1)],
        *[([{"a": 1, "b": 2}], [{"a": 1}], 1), ({"a": 1}, {"b": None}, 0), ({"a": 1}, {}, 0)],
    ],
)
def test_how_a_value_is_matched(value, expected, score):
    graph = graph_of(lambda state: {"found": value})
    (trial,) = compare({"a": graph}, [{"inputs": {"page": "p"}, "expected": {"found": expected}}]).trials
    assert (trial.score, trial.result["stop_reason"]) == (score, "done")


class Own(TypedDict, total=False):
    page: str
    answer: Any
    usage: str
    trace: list[str]
    ledger: list[str]
    stop_reason: str


@pytest.mark.parametrize("kind", [StateGraph, Workflow])
def test_a_states_own_keys_are_not_taken_for_waylines(kind, tmp_path):
    own = {"answer": False, "usage": "home", "trace": ["a"], "ledger": ["b"], "stop_reason": "error"}
    tasks = [{"inputs": {"page": "p"}, "expected": expected} for expected in (own, False)]
    for _ in range(2):
        report = compare({"a": graph_of(lambda state: own, kind, Own)}, tasks, save=tmp_path / "runs.jsonl")
        assert report.rows[0].accuracy == 1 and report.save(tmp_path / "report.html")


def test_a_list_that_is_the_answer_needs_every_item():
    graph = graph_of(lambda state: {"answer": state["page"].split()}, state=Own)
    tasks = [{"inputs": {"page": page}, "expected": ["a", "b"]} for page in ("a b", "a")]
    assert [trial.score for trial in compare({"a": graph}, tasks).trials] == [1, 0]


def test_an_entrypoint_and_a_scorer_that_takes_the_values():
    double = entrypoint()(lambda given: {"twice": given["n"] * 2})
    report = compare(
        {"a": double},
        [{"inputs": {"n": n}, "expected": 4} for n in (2, 3)],
        scorer=lambda answer, expected, values: values["twice"] == expected,
    )
    assert [trial.score for trial in report.trials] == [1, 0]


def test_a_plain_graphs_model_calls_are_counted_though_it_keeps_no_messages():
    tokens = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    model = ScriptedModel(lambda messages: AIMessage("yes", usage_metadata=tokens))
    graph = graph_of(lambda state: {"relevant": model.invoke(state["page"]).text == "yes"})
    (row,) = compare({"a": graph}, TASKS[:1]).rows
    assert (row.accuracy, row.model_calls, row.tokens) == (1, 1, 7)


@pytest.mark.parametrize("kind", [StateGraph, Workflow])
@pytest.mark.parametrize("options", [{}, {"interrupt_before": ["node"]}])
def test_a_paused_run_is_not_scored_by_its_state_so_far(kind, options):
    graph = graph_of(lambda state: interrupt("Sure?"), kind, checkpointer=InMemorySaver(), **options)
    (trial,) = compare({"a": graph}, [{"inputs": {"page": "p"}, "expected": {"page": "p"}}]).trials
    assert (trial.score, trial.result["stop_reason"]) == (0, "paused")


def test_text_in_a_file_gets_the_type_that_its_key_declares(tmp_path):
    @dataclass
    class Limit:
        most: int | None

    graph = graph_of(
        lambda state, runtime: {"found": [state["page"], state["relevant"], runtime.context.most + 1]}, context=Limit
    )
    (path := tmp_path / "tasks.yaml").write_text(
        "- {inputs: {page: no, relevant: no}, context: {most: '3'}, expected: {found: [no, false, 4]}}"
    )
    assert compare({"a": graph}, path).trials[0].got == {"found": ["no", False, 4]}


def test_a_large_table_among_the_inputs_is_not_copied_into_what_is_saved(tmp_path):
    graph = graph_of(lambda state: {"page": str(len(state["found"]))}, Workflow)
    tasks = [{"inputs": {"found": pd.DataFrame({"n": range(5000)})}, "expected": {"page": 5000}}]
    report = compare({"a": graph}, tasks, save=(path := tmp_path / "runs.jsonl"))
    assert report.rows[0].accuracy == 1 and path.stat().st_size + len(report.to_csv()) < 20_000


def test_a_run_does_not_change_the_next_ones_inputs():
    graph = graph_of(lambda state: state["found"].append(1))
    assert (
        compare({"a": graph}, [{"inputs": {"found": []}, "expected": {"found": [1]}}], repeats=2).rows[0].accuracy == 1
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"pgae": "p"}}, "no graph takes 'pgae' in its inputs. Did you mean 'page'"),
        ({"context": {"topic": "a", "user": "s3cret"}}, "no graph takes 'user' in its context"),
        ({"context": {"topic": ["s3cret"]}}, "does not fit 'a'. topic: Input should be a valid string"),
        ({"topic": "cats"}, "'topic' would not reach the graph. Put it under 'context'"),
        ({"page": "p"}, "'page' would not reach the graph. Put it under 'inputs'"),
        ({"inputs": None, "task": "Cats?"}, "'a' takes no part of it"),
        ({"expected": True}, "Say which of its keys to check"),
        ({"expected": {}}, "'expected' is missing or empty"),
    ],
)
def test_a_mistake_in_a_task_is_refused_before_anything_runs(change, message):
    ran = []
    with pytest.raises(AuthorError, match=f"Task 2: .*{message}") as caught:
        compare({"a": graph_of(lambda state: ran.append(1), context=TopicModel)}, [TASKS[0], TASKS[0] | change])
    assert not ran and "s3cret" not in str(caught.value)


def test_a_misspelt_key_in_expected_is_reported_and_notes_are_allowed():
    report = compare({"a": graph_of(grade)}, [TASKS[0] | {"expected": {"relevnt": None}, "id": 1, "task_id": 2}])
    assert report.rows[0].stop_reasons == {"unscored": 1} and "Did you mean 'relevant'" in str(report)
