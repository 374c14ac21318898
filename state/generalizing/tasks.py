"""The runs' tasks, and the inputs that have been found in them."""

from collections.abc import Sequence
from typing import Any

from wayline.state.generalizing.alignment import Span, differences, overlap, token_spans
from wayline.state.generalizing.inputs import Input, varies
from wayline.state.wording import as_number, spans


class Tasks:
    """The first task gives the plan its wording."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self.stretches = differences(texts)
        self.inputs: list[Input] = []
        self.notes: list[str] = []
        self._pairs = [differences([texts[0], text]) for text in texts]
        self._tokens = [token_spans(text) for text in texts]

    def places(self, run: int, value: Any) -> list[Span]:
        """Where a value stands in a run's task, other than as a part of a date or a time."""
        found = spans(self.texts[run], value)
        if as_number(value) is None:
            return found
        dates = [(a, b) for a, b in self._tokens[run] if set(self.texts[run][a + 1 : b]) & set("-:/")]
        return [span for span in found if not any(overlap(span, date) for date in dates)]

    def is_free(self, span: Span) -> bool:
        return not any(overlap(span, place) for input in self.inputs for place in input.places)

    def known(self, values: Sequence[Any]) -> Input | None:
        return next(
            (input for input in self.inputs if not any(map(varies, zip(input.values, values, strict=True)))), None
        )

    def copied(self, values: Sequence[Any], name: str) -> Input | None:
        """A new input, if values that vary stand in the tasks where those differ."""
        found = [self.places(run, value) for run, value in enumerate(values)]
        if not all(found):
            return None
        free = [span for span in found[0] if self.is_free(span)]
        places = [span for span in free if all(self._facing(span, run, own) for run, own in enumerate(found))]
        if not places and len(found[0]) == 1 and self._is_reworded(values):
            places = free
        if not places:
            return None
        own = [(self._facing(places[0], run, each) or each)[0] for run, each in enumerate(found)]
        texts = [text[a:b] for text, (a, b) in zip(self.texts, own, strict=True)]
        return self.add(Input(list(texts if isinstance(values[0], str) else values), name, places))

    def free_whole(self, texts: Sequence[str]) -> bool:
        """If each task has its text whole, take that stretch from the inputs in it, if they stand elsewhere too.

        A message is one input, although it holds its recipient's name.
        """
        if not all(self.places(run, text) for run, text in enumerate(texts)):
            return False
        whole = self.places(0, texts[0])[0]
        placed = [input for input in self.inputs if input.places]
        elsewhere = [[span for span in input.places if not overlap(span, whole)] for input in placed]
        if not all(elsewhere):
            return False
        for input, places in zip(placed, elsewhere, strict=True):
            input.places = places
        return True

    def add(self, input: Input) -> Input:
        self.inputs.append(input)
        return input

    def _facing(self, span: Span, run: int, others: list[Span]) -> list[Span]:
        """Those of the places in a run's task that are the counterpart of a place in the first."""
        start, end = span
        for (first, last), (other_first, other_last) in self._pairs[run]:
            if last <= span[0]:
                start = other_last + span[0] - last
            elif first <= span[0]:
                start = other_first
            if last < span[1]:
                end = other_last + span[1] - last
            elif first < span[1]:
                end = other_last
        return [other for other in others if overlap(other, (start, end))]

    def _is_reworded(self, values: Sequence[Any]) -> bool:
        """Whether the values are in other places, and are no mere choice among things that every task names."""
        return not any(all(spans(text, value) for text in self.texts) for value in values)
