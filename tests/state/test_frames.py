"""A frame is the same after it has been stored."""

import datetime as dt
import json
from decimal import Decimal
from uuid import UUID

import dateutil.parser
import numpy as np
import pandas as pd
import pytest

from wayline.engine.run.tables import Table
from wayline.serve.shapes import wire
from wayline.state.frames import decoded, encoded, zipped

DAYS = pd.date_range("2026-03-28", periods=3, tz="Europe/Paris")
COLUMNS = [
    *(pd.Series([1, 2, 3], dtype=kind) for kind in ("int8", "uint64", "float32", "complex128", "bool", "Sparse[int]")),
    *(pd.Series([1, None, 0], dtype=kind) for kind in ("float64", "Int32", "Float64", "boolean", "object", "category")),
    *(pd.Series(["é\ud800", None, "NA"], dtype=kind) for kind in ("str", "string", "object")),
    *(pd.Series([None] * 3, dtype=kind) for kind in ("str", "Int64", "object", "datetime64[s]", "category")),
    pd.Series([2**62 + 1, None, 0], dtype="Int64"),
    pd.Series([0.1 + 0.2, np.inf, -0.0]),
    pd.Series(pd.Categorical(["b", None, "a"], ["b", "c", "a"], ordered=True)),
    pd.Series(pd.cut([1, 5, 9], 2)),
    pd.Series(pd.interval_range(0, 3)),
    pd.Series([DAYS[0], None, DAYS[2]]),
    pd.Series(DAYS.tz_convert(dt.timezone(dt.timedelta(hours=5, minutes=30)))),
    pd.Series(DAYS.tz_convert("dateutil/Asia/Tokyo")),
    pd.Series(DAYS.tz_convert("UTC")),
    pd.Series(DAYS.tz_convert(dt.timezone(dt.timedelta(hours=1), "Head office"))),
    pd.Series(pd.to_datetime(["2026-01-01T00:00:00.000000001", None, None])),
    pd.Series(pd.to_timedelta([1, None, 3], "s")),
    pd.Series(pd.PeriodIndex(["2026-01", None, "2026-03"], freq="M")),
    pd.Series([Decimal("1.10"), dt.date(2026, 1, 2), UUID(int=1)]),
    pd.Series([dt.time(1, 2), dt.timedelta(1, 2, 3), dt.datetime(2026, 1, 2)]),
    pd.Series([pd.NA, pd.NaT, np.nan], dtype=object),
    pd.Series([[1, (2, 3)], {1: {"decimal": "x"}}, {4}]),
    pd.Series([b"\xff", 2**70, DAYS[0]]),
    pd.Series([np.array([1.5]), np.array([]), None]),
]
BASE = pd.DataFrame({"a": [1, 1, 2], "b": ["x", "y", "y"], "c": [1.0, None, 3.0]})
FRAMES = [
    *(column.to_frame("x") for column in COLUMNS),
    *(pd.DataFrame({"x": [1, 2, 3]}, index=pd.Index(column, name="i")) for column in COLUMNS[6:12] + COLUMNS[22:33]),
    BASE.set_index(["a", "b"]),
    BASE.set_index(DAYS),
    BASE.set_index(pd.period_range("2026", periods=3, freq="Y")),
    BASE.set_index(pd.timedelta_range("1D", periods=3)),
    BASE.pivot_table(index="a", columns="b", values=["c"]),
    BASE.set_axis(["a", "a", 1], axis=1),
    BASE.set_axis([7, 7, 0]),
    BASE.iloc[::-1],
    BASE.head(0),
    BASE.astype({"b": "category"}).pivot_table(index="a", columns="b", values="c"),
    BASE.pivot_table(index="a", columns=pd.cut(BASE["c"], 2), values="c"),
    BASE.pivot_table(index="a", columns=DAYS, values="c"),
    BASE.describe(include="all"),
    BASE[[]],
    pd.DataFrame(),
    pd.DataFrame(np.eye(2)),
]


@pytest.mark.parametrize("frame", FRAMES, ids=range(len(FRAMES)))
def test_a_frame_comes_back_with_its_types_index_and_missing_cells(frame):
    back = decoded(zipped(data := encoded(Table(frame).frame())))
    pd.testing.assert_frame_equal(back, frame, check_exact=True, check_index_type=True, check_column_type=True)
    assert encoded(back) == data
    assert json.dumps(Table(back).rows()) == json.dumps(Table(frame).rows())


def test_the_server_sends_a_frame_as_its_rows():
    assert wire({"t": BASE.set_index("b").tail(2)}) == {
        "t": [{"b": "y", "a": 1, "c": None}, {"b": "y", "a": 2, "c": 3}]
    }


@pytest.mark.parametrize("step", [pd.offsets.CustomBusinessDay(holidays=["2026-01-02"]), pd.DateOffset(months=2)])
def test_a_frame_with_a_calendar_of_its_own_keeps_its_name_once_stored(step):
    data = encoded(BASE.set_index(pd.date_range("2026", periods=3, freq=step)))
    assert encoded(decoded(zipped(data))) == data


def test_a_time_with_any_fixed_offset_comes_back():
    frame = pd.DataFrame({"x": [dateutil.parser.parse("2026-01-02T03:04:05-07:00")]})
    assert Table(decoded(zipped(encoded(frame)))).rows() == [{"x": "2026-01-02T03:04:05-07:00"}]


@pytest.mark.parametrize("column", [c for c in COLUMNS if c.isna().any()], ids=lambda column: str(column.dtype))
def test_a_missing_cell_is_none_in_a_row(column):
    assert [row["x"] is None for row in Table(column.to_frame("x")).rows()] == list(column.isna())
