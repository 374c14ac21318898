"""Translate between a program and the steps of a plan, so that the steps mean what Python would make of it.

A plain call is a tool step: one whose arguments are literals, inputs, or results that no code has touched. The
statements between such calls become code steps, which share one sandbox. A step that may write, wait or end the
program comes after all before it and holds up all after it. Any other waits only for what it uses.
"""

import ast
import graphlib
import itertools
import json
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wayline.state.errors import PlanError
from wayline.state.literals import parse_module
from wayline.state.programs.text import (
    AGAIN,
    VERB_EFFECTS,
    Names,
    Program,
    ToolOutline,
    bound_names,
    comments_for,
    is_for_editors,
    loaded_names,
    named_arguments,
    python_name,
    walk,
)
from wayline.state.references import STEP_ID, TASK, Reference, escaped, is_raised, pieces, references

Data = dict[str, Any]
PlainCall = tuple[str | None, ToolOutline, Data]
"""The variable that gets the result, the tool and its arguments."""
_RUN_LATER = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ClassDef)


class _NotPlain(Exception):
    pass


def plan_data(
    program: Program, tools: Mapping[str, ToolOutline] | None, values: Mapping[str, Any] | None = None
) -> Data:
    """Return what a plan file would hold. With `values` from before a setback, the whole program is one code step."""
    splitter = _Splitter(program, Names(program.body, [TASK, *program.inputs, *(values or ())], tools))
    if values is None:
        splitter.split()
    else:
        splitter.add_code(range(len(program.body)))
        used = loaded_names(program.body)
        splitter.steps[0]["args"] |= {name: escaped(values[name], splitter.ids) for name in values if name in used}
    own = {"program": program.source, "inputs": program.inputs, "defaults": program.defaults, **program.heading()}
    return {"steps": splitter.steps, "answer": splitter.answer, **own}


class _Splitter:
    def __init__(self, program: Program, names: Names) -> None:
        self.body, self.names = program.body, names
        self.steps: list[Data] = []
        self.answer: str | None = None
        self.ids = {TASK, *program.inputs}
        self._references = {name: f"#{name}" for name in program.inputs}
        """The variables that a reference can stand for, since no code has got hold of them."""
        self._used_later: set[str] = set()
        self._code_keeps_order = False
        self._last_code: list[str] = []
        self._barrier: list[str] = []
        self._since_barrier: list[str] = []

    def split(self) -> None:
        waiting: list[int] = []
        touched: set[str] = set()
        for index, statement in enumerate(self.body):
            if is_for_editors(statement):
                continue
            usable = {name: reference for name, reference in self._references.items() if name not in touched}
            is_last = index == len(self.body) - 1
            if is_last and not waiting and (answer := self._plain_answer(statement, usable)):
                self.answer = answer
            elif calls := self._plain_calls(statement, usable, is_last):
                self.add_code(waiting)
                waiting, touched = [], set()
                self._add_calls(calls, statement.lineno)
            else:
                waiting.append(index)
                touched |= self._touched([statement])
        self.add_code(waiting)
        self.answer = self.answer or self._references.get("answer")

    def _touched(self, statements: list[ast.stmt]) -> set[str]:
        """Return the variables that these could read or change, also through a function that was defined earlier."""
        return loaded_names(statements) | bound_names(statements) | self._used_later

    def _plain_answer(self, statement: ast.stmt, usable: dict[str, str]) -> str | None:
        match statement:
            case (
                ast.Return(value=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id="answer")], value=ast.Name(id=name))
            ):
                return usable.get(name)
        return None

    def _plain_calls(self, statement: ast.stmt, usable: dict[str, str], is_last: bool) -> list[PlainCall]:
        pairs: list[tuple[str | None, ast.expr]] = []
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                pairs = [(name, value)]
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.Call() as value):
                pairs = [(name, value)]
            case ast.Return(value=ast.Call() as value) if is_last:
                pairs = [("answer", value)]
            case ast.Expr(value=ast.Call() as call) if self.names.effect(call.func) == "groups" and not call.keywords:
                pairs = [(None, arg) for arg in call.args]
            case ast.Expr(value=value):
                pairs = [(None, value)]
            case ast.Assign(targets=[ast.Tuple(elts=targets) | ast.List(elts=targets)], value=ast.Call() as call):
                variables = [target.id for target in targets if isinstance(target, ast.Name)]
                is_parallel = self.names.effect(call.func) == "groups" and not call.keywords
                if is_parallel and len(variables) == len(targets) == len(call.args) > 1:
                    pairs = list(zip(variables, call.args, strict=True))
        try:
            return [(variable, *self._call(value, usable)) for variable, value in pairs]
        except (_NotPlain, TypeError):
            return []

    def _call(self, call: ast.expr, usable: dict[str, str]) -> tuple[ToolOutline, Data]:
        if not isinstance(call, ast.Call) or (tool := self.names.tool(call.func)) is None:
            raise _NotPlain
        if any(
            each.arg is None or (each.arg == AGAIN and AGAIN not in (tool.parameters or ())) for each in call.keywords
        ):
            raise _NotPlain
        named = {str(each.arg): _value(each.value, usable) for each in call.keywords}
        return tool, named_arguments(tool, [_value(arg, usable) for arg in call.args], named)

    def _add_calls(self, calls: list[PlainCall], line: int) -> None:
        steps: list[Data] = [
            {"id": self._new_id(variable), "tool": tool.name, "args": args, "sets": variable, "line": line}
            for variable, tool, args in calls
        ]
        self._add(steps, is_barrier=any(not tool.read_only for _, tool, _ in calls))
        self._references |= {step["sets"]: f"#{step['id']}" for step in steps if step["sets"]}

    def add_code(self, indexes: Sequence[int]) -> None:
        if not indexes:
            return
        code = self.body[indexes[0] : indexes[-1] + 1]
        self._used_later |= loaded_names(node for node in walk(code) if isinstance(node, _RUN_LATER))
        touched = self._touched(code)
        args = {name: self._references.pop(name) for name in list(self._references) if name in touched}
        step: Data = {
            "id": self._new_id(None),
            "code": "\n".join(map(ast.unparse, code)),
            "args": args,
            "line": code[0].lineno,
            "statements": [indexes[0], indexes[-1] + 1],
            "after": self._last_code,
        }
        self._code_keeps_order |= self.names.keeps_order(code)  # it may have defined a function
        so_far = self.body[: indexes[-1] + 1]
        has_exit = any(isinstance(node, ast.Return | ast.Raise | ast.Assert) for node in walk(so_far))
        may_end = has_exit or "ends" in self.names.effects_in(so_far)
        self._add([step], is_barrier=self._code_keeps_order or may_end)
        self._last_code = [step["id"]]

    def _add(self, steps: list[Data], *, is_barrier: bool) -> None:
        waits_for = [*self._barrier, *self._since_barrier] if is_barrier else self._barrier
        for step in steps:
            step["after"] = list(dict.fromkeys([*waits_for, *step.get("after", [])]))
        self.steps += steps
        ids = [step["id"] for step in steps]
        if is_barrier:
            self._barrier, self._since_barrier = ids, []
        else:
            self._since_barrier += ids

    def _new_id(self, variable: str | None) -> str:
        """Return the variable's name if that is free."""
        own = [variable] if variable and re.fullmatch(STEP_ID, variable) and variable != "_" else []
        numbered = (f"E{number}" for number in itertools.count(len(self.ids)))
        id = next(id for id in itertools.chain(own, numbered) if id not in self.ids)
        self.ids.add(id)
        return id


def _value(node: ast.expr, usable: dict[str, str]) -> Any:
    """Return an argument as a step holds it."""
    match node:
        case ast.Constant(value=str(text)) if "#" not in text:
            return text
        case ast.Constant(value=None | bool() | float() as value):
            return value
        case ast.Constant(value=int(number)) if number < 2**63:
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))) if number < 2**63:
            return -number
        case ast.List(elts=items):
            return [_value(item, usable) for item in items]
        case ast.Dict(keys=keys, values=values) if all(
            isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys
        ):
            return {_value(key, {}): _value(value, usable) for key, value in zip(keys, values, strict=True) if key}
    return _reference(node, usable)


def _reference(node: ast.expr, usable: dict[str, str]) -> str:
    match node:
        case ast.Name(id=name) if name in usable:
            return usable[name]
        case ast.Subscript(value=value, slice=ast.Constant(value=str(key))) if re.fullmatch(
            r"[^\W\d][\w -]{0,100}", key, re.A
        ):
            return f"{_reference(value, usable)}[{json.dumps(key)}]"
    raise _NotPlain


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
    function: Any = parse_module(f"def {name}({parameters}): pass").body[0]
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
