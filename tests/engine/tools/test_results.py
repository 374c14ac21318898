"""Nothing is lost on the way to plain data, and a call that worked never fails for its value's sake."""

import enum
import json
import sqlite3
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field, computed_field

from tests.kit import THREAD, records
from wayline import Plan, build_agent
from wayline.errors import AuthorError
from wayline.state.values import plain
from wayline.testing import ScriptedModel, call


class Point(NamedTuple):
    lat: float
    lon: float


class Colour(enum.Enum):
    RED = "red"


class Order:
    def __init__(self):
        self.id, self._secret = 7, "s"


class Broken:
    def __str__(self):
        raise ValueError


@dataclass
class Box:
    held: Any


class Model(BaseModel):
    held: Any = Field(serialization_alias="Held")
    secret: str = Field("s", exclude=True)


def row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id, 'a' AS name, 2 AS id").fetchone()


def circle():
    items = [1]
    items.append(items)
    return items


CASES = [
    ([pd.NaT, pd.NA, np.datetime64("NaT", "s")], [None] * 3),
    (pd.Series({"north": 3, "south": 4}), {"north": 3, "south": 4}),
    (pd.Series([1, 2], index=["a", "a"]), {"a": 1, "a (2)": 2}),
    (pd.Series([5, 6]), [5, 6]),
    (np.array([[1, 2]]), [[1, 2]]),
    ([np.float32(0.5), np.int64(2), np.bool_(True), np.str_("a")], [0.5, 2, True, "a"]),
    (np.array(["2026-01-02"], dtype="datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
    (row(), {"id": 1, "name": "a", "id (2)": 2}),
    (Point(1.5, 2.5), {"lat": 1.5, "lon": 2.5}),
    ({1: "number", "1": "text", (1, 2): "pair"}, {"1 (2)": "number", "1": "text", "[1, 2]": "pair"}),
    (
        [Counter("aa"), MappingProxyType({"a": 1}), deque([1]), {"a": 1}.keys(), range(2)],
        [{"a": 2}, {"a": 1}, [1], ["a"], [0, 1]],
    ),
    ({"rows": (n for n in range(2))}, {"rows": [0, 1]}),
    ([date(2026, 1, 2), Decimal("1.10"), Colour.RED, 2**64], ["2026-01-02", "1.10", "red", str(2**64)]),
    ([Order(), SimpleNamespace(a=1), Broken()], [{"id": 7}, {"a": 1}, "<Broken>"]),
    ([Box(pd.NaT), Model(held=row())], [{"held": None}, {"Held": {"id": 1, "name": "a", "id (2)": 2}}]),
    (Model(held=pd.NaT), {"Held": None}),
    (["café".encode(), "a\ud800", "a\0b"], ["café", "a\\ud800", "a\0b"]),
    (circle(), [1, "[circular reference]"]),
    (10**5000, "1" + "0" * 5000),
]


def stored_value(returned, wrap=lambda function: function):
    def get():
        """Gets."""
        return returned

    agent = build_agent(ScriptedModel([call("get"), "Done."]), [wrap(get)], checkpointer=InMemorySaver())
    assert agent.invoke("go", THREAD)["stop_reason"] == "done"
    [observation] = records(agent.get_state(THREAD).values, "observation")
    assert observation.status == "done"
    return observation.value


@pytest.mark.parametrize(("returned", "value"), CASES, ids=range(len(CASES)))
def test_a_value_is_kept_whole(returned, value):
    assert stored_value(returned) == value


@pytest.mark.parametrize(
    ("frame", "rows"),
    [
        (pd.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
        (pd.DataFrame({"k": ["a"], "n": [2]}).groupby("k").sum(), [{"k": "a", "n": 2}]),
        (pd.DataFrame({"at": pd.to_datetime(["2026-01-02", None])}), [{"at": "2026-01-02T00:00:00"}, {"at": None}]),
    ],
)
def test_a_small_table_has_its_rows_in_its_reference(frame, rows):
    assert stored_value(frame)["rows"] == rows


def test_content_beside_an_artifact_is_kept_whole():
    returned = (pd.DataFrame({"n": range(100)}), None)
    assert len(stored_value(returned, tool(response_format="content_and_artifact"))["rows"]) == 100


@pytest.mark.parametrize("levels", [260, 5000])
def test_what_lies_too_deep_becomes_json_text(levels):
    value = "end"
    for _ in range(levels):
        value = {"next": value}
    assert json.dumps(stored_value(value)).count("next") == levels


KEYS = st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["1", "1 (2)", "null", "true", "é", b"1"])


@given(st.dictionaries(KEYS, st.just(0)))
def test_no_key_is_lost_and_plain_data_stays_as_it_is(keys):
    value = {key: number for number, key in enumerate(keys)}
    assert list(plain(value).values()) == list(value.values()) and plain(plain(value)) == plain(value)
    assert all(plain(value)[key] == value[key] for key in value if isinstance(key, str))


def test_a_return_type_is_shown_as_its_value_comes():
    class Bill(BaseModel):
        net: int = Field(serialization_alias="Net")

        @computed_field
        def gross(self) -> int:
            return self.net * 2

    def bill() -> Bill:
        return Bill(net=2)

    def where() -> Point:
        return Point(1.5, 2.5)

    program = Plan.from_python('answer = bill()["Net"] + bill()["gross"] + where().lon')
    assert build_agent(ScriptedModel(), [bill, where], plan=program).invoke("go")["answer"] == "8.5"


def test_a_program_cannot_unpack_a_record_into_its_keys():
    class Place(TypedDict):
        lat: float
        lon: float

    def where() -> Place:
        return {"lat": 1.5, "lon": 2.5}

    with pytest.raises(AuthorError, match="would give its keys"):
        build_agent(ScriptedModel(), [where], plan=Plan.from_python("lat, lon = where()\nanswer = lat"))
