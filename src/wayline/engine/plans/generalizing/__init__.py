"""Turn programs that differ only in their values into one function with inputs. Nothing here runs a program."""

import ast
import builtins
import itertools
import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wayline.engine.plans.generalizing.inputs import add_shared_inputs, filling_for, find_sources, shared_text, template
from wayline.engine.plans.generalizing.literals import Hole, Outline, Role, Roles, fixed_words
from wayline.engine.plans.generalizing.tasks import DATE, Filled, Input, Parts, Span, Tasks, annotation, overlap, varies
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.programs.steps import function_def
from wayline.state.programs.text import (
    VERB_EFFECTS,
    bound_names,
    comments_for,
    dotted,
    loaded_names,
    names_bound_by,
    python_name,
    walk,
)
from wayline.state.references import TASK, escaped
from wayline.state.values import between, clip, free_name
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
    settle_places(inputs, task)
    taken = _name_inputs(module, inputs, fillings, tools)
    name = plan_name(fixed_texts(inputs, task), called, taken)
    notes = list(dict.fromkeys(filter(None, [*tasks.notes, caveat])))
    heading = {
        "task": wording(inputs, task),
        "approve": dict.fromkeys(tool for outline in outlines for tool in outline.program.directives()["approve"]),
        "tools": {tool: tools[tool]["version"] for tool in called if tools[tool].get("version")},
        "check_answer": True,
    }
    function = function_text(module, fillings, name, inputs, description(inputs, task, caveat))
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
        if name.isascii() and name.islower() and not (is_reserved(name) or name in of_tools | callees):
            input.name = name
            module.body.remove(statement)
            named.add(input)
    taken = bound_names([module]) | loaded_names([module]) | of_tools | {input.name for input in named}
    name_inputs([input for input in inputs if input not in named], taken)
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


def text_node(parts: Parts) -> ast.expr:
    parts = [part for part in parts if part != ""]
    if all(isinstance(part, str) for part in parts):
        return ast.Constant("".join(map(str, parts)))
    if len(parts) == 1 and isinstance(only := parts[0], Filled):
        is_text = only.input.annotation == "str"
        return only.node() if is_text else ast.Call(ast.Name("str", ast.Load()), [only.node()], [])
    return ast.JoinedStr(format_nodes(parts))


def format_nodes(parts: Parts) -> list[ast.expr]:
    """Return the parts as they stand in an f-string."""
    return [ast.Constant(p) if isinstance(p, str) else ast.FormattedValue(p.node(), -1, None) for p in parts if p != ""]


# What the plan says of itself: its name, its inputs' names, its wording and its description.

GAP = "…"
"""In a plan's wording, the words from which a model works out an input."""
_CONTINUES_REFERENCE = re.compile(r"[A-Za-z0-9_\[]|\.\w")
_LONGEST_LINE = 240


def is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name) or name in (TASK, "answer", *VERB_EFFECTS)


def plan_name(texts: Iterable[str], tools: Iterable[str], taken: Iterable[str] = ()) -> str:
    """Make a name from the wording's first few long words, or else from the tools."""
    tools = [re.sub(r"\W", "_", tool, flags=re.A).strip("_").lower() for tool in tools]
    words = re.findall(r"\b[a-z]{4,}\b(?!['’]t)", " ".join(texts).lower())
    name = "_".join(words[:4] or [tool for tool in tools if tool.isidentifier()][-2:]) or "frozen"
    return f"{name}_plan" if is_reserved(name) or name in (*tools, *taken) else name


def name_inputs(inputs: list[Input], taken: set[str]) -> None:
    used = set(taken)
    for input in inputs:
        own = re.sub(r"\W+", "_", input.name, flags=re.A).strip("_").lower()
        stem = own if len(own) > 1 and own.isidentifier() and not re.fullmatch(r"e\d+", own) else _guess(input)
        if input.annotation.startswith("list") and not stem.endswith("s"):
            stem += "_list"
        is_second = any(other.name == stem for other in inputs if other is not input and other.name in used - taken)
        names = itertools.chain(
            [stem], [] if is_second else [f"given_{stem}"], (f"{stem}_{n}" for n in itertools.count(2))
        )
        input.name = next(name for name in names if name not in used and not is_reserved(name))
        used.add(input.name)


def _guess(input: Input) -> str:
    if isinstance(input.values[0], str) and DATE.match(input.values[0]):
        return "date"
    return "number" if input.annotation in ("int", "float") else "value"


def settle_places(inputs: list[Input], task: str) -> None:
    """Mark an input as derived if `#name` cannot stand in its place, or if another is worked out from its words."""
    gaps = [place for input in inputs if input.is_derived for place in input.places]
    for input in inputs:
        for start, end in input.places:
            is_unreadable = task[:start].endswith("#") or _CONTINUES_REFERENCE.match(task, end)
            if is_unreadable or any(overlap((start, end), gap) for gap in gaps):
                input.is_derived = True


def _stretches(inputs: list[Input]) -> list[tuple[Span, list[Input]]]:
    """Return the inputs' places in order, with those that overlap joined."""
    found: list[tuple[Span, list[Input]]] = []
    placed = [(place, input) for input in inputs for place in input.places]
    for place, input in sorted(placed, key=lambda each: each[0]):
        if found and (place[0] < found[-1][0][1] or place == found[-1][0]):
            (start, end), others = found.pop()
            found.append(((start, max(end, place[1])), [*others, input]))
        else:
            found.append((place, [input]))
    return found


def fixed_texts(inputs: list[Input], task: str) -> list[str]:
    return [text.replace(GAP, "...") for text in between(task, (span for span, _ in _stretches(inputs)))]


def wording(inputs: list[Input], task: str) -> str:
    ids = {TASK, *(input.name for input in inputs)}
    slots = [_spaced(span, GAP if own[0].is_derived else f"#{own[0].name}") for span, own in _stretches(inputs)]
    return _joined([escaped(text, ids) for text in fixed_texts(inputs, task)], slots)


def description(inputs: list[Input], task: str, caveat: str) -> str:
    """Return the wording in plain form, and an example of each input that a model has to work out."""
    slots = [_spaced(span, f"<{', '.join(input.name for input in own)}>") for span, own in _stretches(inputs)]
    examples = [*filter(None, [caveat]), *(_example(input, task) for input in inputs if input.is_derived)]
    line = _joined(fixed_texts(inputs, task), slots)
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
    return "\n".join([line, *([""] if examples else []), *examples])


def _example(input: Input, task: str) -> str:
    said = f" {GAP} ".join(task[start:end] for start, end in input.places)
    example = f"{input.name}: such as {clip(repr(input.values[0]), 100)}"
    if said == str(input.values[0]):
        return example
    if not input.places:
        return f"{example}, but worked out from today's date"
    return f"{example} for {clip(said, 100)!r}" if said else f"{example} if the task says nothing there"


def _spaced(span: Span, slot: str) -> str:
    return f" {slot} " if span[0] == span[1] else slot


def _joined(texts: list[str], slots: list[str]) -> str:
    return " ".join("".join(text + slot for text, slot in zip(texts, [*slots, ""], strict=True)).split())
