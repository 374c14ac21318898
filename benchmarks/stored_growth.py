"""What a thread costs: with one large result, with ten times the tasks or approvals, and when it is pruned.

Each growth case runs on SQLite, and also on a graph that has only LangGraph in it.
`--only savers` needs PostgreSQL, so it runs only when it is asked for.
"""

import base64
import random
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send, interrupt

from benchmarks.cluster import Database
from benchmarks.common import THREAD, options, runner, table
from wayline import Budget, Plan, Step, Workflow, build_agent
from wayline.state.schema import Messages
from wayline.testing import ScriptedModel, call

UNLIMITED = Budget(model_calls=None, tool_calls=None)
USES = 10
Case = tuple[Any, int]
"""A graph, and how many tasks it is given."""


def large(kind: str, size: int) -> Any:
    """Random, so that compression gains little. Lines and quotes make its JSON differ from it."""
    text = base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()
    if kind == "text":
        return '"\n'.join(text[at : at + 78] for at in range(0, size, 80))
    return [{"id": at, "name": text[at : at + 80]} for at in range(0, size, 100)]


def using(value: Any, how: str) -> Any:
    """An agent in which ten steps use one result."""

    def fetch() -> Any:
        """Get the data."""
        return value

    def use(data: Any, n: int) -> Any:
        """Use the data."""
        return data if how == "returned again" else len(data)

    def uses(n: int) -> Step:
        if how == "subagent":
            return Step(id=f"U{n}", agent="reader", goal=f"Read part {n} of #E0")
        return Step(id=f"U{n}", tool="use", args={"data": f"Part {n}: #E0." if how == "in a text" else "#E0", "n": n})

    if how == "ReAct":
        script = [*(call("use", data="", n=n) for n in range(USES)), "done"]
        return build_agent(ScriptedModel([call("fetch"), *script]), [fetch, use])
    plan = Plan(steps=[Step(id="E0", tool="fetch"), *map(uses, range(USES))], answer="done")
    if how == "program":
        plan = Plan.parse(f"data = fetch()\nfor n in range({USES}):\n    use(data, n)\nreturn 'done'")
    reader = build_agent(ScriptedModel(lambda messages: "read"), name="reader", description="Reads.")
    approve = ["use"] if how == "approved" else []
    return build_agent(ScriptedModel(), [fetch, use, reader], plan=plan, approve=approve)


def pay(n: int) -> str:
    """Pay a bill."""
    return f"paid {n}"


def conversation(size: int) -> Case:
    model = ScriptedModel(lambda messages: "done" if messages[-1].type == "tool" else call("pay", n=len(messages)))
    return build_agent(model, [pay]), size


def approvals(how: str, size: int) -> Case:
    if how == "ReAct":
        model = ScriptedModel([*(call("pay", n=n) for n in range(size)), "done"])
        return build_agent(model, [pay], approve=["pay"], budget=UNLIMITED), 1
    plan = Plan(steps=[Step(id=f"E{n}", tool="pay", args={"n": n}) for n in range(size)], answer="done")
    if how == "loop":
        plan = Plan.parse(f"for n in range({size}):\n    pay(n)\nreturn 'done'")
    return build_agent(ScriptedModel(), [pay], plan=plan, approve=["pay"], budget=UNLIMITED), 1


class Bare(TypedDict, total=False):
    task: str
    messages: Messages


def bare(how: str, size: int) -> Case:
    """Nodes that only append a message, or only ask."""

    def say(state: Any) -> Bare:
        return {"messages": [AIMessage("done", id=str(len(state["messages"])))]}

    def ask(state: Any) -> None:
        interrupt("May I?")

    def ask_all(state: Any) -> None:
        for _ in range(size):
            ask(state)

    graph = StateGraph(Bare)
    if how == "conversation":
        graph.add_sequence([(name, say) for name in ("begin", "think", "act", "answer")]).add_edge(START, "begin")
    elif how == "ReAct":
        graph.add_sequence([("think", say), ("ask", ask), ("act", say)]).add_edge(START, "think")
        graph.add_conditional_edges("act", lambda state: "think" if len(state["messages"]) < 2 * size else [])
    elif how == "loop":
        graph.add_node("ask", ask_all).add_edge(START, "ask")
    else:
        graph.add_node("ask", ask).add_conditional_edges(START, lambda state: [Send("ask", n) for n in range(size)])
    return graph.compile(), size if how == "conversation" else 1


def finish(run: Callable[[Any], Any]) -> Any:
    """Give a task, and approve what it asks one by one."""
    result = run({"task": "Go."})
    while asked := result.get("__interrupt__"):
        result = run(Command(resume={asked[0].id: {"type": "approve"}}))
    assert result.get("stop_reason", "done") == "done", result["stop_detail"]
    return result


def cost(graph: Any, tasks: int, mode: str = "sync") -> tuple[float, int]:
    """CPU seconds, and the bytes of the file."""
    with tempfile.TemporaryDirectory() as folder:
        with runner(graph, mode, Path(folder, "db")) as run:
            began = time.process_time()
            for _ in range(tasks):
                finish(run)
            spent = time.process_time() - began
        return spent, sum(file.stat().st_size for file in Path(folder).iterdir())


def bytes_in_memory(saver: InMemorySaver) -> int:
    def size(part: object) -> int:
        if isinstance(part, dict):
            return sum(map(size, part.items()))
        return sum(map(size, part)) if isinstance(part, tuple) else len(part) if isinstance(part, bytes | str) else 0

    return size((saver.storage, saver.writes, saver.blobs))


def bytes_in_postgres(url: str) -> int:
    """Of the checkpointer's tables, with their indexes."""
    import psycopg

    tables = "unnest(ARRAY['checkpoints', 'checkpoint_blobs', 'checkpoint_writes']::regclass[]) AS name"
    with psycopg.connect(url) as connection:
        return sum(size for (size,) in connection.execute(f"SELECT pg_total_relation_size(name) FROM {tables}"))


def on_each_saver(make: Callable[[], Any], url: str) -> list[int]:
    """The bytes in memory, on SQLite through `invoke` and `ainvoke`, and on PostgreSQL."""
    from langgraph.checkpoint.postgres import PostgresSaver

    make().copy({"checkpointer": (memory := InMemorySaver())}).invoke({"task": "Go."}, THREAD)
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        before = bytes_in_postgres(url)
        make().copy({"checkpointer": saver}).invoke({"task": "Go."}, {"configurable": {"thread_id": uuid.uuid4().hex}})
    on_sqlite = [cost(make(), 1, mode)[1] for mode in ("sync", "async")]
    return [bytes_in_memory(memory), *on_sqlite, bytes_in_postgres(url) - before]


def growth(make: Callable[[int], Case], size: int) -> list[str]:
    small = sorted(cost(*make(size)) for _ in range(3))[1]
    big = cost(*make(size * 10))
    return [f"{big[0] / small[0]:.1f}", f"{big[1] / small[1]:.1f}", f"{big[0] / size * 100:.1f}"]


class Tally(TypedDict, total=False):
    task: str
    answer: str
    total: int


def ticking(how: str) -> Any:
    """A graph that makes one write in each task."""
    model = ScriptedModel(lambda messages: "done" if messages[-1].type == "tool" else call("pay", n=1))
    if how != "Workflow":
        return build_agent(model, [pay])
    flow = Workflow(Tally).add_agent("clerk", build_agent(model, [pay]), task="{task}", into="answer")
    flow.add_node("count", lambda state: {"total": state.get("total", 0) + 1})
    return flow.add_edge(START, "clerk").add_edge("clerk", "count").add_edge("count", END).compile()


def pruned(how: str, ticks: int, *, prunes: bool) -> list[float]:
    """The KB of the SQLite file after a tenth of the ticks and after all, and the CPU ms of the last prune."""
    task: dict[str, Any] = {"task": "Go."}
    if how == "Agent that forgets":
        task = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("Go.")]}
    sizes, spent = [], 0.0
    with tempfile.TemporaryDirectory() as folder, SqliteSaver.from_conn_string(f"{folder}/db") as saver:
        graph = ticking(how).copy({"checkpointer": saver})
        for tick in range(1, ticks + 1):
            assert graph.invoke(task, THREAD)["answer"] == "done"
            began = time.process_time()
            assert not prunes or graph.prune(THREAD) == (tick > 1)
            spent = time.process_time() - began
            if tick in (ticks // 10, ticks):
                pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                sizes.append(saver.conn.execute(pages).fetchone()[0] / 1000)
    return [*sizes, spent * 1000]


def main() -> None:
    given = options(__doc__, only="", size=20)
    if given.only in ("", "large"):
        rows = []
        for how in ("whole", "in a text", "returned again", "approved", "subagent", "program", "ReAct"):
            costs = [cost(using(large(kind, 5_000_000), how), 1) for kind in ("text", "rows")]
            rows.append([how, *(f"{each:.1f}" for seconds, size in costs for each in (size / 1e6, seconds))])
        table(["A 5 MB result", "Text, MB", "CPU s", "Rows, MB", "CPU s"], rows)
    if given.only == "savers":
        with Database() as database:
            sizes = {
                how: on_each_saver(partial(using, large("text", 5_000_000), how), database.url)
                for how in ("whole", "program", "ReAct")
            }
        rows = [[how, *(f"{size / 1e6:.1f}" for size in each)] for how, each in sizes.items()]
        table(["A 5 MB text, MB", "Memory", "SQLite", "SQLite, async", "PostgreSQL"], rows)
    if given.only in ("", "growth"):
        cases = {"conversation": conversation} | {how: partial(approvals, how) for how in ("ReAct", "loop", "at once")}
        rows = [
            [how, *growth(make, given.size), *growth(partial(bare, how), given.size)] for how, make in cases.items()
        ]
        heads = ["CPU ratio", "Bytes ratio", "CPU ms each"]
        table(["Case", *heads, *(f"LangGraph alone: {head}" for head in heads)], rows)
    if given.only in ("", "pruned"):
        ticks, rows = given.size * 10, []
        for how in ("Workflow", "Agent that forgets", "Agent"):
            figures = [*pruned(how, ticks, prunes=False)[:2], *pruned(how, ticks, prunes=True)]
            rows.append([how, *(f"{each:,.0f}" for each in figures)])
        counts = [f"{kind}KB at {count}" for kind in ("", "Pruned, ") for count in (ticks // 10, ticks)]
        table(["A task each tick", *counts, "CPU ms, last prune"], rows)


if __name__ == "__main__":
    main()
