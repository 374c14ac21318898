"""Write a program's statements as a function, with inputs in place of literals."""

import ast
import itertools
import textwrap
from collections.abc import Iterator, Mapping

from wayline.state.generalizing.inputs import Filled, Input, Parts, format_nodes, text_node
from wayline.state.programs.names import bound_names, loaded_names, names_bound_by, walk
from wayline.state.programs.writing import docstring

Fillings = Mapping[ast.AST, Parts | Input]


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
    """`limit = 500` at the top level can become the parameter `limit`, if nothing else sets that variable."""
    bound = [name for node in ast.walk(module) for name in names_bound_by(node)]
    found: dict[Input, tuple[str, ast.stmt]] = {}
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if bound.count(name) == 1:
                filling = fillings.get(value)
                parts = [Filled(filling)] if isinstance(filling, Input) else [p for p in filling or () if p != ""]
                if len(parts) == 1 and isinstance(only := parts[0], Filled) and not only.case:
                    is_same_type = isinstance(filling, Input) or only.input.annotation == "str"
                    if is_same_type:
                        found.setdefault(only.input, (name, statement))
    return found


def function_text(module: ast.Module, fillings: Fillings, name: str, inputs: list[Input], description: str) -> str:
    _Filler(fillings).visit(module)
    body = _returning(module.body) or [ast.Pass()]
    parameters = ", ".join(f"{input.name}: {input.annotation}" for input in inputs)
    lines = textwrap.indent(description + "\n", "    ").lstrip() + "    " if "\n" in description else description
    function = ast.parse(f"def {name}({parameters}):\n    {docstring(lines)}").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body += body
    return ast.unparse(ast.fix_missing_locations(function))


def _returning(body: list[ast.stmt]) -> list[ast.stmt]:
    match body:
        case [*before, ast.Assign(targets=[ast.Name(id="answer")], value=value)]:
            return [*before, ast.Return(value)]
        case [*_, ast.Return()]:
            return body
    if "answer" not in bound_names(body):
        return body
    start = [] if _sets_answer(body) else ast.parse("answer = None").body
    return [*start, *body, ast.Return(ast.Name("answer", ast.Load()))]


def _sets_answer(body: list[ast.stmt]) -> bool:
    return any(
        _sets_answer(each.body) and _sets_answer(each.orelse)
        if isinstance(each, ast.If)
        else isinstance(each, ast.Assign) and "answer" in bound_names(each.targets)
        for each in body
    )


def leave_answer_to_solver(module: ast.Module) -> None:
    """What the answer was made of stays in a variable, which the solver sees."""
    taken = bound_names([module]) | loaded_names([module])
    name = next(
        name for name in itertools.chain(["found"], map("found_{}".format, itertools.count(2))) if name not in taken
    )
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and node.id == "answer":
            node.id = name
    for block in list(_blocks(module.body)):
        for index, statement in reversed(list(enumerate(block))):
            if isinstance(statement, ast.Return) and statement.value:
                block.insert(index, ast.Assign([ast.Name(name, ast.Store())], statement.value, lineno=0))
                statement.value = None
    if not any(isinstance(node, ast.AugAssign) for node in walk(module.body)):
        match module.body:
            case [*before, ast.Assign(targets=[ast.Name(id=last)], value=ast.Constant())] if last == name:
                module.body = before


def _blocks(block: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """Each list of statements, other than those of inner functions."""
    yield block
    for statement in block:
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    yield from _blocks(getattr(owner, field, []))
