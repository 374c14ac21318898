"""Long results: what a model is shown of one and how it reads on, and how a built-in tool shortens one."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import accumulate

from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import ToolException

from wayline.engine.run import old_formats
from wayline.engine.run.tables import Table
from wayline.engine.tools.policy import ToolPolicy
from wayline.engine.tools.tool import Toolbox
from wayline.state.calls import Unmade
from wayline.state.errors import MadeOnce
from wayline.state.media import names_in, naming
from wayline.state.tables import references_in
from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip, digest, wire_name

READER = "read_result"
_HELD = (
    "That result may be out of date. If the task needs a fresh one, or needs this done once more, make the call again."
)
_HAS_MORE_ROWS = "more_rows"
_PAGE = 6000
_MOST_TAIL = 500
_BATCH = 4
"""The results of one round share the room of this many."""


def tool_message(tools: Toolbox, observation: Observation, among: int = 1) -> ToolMessage:
    """A long result is kept whole as the message's artifact, which is never sent. The tool's own is in the trace."""
    tool = tools.get(observation.tool)
    room = (tool.policy if tool else ToolPolicy()).max_result
    room = min(room, max(200, room * _BATCH // among))
    whole, worked = as_text(observation.value), observation.status == "done"
    text = whole if len(whole) <= room else naming(_head_and_tail(observation.id, whole, room), names_in(whole))
    if observation.decision == "edit":
        text = f"A person changed the call to {call_text(observation.tool, observation.args)}. Its result: {text}"
    notes: dict[str, object] = {"fingerprint": digest(observation.tool, observation.args, whole)}
    if partial := next((table for table in references_in(observation.value) if "rows" not in table), None):
        notes[_HAS_MORE_ROWS] = True
        text += _read_on(partial["table"], 0, partial["row_count"], "rows")
    if observation.status == "held":
        is_final = observation.failure is not None and observation.failure.is_a(MadeOnce)
        worked, text = True, text if is_final else f"{text}\n[{_HELD}]"
        notes["held"] = digest(observation.tool, observation.args)
    elif worked and observation.read_only:
        notes["read_only"] = True
    elif observation.failure and observation.failure.is_a(Unmade):  # the model reads middleware's message as it is
        worked, notes["outcome"] = True, "failed"
    artifact = whole if len(whole) > room else observation.artifact
    if isinstance(artifact, str):
        notes["cut"] = len(whole) > room
    return ToolMessage(
        (text or "(empty)") if worked else f"Error: {text}",  # `status` does not reach the provider
        id=str(uuid.uuid4()),
        tool_call_id=observation.id,
        name=wire_name(observation.tool),
        status="success" if worked else "error",
        artifact=artifact,
        response_metadata=notes,
    )


def direct_answer(tools: Toolbox, observations: Sequence[Observation]) -> str | None:
    """The results, if every call worked and was of a `return_direct` tool. Nothing at all is no answer."""
    if observations and all(
        o.status == "done" and o.tool in tools and tools[o.tool].returns_direct for o in observations
    ):
        answer = "\n".join(as_text(observation.value) for observation in observations)
        return answer if answer.strip() else None
    return None


def _head_and_tail(id: str, whole: str, room: int) -> str:
    """Cut out the middle of a result. The end stays, since a log's verdict or a table's total comes last."""
    tail = min(room // 5, _MOST_TAIL, len(whole) - room)
    return f"{whole[:room]}{_read_on(id, room, len(whole))}\n[It ends:] …{whole[len(whole) - tail :]}"


def _read_on(id: str, start: int, length: int, unit: str = "characters") -> str:
    return f"\n[{length - start:,} more {unit}. To read on, call {call_text(READER, {'id': id, 'start': start})}.]"


def is_cut(message: ToolMessage) -> bool:
    """Return whether a message shows only part of its result, which its artifact then has whole."""
    if not isinstance(message.artifact, str):
        return False
    return bool(message.response_metadata.get("cut", old_formats.was_cut(message.text)))


def with_reader(tools: Toolbox, messages: Sequence[AnyMessage], *, from_the_start: bool = False) -> Toolbox:
    """Return the tools with `read_result` added, once a result has been cut or else from the start."""
    stored: dict[str, str] = {m.tool_call_id: m.artifact for m in messages if m.type == "tool" and is_cut(m)}
    has_rows = any(message.response_metadata.get(_HAS_MORE_ROWS) for message in messages)
    if not (stored or has_rows or (from_the_start and tools)) or READER in tools:
        return tools

    @ToolPolicy(read_only=True)
    def read_result(id: str, start: int) -> str:
        """Read on in a long result."""
        if table := (_reader.get() or Reader()).tables.get(id):
            return _rows_from(table, max(0, start))
        if id not in stored:
            raise ValueError(f"no long result has the id {id!r}; these have: {', '.join(stored)}")
        end, whole = max(0, start) + _PAGE, stored[id]
        return whole[max(0, start) : end] + (_read_on(id, end, len(whole)) if end < len(whole) else "")

    return tools.plus({READER: replace(Toolbox.of([read_result])[READER], is_internal=True)})


def _rows_from(table: Table, start: int) -> str:
    """Return as many rows as fit on a page, one to a line, and at least one."""
    lines = [clip(as_text(row), _PAGE) for row in table.rows(start, start + _PAGE // 10)]
    fitting = max(1, sum(size <= _PAGE for size in accumulate(map(len, lines))))
    end, count = start + fitting, table.reference["row_count"]
    return "\n".join(lines[:fitting]) + (_read_on(table.reference["table"], end, count, "rows") if end < count else "")


MOST_ITEMS = 10_000


class ResultTooLong(ToolException):
    """Code needs the whole result, and that is over the limit."""


@dataclass
class Reader:
    """Who gets the running call's result, and whether the tool has shortened it."""

    is_code: bool = False
    tables: Mapping[str, Table] = field(default_factory=dict)
    """The tables that its arguments name."""
    got_a_part: bool = False


_reader: ContextVar[Reader | None] = ContextVar("wayline_reader", default=None)


@contextmanager
def read_by(*, code: bool, tables: Mapping[str, Table]) -> Iterator[Reader]:
    """Tell the tool that runs inside whether code will compute on its result."""
    token = _reader.set(reader := Reader(code, tables))
    try:
        yield reader
    finally:
        _reader.reset(token)


def item_limit(shown: int) -> int:
    """Return how many items the running call may give, for a tool that shows a model only so many."""
    return max(shown, MOST_ITEMS) if (_reader.get() or Reader()).is_code else shown


def shorten(problem: str) -> None:
    """Mark the running call's result as shortened. If it is for code, raise `ResultTooLong` with the `problem`."""
    reader = _reader.get() or Reader()
    if reader.is_code:
        raise ResultTooLong(problem)
    reader.got_a_part = True
