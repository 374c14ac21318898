"""Random graphs of plain nodes give the same values as a `Workflow` and as a `StateGraph`."""

import asyncio
import dataclasses
import operator
from collections import Counter
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest
from hypothesis import event, given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from typing_extensions import TypedDict

from tests.kit import THREAD
from wayline import Workflow

WORDS, NUMBERS = st.sampled_from(["a", "b", "cc"]), st.integers(-2, 5)
KEYS = {  # each key's type, reducer and values. The last three have the names of a workflow's own keys
    "note": (str, None, WORDS),
    "limit": (int | None, None, st.none() | NUMBERS),
    "total": (int, operator.add, NUMBERS),
    "due": (Decimal, operator.add, NUMBERS.map(Decimal)),
    "best": (int, lambda old, new: max(old, new), NUMBERS),
    "log": (list[str], operator.add, st.lists(WORDS, max_size=2)),
    "seen": (dict[str, int], operator.or_, st.dictionaries(WORDS, NUMBERS, max_size=2)),
    "usage": (int, operator.add, NUMBERS),
    "ledger": (list[int], None, st.lists(NUMBERS, max_size=2)),
    "trace": (str, operator.add, WORDS),
}
KINDS = st.sampled_from(["typed dict", "dataclass", "pydantic", "pydantic dataclass"])


def alias(key):
    return key.upper()


def schema_of(name, kind, keys, defaults, aliased, *, takes_names):
    hints = {key: Annotated[KEYS[key][0], KEYS[key][1]] if KEYS[key][1] else KEYS[key][0] for key in keys}
    if kind == "typed dict":
        return TypedDict(name, hints, total=False)
    body = {"__annotations__": hints}
    for key in keys:
        options = {"default_factory": lambda key=key: defaults[key]} if key in defaults else {}
        if kind == "dataclass":
            body[key] = dataclasses.field(**options)
        else:
            body[key] = pydantic.Field(alias=alias(key) if key in aliased else None, **options)
    config = pydantic.ConfigDict(validate_by_name=takes_names)
    if kind == "pydantic":
        return type(name, (pydantic.BaseModel,), {**body, "model_config": config})
    if kind == "dataclass":
        return dataclasses.dataclass(kw_only=True)(type(name, (), body))
    return pydantic.dataclasses.dataclass(kw_only=True, config=config)(type(name, (), body))


def values_of(keys):
    return st.fixed_dictionaries({}, optional={key: KEYS[key][2] for key in keys})


@st.composite
def cases(draw):
    keys = draw(st.lists(st.sampled_from(list(KEYS)), min_size=1, max_size=5, unique=True))
    some = st.lists(st.sampled_from(keys), min_size=1, unique=True)
    required = draw(st.lists(st.sampled_from(keys), max_size=1))
    step = st.fixed_dictionaries(
        {
            "update": values_of(keys),
            "returns": st.sampled_from(["dict", "dict", "state", "overwrite", "nothing"]),
            "pauses": st.booleans(),
            "next": st.sampled_from(["edge", "router", "command", "send", "join"]),
        }
    )
    return {
        "keys": keys,
        "state": (draw(KINDS), keys),
        "input": draw(st.none() | st.tuples(KINDS, some)),
        "output": draw(st.none() | st.tuples(KINDS, some)),
        "defaults": {key: draw(KEYS[key][2]) for key in keys if key not in required},
        "aliased": draw(st.just([]) | some),
        "takes_names": draw(st.booleans()),
        "by_alias": draw(st.booleans()),
        "steps": draw(st.lists(step, min_size=1, max_size=3)),
        "turns": [
            {**draw(values_of(keys)), **{key: draw(KEYS[key][2]) for key in required}}
            for _ in range(draw(st.integers(1, 2)))
        ],
        "version": draw(st.sampled_from(["v1", "v2"])),
        "method": draw(st.sampled_from(["invoke", "ainvoke", "stream", "astream"])),
        "is_stored": draw(st.booleans()),
    }


def shown(value):
    """Return a state's class and values, without what a workflow adds to a dict."""
    if isinstance(value, dict | None):
        return "dict", dict(value or {})
    return type(value).__name__, dict(vars(value))


def build(kind, case, seen, *, takes_names):
    """Build the case's graph. Its nodes and routers note in `seen` what they are given."""
    schemas = {
        part: case[part] and schema_of(part, *case[part], case["defaults"], case["aliased"], takes_names=takes_names)
        for part in ("state", "input", "output")
    }
    flow = kind(schemas["state"], input_schema=schemas["input"], output_schema=schemas["output"])
    reduced = [key for key in case["keys"] if KEYS[key][1]]

    def looks(name, state):
        seen[name, repr(shown(state))] += 1
        return len(repr(shown(state))) % 2

    def add(name, step, then):
        def work(state):
            is_odd = looks(name, state)
            if step["pauses"] and case["is_stored"]:
                looks(name, {"answer": interrupt(name)})
            overwrites = {key: Overwrite(value) for key, value in step["update"].items() if key in reduced}
            update = {"dict": step["update"], "state": state, "overwrite": overwrites}.get(step["returns"])
            return Command(update=update, goto=END if is_odd else then) if step["next"] == "command" else update

        def branch(state):
            looks(f"{name} branch", state)
            return {key: value for key, value in step["update"].items() if key in reduced}

        flow.add_node(name, work, destinations=(then, END) if step["next"] == "command" else None)
        sides = [f"{name} left", f"{name} right"]
        if step["next"] == "edge":
            flow.add_edge(name, then)
        elif step["next"] == "router":
            flow.add_conditional_edges(name, lambda state: END if looks("router", state) else then, [then, END])
        elif step["next"] == "send":
            flow.add_node(sides[0], branch).add_edge(sides[0], then)
            flow.add_conditional_edges(name, lambda state: [Send(sides[0], {"n": n}) for n in range(2)], sides[:1])
        elif step["next"] == "join":
            for side in sides:
                flow.add_node(side, branch).add_edge(name, side)
            return sides, then
        return None

    names = [*(f"step {number}" for number in range(len(case["steps"]))), END]
    for join in [add(*each) for each in zip(names, case["steps"], names[1:], strict=False)]:
        if join:
            flow.add_edge(*join)
    return flow.add_edge(START, names[0]).compile(InMemorySaver() if case["is_stored"] else None)


def states_from(graph, case, given):
    """Run a graph once, and return the states that it gave, each with the questions that it had."""
    options = {"version": case["version"]}
    if "stream" in case["method"]:
        options["stream_mode"] = "values"
        if case["version"] == "v2" and case["output"]:  # or LangGraph gives the output's class every key
            options["output_keys"] = graph.output_channels

    async def in_async():
        if case["method"] == "ainvoke":
            return [await graph.ainvoke(given, THREAD, **options)]
        return [chunk async for chunk in graph.astream(given, THREAD, **options)]

    if case["method"] == "invoke":
        results = [graph.invoke(given, THREAD, **options)]
    else:
        results = (
            list(graph.stream(given, THREAD, **options)) if case["method"] == "stream" else asyncio.run(in_async())
        )
    for result in results:
        if case["version"] == "v1":
            value, asked = result, (result or {}).get("__interrupt__", ())
        elif isinstance(result, dict):
            value, asked = result["data"], result["interrupts"]
        else:
            value, asked = result.value, result.interrupts
        yield own(case, value), [question.value for question in asked]


def own(case, value):
    kind, values = shown(value)
    added = {"usage", "trace", "ledger", "__interrupt__"} - {*case["keys"]} if kind == "dict" else ()
    return kind, {key: value for key, value in values.items() if key not in added}


def history(kind, case, *, takes_names, by_alias):
    """Return what can be seen of the turns: results, stored states, errors, and what the nodes were given."""
    seen, told = Counter(), []
    graph = build(kind, case, seen, takes_names=takes_names)
    has_aliases = by_alias and "pydantic" in (case["input"] or case["state"])[0]
    is_whole = not case["output"] or ("stream" in case["method"] and case["version"] == "v1")
    keys = case["keys"] if is_whole else case["output"][1]
    last = blank = "dict", {key: KEYS[key][0]() for key in keys if KEYS[key][1]}
    for turn in case["turns"]:
        last = last if case["is_stored"] else blank
        given = {alias(key) if has_aliases and key in case["aliased"] else key: value for key, value in turn.items()}
        while given is not None:
            try:
                states = list(states_from(graph, case, given))
            except (TypeError, pydantic.ValidationError) as error:  # a key with no default has no value
                event("refused")
                return [*told, type(error)], seen
            for state, asked in states:
                # A `StateGraph` gives no state, or None, until a key is written. A workflow always has its usage.
                state = last if state == ("dict", {}) else state
                told += [(state, asked)] if asked or state != last else []
                last = state
            if case["is_stored"]:
                stored = graph.get_state(THREAD)
                told.append((own(case, stored.values), stored.next))
            given = Command(resume="yes") if states and states[-1][1] else None
    return told, seen


@pytest.mark.filterwarnings("ignore:The key .* has a reducer")
@given(cases())
def test_a_workflow_of_plain_nodes_gives_what_a_state_graph_gives(case):
    """A `StateGraph` loses an aliased field unless its class and its input go by names, so it is given those."""
    expected = history(StateGraph, case, takes_names=True, by_alias=False)
    assert history(Workflow, case, takes_names=case["takes_names"], by_alias=case["by_alias"]) == expected
