"""The pieces of GBNF, llama.cpp's grammar language, that programs and turns share."""

import json
import re
from collections.abc import Callable, Iterable

from wayline.engine.tools.tool import Tool
from wayline.models.grammar import words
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
    """A whole grammar: these rules, except the empty ones, and the common ones."""
    return "\n".join(f"{name} ::= {rule}" for name, rule in rules.items() if rule) + _COMMON


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal(value: object) -> str:
    """As a program writes it."""
    return quoted(value) if isinstance(value, str) else repr(value)


def either(*rules: str) -> str:
    """Empty rules are left out."""
    return f"({' | '.join(dict.fromkeys(filter(None, rules)))})"


def any_of(texts: Iterable[str]) -> str:
    """Empty if there are no texts."""
    rules = [quoted(text) for text in texts]
    return either(*rules) if rules else ""


def in_quotes(texts: list[str]) -> str:
    """Empty if there are no texts."""
    return f'"\\"" {any_of(texts)} "\\""' if texts else ""


def arithmetic(term: str) -> str:
    """A factor may be any number, as 12 is for months. What is added must come from the task or from a step."""
    return f'(factor " * ")? {term} (operator {term} | " " [*/] " " factor){{0,7}}'


def figures(task: str, seen: str = "") -> str:
    """The numbers that stand in the task or have been seen, if any do. A task that spells one out may need any."""
    found = [str(number) for _, _, number in numbers(f"{task[-1500:]} {seen[-4000:]}")]
    return "number" if words.SPELLED.search(task) else any_of(found)


def phrases(task: str) -> list[str]:
    """Runs of up to six of the task's words, in the singular too. Each Chinese character counts as a word."""
    task = task[-1500:]
    spans = [match.span() for match in re.finditer(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", task)]
    runs = [task[start:end] for n, (start, _) in enumerate(spans) for _, end in spans[n : n + 6]]
    forms = (form for run in runs for form in (run, *words.singulars(run)))
    return [form for form in dict.fromkeys(forms) if form and not re.search(r'["\\\n]', form)] or ["it"]


def call(tool: Tool, text: Callable[[str], str], reference: str = "", number: str = "number") -> str:
    """`text` gives the rule for a string parameter. Any other parameter may also be a `reference`."""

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
