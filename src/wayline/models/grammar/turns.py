"""The grammar of one ReAct turn, in the text protocol."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from wayline.engine.tools.tool import Tool, Toolbox
from wayline.models.grammar import gbnf, traits
from wayline.models.grammar.gbnf import Givens, arithmetic, either, quoted, respelled, turned_down
from wayline.models.grammar.traits import computes, is_prose, kind_of
from wayline.state.trace import Observation
from wayline.state.values import as_text, digest
from wayline.state.wording import as_number


def turn_grammar(tools: Toolbox, task: str, calls: Sequence[Observation] = (), *, opens: bool = True) -> str:
    """Return the grammar of a turn. One that `opens` says what is given.

    Once a tool has turned a name down, names must come from the task or from results.
    """
    seen = " ".join(as_text(call.value) for call in calls if call.status == "done")
    givens, figures = Givens(tools, task, calls), gbnf.figures(task, seen)
    names = [*givens.phrases, *gbnf.phrases(seen), *(name for c in calls for name in respelled(c, tools).values())]
    is_lost = bool(calls) and calls[-1].tool in givens.misused and bool(turned_down(calls[-1], tools))
    not_next = calls[-1].tool if is_lost and not respelled(calls[-1], tools) else ""

    def text(tool: Tool, parameter: str) -> str:
        if computes(tool):
            return "sum"
        if givens.refused and not is_prose(tool, parameter):
            return f'"\\"" {gbnf.any_of(givens.of_kind(kind_of(tool, parameter), names) or ["it"])} "\\""'
        return f'"\\"" {_other_than(["", *spent])}' if (spent := _spent(tool, calls)) else "text"

    def then(fitting: Iterable[Tool]) -> str:
        able = [tool for tool in fitting if tool.name != not_next and (figures or seen or not computes(tool))]
        answer = "" if able and _needs_a_sum(tools, task, calls) else "answer"
        actions = (f'"Action: " {gbnf.call(tool, partial(text, tool))}' for tool in able)
        return f'words "\\n" {either(*actions, answer)}'

    openings = [f'{each.rule} ". " {then(each.tools)}' for each in givens.first_lines()]
    first = '"Given: " ' + either(*openings, f'"nothing. " {then(tools.values())}')
    rules = {
        "root": f'"Thought: " {first if opens else then(tools.values())}',
        "answer": '"Final Answer: " .+',
        "sum": f'"\\"" {arithmetic("term")} "\\""',
        "term": f'figure | "(" {arithmetic("figure")} ")"',
        "figure": figures or "number",
    }
    return gbnf.written(rules | givens.rules())


def hidden(calls: Sequence[Observation], tools: Toolbox) -> set[str]:
    """Return the ids of the first two calls with a name that was turned down, as long as there are no more.

    Shown such an error, a small model goes on with any name that the error lists. So it takes the turn again.
    """
    ids = {call.id for call in calls if turned_down(call, tools)}
    return ids if len(ids) <= 2 else set()


def _needs_a_sum(tools: Toolbox, task: str, calls: Sequence[Observation]) -> bool:
    """Return whether the task asks to combine figures, two were looked up, and no calculator has been tried."""
    unused = any(map(computes, tools.values())) and not any(computes(tools[c.tool]) for c in calls if c.tool in tools)
    figures = [call for call in calls if call.status == "done" and as_number(call.value) is not None]
    return unused and len(figures) > 1 and bool(traits.COMBINES.search(task))


def _spent(tool: Tool, calls: Sequence[Observation]) -> list[str]:
    """Return the short texts that have failed as a tool's one argument, or have given the same result twice."""
    own = [call for call in calls if call.tool == tool.name and len(call.args) == 1]
    counts = Counter(digest(call.args, call.value) for call in own)
    used = [
        value for c in own if c.status != "done" or counts[digest(c.args, c.value)] > 1 for value in c.args.values()
    ]
    return [value for value in used if isinstance(value, str) and len(value) < 80]


def _other_than(texts: list[str]) -> str:
    """Return the rule for the rest of a quoted text that is none of these."""
    heads = sorted({text[0] for text in texts if text} - set('"\\\n'))
    options = [f"{quoted(head)} {_other_than([text[1:] for text in texts if text[:1] == head])}" for head in heads]
    others = "".join(f"\\U{ord(head):08x}" for head in heads)
    return either(*options, rf'[^"\\\n{others}] rest', r'"\""' if "" not in texts else "")
