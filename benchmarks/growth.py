"""What ten times the size costs, in CPU time or stored bytes: streaming, references, the server's events, freezing."""

import asyncio
import gc
import json
import re
import sqlite3
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.common import options, table
from wayline import Budget, Plan, Step, ToolPolicy, build_agent, chat_model, freeze
from wayline.serve import Caller, Settings
from wayline.serve.intake import submit
from wayline.serve.requests import NewRun
from wayline.serve.service import Service
from wayline.state.trace import Observation, Started
from wayline.testing import ScriptedModel, call

Cost = Callable[[int], float]
Deltas = list[dict[str, Any]]


def cpu(work: Callable[[], object]) -> float:
    gc.collect()
    gc.freeze()  # or only the larger size would pay for a collection over all imported modules
    began = time.process_time()
    work()
    spent = time.process_time() - began
    gc.unfreeze()
    return spent


@ToolPolicy(read_only=True)
def look(text: str) -> str:
    """Look something up."""
    return "found"


def note(text: str) -> str:
    """Write something down."""
    return "noted"


def prose(tokens: int) -> str:
    """Words, line breaks, quotes and tags, as in an answer that holds code."""
    return "".join(("word ", "more\n", '"said" ', "<b>bold</b> ", "{it} ")[n % 5] for n in range(tokens)) + "end"


def deltas(text: str, field: str = "content") -> Deltas:
    return [{field: token} for token in re.findall(r"\S+\s*", text)]


def call_deltas(tokens: int, *, repeats_name: bool = False) -> Deltas:
    first, *rest = re.findall(r"\S+\s*", json.dumps({"text": prose(tokens)}))
    name = {"name": "look"} if repeats_name else {}
    pieces = [{"id": "1", "function": {"name": "look", "arguments": first}}]
    pieces += [{"function": {**name, "arguments": piece}} for piece in rest]
    return [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]


def json_plan(tokens: int) -> Deltas:
    """All its reads wait for a write, so none starts early."""
    steps = [
        {"id": f"E{n}", "tool": "look" if n else "note", "args": {"text": "#E0" if n else "go"}} for n in range(20)
    ]
    steps[-1]["args"] = {"text": prose(tokens)}
    return deltas(json.dumps({"steps": steps, "answer": "#E1"}))


def many_steps(tokens: int) -> Deltas:
    steps = [{"id": f"E{n}", "tool": "look", "args": {"text": "#E0"}} for n in range(1, tokens // 40)]
    return deltas(
        json.dumps({"steps": [{"id": "E0", "tool": "note", "args": {"text": "go"}}, *steps], "answer": "#E1"})
    )


def program(tokens: int) -> Deltas:
    return deltas("".join(f'v{n} = note("{n}")\n' for n in range(tokens // 100)) + "answer = v0")


DONE = deltas("Done.")
ONE_STEP = Plan(steps=[Step(id="E1", tool="look", args={"text": "it"})])
STREAMS: dict[str, tuple[dict[str, Any], Callable[[int], list[Deltas]]]] = {
    "answer": ({}, lambda n: [deltas(prose(n))]),
    "answer, text protocol": (
        {"protocol": "text"},
        lambda n: [deltas(f"Thought: {prose(n // 2)}\nFinal Answer: {prose(n // 2)}")],
    ),
    "answer, JSON protocol": (
        {"protocol": "json"},
        lambda n: [deltas(json.dumps({"thought": prose(n // 2), "action": {"answer": prose(n // 2)}}))],
    ),
    "reasoning in tags": ({}, lambda n: [deltas(f"<think>{prose(n)}</think>Done.")]),
    "reasoning in a field": ({}, lambda n: [deltas(prose(n), "reasoning_content") + DONE]),
    "tool arguments": ({}, lambda n: [call_deltas(n), DONE]),
    "tool arguments, name repeated": ({}, lambda n: [call_deltas(n, repeats_name=True), DONE]),
    "solver": ({"plan": ONE_STEP}, lambda n: [deltas(prose(n))]),
    "planner, one long step": ({"strategy": "hybrid"}, lambda n: [json_plan(n), DONE]),
    "planner, many steps": ({"strategy": "hybrid"}, lambda n: [many_steps(n), DONE]),
    "planner, program": ({"strategy": "hybrid"}, lambda n: [program(n), DONE]),
}


def packets(body: bytes) -> Iterator[bytes]:
    return (body[start : start + 1400] for start in range(0, len(body), 1400))


async def arriving(body: bytes) -> AsyncIterator[bytes]:
    """Other tasks get a turn between packets, as they do with a socket."""
    for packet in packets(body):
        await asyncio.sleep(0)
        yield packet


def answering(body: Callable[[], Iterator[bytes] | AsyncIterator[bytes]]) -> httpx2.MockTransport:
    return httpx2.MockTransport(lambda request: httpx2.Response(200, content=body()))


def endpoint(replies: list[Deltas]) -> dict[str, Any]:
    """The settings of a model whose HTTP client gives the replies as server-sent events, with no socket."""

    def events(reply: Deltas) -> bytes:
        choices = [*({"delta": delta} for delta in reply), {"delta": {}, "finish_reason": "stop"}]
        return "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode()

    bodies = iter([events(reply) for reply in replies])
    return {
        "model": "mock",
        "base_url": "http://127.0.0.1/v1",
        "api_key": "unused",
        "http_client": httpx2.Client(transport=answering(lambda: packets(next(bodies)))),
        "http_async_client": httpx2.AsyncClient(transport=answering(lambda: arriving(next(bodies)))),
    }


def last_streamed(graph: Any, mode: str, input: dict[str, Any], stream_mode: str) -> Any:
    async def last() -> Any:
        latest = None
        async for event in graph.astream(input, stream_mode=stream_mode):
            latest = event
        return latest

    return deque(graph.stream(input, stream_mode=stream_mode), maxlen=1)[0] if mode == "sync" else asyncio.run(last())


def streaming(case: str, mode: str, tokens: int) -> float:
    settings, replies = STREAMS[case]
    model = chat_model(**endpoint(replies(tokens)))
    agent = build_agent(model, [look, note], budget=Budget(tool_calls=None), **settings)

    def work() -> None:
        assert last_streamed(agent, mode, {"task": "go"}, "custom").stop_reason == "done"

    return cpu(work)


def bare_streaming(mode: str, tokens: int) -> float:
    """One node that calls `ChatOpenAI`, with nothing of Wayline's."""
    model = ChatOpenAI(**endpoint([[{"role": "assistant", **delta} for delta in deltas(prose(tokens))]]))
    node = (lambda state: state["messages"]) | model | (lambda reply: {"messages": [reply]})
    graph = StateGraph(MessagesState).add_node("model", node).add_edge(START, "model").compile()
    return cpu(lambda: last_streamed(graph, mode, {"messages": ["go"]}, "messages"))


def references(reader: str, size: int) -> float:
    """Each step takes one row of a result that is JSON text. Then a template or the solver reads them all."""
    text = json.dumps({"rows": [{"id": n, "name": f"row {n}", "about": ["word"] * 20} for n in range(size)]})

    def rows() -> str:
        """List the rows."""
        return text

    steps = [Step(id=f"E{n + 1}", tool="note", args={"text": f"#E0.rows[{n}].name"}) for n in range(size)]
    answer = " ".join(f"#E0.rows[{n}].id" for n in range(size)) if reader == "template" else None
    plan = Plan(steps=[Step(id="E0", tool="rows"), *steps], answer=answer)
    agent = build_agent(ScriptedModel(["Done."]), [rows, note], plan=plan)

    def work() -> None:
        assert agent.invoke({"task": "go"})["stop_reason"] == "done"

    return cpu(work)


def served(runs: int, turns: int) -> float:
    """The bytes of the server's own tables and indexes, after runs that stream `values` on one thread."""
    script = [reply for _ in range(runs) for reply in (*(call("note", text=f"{n}") for n in range(turns)), prose(50))]
    agent = build_agent(ScriptedModel(script), [note], budget=Budget(model_calls=None))

    async def serve(path: Path) -> None:
        service = Service({"agent": agent}, Settings(db=str(path)))
        await service.start()
        try:
            for n in range(runs):
                asked = {"assistant_id": "agent", "if_not_exists": "create", "stream_mode": ["values"]}
                _, run = await submit(
                    service, Caller(""), "1", NewRun.model_validate({**asked, "input": {"task": f"Do {n}."}})
                )
                assert (await service.join(run))["stop_reason"] == "done"
        finally:
            await service.stop()

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(serve(path := Path(folder, "db")))
        with closing(sqlite3.connect(path)) as database:
            return float(database.execute("SELECT sum(payload) FROM dbstat WHERE name LIKE '%wayline%'").fetchone()[0])


def past_calls(shape: str, size: int, seed: int) -> Iterator[tuple[str, dict[str, Any], Any]]:
    for n in range(seed, seed + size):
        if shape == "chain":
            yield "get_next", {"key": f"K{n}", "unit": "kg"}, {"key": f"K{n + 1}", "unit": "kg"}
        elif shape == "templates":
            yield "calculate", {"expression": f"{n + 2} + {seed + 2}"}, n + 3
        else:
            yield "send_mail", {"to": f"K{n}"}, "sent"


def freezing(shape: str, size: int) -> float:
    """Two runs with other values. In `inputs`, the task names a value for every call."""

    def result(seed: int) -> dict[str, Any]:
        named = ", ".join(f"K{n}" for n in range(seed, seed + (size if shape == "inputs" else 1)))
        calls = [
            Observation(id=str(n), tool=tool, args=args, value=value, at=n, read_only=tool != "send_mail")
            for n, (tool, args, value) in enumerate(past_calls(shape, size, seed))
        ]
        trace = [Started(task=f"Begin with {named} and {seed + 2}.", strategy="react"), *calls]
        return {"stop_reason": "done", "trace": trace, "answer": f"It is {calls[-1].value}."}

    results = [result(10_000), result(50_000)]

    def work() -> None:
        assert f"result_{size} = " in freeze(results).to_python()

    return cpu(work)


def cases() -> Iterator[tuple[str, str, int, Cost]]:
    """Each with its unit and its smaller size."""
    for mode in ("sync", "async"):
        yield f"Stream: bare StateGraph, {mode}", "CPU s", 2000, partial(bare_streaming, mode)
    for case in STREAMS:
        for mode in ("sync", "async"):
            yield f"Stream: {case}, {mode}", "CPU s", 2000, partial(streaming, case, mode)
    for reader in ("template", "solver"):
        yield f"References into JSON text, {reader}", "CPU s", 100, partial(references, reader)
    yield "Server: runs on a thread", "MB", 10, lambda size: served(size, 1) / 1e6
    yield "Server: turns in a run", "MB", 10, lambda size: served(1, size) / 1e6
    for shape in ("chain", "templates", "inputs"):
        yield f"Freeze: {shape}", "CPU s", 100, partial(freezing, shape)


def main() -> None:
    given = options(__doc__, only="")
    rows = []
    for name, unit, size, cost in cases():
        if re.search(given.only, name):
            tries = 5 if unit == "CPU s" else 1
            cost(size)
            small, large = map(min, zip(*[(cost(size), cost(size * 10)) for _ in range(tries)], strict=True))
            rows.append([name, size, unit, small, large, f"{large / small:.1f}"])
    table(["Case", "Size", "Unit", "At that size", "At ten times", "Ratio"], rows)


if __name__ == "__main__":
    main()
