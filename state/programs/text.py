"""Read a program's text, and tell what its names stand for: variables, tools, verbs or Python's own."""

import ast
import builtins
import difflib
import functools
import io
import keyword
import re
import sys
import textwrap
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from wayline.state.errors import PlanError
from wayline.state.literals import parse_module
from wayline.state.typed import Note, data_and_note
from wayline.state.values import choices, clip

MAX_TEXT = 200_000
MAX_NESTING = 100
_FENCED = re.compile(r"^[ \t]*```(\w*)[ \t]*\n(.*?)(?:^[ \t]*```[ \t]*$|\Z)", re.M | re.S)
_DIRECTIVE = re.compile(r"#\s*wayline\s+(\w+)\s*[:：]\s*(.*?)\s*", re.I)
_TWO_WORDS = re.compile(r"#[^\w#]{0,9}([a-z]{1,12})((?:[^\w#]|_){1,9})([a-z]{0,12})")
_DIRECTIVES = ("approve", "task", "tools", "answer")
_KINDS = {"str": "text", "int": "number", "float": "number"}


@dataclass(frozen=True)
class Program:
    source: str
    body: list[ast.stmt]
    """The statements to run, those of the plan's `def` among them. They are shared, so copy before changing any."""
    inputs: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    function: ast.FunctionDef | None = None
    """The plan's `def`, if it has one."""
    docstring: str | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    """Each input's type as it is written, or empty."""
    default_notes: dict[str, Note] = field(default_factory=dict)
    """The notes of the defaults' types."""

    def at(self, line: int) -> str:
        """Return a line as an error names it: its number and its text."""
        lines = self.source.split("\n")
        return f"Line {line}, `{clip(lines[line - 1].strip(), 120)}`" if 0 < line <= len(lines) else f"Line {line}"

    def directives(self) -> dict[str, Any]:
        """Read the comments that say what Python cannot, such as `# wayline approve: refund, pay`."""
        tokens = tokenize.generate_tokens(io.StringIO(self.source).readline)
        comments = (_directive_in(token.string) for token in tokens if token.type == tokenize.COMMENT)
        found = [(comment[1].lower(), comment[2].replace("\u00a0", " ")) for comment in comments if comment]
        for kind, text in found:
            if kind not in _DIRECTIVES:
                raise PlanError(f"`# wayline {kind}:` means nothing. {choices(kind, _DIRECTIVES)}")
            if kind == "answer" and text != "checked":
                raise PlanError("After `# wayline answer:`, only `checked` can stand.")

        def listed(wanted: str) -> list[str]:
            return [item.strip() for kind, items in found if kind == wanted for item in items.split(",")]

        versions = [item.partition("=") for item in listed("tools")]
        if not all(name and version for name, _, version in versions):
            raise PlanError("`# wayline tools:` lists each tool with its version, as in refund=3fa9c2d1.")
        return {
            "approve": listed("approve"),
            "task": next((text for kind, text in found if kind == "task"), None),
            "tools": {name.strip(): version.strip() for name, _, version in versions},
            "check_answer": bool(listed("answer")),
        }

    def named(self, name: str) -> str:
        """Return the program's text, with this name for its `def`."""
        lines = self.source.split("\n")
        if self.function:
            line = self.function.lineno - 1
            lines[line] = re.sub(r"def\s+\w+", f"def {name}", lines[line], count=1)
        return "\n".join(lines)

    def heading(self) -> dict[str, Any]:
        """Return all that the text says about the plan, apart from its steps."""
        name = self.function.name if self.function else None
        return {"name": name, "description": self.docstring, **self.directives()}


def _directive_in(comment: str) -> re.Match[str] | None:
    """Read a comment as a directive. One that is nearly a directive is refused, since it may ask for an approval."""
    if found := _DIRECTIVE.fullmatch(comment):
        return found
    for first, mark, second in _TWO_WORDS.findall(comment.lower()):
        if _is_like(first, ["wayline"]) and (mark.strip() in (":", "：") or _is_like(second, _DIRECTIVES)):
            raise PlanError(
                f"`{clip(comment, 120)}` is not understood. Write it as `# wayline approve: refund`, in a comment of "
                f"its own. Before the colon goes one of {', '.join(_DIRECTIVES)}. If it is only a remark, reword it."
            )
    return None


def _is_like(word: str, known: Iterable[str]) -> bool:
    return bool(difflib.get_close_matches(word, known, cutoff=0.8))


def comments_for(heading: dict[str, Any]) -> list[str]:
    """Return the comments for a plan's notes, and those that `directives` reads."""
    said = {
        "task": " ".join((heading.get("task") or "").split()),
        "approve": ", ".join(heading.get("approve", ())),
        "tools": ", ".join(f"{name}={version}" for name, version in heading.get("tools", {}).items()),
        "answer": "checked" if heading.get("check_answer") else "",
    }
    notes = [f"# Note: {' '.join(note.split())}" for note in heading.get("notes", ())]
    return [*notes, *(f"# wayline {kind}: {text}" for kind, text in said.items() if text)]


def program_in(text: str) -> str | None:
    """Return the program in a reply or a file, or None if that holds a plan in another form, or no plan."""
    text = _normal(text)
    blocks = _FENCED.findall(text)
    python = [code for language, code in blocks if language.lower() in ("python", "py", "python3")]
    if len(python) > 1:
        raise PlanError("There are several Python blocks. Write the whole program as one.")
    if python:
        return str(python[0])
    code = blocks[0][1] if len(blocks) == 1 else text
    try:
        statements = _parse(textwrap.dedent(code)).body
    except PlanError:
        return None
    return code if any(map(_does_something, statements)) else None


def _does_something(statement: ast.stmt) -> bool:
    """Whether a statement acts. JSON parses as an expression, and `Plan: look` as an annotation, but neither does."""
    if isinstance(statement, ast.Expr):
        return any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return not isinstance(statement, ast.AnnAssign) or statement.value is not None


@functools.lru_cache(maxsize=256)
def read_program(text: str) -> Program:
    source = textwrap.dedent(_normal(text)).strip("\n")
    module = _parse(source)
    body = [statement for statement in module.body if not _is_docstring(statement)]
    if not body:
        raise PlanError("The program has no statement.")
    *before, last = body
    if not isinstance(last, ast.FunctionDef) or not all(map(_is_preamble, before)):
        return Program(source, body, docstring=ast.get_docstring(module))
    own = [statement for statement in last.body if not _is_docstring(statement)]
    program = Program(source, [*before, *own], function=last, docstring=ast.get_docstring(last))
    _read_inputs(last, program)
    return program


def _normal(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parse(source: str) -> ast.Module:
    if len(source) > MAX_TEXT:
        raise PlanError(f"The program is over {MAX_TEXT:,} characters. Write a shorter one.")
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for `"\d"`, which keeps its backslash
            tree = parse_module(source)
    except SyntaxError as error:
        raise PlanError(
            f"{Program(source, []).at(error.lineno or 1)}: this is not valid Python: {error.msg}."
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise PlanError(f"The program cannot be read: {error}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise PlanError("The program is nested too deeply. Give its parts names of their own.")
    return tree


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_preamble(statement: ast.stmt) -> bool:
    """Whether a statement may come before the plan's `def`, as imports, helpers and constants may."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.Name) and node.id == "answer" for node in ast.walk(statement))
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)


def _read_inputs(function: ast.FunctionDef, program: Program) -> None:
    args, where = function.args, program.at(function.lineno)
    if args.vararg or args.kwarg or function.decorator_list:
        raise PlanError(f"{where}: a plan's function takes named inputs, with no *args, **kwargs or decorator.")
    positional = [*args.posonlyargs, *args.args]
    missing = [None] * (len(positional) - len(args.defaults))
    for arg, default in zip(
        [*positional, *args.kwonlyargs], [*missing, *args.defaults, *args.kw_defaults], strict=True
    ):
        if arg.arg == "task":  # every plan has that
            continue
        written = ast.unparse(arg.annotation) if arg.annotation else ""
        program.annotations[arg.arg] = written[1:-1] if isinstance(arg.annotation, ast.Constant) else written
        program.inputs[arg.arg] = _KINDS.get(program.annotations[arg.arg].removesuffix(" | None"), "any")
        if default is not None:
            try:
                program.defaults[arg.arg], program.default_notes[arg.arg] = data_and_note(ast.literal_eval(default))
            except (ValueError, TypeError):
                raise PlanError(f"{where}: the default of {arg.arg} must be a plain value.") from None


Effect = Literal["reads", "writes", "waits", "ends", "groups"]
"""What a verb can do: make a call that changes nothing, call any tool, pause, end the program, or overlap its parts."""
VERB_EFFECTS: dict[str, Effect] = {
    "llm": "reads",
    "react": "writes",
    "replan": "ends",
    "parallel": "groups",
    "sleep": "waits",
    "wait_for": "waits",
    "ask_user": "waits",
}
"""All that splitting a program needs to know of the verbs. The rest is in `engine/programs/verbs.py`."""
AGAIN = "again"
"""The keyword that marks a call as meant, although the run has made it before."""


@dataclass(frozen=True)
class ToolOutline:
    """What splitting a program needs to know of a tool."""

    name: str
    parameters: tuple[str, ...] | None = None
    """In order. None while the tools are not known."""
    read_only: bool = False


def python_name(name: str) -> str:
    """Return a tool's or a parameter's name as a program writes it. Dots stay, as in `mail.send`."""
    parts = [re.sub(r"\W", "_", part) for part in name.split(".")]
    return ".".join(
        f"{part}_" if keyword.iskeyword(part) else part if part.isidentifier() else f"_{part}" for part in parts
    )


def dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return f"{head}.{node.attr}" if (head := dotted(node.value)) else None
    return node.id if isinstance(node, ast.Name) else None


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (inner for node in nodes for inner in ast.walk(node))


def is_for_editors(statement: ast.AST) -> bool:
    """Return whether a statement imports verbs or tools, which a file needs only to pass an editor's checks."""
    if not isinstance(statement, ast.ImportFrom):
        return False
    return statement.module == "__future__" or (statement.module or "").partition(".")[0] not in sys.stdlib_module_names


def names_bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.arg(arg=name)
            | ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
        ):
            yield name
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            yield name
        case ast.MatchMapping(rest=str(name)):
            yield name
        case ast.Import(names=names) | ast.ImportFrom(names=names) if not is_for_editors(node):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in names)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in walk(nodes) for name in names_bound_by(node)}


def local_names(scope: ast.AST) -> set[str]:
    """Return the names that a function, a class or a module binds for itself, and not those of what it holds."""
    found, shared, waiting = set[str](), set[str](), list(ast.iter_child_nodes(scope))
    while waiting:
        node = waiting.pop()
        found.update(names_bound_by(node))
        if isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
            waiting += ast.iter_child_nodes(node)
    return found - shared


def loaded_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that are read, as `total` is in `total += 1`."""
    found = set()
    for node in walk(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.AugAssign(target=ast.Name(id=name)):
                found.add(name)
    return found


class Names:
    """What a program's names stand for. With no `tools`, any other name that is called is taken for a tool."""

    def __init__(self, body: list[ast.stmt], given: Iterable[str], tools: Mapping[str, ToolOutline] | None) -> None:
        self.variables = {*bound_names(body), *given}
        self._tools = None if tools is None else {python_name(name): tool for name, tool in tools.items()}

    def tool(self, callee: ast.expr) -> ToolOutline | None:
        """Return the tool that is called. Its name counts even if a variable has it too: `price = price("lamp")`."""
        if (name := dotted(callee)) is None:
            return None
        if self._tools is not None:
            return self._tools.get(name)
        head = name.partition(".")[0]
        return None if head in self.variables or head in VERB_EFFECTS or hasattr(builtins, head) else ToolOutline(name)

    def tool_as_value(self, node: ast.AST) -> ToolOutline | None:
        """Return the tool that is passed on as a value, as in `map(price, items)`."""
        if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load) or self._tools is None:
            return None
        return None if (dotted(node) or "").partition(".")[0] in self.variables else self.tool(node)

    def verb(self, callee: ast.expr) -> str | None:
        is_verb = isinstance(callee, ast.Name) and callee.id in VERB_EFFECTS and callee.id not in self.variables
        return dotted(callee) if is_verb and not self.tool(callee) else None

    def effect(self, callee: ast.expr) -> Effect | None:
        """Return the effect of the verb that is called, or None if `callee` is no verb."""
        return VERB_EFFECTS.get(self.verb(callee) or "")

    def tools_in(self, nodes: Iterable[ast.AST]) -> list[ToolOutline]:
        found = (self.tool(n.func) if isinstance(n, ast.Call) else self.tool_as_value(n) for n in walk(nodes))
        return [tool for tool in found if tool]

    def verbs_in(self, nodes: Iterable[ast.AST]) -> set[str]:
        return {verb for node in walk(nodes) if isinstance(node, ast.Name) and (verb := self.verb(node))}

    def effects_in(self, nodes: Iterable[ast.AST]) -> set[Effect]:
        return {VERB_EFFECTS[verb] for verb in self.verbs_in(nodes)}

    def keeps_order(self, nodes: list[ast.AST] | list[ast.stmt]) -> bool:
        """Whether the code may write or wait, so that no call may be moved past it."""
        has_write = any(not tool.read_only for tool in self.tools_in(nodes))
        return has_write or bool(self.effects_in(nodes) & {"writes", "waits"})


def named_arguments(tool: ToolOutline, args: list[object], named: dict[str, object]) -> dict[str, object]:
    """Return a call's arguments by the tool's own parameter names. Raises `TypeError` as Python would."""
    if tool.parameters is None:
        return {**{str(number): value for number, value in enumerate(args)}, **named}
    if len(args) > len(tool.parameters):
        raise TypeError(f"{tool.name}() takes {len(tool.parameters)} arguments, and is given {len(args)}")
    own = {python_name(name): name for name in tool.parameters}
    found = dict(zip(tool.parameters, args, strict=False))
    for name, value in named.items():
        if own.get(name, name) in found:
            raise TypeError(f"{tool.name}() is given {name} twice")
        found[own.get(name, name)] = value
    return found
