"""A past run, as freezing needs it."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wayline.engine.tools.results import READER
from wayline.freezing.lookup import Texts, Values
from wayline.state.plan import Plan
from wayline.state.references import parts
from wayline.state.trace import Finished, Judged, Observation, Planned, Record, Started, StepResult
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import numbers, salient, words

Tools = dict[str, dict[str, Any]]
"""As in `Finished.tools`."""


@dataclass(eq=False)
class PastCall:
    tool: str
    args: dict[str, Any]
    value: Any
    approved: bool
    read_only: bool

    @functools.cached_property
    def parts(self) -> dict[str, Any]:
        """The result and each of its parts, by the path that a reference takes to it."""
        return dict(parts(self.value))

    @functools.cached_property
    def leaves(self) -> list[Any]:
        return _leaves(self.value)

    @functools.cached_property
    def given(self) -> list[Any]:
        """The texts and numbers in the arguments."""
        return _leaves(self.args)

    @functools.cached_property
    def news(self) -> tuple[list[Any], set[str]]:
        """What the result holds, other than an echo of the arguments: its values, and the notable words in those."""
        echoed = {as_text(leaf).casefold() for leaf in self.given}
        found = [leaf for leaf in self.leaves if as_text(leaf).casefold() not in echoed]
        notable = {word for leaf in found if isinstance(leaf, str) for word in salient(leaf)}
        return found, notable - words(" ".join(echoed))

    @property
    def may_write(self) -> bool:
        return self.approved or not self.read_only

    def __str__(self) -> str:
        return clip(call_text(self.tool, self.args), 120)


@dataclass
class PastRun:
    task: str
    answer: str
    calls: list[PastCall]
    tools: Tools
    failures: list[PastCall]
    program: Plan | None
    """The program that did the whole task, if one did."""
    has_branched: bool
    """Whether a program chose its calls with a loop or a condition."""
    notes: list[str] = field(default_factory=list)

    @property
    def writes(self) -> list[PastCall]:
        return [call for call in self.calls if call.may_write]

    @functools.cached_property
    def in_task(self) -> Texts:
        return Texts([self.task])

    @functools.cached_property
    def task_words(self) -> set[str]:
        return words(self.task)

    @functools.cached_property
    def task_numbers(self) -> Values:
        return Values(value for _, _, value in numbers(self.task))

    @functools.cached_property
    def task_names(self) -> set[str]:
        return salient(self.task)

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(sorted(call.tool for call in self.calls))


def versions(names: Iterable[str], tools: Tools) -> dict[str, str]:
    """The named tools' versions, where they are known."""
    return {name: tools[name]["version"] for name in names if "version" in tools[name]}


def _leaves(value: Any) -> list[Any]:
    return [part for _, part in parts(value) if type(part) in (str, int, float) and part != ""]


def past_run(result: Mapping[str, Any]) -> PastRun:
    trace: list[Record] = result["trace"]
    task, seen, tools = "", list[Observation](), Tools()
    for record in trace:
        if isinstance(record, Observation):
            seen.append(record)
        elif isinstance(record, Started) and not record.path:
            task = record.task
        elif isinstance(record, Judged) and not record.passed and not record.path:
            seen = [made for made in seen if not made.read_only]  # of a failed attempt, only the writes last
        elif isinstance(record, Finished) and not record.path:
            tools = record.tools
    subagents = {(*call.path, call.tool) for call in seen}  # what they did inside is theirs to do again
    own = [o for o in seen if not any(o.path[:n] in subagents for n in range(1, len(o.path) + 1))]
    calls, failures = dict[str, PastCall](), list[PastCall]()
    for number, made in enumerate(sorted(own, key=lambda observation: observation.at)):
        call = PastCall(made.tool, made.args, made.value, made.decision is not None, made.read_only)
        if made.status == "failed":
            failures.append(call)
        elif made.status == "done" and made.tool != READER:
            occasion = number if call.may_write else None  # a repeated read counts once, and each write counts
            calls.setdefault(digest(call.tool, call.args, call.value, occasion), call)
    code = [record.step.code or "" for record in trace if isinstance(record, StepResult)]
    return PastRun(
        task,
        result["answer"],
        list(calls.values()),
        _as_called([*calls.values(), *failures]) | tools,
        failures,
        _whole_program(trace),
        has_branched=any(re.search(r"\b(for|while|if)\b", each) for each in code),
    )


def _as_called(calls: list[PastCall]) -> Tools:
    """Results that Wayline 0.1 stored do not describe their tools."""
    tools = Tools()
    for call in calls:
        known = tools.setdefault(call.tool, {"parameters": [], "read_only": call.read_only})
        known["parameters"] += [name for name in call.args if name not in known["parameters"]]
    return tools


def _whole_program(trace: list[Record]) -> Plan | None:
    """The run's program, unless it was replaced or repaired, or a person changed one of its calls."""
    own = [record for record in trace if not record.path]
    plans = [record.plan for record in own if isinstance(record, Planned)]
    steps = [record for record in own if isinstance(record, StepResult)]
    was_put_right = any(
        step.status not in ("done", "skipped") or step.calls or (step.code and step.code.changed) for step in steps
    )
    was_edited = any(isinstance(record, Observation) and record.decision not in (None, "approve") for record in trace)
    return plans[0] if len(plans) == 1 and plans[0].program and not (was_put_right or was_edited) else None
