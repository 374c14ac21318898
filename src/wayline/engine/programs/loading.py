"""Join the prelude's files into the source that a sandbox runs first."""

import ast
import builtins
import functools
import importlib
import pkgutil
from pathlib import Path

from wayline.engine.programs import prelude as files
from wayline.engine.programs.language import NATIVE_METHODS, PREFIX
from wayline.engine.programs.prelude import base
from wayline.state.classes import names_with_bases
from wayline.state.literals import parse_module
from wayline.state.programs.text import loaded_names, local_names

HOST, LIBRARY = f"{PREFIX}host", f"{PREFIX}library"
_RAISING = ("builtins", "decimal", "json", "csv", "dataclasses")
"""The modules whose exceptions Monty or the prelude raises."""


@functools.cache
def prelude() -> str:
    """Return the source, with a prefix on its own names and its builtins, so that no variable can hide one."""
    texts = (Path(files.__file__).with_name(f"{name}.py").read_text(encoding="utf-8") for name in files.FILES)
    module = parse_module("\n".join([*texts, _tables()]))
    module.body = [each for each in module.body if not _is_for_type_checkers(each)]
    own = local_names(module)
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)} & vars(builtins).keys()
    used |= {"locals", "frozenset", "slice"}
    _Prefixing(own | used).generic_visit(module)
    copies = [f"{PREFIX}{name} = {name}" for name in sorted(used - own)]
    replaced = [f"{name} = {PREFIX}BUILTINS[{name!r}]" for name in base.BUILTINS]
    return "\n".join([*copies, ast.unparse(ast.fix_missing_locations(module)), *replaced])


def _is_for_type_checkers(statement: ast.stmt) -> bool:
    """Whether it only serves annotations, which Monty skips, or imports from another file of the prelude."""
    is_alias = isinstance(statement, ast.Assign) and loaded_names([statement]) & {"Callable", "TypeVar"}
    return isinstance(statement, ast.ImportFrom) or bool(is_alias)


def _tables() -> str:
    """Return the lines that fill in the tables which the prelude cannot make by itself."""
    owners: dict[str, list[str]] = {}
    for kinds, names in NATIVE_METHODS.items():
        for name in names.split():
            having = (kind for kind in kinds.split() if hasattr(pkgutil.resolve_name(kind), name))
            owners.setdefault(name, []).extend(f"{kind.removeprefix('builtins.')}, " for kind in having)
    apply = "lambda self, /, *args, **kwargs: self.{}(*args, **kwargs)"
    lines = [f"NATIVE_METHODS[{name!r}] = ({''.join(kinds)}), {apply.format(name)}" for name, kinds in owners.items()]
    members = (each for module in _RAISING for each in vars(importlib.import_module(module)).values())
    errors = [each for each in members if isinstance(each, type) and issubclass(each, Exception)]
    bases = {each.__name__: names_with_bases(each) for each in errors}
    return "\n".join([*lines, f"BASES.update({bases!r})"])


class _Prefixing(ast.NodeTransformer):
    def __init__(self, names: set[str], depth: int = 0) -> None:
        self._names, self._depth = names, depth

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(PREFIX + node.id, node.ctx) if node.id in self._names else node

    def visit_alias(self, node: ast.alias) -> ast.alias:
        return ast.alias(node.name, PREFIX + node.name) if node.name in self._names else node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return _Prefixing(self._names - local_names(node), self._depth + 1).generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        defaults = [self.visit(each) for each in node.args.defaults]
        node.args.defaults, node.name = [], node.name if self._depth else PREFIX + node.name
        _Prefixing(self._names - local_names(node), self._depth + 1).generic_visit(node)
        node.args.defaults = defaults
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> list[ast.AST]:
        """Keep a class's own name, which a program can see."""
        _Prefixing(self._names, self._depth + 1).generic_visit(node)
        return [node, ast.Assign([ast.Name(PREFIX + node.name, ast.Store())], ast.Name(node.name, ast.Load()))]
