"""Move what a docstring says of each parameter to that parameter, in NumPy's, Google's or Sphinx's style."""

import re
from collections.abc import Collection
from itertools import takewhile

_HEADING = re.compile(r"(?:Other |Keyword )?(?:Parameters|Params|Args|Arguments):")
_UNDERLINED = re.compile(r"^([ \t]*\w[\w ]*?):?[ \t]*\n[ \t]*[-=]{3,}[ \t]*$", re.M)
_ANY_HEADING = re.compile(r"[A-Z]\w+(?: \w+)?:")
_NAMES = r"(?P<names>\**\w+(?:, *\**\w+)*)"
_ENTRY = re.compile(rf"{_NAMES}(?: +: *(?P<kind>.*)| *(?:\((?P<noted>.*?)\))? *: *(?P<text>.*))?")
_SPHINX = re.compile(rf":param +(?:(?P<kind>[^:]+) +)?{_NAMES} *: *(?P<text>.*)")
_PLAIN_TYPE = re.compile(r"(?:[\w.]+(?:\[.*\])?)?(?:,? *optional)?")


def split(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The rest of the text on one line, and a note for each of `names` that it describes."""
    lines = _UNDERLINED.sub(r"\1:", docstring).splitlines()
    rest: list[str] = []
    notes: dict[str, str] = {}
    heading, depth, at = None, None, 0
    while at < len(lines):
        line, text = lines[at], lines[at].strip()
        at += 1
        if _HEADING.fullmatch(text):
            heading, depth = text, None
            continue
        if heading is not None and text and depth is None:
            depth = _indent(line)
        is_listed = heading is not None and _indent(line) == depth
        entry = _SPHINX.fullmatch(text) or (_ENTRY.fullmatch(text) if is_listed else None)
        meant = [name.strip(" *") for name in entry["names"].split(",")] if entry else []
        if entry and all(name in names and name not in notes for name in meant):
            below = list(takewhile(lambda later: not later.strip() or _indent(later) > _indent(line), lines[at:]))  # noqa: B023
            at += len(below)
            notes |= dict.fromkeys(meant, _note(entry, below))
        elif text:
            if _ANY_HEADING.fullmatch(text) or _indent(line) < (depth or 0):
                heading = None
            elif heading:  # it still heads something
                rest.append(heading)
                heading = ""
            rest.append(text)
    return " ".join(" ".join(rest).split()), {name: note for name, note in notes.items() if note}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _note(entry: re.Match[str], below: list[str]) -> str:
    """A type stays only where it says more than the schema does, such as a unit or a choice."""
    parts = entry.groupdict()
    kind = parts.get("kind") or parts.get("noted") or ""
    said = " ".join(" ".join([parts["text"] or "", *below]).split())
    if _PLAIN_TYPE.fullmatch(kind):
        return said
    return f"{said} ({kind})" if said else kind
