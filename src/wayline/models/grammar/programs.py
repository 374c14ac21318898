"""The grammar of a program, which either answers a question or writes.

# Given: "Oslo" is a city, "Cairo" is a city        # Goal: discard, for some
E1 = temperature(city="Oslo")                       for item in shelf():
E2 = temperature(city="Cairo")                          if pages(book=item) < 90:
answer = E2 - E1                                            discard(book=item)
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from wayline.engine.tools.tool import Tool, Toolbox
from wayline.models.grammar import gbnf, traits
from wayline.models.grammar.gbnf import Givens, any_of, arithmetic, either, in_quotes, quoted
from wayline.models.grammar.traits import Kind, Shape, shape_of
from wayline.state.programs.text import VERB_EFFECTS
from wayline.state.trace import Observation
from wayline.state.wording import numbers

_OFFERED = re.compile(r"""['"`]([\w -]{1,40})['"`]""")


class Values:
    """The values that a program may use: names and numbers from the task, and the real fields of results.

    It also collects the rules that the parts of one grammar share. `calls` are those made for the task so far.
    """

    def __init__(self, tools: Toolbox, task: str, calls: Sequence[Observation]) -> None:
        self.tools, self.lookups, self.task = tools, traits.lookups(tools), task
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
        """Return the number that stands for the tool in a rule's name."""
        return list(self.tools).index(tool.name)

    def part(self, value: str, shape: Shape, kind: Kind) -> str:
        """Return the rule for the value, or those of its fields, that could be of this kind. It may be empty."""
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
        """Return the rule for a call whose arguments come from the task, or from the rules given for their kinds."""

        def string(parameter: str) -> str:
            if traits.is_prose(tool, parameter):
                return either("text", text, prose)
            code = '"\\"" [A-Z]{2,5} "\\""' if traits.CODED.search(f"{parameter} {tool.description}") else ""
            as_text = f'"str(" {number} ")"' if number and traits.NUMERIC.search(parameter) else ""
            return either(self._named(traits.kind_of(tool, parameter)), code, text, as_text)

        return gbnf.call(tool, string, other, either(self.stated or "number", number))

    def _named(self, kind: str) -> str:
        """Return the rule for a name from the task or a tool's description."""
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
    """Return a rule that is any of the tools' rules, or nothing if none has one."""
    rules = [found for tool in tools if (found := rule(tool))]
    return either(*rules) if rules else ""


ITEM = '"item"'
_COMPARED = '(" > " | " < " | " >= " | " <= " | " == " | " != ")'


class Terms:
    """The rules for what can be looked up and tested at a program's top, or in a loop `over` a tool's list.

    Each attribute names a rule, and is empty where nothing fits.
    """

    def __init__(self, values: Values, over: Tool | None = None) -> None:
        self._values = values
        self.key = str(values.key(over)) if over else "top"
        self._item = (values.shapes[over.name].item or Shape()) if over else None
        self._own_text, self._own_number = self._own("text"), self._own("number")
        self.text, self.number, flag = self._any("text"), self._any("number"), self._any("boolean")
        is_name = self._item is not None and self._item.kind == "text"
        wording = self._looked_up("text") if is_name else self.text
        limit = values.stated or either('"0"', self.number)
        tests = either(
            self.number and f"{self.number} {_COMPARED} {limit}",
            wording and f'{wording} (" == " | " != ") phrase',
            f'{ITEM} " != " phrase' if is_name else "",
            flag and f'"not "? {flag}',
        )
        test = values.rule(f"test-{self.key}", tests)
        self.condition = test and f'{test} ((" and " | " or ") {test})?'

    def _own(self, kind: Kind) -> str:
        """Return the rule for the loop's item, or a field of it."""
        return self._values.rule(
            f"own-{kind}-{self.key}", self._values.part(ITEM, self._item, kind) if self._item else ""
        )

    def _looked_up(self, kind: Kind) -> str:
        values = self._values

        def result(tool: Tool) -> str:
            call = values.rule(
                f"look{values.key(tool)}-{self.key}", values.call(tool, self._own_text, self._own_number)
            )
            return values.part(call, values.shapes[tool.name], kind)

        return each(values.lookups, result)

    def _any(self, kind: Kind) -> str:
        return self._values.rule(f"any-{kind}-{self.key}", either(self._own(kind), self._looked_up(kind)))


MOST_STEPS = 12
_TYPED_STEPS = 3
"""The grammar knows the types of this many first results. Each one more multiplies its size."""
Gives = Literal["number", "text", "either", "record", "list", "unknown"]
Results = tuple[Gives, ...]
_UNTYPED: Results = ("unknown",)


class Questions:
    """Builds the rule for a program that answers a question: a chain of lookups, and what to make of them.

    A step has rules of its own for each way that the types of the results before it can fall.
    """

    def __init__(self, values: Values, verbs: list[str]) -> None:
        self.values, self.lookups, self.verbs = values, values.lookups, verbs
        self.record = _any_record([values.shapes[tool.name] for tool in self.lookups])
        self.items = {tool.name: Terms(values, over=tool) for tool in self.lookups if self._gives(tool) == "list"}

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
        """Return the rule for what may follow the steps that give these results."""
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
        """Return three rules for the earlier results and their fields: text, numbers, and anything."""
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
        """Return the rule for arithmetic with at least one operator."""
        key = _key(results)
        term = self.values.rule(f"term{key}", f'{figure} | "abs"? "(" {arithmetic(figure)} ")"')
        more = f'(operator {term} | " " [*/] " " factor)'
        body = f'factor " * " {term} {more}{{0,6}} | {term} {more}{{1,7}} | "abs(" {arithmetic(figure)} ")"'
        return self.values.rule(f"sum{key}", body)

    def _template(self, results: Results) -> str:
        """Return the rule for an f-string with earlier results in it."""
        if not results:
            return ""
        names = either(*(f'"E{step}"' for step in range(1, len(results) + 1)))
        passage = "\"[0]['text']\"?" if any(map(traits.finds_passages, self.lookups)) else ""
        words = r'[^"\\\n{}]{0,300}'
        body = f'"f\\"" {words} ("{{" {names} {passage} "}}" {words}){{1,3}} "\\""'
        return self.values.rule(f"template{len(results)}", body)

    def _summary(self, tool: Tool, step: int) -> str:
        """Return the rule for an answer that counts, adds up or filters the list that this step gives."""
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
    """Return one shape for all the tools' records. Any field is allowed until those of each are known."""
    records = [shape for shape in shapes if shape.kind == "record"]
    if not all(shape.fields for shape in records):
        return Shape("record")
    return Shape("record", {name: kind for shape in records for name, kind in shape.fields.items()})


class Actions:
    """Builds the rule for a program that writes: once, under a condition, or for all or some items of a list."""

    def __init__(self, values: Values) -> None:
        self.values, self.top = values, Terms(values)
        self.tools = [tool for tool in values.tools.values() if traits.writes(tool)]
        lists = [tool for tool in values.lookups if values.shapes[tool.name].kind in ("list", "unknown")]
        self.loops = [(tool, Terms(values, over=tool)) for tool in lists]

    def rule(self) -> str:
        """Return the rule for what follows `# Goal: `, which commits the model to a tool and a form."""
        return either(quoted("none\npass"), each(self.tools, self._programs))

    def _programs(self, goal: Tool) -> str:
        then = self._branch(self.tools, self.top, 0)
        forms = {
            "once": f"{self._block([goal], self.top, 0)} {then and f'({then})?'}",
            "for all": self._loops(lambda terms: self._block([goal], terms, 1)),
            "if": self._branch([goal], self.top, 0),
            "for some": self._loops(lambda terms: self._branch([goal], terms, 1)),
        }
        programs = [f'", {name}" {rule}' for name, rule in forms.items() if rule]
        return f"{quoted(goal.name)} {either(*programs)}"

    def _loops(self, body: Callable[[Terms], str]) -> str:
        bodies = [(self.values.call(tool, self.top.text), body(terms)) for tool, terms in self.loops]
        loops = [f'"\\nfor item in " {source} ":" {rule}' for source, rule in bodies if rule]
        return either(*loops) if loops else ""

    def _branch(self, first: list[Tool], terms: Terms, depth: int) -> str:
        body = self._block(first, terms, depth + 1)
        otherwise = f'{_line(depth)} "else:" {_line(depth + 1)} {self._calls(self.tools, terms)}'
        return terms.condition and f'{_line(depth)} "if " {terms.condition} ":" {body} ({otherwise})?'

    def _block(self, first: list[Tool], terms: Terms, depth: int) -> str:
        """Return the rule for a call of one of the `first` tools, and up to three more. In a loop, they are others."""
        more = self._calls([tool for tool in self.tools if terms is self.top or tool not in first], terms)
        return f"{_line(depth)} {self._calls(first, terms)} {more and f'({_line(depth)} {more}){{0,3}}'}"

    def _calls(self, tools: list[Tool], terms: Terms) -> str:
        values = self.values
        return each(
            tools, lambda t: values.rule(f"act{values.key(t)}-{terms.key}", values.call(t, terms.text, terms.number))
        )


def _line(depth: int) -> str:
    return quoted("\n" + "    " * depth)


def plan_grammar(
    tools: Toolbox, verbs: Iterable[str], task: str, calls: Sequence[Observation] = (), context: str = ""
) -> str:
    """Return the grammar of a program. Values may also come from the `context`, and a replan knows the `calls`."""
    values = Values(traits.without_calculators(tools), f"{context} {task}".strip(), calls)
    calling = [verb for verb in verbs if VERB_EFFECTS[verb] in ("reads", "writes") and verb not in tools]
    root = Questions(values, calling).rule()
    if any(map(traits.writes, tools.values())):
        question = f'{gbnf.any_of(tool.name for tool in values.lookups)} "\\n" {root}'
        root = f'"# Goal: " {gbnf.either(question, Actions(values).rule())}'
    return gbnf.written({"root": root, **values.rules})
