"""Check what a program does with its tools' results against the tools' return types."""

import ast
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from uuid import UUID

from wayline.engine.programs.inference import WRITTEN_FLOAT, Inference, item_of, present
from wayline.engine.tools.tool import Toolbox
from wayline.engine.tools.value_types import TEXT_IN_JSON, ValueType, field_of
from wayline.state.programs.text import Names, dotted, walk
from wayline.state.values import choices

_OF_OBJECTS = ("get", "keys", "values", "items", "model_dump", "model_copy")
"""The methods that a model or a dataclass has in a program."""
_OF_NAMED_TUPLES = ("count", "index", "_asdict", "_replace", "_fields")


def wrong_fields(
    body: list[ast.stmt], names: Names, tools: Toolbox, inputs: Mapping[str, str] | None = None
) -> list[tuple[int, str]]:
    """Return what a program does and a return type rules out, each with its line and the way to write it.

    Nothing is said of a value whose type is in doubt, that may have changed, or whose class the program asks for.
    """
    finder = _Finder(body, types := Inference(body, names, tools, inputs or {}), knows_caps=tools.was_listed)
    for node in () if types.changes_a_result else walk(body):
        finder.check(node)
    return list(dict.fromkeys(finder.found))


class _Finder:
    def __init__(self, body: list[ast.stmt], types: Inference, *, knows_caps: bool) -> None:
        """An author who `knows_caps` was told which tools give only their best matches, and may mean to count those."""
        self.types, self._knows_caps = types, knows_caps
        self.found: list[tuple[int, str]] = []
        self._parents = {child: node for node in walk(body) for child in ast.iter_child_nodes(node)}
        calls = (node for node in walk(body) if isinstance(node, ast.Call) and node.args)
        asking = (call for call in calls if dotted(call.func) in ("isinstance", "hasattr", "type"))
        self._asked_about = {ast.unparse(call.args[0]) for call in asking}

    def check(self, node: ast.AST) -> None:
        match node:
            case ast.Tuple() | ast.List() if (own := self.types[node]).fields and not own.is_a(tuple):
                problem = f"Unpacking {_a(own)} would give its keys. Read its fields by name: {', '.join(own.fields)}."
                self.found.append((node.lineno, problem))
            case ast.Subscript(value=value, slice=key, ctx=ast.Load()):
                self._check_item(value, key)
            case ast.Attribute(value=value, attr=name, ctx=ast.Load()):
                self._check_attribute(value, name)
            case ast.Compare(left=left, ops=ops, comparators=others) if not self._allows_either_form(node):
                for one, op, other in zip([left, *others], ops, others, strict=False):
                    self._check_comparison(one, op, other)
            case ast.Match(subject=subject, cases=cases):
                for pattern in (each for case in cases for each in _alternatives(case.pattern)):
                    self._check_against(subject, pattern, self.types[pattern])
            case ast.BinOp(left=left, op=op, right=right) | ast.AugAssign(target=left, op=op, value=right):
                self._check_arithmetic(left, op, right)
                self._check_arithmetic(right, op, left)
            case ast.Call(func=callee, args=[value]) if self.types.builtin(callee) == "len":
                self._check_length(node, value)
            case ast.Call(func=ast.Name(id="sum"), args=[ast.GeneratorExp(elt=ast.Constant(), generators=[source])]):
                self._check_count(node, source.iter)
            case ast.Call(func=ast.Attribute(value=value, attr=name), args=[_, *_]):
                self._check_method(node, value, name)

    def _refuse(self, value: ast.expr, problem: str) -> None:
        if (text := ast.unparse(value)) not in self._asked_about:
            self.found.append((value.lineno, f"{text} {problem}"))

    def _refuse_as_text(self, value: ast.expr) -> None:
        own = self.types[value]
        self._refuse(value, f"is {_a(own)}, and no text. For its text, write {_as_text(ast.unparse(value), own)}.")

    def _check_field(self, value: ast.expr, name: str) -> None:
        owner = self.types[value]
        if not (owner.is_open or field_of(owner, name) or _in_a_subclass(owner, name)):
            self._refuse(value, f"has no field {name!r}. {choices(name, owner.fields)}")

    def _check_item(self, value: ast.expr, key: ast.expr) -> None:
        owner = self.types[value]
        if _was_text(owner):
            self._refuse_as_text(value)
        elif owner.is_a(set, frozenset):
            self._refuse(value, f"is a set, which has no order. Index sorted({ast.unparse(value)}).")
        elif owner.is_a(dict) and not owner.fields:
            self._check_member(value, key)
        elif isinstance(key, ast.Constant) and isinstance(name := key.value, str) and name not in self.types.stored:
            if owner.is_a(tuple) and name in owner.fields:
                self._refuse(value, f"is a named tuple, which has no keys. Write {ast.unparse(value)}.{name}.")
            elif owner.fields:
                self._check_field(value, name)
            elif owner.is_a(str, int, float, list, tuple):
                self._refuse(value, f"is {_a(owner)}, so it has no field {name!r}.")

    def _check_attribute(self, value: ast.expr, name: str) -> None:
        owner = self.types[value]
        if _was_text(owner) and hasattr(str, name) and not hasattr(owner.kind, name):
            self._refuse_as_text(value)
        methods = _OF_OBJECTS if owner.is_object else _OF_NAMED_TUPLES if owner.is_a(tuple) else dir(dict)
        if not owner.fields or name in (*owner.fields, *methods, *self.types.stored) or name.startswith("__"):
            return
        if meant := next((own for own, each in owner.fields.items() if each.alias == name), None):
            self._refuse(value, f"has {name!r} only as an alias. Write {ast.unparse(value)}.{meant}.")
        elif hasattr(owner.kind, name):
            problem = f"brings only its fields into a program, and no method or property such as {name}."
            self._refuse(value, f"{problem} Work it out from these: {', '.join(owner.fields)}.")
        else:
            self._check_field(value, name)

    def _check_method(self, call: ast.Call, value: ast.expr, name: str) -> None:
        owner, given = self.types[value], self.types[first := call.args[0]]
        if name == "get" and (len(call.args) == 1 or not owner.fields) and not owner.is_a(tuple):
            self._check_item(value, first)
        elif name == "replace" and owner.is_a(date, time) and given.is_a(str):
            self._refuse_as_text(value)
        elif name in ("fromisoformat", "strptime") and given.is_a(date, time):
            self._refuse(first, f"is {_a(given)} already. Use it as it is, with no {name}.")
        elif dotted(call.func) == "json.dumps" and not self.types.stored and (part := _not_json(given)):
            if not any(each.arg in ("default", "cls", None) for each in call.keywords):
                self._refuse(first, f"holds {_a(part)}, which json.dumps does not take. Give it default=str.")
        elif name == "join" and isinstance(value, ast.Constant) and _was_text(item := item_of(given)):
            self._refuse(first, f"has {_a(item)} for each item, and join takes text. Join {_as_text('item', item)}.")

    def _check_comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> None:
        one, other = self.types[left], self.types[right]
        if not isinstance(op, ast.In | ast.NotIn):
            self._check_against(left, right, other)
            self._check_against(right, left, one)
        elif other.is_a(*TEXT_IN_JSON) and one.is_a(str):
            self._refuse_as_text(right)
        elif other.is_a(str):
            self._check_against(left, right, other)
        else:
            self._check_member(right, left)

    def _check_member(self, collection: ast.expr, sought: ast.expr) -> None:
        """Refuse to look for a key or an item that cannot be there."""
        owner = self.types[collection]
        held = item_of(owner)
        if self.types[sought].is_a(str) and (_was_text(held) or (owner.is_a(dict) and held.is_a(int, float))):
            part = "key" if owner.is_a(dict) else "item"
            self._refuse(collection, f"has {_a(held)} for each {part}, and no text. Look for {_written(held, sought)}.")
        elif held.is_a(str):
            self._check_against(sought, getattr(collection, "elts", [collection])[0], held)

    def _check_against(self, value: ast.expr, other: ast.expr, other_type: ValueType) -> None:
        """Refuse to compare a value with what it can never equal."""
        own = self.types[value]
        is_its_number = own.is_a(Enum) and not own.is_a(int, float) and other_type == ValueType(int)
        if _was_text(own) and (other_type.is_a(str) or is_its_number):
            ways = f"Compare {_as_text(ast.unparse(value), own)}, or compare it with {_written(own, other)}."
            self._refuse(value, f"is {_a(own)}, which never equals {'a number' if is_its_number else 'a text'}. {ways}")
        elif own.kind is tuple and isinstance(other, ast.List):
            self._refuse(value, "is a tuple, which never equals a list. Compare it with a tuple.")

    def _allows_either_form(self, test: ast.Compare) -> bool:
        """Return whether a test has a twin for the value's other form, as in `s == "open" or s.value == "open"`."""
        both, subject = self._parents[test], ast.unparse(test.left)
        for twin in both.values if isinstance(both, ast.BoolOp) else ():
            match twin:
                case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as op], comparators=[right]):
                    is_by_text = ast.unparse(left) in (f"{subject}.value", f"{subject}.name", f"str({subject})")
                    is_by_value = ast.unparse(left) == subject and not isinstance(right, ast.Constant)
                    if twin is not test and isinstance(test.ops[0], type(op)) and (is_by_text or is_by_value):
                        return True
        return False

    def _check_arithmetic(self, value: ast.expr, op: ast.operator, other: ast.expr) -> None:
        if self.types[value].is_a(Decimal) and self.types[other] == WRITTEN_FLOAT:
            number = ast.unparse(other)
            exact = f"Decimal({number!r})" if isinstance(other, ast.Constant) else f"Decimal(str({number}))"
            self._refuse(value, f"is a Decimal, which does no arithmetic with a float. Write {exact}.")
        elif _was_text(self.types[value]) and self.types[other].is_a(str) and isinstance(op, ast.Add):
            self._refuse_as_text(value)

    def _check_length(self, call: ast.Call, value: ast.expr) -> None:
        own = self.types[value]
        lists = [name for name, each in own.fields.items() if present(each.type).is_a(list)]
        if own.is_a(*TEXT_IN_JSON):
            self._refuse_as_text(value)
        elif lists and not own.is_a(tuple):
            counted = f"len({ast.unparse(value)}[{lists[0]!r}])"
            self._refuse(value, f"is {_a(own)}, so len would count its fields. Count a list in it: {counted}.")
        self._check_count(call, value)

    def _check_count(self, call: ast.Call, value: ast.expr) -> None:
        """Refuse to take the top of a ranking for all that matches. Its length may serve to walk it or to test it."""
        if (best := self.types[value].only_best) is None or self._knows_caps:
            return
        match self._parents[call]:
            case ast.Compare(ops=[op], comparators=[ast.Constant(value=int(number))]):
                is_a_count = number > best.count or (number == best.count and not isinstance(op, ast.GtE | ast.Lt))
            case ast.Call(func=callee):
                is_a_count = dotted(callee) not in ("range", "min", "bool", "print")
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp() | ast.BinOp(op=ast.Sub()):
                is_a_count = False
            case parent:
                is_a_count = getattr(parent, "test", None) is not call
        if is_a_count:
            problem = f"comes from only the best {best.count} matches, so it cannot tell how many there are."
            self._refuse(value, f"{problem} Have the tool give them all, or count a slice such as [:{best.count}].")


def _was_text(own: ValueType) -> bool:
    """Return whether a value equals no text, though JSON has it as one."""
    return own.is_a(*TEXT_IN_JSON, Enum) and not own.is_a(str)


def _not_json(own: ValueType) -> ValueType | None:
    """Return a part of a value that JSON has no form for, and that is not optional."""
    if own.is_object or own.is_a(set, frozenset, bytes) or (_was_text(own) and not own.is_a(int, float)):
        return own
    parts = [*own.parts, *(each.type for each in own.fields.values() if each.is_required)]
    return next(filter(None, map(_not_json, parts)), None)


def _alternatives(pattern: ast.pattern) -> list[ast.expr]:
    options = pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]
    return [option.value for option in options if isinstance(option, ast.MatchValue)]


def _in_a_subclass(own: ValueType, name: str) -> bool:
    """Return whether a subclass of a model or a dataclass, which its tool may return too, has this field."""
    kinds = [own.kind] if own.kind and own.is_object else []
    for kind in kinds:
        kinds += kind.__subclasses__()
    fields = [getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", ()) for kind in kinds]
    return any(name in each and name not in fields[0] for each in fields[1:])


def _a(own: ValueType) -> str:
    name = getattr(own.kind, "__name__", "value")
    return f"a member of {name}" if own.is_a(Enum) else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def _as_text(value: str, own: ValueType) -> str:
    return f"{value}.value" if own.is_a(Enum) else f"{value}.isoformat()" if own.is_a(date, time) else f"str({value})"


def _written(own: ValueType, text: ast.expr) -> str:
    """Return how to write the value of this type that a text stands for."""
    if own.kind and issubclass(own.kind, Enum) and isinstance(text, ast.Constant):
        meant = (member.name for member in own.kind if text.value in (member.value, member.name))
        return next((f"{own.kind.__name__}.{name}" for name in meant), _a(own))
    if own.kind and isinstance(text, ast.Constant) and own.is_a(date, time, Decimal, UUID, int, float):
        return f"{own.kind.__name__}{'.fromisoformat' if own.is_a(date, time) else ''}({text.value!r})"
    return _a(own)
