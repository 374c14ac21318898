"""What a release stored opens whole, and goes on, in this one."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START
from langgraph.types import Command
from langgraph_sdk import get_sync_client

from benchmarks.cluster import Cluster
from benchmarks.processes import Server
from tests import forked
from tests.stored import graphs, looping, nested, paused, untyped
from tests.stored.write import HERE, LARGE, NAMES, SPECS, TASK
from wayline import Plan, Workflow, build_agent, draw
from wayline.cli.threads import FileStore
from wayline.engine.run.snapshots import UNFINISHED
from wayline.errors import PlanError, ResumeError
from wayline.testing import ScriptedModel

APPROVE = {"type": "approve"}
ADD_EVENTS = f"""INSERT INTO wayline_events SELECT id, 1, 'values', '{{"task": "{TASK}"}}' FROM wayline_runs"""
"""The stored runs were not streamed. This gives each an event, in the form that version 1 wrote."""


@pytest.fixture(params=sorted(path.parent for path in HERE.glob("v*/threads.sql")), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    shutil.copy(HERE / "graphs.py", tmp_path)
    graphs.calls.clear()
    return request.param


def restored(dump, database):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    return str(database)


def wayline(folder, *args, typed=""):
    ended = forked.wayline(*args, cwd=folder, typed=typed)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.parametrize("name", NAMES)
def test_a_paused_thread_resumes_and_repeats_nothing(stored, tmp_path, name):
    with SqliteSaver.from_conn_string(restored(stored / "threads.sql", tmp_path / "db")) as saver:
        graph, config = getattr(graphs, name).copy({"checkpointer": saver}), {"configurable": {"thread_id": name}}
        (question,) = graph.get_state(config).interrupts
        result = graph.invoke(Command(resume={question.id: APPROVE}), config)
    assert (result["answer"], graphs.calls, result["usage"].tool_calls) == ("Refunded 40.", ["refund A7 40"], 2)
    assert [record.value for record in result["trace"] if record.kind == "observation"] == [40, "refunded 40"]
    assert "refunded 40" in draw(result).html
    assert [(write.tool, write.status) for write in result["ledger"]] == [("total", "done"), ("refund", "done")]


@pytest.mark.parametrize("name", nested.NAMES)
def test_a_thread_paused_in_an_agent_step_or_a_workflow_resumes_and_repeats_nothing(stored, tmp_path, name):
    with SqliteSaver.from_conn_string(restored(stored / "nested.sql", tmp_path / "db")) as saver:
        graph, config = getattr(nested, name).copy({"checkpointer": saver}), {"configurable": {"thread_id": name}}
        (question,) = graph.get_state(config).interrupts
        result = graph.invoke(Command(resume={question.id: APPROVE}), config)
    assert (result["answer"], graphs.calls) == ("Refunded 40.", ["refund A7 40"])
    assert [record.value for record in result["trace"] if record.kind == "observation"][-2:] == [40, "refunded 40"]


def test_a_paused_workflow_goes_on_after_a_deploy_that_keeps_what_it_holds(stored, tmp_path):
    def deployed(name, tools):
        desk = build_agent(nested.in_workflow.agents["desk"].setup.model, tools, strategy="hybrid")
        flow = Workflow(nested.Ticket).add_agent(name, desk, task="{task}", into="answer").add_edge(START, name)
        flow.add_node("survey", lambda state: {"log": ["surveyed"]}).add_edge(name, "survey").add_edge("survey", END)
        return flow.compile(saver)

    config, tools = {"configurable": {"thread_id": "in_workflow"}}, [graphs.total, graphs.refund]
    with SqliteSaver.from_conn_string(restored(stored / "nested.sql", tmp_path / "db")) as saver:
        approval = Command(resume={deployed("desk", tools).get_state(config).interrupts[0].id: APPROVE})
        with pytest.raises(ResumeError, match="node desk is gone"):
            deployed("clerk", tools).invoke(approval, config)
        with pytest.raises(ResumeError, match="tool refund is gone in desk"):
            deployed("desk", tools[:1]).invoke(approval, config)
        result = deployed("desk", tools).invoke(approval, config)
    assert (result["log"], graphs.calls) == (["opened", "surveyed"], ["refund A7 40"])


def test_an_edge_that_has_become_a_join_does_not_start_a_paused_agent_afresh(stored, tmp_path):
    flow = Workflow(nested.Ticket).add_agent("desk", nested.in_workflow.agents["desk"], task="{task}", into="answer")
    flow.add_node("open", lambda state: None).add_edge(START, "open").add_edge(["open"], "desk").add_edge("desk", END)
    config = {"configurable": {"thread_id": "in_workflow"}}
    with SqliteSaver.from_conn_string(restored(stored / "nested.sql", tmp_path / "db")) as saver:
        with pytest.raises(ResumeError, match="node desk has other joins"):
            flow.compile(saver).invoke(None, config)
        assert nested.in_workflow.copy({"checkpointer": saver}).invoke(None, config)["__interrupt__"]
    assert graphs.calls == []


@pytest.mark.parametrize("dump", sorted(HERE.glob("v*/loop.sql")), ids=lambda path: path.parent.name)
def test_a_thread_paused_in_a_programs_loop_goes_on_and_repeats_nothing(dump, tmp_path):
    graphs.calls.clear()
    with SqliteSaver.from_conn_string(restored(dump, tmp_path / "db")) as saver:
        agent = looping.agent(dump.with_name("program.yaml").read_text(encoding="utf-8"), saver)
        (question,) = agent.get_state(looping.CONFIG).interrupts
        result = agent.invoke(Command(resume={question.id: APPROVE}), looping.CONFIG)
    assert (result["answer"], graphs.calls) == ("Made 2 refunds.", ["refund B2 40"])


def test_a_program_that_was_paused_with_plain_data_goes_on_with_that_and_starts_no_new_run(tmp_path):
    with SqliteSaver.from_conn_string(restored(HERE / "v2" / "untyped.sql", tmp_path / "db")) as saver:
        with pytest.warns(UserWarning, match="only finish runs"):
            agent = untyped.agent(saver)
        (question,) = agent.get_state(untyped.CONFIG).interrupts
        result = agent.invoke(Command(resume={question.id: APPROVE}), untyped.CONFIG)
        with pytest.raises(PlanError, match="is a Decimal"):
            agent.invoke("Bill it again.", untyped.CONFIG)
    first, second = (write.args["what"] for write in result["ledger"])
    assert (result["answer"], untyped.calls, first) == ("Due in 2026-03: 9.50", [second], second)
    assert second[:5] == ["9.50 EUR", True, {"7": [1, 2]}, ["a", "b"], 1.0]


LOOP_CALLS = ["refund C3 40", "check D4", "llm", "refund D4 40"]
AFTER_RESUMING = {
    "loop": (LOOP_CALLS, {"answer": "3 refunds, a note"}, "failed done failed failed done failed done"),
    "team": (["refund A7 40"], {"answer": "Refunded 40.", "holder": "billing"}, "done done"),
    "sent": (["refund B2 40", "refund C3 40"], {"answers": ["A7 done", "B2 done", "C3 done"]}, "done " * 6),
    "replanned": (["refund B2 40"], {"answer": "Both."}, "done done"),
    "wrapped": ([], {"answer": "refunded 40", "notes": ["one", "two"]}, "done done done"),
    "guest": (["refund A7 40"], {"answers": ["refunded 40"]}, "done"),
    "killed": ([], {"stop_reason": "failed"}, "done unknown"),
}
"""The calls that are still to be made, a part of the result, and the statuses in the whole ledger."""


@pytest.mark.parametrize("name", paused.DECISIONS)
@pytest.mark.parametrize("dump", sorted(HERE.glob("v*/paused.sql")), ids=lambda path: path.parent.name)
def test_a_run_that_stopped_halfway_makes_only_the_calls_that_are_left(dump, name, tmp_path):
    graphs.calls.clear()
    calls, values, statuses = AFTER_RESUMING[name]
    with SqliteSaver.from_conn_string(restored(dump, tmp_path / "db")) as saver:
        graph, config = getattr(paused, name).copy({"checkpointer": saver}), {"configurable": {"thread_id": name}}
        while (state := graph.get_state(config)).next:
            decisions = {question.id: APPROVE for question in state.interrupts}
            result = graph.invoke(Command(resume=decisions) if decisions else None, config)
    assert sorted(graphs.calls) == sorted(calls)
    assert {key: result[key] for key in values} == values
    assert [write.status for write in result["ledger"]] == statuses.split()


@pytest.mark.parametrize("name", paused.DECISIONS)
def test_the_records_of_unfinished_work_are_in_one_order_in_every_format(name, tmp_path):
    orders = []
    for dump in sorted(HERE.glob("v*/paused.sql")):
        with SqliteSaver.from_conn_string(restored(dump, tmp_path / dump.parent.name)) as saver:
            state = getattr(paused, name).copy({"checkpointer": saver}).get_state({"configurable": {"thread_id": name}})
        kinds = [(record.kind, record.path) for record in state.metadata[UNFINISHED]]
        orders.append(list(dict.fromkeys(kinds)))  # the first of each, since agents under Send interleave
    assert orders[0] and all(order == orders[0] for order in orders)


@pytest.mark.parametrize("dump", sorted(HERE.glob("v*/learned.sql")), ids=lambda path: path.parent.name)
def test_a_learned_plan_is_still_used(dump, tmp_path):
    model = ScriptedModel([{"plan": "total_order", "inputs": {"order": "C3"}}])
    agent = build_agent(model, [graphs.total], learn=True, store=FileStore(restored(dump, tmp_path / "db")))
    result = agent.invoke("Total order C3.", {"configurable": {"user_id": "ann"}})
    assert (result["plan"].name, result["answer"]) == ("total_order", "40")


@pytest.mark.parametrize("dump", sorted(HERE.glob("v*/large.sql")), ids=lambda path: path.parent.name)
def test_a_large_value_is_read_whole(dump, tmp_path):
    with SqliteSaver.from_conn_string(restored(dump, tmp_path / "db")) as saver:
        agent = build_agent(ScriptedModel(), strategy="direct", checkpointer=saver)
        assert agent.get_state(looping.CONFIG).values["answer"] == LARGE


def test_the_command_line_resumes_from_its_recipe(stored, tmp_path):
    database = restored(stored / "threads.sql", tmp_path / "db")
    assert "Refunded 40." in wayline(tmp_path, "resume", "hybrid", "--db", database, typed="a\n")


def test_a_plan_file_runs_and_saved_runs_freeze_into_a_plan_that_runs_alike(stored, tmp_path):
    plan = Plan.parse((stored / "plan.yaml").read_text(encoding="utf-8"))
    for each in (plan, Plan.parse(wayline(tmp_path, "freeze", stored / "runs.jsonl"))):
        graphs.calls.clear()
        model = ScriptedModel([{"plan": each.name or "plan", "inputs": {"order": "B2"}}, "Refunded."])
        agent = build_agent(model, [graphs.total, graphs.refund], plan=each)
        assert agent.invoke({"task": "Refund order B2."})["stop_reason"] == "done"
        assert graphs.calls == ["total B2", "refund B2 40"]


def assert_threads_go_on(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        for name in NAMES:
            (run,) = client.runs.list(name)
            (question,) = client.runs.join(name, run["run_id"])["__interrupt__"]
            assert TASK in str(client.threads.get_history(name))
            events = client.runs.join_stream(name, run["run_id"], last_event_id="0")
            assert [event.data for event in events if event.event == "values"] == [{"task": TASK}]
            events = client.runs.stream(name, name, command={"resume": {question["id"]: APPROVE}}, stream_mode="values")
            *_, result = (event.data for event in events if event.event == "values")
            assert (result["answer"], result["usage"]["tool_calls"]) == ("Refunded 40.", 2)


def test_a_sqlite_server_database_opens(stored, tmp_path):
    database = restored(stored / "server.sqlite.sql", tmp_path / "db")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(ADD_EVENTS)
    with Server(tmp_path, *SPECS, "--db", database) as server:
        assert_threads_go_on(server)


@pytest.mark.outside
def test_a_postgres_server_database_opens(stored, tmp_path):
    import psycopg

    with Cluster(tmp_path, *SPECS) as cluster:
        with psycopg.connect(cluster.url) as connection:
            connection.execute((stored / "server.postgres.sql").read_text(encoding="utf-8"))
            connection.execute(f"SET search_path = public; {ADD_EVENTS}")
        cluster.worker()
        assert_threads_go_on(cluster.api())
