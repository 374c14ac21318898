"""Turn programs that differ only in their values into one function with inputs. Nothing here runs a program."""

import ast
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wayline.engine.plans.generalizing import naming
from wayline.engine.plans.generalizing.inputs import (
    add_shared_inputs,
    filling_for,
    find_sources,
    shared_text,
    template,
)
from wayline.engine.plans.generalizing.literals import Hole, Outline, Role, Roles, fixed_words
from wayline.engine.plans.generalizing.tasks import (
    DATE,
    Filled,
    Input,
    Parts,
    Tasks,
    annotation,
    format_nodes,
    text_node,
    varies,
)
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.programs.text import (
    bound_names,
    comments_for,
    dotted,
    loaded_names,
    names_bound_by,
    python_name,
    walk,
)
from wayline.state.programs.writing import function_def
from wayline.state.values import free_name
from wayline.state.wording import as_number

Tools = Mapping[str, Mapping[str, Any]]
Fillings = dict[ast.AST, Parts | Input]


@dataclass(frozen=True)
class Example:
    """A task, and the program that did it."""

    task: str
    program: str


class Generalized(NamedTuple):
    plan: Plan
    inputs: list[dict[str, Any]]
    """For each example, the inputs with which the plan is that example's program."""


@dataclass(frozen=True)
class _Literal:
    node: ast.expr
    values: list[Any]
    role: Role

    @property
    def is_text(self) -> bool:
        return annotation(self.values) == "str"


def generalized(
    examples: Sequence[Example], tools: Tools, *, only_varied: bool = False, caveat: str = ""
) -> Generalized:
    """Write one function that does what each example's program did, with the tasks' values as its inputs.

    `tools` is as in `Finished.tools`. With `only_varied`, a value that was the same in all examples stays fixed.
    A `caveat` goes into the notes, and into the description that the choosing model reads.

    Raises:
        AuthorError: If the programs differ in shape, or in a value that the tasks do not account for.
    """
    outlines = _outlines(examples, tools)
    module, tasks = outlines[0].module, Tasks([example.task for example in examples])
    roles = Roles(module, tools)
    literals = [
        _Literal(holes[0].node, [hole.value for hole in holes], roles.of(holes[0]))
        for column in zip(*(outline.holes for outline in outlines), strict=True)
        for holes in _itemized(column)
    ]
    fillings = _fill_varied(tasks, literals)
    has_answer = _fill_prose(tasks, literals, fillings)
    _fill_shared(tasks, literals, fillings, set(fixed_words(outlines[0])), only_varied=only_varied)
    if not has_answer:
        _WithoutAnswer(module).visit(module)
        tasks.notes.append("The runs' answers follow no template, so the solver answers.")

    task, called = tasks.texts[0], _called(module, tools)
    inputs = sorted(tasks.inputs, key=lambda input: min(input.places, default=(len(task), 0)))
    naming.settle_places(inputs, task)
    taken = _name_inputs(module, inputs, fillings, tools)
    name = naming.plan_name(naming.fixed_texts(inputs, task), called, taken)
    notes = list(dict.fromkeys(filter(None, [*tasks.notes, caveat])))
    heading = {
        "task": naming.wording(inputs, task),
        "approve": dict.fromkeys(tool for outline in outlines for tool in outline.program.directives()["approve"]),
        "tools": {tool: tools[tool]["version"] for tool in called if tools[tool].get("version")},
        "check_answer": True,
    }
    function = function_text(module, fillings, name, inputs, naming.description(inputs, task, caveat))
    text = "\n".join([*comments_for({**heading, "notes": notes}), function])
    return Generalized(
        Plan.from_python(text).model_copy(update={"notes": notes}),
        [{input.name: input.values[run] for input in inputs} for run in range(len(examples))],
    )


def _outlines(examples: Sequence[Example], tools: Tools) -> list[Outline]:
    try:
        outlines = [Outline(example.program) for example in examples]
    except PlanError as error:
        raise AuthorError(f"An example's program cannot be read. {error}") from None
    if len({(outline.shape, *_called(outline.module, tools)) for outline in outlines}) > 1:
        raise AuthorError("The programs differ in more than their values. Freeze each kind of task apart.")
    if outlines[0].program.inputs.keys() - outlines[0].program.defaults:
        raise AuthorError("The program already takes inputs. Use it as it is.")
    return outlines


def _called(module: ast.Module, tools: Tools) -> list[str]:
    names = {dotted(node) for node in ast.walk(module) if isinstance(node, ast.Name | ast.Attribute)}
    callees = {dotted(node.func) for node in ast.walk(module) if isinstance(node, ast.Call)}
    used = callees | (names - bound_names([module]))
    return [tool for tool in tools if python_name(tool) in used]


def _itemized(holes: Sequence[Hole]) -> Iterator[Sequence[Hole]]:
    """Yield the runs' holes of one place, or if they are lists of one length, their items side by side."""
    if isinstance(holes[0].value, list) and len({len(hole.value) for hole in holes}) == 1:
        yield from zip(*(hole.items() for hole in holes), strict=True)
    else:
        yield holes


def _fill_varied(tasks: Tasks, literals: list[_Literal]) -> Fillings:
    """Fill in the literals that vary. Short ones come first, since long texts may be made of them."""
    fillings: Fillings = {}
    varied = [each for each in literals if varies(each.values) and not (each.role.is_prose and each.is_text)]
    for each in sorted(varied, key=lambda each: (each.is_text, sum(len(str(value)) for value in each.values))):
        fillings[each.node] = filling_for(tasks, each.values, each.role)
    find_sources(tasks)
    return fillings


def _fill_prose(tasks: Tasks, literals: list[_Literal], fillings: Fillings) -> bool:
    """Fill in answers and remarks, and say whether the answer is still whole."""
    is_whole = True
    for each in literals:
        if each.role.is_prose and each.is_text:
            parts = template(tasks, each.values, each.role)
            fixed = " ".join(part for part in parts or () if isinstance(part, str))
            if parts is None or any(date not in tasks.texts[0] for date in DATE.findall(fixed)):
                parts = [" " if each.role.use == "answer" else "(differs from run to run)"]
                is_whole = is_whole and each.role.use != "answer"
            fillings[each.node] = parts
    return is_whole


def _fill_shared(
    tasks: Tasks, literals: list[_Literal], fillings: Fillings, fixed: set[str], *, only_varied: bool
) -> None:
    """Fill in the values that all runs share, where they come from the task or would go stale."""
    for each in literals:
        if each.is_text:
            fillings.setdefault(each.node, [each.values[0]])
    count = len(tasks.inputs)
    if not only_varied:
        shared = []
        for each in literals:
            own = fillings.get(each.node, each.values[:1])
            if isinstance(own, list):
                role = each.role if len(own) == 1 or each.role.is_prose else Role("other")
                shared += [(part, role) for part in own if isinstance(part, str | int | float)]
        add_shared_inputs(tasks, shared, fixed)
    inputs = tasks.inputs[count:]
    numbers = {as_number(input.values[0]): input for input in inputs if input.annotation in ("int", "float")}
    for each in literals:
        parts = fillings.get(each.node)
        if isinstance(parts, list):
            fill = partial(shared_text, tasks, role=each.role, shared=inputs, only_varied=only_varied)
            fillings[each.node] = [new for part in parts for new in (fill(part) if isinstance(part, str) else [part])]
        elif parts is None and type(each.values[0]) in (int, float) and each.values[0] in numbers:
            fillings[each.node] = numbers[each.values[0]]


def _name_inputs(module: ast.Module, inputs: list[Input], fillings: Fillings, tools: Tools) -> set[str]:
    """Name the inputs, and give all names that are then in use."""
    of_tools = {python_name(tool).partition(".")[0] for tool in tools}
    callees = {dotted(node.func) for node in ast.walk(module) if isinstance(node, ast.Call)}
    named = set()
    for input, (name, statement) in own_variables(module, fillings).items():
        if name.isascii() and name.islower() and not (naming.is_reserved(name) or name in of_tools | callees):
            input.name = name
            module.body.remove(statement)
            named.add(input)
    taken = bound_names([module]) | loaded_names([module]) | of_tools | {input.name for input in named}
    naming.name_inputs([input for input in inputs if input not in named], taken)
    return taken | {input.name for input in inputs}


class _Filler(ast.NodeTransformer):
    def __init__(self, fillings: Fillings) -> None:
        self._fillings = fillings

    def visit(self, node: ast.AST) -> ast.AST:
        if (filling := self._fillings.get(node)) is not None:
            return Filled(filling).node() if isinstance(filling, Input) else text_node(filling)
        if not isinstance(node, ast.JoinedStr):
            return self.generic_visit(node)
        values: list[ast.expr] = []
        for part in node.values:
            if isinstance(filling := self._fillings.get(part), list):
                values += format_nodes(filling)
            else:
                self.generic_visit(part)
                values.append(part)
        return ast.JoinedStr(values)


def own_variables(module: ast.Module, fillings: Fillings) -> dict[Input, tuple[str, ast.stmt]]:
    """Return the top-level variables, as in `limit = 500`, that hold just an input and so can be its parameter."""
    bound = [name for node in ast.walk(module) for name in names_bound_by(node)]
    found: dict[Input, tuple[str, ast.stmt]] = {}
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if bound.count(name) == 1:
                filling = fillings.get(value)
                parts = [Filled(filling)] if isinstance(filling, Input) else [p for p in filling or () if p != ""]
                only = parts[0] if len(parts) == 1 and isinstance(parts[0], Filled) else None
                if only and not only.case and (isinstance(filling, Input) or only.input.annotation == "str"):
                    found.setdefault(only.input, (name, statement))
    return found


def function_text(module: ast.Module, fillings: Fillings, name: str, inputs: list[Input], description: str) -> str:
    _Filler(fillings).visit(module)
    match module.body:
        case [*_, ast.Assign(targets=[ast.Name(id="answer")], value=value)]:
            module.body[-1] = ast.Return(value)
    parameters = ", ".join(f"{input.name}: {input.annotation}" for input in inputs)
    lines = textwrap.indent(description + "\n", "    ").lstrip() + "    " if "\n" in description else description
    return function_def(name, parameters, [ast.Expr(ast.Constant(lines)), *(module.body or [ast.Pass()])])


class _WithoutAnswer(ast.NodeTransformer):
    """Rewrites a program so that it gives no answer. What the answer was made of stays in a variable for the solver."""

    def __init__(self, module: ast.Module) -> None:
        self._name = free_name("found", bound_names([module]) | loaded_names([module]))
        inner = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
        self._of_helpers = set(walk(inner))

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self._name, node.ctx) if node.id == "answer" else node

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        self.generic_visit(node)
        if node.value is None or node in self._of_helpers:
            return [node]
        return [ast.Assign([ast.Name(self._name, ast.Store())], node.value, lineno=0), ast.Return(None)]
