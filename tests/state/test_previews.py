"""Tracing, drawing and serving look at a user's values, and leave them as they are."""

import csv
import enum
import io
import json
import sqlite3
from collections import UserDict, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import END, START
from pydantic import BaseModel, SecretStr, field_serializer

from wayline import Workflow, draw
from wayline.serve.shapes import wire
from wayline.state.previews import preview


class Model(BaseModel):
    held: Any


@dataclass(slots=True)
class Slotted:
    held: Any


class Simple:
    def __init__(self, held):
        self.held = held


HOLDERS = {
    "bare": lambda it: it,
    "list": lambda it: [[it]],
    "dict": lambda it: {"a": {"b": it}},
    "key": lambda it: {it: 1},
    "set": lambda it: {it},
    "deque": lambda it: deque([it]),
    "named tuple": namedtuple("Pair", "held"),
    "mapping": lambda it: UserDict(held=it),
    "model": lambda it: Model(held=[it]),
    "dataclass": Slotted,
    "object": Simple,
    "namespace": lambda it: SimpleNamespace(held=it),
    "message": lambda it: AIMessage("", tool_calls=[{"id": "1", "name": "load", "args": {"rows": it}}]),
    "table": lambda it: pd.DataFrame({"held": [it]}),
}


@pytest.mark.parametrize("look", [lambda value: preview(value, 3000), wire], ids=["trace", "server"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_no_iterator_is_used_up_at_any_depth(holder, look):
    with closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute("VALUES (1), (2)")
        for rows in ((n for n in "ab"), io.StringIO("a\nb"), csv.DictReader(["n", "1", "2"]), cursor):
            json.dumps(look(HOLDERS[holder](rows)))
            assert len(list(rows)) == 2


@pytest.mark.parametrize("key", ["rows", "messages", "ledger"])
def test_the_next_node_and_the_caller_get_their_rows(key):
    flow = Workflow(TypedDict("State", {key: Any, "first": int}, total=False))
    flow.add_node("load", lambda state: {key: iter([40, 25])})
    flow.add_node("take", lambda state: {"first": next(state[key])})
    result = flow.add_edge(START, "load").add_edge("load", "take").add_edge("take", END).compile().invoke({})
    assert "list_iterator" in draw(result).html
    assert (result["first"], list(result[key])) == (40, [25])


@pytest.mark.parametrize("base", [object, list, tuple, dict, set, str, int, float])
def test_none_of_a_values_own_code_runs(base):
    ran = []
    names = ["iter", "reversed", "len", "getitem", "getattribute", "getattr", "str", "repr", "bool", "int", "float"]
    spies = {
        name: lambda *args, name=name: ran.append(name) for name in [*(f"__{n}__" for n in names), "items", "keys"]
    }
    lazy = type("Lazy", (base,), {**spies, "__class__": property(spies["items"])})()
    json.dumps(preview({"a": [lazy, Slotted(lazy), Simple(lazy)], "b": lazy}, 3000))
    assert ran == []


def test_data_is_shown_and_a_secret_is_not():
    class Login(BaseModel):
        key: SecretStr
        day: date

        @field_serializer("day")
        def refuse(self, day):
            raise AssertionError

    colour = enum.Enum("Colour", {"RED": "red"})
    values = [Login(key="hunter2", day=date(2026, 1, 2)), Decimal("1.50"), colour.RED, np.int64(3), Simple((1, 2))]
    assert preview([*values, pd.DataFrame({"at": [pd.Timestamp(2026, 1, 2)]})], 3000) == [
        *({"key": "<SecretStr>", "day": "2026-01-02"}, "1.50", "red", 3, {"held": [1, 2]}),
        [{"at": "2026-01-02T00:00:00"}],
    ]


def test_a_huge_or_circular_value_has_a_small_preview():
    circle = []
    circle.append(circle)
    table = np.broadcast_to(0, (10**6, 10**6))
    for value in (circle, table, range(10**15), 1 << 10**8, {"k" * 10**6: 1}, set(range(10**5)), Simple(circle)):
        assert len(json.dumps(preview(value, 3000))) < 4000
    assert preview(table, 3000) == "<ndarray 1,000,000 × 1,000,000>"
