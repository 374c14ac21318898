"""The grammar of a plan, as `lines` reads it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from wayline.nodes.dialects.grammar import gbnf, lines, traits
from wayline.nodes.dialects.grammar.gbnf import any_of, arithmetic, either, quoted
from wayline.nodes.dialects.grammar.givens import Givens
from wayline.nodes.dialects.grammar.traits import Gives, computes, gives
from wayline.nodes.tools.tool import Tool
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.references import parts
from wayline.state.trace import Observation, StepResult
from wayline.state.wording import as_number, numbers

MOST_STEPS = 12
_TYPED_STEPS = 4
"""The grammar knows the types of this many first results. Each one more quadruples its size."""
_UNTYPED: tuple[Gives, ...] = ("unknown",)
_NUMERIC = re.compile("(^|_)(id|number|no|year|zip|key)$")
"""String parameters that a number may fill."""
_OFFERED = re.compile(r"""['"`]([\w -]{1,40})['"`]""")
_NEAR = re.compile(r"(\.\w+|\[[012]\]){0,2}")
_CODED = re.compile(r"code|currenc|symbol|ticker|abbrev|airport|\b[A-Z]{3}\b")


def plan_grammar(
    tools: Toolbox, kinds: tuple[str, ...], task: str, ran: Sequence[StepResult] = (), calls: Sequence[Observation] = ()
) -> str:
    """A replan repeats the steps that `ran` and are done, whose fields and types are known by then, and goes on."""
    return _Rules(tools, kinds, task, ran, Givens(tools, task, calls)).written()


class _Rules:
    """A step has rules of its own for each way that the types of the results before it can fall."""

    def __init__(
        self, tools: Toolbox, kinds: tuple[str, ...], task: str, ran: Sequence[StepResult], givens: Givens
    ) -> None:
        self.tools, self.task, self.givens = tools, task, givens
        self.free_kinds = [kind for kind in ("llm", "agent") if kind in kinds]
        self.done = [result for result in ran if result.status == "done"]
        self.known = dict(_known(self.done))
        self.known_figures = any_of(ref for ref, value in self.known.items() if as_number(value) is not None)
        self.not_next = givens.misused | _exhausted(ran, tools)
        self.rules = {
            **givens.rules(),
            "field": f'"." {_fields(tools)} ("." name)? | "[" [0-9] "]" ("." name)?',
            "sought": '"E" [0-9]{1,2} ("." name)? (", " sought)?',
            "stated": either(gbnf.figures(task), self.known_figures)
            if self.known_figures
            else gbnf.figures(task) or '"0"',
        }

    def written(self) -> str:
        if self.done:
            repeated = quoted("\n" + lines.write_lines([result.step for result in self.done]))
            root = f'"Given: " ("nothing" | given more) {repeated} {self._then(())}'
        else:
            self._references(())
            counts = any(numbers(self.task)) and any(map(computes, self.tools.values()))
            openings = [
                f'{each.rule} "\\nE1 = " {self._calls(each.tools, (), counts and not each.is_number)}'
                for each in self.givens.first_lines()
            ]
            nothing = (
                f'"nothing\\n" ("E1 = " {self._calls(list(self.tools.values()), ())} | "Answer: no tool is needed")'
            )
            root = f'"Given: " {either(*openings, nothing)}'
        return gbnf.written({"root": root, **self.rules})

    def _then(self, results: tuple[Gives, ...], may_end: bool = True) -> str:
        """What may follow the steps that give these results."""
        results = results if len(results) <= _TYPED_STEPS else _UNTYPED * len(results)
        rule, goes_on = f"step{_key(results)}", len(results) < MOST_STEPS
        if goes_on and rule not in self.rules:
            self._references(results)
            free = (f'"{kind}: " words {self._then((*results, "unknown"))}' for kind in self.free_kinds)
            tools = [tool for tool in self.tools.values() if results or tool.name not in self.not_next]
            if not self.known_figures and all(kind == "text" for kind in results):
                tools = [tool for tool in tools if not computes(tool)]
            options = either(self._calls(tools or list(self.tools.values()), results), *free)
            self.rules[rule] = f'"E{len(self.done) + len(results) + 1} = " {options}'
        return '"\\n" ' + either('"Answer: " sought' if may_end else "", rule if goes_on else "")

    def _references(self, results: tuple[Gives, ...]) -> None:
        key, ids = _key(results), [(f'"E{n}"', kind) for n, kind in enumerate(results, len(self.done) + 1)]
        refs = [(f"{id} field?" if kind in ("fields", "unknown") else id, kind) for id, kind in ids]
        scalars = [(ref.removesuffix("?") if kind == "fields" else ref, kind) for ref, kind in refs]
        figures = [ref for ref, kind in scalars if kind != "text"]
        wordy = [ref for ref, kind in scalars if kind != "number"]
        self.rules |= {
            f"ref{key}": " | ".join(filter(None, [*(ref for ref, _ in refs), any_of(self.known)])),
            f"wordy{key}": " | ".join(wordy),
            f"figure{key}": either(*figures, "stated"),
            f"term{key}": f'figure{key} | "(" {arithmetic(f"figure{key}")} ")"',
            f"sum{key}": arithmetic(f"term{key}"),
        }

    def _calls(self, tools: list[Tool], results: tuple[Gives, ...], number_waits: bool = False) -> str:
        """After one figure is looked up, a number of the task that nothing has taken calls for arithmetic."""
        options = []
        for tool in tools:
            result = gives(tool, self.tools)
            is_figure = result in ("number", "either") and len(tool.parameters) == 1 and not computes(tool)
            rest = self._then((*results, result), may_end=not (number_waits and is_figure))
            options.append(f"{self._call(tool, _key(results))} {rest}")
        return either(*options)

    def _call(self, tool: Tool, key: str) -> str:
        ref, wordy = (rule if self.rules[rule] else "" for rule in (f"ref{key}", f"wordy{key}"))

        def text(parameter: str) -> str:
            if computes(tool):
                return f"sum{key}"
            if traits.is_prose(tool, parameter):
                return either("text", ref)
            code = '"\\"" [A-Z]{2,5} "\\""' if _CODED.search(f"{parameter} {tool.description}") else ""
            named = self._named(traits.kind_of(tool, parameter))
            return either(named, code, ref if _NUMERIC.search(parameter) else wordy)

        return gbnf.call(tool, text, ref)

    def _named(self, kind: str) -> str:
        """A name from the task or a tool's description, or a text that a finished step has given."""
        refused = self.givens.refused
        rule = f"named{list(refused).index(kind)}" if kind in refused else "named"
        if rule not in self.rules:
            changed = set(gbnf.phrases(self.task)) - set(self.givens.phrases)
            lower = [phrase for phrase in gbnf.phrases(self.task.lower()) if phrase not in changed]
            about = " ".join(tool.description for tool in self.tools.values())
            allowed = self.givens.of_kind(kind, [*self.givens.phrases, *_OFFERED.findall(about), *lower])
            texts = (ref for ref, value in self.known.items() if isinstance(value, str))
            known = any_of(ref for ref in texts if self.known[ref] not in refused.get(kind, ()))
            self.rules[rule] = either(f'"\\"" {any_of(allowed or ["it"])} "\\""', known)
        return rule


def _exhausted(ran: Sequence[StepResult], tools: Toolbox) -> set[str]:
    """The tools that were called, if arithmetic failed on a field that sounds like another tool's result."""
    called = {result.step.tool or "" for result in ran if result.status != "skipped"}
    sums = [r.step for r in ran if r.status == "failed" and (tool := tools.get(r.step.tool or "")) and computes(tool)]
    others = " ".join(f"{name} {tool.description}" for name, tool in tools.items() if name not in called)
    return (
        called if any(traits.shares_a_word(" ".join(map(str, step.args.values())), others) for step in sums) else set()
    )


def _key(results: tuple[Gives, ...]) -> str:
    return "-" + "".join(kind[0] for kind in results) + "x"


def _known(done: list[StepResult]) -> Iterator[tuple[str, Any]]:
    """The references to finished steps and their first parts, each with its value."""
    for number, result in enumerate(done, 1):
        near = ((f"E{number}{path}", part) for path, part in parts(result.value) if _NEAR.fullmatch(path))
        yield from itertools.islice(near, 50)


def _fields(tools: Toolbox) -> str:
    declared = [t.returns.get("properties") for t in tools.values() if gives(t, tools) in ("fields", "unknown")]
    return any_of(name for fields in declared for name in fields or ()) if declared and all(declared) else "name"
