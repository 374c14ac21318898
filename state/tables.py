"""The arrays and tables of NumPy, pandas, Polars and Arrow as lists and dicts, whole and with their labels."""

from typing import Any


def from_table(value: Any) -> Any:
    """`NotImplemented` for any other value. The libraries are known by name, so that none is imported."""
    for kind in type(value).__mro__:
        match kind.__module__.partition(".")[0], kind.__name__:
            case "pandas", "DataFrame":
                return _rows(value)
            case "pandas", "Series":
                return _labelled(value)
            case "pandas", "NaTType" | "NAType":
                return None
            case "pandas", "Timestamp":
                return value.isoformat() if value.nanosecond else value.to_pydatetime()
            case "pandas", "Index" | "ExtensionArray":
                return list(value)
            case "numpy", "ndarray" | "generic":
                return _from_array(value)
            case "polars", "DataFrame":
                return value.to_dicts()
            case "polars", "Series":
                return value.to_list()
            case "pyarrow", _ if hasattr(value, "to_pylist"):
                return value.to_pylist()
    return NotImplemented


def _rows(frame: Any) -> list[Any]:
    """One dict for each row. The index comes first, unless it only counts the rows."""
    if not _counts_rows(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    columns = list(frame.columns)
    return [_Row(columns, row) for row in frame.itertuples(index=False, name=None)]


def _labelled(series: Any) -> Any:
    return list(series) if _counts_rows(series.index) else _Row(list(series.index), tuple(series))


def _counts_rows(index: Any) -> bool:
    return index.name is None and index.dtype.kind in "iu" and list(index) == list(range(len(index)))


class _Row(tuple[Any, ...]):
    """As a database's row: unlike a dict, it can have a label twice."""

    labels: list[Any]

    def __new__(cls, labels: list[Any], values: tuple[Any, ...]) -> "_Row":
        row = super().__new__(cls, values)
        row.labels = labels
        return row

    def keys(self) -> list[Any]:
        return self.labels


def _from_array(array: Any) -> Any:
    """`tolist` would make bare numbers of times, and drop the names of fields."""
    if array.dtype.kind not in "mM" and not array.dtype.names:
        return array.tolist()
    if array.ndim:
        return list(array)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return None if str(array) == "NaT" else str(array)
