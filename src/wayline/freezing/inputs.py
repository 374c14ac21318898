"""The values that come from the task, and their names in the plan."""

import re
from collections.abc import Hashable
from typing import Any

from wayline.freezing.lookup import Values
from wayline.freezing.results import key_of, same
from wayline.state.references import TASK
from wayline.state.values import as_text


class Inputs:
    def __init__(self, runs: int) -> None:
        self._clear(runs)

    def _clear(self, runs: int) -> None:
        self.by_name: dict[str, list[Any]] = {}
        """Each input's value in every run."""
        self.of_run: list[dict[str, Any]] = [{} for _ in range(runs)]
        self.values = [Values() for _ in range(runs)]
        self._names: dict[tuple[str, ...], str] = {}
        self._firsts: dict[Hashable, list[Any]] = {}
        self._stems: list[str] = []
        self._counts: dict[str, int] = {}

    def name_for(self, values: list[Any], argument: str) -> str:
        """The input that has these values. If there is none, one is added, and named after the argument."""
        if known := self._names.get(spelt := tuple(as_text(value).casefold() for value in values)):
            return known
        name = stem = re.sub(r"\W", "_", argument).lower() if argument.isascii() and argument[:1].isalpha() else "input"
        while name == TASK or name in self.by_name:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{self._counts[stem]}"
        self.by_name[name], self._names[spelt] = values, name
        self._stems.append(stem)
        self._firsts.setdefault(key_of(values[0]), []).append(values[0])
        for number, value in enumerate(values):
            self.of_run[number][name] = value
            self.values[number].add([value])
        return name

    def has(self, value: Any) -> bool:
        """Whether an input has this value in the first run."""
        return any(same(value, known) for known in self._firsts.get(key_of(value), ()))

    def keep_first(self, count: int) -> None:
        """Take back those that were added since there were `count`."""
        if count < len(self.by_name):
            kept = list(zip(self.by_name.values(), self._stems, strict=True))[:count]
            self._clear(len(self.of_run))
            for values, stem in kept:
                self.name_for(values, stem)
