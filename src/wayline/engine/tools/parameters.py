"""A function's parameters as a pydantic model, and the way back from valid values to a call."""

import contextlib
import inspect
import json
import warnings
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, Unpack, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning

from wayline.engine.tools.callables import (
    IDEMPOTENCY_KEY,
    Function,
    Unresolved,
    bound_names,
    fields_of,
    for_pydantic,
    holds_table,
    layers,
    signature_of,
    wanted,
    wants_callbacks,
)
from wayline.state.errors import AuthorError

_LEFT_OUT: Any = object()
"""The default of a key of `**options: Unpack[Options]` that is not required."""


@dataclass(frozen=True)
class Parameters:
    """The model's fields have made-up names, with the shown ones as aliases, since pydantic reserves some names."""

    signature: inspect.Signature
    model: type[BaseModel]
    names: dict[str, str]
    """The function's name for each field."""
    hidden: frozenset[str]
    """Names that a model must not give, even where `**options` would take them."""

    @classmethod
    def of(cls, function: Function, tool: str) -> "Parameters":
        signature = _checked_signature(function, tool)
        fields: dict[str, FieldInfo] = {}
        others = None
        for parameter in signature.parameters.values():
            if not _is_ours_to_give(parameter):
                hint = _hint(parameter, tool)
                if parameter.kind is not Parameter.VAR_KEYWORD:
                    fields |= _field(parameter, hint, tool)
                elif get_origin(hint) is Unpack:
                    fields |= _unpacked(get_args(hint)[0], tool)
                else:
                    _check_schema(others := hint, parameter.name, tool)
        shown = [shown_name(name, field) for name, field in fields.items()]
        if twice := next((name for name in shown if shown.count(name) > 1), None):
            raise AuthorError(f"Two parameters of the tool {tool!r} are shown as {twice!r}. Change an alias.")
        named = {name for name, p in signature.parameters.items() if p.kind is not Parameter.VAR_KEYWORD}
        hidden = (named | bound_names(function)) - set(shown)
        return cls(
            signature, _model(fields, others), {f"p{n}": name for n, name in enumerate(fields)}, frozenset(hidden)
        )

    def schema(self) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PydanticJsonSchemaWarning)  # for a default that is no JSON
            schema = self.model.model_json_schema()
        for field in self.model.model_fields.values():
            if field.default is _LEFT_OUT:
                schema["properties"][field.validation_alias].pop("default", None)
        return schema

    def values(self, given: dict[str, Any]) -> dict[str, Any]:
        """Validate the values, and key them by the function's names. A plain default is the function's own object."""
        ours = {name: value for name, value in given.items() if name in self.hidden}
        valid = validated(self.model, {name: value for name, value in given.items() if name not in ours})
        values = dict(valid.model_extra or {})
        for key, name in self.names.items():
            field = self.model.model_fields[key]
            is_made = key in valid.model_fields_set or field.default_factory is not None
            if (value := getattr(valid, key) if is_made else field.default) is not _LEFT_OUT:
                values[name] = value
        return {**values, **ours}

    def arguments(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Place the values for a call, by keyword wherever Python allows it, since decorators often look there."""
        named, listed = dict(values), self.signature.parameters.values()
        rest = next((named.pop(p.name, ()) for p in listed if p.kind is Parameter.VAR_POSITIONAL), ())
        by_place = [Parameter.POSITIONAL_ONLY, *([Parameter.POSITIONAL_OR_KEYWORD] if rest else [])]
        return [*(named.pop(p.name, p.default) for p in listed if p.kind in by_place), *rest], named


def validated(model: type[BaseModel], args: dict[str, Any]) -> BaseModel:
    """Validate as Python and then as JSON, where alone a strict model takes a date as text or a tuple as a list."""
    try:
        return model.model_validate(args)
    except ValidationError as error:
        with contextlib.suppress(TypeError, ValidationError):
            return model.model_validate_json(json.dumps(args))
        raise error from None


def shown_name(name: str, field: FieldInfo) -> str:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)


def _checked_signature(function: Function, tool: str) -> inspect.Signature:
    try:
        signature = signature_of(function)
    except (ValueError, TypeError) as error:
        raise AuthorError(
            f"The parameters of the tool {tool!r} cannot be read: {error}. Wrap it in a function of your own."
        ) from None
    listed = list(signature.parameters.values())
    is_bare = [p.kind for p in listed if p.annotation is p.empty] == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]
    if is_bare and len(listed) == 2:
        raise AuthorError(
            f"The tool {tool!r} takes only *args and **kwargs, so a model cannot know what to give it. "
            "Name its parameters. If a decorator hides them, put @functools.wraps on the decorator's inner function."
        )
    if listed and listed[0].name in ("self", "cls") and _is_unbound(function, listed[0]):
        raise AuthorError(f"The tool {tool!r} is a method with no object. Give instance.{tool}, with no @tool on it.")
    return signature


def _is_unbound(function: Function, first: Parameter) -> bool:
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    is_in_class = bool(owner) and not owner.endswith("<locals>")
    return is_in_class and first.annotation is first.empty and not any(map(inspect.ismethod, layers(function)))


def _is_ours_to_give(parameter: Parameter) -> bool:
    is_manager = parameter.name == "run_manager" and parameter.annotation is parameter.empty
    return (
        parameter.name == IDEMPOTENCY_KEY
        or wanted(parameter.annotation) is not None
        or wants_callbacks(parameter)
        or (is_manager and parameter.default is None)
    )


def _hint(parameter: Parameter, tool: str) -> Any:
    if isinstance(parameter.annotation, Unresolved):
        raise AuthorError(
            f"The type of {parameter.name!r} in the tool {tool!r} cannot be found: {parameter.annotation.reason}. "
            "Import or define it at the top of the module, and not under TYPE_CHECKING."
        )
    return Any if parameter.annotation is parameter.empty else parameter.annotation


def _field(parameter: Parameter, hint: Any, tool: str) -> dict[str, FieldInfo]:
    """Nothing for a parameter that has a default, and a type that no model could give."""
    if holds_table(type(parameter.default)):
        return {}
    hint = for_pydantic(hint)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        field = FieldInfo.from_annotated_attribute(list[hint], Field(default_factory=list))
    elif parameter.default is parameter.empty:
        field = FieldInfo.from_annotation(hint)
    else:
        field = FieldInfo.from_annotated_attribute(hint, parameter.default)
    field.description = field.description or next((note for note in field.metadata if isinstance(note, str)), None)
    try:
        _check_schema(_rebuilt(parameter.name, field), parameter.name, tool)
    except AuthorError:
        if parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo):
            raise
        return {}
    return {parameter.name: field}


def _unpacked(options: type, tool: str) -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, (hint, is_required) in fields_of(options).items():
        default = Parameter.empty if is_required else _LEFT_OUT
        fields[name] = _field(Parameter("key", Parameter.KEYWORD_ONLY, default=default), hint, tool)["key"]
    return fields


def _check_schema(hint: Any, name: str, tool: str) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            TypeAdapter(for_pydantic(hint)).json_schema()
    except (PydanticUserError, TypeError) as error:
        reason = str(error).splitlines()[0].split(". ")[0].rstrip(".")
        raise AuthorError(
            f"A model cannot give {name!r} to the tool {tool!r}: {reason}. "
            "Use a type that JSON can hold, or fix its value with functools.partial, or get it from ToolRuntime."
        ) from None


def _rebuilt(name: str, field: FieldInfo) -> Any:
    parts = field.asdict()
    attributes: dict[str, Any] = {**parts["attributes"], "alias": None, "validation_alias": shown_name(name, field)}
    annotation = parts["annotation"]
    return Annotated[annotation, *parts["metadata"], Field(**attributes)]


def _model(fields: dict[str, FieldInfo], others: Any) -> type[BaseModel]:
    made: dict[str, Any] = {f"p{n}": _rebuilt(name, field) for n, (name, field) in enumerate(fields.items())}
    if others is not None:
        made["__pydantic_extra__"] = (dict[str, for_pydantic(others)], Field(init=False))  # type: ignore[misc]
    return create_model("Arguments", __config__=ConfigDict(extra="ignore" if others is None else "allow"), **made)
