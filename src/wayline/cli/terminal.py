"""Show a run at the terminal. Text from models and tools is never a control sequence."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langgraph.types import Interrupt
from rich.console import Console
from rich.text import Text

from wayline.engine.calls.ledger_text import summary
from wayline.events import to_json
from wayline.state import trace
from wayline.state.media import set_aside
from wayline.state.values import as_text, call_text, clip, plain
from wayline.state.writes import Write
from wayline.view.canvas import wrap
from wayline.view.listing import numbered, outcomes, record_text, taken
from wayline.view.waits import Pause, ending_text, status_of_call, wait_call

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"plan": "magenta", "call": "cyan", "result": "green", "thought": "dim", "done": "green", "route": "magenta"}
_RESULT_KEYS = {
    *("answer", "output", "stop_reason", "stop_detail", "passed", "holder"),
    *("usage", "plan", "trace", "ledger", "messages"),
}
"""What is shown of an agent's state."""


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def one_line(text: str, limit: int = 300) -> str:
    return printable(clip(" ".join(text.split()), limit))


def describe(record: object, program: str | None = None) -> tuple[str, str] | None:
    """Return a label and a text, if a person follows a run by this record. `program` is the running plan's."""
    match record:
        case trace.Planned():
            text = f"{record.reason}\n{numbered(record.plan)}".strip("\n")
            return "replan" if record.reason else "plan", text or "(no steps)"
        case trace.Call():
            where = f"line {record.line}: " if record.line else ""
            return "call", where + one_line(call_text(record.tool, record.args))
        case trace.Observation():
            return "result" if record.status == "done" else status_of_call(record), one_line(as_text(record.value))
        case trace.Waited():
            where = f"line {record.line}: " if record.line else ""
            value = "" if record.value is None else f": {one_line(as_text(record.value))}"
            return "wait", f"{where}{one_line(wait_call(record.type, record.name))} {ending_text(record)}{value}"
        case trace.StepResult(code=trace.CodeRun() as code):
            rows = list(_code_summary(record, code, program))
            is_quiet = record.status == "done" and record.value is None and code.replan is None and len(rows) == 1
            return None if is_quiet else (record.status, "\n".join(rows))
        case trace.StepResult() if not record.step.tool or record.status == "skipped":
            return record.status, f"{record.step.id}: {one_line(as_text(record.value))}"
        case trace.Compacted():
            return "summary", f"The first {record.messages} messages are now sent as a summary."
        case trace.ModelCall() if record.reasoning:
            return "thought", one_line(record.reasoning)
        case trace.Started() | trace.Finished():
            return None
    said = record_text(record)
    return said and (said[0], one_line(said[1]))


def _code_summary(result: trace.StepResult, code: trace.CodeRun, program: str | None) -> Iterator[str]:
    """Yield how a code step ended, what its loops and branches did, and what it printed."""
    if code.replan is not None:
        ending = f"asks for a new plan: {code.replan}"
    else:
        ending = f"code from line {result.step.line}" if result.value is None else as_text(result.value)
    if code.error_line and result.status == "stopped":  # any other ending names its line itself
        ending = f"line {code.error_line}: {ending}"
    yield f"{result.step.id}: {one_line(ending)}"
    if program:
        found = outcomes(program, code, slice(*result.step.statements))
        rows = [f"line {line}: {outcome}  ({printable(wrap(heading, 60, 1)[0])})" for line, heading, outcome in found]
    else:  # after `wayline resume`, the plan was made in another process
        counts = sorted((int(key.partition(":")[0]), key.partition(":")[2], n) for key, n in code.counts.items())
        rows = [
            f"line {line}: {taken('entered' if side == 'body' else side, count)}"
            for line, side, count in counts
            if side
        ]
    yield from at_most(rows)
    yield from at_most([f"printed: {clip(row, 300)}" for row in code.printed.splitlines()])


def at_most(rows: list[str], limit: int = 12) -> list[str]:
    return rows if len(rows) <= limit else [*rows[: limit - 1], f"… and {len(rows) - limit + 1:,} more lines"]


class Printer:
    """With `as_json`, standard output gets the result alone."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.out = Console(stderr=as_json, soft_wrap=True, highlight=False)
        self._programs: dict[tuple[str, ...], str | None] = {}

    def event(self, record: object) -> None:
        if self.as_json or not isinstance(record, trace.Record):
            return
        if isinstance(record, trace.Planned):
            self._programs[record.path] = record.plan.program
        if not (line := describe(record, self._programs.get(record.path))):
            return
        label, text = line
        where = f"[{printable('/'.join(record.path))}] " if record.path else ""
        if where and isinstance(record, trace.Planned) and record.plan.program and not record.reason:
            text = f"\n{text}"  # so that its first line is indented as the others are
        body = printable(text).replace("\n", "\n" + " " * 9)
        self.out.print(Text.assemble((f"{label:>8} ", _STYLES.get(label, "yellow")), (where, "dim"), body))

    def question(self, text: str) -> None:
        Console(stderr=True, soft_wrap=True).print(Text(printable(text), "bold yellow"))

    def paused(self, thread: str, interrupts: Sequence[Interrupt], advice: str) -> None:
        self.question(advice)
        if self.as_json:
            waits = [Pause.of(each).as_data() for each in interrupts]
            print(json.dumps({"thread": thread, "stop_reason": None, "interrupts": plain(interrupts), "waits": waits}))

    def result(self, thread: str, state: Mapping[str, Any]) -> None:
        is_agent = "stop_reason" in state
        result = {key: value for key, value in state.items() if key in _RESULT_KEYS or not is_agent}
        if is_agent and "messages" in result:
            result["messages"] = [set_aside(message, {}) for message in result["messages"]]
        if self.as_json:
            print(json.dumps(to_json({"thread": thread, **result})))
            return
        own = [
            f"{key}: {as_text(plain(value))}"
            for key, value in result.items()
            if key not in ("usage", "trace", "ledger")
        ]
        self.out.print(Text("\n" + printable(result["answer"] if is_agent else "\n".join(own)) + "\n", "bold"))
        reason = result.get("stop_reason", "done")
        if reason != "done" and (writes := [each for each in result.get("ledger", []) if isinstance(each, Write)]):
            self.out.print(Text(printable(summary(writes)) + "\n", "yellow"))
        ending = reason if reason == "done" else f"{reason}: {one_line(result.get('stop_detail', ''), 600)}"
        holder = is_agent and result.get("holder") and f"with {printable(str(result['holder']))}"
        facts = " | ".join(str(fact) for fact in (holder, result.get("usage"), f"thread {printable(thread)}") if fact)
        self.out.print(Text.assemble((ending, "green" if reason == "done" else "red"), (f" | {facts}", "dim")))
