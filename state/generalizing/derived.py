"""Inputs that do not stand in the task as they are, so that a model has to work them out."""

import calendar
import difflib
import re
from typing import Any

from wayline.state.errors import AuthorError
from wayline.state.generalizing.alignment import DATE, TIME, Span, overlap
from wayline.state.generalizing.inputs import Input, varies
from wayline.state.generalizing.tasks import Tasks
from wayline.state.values import as_text, clip
from wayline.state.wording import as_number, tokens

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH = "(?:{})".format("|".join(f"{name[:3]}(?:{name[3:]})?" for name in calendar.month_name[1:]))
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_SPOKEN_DATE = re.compile(
    rf"\b(?:{_MONTH}\.? {_DAY}|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?\b|(?:\d{{4}}年)?\d\d?月\d\d?[日号]", re.I
)
_WHEN = re.compile(rf"\d|\b{_MONTH}\b|day|tomorrow|week|month|year|quarter|noon|night|morning|[天日周月年点]", re.I)
_HOW_MANY = re.compile(
    r"\d|\b(?:an?|no|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty|forty"
    r"|fifty|sixty|seventy|eighty|ninety|hundred|thousand|dozen|half|twice|double|first|second|third)\b"
    rf"|\b{_MONTH}\b|day|hour|week|fortnight|month|year|quarter|[一二两三四五六七八九十百千万半]",
    re.I,
)
_CODE = re.compile(r"\S*[\d@]\S*")


def find_sources(tasks: Tasks) -> None:
    """Give each derived input the stretch of the task that it was worked out from."""
    derived = [input for input in tasks.inputs if input.is_derived and varies(input.values)]
    ranked = {input: _ranked(tasks, input) for input in derived}
    for input in sorted(derived, key=lambda input: -max(ranked[input].values())):
        scores = {span: (score, tasks.is_free(span)) for span, score in ranked[input].items()}
        input.places = [span for span in scores if scores[span] == max(scores.values())]
        if _is_moment(input.values[0]):
            dates = [found.span() for found in _SPOKEN_DATE.finditer(tasks.texts[0])]
            input.places = [_widened(span, dates) for span in input.places]
        if len(input.places) > 1:
            tasks.notes.append(f"It is not clear which words of the task give {clip(repr(input.values[0]), 60)}.")


def _ranked(tasks: Tasks, input: Input) -> dict[Span, float]:
    """The stretches that could have given the input its values, with how likely each is."""
    found = {}
    for stretch in tasks.stretches:
        said = [text[a:b].casefold() for text, (a, b) in zip(tasks.texts, stretch, strict=True)]
        if _decides(said, input.values) and all(map(_can_give, said, input.values, tasks.texts)):
            likeness = sum(map(_likeness, said, input.values)) / len(said)
            is_copied = any(overlap(stretch[0], p) for each in tasks.inputs if not each.is_derived for p in each.places)
            found[stretch[0]] = round(likeness, 1) - (0.5 if is_copied else 0)
    if not found:
        shown = " and ".join(clip(text, 60) for text in list(dict.fromkeys(map(repr, input.values)))[:3])
        raise AuthorError(
            f"In `{clip(input.line, 100)}`, the runs have {shown}, and no difference between their tasks accounts for "
            "that. The value may have come from a tool's result. Have the program look it up, or put it in the task."
        )
    return found


def _decides(said: list[str], values: list[Any]) -> bool:
    """Whether the same words always gave the same value."""
    seen: dict[str, Any] = {}
    return all(seen.setdefault(words, value) == value for words, value in zip(said, values, strict=True))


def _can_give(said: str, value: Any, task: str) -> bool:
    """A name gives no id, address or figure. Only a lookup does."""
    if isinstance(value, list):
        return all(_can_give(said, item, task) for item in value)
    if isinstance(value, bool):
        return True
    if _is_moment(value):
        return bool(_WHEN.search(said))
    if not isinstance(value, str) or re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", value):
        return bool(_HOW_MANY.search(said))
    codes = _CODE.findall(TIME.sub(" ", DATE.sub(" ", value)))
    return all("".join(tokens(code)) in "".join(tokens(task)) for code in codes)


def _is_moment(value: Any) -> bool:
    return isinstance(value, str) and value.strip() != "" and not TIME.sub("", DATE.sub("", value)).strip("TZ +-")


def _likeness(said: str, value: Any) -> float:
    text = as_text(value).casefold()
    is_clock = bool(TIME.search(said) or re.search(r"\d ?[ap]m|noon|点", said))
    if _is_moment(value):
        own, given = ({int(digits[:9]) for digits in re.findall(r"\d+", each)} for each in (text, said))
        return (len(own & given) / len(given) if given else 0.5) + (is_clock == bool(TIME.search(text))) / 2
    if as_number(value) is not None:
        return -1.0 if is_clock else 0.0  # digits that are alike say nothing, as "2 hours" gives 120
    likeness = difflib.SequenceMatcher(None, said[:200], text[:200]).ratio()
    return likeness if likeness > 0.3 else 0.0


def _widened(span: Span, dates: list[Span]) -> Span:
    """The tasks may differ only in the day, and the month belongs to the date all the same."""
    touched = [span, *(date for date in dates if overlap(span, date))]
    return min(start for start, _ in touched), max(end for _, end in touched)


def dated(tasks: Tasks, date: str, name: str, line: str, *, only_varied: bool) -> Input:
    """The input for a date that was the same in all runs and is in no task, as today's date would be."""
    if known := tasks.known([date] * len(tasks.texts)):
        return known
    day = date[-2:].lstrip("0")
    spoken = [
        found.span()
        for found in _SPOKEN_DATE.finditer(tasks.texts[0])
        if re.search(rf"(?<!\d)0?{day}(?!\d)", found[0]) and tasks.is_free(found.span())
    ]
    if only_varied or not (spoken or ISO_DATE.fullmatch(date)):
        raise AuthorError(
            f"In `{clip(line, 100)}`, the date {date} is not in the task, and would go stale in a plan. "
            "Have the program work it out from date.today(), or give runs in which it differs."
        )
    if not spoken:
        tasks.notes.append(f"The date {date} is not in the task. It is an input, since it would go stale.")
    return tasks.add(Input([date] * len(tasks.texts), name, spoken[:1], is_derived=True, line=line))
