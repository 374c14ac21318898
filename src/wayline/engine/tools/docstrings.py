"""Move what a docstring says of each parameter to that parameter, in NumPy's, Google's or Sphinx's style."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator

_HEADINGS = [
    f"{kind}{word}" for kind in ("", "Other ", "Keyword ") for word in ("Parameters", "Params", "Args", "Arguments")
]
_UNDERLINED = re.compile(r"^([ \t]*\w[\w ]*?):?[ \t]*\n[ \t]*[-=]{3,}[ \t]*$", re.M)
_MOVED = "\0"
_EMPTIED_HEADING = re.compile(rf"^[ \t]*(?:{'|'.join(_HEADINGS)}):(?:\s*{_MOVED})++(?!\s*\**[a-z_]\w* ?[:(])", re.M)
"""A heading whose entries have all been moved."""
_PLAIN_TYPE = re.compile(r"(?:[\w.]+(?:\[.*\])?)?(?:,? *optional)?")


def split(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the rest of the text on one line, and a note for each of `names` that the docstring describes.

    The library finds the entries, and each is then cut out of the original. So text that it passes over is not lost.
    """
    rest, notes = docstring, dict[str, str]()
    for name, words in _entries(docstring) if names and "\n" in docstring else ():
        meant = [each.strip(" *") for each in name.split(",")]
        head = rf"^[ \t]*(?::param +(?P<before>[^:\n]*?) *)?{re.escape(name)}(?P<after> *[:(].*?)??"
        entry = re.search(head + r"\s*" + r"\s+".join(map(re.escape, words)) + r"[ \t]*$", rest, re.M)
        if entry and all(each in names and each not in notes for each in meant):
            rest = rest[: entry.start()] + _MOVED + rest[entry.end() :]
            notes |= dict.fromkeys(meant, _note(entry["before"] or entry["after"] or "", " ".join(words)))
    rest = _EMPTIED_HEADING.sub("", _UNDERLINED.sub(r"\1:", rest)).replace(_MOVED, "")
    return " ".join(rest.split()), {name: note for name, note in notes.items() if note}


def _entries(docstring: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each documented parameter's name and words."""
    from docstring_parser import Docstring, ParseError, google, numpydoc, rest

    sections = [google.Section(heading, "param", google.SectionType.MULTIPLE) for heading in _HEADINGS]
    styles: list[tuple[Callable[[str], Docstring], str]] = [
        (numpydoc.parse, docstring),
        (google.GoogleParser(sections).parse, docstring),
    ]
    styles += [
        (rest.parse, f"\n{paragraph}") for paragraph in docstring.split("\n\n")
    ]  # or an entry runs on into prose
    for parse, text in styles:
        with contextlib.suppress(ParseError):  # it is not in this style
            yield from ((param.arg_name, (param.description or "").split()) for param in parse(text).params)


def _note(kind: str, said: str) -> str:
    """Keep a type only where it says more than the schema does, such as a unit or a choice."""
    kind = re.sub(r"^\((.*)\)$", r"\1", kind.strip(" :"))
    return said if _PLAIN_TYPE.fullmatch(kind) else f"{said} ({kind})" if said else kind
