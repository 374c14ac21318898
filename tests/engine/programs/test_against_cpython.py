"""A program means what CPython would make of it, whatever happens between its calls."""

import asyncio
import json
import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.engine.programs import typed
from tests.engine.programs.generated import Crash, World, in_cpython, program
from wayline import Plan, Strategy, build_agent
from wayline.engine.calls.typed_arguments import as_value
from wayline.state.media import from_bytes
from wayline.state.typed import note_of, restored
from wayline.state.values import plain
from wayline.testing import ScriptedModel

CONFIG = {"configurable": {"thread_id": "t"}}


def in_wayline(text, seed, chance, is_async, is_troubled):
    """Each resume gets a new agent, as it would in a new process. Also gives how many there were."""
    world, saver = World(seed, chance.sample(range(1, 25), 3) if is_troubled else ()), InMemorySaver()
    input, resumes = {"task": "go"}, 0
    while True:
        agent = build_agent(
            ScriptedModel(lambda messages: "CANNOT: it failed"),
            world.tools(),
            plan=Plan.from_python(text),
            strategy=Strategy.named("rewoo"),
            approve=["note", "sign"] if is_troubled else [],
            checkpointer=saver,
        )
        try:
            result = asyncio.run(agent.ainvoke(input, CONFIG)) if is_async else agent.invoke(input, CONFIG)
        except Crash:
            input = None
        else:
            if "__interrupt__" not in result:
                return result, world.writes, resumes
            input = Command(resume={question.id: {"type": "approve"} for question in result["__interrupt__"]})
        resumes += 1


def check(seed, is_async, is_troubled):
    chance = random.Random(seed)
    text = program(chance)
    answer, writes = in_cpython(text, seed)
    result, made, resumes = in_wayline(text, seed, chance, is_async, is_troubled)
    assert made == writes, text
    assert result["stop_reason"] == ("failed" if answer is None else "done"), (text, result["stop_detail"])
    assert answer is None or json.loads(result["answer"]) == json.loads(json.dumps(answer)), text
    return resumes


@pytest.mark.parametrize("is_async", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_troubled", [False, True])
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_the_answer_and_the_writes_are_cpythons(seed, is_async, is_troubled):
    check(seed, is_async, is_troubled)


@settings(max_examples=300)
@given(seed=st.integers(0, 2**32))
def test_a_value_comes_back_from_its_data_and_its_note_as_json(seed):
    value, files = typed.value(random.Random(seed), 3), {}
    data = plain(value, lambda part: from_bytes(part, files) if isinstance(part, bytes) else part)
    data, note = json.loads(json.dumps([data, note_of(value, data)]))
    assert typed.exactly(restored(data, note, files, partial(as_value, classes={}))) == typed.exactly(value)


def test_the_troubles_do_happen():
    assert sum(check(seed, is_async=False, is_troubled=True) for seed in range(8)) >= 8
