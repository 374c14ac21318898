"""The grammar of a program that answers a question: a chain of lookups, and what to make of them.

# Given: "Oslo" is a city, "Cairo" is a city
E1 = temperature(city="Oslo")
E2 = temperature(city="Cairo")
E3 = E2 - E1
answer = E3
"""

from typing import Literal

from wayline.engine.tools.tool import Tool
from wayline.models.grammar import traits
from wayline.models.grammar.gbnf import arithmetic, either
from wayline.models.grammar.shapes import Shape
from wayline.models.grammar.terms import Terms
from wayline.models.grammar.values import Values, each
from wayline.state.wording import numbers

MOST_STEPS = 12
_TYPED_STEPS = 3
"""The grammar knows the types of this many first results. Each one more multiplies its size."""
Gives = Literal["number", "text", "either", "record", "list", "unknown"]
Results = tuple[Gives, ...]
_UNTYPED: Results = ("unknown",)


class Questions:
    """A step has rules of its own for each way that the types of the results before it can fall."""

    def __init__(self, values: Values, lookups: list[Tool], verbs: list[str]) -> None:
        self.values, self.lookups, self.verbs = values, lookups, verbs
        self.record = _any_record([values.shapes[tool.name] for tool in lookups])
        self.items = {tool.name: Terms(values, lookups, over=tool) for tool in lookups if self._gives(tool) == "list"}

    def rule(self) -> str:
        values, openings = self.values, []
        has_number = any(numbers(values.task))
        for line in values.givens.first_lines():
            tools = [tool for tool in line.tools if tool in self.lookups]
            if first := self._calls(tools, (), number_waits=has_number and not line.is_number):
                openings.append(f'{line.rule} "\\nE1 = " {first}')
        first = self._calls(self.lookups, ())
        sums = values.stated and f'"answer = " {self._sum((), values.stated)}'
        openings.append('"nothing\\n" ' + either(first and f'"E1 = " {first}', sums, '"pass"'))
        return f'"# Given: " {either(*openings)}'

    def _gives(self, tool: Tool) -> Gives:
        kind = self.values.shapes[tool.name].kind
        if kind != "text":
            return "number" if kind == "boolean" else kind
        kinds = {self.values.shapes[other.name].kind for other in self.lookups}
        return "text" if kinds - {"text", "unknown"} else "either"  # where all give text, some of it is numbers

    def _calls(self, tools: list[Tool], results: Results, number_waits: bool = False) -> str:
        """After one figure is looked up, a number of the task that nothing has taken calls for arithmetic."""
        text, number, whole = self._references(results)
        step = len(results) + 1

        def call(tool: Tool) -> str:
            result = self._gives(tool)
            must_compute = number_waits and result == "number" and len(tool.parameters) == 1
            rest = either(self._then((*results, result), must_compute), self._summary(tool, step))
            return f"{self.values.call(tool, text, number, whole, self._template(results))} {rest}"

        return each(tools, call)

    def _then(self, results: Results, must_compute: bool = False) -> str:
        """What may follow the steps that give these results."""
        if len(results) > _TYPED_STEPS:
            results = _UNTYPED * len(results)
        rule, goes_on = f"step{_key(results)}", len(results) < MOST_STEPS
        _, number, whole = self._references(results)
        sums = number and self._sum(results, either(number, self.values.stated))
        if goes_on and rule not in self.values.rules:
            verbs = (
                f'"{verb}(" {self._template(results)} ")" {self._then((*results, "either"))}' for verb in self.verbs
            )
            computed = sums and f"{sums} {self._then((*results, 'number'))}"
            steps = either(self._calls(self.lookups, results), computed, *verbs)
            self.values.rule(rule, f'"E{len(results) + 1} = " {steps}')
        answer = sums if must_compute else either(f'{whole} (", " {whole}){{0,5}}', sums)
        return '"\\n" ' + either(f'"answer = " {answer}', rule if goes_on else "")

    def _references(self, results: Results) -> tuple[str, str, str]:
        """The rules for the earlier results and their fields: those that are text, numbers, and anything."""
        values, key = self.values, _key(results)
        texts, figures, wholes = [], [], []
        for step, kind in enumerate(results, 1):
            name = f'"E{step}"'
            if kind == "either":
                text, figure = name, f'"float(E{step})"'
            elif kind == "list":
                first = f'"E{step}[" [0-9] "]"'
                text, figure = values.part(first, Shape(), "text"), values.part(first, Shape(), "number")
            else:
                shape = self.record if kind == "record" else Shape(kind)
                text, figure = values.part(name, shape, "text"), values.part(name, shape, "number")
            texts.append(text)
            figures.append(figure)
            wholes += [name, text, figure]
        return (
            values.rule(f"wordy{key}", either(*texts)),
            values.rule(f"figure{key}", either(*figures)),
            values.rule(f"ref{key}", either(*wholes)),
        )

    def _sum(self, results: Results, figure: str) -> str:
        """Arithmetic with at least one operator."""
        key = _key(results)
        term = self.values.rule(f"term{key}", f'{figure} | "abs"? "(" {arithmetic(figure)} ")"')
        more = f'(operator {term} | " " [*/] " " factor)'
        body = f'factor " * " {term} {more}{{0,6}} | {term} {more}{{1,7}} | "abs(" {arithmetic(figure)} ")"'
        return self.values.rule(f"sum{key}", body)

    def _template(self, results: Results) -> str:
        """An f-string with earlier results in it."""
        if not results:
            return ""
        names = either(*(f'"E{step}"' for step in range(1, len(results) + 1)))
        passage = "\"[0]['text']\"?" if any(map(traits.finds_passages, self.lookups)) else ""
        words = r'[^"\\\n{}]{0,300}'
        body = f'"f\\"" {words} ("{{" {names} {passage} "}}" {words}){{1,3}} "\\""'
        return self.values.rule(f"template{len(results)}", body)

    def _summary(self, tool: Tool, step: int) -> str:
        """An answer that counts, adds up or filters the list that this step gives."""
        if not (terms := self.items.get(tool.name)):
            return ""
        source = f'" for item in E{step}"'
        tested = terms.condition and f'" if " {terms.condition}'
        kept = f"{source} ({tested})?" if tested else source
        answers = either(
            f'"len(E{step})"',
            tested and f'"len([item" {source} {tested} "])"',
            terms.number and f'("sum(" | "max(" | "min(") {terms.number} {kept} ")"',
            terms.text and f'"[" {terms.text} {kept} "]"',
        )
        return self.values.rule(f"summary{self.values.key(tool)}-{step}", f'"\\nanswer = " {answers}')


def _key(results: Results) -> str:
    return "-" + "".join(kind[0] for kind in results) + "x"


def _any_record(shapes: list[Shape]) -> Shape:
    """One shape for all the tools' records. Any field is allowed until those of each are known."""
    records = [shape for shape in shapes if shape.kind == "record"]
    if not all(shape.fields for shape in records):
        return Shape("record")
    return Shape("record", {name: kind for shape in records for name, kind in shape.fields.items()})
