"""The pieces that rewritten programs are built from, and the prelude that they call."""

import ast
import builtins
import functools
from pathlib import Path

from wayline.engine.programs import language
from wayline.state.programs.names import bound_names, loaded_names

PREFIX = "_wayline_"
ITEM = f"{PREFIX}item"
HOST = f"{PREFIX}host"


def helper(name: str, *args: ast.expr) -> ast.Call:
    """A call of one of the prelude's functions, or of a builtin as it was before the program could hide it."""
    return ast.Call(ast.Name(PREFIX + name, ast.Load()), list(args), [])


def constant(value: str | int | None) -> ast.Constant:
    return ast.Constant(value)


def function(parameters: list[str], value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), value)


@functools.cache
def prelude() -> str:
    """`prelude.py` without its annotations, and with a prefix on its own names and on the builtins that it uses."""
    tree = ast.parse(Path(__file__).with_name("prelude.py").read_text(encoding="utf-8"))
    tree.body = [each for each in tree.body if not isinstance(each, ast.ImportFrom)]
    own = {getattr(each, "name", "") for each in tree.body}
    own |= bound_names(each for each in tree.body if isinstance(each, ast.Import | ast.Assign | ast.AnnAssign))
    own.discard("kind")  # a comprehension's variable, and no global
    tree = _WithoutAnnotations().visit(tree)
    used = sorted({name for name in loaded_names([tree]) if hasattr(builtins, name)} | {"set", "str", "list", "locals"})
    tree = _Prefixed({*own, *used}).visit(tree)
    lines = [f"{PREFIX}{name} = {name}" for name in used]
    lines.append(ast.unparse(ast.fix_missing_locations(tree)))
    lines += [f"{name} = {PREFIX}{name}_" for name in language.REPLACED]
    lines += [f"{name} = OSError" for name in language.OS_ERRORS]
    return "\n".join(lines)


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.Assign | None:
        return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else None


class _Prefixed(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(PREFIX + node.id, node.ctx) if node.id in self.names else node

    def visit_alias(self, node: ast.alias) -> ast.alias:
        return ast.alias(node.name, PREFIX + node.name)

    def visit_Module(self, node: ast.Module) -> ast.AST:
        for each in node.body:
            if isinstance(each, ast.FunctionDef | ast.ClassDef):
                each.name = PREFIX + each.name
        return self.generic_visit(node)
