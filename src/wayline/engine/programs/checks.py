"""Check a whole program before any of it runs. Each problem names its line, and a way to write it."""

import ast
import builtins
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from wayline.engine.programs import language
from wayline.engine.programs.annotations import Annotations
from wayline.engine.programs.field_checks import wrong_fields
from wayline.engine.programs.language_checks import LanguageChecks
from wayline.engine.programs.outside import outside_classes
from wayline.engine.programs.overlap import Effects
from wayline.engine.programs.reply_types import ReplyType
from wayline.engine.programs.verbs import VERBS, Verb
from wayline.engine.tools.tool import Tool, Toolbox
from wayline.state.errors import AuthorError
from wayline.state.literals import parse_module
from wayline.state.programs.text import (
    AGAIN,
    Names,
    Program,
    ToolOutline,
    dotted,
    is_for_editors,
    loaded_names,
    local_names,
    named_arguments,
    python_name,
    walk,
)
from wayline.state.references import TASK
from wayline.state.values import choices, plain

_LATER = "#E1"
"""Stands for an argument whose value is not known yet."""
_ANY = {"duration": 1, "timeout": 1, "name": _LATER, "question": _LATER}
"""Likewise, for the parameters of the verbs that wait."""
_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp, ast.Set, ast.SetComp, ast.Tuple)
_REACH_OUTSIDE = ("open", "eval", "exec", "input", "compile", "globals", "locals", "exit", "__import__")


def outline(tool: Tool) -> ToolOutline:
    return ToolOutline(tool.name, tuple(tool.parameters), tool.policy.read_only)


def outlines(tools: Toolbox) -> dict[str, ToolOutline]:
    return {name: outline(tool) for name, tool in tools.items()}


def names_of(program: Program, tools: Toolbox, given: Iterable[str] = ()) -> Names:
    return Names(program.body, [TASK, *program.inputs, *given], outlines(tools))


def problems(
    program: Program, tools: Toolbox, declared: Mapping[str, Any], given: Iterable[str], verbs: Iterable[str]
) -> list[str]:
    """Return what is wrong with a program that starts with the variables `given`, and may use the `verbs`.

    `declared` has the user's classes that it may name.
    """
    body, names = program.body, names_of(program, tools, given)
    checker = _Checker(body, tools, names, set(verbs), Annotations(body, declared, [*program.inputs, *given]), declared)
    found = [*_misplaced(body), *_hidden_from_helpers(program), *checker.problems(body, 1)]
    found += wrong_fields(body, names, tools, None if tools.gives_json else program.annotations)
    return list(dict.fromkeys(f"{program.at(line)}: {problem}" for line, problem in sorted(found)))


class _Checker:
    def __init__(
        self,
        body: list[ast.stmt],
        tools: Toolbox,
        names: Names,
        verbs: set[str],
        annotations: Annotations,
        declared: Mapping[str, Any],
    ) -> None:
        self.tools, self.names, self.verbs, self._annotations = tools, names, verbs, annotations
        self._callable = [python_name(name) for name in tools]
        self._outside = outside_classes(body, names, declared)
        self._effects = Effects(body, names) if "waits" in names.effects_in(body) else None
        self._language = LanguageChecks(body, names, annotations, self._outside)

    def problems(self, nodes: Iterable[ast.AST], outer_line: int) -> Iterator[tuple[int, str]]:
        for node in nodes:
            line = getattr(node, "lineno", outer_line)
            if isinstance(node, ast.expr) and dotted(node) in self._outside:
                continue
            is_ours = isinstance(node, ast.Call) and (self.names.tool(node.func) or self.names.verb(node.func))
            is_ours = is_ours or self.names.tool_as_value(node)
            if problem := self._problem(node) or ("" if is_ours else self._language.problem(node)):
                yield line, problem
            yield from self.problems(self._parts(node), line)

    def _parts(self, node: ast.AST) -> Iterable[ast.AST]:
        """Return the children to check: no annotation, and no name that was already understood or refused."""
        if isinstance(node, ast.Call) and (verb := VERBS.get(self.names.verb(node.func) or "")):
            given = {} if verb.check(node) else verb.written(node)
            evaluated = (value for name, value in given.items() if not self._is_type(verb, name, value))
            return [part for value in evaluated for part in (value if isinstance(value, tuple) else [value])]
        if isinstance(node, ast.Call) and (self.names.tool(node.func) or self._is_unknown(node.func)):
            return [*node.args, *node.keywords]
        if isinstance(node, ast.ClassDef) and self._annotations.kind_of(node) in ("model", "dict"):
            return []
        if isinstance(node, ast.arg) or self.names.tool_as_value(node):
            return []
        skipped = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        return [child for child in ast.iter_child_nodes(node) if child not in skipped]

    def _is_type(self, verb: Verb, parameter: str, value: ast.expr) -> bool:
        return parameter in verb.unevaluated and self._annotations.is_type(value)

    def _problem(self, node: ast.AST) -> str:
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda())
            ) if name in self._callable:
                return f"{name} is a tool, which exists already. Call it, and do not define it."
            case ast.Call():
                return self._of_call(node)
            case ast.Name(id=name, ctx=ast.Load()) if self.names.verb(node) and not VERBS[name].can_be_passed:
                return f"{name} can only be called. Wrap it in a lambda."
            case ast.Name(id=name, ctx=ast.Load()) if self._is_unknown(node) and not self.names.tool_as_value(node):
                return self._unknown(name, is_called=False)
        return ""

    def _is_unknown(self, node: ast.expr) -> bool:
        written = dotted(node) or ""
        head = written.partition(".")[0]
        is_known = head in self.names.variables or head in language.BUILTINS or head in VERBS
        return bool(head) and not (is_known or head in self._outside or written in self._outside)

    def _unknown(self, name: str, *, is_called: bool) -> str:
        head = name.partition(".")[0]
        is_tool_prefix = any(tool.startswith(f"{head}.") for tool in self._callable)
        if not is_tool_prefix and language.is_module(head):
            return f"{head} is not imported. Add `import {head}`."
        if module := next(
            (each for each in language.MODULES if head[0].isupper() and head in language.MODULES[each]), ""
        ):
            return f"{head} is not imported. Add `from {module} import {head}`."
        if head in _REACH_OUTSIDE:
            return f"{head} cannot be used, since a program reaches the world only through its tools."
        if hasattr(builtins, name):
            return f"{name} is not in the sandbox. These are: {', '.join(sorted(language.BUILTINS))}."
        if not is_called:
            known = sorted(self.names.variables)
            return f"{name} is not defined. {choices(name, known)} A constant or a helper must be part of the program."
        return f"there is no tool {name!r}. {choices(name, self._callable)} A helper must be part of the program."

    def _of_call(self, node: ast.Call) -> str:
        if tool := self.names.tool(node.func):
            return _of_arguments(node, self.tools[tool.name], takes_numbers=self.tools.gives_json)
        if verb := self.names.verb(node.func):
            if verb not in self.verbs:
                return f"{verb}() cannot be used {'in this run' if VERBS[verb].wait else 'under this strategy'}."
            if VERBS[verb].effect == "groups":
                return VERBS[verb].check(node) or self._of_branches(node)
            return VERBS[verb].check(node) or self._of_types(VERBS[verb], node) or self._of_waits(VERBS[verb], node)
        return self._unknown(dotted(node.func) or "", is_called=True) if self._is_unknown(node.func) else ""

    def _of_types(self, verb: Verb, call: ast.Call) -> str:
        for name, value in verb.written(call).items():
            try:
                if self._is_type(verb, name, value):
                    ReplyType.of(self._annotations.of_text(ast.unparse(value)))
                elif name in verb.unevaluated and isinstance(value, ast.Constant | ast.JoinedStr | ast.Dict):
                    raise ValueError(f"{ast.unparse(value)} is neither")
            except ValueError as error:
                return (
                    f"the type of {verb.name}() is a type, such as bool, list[str] or a dataclass, or else a list of "
                    f"choices. {error}."
                )
        return ""

    def _of_branches(self, call: ast.Call) -> str:
        if any(isinstance(each, ast.Lambda) or self.names.tool_as_value(each) for each in call.args):
            return "parallel() takes calls, and not a function. Write parallel(work(item) for item in items)."
        if self._effects and (why := self._effects.why_waits_take_turns(call)):
            return f"these branches wait, and cannot run side by side. {why} To wait for one after another, use a loop."
        return ""

    def _of_waits(self, verb: Verb, call: ast.Call) -> str:
        if verb.wait is None:
            return ""
        written = {name: node for name, node in verb.written(call).items() if name not in (*verb.unevaluated, AGAIN)}
        constants = {name: node.value for name, node in written.items() if isinstance(node, ast.Constant)}
        try:
            verb.wait(**{name: _ANY[name] for name in written} | constants)
        except AuthorError as error:
            return str(error)
        return ""


def _of_arguments(node: ast.Call, tool: Tool, *, takes_numbers: bool) -> str:
    if any(isinstance(arg, ast.Starred) for arg in node.args) or any(each.arg is None for each in node.keywords):
        return ""
    named: dict[str, object] = {
        str(each.arg): each.value for each in node.keywords if each.arg != AGAIN or AGAIN in tool.parameters
    }
    try:
        given = named_arguments(outline(tool), list(node.args), named)
    except TypeError as error:
        return f"{error}. It is {tool.python_signature()}"
    values = {name: _literal(value) for name, value in given.items()}
    for name in filter(tool.takes_text, given):
        if isinstance(given[name], _COLLECTIONS):
            return f"{name} of {tool.name} takes one text, and is given a list or a dict."
        if type(values[name]) in (int, float) and not takes_numbers:
            return f'{name} of {tool.name} takes a text, and is given a number. Write "{values[name]}".'
    data = tool.bind(plain(values), is_by_model=False)
    fitting = values.keys() - tool.arguments.unfit(values)
    return tool.problems(data | {name: values[name] for name in fitting & data.keys()}, ())


def _literal(node: object) -> object:
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else _LATER
    except (ValueError, TypeError):
        return _LATER


def _misplaced(body: list[ast.stmt]) -> Iterator[tuple[int, str]]:
    """Yield what Python's parser lets through, and its compiler does not. The result is thrown away, and never run."""
    module: Any = parse_module("def plan(): pass")
    module.body[0].body += [each for each in body if not is_for_editors(each)]
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(module, "plan", "exec", dont_inherit=True)
    except SyntaxError as error:
        if "nonlocal" not in error.msg and "await" not in error.msg:  # inputs are not declared here
            yield error.lineno or 1, f"this is not valid Python: {error.msg}."


def _hidden_from_helpers(program: Program) -> Iterator[tuple[int, str]]:
    """Yield each variable of the plan's `def` that a helper before it uses as a global. The sandbox has one scope."""
    if program.function is None:
        return
    before = [each for each in program.body if each.lineno < program.function.lineno]
    own = local_names(program.function) - language.imported_names(program.function.body).keys()
    for helper in (node for node in walk(before) if isinstance(node, ast.FunctionDef | ast.Lambda)):
        free = loaded_names([helper]) - {name for node in ast.walk(helper) for name in _locals_of(node)}
        for name in sorted(free & own & local_names(ast.Module(before, []))):
            yield helper.lineno, f"this uses the outer {name}, and the plan has a {name} of its own. Rename one."


def _locals_of(node: ast.AST) -> set[str]:
    if isinstance(node, ast.comprehension):
        return local_names(ast.Expression(node.target))
    return local_names(node) if isinstance(node, ast.FunctionDef | ast.Lambda) else set()
