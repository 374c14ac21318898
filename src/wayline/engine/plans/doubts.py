"""Wordings that turn a task into another one, for a plan that may write.

A model has decided already that the plan fits, and this is a second lock. It knows English and Chinese. A false
alarm costs one planner call.
"""

import re
from collections.abc import Mapping
from typing import Any

from wayline.state.library import own_words
from wayline.state.plan import Plan
from wayline.state.values import leaves
from wayline.state.wording import as_number, spans

CONDITION = r"\b(?:if|unless|except|only|provided|until|when|once|as long as)\b|如果|若|除非|除了|只有|的话"
_TURNS = {
    "a negation": r"\b(?:not|no|never|cannot|dont|without|undo|avoid|instead)\b|n['’]t\b|不|别|勿|没|未|暂缓|撤销",
    "a condition": CONDITION,
}
_ASKS_WHETHER = r"^\W*(?:was|were|did|does|has|have|had|is|are|should|why)\b|\bwhether\b|了吗|了么|是否|为什么"
_ASKS_WHAT = r"^\W*(?:when|who|what|how|which|where)\b|怎么|多少|什么"
_TELLS = r"\b(?:whether|status|check|tell|look up|find out)|[?？]|查|是否"
_SCALES = r"hundred|thousand|million|billion|dozen|grand|[kmb]n?|cents?|pence|percent|%|‰|百|千|万|亿|分(?!钟)|角|毛"
_UNITS = (
    (r"dollars?|usd|bucks|\$|美元|美金", r"euros?|eur|€|欧元", r"pounds?|gbp|£|英镑", r"yen|jpy|日元",
     r"yuan|rmb|cny|(?<![美欧日])元|块", r"francs?|chf", r"rupees?|inr|₹", r"pesos?", r"bitcoins?|btc"),
    (r"grams?|g|(?<!千)克", r"kilos?|kilograms?|kg|公斤|千克", r"lbs?|磅", r"tonnes?|tons?|吨", r"ounces?|oz"),
    (r"met(?:er|re)s?|米", r"kilomet(?:er|re)s?|km|公里", r"miles?|英里", r"feet|foot|ft", r"inch(?:es)?", r"cm"),
)  # fmt: skip
"""For each kind of quantity, its units with their spellings."""
_TIMES = (
    r"seconds?|secs?|秒", r"minutes?|mins?|分钟", r"hours?|hrs?|小时", r"days?|天", r"weeks?|周|星期",
    r"months?|个月", r"years?|年",
)  # fmt: skip
"""Tasks speak of time in many ways, so these count only after an amount."""
_FINDS_OUT = r"\b(?:check|see|find out) if\b(?=.*\bif (?:so|not)\b)"
_THEN_ACTS = r"\bif (?:so|not)\b"


def doubt(plan: Plan, task: str, inputs: Mapping[str, Any]) -> str:
    """What the task has, outside the values of the inputs, that the plan's own words lack."""
    rest = re.sub(_FINDS_OUT, "check", _without_values(task, inputs), flags=re.I | re.S)  # with "if so", one condition
    for what, pattern in _TURNS.items():
        if found := _new_turn(plan, pattern, rest):
            return f"The task has {what} ({found!r}) that the plan was not made for."
    if _only_asks(plan, rest) and not re.search(_THEN_ACTS, rest, re.I):
        return "The task asks a question, and the plan acts."
    amounts = [number for leaf in leaves(dict(inputs)) if (number := as_number(leaf)) is not None]
    return _other_unit(own_words(plan), task, amounts) if amounts else ""


def _new_turn(plan: Plan, pattern: str, task: str) -> str:
    """A description is prose, whose `not` may be about anything. So there the next word must be the same too."""
    with_next = re.compile(rf"({pattern})\W*(\w{{0,4}})", re.I)
    found = with_next.findall(task)
    if len(found) <= len(with_next.findall(plan.task or "")):
        return ""
    described = {after.lower() for _, after in with_next.findall(plan.description or "")}
    return next((word for word, after in found if after.lower() not in described), "")


def _only_asks(plan: Plan, task: str) -> bool:
    if plan.task is None:
        return bool(re.search(_ASKS_WHETHER, task, re.I)) and not re.search(_TELLS, own_words(plan), re.I)
    asks = f"{_ASKS_WHETHER}|{_ASKS_WHAT}"
    return bool(re.search(asks, task, re.I)) and not re.search(f"{asks}|{_TELLS}", plan.task, re.I)


def _other_unit(own: str, task: str, amounts: list[float]) -> str:
    for scale in re.findall(rf"\d[\s-]?({_SCALES})(?![a-z])", task, re.I):
        if not _has_word(own, re.escape(scale.rstrip("s")) + "s?"):
            return f"The task counts in {scale!r}, and the plan does not."
    after_amounts = " ".join(
        re.split(r"(?<=\w)\s", task[end:], maxsplit=1)[0][:12] for amount in amounts for _, end in spans(task, amount)
    )
    for units, said in (*((units, task) for units in _UNITS), (_TIMES, after_amounts)):
        used, taken = ({unit for unit in units if _has_word(text, unit)} for text in (said, own))
        if taken and used - taken:
            return "The task has another unit than the plan."
    return ""


def _has_word(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{pattern})(?![a-z])", text, re.I))


def _without_values(task: str, inputs: Mapping[str, Any]) -> str:
    """A note in quotes or after a colon negates nothing. Other values stay, since `C3 if late` may pass for an id."""
    for leaf in leaves(dict(inputs)):
        for start, end in reversed(spans(task, leaf)):
            if (start and task[start - 1] in "\"'“‘「") or task[:start].rstrip().endswith((":", "：")):
                task = f"{task[:start]} {task[end:]}"
    return task
