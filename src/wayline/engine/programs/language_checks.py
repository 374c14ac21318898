"""Refuse the Python that `language.py` does not list, with a way to write it."""

import ast
import inspect
import pkgutil
from collections.abc import Mapping
from enum import Enum
from typing import Any

from wayline.engine.programs import language
from wayline.engine.programs.annotations import Annotations, UnknownType
from wayline.engine.programs.language import PREFIX, Imports, is_module, members_of
from wayline.engine.programs.prelude.base import Function
from wayline.engine.programs.prelude.errors import remote
from wayline.state.programs.text import Names, dotted, is_for_editors, loaded_names, names_bound_by, walk
from wayline.state.values import choices, suggestion

_ONLY_BASES = {"enum.Enum", "enum.IntEnum", "enum.StrEnum", "typing.NamedTuple", "typing.TypedDict"}
_IN_CPYTHON = remote("re.escape").__code__
_INSTEAD = "Write it another way, or do it in a tool."


class LanguageChecks:
    def __init__(self, body: list[ast.stmt], names: Names, annotations: Annotations, outside: Mapping[str, Any]):
        self._names, self._annotations, self._outside = names, annotations, outside
        self._imports, self._nodes = Imports(body), list(walk(body))
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._functions = {node.name: node for node in self._nodes if isinstance(node, ast.FunctionDef)}
        stored = (node for node in self._nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        in_classes = (name for node in walk(annotations.classes.values()) for name in names_bound_by(node))
        self._own_attributes = {*(node.attr for node in stored), *in_classes}
        self._properties = {
            name for name, each in self._functions.items() if "property" in map(dotted, each.decorator_list)
        }
        handlers = [node.name for node in self._nodes if isinstance(node, ast.ExceptHandler)]
        self._errors = {name for name in handlers if name and self._imports.variables[name] == handlers.count(name)}

    def problem(self, node: ast.AST) -> str:
        if type(node) in language.UNSUPPORTED:
            return f"{language.UNSUPPORTED[type(node)]}."
        if any(name.startswith(PREFIX) for name in (*names_bound_by(node), getattr(node, "id", ""))):
            return f"names that start with {PREFIX} are Wayline's own."
        match node:
            case ast.Import() | ast.ImportFrom():
                return self._of_import(node)
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()) if full := self._imports.full_name(node):
                return self._of_imported(node, full)
            case ast.Name(id=name, ctx=ast.Del()) if self._is_read_next(node):
                return f"{name} is read after it is deleted. Set it to None, and test for that."
            case ast.Attribute():
                return self._of_attribute(node)
            case ast.Call():
                return self._of_call(node)
            case ast.ClassDef():
                return self._of_class(node)
            case ast.FunctionDef() if isinstance(self._parents.get(node), ast.ClassDef):
                return self._of_method(node)
            case ast.GeneratorExp() if any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)):
                return ":= cannot be used in a generator. Use a list comprehension or a for loop."
            case ast.comprehension(target=target) if any(
                isinstance(n, ast.Subscript | ast.Attribute) for n in ast.walk(target)
            ):
                return "a comprehension can set only names. Use a for loop."
            case ast.GeneratorExp(elt=ast.Lambda()):
                return "a generator cannot give lambdas. Use a list comprehension."
            case ast.MatchClass():
                return self._of_pattern(node)
            case ast.Constant(value=complex()):
                return "complex numbers cannot be used. Keep the two parts in a tuple."
        return ""

    # Modules

    def _of_import(self, node: ast.Import | ast.ImportFrom) -> str:
        if is_for_editors(node) and isinstance(node, ast.ImportFrom):
            renamed = [alias for alias in node.names if alias.asname not in (None, alias.name)]
            return f"import {renamed[0].name} under its own name." if renamed else ""
        heads = {written.partition(".")[0] for written in self._outside}
        for alias in node.names:
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            if module in language.MODULES_OF_ANNOTATIONS or (alias.asname or alias.name.partition(".")[0]) in heads:
                continue
            if not is_module(module):
                return f"{module} cannot be imported. These can: {', '.join(language.MODULES)}."
            if isinstance(node, ast.ImportFrom) and (problem := _of_member(module, alias.name)):
                return problem
        return ""

    def _of_imported(self, node: ast.expr, full: str) -> str:
        owner, _, name = full.rpartition(".")
        parent = self._parents.get(node)
        if full in _ONLY_BASES and not isinstance(parent, ast.ClassDef):
            return f"{name} can only be a class's base. Write `class Name({name}):`."
        if is_module(owner) or owner in language.MODULES_OF_ANNOTATIONS:
            return _of_member(owner, name)
        if isinstance(node, ast.Name):
            is_known = is_module(full) or isinstance(parent, ast.Attribute)
            return "" if is_known else f"{full} is not in the sandbox. {_INSTEAD}"
        module, _, member = owner.rpartition(".")
        if not (is_module(module) and member in members_of(module)):
            return "" if is_module(full.partition(".")[0]) else f"{full} is not in the sandbox. {_INSTEAD}"
        known = [
            each for each in dir(pkgutil.resolve_name(owner)) if each in language.METHODS | language.CLASS_CONSTANTS
        ]
        is_of_a_class = isinstance(members_of(module)[member], type) and name not in language.SPECIAL_ATTRIBUTES
        return f"{full} is not in the sandbox. {choices(name, known)}" if is_of_a_class and name not in known else ""

    # Attributes and calls

    def _of_attribute(self, node: ast.Attribute) -> str:
        name, owner = node.attr, dotted(node.value)
        if isinstance(node.ctx, ast.Del):
            return "an attribute cannot be deleted. Set it to None."
        if name.startswith("__") and name.endswith("__") and name not in language.SPECIAL_ATTRIBUTES:
            return f"{name} is not in the sandbox. Use the operator or the builtin that it stands for."
        if name == "__name__" and isinstance(node.value, ast.Name) and owner not in ("cls", *self._annotations.classes):
            return "only a class has a __name__ here. Write the name out, or use type(value).__name__."
        if isinstance(node.ctx, ast.Store) and owner in self._functions and self._imports.variables[owner] == 1:
            return "a function has no attributes here. Keep the value in a variable."
        if name.startswith("__") and not name.endswith("__") and len(self._classes_using(name)) > 1:
            return f"two classes cannot each have a private {name} here. Rename one."
        if name == "traps":
            return "a context's traps cannot be changed. Test the result, or catch the exception."
        is_known = name in ("args", *language.SPECIAL_ATTRIBUTES, *self._own_attributes)
        if owner in self._errors and not is_known:
            return f"an exception has only its class and its text here, and no {name}. Use str({owner})."
        return ""

    def _of_call(self, node: ast.Call) -> str:
        callee = node.func
        module, _, member = self._imports.full_name(callee).rpartition(".")
        if dotted(callee) == "super" and "super" not in self._names.variables:
            method = self._around(node, ast.FunctionDef)
            is_in_method = method is not None and isinstance(self._parents.get(method), ast.ClassDef)
            is_usual = is_in_method and not node.args and isinstance(self._parents.get(node), ast.Attribute)
            return "" if is_usual else "super can only be written as super().name, in a method."
        if problem := self._of_builtin(node):
            return problem
        if is_module(module):
            return self._of_arguments(node, member, members_of(module).get(member))
        if (
            not isinstance(callee, ast.Attribute)
            or callee.attr in self._own_attributes
            or self._imports.may_be_member(callee)
        ):
            return ""
        if callee.attr not in language.METHODS | language.SPECIAL_ATTRIBUTES and not self._imports.full_name(callee):
            return f".{callee.attr}() is not in the sandbox. {suggestion(callee.attr, language.METHODS) or _INSTEAD}"
        is_only_ours = callee.attr.startswith("model_")
        return self._of_arguments(node, callee.attr, language.OUR_METHODS[callee.attr]) if is_only_ours else ""

    def _of_builtin(self, call: ast.Call) -> str:
        match self._annotations.last_name(call.func) or getattr(call.func, "attr", ""), call.args:
            case "type", [_, _, _]:
                return "type() cannot make a class. Write a class statement."
            case "hasattr" | "getattr", [_, ast.Constant(value=str(name)), *_] if name.startswith("__"):
                return f"{name} is not in the sandbox. Test with isinstance or callable."
            case "isinstance", [_, kinds] if any(self._is_for_annotations(each) for each in ast.walk(kinds)):
                return "isinstance takes only concrete classes here, such as dict or (list, tuple)."
            case "defaultdict", [ast.Lambda() as factory, *_] if waiting := self._waiting_name(factory):
                return f"a defaultdict's function cannot use {waiting}. Test for the key, and set it."
            case "format", _ if isinstance(text := getattr(getattr(call.func, "value", None), "value", None), str):
                if name := next((each for each in self._properties if f".{each}" in text), ""):
                    return f"format cannot read the property {name}. Use an f-string."
        return ""

    def _is_for_annotations(self, node: ast.AST) -> bool:
        full = self._imports.full_name(node) if isinstance(node, ast.expr) else ""
        return full.rpartition(".")[0] in language.MODULES_OF_ANNOTATIONS

    def _of_pattern(self, node: ast.MatchClass) -> str:
        name = dotted(node.cls) or ""
        own = self._annotations.classes.get(name)
        is_enum = own is not None and self._annotations.kind_of(own) == "enum"
        if name == "object" or is_enum or issubclass(self._outside.get(name, object), BaseException | Enum):
            return f"a pattern cannot test for {name}. Write `case value if isinstance(value, {name}):`."
        read = self._properties & set(node.kwd_attrs)
        return f"a pattern cannot read the property {min(read)}. Test it after `if`." if read else ""

    def _classes_using(self, attribute: str) -> set[ast.AST | None]:
        uses = (node for node in self._nodes if isinstance(node, ast.Attribute) and node.attr == attribute)
        return {self._around(node, ast.ClassDef) for node in uses}

    def _of_arguments(self, call: ast.Call, name: str, function: Function | None) -> str:
        """Say which argument the prelude's form of a function does not take."""
        if getattr(function, "__code__", None) is _IN_CPYTHON:
            given = [*call.args, *(each.value for each in call.keywords)]
            has_function = any(isinstance(each, ast.Lambda) or dotted(each) in self._functions for each in given)
            return f"{name}() takes no function here. Apply the function first." if has_function else ""
        if function is None or not str(getattr(function, "__module__", "")).startswith("wayline."):
            return ""
        taken = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values()) or not taken
        wrong = [each.arg for each in call.keywords if each.arg and each.arg not in taken and not takes_any]
        return f"{name}() does not take {wrong[0]} here. {choices(wrong[0], taken)}" if wrong else ""

    def _is_read_next(self, deleted: ast.Name) -> bool:
        def place(node: ast.Name) -> tuple[int, bool]:
            return node.lineno, isinstance(node.ctx, ast.Store)

        mentions = (node for node in self._nodes if isinstance(node, ast.Name) and node.id == deleted.id)
        following = min((node for node in mentions if node.lineno > deleted.lineno), key=place, default=None)
        return following is not None and isinstance(following.ctx, ast.Load)

    def _around(self, node: ast.AST, kind: type[ast.AST]) -> ast.AST | None:
        outer = self._parents.get(node)
        return outer if outer is None or isinstance(outer, kind) else self._around(outer, kind)

    # Classes

    def _of_class(self, node: ast.ClassDef) -> str:
        kind = self._annotations.kind_of(node)
        statements = (ast.AnnAssign, ast.Pass, ast.Expr)
        if kind in ("model", "dict", "tuple"):
            if not all(isinstance(each, statements) for each in node.body):
                return f"{node.name} can have only fields here. Write functions beside it, or make it a dataclass."
            return self._of_fields(node) if kind == "model" else ""
        if not all(isinstance(each, (*statements, ast.FunctionDef, ast.Assign)) for each in node.body):
            return "a class can hold only fields and methods. Move the other statements out of it."
        if any(isinstance(each, ast.Assign) and not _sets_one_name(each) for each in node.body):
            return "a class's statements each set one ordinary name here. Write them one by one."
        if kind == "enum":
            return self._of_enum(node)
        bases = [dotted(base) or "" for base in node.bases]
        if node.keywords or len(bases) > 1 or not all(map(self._can_be_a_base, bases)):
            return (
                "a class can have one base: an exception, or a class of the program's. Hold anything else in a field."
            )
        return ""

    def _can_be_a_base(self, name: str) -> bool:
        is_own = name in ("object", *self._annotations.classes)
        return is_own or issubclass(self._outside.get(name, object), BaseException)

    def _of_fields(self, node: ast.ClassDef) -> str:
        try:
            self._annotations.of_text(node.name)
        except UnknownType as error:
            return f"{error}."
        return ""

    def _of_enum(self, node: ast.ClassDef) -> str:
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        decorators = {dotted(decorator) for each in methods for decorator in each.decorator_list}
        if decorators - {"property"} or any(each.name == "__init__" for each in methods):
            return "an enum can have only members, methods and properties here. Write a function beside it."
        mixed_in = {self._annotations.last_name(base) for base in node.bases[:-1]}
        return "an enum can mix in only str or int. Leave the other base out." if mixed_in - {"str", "int"} else ""

    def _of_method(self, node: ast.FunctionDef) -> str:
        if any(isinstance(each, ast.Attribute) and each.attr in ("setter", "deleter") for each in node.decorator_list):
            return "a property can only be read here. Write a method that sets it."
        if not (node.name.startswith("__") and node.name.endswith("__")):
            return ""
        if node.name not in language.SPECIAL_METHODS:
            return f"{node.name} would never be called here. Write an ordinary method, and call that."
        if node.name not in language.SPECIAL_METHODS_THAT_WAIT and (waiting := self._waiting_name(node)):
            return f"{node.name} cannot use {waiting}. Use it in __init__ or in an ordinary method."
        return ""

    def _waiting_name(self, function: ast.FunctionDef | ast.Lambda) -> str:
        """Return a tool, a verb or a module that the function or one of its helpers waits for."""
        reached: list[ast.AST] = [function]
        for each in reached:
            called = (loaded_names([each]) | _attributes_in([each])) & self._functions.keys()
            reached += [self._functions[name] for name in sorted(called) if self._functions[name] not in reached]
        modules = {self._imports.names.get(name, "").partition(".")[0] for name in loaded_names(reached)}
        waiting = [*(tool.name for tool in self._names.tools_in(reached)), *sorted(self._names.verbs_in(reached))]
        waiting += sorted(modules & language.MODULES_THAT_WAIT | _attributes_in(reached) & language.METHODS_THAT_WAIT)
        return next(iter(waiting), "")


def _attributes_in(nodes: list[ast.AST]) -> set[str]:
    return {node.attr for node in walk(nodes) if isinstance(node, ast.Attribute)}


def _sets_one_name(node: ast.Assign) -> bool:
    target = node.targets[0]
    return len(node.targets) == 1 and isinstance(target, ast.Name) and target.id not in language.SPECIAL_METHODS


def _of_member(module: str, member: str) -> str:
    known = members_of(module) if is_module(module) else {}
    return "" if member in known else f"{module}.{member} is not in the sandbox. {choices(member, known)}"
