"""The grammar of a program that acts: once, under a condition, or for the items of a list.

# Goal: discard, for some
for item in shelf():
    if pages(book=item) < 90:
        discard(book=item)
"""

from collections.abc import Callable

from wayline.engine.tools.tool import Tool
from wayline.models.grammar.gbnf import either, quoted
from wayline.models.grammar.permits import Permits
from wayline.models.grammar.terms import Terms
from wayline.models.grammar.values import Values, each

NOTHING = quoted("none\npass")


class Actions:
    """With `must_test`, every action waits for a test."""

    def __init__(self, values: Values, allowed: Permits, must_test: bool) -> None:
        self.values, self.allowed, self.must_test = values, allowed, must_test
        self.top = Terms(values, allowed.lookups)
        lists = [tool for tool in allowed.lookups if values.shapes[tool.name].kind in ("list", "unknown")]
        self.loops = [(tool, Terms(values, allowed.lookups, over=tool)) for tool in lists]

    def rule(self) -> str:
        """What follows `# Goal: `, which commits the model to a tool and a form."""
        return either(NOTHING, each(self.allowed.actions, self._programs))

    def _programs(self, goal: Tool) -> str:
        allowed, top = self.allowed, self.top
        named = [tool for tool in allowed.actions if tool is goal or tool in allowed.named]
        outright = [tool for tool in named if tool in allowed.outright]
        waiting = [tool for tool in named if tool not in outright]
        forms = {}
        if goal in outright and not self.must_test:
            then = waiting and self._branch(waiting[0], waiting, top, 0)
            forms["once"] = f"{self._block(goal, outright, top, 0)} {f'({then})?' if then else ''}"
            forms["for all"] = self._loops(lambda terms: self._block(goal, outright, terms, 1))
        if branch := self._branch(goal, named, top, 0):
            after = outright and waiting and self._block(outright[0], outright, top, 0)
            forms["if"] = f"{branch} ({after})?" if after else branch
        forms["for some"] = self._loops(lambda terms: self._branch(goal, named, terms, 1))
        programs = [f'", {name}" {rule}' for name, rule in forms.items() if rule]
        return f"{quoted(goal.name)} {either(*programs)}" if programs else ""

    def _loops(self, body: Callable[[Terms], str]) -> str:
        bodies = [(tool, body(terms)) for tool, terms in self.loops]
        loops = [
            f'"\\nfor item in " {self.values.call(tool, self.top.text)} ":" {rule}' for tool, rule in bodies if rule
        ]
        return either(*loops) if loops else ""

    def _branch(self, first: Tool, others: list[Tool], terms: Terms, depth: int) -> str:
        body = self._block(first, others, terms, depth + 1)
        any_action = f"{_line(depth + 1)} {self._calls(self.allowed.actions, terms)}"
        otherwise = f'({_line(depth)} "else:" {any_action})?' if self.allowed.has_otherwise else ""
        return terms.condition and f'{_line(depth)} "if " {terms.condition} ":" {body} {otherwise}'

    def _block(self, first: Tool, others: list[Tool], terms: Terms, depth: int) -> str:
        """In a loop, the first tool is called once for an item."""
        more = self._calls([tool for tool in others if terms is self.top or tool is not first], terms)
        rest = f"({_line(depth)} {more}){{0,3}}" if more else ""
        return f"{_line(depth)} {self._calls([first], terms)} {rest}"

    def _calls(self, tools: list[Tool], terms: Terms) -> str:
        values = self.values
        return each(
            tools, lambda t: values.rule(f"act{values.key(t)}-{terms.key}", values.call(t, terms.text, terms.number))
        )


def _line(depth: int) -> str:
    return quoted("\n" + "    " * depth)
