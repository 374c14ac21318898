"""What a frozen plan says of itself: its name, its inputs' names, its wording and its description."""

import builtins
import itertools
import keyword
import re
from collections.abc import Iterable

from wayline.engine.plans.generalizing.tasks import DATE, Input, Span, overlap
from wayline.state.programs.text import VERB_EFFECTS
from wayline.state.references import TASK, escaped
from wayline.state.values import between, clip

GAP = "…"
"""In a plan's wording, the words from which a model works out an input."""
_CONTINUES_REFERENCE = re.compile(r"[A-Za-z0-9_\[]|\.\w")
_LONGEST_LINE = 240


def is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name) or name in (TASK, "answer", *VERB_EFFECTS)


def plan_name(texts: Iterable[str], tools: Iterable[str], taken: Iterable[str] = ()) -> str:
    """Make a name from the wording's first few long words, or else from the tools."""
    tools = [re.sub(r"\W", "_", tool, flags=re.A).strip("_").lower() for tool in tools]
    words = re.findall(r"\b[a-z]{4,}\b(?!['’]t)", " ".join(texts).lower())
    name = "_".join(words[:4] or [tool for tool in tools if tool.isidentifier()][-2:]) or "frozen"
    return f"{name}_plan" if is_reserved(name) or name in (*tools, *taken) else name


def name_inputs(inputs: list[Input], taken: set[str]) -> None:
    used = set(taken)
    for input in inputs:
        own = re.sub(r"\W+", "_", input.name, flags=re.A).strip("_").lower()
        stem = own if len(own) > 1 and own.isidentifier() and not re.fullmatch(r"e\d+", own) else _guess(input)
        if input.annotation.startswith("list") and not stem.endswith("s"):
            stem += "_list"
        is_second = any(other.name == stem for other in inputs if other is not input and other.name in used - taken)
        names = itertools.chain(
            [stem], [] if is_second else [f"given_{stem}"], (f"{stem}_{n}" for n in itertools.count(2))
        )
        input.name = next(name for name in names if name not in used and not is_reserved(name))
        used.add(input.name)


def _guess(input: Input) -> str:
    if isinstance(input.values[0], str) and DATE.match(input.values[0]):
        return "date"
    return "number" if input.annotation in ("int", "float") else "value"


def settle_places(inputs: list[Input], task: str) -> None:
    """Mark an input as derived if `#name` cannot stand in its place, or if another is worked out from its words."""
    gaps = [place for input in inputs if input.is_derived for place in input.places]
    for input in inputs:
        for start, end in input.places:
            is_unreadable = task[:start].endswith("#") or _CONTINUES_REFERENCE.match(task, end)
            if is_unreadable or any(overlap((start, end), gap) for gap in gaps):
                input.is_derived = True


def _stretches(inputs: list[Input]) -> list[tuple[Span, list[Input]]]:
    """Return the inputs' places in order, with those that overlap joined."""
    found: list[tuple[Span, list[Input]]] = []
    placed = [(place, input) for input in inputs for place in input.places]
    for place, input in sorted(placed, key=lambda each: each[0]):
        if found and (place[0] < found[-1][0][1] or place == found[-1][0]):
            (start, end), others = found.pop()
            found.append(((start, max(end, place[1])), [*others, input]))
        else:
            found.append((place, [input]))
    return found


def fixed_texts(inputs: list[Input], task: str) -> list[str]:
    return [text.replace(GAP, "...") for text in between(task, (span for span, _ in _stretches(inputs)))]


def wording(inputs: list[Input], task: str) -> str:
    ids = {TASK, *(input.name for input in inputs)}
    slots = [_spaced(span, GAP if own[0].is_derived else f"#{own[0].name}") for span, own in _stretches(inputs)]
    return _joined([escaped(text, ids) for text in fixed_texts(inputs, task)], slots)


def description(inputs: list[Input], task: str, caveat: str) -> str:
    """Return the wording in plain form, and an example of each input that a model has to work out."""
    slots = [_spaced(span, f"<{', '.join(input.name for input in own)}>") for span, own in _stretches(inputs)]
    examples = [*filter(None, [caveat]), *(_example(input, task) for input in inputs if input.is_derived)]
    line = _joined(fixed_texts(inputs, task), slots)
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
    return "\n".join([line, *([""] if examples else []), *examples])


def _example(input: Input, task: str) -> str:
    said = f" {GAP} ".join(task[start:end] for start, end in input.places)
    example = f"{input.name}: such as {clip(repr(input.values[0]), 100)}"
    if said == str(input.values[0]):
        return example
    if not input.places:
        return f"{example}, but worked out from today's date"
    return f"{example} for {clip(said, 100)!r}" if said else f"{example} if the task says nothing there"


def _spaced(span: Span, slot: str) -> str:
    return f" {slot} " if span[0] == span[1] else slot


def _joined(texts: list[str], slots: list[str]) -> str:
    return " ".join("".join(text + slot for text, slot in zip(texts, [*slots, ""], strict=True)).split())
