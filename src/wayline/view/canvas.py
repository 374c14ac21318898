"""The SVG primitives. All text goes through here, to be measured and escaped."""

import html
import re
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

CELL, LINE = 7.3, 16
"""The width of one character of the 12 px monospace font, and a line's height. A wide character is two cells."""

# Each colour as (light, dark).
COLOURS = {
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#e6edf3"),
    "muted": ("#59636e", "#9ba5b0"),
    "rule": ("#d1d9e0", "#3d444d"),
    "fixed": ("#eff2f5", "#262c36"),
    "model": ("#ece1ff", "#3c2a63"),
    "tools": ("#d7ecff", "#123a5f"),
    "agent": ("#fff6dc", "#2e2712"),
    "wait": ("#d3f5ec", "#0f3d36"),
    "block": ("#f9fafb", "#141a22"),
    "replan": ("#bc4c00", "#ffa657"),
    "good": ("#1a7f37", "#56d364"),
    "bad": ("#cf222e", "#ff7b72"),
    "accent": ("#0969da", "#58a6ff"),
}
_DARK = "".join(f".wl .f-{name}{{fill:{dark}}}.wl .s-{name}{{stroke:{dark}}}" for name, (_, dark) in COLOURS.items())
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def escape(text: object) -> str:
    return html.escape(printable(str(text)))


def wrap(text: str, width: int, most: int) -> list[str]:
    """Wrap text into at most `most` lines of at most `width` cells. It breaks a word only if it must."""
    lines = [""]
    for word in text[: width * most * 2].split():
        for number, piece in enumerate(_pieces(word, width)):
            joined = lines[-1] + piece if number else f"{lines[-1]} {piece}".strip()
            if cell_len(joined) > width:
                lines.append(piece)
            else:
                lines[-1] = joined
    if len(lines) > most:
        last = lines[most - 1]
        if cell_len(last) < width / 2:
            last = chop_cells(f"{last} {lines[most]}", width - 1)[0]
        elif cell_len(last) == width:
            last = last.rpartition(" ")[0] or last[:-1]
        lines[most - 1] = f"{last}…"
    return lines[:most]


def _pieces(word: str, width: int) -> list[str]:
    """Split a long name or call after its punctuation."""
    parts = [word] if cell_len(word) <= width else re.findall(r"[^(\[{,=_./:-]*[(\[{,=_./:-]+|.+", word)
    return [piece for part in parts for piece in chop_cells(part, width)]


def width_of(*lines: str) -> float:
    return max(map(cell_len, lines), default=0) * CELL


def paint(fill: str | None = None, stroke: str | None = None) -> str:
    """Return colour attributes. The light colours are inline, so the picture holds where a viewer strips styles."""
    classes = " ".join(f"{kind}-{name}" for kind, name in (("f", fill), ("s", stroke)) if name)
    outline = f' stroke="{COLOURS[stroke][0]}"' if stroke else ""
    return f'class="{classes}" fill="{COLOURS[fill][0] if fill else "none"}"{outline}'


def text(x: float, y: float, content: str, colour: str = "ink", anchor: str = "start", bold: bool = False) -> str:
    """Draw one line of text, with its middle at `y`."""
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}" {paint(colour)}{weight}>{escape(content)}</text>'


def rect(
    x: float, y: float, width: float, height: float, fill: str | None, stroke: str | None = None, more: str = ""
) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {paint(fill, stroke)} {more}/>'


def titled(title: str, content: str, key: str = "") -> str:
    """Give the content a tooltip, and the key by which the inspector knows it."""
    named = f' data-key="{escape(key)}"' if key else ""
    return f"<g{named}><title>{escape(title[:600])}</title>{content}</g>"


@dataclass
class Drawing:
    width: float
    height: float
    content: str

    def svg(self, title: str, margin: int = 14) -> str:
        """Return a whole picture with its own background, so that it reads on a page of any colour."""
        width, height = round(self.width) + 2 * margin, round(self.height) + 2 * margin
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="wl" role="img" aria-label="{escape(title)}" '
            f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-size="12" '
            "font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\">"
            f"<style>@media (prefers-color-scheme:dark){{{_DARK}}}</style>"
            + rect(0, 0, width, height, "paper", more='rx="6"')
            + f'<g transform="translate({margin} {margin})">{self.content}</g></svg>'
        )


def lines(rows: list[str], colour: str = "ink", bold: bool = False) -> Drawing:
    content = "".join(text(0, LINE * (n + 0.5), row, colour, bold=bold) for n, row in enumerate(rows))
    return Drawing(width_of(*rows), LINE * len(rows), content)


def stack(parts: list[Drawing], gap: float = 10, *, across: bool = False) -> Drawing:
    """Place parts under each other, or side by side."""
    at, placed = 0.0, []
    for part in parts:
        x, y = (at, 0.0) if across else (0.0, at)
        placed.append(f'<g transform="translate({x:.1f} {y:.1f})">{part.content}</g>')
        at += (part.width if across else part.height) + gap
    breadth, length = max((part.height if across else part.width for part in parts), default=0), max(0, at - gap)
    width, height = (length, breadth) if across else (breadth, length)
    return Drawing(width, height, "".join(placed))
