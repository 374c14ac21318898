"""Read past runs from their traces, and bring them to one sequence of calls."""

import ast
import builtins
import functools
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.engine.run.child import branch_label
from wayline.engine.tools.results import READER
from wayline.state import media, tables
from wayline.state.errors import AuthorError
from wayline.state.literals import parse_module
from wayline.state.plan import Plan
from wayline.state.programs.text import VERB_EFFECTS, bound_names, loaded_names, python_name, walk
from wayline.state.references import TASK, structured
from wayline.state.trace import Finished, Judged, Observation, Planned, Record, Started, StepResult, Waited
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import as_number, salient, spans, tokens, words

_BRANCHES = (ast.For, ast.While, ast.If, ast.IfExp, ast.comprehension)
_NAME = re.compile(f"{media.NAME.pattern}|{tables.NAME.pattern}")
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
    def parts(self) -> dict[tuple[str | int, ...], Any]:
        """The result and each of its parts, by the keys that lead to it. JSON text counts as what it holds."""
        return dict(_parts(self.value))

    @functools.cached_property
    def given(self) -> list[Any]:
        """The texts and numbers in the arguments."""
        return [part for _, part in _parts(self.args) if type(part) in (str, int, float) and part != ""]

    @functools.cached_property
    def news(self) -> set[Any]:
        """The texts and numbers in the result, other than echoes of the arguments."""
        echoed = {"", *(as_text(value).casefold() for value in self.given)}
        found = (part for part in self.parts.values() if type(part) in (str, int, float))
        return {part for part in found if as_text(part).casefold() not in echoed}

    @functools.cached_property
    def clues(self) -> set[Hashable]:
        """The words by which a later text shows that it used the result: one-word values, names and figures."""
        found = (salient(text) if " " in text else words(text) for text in map(as_text, self.news))
        return {comparable(word) for own in found for word in own} - _words(self.given)

    @property
    def key(self) -> Hashable:
        return self.tool, comparable(self.args)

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
    has_waited: bool = False
    """Whether a program of its own slept, waited for an event or asked the user."""
    notes: list[str] = field(default_factory=list)

    @property
    def writes(self) -> list[PastCall]:
        return [call for call in self.calls if call.may_write]

    @property
    def given(self) -> str:
        """The values of all its calls' arguments, as one text."""
        return "\n".join(as_text(value) for call in self.calls for value in call.given)

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(sorted(call.tool for call in self.calls))


def comparable(value: Any) -> Hashable:
    """Return a key that is equal for equal values. Nothing here knows the types, so 5, 5.0 and "5" are one value."""
    if isinstance(value, Mapping):
        return frozenset((name, comparable(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    number = as_number(value)
    return number if number is not None and (not isinstance(value, str) or str(number) == value) else repr(value)


def _parts(value: Any, keys: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    yield keys, value
    if isinstance(value := structured(value), dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:200]):
            if not re.search(r"[\"'\\]", repr(str(key))[1:-1]):  # an f-string could not hold such a key
                yield from _parts(item, (*keys, key))


def _words(values: list[Any]) -> set[Hashable]:
    return {comparable(word) for value in values for word in tokens(as_text(value))}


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
    subagents |= {(*call.path, branch_label(call.tool, call.id)) for call in seen}

    def is_of_subagent(record: Record) -> bool:
        return any(record.path[:n] in subagents for n in range(1, len(record.path) + 1))

    own = [made for made in seen if not is_of_subagent(made)]
    calls, failures = dict[str, PastCall](), list[PastCall]()
    _refuse_follow_up(trace, own, tools)
    for number, made in enumerate(own):
        call = PastCall(made.tool, _as_data(made.args), _as_data(made.value), made.decision is not None, made.read_only)
        if made.status == "failed":
            failures.append(call)
        elif made.status == "done" and made.tool != READER:
            occasion = number if call.may_write else None  # a repeated read counts once, and each write counts
            calls.setdefault(digest(call.tool, call.args, call.value, occasion), call)
    code = [parse_module(record.step.code or "") for record in trace if isinstance(record, StepResult)]
    return PastRun(
        task,
        _as_data(result["answer"]),
        list(calls.values()),
        _as_called([*calls.values(), *failures]) | tools,
        failures,
        _whole_program(trace),
        has_branched=any(isinstance(node, _BRANCHES) for each in code for node in ast.walk(each)),
        has_waited=any(isinstance(record, Waited) and not is_of_subagent(record) for record in trace),
    )


def _as_data(value: Any) -> Any:
    """Return a value that needs no thread. A table is the rows that its reference shows, and a file's name is text."""
    if tables.is_reference(value):
        rest = {"rows_not_shown": value["row_count"] - len(value.get("first_rows", ())), "table": value["table"]}
        return _as_data(value["rows"] if "rows" in value else [*value["first_rows"], rest])
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    return _NAME.sub(lambda name: name[0].replace(":", "-"), value) if isinstance(value, str) else value


def _refuse_follow_up(trace: list[Record], calls: list[Observation], tools: Tools) -> None:
    """Raise if a run worked on a table or a variable of an earlier task, which a plan of its own would not have."""
    own = [record for record in trace if not record.path]
    given = tables.names_in([record.inputs for record in own if isinstance(record, Started)])
    made = {*given, *tables.names_in([call.value for call in calls])}
    used = [
        f"a table for {call.tool}" for call in calls if call.status == "done" and {*tables.names_in(call.args)} - made
    ]
    first = next((record.plan for record in own if isinstance(record, Planned)), None)
    if first and first.program:
        used = [f"the variable {name}" for name in sorted(_unset(first.program, tools))] + used
    if used:
        raise AuthorError(
            f"A run took {used[0]} from earlier in its conversation, so its calls are not the whole task. "
            "Ask the whole task in a new thread, and freeze that run."
        )


def _unset(source: str, tools: Tools) -> set[str]:
    """Return the variables that a program reads and has not set."""
    body = parse_module(source).body
    unset = loaded_names(body) - bound_names(body)
    for number, line in enumerate(body):
        if isinstance(line, ast.Assign | ast.AugAssign):  # as in `rows = rows[:5]`
            unset |= loaded_names([line]) - bound_names([*body[:number], line.value])
    called = {node.func.id for node in walk(body) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    return unset - {
        TASK,
        "answer",
        *called,
        *dir(builtins),
        *VERB_EFFECTS,
        *(python_name(tool).partition(".")[0] for tool in tools),
    }


def _as_called(calls: list[PastCall]) -> Tools:
    """Describe the tools by their calls, for results that Wayline 0.1 stored without their tools."""
    tools = Tools()
    for call in calls:
        known = tools.setdefault(call.tool, {"parameters": [], "read_only": call.read_only})
        known["parameters"] += [name for name in call.args if name not in known["parameters"]]
    return tools


def _whole_program(trace: list[Record]) -> Plan | None:
    """Return the run's program, unless it was replaced or repaired, or a person changed one of its calls."""
    own = [record for record in trace if not record.path]
    plans = [record.plan for record in own if isinstance(record, Planned)]
    steps = [record for record in own if isinstance(record, StepResult)]
    was_put_right = any(
        step.status not in ("done", "skipped") or step.calls or (step.code and step.code.changed) for step in steps
    )
    was_edited = any(isinstance(record, Observation) and record.decision not in (None, "approve") for record in trace)
    return plans[0] if len(plans) == 1 and plans[0].program and not (was_put_right or was_edited) else None


def without_dead_ends(run: PastRun, in_all_runs: set[str]) -> PastRun:
    """Drop the reads that nothing used, and that gave nothing or whose arguments came from nowhere.

    A read before a write may have been a guard, so it goes only if another run did without its tool.
    """
    known, grounded = set[Hashable](), set[PastCall]()
    for call in run.calls:
        if known & _words(call.given) or any(spans(run.task, value) for value in call.given):
            grounded.add(call)
        known |= call.clues
    later, kept, notes, writes_later = _words([run.answer]), list[PastCall](), list(run.notes), False
    answer_shows_results = bool(known & later)
    for call in reversed(run.calls):
        is_stray = bool(call.given) and call not in grounded and answer_shows_results
        is_idle = is_stray and call.tool not in in_all_runs if writes_later else is_stray or call.value in ([], {}, "")
        if is_idle and kept and not call.may_write and not call.clues & later:
            notes.append(f"{call} is dropped as a dead end: nothing used its result.")
        else:
            kept.append(call)
            later |= _words(call.given)
            writes_later |= call.may_write
    return replace(run, calls=kept[::-1], notes=notes)


def aligned(run: PastRun, reference: PastRun) -> PastRun:
    """Put a run's calls in the order of their counterparts in `reference`. Parallel calls come in any order."""
    by_rank, wanted = {rank: call for call, rank in _ranks(run).items()}, _ranks(reference)
    return replace(run, calls=[by_rank[wanted[other]] for other in reference.calls])


def _ranks(run: PastRun) -> dict[PastCall, tuple[str, int]]:
    """Tell the calls of one tool apart by how deep they are, and by where in the task their arguments stem from."""
    origins: dict[PastCall, tuple[int, list[int]]] = {}
    givers: dict[Hashable, PastCall] = {}
    for call in run.calls:
        found = {value: spans(run.task, value) for value in call.given}
        unexplained = _words([value for value in found if not found[value]])
        fed = sorted(origins[givers[word]] for word in unexplained & givers.keys())
        places = [*(own[0][0] for own in found.values() if own), *(at for _, each in fed for at in each)]
        origins[call] = max((depth + 1 for depth, _ in fed), default=0), places[:32]
        givers |= dict.fromkeys(call.clues, call)
    ranks, counts = {}, Counter[str]()
    for call in sorted(run.calls, key=origins.__getitem__):
        ranks[call] = call.tool, counts[call.tool]
        counts[call.tool] += 1
    return ranks
