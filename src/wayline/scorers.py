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

__all__ = ["contains", "exact", "f1", "judge", "number"]

_SCIENTIFIC = re.compile(r"(?<![\w.])(?<!\d,)(?:0|[1-9]\d*)(?:\.\d+)?e[-+]?\d{1,3}(?!\w|\.\d)", re.I | re.A)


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
    found = [word for word in tokens(_folded(value)) if word not in ("a", "an", "the")] or tokens(_folded(value))
    return [word if (value := as_number(word)) is None else value for word in found]


def exact(answer: str, expected: Any) -> float:
    """Equal but for letter case, punctuation, articles and how a number is written."""
    signs = [[value for _, _, value in numbers(_folded(text)) if value and value < 0] for text in (answer, expected)]
    return float(_words(answer) == _words(expected) and signs[0] == signs[1])


def f1(answer: str, expected: Any) -> float:
    """The overlap of words. Each Chinese character counts as a word."""
    said, wanted = Counter(_words(answer)), Counter(_words(expected))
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
