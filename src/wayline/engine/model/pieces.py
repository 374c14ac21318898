"""Read a reply piece by piece, without going back over what came before."""

from collections.abc import Callable

from wayline.engine.model.reply import THINK_END, THINK_START

Filter = Callable[[str], str]
"""Given each piece of one text in turn, returns what that adds to another."""
_LONGEST_TAG = len("</thinking>")


class Trimmed:
    """`str.strip` for a stream. What could be stripped from the end is held back until more follows."""

    def __init__(self, chars: str | None = None) -> None:
        self._chars, self._has_begun = chars, False
        self._held: list[str] = []

    def __call__(self, piece: str) -> str:
        piece = piece if self._has_begun else piece.lstrip(self._chars)
        if not (kept := piece.rstrip(self._chars)):
            self._held.append(piece)
            return ""
        before, self._held, self._has_begun = "".join(self._held), [piece[len(kept) :]], True
        return before + kept


class WithoutReasoning:
    """`split_reasoning` for a stream. It never gives part of a tag."""

    def __init__(self) -> None:
        self._half_tag, self._last = "", ""
        self._is_blank, self._is_thinking, self._may_close = True, False, True
        self._trimmed = Trimmed()

    def read(self, piece: str) -> tuple[str, bool]:
        """What the piece adds to the reply, and whether all before it has turned out to be reasoning."""
        text = self._whole_tags(piece)
        if self._is_blank and text.strip():
            self._is_blank, self._is_thinking = False, bool(THINK_START.match(text))
        last, self._last = self._last, text[-1:] or self._last
        closed = THINK_END.search(last + text, len(last)) if self._may_close else None
        before = text[: closed.start() - len(last)] if closed else text
        if not self._is_thinking and "<think" in before:  # the reply is about such tags
            self._may_close = False
        elif closed:
            starts_over = not self._is_thinking
            self._is_thinking, self._may_close, self._trimmed = False, False, Trimmed()
            return self._trimmed(text[closed.end() - len(last) :]), starts_over
        return "" if self._is_thinking else self._trimmed(text), False

    def _whole_tags(self, piece: str) -> str:
        text = self._half_tag + piece
        head, mark, tail = text.rpartition("<")
        may_be_tag = mark and ">" not in tail and len(tail) <= _LONGEST_TAG
        self._half_tag = mark + tail if may_be_tag else ""
        return head if may_be_tag else text


class Prose:
    """Passes a text on, `until` a tag, `unless` it starts in one of the given ways."""

    def __init__(self, *, unless: tuple[str, ...], until: str | None = None) -> None:
        self._unless, self._until = unless, until
        self._opening: str | None = ""
        self._has_ended, self._trimmed = False, Trimmed()

    def __call__(self, piece: str) -> str:
        if self._opening is not None:
            piece = self._opening = self._opening + piece
            self._has_ended = piece.startswith(self._unless)
            if not self._has_ended and any(start.startswith(piece) for start in self._unless):
                return ""
            self._opening = None
        if self._has_ended:
            return ""
        if self._until and self._until in piece:
            piece, self._has_ended = piece.partition(self._until)[0], True
        return self._trimmed(piece)
