"""The grammar of a program that acts: once, under a condition, or for the items of a list.

# Goal: discard, for some
for item in shelf():
    if pages(book=item) < 90:
        discard(book=item)
"""

from wayline.nodes.dialects.grammar.gbnf import any_of, either, quoted
from wayline.nodes.dialects.grammar.permits import Permits
from wayline.nodes.dialects.grammar.terms import Terms
from wayline.nodes.dialects.grammar.values import Values, each
from wayline.nodes.tools.tool import Tool

NOTHING = quoted("none\npass")


def action_rule(values: Values, allowed: Permits, must_test: bool) -> str:
    """What follows `# Goal: `, which commits the model to a tool and a form. With `must_test`, no loop acts on all its items."""
    if not allowed.actions:
        return NOTHING
    top = Terms(values, allowed.lookups)
    lists = [tool for tool in allowed.lookups if values.shapes[tool.name].kind in ("list", "unknown")]
    inside = {tool.name: Terms(values, allowed.lookups, over=tool) for tool in lists}

    def calls(tools: list[Tool], terms: Terms) -> str:
        return each(tools, lambda tool: values.call(tool, terms.text, terms.number))

    def block(tools: list[Tool], terms: Terms, depth: int, most: int = 2) -> str:
        return f"({_line(depth)} {calls(tools, terms)}){{1,{most}}}" if tools else ""

    def branch(terms: Terms, depth: int) -> str:
        body = block(allowed.actions, terms, depth + 1)
        otherwise = f'({_line(depth)} "else:" {body})?' if allowed.has_otherwise else ""
        return terms.condition and f'{_line(depth)} "if " {terms.condition} ":" {body} {otherwise}'

    def loop(tool: Tool, body: str) -> str:
        return body and f'"\\nfor item in " {values.call(tool, top.text)} ":" {body}'

    once, tested = block(allowed.outright, top, 0, most=4), branch(top, 0)
    has_both = 0 < len(allowed.outright) < len(allowed.actions)
    forms = {
        "once": once and f"{once} ({tested})?" if has_both and tested else once,
        "if": f"{tested} ({once})?" if has_both and tested else tested,
        "for all": "" if must_test else each(lists, lambda t: loop(t, block(allowed.outright, inside[t.name], 1))),
        "for some": each(lists, lambda tool: loop(tool, branch(inside[tool.name], 1))),
    }
    programs = [f'", {name}" {rule}' for name, rule in forms.items() if rule]
    goals = any_of(tool.name for tool in allowed.actions)
    return either(NOTHING, f"{goals} {either(*programs)}" if programs else "")


def _line(depth: int) -> str:
    return quoted("\n" + "    " * depth)
