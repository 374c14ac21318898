"""Where each argument came from: an earlier result, the task, the model's judgement, or nowhere."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from wayline.freezing.calls import PastRun
from wayline.freezing.inputs import Inputs
from wayline.freezing.lookup import Texts
from wayline.freezing.results import Results, same
from wayline.state.errors import PlanError
from wayline.state.plan import InputKind, Step
from wayline.state.references import TASK, escaped, paths, references, resolve, text_between
from wayline.state.values import as_text, clip
from wayline.state.wording import as_number, numbers, tokens, words

_FILLER = {"a", "an", "the", "of", "in", "to", "for", "and", "is", "on", "at", "by", "with"}
_CONTINUES_REFERENCE = re.compile(r"\w|\.\w|\[", re.A)
_ASKS_FOR_A_CHOICE = re.compile(r"\b(?:which|who|whether|or)\b|哪|还是", re.I)
_MOST_CALLS = 8
"""Of the earlier calls whose results hold a value, only the latest few are weighed."""


class Sources:
    """The runs have the same calls in the same order. A source counts only if it holds in all of them."""

    def __init__(self, runs: list[PastRun]) -> None:
        self.runs = runs
        self.varied = len({run.task for run in runs}) > 1
        self._ids: list[str] = []
        self._numbers: dict[str, int] = {}
        self._results = [Results() for _ in runs]
        self._inputs = Inputs(len(runs))
        self._judgements: list[Step] = []
        self._count = 0
        self._fixed = _ambiguous_numbers(runs)
        self.notes = [
            f"{number} stays fixed, since the calls have it more often than the task. Give runs in which it differs."
            for number in self._fixed
        ]

    def _next_id(self) -> str:
        self._count += 1
        return f"E{self._count}"

    def steps_for(self, number: int) -> list[Step]:
        """The next call's step, after any llm steps that work out its arguments."""
        calls, self._judgements = [run.calls[number] for run in self.runs], []
        args = {}
        for name in dict.fromkeys(name for call in calls for name in call.args):
            if all(name in call.args for call in calls):
                args[name] = self._argument([call.args[name] for call in calls], name, calls[0].tool)
            else:
                self.notes.append(f"Only some runs gave {calls[0].tool} the argument {name}. It is left out.")
        id = self._next_id()
        self._numbers[id] = number
        for results, call in zip(self._results, calls, strict=True):
            results.add(id, call)
        self._ids.append(id)
        return [*self._judgements, Step(id=id, tool=calls[0].tool, args=args)]

    def _argument(self, values: list[Any], name: str, tool: str) -> Any:
        first, where = values[0], f"{name} of {tool}"
        constant = _is_constant(values)
        in_task = all(_places(run, value) for run, value in zip(self.runs, values, strict=True))
        found = self._references(values, name)
        if constant and as_number(first) in self._fixed:
            return first
        if in_task:
            if found and constant and not any(reference.endswith(name) for reference in found):
                self.notes.append(f"{where} is both in the task and in {found[0]}. It is taken from the task.")
            if not self.runs[0].in_task.mention(first) and as_number(first) is None:
                self.notes.append(f"{where} was in the singular. It will be given as the task has it.")
            return f"#{self._inputs.name_for(values, name)}"
        if found and (len({reference.rpartition("]")[0] for reference in found}) > 1 or self._was_picked(found[0])):
            self.notes.append(
                f"{where} is taken from {found[0]}. Or is {', '.join(found[1:4]) or 'another item'} meant?"
            )
        if found and not (self._was_picked(found[0]) and not re.search(r"\[0\][^\[]*$", found[0]) and not self.varied):
            return found[0]
        if isinstance(first, dict) and all(
            isinstance(value, dict) and value.keys() == first.keys() for value in values
        ):
            return {key: self._argument([value[key] for value in values], key, tool) for key in first}
        if isinstance(first, list) and all(isinstance(value, list) and len(value) == len(first) for value in values):
            return [self._argument([value[n] for value in values], name, tool) for n in range(len(first))]
        if not found and all(isinstance(value, str) for value in values) and (template := self._template(values, name)):
            return template
        echoes_task = (words(as_text(first)) - _FILLER) & self.runs[0].task_words
        is_switch = first in (None, "") or (isinstance(first, bool) and name not in self._results[0].fields)
        if constant and (is_switch or (self.varied and not echoes_task)):
            if not self.varied:
                self.notes.append(f"{where} is fixed as {as_text(first)}.")
            return escaped(first, {TASK})
        return self._judgement(values, name, tool)

    def _references(self, values: list[Any], name: str) -> list[str]:
        """Best first: a field of the argument's own name, then the latest call, then the shortest path."""
        first = values[0]
        constant = _is_constant(values)
        if constant and (first in (None, "", [], {}) or isinstance(first, bool) or as_number(first) in (0, 1)):
            return []  # such values match by chance
        named, others = (islice(self._holders(values, field), _MOST_CALLS) for field in (name.lower(), None))
        return list(dict.fromkeys(reference for found in (*named, *others) for reference in found))

    def _holders(self, values: list[Any], field: str | None) -> Iterator[list[str]]:
        """For each earlier call that holds the values in all runs, latest first, the references to them."""
        wanted = list(zip(self._results, values, strict=True))
        candidates = [results.candidates(value, field) for results, value in wanted]
        fewest = min(candidates, key=len)
        for number in reversed(fewest):
            held = [
                path
                for path in sorted(candidates[0].get(number, ()), key=len)
                if all(results.holds(number, path, value) for results, value in wanted)
            ]
            if held:
                yield [f"#{self._ids[number]}{path}" for path in held]

    def _was_picked(self, reference: str) -> bool:
        """Whether the reference takes one item of several. Which one may have been a judgement."""
        [(id, path)] = paths(reference, self._numbers)
        parts = self.runs[0].calls[self._numbers[id]].parts
        return any(len(parts.get(path[: index.start()], ())) > 1 for index in re.finditer(r"\[\d+\]", path))

    def _template(self, texts: list[str], name: str) -> str | None:
        """One text with references in it that gives each run's text, such as `#E1 - #E2`."""
        cut = [self._cut(run, number, text) for number, (run, text) in enumerate(zip(self.runs, texts, strict=True))]
        between, slots = cut[0]
        if re.search(r"\d{4}-\d\d-\d\d|\d:\d\d", texts[0]) and not any(isinstance(slot, str) for slot in slots):
            return None  # a date is not put together from numbers that happen to be about
        if not slots or any(other != between for other, _ in cut):
            return None
        rest = tokens(" ".join(between))
        if not self.varied and (len(rest) > 6 or any(re.search(r"\d", word) and word != "100" for word in rest)):
            return None  # with one run, prose or a figure from nowhere may be the model's own work
        input_count, template = len(self._inputs.by_name), escaped(between[0], {TASK})
        for index, text in enumerate(between[1:]):
            values = [found[index] for _, found in cut]
            in_task = all(run.in_task.mention(value) for run, value in zip(self.runs, values, strict=True))
            found = self._references(values, name)
            if in_task and found:
                self.notes.append(
                    f"In {name}, {as_text(values[0])} is both in the task and in {found[0]}. Check which is meant."
                )
            if _is_constant(values) and as_number(values[0]) in self._fixed:
                source = as_text(values[0])
            elif found and not (in_task and self._inputs.has(values[0])):
                source = found[0]
            elif in_task:
                source = f"#{self._inputs.name_for(values, 'number' if as_number(values[0]) is not None else name)}"
            else:
                source = as_text(values[0])  # the check below fails unless all runs have it
            template += source + escaped(text, {TASK})
        if all(self._gives(template, number, text) for number, text in enumerate(texts)):
            if rest and not self.varied:
                self.notes.append(f"The wording of {name}, {clip(template, 80)!r}, is kept as it was.")
            return str(template)
        self._inputs.keep_first(input_count)
        return None

    def _cut(self, run: PastRun, number: int, text: str) -> tuple[list[str], list[Any]]:
        """The values in a text that have a source, longest first, and the text between them."""
        known = [leaf for leaf in self._results[number].leaves.within(text) if as_text(leaf).casefold() not in _FILLER]
        known += self._inputs.values[number].within(text)
        known += [value for each in self.runs for value in each.task_numbers.within(text)]  # or a formula's own
        known += [
            name
            for name in re.findall(r"[A-Z][\w-]*(?: [A-Z][\w-]*)*", text)
            if words(name) & run.task_names and run.in_task.mention(name)
        ]
        whole = Texts([text])
        places = [(span, value) for value in dict.fromkeys(known) for span in whole.spans(value)]
        return _split(text, sorted(places, key=lambda place: place[0][0] - place[0][1]))

    def _gives(self, template: str, number: int, text: str) -> bool:
        known = ChainMap(self._inputs.of_run[number], self._results[number].by_id)
        try:
            filled = as_text(resolve(template, known))
        except PlanError:
            return False
        return _comparable(filled) == _comparable(text)

    def _judgement(self, values: list[Any], name: str, tool: str) -> str:
        """The prompt shows no old value, so that a model cannot give it again."""
        first = values[0]
        form = "a number" if type(first) in (int, float) else "text" if isinstance(first, str) else "JSON"
        form = "a date as YYYY-MM-DD" if isinstance(first, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", first) else form
        shown = "".join(f"{call.tool} gave: #{id}\n" for id, call in zip(self._ids, self.runs[0].calls, strict=False))
        step = Step(
            id=self._next_id(), prompt=f"Task: #{TASK}\n{shown}Give `{name}` for the next call of {tool}, as {form}."
        )
        self._judgements.append(step)
        self.notes.append(
            f"{name} of {tool} has no clear source, so {step.id} asks a model. If it never varies, write it in."
        )
        return f"#{step.id}"

    def kinds(self) -> dict[str, InputKind]:
        return {
            name: "number" if all(type(v) in (int, float) for v in values) else "text"
            for name, values in self._inputs.by_name.items()
        }

    def inputs_of(self, run: int) -> dict[str, Any]:
        return self._inputs.of_run[run]

    def wording(self) -> str:
        """The commonest form of the task, with the inputs' names in place of their values."""
        return Counter(map(worded, self.runs, self._inputs.of_run)).most_common(1)[0][0]

    def answer(self) -> str | None:
        """A template, if the answers show that the model added nothing of its own. Otherwise the solver answers."""
        answers, notes, inputs = [run.answer for run in self.runs], list(self.notes), list(self._inputs.by_name)
        if found := self._references(answers, ""):
            return found[0]
        template = self._template(answers, "answer") if self.varied else None
        ids = {*self._ids, *inputs}
        # "X is warmer" in every run so far is still a judgement, unless the task itself says the word.
        added = words(" ".join(text_between(template or "", ids))) - self.runs[0].task_words - _FILLER
        has_same_inputs = len(self._inputs.by_name) == len(inputs)
        is_plain = template and has_same_inputs and self._ids[-1] in references(template, ids) and not added
        self.notes = notes
        self._inputs.keep_first(len(inputs))
        return template if is_plain and not _ASKS_FOR_A_CHOICE.search(self.runs[0].task) else None


def worded(run: PastRun, inputs: dict[str, Any]) -> str:
    """The run's task, with the inputs' names in place of their values."""
    places = [
        (span, name)
        for name, value in sorted(inputs.items(), key=lambda item: -len(as_text(item[1])))
        for span in _places(run, value)
        if not _CONTINUES_REFERENCE.match(run.task, span[1])
    ]
    between, names = _split(run.task, places)
    ids = {TASK, *inputs}
    first, *rest = (escaped(text, ids) for text in between)
    return str(first + "".join(f"#{name}{text}" for name, text in zip(names, rest, strict=True)))


def _is_constant(values: list[Any]) -> bool:
    return all(same(value, values[0]) for value in values)


def _comparable(text: str) -> list[str | float]:
    """The text's words, with numbers by their value."""
    return [as_number(word) or word for word in tokens(text)]


def _ambiguous_numbers(runs: list[PastRun]) -> set[Any]:
    """Those that every task has, and that a formula may also have of its own, as in `15 * 100 / 100`."""
    said = [Counter(number for _, _, number in numbers(run.task)) for run in runs]
    given = [value for call in runs[0].calls for value in call.given]
    used = Counter(number for value in given for _, _, number in numbers(as_text(value)))
    formulas = [
        value for value in given if isinstance(value, str) and re.search(r"\d ?[*/+-] | [*/+-] ?\d|[*/]", value)
    ]
    in_formulas = {number for formula in formulas for _, _, number in numbers(formula)}
    return {number for number in in_formulas if all(0 < each[number] < used[number] for each in said)}


def _places(run: PastRun, value: Any) -> list[tuple[int, int]]:
    """Where a value stands in the task: as it is, as a number, or as a word in the plural."""
    plurals = [f"{value}s", f"{value}es"] if isinstance(value, str) and len(value) > 2 else []
    return next(filter(None, (run.in_task.spans(form) for form in (value, as_number(value), *plurals))), [])


def _split(text: str, places: list[tuple[tuple[int, int], Any]]) -> tuple[list[str], list[Any]]:
    """The text between places, and what stands in each. Of two that overlap, the first listed counts."""
    taken: dict[tuple[int, int], Any] = {}
    covered: set[int] = set()
    for (start, end), value in places:
        if covered.isdisjoint(range(start, end)):
            covered.update(range(start, end))
            taken[start, end] = value
    edges = [0, *(edge for span in sorted(taken) for edge in span), len(text)]
    return [text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)], [taken[span] for span in sorted(taken)]
