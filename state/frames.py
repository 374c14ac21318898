"""A pandas `DataFrame` as rows, and as JSON that keeps its types. This is imported only once a run has met one.

The JSON has `columns` and `index`, each a list of named levels, and `data`, an array for each column. An array has its
`dtype` and its `values`. A cell that JSON has no form for is `{type: value}`, such as `{"decimal": "1.10"}`.
"""

import base64
import contextlib
import copy
import datetime
import gzip
import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from wayline.state.typed import Note, note_of
from wayline.state.values import Row, counts_rows, plain

Json = dict[str, Any]
_CHANGEABLE = (list, dict, set, np.ndarray)
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def changeable_columns(frame: pd.DataFrame) -> list[int]:
    """Return the places of the columns that may have cells which can be changed in place, such as lists."""
    objects = (place for place, dtype in enumerate(frame.dtypes) if dtype == np.dtype(object))
    return [place for place in objects if pd.api.types.infer_dtype(frame.iloc[:, place]).startswith("mixed")]


def snapshot(frame: pd.DataFrame, changeable: list[int]) -> pd.DataFrame:
    """Return a frame that no change to this one reaches, nor the reverse. Data is copied only when it is changed."""
    own = frame.copy(deep=not _COPIES_ON_WRITE)
    for place in changeable:
        copies = [copy.deepcopy(cell) if isinstance(cell, _CHANGEABLE) else cell for cell in own.iloc[:, place]]
        own.isetitem(place, pd.Series(_objects(copies), index=own.index, dtype=object))  # type: ignore[arg-type]
    return own


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with its index as the first columns, unless the index only numbers the rows."""
    return frame if counts_rows(frame.index) else frame.reset_index(allow_duplicates=True)


def column_types(frame: pd.DataFrame) -> dict[str, str]:
    """Return each column's type by its key in a row, which is text and is used once."""
    return dict(plain(Row(list(frame.columns), tuple(map(str, frame.dtypes)))))


def cells(frame: pd.DataFrame) -> list[tuple[Any, ...]]:
    """Return each row's cells as plain data."""
    columns = [plain_cells(column) for _, column in frame.items()]
    return list(zip(*columns, strict=True)) if columns else [()] * len(frame)


def plain_cells(column: "pd.Series[Any]") -> list[Any]:
    """Return a column as plain data, with None for whatever is missing."""
    values: list[Any] = column.tolist()
    for place in np.flatnonzero(column.isna()):
        values[place] = None
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "bif":
        return values
    if column.dtype.kind == "M" and type(column.array) is pd.arrays.DatetimeArray and not column.dt.nanosecond.any():
        with contextlib.suppress(ValueError):  # a year that Python's dates lack
            return list(to_jsonable_python([cell and cell.to_pydatetime() for cell in values]))
    return [plain(cell) for cell in values]


def column_notes(frame: pd.DataFrame) -> list[Note]:
    """Return the note of each column's `cells`. A column whose cells are of several types gets none."""
    notes = []
    for _, column in frame.items():
        is_plain = column.dtype.kind in "biuf" or isinstance(column.dtype, pd.StringDtype)
        known = column.dropna()
        note = None if is_plain else note_of(known.tolist(), plain_cells(known))
        notes.append(note[1] if note else None)
    return notes


def are_same(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Return whether two frames would be stored alike. `equals` alone takes 1 for True, and ignores names and order."""
    if not one.index.equals(other.index) or encoded(one.head(0)) != encoded(other.head(0)):
        return False
    return all(_same_cells(left, right) for (_, left), (_, right) in zip(one.items(), other.items(), strict=True))


def _same_cells(one: "pd.Series[Any]", other: "pd.Series[Any]") -> bool:
    is_in_numpy = isinstance(one.dtype, np.dtype) or getattr(one.dtype, "storage", None) == "python"
    if is_in_numpy and np.asarray(one).__array_interface__ == np.asarray(other).__array_interface__:
        return True  # they share their memory, which pandas copies before any change
    return json.dumps(_array(one)) == json.dumps(_array(other)) if one.dtype == object else one.equals(other)


def encoded(frame: pd.DataFrame) -> bytes:
    data = [_array(column) for _, column in frame.items()]
    whole = {"columns": _index(frame.columns), "index": _index(frame.index), "data": data, "attrs": _cell(frame.attrs)}
    return json.dumps(whole, separators=(",", ":")).encode()


def zipped(data: bytes) -> bytes:
    return gzip.compress(data, 1, mtime=0)


def decoded(data: bytes) -> pd.DataFrame:
    """Return the frame of JSON that is `zipped`. Checkpoints name this function, so it cannot move."""
    whole = json.loads(gzip.decompress(data))
    index = _read_index(whole["index"])
    frame = pd.DataFrame(dict(enumerate(map(_read_array, whole["data"]))), index=pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, _read_index(whole["columns"]), _read_cell(whole["attrs"])
    return frame


def _index(index: Any) -> list[Json]:
    if isinstance(index, pd.RangeIndex):
        return [{"name": _cell(index.name), "range": [index.start, index.stop, index.step]}]
    levels = [index.get_level_values(number) for number in range(index.nlevels)]
    step = {"freq": index.freqstr} if index.dtype.kind in "mM" and _is_named_by_freq(index) else {}
    return [{"name": _cell(level.name), **step, **_array(level)} for level in levels]


def _is_named_by_freq(index: Any) -> bool:
    """Return whether an index has a frequency that its text says all of, as it does not of a calendar's holidays."""
    with contextlib.suppress(ValueError):
        return bool(index.freq and index.freq == pd.tseries.frequencies.to_offset(index.freqstr))
    return False


def _read_index(levels: list[Json]) -> Any:
    read: list[Any] = []
    for level in levels:
        index: Any = pd.RangeIndex(*level["range"]) if "range" in level else _as_index(_read_array(level))
        index.name = _read_cell(level["name"])
        if "freq" in level:
            index.freq = level["freq"]
        read.append(index)
    return pd.MultiIndex.from_arrays(read) if len(read) > 1 else read[0]


def _as_index(values: Any) -> Any:
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False)


def _array(values: Any) -> Json:
    """Describe a column or a level of an index."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        kinds = {"categories": _array(dtype.categories), "ordered": dtype.ordered}
        return {"dtype": "category", **kinds, "values": values.array.codes.tolist()}
    if isinstance(values.array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        zone = {"zone": _zone(dtype.tz)} if isinstance(dtype, pd.DatetimeTZDtype) else {}
        times = np.asarray(values.array.tz_convert(None) if zone else values)  # type: ignore[union-attr]
        return {"dtype": str(times.dtype), **zone, "values": times.view("int64").tolist()}
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return {"dtype": str(dtype), "values": values.tolist()}
    return {"dtype": _name(dtype), "values": [cell if type(cell) is str else _cell(cell) for cell in values.tolist()]}


def _read_array(array: Json) -> Any:
    dtype, values = array["dtype"], array["values"]
    if dtype == "category":
        return pd.Series(
            pd.Categorical.from_codes(values, _as_index(_read_array(array["categories"])), array["ordered"])
        )
    if dtype.startswith(("datetime64", "timedelta64")):
        times = pd.Series(np.array(values, "int64").view(dtype))
        return times.dt.tz_localize("UTC").dt.tz_convert(array["zone"]) if "zone" in array else times
    return pd.Series(_objects([_read_cell(cell) for cell in values]), dtype=object).astype(dtype)


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, object, len(values))


def _name(dtype: Any) -> str:
    """Return the name by which pandas finds a type again. A type that has none is kept as objects."""
    try:
        return str(dtype) if pd.api.types.pandas_dtype(str(dtype)) == dtype or dtype == "string" else "object"
    except (TypeError, NotImplementedError):
        return "object"


def _zone(zone: Any) -> str:
    """Return the name by which pandas finds a zone again. A fixed offset's own name may be anything."""
    if (offset := zone.utcoffset(None)) is not None and not isinstance(zone, ZoneInfo):
        zone = datetime.timezone(offset)
    return str(pd._libs.tslibs.timezones.get_timezone(zone))  # type: ignore[attr-defined]  # noqa: SLF001


def _each(items: Any) -> list[Any]:
    return [_cell(item) for item in items]


def _read_each(items: list[Any]) -> list[Any]:
    return [_read_cell(item) for item in items]


_CELLS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "NA": (type(pd.NA), str, lambda _: pd.NA),
    "NaT": (type(pd.NaT), str, lambda _: pd.NaT),
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "duration": (pd.Timedelta, str, pd.Timedelta),
    "timedelta": (datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda t: datetime.timedelta(*t)),
    "period": (pd.Period, lambda p: {"ordinal": p.ordinal, "freq": p.freqstr}, lambda p: pd.Period(**p)),
    "interval": (pd.Interval, lambda i: _each([i.left, i.right, i.closed]), lambda i: pd.Interval(*_read_each(i))),
    "decimal": (Decimal, str, Decimal),
    "complex": (complex, str, complex),
    "uuid": (UUID, str, UUID),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "array": (np.ndarray, lambda a: _each([str(a.dtype), a.tolist()]), lambda a: np.array(_read_cell(a[1]), a[0])),
    "list": (list, _each, _read_each),
    "tuple": (tuple, _each, lambda items: tuple(_read_each(items))),
    "set": (set, lambda items: sorted(_each(items), key=str), lambda items: set(_read_each(items))),
    "dict": (dict, lambda d: [_each(pair) for pair in d.items()], lambda pairs: dict(map(_read_each, pairs))),
}
"""By its name in the JSON: a type, and how a cell of it is written and read."""
_NAMES = {kind: name for name, (kind, _, _) in _CELLS.items()}


def _cell(cell: Any) -> Any:
    """Return a cell as JSON. One of a type that is not listed is kept as it appears in a row."""
    if cell is None or type(cell) in (str, bool, int, float):
        return cell
    if name := _NAMES.get(type(cell)):
        return {name: _CELLS[name][1](cell)}
    return _cell(plain(cell))


def _read_cell(cell: Any) -> Any:
    if not isinstance(cell, dict):
        return cell
    ((name, value),) = cell.items()
    return _CELLS[name][2](value)
