"""What the results come to, as a thought that a small solver must write before its answer.

Left alone, it does a sum again in its head, names the first of two things as both the smaller and the larger, and
says that it did whatever the task spoke of.
"""

from dataclasses import dataclass
from typing import Any

from wayline.engine.model.prompts import Examples
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import words
from wayline.models.grammar.examples import CONCLUSIONS, REPORTS
from wayline.models.grammar.gbnf import any_of, quoted, written
from wayline.models.grammar.traits import acts, computes, mentioned
from wayline.state.references import structured
from wayline.state.trace import Observation
from wayline.state.values import as_text, call_text, clip
from wayline.state.wording import as_number

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Conclusion:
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
    """What a program did, from its calls alone. No model words it, since one would report the branch not taken."""
    actions = [call for call in calls if call.tool in tools and acts(tools[call.tool])]
    shown = actions or [call for call in calls if call.status == "done"]
    lines = [_call_line(call) for call in shown[:_MOST_SHOWN]]
    if len(shown) > _MOST_SHOWN:
        lines.append(f"And {len(shown) - _MOST_SHOWN} more.")
    return "\n".join(["I made these calls:" if actions else "I changed nothing. I looked up:", *lines])


def _call_line(call: Observation) -> str:
    status = "" if call.status == "done" else f"{call.status}: "
    return f"{clip(call_text(call.tool, call.args), 300)} -> {status}{clip(as_text(call.value), 300)}"


def conclusion(calls: list[Observation], tools: Toolbox, task: str) -> Conclusion | None:
    """A ranking if the task asks for a choice, or else the result of a calculation that came last."""
    calls = [call for call in calls if call.status == "done" and call.args and call.tool in tools]
    if words.CHOICE.search(task) and (figures := _compared(calls, tools, task)):
        names = sorted(figures, key=figures.__getitem__)
        ends = {"lowest": names[0], "highest": names[-1]}
        picks = any_of(f"{end}: {name}." for end, name in ends.items())
        note = " ".join(f"{end.title()}: {name} ({figures[name]})." for end, name in ends.items())
        return Conclusion(f'[A-Z] [a-z]{{1,15}} (" " [a-z]{{1,15}})? " means the " {picks}', note)
    if calls and computes(tools[calls[-1].tool]) and (result := as_number(calls[-1].value)) is not None:
        return Conclusion(quoted(f"The result is {result}."))
    return None


def _compared(calls: list[Observation], tools: Toolbox, task: str) -> dict[str, float]:
    """The last measure that differs between calls, or one that the task names, by what it was looked up for."""
    measures: dict[tuple[str, str], dict[str, float]] = {}
    for call in calls:
        name = clip(", ".join(map(as_text, call.args.values())), 60)
        for field, figure in _figures(structured(call.value), task).items():
            measures.setdefault((call.tool, field), {})[name] = figure
    differing = [key for key, each in measures.items() if len(set(each.values())) > 1 and not computes(tools[key[0]])]
    named = [key for key in differing if key[0] in mentioned(tools, task)]
    return measures[(named or differing)[-1]] if differing else {}


def _figures(value: Any, task: str) -> dict[str, float]:
    """A number, a result's only number, or those whose fields the task names."""
    parts = value if isinstance(value, dict) else {"": value}
    figures = {str(field): figure for field, part in parts.items() if (figure := as_number(part)) is not None}
    return {field: figure for field, figure in figures.items() if len(figures) == 1 or words.shares_a_word(field, task)}
