"""The grammars of a small model's short replies: a ReAct turn, what the results come to, and which saved plan fits."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wayline.engine.model.dialects.base import ChoiceRequest
from wayline.engine.model.prompts import Examples
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.models.grammar import gbnf, traits
from wayline.models.grammar.examples import CONCLUSIONS, REPORTS, chose
from wayline.models.grammar.gbnf import Givens, any_of, arithmetic, either, quoted, respelled, turned_down, written
from wayline.models.grammar.traits import CHOICE, FILLER, computes, is_prose, kind_of, mentioned, shares_a_word, writes
from wayline.state.library import own_words
from wayline.state.plan import Plan
from wayline.state.references import structured
from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import as_number, spans


def turn_grammar(tools: Toolbox, task: str, calls: Sequence[Observation] = (), *, opens: bool = True) -> str:
    """Return the grammar of a turn. One that `opens` says what is given.

    Once a tool has turned a name down, names must come from the task or from results.
    """
    seen = " ".join(as_text(call.value) for call in calls if call.status == "done")
    givens, figures = Givens(tools, task, calls), gbnf.figures(task, seen)
    names = [*givens.phrases, *gbnf.phrases(seen), *(name for c in calls for name in respelled(c, tools).values())]
    is_lost = bool(calls) and calls[-1].tool in givens.misused and bool(turned_down(calls[-1], tools))
    not_next = calls[-1].tool if is_lost and not respelled(calls[-1], tools) else ""

    def text(tool: Tool, parameter: str) -> str:
        if computes(tool):
            return "sum"
        if givens.refused and not is_prose(tool, parameter):
            return f'"\\"" {gbnf.any_of(givens.of_kind(kind_of(tool, parameter), names) or ["it"])} "\\""'
        return f'"\\"" {_other_than(["", *spent])}' if (spent := _spent(tool, calls)) else "text"

    def then(fitting: Iterable[Tool]) -> str:
        able = [tool for tool in fitting if tool.name != not_next and (figures or seen or not computes(tool))]
        answer = "" if able and _needs_a_sum(tools, task, calls) else "answer"
        actions = (f'"Action: " {gbnf.call(tool, partial(text, tool))}' for tool in able)
        return f'words "\\n" {either(*actions, answer)}'

    openings = [f'{each.rule} ". " {then(each.tools)}' for each in givens.first_lines()]
    first = '"Given: " ' + either(*openings, f'"nothing. " {then(tools.values())}')
    rules = {
        "root": f'"Thought: " {first if opens else then(tools.values())}',
        "answer": '"Final Answer: " .+',
        "sum": f'"\\"" {arithmetic("term")} "\\""',
        "term": f'figure | "(" {arithmetic("figure")} ")"',
        "figure": figures or "number",
    }
    return gbnf.written(rules | givens.rules())


def hidden(calls: Sequence[Observation], tools: Toolbox) -> set[str]:
    """Return the ids of the first two calls with a name that was turned down, as long as there are no more.

    Shown such an error, a small model goes on with any name that the error lists. So it takes the turn again.
    """
    ids = {call.id for call in calls if turned_down(call, tools)}
    return ids if len(ids) <= 2 else set()


def _needs_a_sum(tools: Toolbox, task: str, calls: Sequence[Observation]) -> bool:
    """Return whether the task asks to combine figures, two were looked up, and no calculator has been tried."""
    unused = any(map(computes, tools.values())) and not any(computes(tools[c.tool]) for c in calls if c.tool in tools)
    figures = [call for call in calls if call.status == "done" and as_number(call.value) is not None]
    return unused and len(figures) > 1 and bool(traits.COMBINES.search(task))


def _spent(tool: Tool, calls: Sequence[Observation]) -> list[str]:
    """Return the short texts that have failed as a tool's one argument, or have given the same result twice."""
    own = [call for call in calls if call.tool == tool.name and len(call.args) == 1]
    counts = Counter(digest(call.args, call.value) for call in own)
    used = [
        value for c in own if c.status != "done" or counts[digest(c.args, c.value)] > 1 for value in c.args.values()
    ]
    return [value for value in used if isinstance(value, str) and len(value) < 80]


def _other_than(texts: list[str]) -> str:
    """Return the rule for the rest of a quoted text that is none of these."""
    heads = sorted({text[0] for text in texts if text} - set('"\\\n'))
    options = [f"{quoted(head)} {_other_than([text[1:] for text in texts if text[:1] == head])}" for head in heads]
    others = "".join(f"\\U{ord(head):08x}" for head in heads)
    return either(*options, rf'[^"\\\n{others}] rest', r'"\""' if "" not in texts else "")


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
