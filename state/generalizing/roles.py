"""What a literal is used for, and what that suggests as its name."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wayline.state.generalizing.holes import Hole
from wayline.state.programs.names import dotted, python_name

Use = Literal["argument", "variable", "field", "operand", "answer", "remark", "other"]
"""`argument`: of a tool or of the program's own function. `field`: compared with one. `remark`: printed or raised."""
_WRAPPERS = (ast.List, ast.Tuple, ast.JoinedStr)


@dataclass(frozen=True)
class Role:
    use: Use
    name: str = ""
    line: str = ""
    """The code around it, for messages."""

    @property
    def is_prose(self) -> bool:
        """Whether it is only for people to read."""
        return self.use in ("answer", "remark")


class Roles:
    def __init__(self, module: ast.Module, tools: Mapping[str, Mapping[str, Any]]) -> None:
        nodes = list(ast.walk(module))
        self._parameters = {python_name(name): list(tool.get("parameters") or ()) for name, tool in tools.items()}
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                self._parameters.setdefault(node.name, [arg.arg for arg in node.args.args])
        returned = {id(node.value) for node in module.body if isinstance(node, ast.Return)}
        self._answer_is_read = any(
            isinstance(node, ast.Name) and node.id == "answer" and isinstance(node.ctx, ast.Load)
            for node in nodes
            if id(node) not in returned
        )

    def of(self, hole: Hole) -> Role:
        if isinstance(hole.value, str) and (use := self._as_prose(hole)):
            return Role(use, "text")
        chain = [hole.node, *hole.around]
        while isinstance(chain[1], _WRAPPERS):
            del chain[0]
        use, name = self._use(chain[0], chain[1])
        shown = next(node for node in chain[1:] if not isinstance(node, ast.keyword))
        return Role(use, name, ast.unparse(shown).split("\n")[0].strip())

    def _use(self, node: ast.AST, parent: ast.AST) -> tuple[Use, str]:
        match parent:
            case ast.keyword(arg=str(name)):
                return "argument", name
            case ast.Call(func=callee, args=args) if (called := dotted(callee) or "") in self._parameters:
                names = [name for arg, name in zip(args, self._parameters[called], strict=False) if arg is node]
                return "argument", "".join(names)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                return "variable", name
            case ast.For(target=ast.Name(id=name)) | ast.comprehension(target=ast.Name(id=name)):
                return "variable", name
            case ast.Dict(keys=keys, values=values):
                key = next((key for key, value in zip(keys, values, strict=True) if value is node), None)
                return "other", str(getattr(key, "value", ""))
            case ast.Compare(left=left, comparators=[right, *_]):
                other = right if left is node else left
                return "other" if isinstance(other, ast.Name) else "field", _field_in(other)
            case ast.BinOp():
                return "operand", ""
            case ast.Slice():
                return "other", "count"
        return "other", ""

    def _as_prose(self, hole: Hole) -> Use | None:
        """Whether a text is only for people to read, so that no call depends on it."""
        for node, parent in zip((hole.node, *hole.around), hole.around, strict=False):
            match parent:
                case ast.JoinedStr() | ast.BinOp(op=ast.Add()):
                    continue
                case ast.IfExp(test=test) if test is not node:
                    continue
                case ast.BoolOp(values=[*_, last]) if last is node:
                    continue
                case ast.Assign(targets=[ast.Name(id="answer")]) | ast.AugAssign(target=ast.Name(id="answer")):
                    return None if self._answer_is_read else "answer"
                case ast.Return() if not any(isinstance(outer, ast.FunctionDef) for outer in hole.around):
                    return "answer"
                case ast.Call(func=ast.Name(id="print" | "replan")):
                    return "remark"
                case ast.Call() if any(isinstance(outer, ast.Raise) for outer in hole.around):
                    return None if dotted(parent.func) in self._parameters else "remark"
            break
        return None


def _field_in(node: ast.AST) -> str:
    match node:
        case ast.Subscript(slice=ast.Constant(value=str(name))) | ast.Attribute(attr=name) | ast.Name(id=name):
            return name
        case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(name)), *_]):
            return name
        case ast.Call(func=ast.Name(id="len")):
            return "count"
        case ast.Call(func=ast.Attribute(value=inner)) | ast.Call(args=[inner, *_]) | ast.Subscript(value=inner):
            return _field_in(inner)
    return ""
