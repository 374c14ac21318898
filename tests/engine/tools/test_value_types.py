"""The types that a planner of programs is shown."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NewType, TypeVar

import pandas as pd
import pytest
from langchain_core.tools import tool
from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, PlainSerializer, RootModel, field_serializer

from tests.engine.programs.typed_shop import Line, Loose, Order, Payment, Point, Priority, Region, Status, Tier, orders
from tests.kit import said
from wayline import Strategy, build_agent
from wayline.engine.tools.functions import FunctionTool
from wayline.engine.tools.tool import Toolbox
from wayline.testing import ScriptedModel

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T] = []


@dataclass
class Batch(Generic[T]):
    first: T
    rest: list[T]


class Tree(BaseModel):
    children: list["Tree"]


class Dated(BaseModel):
    day: date
    cost: Annotated[Decimal, PlainSerializer(float, return_type=float)]

    @field_serializer("day")
    def _day(self, day) -> str:
        return day.strftime("%d/%m")


def signature(given):
    (made,) = Toolbox.of([given]).values()
    return made.python_signature()


@pytest.mark.parametrize(
    ("hint", "shown"),
    [
        (None, "None"),
        (datetime | None, "datetime|None"),
        (AwareDatetime, "datetime"),
        (Annotated[Decimal, Field(gt=0)], "Decimal"),
        (NewType("Day", date), "date"),
        (dict[str, float], "dict[str, float]"),
        (Mapping[int, Sequence[bytes]], "dict[int, list[bytes]]"),
        (Counter[str], "dict[str, int]"),
        (dict[Any, Any], "dict"),
        (Iterator[set[str]], "list[set[str]]"),
        (tuple[int, int], "tuple[int, int]"),
        (tuple[bool, ...], "tuple[bool, ...]"),
        (Path | HttpUrl, "str"),
        (Literal["a", "b"], "'a'|'b'"),
        (Status, "Status.OPEN|Status.PAID='settled'"),
        (Tier, "Tier.GOLD"),
        (Region, "'east'"),
        (Priority, "Priority.HIGH=1"),
        (Point, "Point(x: int, y: int)"),
        (Line, "Line(sku: str, price: Decimal)"),
        (Payment, "{amount: Decimal, rate: float, note: str, on?: date}"),
        (Loose, "Loose(status: 'open'|'settled')"),
        (Dated, "Dated(day: date|str, cost: Decimal|float)"),
        (Batch[date], "Batch(first: date, rest: list[date])"),
        (Page[date], "Page[date](items: list[date])"),
        (Tree, "Tree(children: list[Tree])"),
        (RootModel[list[int]], "list[int]"),
        (pd.DataFrame, "table"),
    ],
)
def test_a_result_is_shown_by_pythons_names(hint, shown):
    def get() -> hint:
        """Get."""

    assert signature(get) == f"get() -> {shown}: Get."


@pytest.mark.parametrize("wrap", [lambda function: function, tool])
def test_parameters_are_shown_by_pythons_names(wrap):
    def book(day: date, lines: list[Line], price: Annotated[Decimal, Field(alias="cost")] = Decimal(1)):
        """Book."""

    assert (
        signature(wrap(book)) == "book(day: date, lines: list[Line(sku: str, price?: Decimal)], cost?: Decimal): Book."
    )


def test_a_tool_with_only_a_schema_is_shown_as_json_data():
    day = {"type": "string", "format": "date"}
    schema = {"type": "object", "properties": {"day": day, "n": {"type": ["integer", "null"]}}, "required": ["day"]}
    given = FunctionTool(
        name="get-it", description="Get.", args_schema=schema, func=lambda **_: 1, result_schema=schema
    )
    assert signature(given) == "get_it(day: str, n?: int|None) -> {day: str, n?: int|None}: Get."


def test_a_class_is_spelled_out_once_and_a_planner_of_json_still_sees_json():
    def first() -> list[Order]:
        """First."""

    def listing(strategy, reply):
        model = ScriptedModel([reply, "Done."])
        build_agent(model, [orders, first], strategy=strategy).invoke("Go.")
        return said(model.requests[0])

    python = listing("hybrid", "answer = 'x'")
    assert "first() -> list[Order]: First." in python and "at: datetime" in python
    assert "secret" not in python and "?" not in python.partition("Tools:")[2]
    assert "at?: string" in listing(Strategy.named("hybrid", plan_format="json"), '{"steps": []}')
