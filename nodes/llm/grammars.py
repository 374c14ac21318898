"""What a small model on llama.cpp may write, in GBNF.

Calls take half the tokens of JSON, and a grammar can say what a JSON schema cannot: that a step refers only to earlier
ones, and that what is given comes from the task. Naming what is given first keeps the model off the tools that it has
no arguments for.
"""

import functools
import json
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from wayline.nodes.tools.tool import Tool, Toolbox
from wayline.state.wording import numbers

MOST_STEPS = 12
_TYPED_STEPS = 4
"""The grammar knows the types of this many first results. Each one more quadruples its size."""
_CALCULATOR = re.compile(r"calc|calculat(e|or)|compute|math|arithmetic|evaluate", re.I)
_PROSE = re.compile(
    r"^q$|query|keyword|question|prompt|task|sql|code|command|text|message|body|content|subject|note|reason|summary"
    r"|descri|comment|path|file|url|date|time"
)
"""Parameters whose values a model composes, and does not copy from the task."""
_SPELLED = re.compile(
    r"\b(one|two|three|four|five|six|seven|eight|nine|ten|dozen|hundred|thousand)\b|[一二两三四五六七八九十百千]", re.I
)
_COMMON = r"""
text ::= "\"" [^ "\\\n#)(,] rest
rest ::= ([^"\\\n] | "\\" ["\\n]){0,400} "\""
number ::= "-"? [0-9]{1,15} ("." [0-9]{1,9})?
operator ::= " " ([-+*/] | "**") " "
data ::= text | number | "True" | "False" | "[" (data (", " data)*)? "]" | "{" (pair (", " pair)*)? "}"
pair ::= text ": " data
name ::= [A-Za-z_] [A-Za-z0-9_]{0,40}
sought ::= "E" [0-9]{1,2} ("." name)? (", " sought)?
words ::= [^\n]{3,200}
"""


def can_write(tools: Toolbox) -> bool:
    return bool(tools) and all(
        name.isidentifier() and not keyword.iskeyword(name) for tool in tools.values() for name in tool.parameters
    )


def listing(tools: Toolbox) -> str:
    """Without the types, which the grammar holds. A calculator is first, or every plan would end with it."""

    def line(tool: Tool) -> str:
        notes = [
            f" {name}: {about}"
            for name, p in tool.parameters.items()
            if isinstance(p, dict) and (about := p.get("description") or p.get("enum"))
        ]
        fields = f" Gives {', '.join(known)}." if (known := tool.returns.get("properties")) else ""
        return f"- {tool.name}({', '.join(tool.parameters)}): {tool.description}{';'.join(notes)}{fields}"

    return "\n".join(["Tools:", *map(line, sorted(tools.values(), key=_computes, reverse=True))])


def for_turn(tools: Toolbox, task: str, seen: str | None = None, spent: Sequence[tuple[str, Any]] = ()) -> str:
    """One turn of ReAct, in the text protocol. `seen` is what tools have given, and None before the first call.

    `spent` are calls that can bring nothing new. Those with one short text as their argument cannot be written again.
    """
    figures = _figures(task, f"{task[-1500:]} {(seen or '')[-4000:]}")
    calls = {}
    for tool in tools.values():
        used = [list(args.values()) for name, args in spent if name == tool.name]
        texts = [each[0] for each in used if len(each) == 1 and isinstance(each[0], str) and len(each[0]) < 80]
        if figures or seen or not _computes(tool):
            calls[tool.name] = _call(tool, "", False, f'"\\"" {_other_than(["", *texts])}' if texts else "text")

    def then(names: Iterable[str]) -> str:
        actions = [f'"Action: " {calls[name]}' for name in names if name in calls]
        return f'words "\\n" ({" | ".join([*actions, "answer"])})'

    openings = [f'{given} ". " {then(names)}' for given, names, _ in _openings(tools, task)]
    openings.append(f'"nothing. " {then(calls)}')
    first = f'"Given " ({" | ".join(openings)})'
    rules = {
        "root": f'"Thought: " {first if seen is None else then(calls)}',
        "answer": '"Final Answer: " .+',
        "sum": f'"\\"" {_arithmetic("term")} "\\""',
        "term": f'figure | "(" {_arithmetic("figure")} ")"',
        "figure": figures or "number",
    }
    return _written(rules | _given(tools, task))


def _other_than(texts: list[str]) -> str:
    """The rest of a quoted text that is none of these."""
    heads = sorted({text[0] for text in texts if text} - set('"\\\n'))
    options = [f"{_quoted(head)} {_other_than([text[1:] for text in texts if text[:1] == head])}" for head in heads]
    others = "".join(f"\\U{ord(head):08x}" for head in heads)
    options += [rf'[^"\\\n{others}] rest', *[r'"\""'] * ("" not in texts)]
    return f"({' | '.join(options)})"


def for_plan(tools: Toolbox, kinds: tuple[str, ...], task: str) -> str:
    """A plan, as `plan_lines` reads it."""
    about = " ".join(tool.description for tool in tools.values())
    offered = "".join(f" | {_quoted(value)}" for value in re.findall(r"""['"`]([\w -]{1,40})['"`]""", about))
    rules = {
        **_given(tools, task),
        "named": f'phrase | "\\"" ([A-Z]{{2,5}}{offered} | {_any_of(_phrases(task.lower()))}) "\\""',
        "field": f'"." {_fields(tools)} ("." name)? | "[" [0-9] "]" ("." name)?',
    }

    @functools.cache
    def step(number: int, results: str) -> str:
        """The rule for step `number` and those after it. `results` has a letter for what each earlier step gives."""
        key, gives = f"{number}-{results}", dict(enumerate(results or "u" * (number - 1), 1))
        refs = {n: f'"E{n}"' + {"o": " field?", "u": " field?"}.get(kind, "") for n, kind in gives.items()}
        figures = [ref.removesuffix("?" * (gives[n] == "o")) for n, ref in refs.items() if gives[n] != "t"]
        rules[f"ref{key}"] = " | ".join(refs.values())
        rules[f"wordy{key}"] = " | ".join([*(ref for n, ref in refs.items() if gives[n] != "n"), "named"])
        rules[f"figure{key}"] = " | ".join([*figures, "stated"])
        rules[f"term{key}"] = f'figure{key} | "(" {_arithmetic(f"figure{key}")} ")"'
        rules[f"sum{key}"] = _arithmetic(f"term{key}")

        def then(result: str, may_end: bool = True) -> str:
            known = results + result if number <= _TYPED_STEPS else ""
            ways = ['"Answer: " sought'] * may_end + ([step(number + 1, known)] if number < MOST_STEPS else [])
            return f'"\\n" ({" | ".join(ways)})'

        def call(tool: Tool, number_waits: bool = False) -> str:
            """After one figure is looked up, a number of the task that nothing has taken calls for arithmetic."""
            gives = _gives(tool, tools)
            goes_on = number_waits and gives in "ns" and len(tool.parameters) == 1 and not _computes(tool)
            return f"{_call(tool, key, number > 1, 'named')} {then(gives, may_end=not goes_on)}"

        calls = {name: call(tool) for name, tool in tools.items()}
        if number == 1:
            counts = any(numbers(task)) and any(map(_computes, tools.values()))
            openings = [
                f'{given} "\\nE1 = " ({" | ".join(call(tools[name], counts and not numeric) for name in names)})'
                for given, names, numeric in _openings(tools, task)
            ]
            openings.append(f'"nothing\\n" ("E1 = " ({" | ".join(calls.values())}) | "Answer: no tool is needed")')
            rules["root"] = f'"Given: " ({" | ".join(openings)})'
            return "root"
        options = list(calls.values())
        options += [f'"{kind}: " words {then("u")}' for kind in ("llm", "agent") if kind in kinds]
        rules[f"step{key}"] = f'"E{number} = " ({" | ".join(options)})'
        return f"step{key}"

    rules["stated"] = _figures(task, task[-1500:]) or '"0"'
    step(1, "")
    return _written(rules)


def _written(rules: dict[str, str]) -> str:
    return "\n".join(f"{name} ::= {rule}" for name, rule in rules.items() if rule) + _COMMON


def _arithmetic(term: str) -> str:
    """A factor may be any number, as 12 is for months. What is added must come from the task or from a step."""
    return f'(number " * ")? {term} (operator {term} | " " ([*/] | "**") " " number){{0,7}}'


def _figures(task: str, text: str) -> str:
    """The numbers that stand in a text, if any do. A task that spells one out may need any."""
    found = [*(str(number) for _, _, number in numbers(text)), *["1"] * ("%" in task)]
    return "number" if _SPELLED.search(task) else _any_of(found) if found else ""


def _givable(tools: Toolbox) -> list[str]:
    names = (name for tool in tools.values() if not _computes(tool) for name in tool.parameters)
    return list(dict.fromkeys(names)) or ["number"]


def _openings(tools: Toolbox, task: str) -> Iterator[tuple[str, list[str], bool]]:
    """What may be given, the tools that may then come first, and whether it starts with a number.

    Those tools take the first thing given, or need nothing. A calculator comes first only after a number.
    """
    counts = [f'"{phrase}"' for phrase in _phrases(task) if phrase[0].isdigit()]
    for name in _givable(tools):
        takers = [tool.name for tool in tools.values() if name in tool.parameters or not tool.schema.get("required")]
        calculators = [tool.name for tool in tools.values() if _computes(tool)]
        yield f'{_quoted(f"{name} ")} phrase (", " given){{0,7}}', takers or calculators, False
        if counts:
            yield f'{_quoted(f"{name} ")} {_any_of(counts)} (", " given){{0,7}}', [*takers, *calculators], True


def _given(tools: Toolbox, task: str) -> dict[str, str]:
    """The rules for a parameter's name with words from the task."""
    names = _any_of([f"{name} " for name in _givable(tools)])
    return {"given": f"{names} phrase", "phrase": f'"\\"" {_any_of(_phrases(task))} "\\""'}


def _call(tool: Tool, key: str, may_refer: bool, text: str) -> str:
    """`text` is the rule for a text that names something. Prose is always free."""

    def value(name: str) -> str:
        schema = given if isinstance(given := tool.parameters.get(name), dict) else {}
        ref = f" | ref{key}" * may_refer
        if "enum" in schema:
            return f"({_any_of([json.dumps(option, ensure_ascii=False) for option in schema['enum']])}{ref})"
        if schema.get("type") == "string" and may_refer and len(tool.parameters) > 1 and not _PROSE.search(name):
            return f"wordy{key}"  # or a number that is meant for another parameter lands here too
        if schema.get("type") == "string":
            return f"sum{key}" if _computes(tool) else f"({'text' if _PROSE.search(name) else text}{ref})"
        if schema.get("type") in ("number", "integer"):
            return f"(number{ref})"
        return f'(data{ref} | "[" (data{ref}) (", " (data{ref}))* "]")'

    required = tool.schema.get("required", [])
    needed = ' ", " '.join(f"{_quoted(f'{name}=')} {value(name)}" for name in required)
    optional = [f"{_quoted(f'{name}=')} {value(name)}" for name in tool.parameters if name not in required]
    others = " ".join(f'(", " {each})?' for each in optional)
    if optional and not needed:
        others = f"(({' | '.join(optional)}) {others})?"
    return f'{_quoted(f"{tool.name}(")} {needed} {others} ")"'


def _computes(tool: Tool) -> bool:
    """A calculator, whose one argument is written as bare arithmetic."""
    names = list(tool.parameters)
    return len(names) == 1 and (names[0] in ("expression", "expr") or bool(_CALCULATOR.fullmatch(tool.name)))


def searches(tool: Tool) -> bool:
    return (
        bool({"query", "q", "keywords"} & tool.parameters.keys())
        and "sql" not in f"{tool.name} {tool.description}".lower()
    )


def _gives(tool: Tool, tools: Toolbox) -> str:
    """`n` for a number, `t` for text, `s` for either, `o` for what has fields, and `u` if the tool does not say."""
    kind = tool.returns.get("type")
    if kind in ("number", "integer", "boolean") or _computes(tool):
        return "n"
    if kind == "string" and "json" not in tool.description.lower():
        is_typed = any(
            other.returns.get("type") not in ("string", None) for other in tools.values() if not _computes(other)
        )
        return "t" if is_typed else "s"  # where every tool returns text, some of it is numbers
    return "o" if kind in ("object", "array") else "u"


def _fields(tools: Toolbox) -> str:
    declared = [tool.returns.get("properties") for tool in tools.values() if _gives(tool, tools) in "ou"]
    return _any_of([name for fields in declared for name in fields or ()]) if declared and all(declared) else "name"


def _phrases(task: str) -> list[str]:
    """Runs of up to six of the task's words, in the singular too. Each Chinese character counts as a word."""
    task = task[-1500:]
    spans = [match.span() for match in re.finditer(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", task)]
    runs = [task[start:end] for n, (start, _) in enumerate(spans) for _, end in spans[n : n + 6]]
    forms = (form for run in runs for form in (run, run.removesuffix("s"), run.removesuffix("es")))
    return [form for form in forms if form and not re.search(r'["\\\n]', form)] or ["it"]


def _any_of(texts: list[str]) -> str:
    return f"({' | '.join(map(_quoted, dict.fromkeys(texts)))})"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
