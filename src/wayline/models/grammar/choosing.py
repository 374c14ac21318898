"""Have a small model choose a saved plan. It copies values well, but agrees to almost any task."""

import json
import re
from collections.abc import Mapping
from typing import Any

from wayline.engine.model.dialects.asking import ChoiceRequest
from wayline.engine.model.prompts import Examples
from wayline.engine.model.setup import Setup
from wayline.models.grammar import gbnf, traits, words
from wayline.state.errors import ReplyError
from wayline.state.library import own_words
from wayline.state.plan import Plan
from wayline.state.programs.names import python_name
from wayline.state.schema import AgentState
from wayline.state.values import as_text
from wayline.state.wording import spans

_PLANS = """Plans:
- renew_loan(loan: str, days: int): Renew a loan for some days.
- move_book(book: str, source: str, target: str): Move a book from one branch to another.
- fine_reader(reader: str, amount: float): Fine a reader an amount.

Task: """


def _chose(plan: str | None, **inputs: object) -> str:
    return json.dumps({"plan": plan, "inputs": inputs}, ensure_ascii=False)


EXAMPLES: Examples = (
    (_PLANS + "Please renew loan L4 for 14 days.", _chose("renew_loan", loan="L4", days=14)),
    ("Task: Move Emma to Leeds from York", _chose("move_book", book="Emma", source="York", target="Leeds")),
    ("Task: Who wrote Dracula?", _chose(None)),
    ("Task: Could you give Okafor a fine of 2.50?", _chose("fine_reader", reader="Okafor", amount=2.5)),
    ("Task: 请把借阅P6续借7天", _chose("renew_loan", loan="P6", days=7)),
)
_IN_QUOTES = re.compile(r"""(?<!\w)["'“‘「]([^\n]+?)["'”’」](?!\w)""")


def grammar(asked: ChoiceRequest) -> str:
    """Only plans that share a word with the task, and only values that stand in it."""
    task = asked.state["goal"]
    plans = [plan for plan in asked.plans if words.shares_a_word(own_words(plan), task)]
    replies = [gbnf.quoted(_chose(None)), *(_reply(plan, task) for plan in plans)]
    return gbnf.written({"root": gbnf.either(*replies)})


def _reply(plan: Plan, task: str) -> str:
    """Empty if the task has nothing for one of the plan's inputs."""
    texts = gbnf.any_of(map(gbnf.quoted, _values(plan, task)))
    rules = {"text": texts, "number": gbnf.figures(task), "any": "data"}
    fields = []
    for name, kind in plan.inputs.items():
        if not (rule := rules[kind]) and name not in plan.defaults:
            return ""
        value = gbnf.either(rule, '"null"') if name in plan.defaults else rule
        fields.append(f"{gbnf.quoted(f'{gbnf.quoted(name)}: ')} {value}")
    start = _chose(plan.name or "plan").removesuffix("}}")
    return " ".join([gbnf.quoted(start), ' ", " '.join(fields), '"}}"'])


def _values(plan: Plan, task: str) -> list[str]:
    """What is in quotes, single words, and names of several words. A longer phrase could swallow a condition."""
    phrases = [phrase for phrase in gbnf.phrases(task) if spans(task, phrase) and words.is_one_value(phrase)]
    own = own_words(plan)
    whole = re.findall(r"[\w.+-]+@[\w.-]+\w", task, re.A)
    others = [phrase for phrase in phrases if not words.is_filler(phrase) and not spans(own, phrase)]
    return [*_IN_QUOTES.findall(task), *whole, *others]


def has_other_words(plan: Plan, task: str, inputs: Mapping[str, Any]) -> bool:
    """Whether the task says anything but the plan's own words, its inputs and courtesies."""
    for value in sorted(inputs.values(), key=lambda value: -len(as_text(value))):
        for leaf in value if isinstance(value, list) else [value]:
            for start, end in reversed(spans(task, leaf)):
                task = f"{task[:start]} {task[end:]}"
    return bool(words.units(task) - words.units(own_words(plan)))


def refuse_near_miss(setup: Setup, state: AgentState, calls: str) -> None:
    """Left to itself after a saved plan did not fit, a small model makes that plan's write all the same."""
    if state.get("plan"):
        return
    for plan in setup.given_plans:
        if not words.shares_a_word(own_words(plan), state["goal"]):
            continue
        for name, tool in setup.tools.items():
            called = re.compile(rf"\b{re.escape(python_name(name))}\(")
            if traits.acts(tool) and called.search(calls) and called.search(plan.to_python()):
                raise ReplyError(
                    f"It would call {name}, although the saved plan {plan.name or 'for that'} does not fit the task. "
                    "Use that plan's wording, give its inputs, or use a stronger model."
                )
