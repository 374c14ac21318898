import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.kit import THREAD, records, said
from wayline import ToolPolicy, build_agent, build_team, node
from wayline.testing import ScriptedModel

FIRST = "rows = orders(count)\nbig = [row for row in rows if row['amount'] > 1]\nanswer = len(big)"
SECOND = "answer = sum(row['amount'] for row in big)"


@ToolPolicy(read_only=True)
def orders(count: int) -> list[dict]:
    """List the orders."""
    return [{"id": f"A{n}", "amount": n} for n in range(count)]


def agent_of(*script, **options):
    return build_agent(ScriptedModel(script), [orders], strategy="hybrid", **options)


@pytest.mark.parametrize("count", [4, 5000])
def test_a_follow_up_uses_the_last_programs_values_in_a_new_process(tmp_path, count):
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        first = agent_of(FIRST.replace("count", str(count)), checkpointer=saver).invoke("How many?", THREAD)
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
        agent = agent_of("answer = 'Hello.'", SECOND, checkpointer=saver)
        agent.invoke("Hello.", THREAD)
        second = agent.invoke("And their sum?", THREAD)
    assert (second["answer"], second["usage"].tool_calls) == (str(sum(range(2, count))), 0)
    prompt = said(agent.setup.model.requests[-1])
    assert "answer = len(big)" in prompt and 'big = [{"id": "A2"' in prompt
    assert len(prompt) < 12_000 and len(str(first["messages"][-1].response_metadata)) < 6000


def test_small_values_travel_with_the_messages():
    first = agent_of(FIRST.replace("count", "4")).invoke("How many?")
    assert agent_of(SECOND).invoke({"messages": first["messages"], "task": "And their sum?"})["answer"] == "5"


def test_a_large_value_that_is_gone_is_not_offered():
    first = agent_of(FIRST.replace("count", "5000")).invoke("How many?")
    result = agent_of(SECOND, "answer = len(orders(3))").invoke({"messages": first["messages"], "task": "Sum?"})
    assert result["answer"] == "3" and "big" in records(result, "repair")[0].text


def test_another_thread_does_not_get_them():
    agent = agent_of(FIRST.replace("count", "5000"), SECOND, "answer = 0", checkpointer=InMemorySaver())
    messages = agent.invoke("How many?", THREAD)["messages"]
    assert agent.invoke({"messages": messages, "task": "Sum?"}, {"configurable": {"thread_id": "2"}})["answer"] == "0"


@pytest.mark.parametrize(
    ("second", "answer", "first_step"),
    [
        ("rows = orders(2)\nanswer = len(rows)", "2", "tool"),
        ("rows = rows[:1]\nanswer = len(rows)", "1", "code"),
        ("size += 1\nanswer = size", "8", "code"),
        ("answer = list(map(sum, [[1, 2]]))[0]", "3", "code"),
    ],
)
def test_an_old_name_stands_only_where_the_new_program_reads_it_unset(second, answer, first_step):
    agent = agent_of("rows = orders(4)\nsum = size = 3 + len(rows)\nanswer = sum", second, checkpointer=InMemorySaver())
    agent.invoke("First.", THREAD)
    result = agent.invoke("Second.", THREAD)
    assert (result["answer"], result["plan"].steps[0].kind) == (answer, first_step)


def test_a_persons_edit_of_the_plan_can_use_them():
    agent = agent_of(FIRST.replace("count", "4"), "answer = 0", approve_plan=True, checkpointer=InMemorySaver())
    for decision in ({"type": "approve"}, {"type": "edit", "plan": SECOND}):
        [question] = agent.invoke("Go.", THREAD)["__interrupt__"]
        result = agent.invoke(Command(resume={question.id: decision}), THREAD)
    assert result["answer"] == "5"


def test_a_program_whose_answer_a_node_checks_is_not_in_the_messages():
    hide = node(after="answer", name="hide")(lambda state: {"answer": state["answer"].replace("cost", "***")})
    agent = agent_of(
        "text = 'cost 12'\nanswer = text", "answer = len(text)", nodes=[hide], checkpointer=InMemorySaver()
    )
    assert "cost" not in repr(agent.invoke("Price?", THREAD)["messages"])
    assert agent.invoke("How long was that?", THREAD)["answer"] == "7"


def test_a_teams_member_gets_them():
    analyst = agent_of(FIRST.replace("count", "5000"), SECOND, name="analyst", description="Counts.")
    team = build_team([analyst, agent_of(name="other", description="Waits.")], checkpointer=InMemorySaver())
    team.invoke("How many?", THREAD)
    assert team.invoke("Sum?", THREAD)["answer"] == str(sum(range(2, 5000)))
