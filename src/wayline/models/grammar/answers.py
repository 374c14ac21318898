"""The grammars of a small model's verdicts: what the results come to, and which saved plan fits a task."""

import re
from dataclasses import dataclass
from typing import Any

from wayline.engine.model.dialects.asking import ChoiceRequest
from wayline.engine.model.prompts import Examples
from wayline.engine.tools.tool import Toolbox
from wayline.models.grammar import gbnf
from wayline.models.grammar.examples import CONCLUSIONS, REPORTS, chose
from wayline.models.grammar.gbnf import any_of, quoted, written
from wayline.models.grammar.traits import CHOICE, FILLER, computes, mentioned, shares_a_word, writes
from wayline.state.library import own_words
from wayline.state.plan import Plan
from wayline.state.references import structured
from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip
from wayline.state.wording import as_number, spans

_MOST_SHOWN = 20
_IN_QUOTES = re.compile(r"""(?<!\w)["'“‘「]([^\n]+?)["'”’」](?!\w)""")
_ONE_VALUE = re.compile(r"[\u3400-\u9fff]{2,4}|(?!.*[\u3400-\u9fff])\w+([-./]\w+)*|[A-Z][a-z]+( [A-Z][a-z]+)+")
"""A few Chinese characters, a word, a code such as `K-7`, or a name of several words."""


@dataclass(frozen=True)
class Conclusion:
    """What the results come to, as a thought that the solver must write before its answer.

    Left alone, it does a sum again in its head, or names one thing as both the smaller and the larger.
    """

    thought: str
    """The GBNF rule for the thought."""
    note: str = ""
    """A line for after the results."""
    examples: Examples = CONCLUSIONS

    @property
    def grammar(self) -> str:
        return written({"root": f'"Thought: " {self.thought} "\\nFinal Answer: " .+'})


NO_CHANGE = Conclusion(quoted("I changed nothing."), examples=REPORTS)


def account(calls: list[Observation], tools: Toolbox) -> str:
    """Say what a program did, from its calls alone. A small model would report the branch that was not taken."""
    actions = [call for call in calls if call.tool in tools and writes(tools[call.tool])]
    shown = actions or [call for call in calls if call.status == "done"]
    lines = [_call_line(call) for call in shown[:_MOST_SHOWN]]
    if len(shown) > _MOST_SHOWN:
        lines.append(f"And {len(shown) - _MOST_SHOWN} more.")
    return "\n".join(["I made these calls:" if actions else "I changed nothing. I looked up:", *lines])


def _call_line(call: Observation) -> str:
    status = "" if call.status == "done" else f"{call.status}: "
    return f"{clip(call_text(call.tool, call.args), 300)} -> {status}{clip(as_text(call.value), 300)}"


def conclusion(calls: list[Observation], tools: Toolbox, task: str) -> Conclusion | None:
    """Return a ranking if the task asks for a choice, or else the result of a calculation that came last."""
    calls = [call for call in calls if call.status == "done" and call.args and call.tool in tools]
    if CHOICE.search(task) and (figures := _compared(calls, tools, task)):
        names = sorted(figures, key=figures.__getitem__)
        ends = {"lowest": names[0], "highest": names[-1]}
        picks = any_of(f"{end}: {name}." for end, name in ends.items())
        note = " ".join(f"{end.title()}: {name} ({figures[name]})." for end, name in ends.items())
        return Conclusion(f'[A-Z] [a-z]{{1,15}} (" " [a-z]{{1,15}})? " means the " {picks}', note)
    if calls and computes(tools[calls[-1].tool]) and (result := as_number(calls[-1].value)) is not None:
        return Conclusion(quoted(f"The result is {result}."))
    return None


def _compared(calls: list[Observation], tools: Toolbox, task: str) -> dict[str, float]:
    """Return the measure that the task names, or else the last that differs between calls, by their arguments."""
    measures: dict[tuple[str, str], dict[str, float]] = {}
    for call in calls:
        name = clip(", ".join(map(as_text, call.args.values())), 60)
        for field, figure in _figures(structured(call.value), task).items():
            measures.setdefault((call.tool, field), {})[name] = figure
    differing = [key for key, each in measures.items() if len(set(each.values())) > 1 and not computes(tools[key[0]])]
    named = [key for key in differing if key[0] in mentioned(tools, task)]
    return measures[(named or differing)[-1]] if differing else {}


def _figures(value: Any, task: str) -> dict[str, float]:
    """Return a number, a result's only number, or those whose fields the task names."""
    parts = value if isinstance(value, dict) else {"": value}
    figures = {str(field): figure for field, part in parts.items() if (figure := as_number(part)) is not None}
    return {field: figure for field, figure in figures.items() if len(figures) == 1 or shares_a_word(field, task)}


def choice_grammar(asked: ChoiceRequest) -> str:
    """Return the grammar of a choice: a saved plan that shares a word with the task, and values that stand in it."""
    task = asked.state["goal"]
    plans = [plan for plan in asked.plans if shares_a_word(own_words(plan), task)]
    return written({"root": gbnf.either(quoted(chose(None)), *(_choice(plan, task) for plan in plans))})


def _choice(plan: Plan, task: str) -> str:
    """Return the rule for choosing this plan, or nothing if the task has no value for one of its inputs."""
    whole = [*_IN_QUOTES.findall(task), *re.findall(r"[\w.+-]+@[\w.-]+\w", task, re.A)]
    phrases = [phrase for phrase in gbnf.phrases(task) if spans(task, phrase) and _ONE_VALUE.fullmatch(phrase)]
    others = [each for each in phrases if not spans(own_words(plan), each) and not FILLER.fullmatch(each.lower())]
    rules = {"text": any_of(map(quoted, [*whole, *others])), "number": gbnf.figures(task), "any": "data"}
    fields = []
    for name, kind in plan.inputs.items():
        if not (rule := rules[kind]) and name not in plan.defaults:
            return ""
        value = gbnf.either(rule, '"null"') if name in plan.defaults else rule
        fields.append(f"{quoted(f'{quoted(name)}: ')} {value}")
    start = chose(plan.name or "plan").removesuffix("}}")
    return " ".join([quoted(start), ' ", " '.join(fields), '"}}"'])
