"""Find values in texts as `wording.spans` does, without trying each value on each text."""

from collections.abc import Iterable, Iterator
from typing import Any

from wayline.state.wording import PIECES, numbers, stands_at

_KEY_PIECES = 12


def _pieces(text: str) -> list[tuple[str, int]]:
    return [(found[0].casefold(), found.start()) for found in PIECES.finditer(text)]


class Texts:
    """Texts, in which any value can be looked up."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts: list[str] = []
        self._pieces: dict[str, list[tuple[int, int]]] = {}
        self._numbers: dict[float, list[tuple[int, int, int]]] = {}
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        number = len(self._texts)
        self._texts.append(text)
        for piece, start in _pieces(text):
            self._pieces.setdefault(piece, []).append((number, start))
        for start, end, value in numbers(text):
            self._numbers.setdefault(value, []).append((number, start, end))

    def places(self, value: Any) -> Iterator[tuple[int, int, int]]:
        """The number of each text that holds the value, with where that starts and ends."""
        if type(value) in (int, float):
            yield from self._numbers.get(value, ())
        elif isinstance(value, str) and (value := value.strip()):
            rarest, offset = min(_pieces(value), key=lambda piece: len(self._pieces.get(piece[0], ())))
            for number, at in self._pieces.get(rarest, ()):
                if stands_at(self._texts[number], value, start := at - offset):
                    yield number, start, start + len(value)

    def spans(self, value: Any) -> list[tuple[int, int]]:
        return [(start, end) for _, start, end in self.places(value)]

    def mention(self, value: Any) -> bool:
        return any(self.places(value))


class Values:
    """Texts and numbers, which can be looked for in any text."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._added: list[Any] = []
        self._ranks: dict[Any, int] = {}
        self._by_start: dict[tuple[str, ...], list[str]] = {}
        self.add(values)

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) in (str, int, float) and value not in self._ranks:
                self._ranks[value] = len(self._added)
                self._added.append(value)
                if isinstance(value, str):
                    start = tuple(piece.casefold() for piece in PIECES.findall(value.strip())[:_KEY_PIECES])
                    self._by_start.setdefault(start, []).append(value)

    def within(self, text: str) -> list[Any]:
        """Those that the text mentions, in the order in which they were added."""
        pieces, whole = tuple(piece for piece, _ in _pieces(text)), Texts([text])
        starts = {pieces[n : n + size] for n in range(len(pieces)) for size in range(1, _KEY_PIECES + 1)}
        found = [value for start in starts for value in self._by_start.get(start, ()) if whole.mention(value)]
        found += {self._added[self._ranks[value]] for _, _, value in numbers(text) if value in self._ranks}
        return sorted(found, key=self._ranks.__getitem__)
