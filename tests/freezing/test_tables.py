"""Freezing runs that passed a table or a file on, and follow-up questions."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.engine.calls.test_tables import Desk, last_name, passing_on, sales
from tests.kit import THREAD
from wayline import ToolPolicy, build_agent, freeze
from wayline.errors import AuthorError
from wayline.state import media
from wayline.testing import ScriptedModel, call

SIZES = pytest.mark.parametrize("count", [4, 3000])
WRITTEN = (
    '```python\ndef send_sales():\n    table = load()\n    if table[0]["amount"] == 0:\n        return send(table)\n```'
)


@SIZES
@pytest.mark.parametrize("model", [None, ScriptedModel(lambda messages: WRITTEN)], ids=["straight", "by a model"])
def test_a_write_of_a_table_is_frozen(model, count):
    plan = freeze(build_agent(passing_on("send"), Desk(sales(count)).tools).invoke("Send it."), model=model)
    desk = Desk(sales(count + 1))
    build_agent(ScriptedModel(lambda messages: "Sent."), desk.tools, plan=plan).invoke({"inputs": {}})
    desk.assert_got_the_frame()


@SIZES
def test_a_cell_is_read_from_the_tables_rows(count):
    @ToolPolicy(read_only=True)
    def weather(region: str) -> str:
        return f"Sun in {region}."

    replies = [call("load"), call("weather", region="East"), "Sun in East."] * 2
    agent = build_agent(ScriptedModel(replies), [Desk(sales(count)).load, weather])
    assert "[0]['region']" in freeze([agent.invoke("Weather of the first?"), agent.invoke("And the top?")]).program


def test_a_write_of_a_file_is_frozen():
    @ToolPolicy(read_only=True)
    def export() -> bytes:
        return b"\xff\0"

    def save(data: bytes) -> str:
        return "Saved."

    def reply(messages):
        names = media.names_in(messages[-1].text)
        return call("save", data=names[0]) if names else "Saved." if messages[-1].type == "tool" else call("export")

    assert "save(data=result_1)" in freeze(build_agent(ScriptedModel(reply), [export, save]).invoke("Keep it.")).program


@pytest.mark.parametrize(
    "program", ["answer = total(t)", "t = t[:2]\nanswer = total(t)", "answer = [n + 1 for _ in [1]]"]
)
def test_a_follow_up_that_used_a_variable_is_refused(program):
    model = ScriptedModel(["t = load()\nn = len(t)\nanswer = n", program])
    agent = build_agent(model, Desk().tools, strategy="hybrid", checkpointer=InMemorySaver())
    freeze(agent.invoke("How many?", THREAD))
    result = agent.invoke("And the sum?", THREAD)
    with pytest.raises(AuthorError, match=r"took the variable [tn] from earlier in its conversation"):
        freeze(result)


def test_a_follow_up_that_used_a_tables_name_is_refused():
    replies = [call("load"), "Loaded."]
    agent = build_agent(ScriptedModel(lambda messages: replies.pop(0)), Desk().tools, checkpointer=InMemorySaver())
    replies += [call("total", table=last_name(agent.invoke("Load.", THREAD)["messages"][:3])), "Much."]
    result = agent.invoke("And the sum?", THREAD)
    with pytest.raises(AuthorError, match="took a table for total from earlier"):
        freeze(result)
