"""Drop the lookups that led nowhere."""

import re
from dataclasses import replace

from wayline.freezing.alignment import Earlier
from wayline.freezing.calls import PastCall, PastRun
from wayline.freezing.lookup import Texts
from wayline.state.values import as_text
from wayline.state.wording import words

_SEARCH = re.compile("(?:search|find|lookup)(?:_[a-z]+)?")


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


def without_dead_ends(run: PastRun, in_all_runs: set[str]) -> PastRun:
    """Going backwards, drop a lookup whose result nothing used, unless it is one side of a comparison, or a guard.

    A tool that is not marked `read_only` is taken for a lookup only if it is named as a search, another run did
    without it, and its arguments came from nowhere.
    """
    later, useful_tools = _Later(run.answer), set[str]()
    answer_shows = any(map(later.use, run.calls))
    for call in reversed(run.calls):
        if later.use(call):
            useful_tools.add(call.tool)
        later.add(call)
    motivated = _motivated(run, useful_tools)
    later, kept, notes, writes_later = _Later(run.answer), list[PastCall](), list(run.notes), False
    for call in reversed(run.calls):
        is_stray = call not in motivated and answer_shows and bool(kept)
        if call.may_write:
            is_stray = is_stray and call.tool not in in_all_runs and bool(_SEARCH.fullmatch(call.tool))
        elif writes_later:
            is_stray = is_stray and bool(call.given)
        else:
            is_stray = is_stray or (call.value in ([], {}, "") and bool(kept))
        if is_stray and not call.approved and not later.use(call):
            notes.append(f"{call} is dropped as a dead end: nothing used its result.")
            continue
        writes_later = writes_later or call.may_write
        kept.append(call)
        later.add(call)
    return replace(run, calls=kept[::-1], notes=notes)


def _motivated(run: PastRun, useful_tools: set[str]) -> set[PastCall]:
    """The calls whose arguments show that they were no guess."""
    arguments, known, earlier = Texts(as_text(call.args) for call in run.calls), Texts([run.task]), Earlier()
    found = set()
    for number, call in enumerate(run.calls):
        from_task = filter(run.in_task.mention, call.given)
        has_own_input = any(all(other == number for other, _, _ in arguments.places(leaf)) for leaf in from_task)
        is_grounded = call.tool in useful_tools and all(map(known.mention, call.given))
        if has_own_input or is_grounded or earlier.feeding(as_text(call.args)):
            found.add(call)
        known.add(as_text(call.value))
        earlier.add(number, call)
    return found
