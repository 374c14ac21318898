"""The values that a program may use: names and numbers from the task, and the real fields of results."""

import re
from collections.abc import Callable, Iterable, Sequence

from wayline.engine.tools.tool import Tool
from wayline.engine.tools.toolbox import Toolbox
from wayline.models.grammar import gbnf, traits, words
from wayline.models.grammar.gbnf import any_of, either, in_quotes, quoted
from wayline.models.grammar.givens import Givens
from wayline.models.grammar.shapes import Kind, Shape, shape_of
from wayline.state.trace import Observation

_OFFERED = re.compile(r"""['"`]([\w -]{1,40})['"`]""")


class Values:
    """Also collects the rules that the parts of one grammar share. `calls` are those made for the task so far."""

    def __init__(self, tools: Toolbox, task: str, calls: Sequence[Observation]) -> None:
        self.tools, self.task, self.calls = tools, task, calls
        self.givens = Givens(tools, task, calls)
        self.shapes = {name: shape_of(tool, calls) for name, tool in tools.items()}
        self.rules = self.givens.rules()
        self.stated = self.rule("stated", gbnf.figures(task))
        """The task's numbers. Empty if it has none."""

    def rule(self, name: str, body: str) -> str:
        """Define a rule, and give its name. Empty if the body is."""
        if body in ("", "()"):
            return ""
        self.rules[name] = body
        return name

    def key(self, tool: Tool) -> int:
        """Stands for the tool in a rule's name."""
        return list(self.tools).index(tool.name)

    def part(self, value: str, shape: Shape, kind: Kind) -> str:
        """The value, or those of its fields, that could be of this kind. Empty if there are none."""
        if shape.fields:
            names = any_of(f"[{quoted(name)}]" for name, own in shape.fields.items() if own in (kind, "unknown"))
            return names and f"{value} {names}"
        any_field = f'{value} "[\\"" name "\\"]"'
        if shape.kind == "unknown":
            return either(value, any_field)
        if shape.kind == "record":
            return any_field
        return value if shape.kind == kind else ""

    def call(self, tool: Tool, text: str = "", number: str = "", other: str = "", prose: str = "") -> str:
        """A call whose arguments come from the task, or from the rules given for each kind of parameter."""

        def string(parameter: str) -> str:
            if traits.is_prose(tool, parameter):
                return either("text", text, prose)
            code = '"\\"" [A-Z]{2,5} "\\""' if words.CODED.search(f"{parameter} {tool.description}") else ""
            as_text = f'"str(" {number} ")"' if number and words.NUMERIC.search(parameter) else ""
            return either(self._named(traits.kind_of(tool, parameter)), code, text, as_text)

        return gbnf.call(tool, string, other, either(self.stated or "number", number))

    def _named(self, kind: str) -> str:
        """A name from the task or a tool's description."""
        refused = self.givens.refused
        rule = f"named{list(refused).index(kind)}" if kind in refused else "named"
        if rule not in self.rules:
            changed = set(gbnf.phrases(self.task)) - set(self.givens.phrases)
            lower = [phrase for phrase in gbnf.phrases(self.task.lower()) if phrase not in changed]
            about = " ".join(tool.description for tool in self.tools.values())
            allowed = self.givens.of_kind(kind, [*self.givens.phrases, *_OFFERED.findall(about), *lower])
            self.rules[rule] = in_quotes(allowed or ["it"])
        return rule


def each(tools: Iterable[Tool], rule: Callable[[Tool], str]) -> str:
    """Any tool's rule. Empty if none has one."""
    rules = [found for tool in tools if (found := rule(tool))]
    return either(*rules) if rules else ""
