"""Scorers for `compare`. A scorer takes the answer and what was expected, and gives a number from 0 to 1."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from langchain_core.language_models import LanguageModelLike
from pydantic import BaseModel

from wayline.graphs.agent import build_agent
from wayline.state.errors import WaylineError
from wayline.state.values import as_text
from wayline.state.wording import as_number, mentions, numbers, tokens

__all__ = ["contains", "exact", "f1", "judge", "match", "number"]

_SCIENTIFIC = re.compile(r"(?<![\w.])(?<!\d,)(?:0|[1-9]\d*)(?:\.\d+)?e[-+]?\d{1,3}(?!\w|\.\d)", re.I | re.A)
_EMPHASIS = re.compile(r"(?<![\w*])(\*{1,3}|`+)(?=\S)([^*`]+)(?<=\S)\1(?![\w*])")
_ARTICLE = re.compile(r"(?<!\S)(?:an?|the) (?=\w)", re.I)
_SIGN = re.compile(r"((?<![\w)-])-(?![\s-])|(?<=\w)-(?![\w(-])|[^\w\s.,-])")
_LEAD_IN = re.compile(r"\A(?:(?:the )?(?:final )?(?:answer|result)(?: is\b|:)|it(?: is|['’]s)\b)", re.I)


def _folded(value: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).replace("−", "-").split())
    return _SCIENTIFIC.sub(lambda found: f"{Decimal(found[0]):f}", text)


def contains(answer: str, expected: Any) -> float:
    """The expected answer stands in the reply as whole words or a whole number: 83 is not in 830."""
    text, wanted = _folded(answer), _folded(expected).rstrip(".。")
    value = as_number(wanted)
    has_leading_zero = wanted.startswith("0") and wanted[:2].isdigit()  # a code such as 007, not the number 7
    return float(mentions(text, wanted if value is None or has_leading_zero else value))


def _words(value: object) -> list[str | float]:
    """Return a text's words and numbers, and the signs that carry meaning, as in `C#`, `-5` and `x < 3`."""
    text = _ARTICLE.sub("", _EMPHASIS.sub(r"\2", _folded(value)))
    found: list[str] = []
    for place, piece in enumerate(_SIGN.split(re.sub(r"(?<![\w.])\.(?=\d)", "0.", text))):
        if place % 2 == 0:
            words = tokens(piece)
            if found[-1:] == ["-"] and piece[:1].isdigit() and words:
                words[0] = found.pop() + words[0]
            found += words
        elif unicodedata.category(piece)[0] in "SM" or piece in "-#%&*/@\\":
            found.append(piece)
    if len(found) == 1 and re.fullmatch(r"0\d+", found[0]):  # a code such as 007, not the number 7
        return [found[0]]
    return [word if (number := as_number(word)) is None else number for word in found] or [*text.replace(" ", "")]


def _paired(answer: str, expected: Any) -> tuple[list[str | float], list[str | float]]:
    """Return the words of both. A sign such as `$` or `%` counts only if both have one."""
    said, wanted = _words(answer), _words(expected)
    bare = [[word for word in words if not _is_unit(word)] for words in (said, wanted)]
    return (bare[0], bare[1]) if all(bare) and (bare[0] == said or bare[1] == wanted) else (said, wanted)


def _is_unit(word: str | float) -> bool:
    return isinstance(word, str) and (word in ("%", "°") or unicodedata.category(word[0]) == "Sc")


def exact(answer: str, expected: Any) -> float:
    """Equal but for letter case, punctuation, articles and how a number is written. `C#` is not `C++`."""
    said, wanted = _paired(answer, expected)
    return float(said == wanted)


def match(answer: str, expected: Any, task: str = "") -> float:
    """The reply is the expected answer, with at most a lead-in such as "It is" or a phrase of the task beside it.

    A reply with any other word may deny the answer, or only mention it.
    """
    if exact(answer, expected):
        return 1.0
    said, wanted = _paired(_LEAD_IN.sub("", _EMPHASIS.sub(r"\2", _folded(answer))), expected)
    if said == wanted:
        return 1.0
    if not contains(answer, expected) or contains(task, expected):
        return 0.0
    asked, size = [word for word in _words(task) if not _is_unit(word)], len(wanted)
    for end, rest in ((said[-size:], said[:-size]), (said[:size], said[size:])):
        phrase = [word for word in rest if word not in ("is", "=")]
        is_quoted = any(asked[start : start + len(phrase)] == phrase for start in range(len(asked)))
        if end == wanted and len(phrase) > 1 and is_quoted:
            return 1.0
    return 0.0


def f1(answer: str, expected: Any) -> float:
    """The overlap of words. Each Chinese character counts as a word."""
    said, wanted = map(Counter, _paired(answer, expected))
    return 2 * (said & wanted).total() / max(1, said.total() + wanted.total())


def number(tolerance: float = 0.0, *, relative: float = 1e-9) -> Callable[[str, Any], float]:
    """The last number in the reply is within a tolerance of the expected one."""

    def score(answer: str, expected: Any) -> float:
        if (wanted := as_number(_folded(expected))) is None:
            raise ValueError(f"the expected answer {expected!r} is not a number")
        said = [value for _, _, value in numbers(_folded(answer)) if value is not None]
        return float(bool(said) and math.isclose(said[-1], wanted, rel_tol=relative, abs_tol=tolerance))

    return score


class _Verdict(BaseModel):
    right: bool


def judge(
    model: LanguageModelLike, rubric: str = "It is right if it says what the expected answer says."
) -> Callable[[str, Any, str], float]:
    """A model decides. Its calls are not counted in the agents' costs."""
    instructions = f'Judge the given answer. {rubric} Reply only with {{"right": true}} or {{"right": false}}.'
    agent = build_agent(model, strategy="direct", instructions=instructions, output=_Verdict)

    def score(answer: str, expected: Any, task: str) -> float:
        result = agent.invoke({"task": f"Task: {task}\nExpected answer: {as_text(expected)}\nGiven answer: {answer}"})
        if result["output"] is None:
            raise WaylineError(f"the judge gave no verdict. {result['stop_detail']}")
        return float(result["output"].right)

    return score
