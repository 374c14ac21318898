"""The grammar of one ReAct turn, in the text protocol."""

from collections.abc import Iterable, Sequence
from typing import Any

from wayline.nodes.llm.small import gbnf
from wayline.nodes.llm.small.gbnf import arithmetic, either, quoted
from wayline.nodes.llm.small.givens import Givens
from wayline.nodes.llm.small.traits import computes
from wayline.nodes.tools.tool import Tool, Toolbox


def turn_grammar(tools: Toolbox, task: str, seen: str | None = None, spent: Sequence[tuple[str, Any]] = ()) -> str:
    """`seen` is what tools have given, and None before the first call.

    `spent` are calls that can bring nothing new. Those with one short text as their argument cannot be written again.
    """
    givens, figures = Givens(tools, task), gbnf.figures(task, seen or "")

    def action(tool: Tool) -> str:
        used = [list(args.values()) for name, args in spent if name == tool.name]
        texts = [each[0] for each in used if len(each) == 1 and isinstance(each[0], str) and len(each[0]) < 80]
        text = "sum" if computes(tool) else f'"\\"" {_other_than(["", *texts])}' if texts else "text"
        return f'"Action: " {gbnf.call(tool, lambda _: text)}'

    def then(offered: Iterable[Tool]) -> str:
        actions = (action(tool) for tool in offered if figures or seen or not computes(tool))
        return f'words "\\n" {either(*actions, "answer")}'

    openings = [f'{each.rule} ". " {then(each.tools)}' for each in givens.openings()]
    first = '"Given: " ' + either(*openings, f'"nothing. " {then(tools.values())}')
    rules = {
        "root": f'"Thought: " {first if seen is None else then(tools.values())}',
        "answer": '"Final Answer: " .+',
        "sum": f'"\\"" {arithmetic("term")} "\\""',
        "term": f'figure | "(" {arithmetic("figure")} ")"',
        "figure": figures or "number",
    }
    return gbnf.written(rules | givens.rules())


def _other_than(texts: list[str]) -> str:
    """The rest of a quoted text that is none of these."""
    heads = sorted({text[0] for text in texts if text} - set('"\\\n'))
    options = [f"{quoted(head)} {_other_than([text[1:] for text in texts if text[:1] == head])}" for head in heads]
    others = "".join(f"\\U{ord(head):08x}" for head in heads)
    return either(*options, rf'[^"\\\n{others}] rest', r'"\""' * ("" not in texts))
