"""A run with no answer scores 0, though its notice quotes what it found. Only data says which runs those are."""

from typing import TypedDict

import pytest
from langchain.agents.middleware import PIIMiddleware, after_agent
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph

from tests.kit import Shop
from wayline import Budget, Workflow, build_agent, build_team, compare, node
from wayline.testing import ScriptedModel, call

TASKS = [{"task": "Count K7.", "expected": 40}]


class Asked(TypedDict, total=False):
    task: str
    answer: str


def mute(**options):
    """Return an agent that finds the count, and has no model call left in which to say it."""
    model = ScriptedModel(lambda messages: call("stock", sku="K7"))
    return build_agent(model, Shop().tools, budget=Budget(model_calls=2), name="mute", description="Counts.", **options)


def in_workflow(**options):
    flow = Workflow(Asked).add_agent("agent", mute(), task="{task}", into={"answer": "answer"}, **options)
    if options:
        flow.add_node("after", lambda state: {}).add_edge("after", END)
    return flow.add_edge(START, "agent").add_edge("agent", END).compile()


def failing_guest():
    guest = StateGraph(MessagesState).add_node("fail", lambda state: 1 / 0).add_edge(START, "fail").compile()
    flow = Workflow(Asked).add_agent("guest", guest, task="{task}", into="answer")
    return flow.add_edge(START, "guest").add_edge("guest", END).compile()


@pytest.mark.parametrize(
    "build",
    [
        mute,
        lambda: mute(judge=lambda task, answer: False),
        lambda: mute(middleware=[PIIMiddleware("email", apply_to_output=True)]),
        lambda: build_team([mute(), build_agent(ScriptedModel(), name="other", description="Waits.")]),
        in_workflow,
        failing_guest,
        lambda: in_workflow(on_stop="after"),
        lambda: StateGraph(MessagesState).add_node("agent", mute()).add_edge(START, "agent").compile(),
    ],
    ids=["alone", "judged", "redacted", "team", "raised", "guest", "on_stop", "plain graph"],
)
def test_a_notice_that_there_is_no_answer_is_not_scored(build):
    (trial,) = compare({"a": build()}, TASKS, scorer=lambda answer, expected: 1).trials
    assert trial.result["answer"].startswith("There is no answer.") and trial.score == 0


@pytest.mark.parametrize(("wording", "score"), [("It is 40.", 1), ("{} Ask again later.", 0)])
def test_what_a_hook_or_a_node_puts_in_the_notices_place_is_scored(wording, score):
    @after_agent
    def hook(state, runtime):
        return {"messages": [AIMessage(wording.format(state["messages"][-1].text))]}

    @node(before="finish")
    def reword(state):
        return {"answer": wording.format(state["answer"])}

    report = compare({"hook": mute(middleware=[hook]), "node": mute(nodes=[reword])}, TASKS, scorer=lambda *_: 1)
    assert [trial.score for trial in report.trials] == [score, score]


def test_a_models_own_words_are_scored_however_they_begin(tmp_path):
    agents, path = {"a": build_agent(ScriptedModel(["There is no answer. But 40 is near."]))}, tmp_path / "runs.jsonl"
    assert [compare(agents, TASKS, scorer="contains", save=path).trials[0].score for _ in range(2)] == [1, 1]


def test_an_earlier_attempts_answer_is_scored_when_the_last_has_none():
    script = iter(["It is 40.", "Look it up."])
    model = ScriptedModel(lambda messages: next(script, call("stock", sku="K7")))
    agent = build_agent(model, Shop().tools, judge=lambda task, answer: False, budget=Budget(model_calls=4))
    (trial,) = compare({"a": agent}, TASKS).trials
    assert (trial.result["answer"], trial.result["stop_reason"], trial.score) == ("It is 40.", "budget", 1)
