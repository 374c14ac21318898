"""An answer's Markdown, rendered. HTML in it stays text, and so do links and images, which could call out."""

import functools

from markdown_it import MarkdownIt

from wayline.view.canvas import printable


@functools.cache
def _reader() -> MarkdownIt:
    reader = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return reader.disable(["link", "image", "autolink", "reference", "entity"])


def as_html(text: str) -> str:
    return str(_reader().render(printable(text)))


def as_lines(text: str) -> list[str]:
    """Without the marks, for SVG: a line for each paragraph, item and row."""
    found, lead = [""], ""
    for token in _reader().parse(text):
        if token.type == "list_item_open":
            lead = f"{token.info}. " if token.info else "• "
        elif token.type == "inline":
            found[-1] += lead + "".join(
                part.content or " " * part.type.endswith("break") for part in token.children or ()
            )
            lead = ""
        elif token.type in ("td_open", "th_open") and found[-1]:
            found[-1] += " · "
        elif token.type in ("fence", "code_block"):
            found += [*token.content.splitlines(), ""]
        elif token.type in ("paragraph_close", "heading_close", "tr_close"):
            found.append("")
    return [line for line in found if line.strip()]
