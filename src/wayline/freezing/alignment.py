"""Pair each call of one run with its counterpart in another."""

from collections import Counter
from dataclasses import replace
from typing import Any

from wayline.freezing.calls import PastCall, PastRun
from wayline.freezing.lookup import Values
from wayline.state.values import as_text
from wayline.state.wording import words

_MOST_ORIGINS = 32


class Earlier:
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


def aligned(run: PastRun, reference: PastRun) -> PastRun:
    """`run` with its calls in the order of their counterparts in `reference`. Parallel calls come in any order."""
    by_rank, wanted = {rank: call for call, rank in _ranks(run).items()}, _ranks(reference)
    return replace(run, calls=[by_rank[wanted[other]] for other in reference.calls])


def _ranks(run: PastRun) -> dict[PastCall, tuple[str, int]]:
    """Calls of one tool are told apart by how deep they are, and by where in the task their arguments stem from."""
    origins: dict[PastCall, tuple[int, list[int]]] = {}
    earlier = Earlier()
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
