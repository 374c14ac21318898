"""The calls of a past run that mattered."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from wayline.freezing.lookup import Texts, Values
from wayline.nodes.tools.results import READER
from wayline.state.references import parts
from wayline.state.trace import Judged, Observation, Started, StepResult
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import numbers, salient, words

# A tool that is not marked read-only is judged by the verb in its name.
_READS = re.compile("get|search|find|list|lookup|look|read|fetch|query|check|calculate|think")
_WRITES = re.compile(
    "send|create|update|delete|remove|book|cancel|write|save|pay|charge|post|set|notify|mail|email|refund|transfer"
    "|buy|reserve|insert|upload|submit|log|place|open"
)
_MOST_ORIGINS = 32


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


class _Later:
    """Texts that came after a call."""

    def __init__(self, answer: str) -> None:
        self._texts, self._words = Texts([answer]), words(answer)

    def add(self, call: PastCall) -> None:
        for text in map(as_text, call.given):
            self._texts.add(text)
            self._words |= words(text)

    def use(self, call: PastCall) -> bool:
        """Whether anything new in the call's result shows up in them."""
        values, notable = call.news
        return any(map(self._texts.mention, values)) or not notable.isdisjoint(self._words)


class _Earlier:
    """Calls that came before a text."""

    def __init__(self) -> None:
        self._values = Values()
        self._by_value: dict[Any, list[int]] = {}
        self._by_word: dict[str, list[int]] = {}

    def add(self, number: int, call: PastCall) -> None:
        values, notable = call.news
        self._values.add(values)
        for value in set(values):
            self._by_value.setdefault(value, []).append(number)
        for word in notable:
            self._by_word.setdefault(word, []).append(number)

    def feeding(self, text: str) -> list[int]:
        """The numbers of the latest calls that gave something that shows up in the text."""
        found = [self._by_value[value] for value in self._values.within(text)]
        found += [self._by_word.get(word, []) for word in words(text)]
        return sorted({number for each in found for number in each[-_MOST_ORIGINS:]})


def _leaves(value: Any) -> list[Any]:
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


def _without_dead_ends(run: PastRun, calls: list[PastCall]) -> list[PastCall]:
    """Going backwards, drop a lookup whose result nothing used, unless it is one side of a comparison."""
    later, useful_tools = _Later(run.answer), set[str]()
    answer_shows = any(map(later.use, calls))
    for call in reversed(calls):
        if later.use(call):
            useful_tools.add(call.tool)
        later.add(call)
    motivated = _motivated(run, calls, useful_tools)
    later, kept = _Later(run.answer), list[PastCall]()
    for call in reversed(calls):
        is_used = later.use(call)
        is_lookup = call.verb == "reads" or (not call.verb and call.tool in useful_tools)
        is_empty = call.value in ([], {}, "") and bool(kept)
        needed = call in motivated or not (answer_shows and kept)
        if is_lookup and not is_used and (is_empty or not needed):
            run.notes.append(f"{call} is dropped as a dead end: nothing used its result.")
            continue
        call.acts = call.verb == "writes" or not (is_lookup or is_used)
        if call.acts and not call.verb:
            run.notes.append(
                f"Nothing used the result of {call.tool}, so it is kept in order, as if it had side effects."
            )
        kept.append(call)
        later.add(call)
    return kept[::-1]


def _motivated(run: PastRun, calls: list[PastCall], useful_tools: set[str]) -> set[PastCall]:
    """The calls whose arguments show that they were no guess."""
    arguments, known, earlier = Texts(as_text(call.args) for call in calls), Texts([run.task]), _Earlier()
    found = set()
    for number, call in enumerate(calls):
        from_task = filter(run.in_task.mention, call.given)
        has_own_input = any(all(other == number for other, _, _ in arguments.places(leaf)) for leaf in from_task)
        is_grounded = call.tool in useful_tools and all(map(known.mention, call.given))
        if has_own_input or is_grounded or earlier.feeding(as_text(call.args)):
            found.add(call)
        known.add(as_text(call.value))
        earlier.add(number, call)
    return found


def aligned(run: PastRun, model: PastRun) -> PastRun:
    """`run` with its calls in the order of their counterparts in `model`, since parallel calls come in any order."""
    by_rank, wanted = {rank: call for call, rank in _ranks(run).items()}, _ranks(model)
    return replace(run, calls=[by_rank[wanted[other]] for other in model.calls])


def _ranks(run: PastRun) -> dict[PastCall, tuple[str, int]]:
    """Calls of one tool are told apart by how deep they are, and by where in the task their arguments stem from."""
    origins: dict[PastCall, tuple[int, list[int]]] = {}
    earlier = _Earlier()
    for number, call in enumerate(run.calls):
        places = [first[1] for value in call.given if (first := next(run.in_task.places(value), None))]
        unexplained = " \n".join(as_text(value) for value in call.given if not run.in_task.mention(value))
        fed = [origins[run.calls[other]] for other in earlier.feeding(unexplained)]
        inherited = [at for _, each in fed for at in each][:_MOST_ORIGINS]
        origins[call] = max((depth + 1 for depth, _ in fed), default=0), places + inherited
        earlier.add(number, call)
    ranks, counts = {}, Counter[str]()
    for call in sorted(run.calls, key=origins.__getitem__):
        ranks[call] = call.tool, counts[call.tool]
        counts[call.tool] += 1
    return ranks
