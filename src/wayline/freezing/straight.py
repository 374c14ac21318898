"""Write the calls of some runs as straight programs, one line for each call, for `generalized` to merge.

An argument that an earlier result held becomes an expression, and one from the task stays a literal.
"""

import ast
import itertools
import re
from collections.abc import Hashable, Iterator
from typing import Any

from wayline.engine.plans.generalizing.tasks import Span, differences, overlap, places_in
from wayline.freezing.runs import PastCall, PastRun, comparable
from wayline.state.literals import parse_expression
from wayline.state.programs.text import python_name
from wayline.state.references import TASK, is_raised
from wayline.state.values import as_text, between
from wayline.state.wording import as_number, mentions, numbers, salient, tokens, words

Place = tuple[int, tuple[str | int, ...]]
"""A call's number, and the keys that lead to a part of its result."""


class StraightPrograms:
    """One program for each run. The runs have the same calls in the same order, and a source must hold in them all."""

    def __init__(self, runs: list[PastRun]) -> None:
        self.notes: list[str] = []
        self.guesses: list[str] = []
        """Each way in which the programs could make a wrong write on other data, as a sentence."""
        self._runs, self._is_varied = runs, len({run.task for run in runs}) > 1
        self._variables: list[str] = []
        self._by_value: dict[Hashable, list[Place]] = {}
        self._by_word: dict[Hashable, list[Place]] = {}
        self._used: set[Place] = set()
        self._picked: set[int] = set()
        """The calls with an argument that leads back to an item of a list."""
        self._judged: set[int] = set()
        """The calls with an argument that leads back to a model's reply."""
        self._has_json = False
        lines = [self._line(calls) for calls in zip(*(run.calls for run in runs), strict=True)]
        self.guesses += self._hidden_conditions()
        self.asks_model = bool(self._judged)
        if answers := self._answers():
            lines.append([f"answer = {answer}" for answer in answers])
        self.texts = ["import json\n" * self._has_json + "\n".join(own) for own in zip(*lines, strict=True)]

    def _line(self, calls: tuple[PastCall, ...]) -> list[str]:
        call, number, arguments = calls[0], len(self._variables), list[list[str]]()
        for name in dict.fromkeys(name for each in calls for name in each.args):
            if all(name in each.args for each in calls):
                codes = self._argument([each.args[name] for each in calls], name, call)
                arguments.append([f"{python_name(name)}={code}" for code in codes])
            else:
                self.notes.append(f"Only some runs gave {call.tool} the argument {name}. It is left out.")
        if call.may_write and number in self._picked:
            self.guesses.append(f"{call} takes an item of a list, and the runs do not show by which rule.")
        if call.may_write and number in self._judged and not call.approved:  # a person sees what a model made up
            self.guesses.append(f"An argument of {call} is neither in the task nor in a result.")
        self._variables.append(variable := f"result_{number + 1}")
        for keys, part in call.parts.items():
            self._by_value.setdefault(comparable(part), []).append((number, keys))
            if isinstance(part, str | int | float) and part in call.news:
                first_word = next(iter(tokens(as_text(part))), "")
                self._by_word.setdefault(comparable(first_word), []).append((number, keys))
        given = (", ".join(codes[run] for codes in arguments) for run in range(len(calls)))
        return [f"{variable} = {python_name(call.tool)}({each})" for each in given]

    def _argument(self, values: list[Any], name: str, call: PastCall) -> list[str]:
        """Return each run's code for an argument."""
        first, is_constant = values[0], len(set(map(comparable, values))) == 1
        said = [_as_said(run.task, value) for run, value in zip(self._runs, values, strict=True)]
        places = self._places(values, name)
        if None not in said:
            if said != values:
                self.notes.append(f"{name} of {call.tool} was in the singular. It will be given as the task has it.")
            return list(map(repr, said))
        if places and (self._is_varied or not any(key for key in places[0][1] if isinstance(key, int))):
            if len(places) > 1 or _is_item(places[0]):
                self.notes.append(f"{name} of {call.tool} is taken from {self._code(places[0])}. Is another meant?")
            return [self._use(places[0])] * len(values)
        if all(isinstance(value, dict) and value.keys() == first.keys() for value in values):
            fields = {key: self._argument([value[key] for value in values], key, call) for key in first}
            return [f"{{{', '.join(f'{k!r}: {own[run]}' for k, own in fields.items())}}}" for run in range(len(values))]
        if all(isinstance(value, list) and len(value) == len(first) for value in values):
            items = [self._argument(list(column), name, call) for column in zip(*values, strict=True)]
            return [f"[{', '.join(own[run] for own in items)}]" for run in range(len(values))]
        if not places and all(isinstance(value, str) for value in values) and (texts := self._templates(values)):
            return texts
        is_field = any(keys[-1:] == (name,) for _, keys in self._by_value.get(comparable(first), ()))
        if is_constant and (self._is_varied or first in (None, "") or (isinstance(first, bool) and not is_field)):
            if call.may_write and not _is_common(first) and self._was_found(first):
                self.guesses.append(f"{first} in {call} came from a result, and the runs do not show by which rule.")
            return [repr(first)] * len(values)
        return [self._judgement(first, name, call.tool)] * len(values)

    def _places(self, values: list[Any], name: str) -> list[Place]:
        """Return the latest few places that hold each run's value. Fields of the argument's own name come first."""
        if all(_is_common(value) and value == values[0] for value in values):
            return []
        wanted, latest = list(map(comparable, values)), reversed(self._by_value.get(comparable(values[0]), ()))
        found = itertools.islice((at for at in latest if list(map(comparable, self._values(at))) == wanted), 32)
        return sorted(found, key=lambda at: (at[1][-1:] != (name,), -at[0], len(at[1]), str(at[1])))

    def _was_found(self, value: Any) -> bool:
        """Whether an earlier result of the first run held the value, if only as a figure in its prose."""
        earlier = self._runs[0].calls[: len(self._variables)]
        return comparable(value) in self._by_value or any(comparable(value) in call.clues for call in earlier)

    def _values(self, place: Place) -> list[Any]:
        return [run.calls[place[0]].parts.get(place[1]) for run in self._runs]

    def _code(self, place: Place) -> str:
        code, (number, keys) = self._variables[place[0]], place
        for depth, key in enumerate(keys):
            is_json = isinstance(self._runs[0].calls[number].parts[keys[:depth]], str)
            code = f"json.loads({code})[{key!r}]" if is_json else f"{code}[{key!r}]"
        return code

    def _use(self, place: Place) -> str:
        """Return the code for a place, and note that the call which is being written depends on it."""
        number, code = len(self._variables), self._code(place)
        self._used.add(place)
        self._has_json |= code.startswith("json.")
        if _is_item(place) or place[0] in self._picked:
            self._picked.add(number)
        if place[0] in self._judged:
            self._judged.add(number)
        return code

    def _judgement(self, example: Any, name: str, tool: str) -> str:
        """Return an `llm` call for an argument with no source. It shows no old value, which a model would repeat."""
        self._judged.add(len(self._variables))
        self.notes.append(f"{name} of {tool} has no clear source, so a model is asked. If it is fixed, write it in.")
        earlier = range(len(self._variables))
        texts = ["Task: ", *(f"\n{self._runs[0].calls[number].tool} gave: " for number in earlier)]
        form = ", as YYYY-MM-DD" if re.fullmatch(r"\d{4}-\d\d-\d\d", as_text(example)) else ""
        question = f"\nGive `{name}` for the next call of {tool}{form}."
        prompt = _f_string([*texts, question], [TASK, *(self._use((number, ())) for number in earlier)])
        return f"llm({prompt}, {'str' if example is None else type(example).__name__})"

    def _templates(self, texts: list[str]) -> list[str] | None:
        """Return each text as an f-string of earlier results, if the task accounts for whatever else varies in it."""
        pieces, places = self._cut(texts)
        task, rest = self._runs[0].task, " ".join(pieces[0])
        own = [word for word in tokens(rest) if word not in words(task)]
        if not self._follow_the_tasks(pieces):
            return None
        if not (places or pieces.count(pieces[0]) < len(pieces) or salient(task) & words(rest)):
            return None
        if not self._is_varied and (len(own) > 6 or any(re.search(r"\d", word) and word != "100" for word in own)):
            return None  # with one task, prose or a figure from nowhere may be the model's own work
        if own and not self._is_varied:
            self.notes.append(f"The wording of {texts[0][:80]!r} is kept as it was.")
        for place in (place for place in places if mentions(task, self._values(place)[0])):
            self.notes.append(f"{self._values(place)[0]} is both in the task and in {self._code(place)}. Check it.")
        codes = list(map(self._use, places))
        return [_f_string(each, codes) for each in pieces]

    def _follow_the_tasks(self, pieces: list[list[str]]) -> bool:
        """Whether the runs' texts differ only in words that their own tasks have."""
        return all(
            _as_said(run.task, piece[start:end]) == piece[start:end]
            for column in zip(*pieces, strict=True)
            for stretch in differences(list(column))
            for run, piece, (start, end) in zip(self._runs, column, stretch, strict=True)
        )

    def _cut(self, texts: list[str]) -> tuple[list[list[str]], list[Place]]:
        """Cut earlier results out of each run's text. Return what lies between them, and where they came from."""
        near = {at for word in tokens(texts[0]) for at in self._by_word.get(comparable(word), ())[-32:]}
        options = sorted(near, key=lambda at: (-len(as_text(self._values(at)[0])), at[0], len(at[1]), str(at[1])))
        options = [at for at in options if not all(map(_is_common, self._values(at)))]
        taken: list[dict[Span, Place]] = [{} for _ in texts]
        while options:  # each place takes one span at a time, since two results may be equal in one of the runs
            place = options.pop(0)
            found = list(map(_free_span, texts, self._values(place), taken))
            if all(found):
                options.append(place)
                for own, span in zip(taken, filter(None, found), strict=True):
                    own[span] = place
        orders = [[own[span] for span in sorted(own)] for own in taken]
        if orders.count(orders[0]) < len(orders):
            return [[text] for text in texts], []
        return [between(text, sorted(own)) for text, own in zip(texts, taken, strict=True)], orders[0]

    def _answers(self) -> list[str] | None:
        """Return each run's code for the answer, if the answers show that the model added nothing of its own."""
        answers, last = [run.answer for run in self._runs], len(self._variables) - 1
        if not {number for number, _ in self._used} >= set(range(last)) - self._writes():
            return None  # the model may have compared results
        if places := self._places(answers, ""):
            return [self._use(places[0])] * len(answers)
        pieces, places = self._cut(answers)
        is_plain = all(words(" ".join(own)) <= words(run.task) for run, own in zip(self._runs, pieces, strict=True))
        if not (self._is_varied and is_plain and self._follow_the_tasks(pieces) and last in dict(places)):
            return None
        return [_f_string(own, list(map(self._use, places))) for own in pieces]

    def _writes(self) -> set[int]:
        return {number for number, call in enumerate(self._runs[0].calls) if call.may_write}

    def _hidden_conditions(self) -> Iterator[str]:
        """Find what may have decided on a write. A straight program makes its writes whatever the results are."""
        run, last = self._runs[0], max(self._writes(), default=0)
        decided, given = f"so it may have decided whether to make {run.calls[last]}.", run.given
        used_calls = {number for number, _ in self._used}
        for number, call in enumerate(run.calls[:last]):
            is_receipt = call.may_write and isinstance(call.value, str | dict | None)
            if number not in used_calls and not is_receipt:
                yield f"No argument comes from {call}, {decided}"
            for keys, value in call.parts.items():
                is_used = any((number, keys[:depth]) in self._used for depth in range(len(keys) + 1))
                if not is_used and self._may_decide((number, keys)) and not mentions(given, value):
                    yield f"No argument takes {'.'.join(map(str, keys)) or 'the result'} of {call}, {decided}"
        if any(call.tool != run.calls[last].tool for call in run.calls[:last]):
            unused = {value for _, _, value in numbers(run.task)} - {value for _, _, value in numbers(given)}
            yield from (f"No call takes the task's {value}, {decided}" for value in sorted(unused))

    def _may_decide(self, place: Place) -> bool:
        """Whether the task names a value or its field, or it is a flag that all runs found the same."""
        run, values = self._runs[0], self._values(place)
        if isinstance(values[0], dict | list):
            return False
        field = " ".join(key.replace("_", " ") for key in place[1][-1:] if isinstance(key, str))
        is_named = mentions(run.task, field) and not mentions(run.answer, values[0])
        is_flag = isinstance(values[0], bool) and len(set(map(repr, values))) == 1
        return is_named or mentions(run.task, values[0]) or (is_flag and not run.calls[place[0]].may_write)


def _as_said(task: str, value: Any) -> Any:
    """Return the value if the task has it, its plural if the task has that, and otherwise None."""
    if mentions(task, value) or mentions(task, as_number(value)):
        return value
    plurals = [f"{value}s", f"{value}es"] if isinstance(value, str) and len(value) > 2 else []
    return next((plural for plural in plurals if mentions(task, plural)), None)


def _is_common(value: Any) -> bool:
    """Whether a result could hold the value by chance."""
    return value in (None, "", [], {}) or isinstance(value, bool) or as_number(value) in (0, 1)


def _is_item(place: Place) -> bool:
    return any(isinstance(key, int) for key in place[1])


def _free_span(text: str, value: Any, taken: dict[Span, Place]) -> Span | None:
    """Find a value outside the spans that are taken."""
    return next((span for span in places_in(text, value) if not any(overlap(span, other) for other in taken)), None)


def _f_string(texts: list[str], codes: list[str]) -> str:
    """Write the texts with the expressions between them. The base of a power gets brackets, as it may be negative."""
    values: list[ast.expr] = [ast.Constant(texts[0])]
    for before, code, after in zip(texts, codes, texts[1:], strict=False):
        opening, closing = "()" if is_raised(before, after) else ("", "")
        value = ast.FormattedValue(parse_expression(code), -1, None)
        values += [ast.Constant(opening), value, ast.Constant(closing + after)]
    return ast.unparse(ast.JoinedStr(values))
