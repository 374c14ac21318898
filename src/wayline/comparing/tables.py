"""Read the tasks in a CSV or TSV file, as spreadsheets save them."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice

from wayline.comparing.cells import expected_in, is_local_date
from wayline.comparing.fields import folded, has_both_fields, place_of
from wayline.state.errors import AuthorError

_TITLE_ROWS = 30
_TOTAL = re.compile(r"(?:(?:grand|sub)?totals?|sum|summe|gesamt|average|合计|总计|小计|总和|平均值?)[:：]?")


def read_table(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each task, with its line."""
    start, header, delimiter = _header(text)
    task_at, expected_at = (place_of(field, header, f"line {start}") for field in ("task", "expected"))
    width, has_warned = max(n for n, name in enumerate(header, 1) if name.strip()), False
    for line, row in _rows("\n".join(text.split("\n")[start:]), delimiter, start):
        if any(cell.strip() for cell in row[width:]):
            raise AuthorError(
                f"line {line}: there are more cells than columns. Put quotes around text that holds {delimiter!r}."
            )
        if row == header or not (first := next((cell.strip() for cell in row if cell.strip()), "")):
            continue
        task, expected = (row[n].strip() if n is not None and n < len(row) else "" for n in (task_at, expected_at))
        if _TOTAL.fullmatch(folded(first)) and (task in (first, "") or task.isdigit()):
            warnings.warn(f"Line {line} of the tasks is a total row ({first!r}), so it is left out.", stacklevel=2)
            continue
        if is_local_date(expected) and not has_warned:
            has_warned = True
            warnings.warn(
                f"Line {line} of the tasks expects the date {expected}, which is compared as text. "
                "Spreadsheets rewrite dates: check that the answers will have this form.",
                stacklevel=2,
            )
        try:
            expected = expected_in(expected, delimiter)
        except AuthorError as error:
            raise AuthorError(f"line {line}: {error}") from None
        yield f"line {line}", {"task": task, "expected": expected}


def _header(text: str) -> tuple[int, list[str], str]:
    """The first line that names a task and an answer: its number, its cells, and the delimiter that makes it so."""
    problem = "line 1: there is no header row with the columns 'task' and 'expected'. Add one."
    for number, line in enumerate(islice(io.StringIO(text), _TITLE_ROWS), 1):
        for delimiter in ",;\t|":
            try:
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error as error:  # with the wrong delimiter, a wide row is one long cell
                problem = f"line {number}: {_cause(error)} No header row with 'task' and 'expected' was found."
                continue
            if has_both_fields(header):
                return number, header, delimiter
    raise AuthorError(problem)


def _rows(text: str, delimiter: str, offset: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = offset + 1
    try:
        for row in reader:
            yield line, row
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise AuthorError(f"line {line}: {_cause(error)}") from None


def _cause(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell has over {csv.field_size_limit():,} characters. Check the quotes, or use a JSONL file."
    return f"{error}. Check the quotes."
