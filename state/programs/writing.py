"""Write a plan of steps as a program."""

import ast
import graphlib
import json
import keyword
from collections.abc import Iterator
from typing import Any

from wayline.state.errors import PlanError
from wayline.state.programs.text import AGAIN, VERB_EFFECTS, comments_for, python_name
from wayline.state.references import TASK, Reference, is_raised, pieces, references

ANNOTATIONS = {"text": "str", "number": "float", "any": ""}
_AS_TEXT = """\
import json

def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
"""


def as_program(plan: dict[str, Any], needs: dict[str, list[str]]) -> str:
    """Write a plan, given as its fields, as a program. Steps that could start together go inside `parallel`."""
    steps = {step["id"]: step for step in plan["steps"]}
    called = {python_name(step["tool"] or step["agent"] or "").partition(".")[0] for step in steps.values()}
    taken = {*called, *VERB_EFFECTS, "answer", "as_text", "json"}
    variables = {name: f"{name}_" if name in taken or keyword.iskeyword(name) else name for name in steps}
    data = {id for id, step in steps.items() if step["tool"]}
    data |= {name for name, kind in plan["inputs"].items() if kind == "any"}
    writer = _Writer({**{name: name for name in (TASK, *plan["inputs"])}, **variables}, data)
    lines = []
    for wave in _waves(needs):
        targets, calls = ", ".join(variables[id] for id in wave), [writer.call(steps[id]) for id in wave]
        if len(wave) == 1:
            lines.append(f"{targets} = {calls[0]}")
        else:
            lines += [f"{targets} = parallel(", *(f"    {call}," for call in calls), ")"]
    is_function = plan["inputs"] or plan["name"]
    if plan["answer"] is not None:
        lines.append(f"{'return' if is_function else 'answer ='} {writer.value(plan['answer'])}")
    if plan["description"]:
        docstring = ast.unparse(ast.Module([ast.Expr(ast.Constant(plan["description"]))], []))
        lines = [*docstring.split("\n"), *(lines or ["pass"])]
    if is_function:
        name = function_name(plan["name"] or "plan")
        parameters = parameter_list({key: ANNOTATIONS[kind] for key, kind in plan["inputs"].items()}, plan["defaults"])
        lines = [f"def {name}({parameters}):", *(f"    {line}".rstrip() for line in lines or ["pass"])]
    marked = [step["tool"] or step["agent"] for step in steps.values() if step["approve"]]
    comments = comments_for({**plan, "approve": dict.fromkeys(filter(None, [*plan["approve"], *marked]))})
    return "\n".join([*comments, *([_AS_TEXT] if writer.uses_as_text else []), *(lines or ["pass"]), ""])


def function_name(name: str) -> str:
    return python_name(name.replace(".", "_"))


def function_def(name: str, parameters: str, body: list[ast.stmt]) -> str:
    """Write statements as the body of a function."""
    function: Any = ast.parse(f"def {name}({parameters}): pass").body[0]
    function.body = body or function.body
    return ast.unparse(ast.fix_missing_locations(function))


def _waves(needs: dict[str, list[str]]) -> Iterator[list[str]]:
    order, place = graphlib.TopologicalSorter(needs), {id: number for number, id in enumerate(needs)}
    order.prepare()
    while wave := sorted(order.get_ready(), key=place.__getitem__):
        yield wave
        order.done(*wave)


def parameter_list(types: dict[str, str], defaults: dict[str, Any]) -> str:
    """Return what stands between a `def`'s parentheses, with defaults last. An empty type is left out."""
    return ", ".join(
        name + (f": {types[name]}" if types[name] else "") + (f" = {defaults[name]!r}" if name in defaults else "")
        for name in sorted(types, key=lambda name: name in defaults)
    )


class _Writer:
    def __init__(self, variables: dict[str, str], data: set[str]) -> None:
        """Take the variable for each id, and the ids of `data`, whose values go into a text as JSON, not as a repr."""
        self.variables, self.data, self.uses_as_text = variables, data, False

    def call(self, step: dict[str, Any]) -> str:
        if step["tool"]:
            args = [f"{python_name(name)}={self.value(value)}" for name, value in step["args"].items()]
            return f"{python_name(step['tool'])}({', '.join([*args, *_again(step)])})"
        if step["expand"] and not step["agent"]:
            raise PlanError(
                f"Step {step['id']} cannot be written as Python. It has expand=True, and a program has no way to "
                "give a goal a plan of its own. Keep the plan as YAML or JSON."
            )
        text = step["prompt"] or step["goal"]
        unnamed = [id for id in step["after"] if id not in set(references(text, self.variables))]
        if unnamed:  # a step sees the results of those that it waits for
            text += "\n\nResults:" + "".join(f"\n#{id}" for id in unnamed)
        callee = python_name(step["agent"]) if step["agent"] else "llm" if step["prompt"] else "react"
        return f"{callee}({self.value(text)})"

    def value(self, value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{_quoted(key)}: {self.value(item)}' for key, item in value.items())}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        return self._text(pieces(value, self.variables)) if isinstance(value, str) else repr(value)

    def _text(self, parts: list[str | Reference]) -> str:
        if all(isinstance(part, str) for part in parts):
            return _quoted("".join(map(str, parts)))
        if len(parts) == 1 and isinstance(parts[0], Reference):
            return self._reference(parts[0], quote='"')
        written = []
        for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
            if isinstance(part, str):
                written.append(_quoted(part)[1:-1].replace("{", "{{").replace("}", "}}"))
            else:
                field = "{" + self._in_text(part) + "}"
                written.append(f"({field})" if is_raised(str(before), str(after)) else field)
        return f'f"{"".join(written)}"'

    def _in_text(self, reference: Reference) -> str:
        if reference.id not in self.data:
            return self._reference(reference)
        self.uses_as_text = True
        return f"as_text({self._reference(reference)})"

    def _reference(self, reference: Reference, quote: str = "'") -> str:
        text, each = self.variables.get(reference.id, reference.id), ""
        for key in reference.keys:
            if key is None:
                text, each = "item", f"{each} for item in {text}"
            else:
                text += f"[{key}]" if isinstance(key, int) else f"[{quote}{key}{quote}]"
        return f"[{text}{each}]" if each else text


def _again(step: dict[str, Any]) -> list[str]:
    """Return the argument that marks a tool step's call as meant once more, if it is."""
    if step["again"] and AGAIN in step["args"]:
        raise PlanError(
            f"Step {step['id']} cannot be written as Python. It has again=True, and in a program that would go to "
            f"the parameter of {step['tool']} with the same name. Keep the plan as YAML or JSON."
        )
    return [f"{AGAIN}=True"] if step["again"] else []


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
