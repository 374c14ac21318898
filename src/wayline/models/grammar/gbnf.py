"""The pieces of GBNF, llama.cpp's grammar language, that programs and turns share."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wayline.engine.tools.tool import Tool, Toolbox
from wayline.models.grammar import traits
from wayline.models.grammar.traits import computes, is_prose, kind_of, may_take, mentioned
from wayline.state.trace import Observation
from wayline.state.values import as_text
from wayline.state.wording import numbers

_COMMON = r"""
text ::= "\"" [^ "\\\n#)(,] rest
rest ::= ([^"\\\n] | "\\" ["\\n]){0,400} "\""
number ::= "-"? [0-9]{1,15} ("." [0-9]{1,9})?
factor ::= [0-9]{1,4} ("." [0-9]{1,5})?
operator ::= " " [-+*/] " "
data ::= text | number | "True" | "False" | "[" (data (", " data)*)? "]" | "{" (pair (", " pair)*)? "}"
pair ::= text ": " data
name ::= [A-Za-z] [A-Za-z0-9_]{0,40}
words ::= [^\n]{3,200}
"""


def written(rules: dict[str, str]) -> str:
    """Return a whole grammar: these rules, except the empty ones, and the common ones."""
    return "\n".join(f"{name} ::= {rule}" for name, rule in rules.items() if rule) + _COMMON


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal(value: object) -> str:
    """Return the value as a program writes it."""
    return quoted(value) if isinstance(value, str) else repr(value)


def either(*rules: str) -> str:
    """Return a choice among the rules that are not empty."""
    return f"({' | '.join(dict.fromkeys(filter(None, rules)))})"


def any_of(texts: Iterable[str]) -> str:
    """Return a choice among the texts, or nothing if there are none."""
    rules = [quoted(text) for text in texts]
    return either(*rules) if rules else ""


def in_quotes(texts: list[str]) -> str:
    """Return a choice among the texts as a string literal, or nothing if there are none."""
    return f'"\\"" {any_of(texts)} "\\""' if texts else ""


def arithmetic(term: str) -> str:
    """Return the rule for arithmetic. Only a `term` may be added, but a factor may be any number, as 12 for months."""
    return f'(factor " * ")? {term} (operator {term} | " " [*/] " " factor){{0,7}}'


def figures(task: str, seen: str = "") -> str:
    """Return the rule for the numbers that stand in the task or were seen. A task that spells one out allows any."""
    found = [str(number) for _, _, number in numbers(f"{task[-1500:]} {seen[-4000:]}")]
    return "number" if traits.SPELLED.search(task) else any_of(found)


def phrases(task: str) -> list[str]:
    """Return runs of up to six of the task's words, in the singular too. Each Chinese character counts as a word."""
    task = task[-1500:]
    spans = [match.span() for match in re.finditer(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", task)]
    runs = [task[start:end] for n, (start, _) in enumerate(spans) for _, end in spans[n : n + 6]]
    forms = (form for run in runs for form in (run, re.sub("(?<![isu])s$", "", run), run.removesuffix("es")))
    return [form for form in dict.fromkeys(forms) if form and not re.search(r'["\\\n]', form)] or ["it"]


def call(tool: Tool, text: Callable[[str], str], reference: str = "", number: str = "number") -> str:
    """Return the rule for a call. `text` gives the rule for a string parameter, and others may be a `reference`."""

    def argument(name: str) -> str:
        schema = given if isinstance(given := tool.parameters.get(name), dict) else {}
        if "enum" in schema:
            value = either(any_of(map(literal, schema["enum"])), reference)
        elif schema.get("type") == "string":
            value = text(name)
        elif schema.get("type") == "boolean":
            value = either('"True"', '"False"', reference)
        elif schema.get("type") in ("number", "integer"):
            value = either(number, reference)
        else:
            item = either("data", reference)
            value = f'({item} | "[" {item} (", " {item})* "]")'
        return f"{quoted(f'{name}=')} {value}"

    required = tool.schema.get("required", [])
    needed = ' ", " '.join(map(argument, required))
    optional = [argument(name) for name in tool.parameters if name not in required]
    others = " ".join(f'(", " {each})?' for each in optional)
    if optional and not needed:
        others = f"({either(*optional)} {others})?"
    return f'{quoted(f"{tool.name}(")} {needed} {others} ")"'


@dataclass(frozen=True)
class FirstLine:
    rule: str
    tools: list[Tool]
    """Those that may be called first."""
    is_number: bool


class Givens:
    """The rules for a reply's opening, which says what the task gives and of which kind.

    That keeps a model off tools that it has no arguments for. `calls` are those made for the task so far: a value
    that a tool has turned down is not of that kind.
    """

    def __init__(self, tools: Toolbox, task: str, calls: Iterable[Observation] = ()) -> None:
        self.tools, self.phrases, self.mentioned = tools, phrases(task), mentioned(tools, task)
        self.refused = dict[str, set[str]]()
        self.misused = set[str]()
        """The tools whose one argument was of another kind, and not just in the plural."""
        for call in calls:
            for parameter, value in turned_down(call, tools).items():
                self.refused.setdefault(kind_of(tools[call.tool], parameter), set()).add(value)
                lists_others = ", " in call.value and not respelled(call, tools)
                if traits.PLURAL.fullmatch(value) and not lists_others:
                    self.phrases = [phrase for phrase in self.phrases if not _holds(phrase, value)]
                elif len(call.args) == 1:
                    self.misused.add(call.tool)
        kinds = {kind: takers for kind, takers in _takers(tools).items() if self.of_kind(kind)}
        likely = {kind: takers for kind, takers in kinds.items() if self._could_be_given(kind, takers, task)}
        self.kinds = likely or kinds or {"number": []}

    def _could_be_given(self, kind: str, takers: list[Tool], task: str) -> bool:
        """An id has a digit, unless the task says that it is one."""
        is_named = traits.shares_a_word(kind, task) or any(tool.name in self.mentioned for tool in takers)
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
        article = "an" if kind[0] in "aeio" else "a"
        return f"{value} {quoted(f' is {article} {kind}')}"


def turned_down(call: Observation, tools: Toolbox) -> dict[str, str]:
    """Return the names that a failed call's error repeats, by parameter. The tool does not know them."""
    if call.status != "failed" or call.tool not in tools:
        return {}
    names = {name: as_text(value) for name, value in call.args.items() if not is_prose(tools[call.tool], name)}
    return {name: value for name, value in names.items() if _holds(call.value, value)}


def respelled(call: Observation, tools: Toolbox) -> dict[str, str]:
    """Return the error's own spelling of each name that was turned down: its singular, or another letter case."""
    found = {}
    for parameter, value in turned_down(call, tools).items():
        forms = "|".join(map(re.escape, (value, value.removesuffix("s"), value.removesuffix("es"))))
        if others := [form for form in re.findall(rf"\b(?:{forms})\b", call.value, re.I) if form != value]:
            found[parameter] = others[0]
    return found


def _takers(tools: Toolbox) -> dict[str, list[Tool]]:
    """Return, for each kind of value, the tools that take one."""
    found: dict[str, list[Tool]] = {}
    for tool in tools.values():
        if computes(tool):
            continue
        for parameter in tool.parameters:
            found.setdefault(kind_of(tool, parameter), []).append(tool)
    return found


def _holds(text: str, value: str) -> bool:
    return bool(value and re.search(rf"(?<![0-9A-Za-z]){re.escape(value)}(?![0-9A-Za-z])", text))
