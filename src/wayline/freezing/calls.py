"""The calls of a past run that mattered."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.nodes.tools.results import READER
from wayline.state.references import parts
from wayline.state.trace import Judged, Observation, Started, StepResult
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import as_number, mentions, salient, spans, words

# A tool that is not marked read-only is judged by the verb in its name.
_READS = re.compile("get|search|find|list|lookup|look|read|fetch|query|check|calculate|think")
_WRITES = re.compile(
    "send|create|update|delete|remove|book|cancel|write|save|pay|charge|post|set|notify|mail|email|refund|transfer"
    "|buy|reserve|insert|upload|submit|log|place|open"
)


@dataclass(eq=False)
class PastCall:
    tool: str
    args: dict[str, Any]
    value: Any
    approved: bool
    read_only: bool
    acts: bool = False
    """Whether it may have side effects."""

    @functools.cached_property
    def parts(self) -> list[tuple[str, Any]]:
        """The result and each of its parts, with the path that a reference takes to it."""
        return list(parts(self.value))

    @property
    def verb(self) -> str:
        """`reads`, `writes`, or empty if nothing tells. A name with both kinds of verb reads if it starts so."""
        if self.approved or self.read_only:
            return "writes" if self.approved else "reads"
        named = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.tool).lower())
        reads = any(map(_READS.fullmatch, named)) or self.tool.startswith(("查", "搜"))
        if any(map(_WRITES.fullmatch, named)) and not (reads and _READS.match(self.tool.lower())):
            return "writes"
        return "reads" if reads else ""

    def __str__(self) -> str:
        return clip(call_text(self.tool, self.args), 120)


@dataclass
class PastRun:
    task: str
    answer: str
    calls: list[PastCall]
    notes: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(sorted(call.tool for call in self.calls))


def leaves(value: Any) -> list[Any]:
    return [part for _, part in parts(value) if type(part) in (str, int, float) and part != ""]


def past_run(result: Mapping[str, Any]) -> PastRun:
    task, seen = "", list[Observation]()
    for record in result["trace"]:
        if isinstance(record, Started) and not record.path:
            task = record.task
        elif isinstance(record, Judged) and not record.passed and not record.path:
            seen.clear()  # a failed attempt
        elif isinstance(record, Observation):
            seen.append(record)
    subagents = {(*call.path, call.tool) for call in seen}  # what they did inside is theirs to do again
    own = [o for o in seen if not any(o.path[:n] in subagents for n in range(1, len(o.path) + 1))]
    run, calls = PastRun(task, result["answer"], []), dict[str, PastCall]()
    for made in sorted(own, key=lambda observation: observation.at):
        if made.status == "done" and made.tool != READER:
            call = PastCall(made.tool, made.args, made.value, made.decision is not None, made.read_only)
            when = made.at if call.verb == "writes" else 0.0  # a repeated read counts once, and each write counts
            calls.setdefault(digest(call.tool, call.args, call.value, when), call)
    if _has_branched(result):
        run.notes.append(
            "A run's program chose its calls with a loop or a condition, and this plan always makes the same ones. "
            "To keep the choice, start from that result's plan.to_python()."
        )
    run.calls = _without_dead_ends(run, list(calls.values()))
    return run


def _has_branched(result: Mapping[str, Any]) -> bool:
    ended = [record for record in result["trace"] if isinstance(record, StepResult)]
    return any(re.search(r"\b(for|while|if)\b", each.step.code or "") for each in ended)


def _feeds(call: PastCall, texts: str) -> bool:
    """Whether anything in the call's result, other than an echo of its arguments, shows up in `texts`."""
    echoed = {as_text(leaf).casefold() for leaf in leaves(call.args)}
    found = [leaf for leaf in leaves(call.value) if as_text(leaf).casefold() not in echoed]
    notable = {word for leaf in found if isinstance(leaf, str) for word in salient(leaf)} - words(" ".join(echoed))
    return any(mentions(texts, leaf) for leaf in found) or bool(notable & words(texts))


def _without_dead_ends(run: PastRun, calls: list[PastCall]) -> list[PastCall]:
    """Going backwards, drop a lookup whose result nothing used, unless it is one side of a comparison."""
    used = {call for n, call in enumerate(calls) if _feeds(call, _later_text(run, calls[n + 1 :]))}
    useful_tools = {call.tool for call in used}
    answer_shows = any(_feeds(call, run.answer) for call in calls)
    kept: list[PastCall] = []
    for number, call in reversed(list(enumerate(calls))):
        is_used = _feeds(call, _later_text(run, kept))
        known = " ".join([run.task, *(as_text(earlier.value) for earlier in calls[:number])])
        grounded = all(mentions(known, leaf) for leaf in leaves(call.args))
        elsewhere = " ".join(as_text(other.args) for other in calls if other is not call)
        own_input = any(mentions(run.task, leaf) and not mentions(elsewhere, leaf) for leaf in leaves(call.args))
        follows_up = any(_feeds(earlier, as_text(call.args)) for earlier in calls[:number])
        is_lookup = call.verb == "reads" or (not call.verb and call.tool in useful_tools)
        is_empty = call.value in ([], {}, "") and bool(kept)
        needed = own_input or follows_up or (grounded and call.tool in useful_tools) or not (answer_shows and kept)
        if is_lookup and not is_used and (is_empty or not needed):
            run.notes.append(f"{call} is dropped as a dead end: nothing used its result.")
            continue
        call.acts = call.verb == "writes" or not (is_lookup or is_used)
        if call.acts and not call.verb:
            run.notes.append(
                f"Nothing used the result of {call.tool}, so it is kept in order, as if it had side effects."
            )
        kept.insert(0, call)
    return kept


def _later_text(run: PastRun, later: list[PastCall]) -> str:
    return " \n".join([run.answer, *(as_text(leaf) for call in later for leaf in leaves(call.args))])


def aligned(run: PastRun, model: PastRun) -> PastRun:
    """`run` with its calls in the order of their counterparts in `model`, since parallel calls come in any order."""
    ranks, wanted = _ranks(run), _ranks(model)
    return replace(
        run, calls=[next(call for call in run.calls if ranks[call] == wanted[other]) for other in model.calls]
    )


def _ranks(run: PastRun) -> dict[PastCall, tuple[str, int]]:
    """Calls of one tool are told apart by how deep they are, and by where in the task their arguments stem from."""
    origins: dict[PastCall, tuple[int, list[int]]] = {}
    for number, call in enumerate(run.calls):
        values = leaves(call.args)
        places = [found[0][0] for value in values if (found := spans(run.task, value))]
        unexplained = " \n".join(as_text(value) for value in values if not mentions(run.task, value))
        fed = [origins[earlier] for earlier in run.calls[:number] if _feeds(earlier, unexplained)]
        origins[call] = max((depth + 1 for depth, _ in fed), default=0), places + [at for _, each in fed for at in each]
    order = sorted(run.calls, key=origins.__getitem__)
    return {call: (call.tool, sum(1 for other in order[:n] if other.tool == call.tool)) for n, call in enumerate(order)}


def same(one: Any, other: Any) -> bool:
    """Equal as an argument and a result can be: 5, 5.0 and "5" are, and True is not 1."""
    if (number := as_number(one)) is not None and not (isinstance(one, str) and isinstance(other, str)):
        return bool(number == as_number(other))
    return type(one) is type(other) and bool(one == other)
