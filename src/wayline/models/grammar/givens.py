"""A reply opens with what the task gives, and of which kind. That keeps a model off tools it has no arguments for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import words
from wayline.models.grammar.gbnf import either, in_quotes, phrases, quoted
from wayline.models.grammar.traits import computes, is_prose, kind_of, may_take, mentioned
from wayline.state.trace import Observation
from wayline.state.values import as_text


@dataclass(frozen=True)
class FirstLine:
    rule: str
    tools: list[Tool]
    """Those that may be called first."""
    is_number: bool


class Givens:
    """`calls` are those made for the task so far. A value that a tool has turned down is not of that kind."""

    def __init__(self, tools: Toolbox, task: str, calls: Iterable[Observation] = ()) -> None:
        self.tools, self.phrases, self.mentioned = tools, phrases(task), mentioned(tools, task)
        self.refused = dict[str, set[str]]()
        self.misused = set[str]()
        """The tools whose one argument was of another kind, and not just in the plural."""
        for call in calls:
            for parameter, value in turned_down(call, tools).items():
                self.refused.setdefault(kind_of(tools[call.tool], parameter), set()).add(value)
                lists_others = ", " in call.value and not respelled(call, tools)
                if words.PLURAL.fullmatch(value) and not lists_others:
                    self.phrases = [phrase for phrase in self.phrases if not _holds(phrase, value)]
                elif len(call.args) == 1:
                    self.misused.add(call.tool)
        kinds = {kind: takers for kind, takers in _takers(tools).items() if self.of_kind(kind)}
        likely = {kind: takers for kind, takers in kinds.items() if self._could_be_given(kind, takers, task)}
        self.kinds = likely or kinds or {"number": []}

    def _could_be_given(self, kind: str, takers: list[Tool], task: str) -> bool:
        """An id has a digit, unless the task says that it is one."""
        is_named = words.shares_a_word(kind, task) or any(tool.name in self.mentioned for tool in takers)
        return not kind.endswith("_id") or is_named or any(map(str.isdigit, task))

    def of_kind(self, kind: str, candidates: Iterable[str] | None = None) -> list[str]:
        """Drop candidates that contain a value which a tool has rejected for this kind."""
        refused = self.refused.get(kind, ())
        return [each for each in candidates or self.phrases if not any(_holds(each, value) for value in refused)]

    def rules(self) -> dict[str, str]:
        given = either(*(self._one(kind, self._phrase(kind)) for kind in self.kinds))
        return {"phrase": in_quotes(self.phrases), "given": given, "more": '(", " given){0,7}'}

    def first_lines(self) -> list[FirstLine]:
        """The first tool takes the first thing given, or needs nothing. A calculator may be first after a number."""
        calculators = [tool for tool in self.tools.values() if computes(tool)]
        counts = in_quotes([phrase for phrase in self.phrases if phrase[0].isdigit()])
        found = []
        for kind, takers in self.kinds.items():
            able = [tool for tool in self.tools.values() if tool in takers or may_take(tool, kind)]
            first = [tool for tool in able if tool.name in self.mentioned]
            first = first if any(tool in takers for tool in first) else able
            found.append(
                FirstLine(f"{self._one(kind, self._phrase(kind))} more", first or calculators, is_number=False)
            )
            if counts and kind not in self.refused:
                found.append(FirstLine(f"{self._one(kind, counts)} more", first + calculators, is_number=True))
        return found

    def _phrase(self, kind: str) -> str:
        return in_quotes(self.of_kind(kind)) if kind in self.refused else "phrase"

    def _one(self, kind: str, value: str) -> str:
        return f"{value} {quoted(f' is {_article(kind)} {kind}')}"


def turned_down(call: Observation, tools: Toolbox) -> dict[str, str]:
    """The names that a failed call's error repeats, by parameter. The tool does not know them."""
    if call.status != "failed" or call.tool not in tools:
        return {}
    names = {name: as_text(value) for name, value in call.args.items() if not is_prose(tools[call.tool], name)}
    return {name: value for name, value in names.items() if _holds(call.value, value)}


def respelled(call: Observation, tools: Toolbox) -> dict[str, str]:
    """The names that were turned down, where the error has them in the singular or in another letter case."""
    found = {}
    for parameter, value in turned_down(call, tools).items():
        forms = "|".join(map(re.escape, (value, value.removesuffix("s"), value.removesuffix("es"))))
        if others := [form for form in re.findall(rf"\b(?:{forms})\b", call.value, re.I) if form != value]:
            found[parameter] = others[0]
    return found


def _takers(tools: Toolbox) -> dict[str, list[Tool]]:
    """For each kind of value, the tools that take one."""
    found: dict[str, list[Tool]] = {}
    for tool in tools.values():
        if computes(tool):
            continue
        for parameter in tool.parameters:
            found.setdefault(kind_of(tool, parameter), []).append(tool)
    return found


def _holds(text: str, value: str) -> bool:
    return bool(value and re.search(rf"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])", text))


def _article(kind: str) -> str:
    return "an" if kind[0] in "aeio" else "a"
