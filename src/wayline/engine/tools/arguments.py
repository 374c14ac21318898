"""What a tool takes: the schema that a model is shown, and the check of what it then gives."""

import contextlib
import functools
import inspect
import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields
from pydantic import BaseModel, ValidationError, create_model

from wayline.engine.tools.callables import IDEMPOTENCY_KEY, bound_names, takes_bytes, wanted, wants_callbacks
from wayline.engine.tools.functions import FunctionTool
from wayline.engine.tools.parameters import shown_name, validated
from wayline.engine.tools.schemas import shown_parameters
from wayline.state import tables
from wayline.state.errors import AuthorError
from wayline.state.references import references
from wayline.state.values import clip

if TYPE_CHECKING:
    from wayline.engine.tools.validation import Validator

Place = list[Any]


class Arguments:
    """A tool's arguments, as a JSON schema declares them."""

    def __init__(
        self, declared: dict[str, Any], function: FunctionTool | None = None, *, is_closed: bool = False
    ) -> None:
        """`is_closed` refuses other names where the schema, which is ours, does not say so."""
        self._declared, self._function, self._is_closed = declared, function, is_closed
        self.shown, self.choice = shown_parameters(declared)
        self.injected: dict[str, Any] = _asked_by(function)
        """The parameters that the model does not give, each with what it asks for."""
        if "properties" not in declared and not self.shown["properties"] and self._takes_any_name:
            self.shown.setdefault("additionalProperties", True)

    def problems(self, args: dict[str, Any], steps: Container[str] | None = None) -> list[str]:
        """List what is wrong with the arguments. In a plan, a value that refers to one of `steps` is checked later."""
        unknown = [name for name in args if name not in self.shown["properties"] and not self._takes(name, args)]
        found = [f"there is no parameter {name!r}" for name in unknown]
        found += [f"{name} is missing" for name in self.shown.get("required", []) if name not in args]
        is_explained = bool(found)
        for place, message in self._errors(args):
            if steps is not None and any(references(_at(args, place), steps)):
                continue
            if tables.name_of(_at(args, place)):  # it is checked as rows or as a frame, when the call is made
                continue
            if place and place[0] in args and place[0] not in unknown:
                found.append(f"{'.'.join(map(str, place))}: {clip(message, 200)}")
            elif not place and not is_explained:
                found.append(clip(message, 200))
        return found

    @functools.cached_property
    def taking_bytes(self) -> set[str]:
        """The parameters that the function annotates as taking bytes, whatever a model is shown of them."""
        listed = self._function.signature.parameters.values() if self._function else ()
        return {p.name for p in listed if p.kind is not p.VAR_POSITIONAL and takes_bytes(p.annotation)}

    def received(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return valid arguments as the function would get them: `"500"` as a number, and with the defaults."""
        declared = self.shown["properties"].items()
        return {name: own["default"] for name, own in declared if isinstance(own, dict) and "default" in own} | args

    def unfit(self, args: dict[str, Any]) -> set[str]:
        """Return the names of the arguments that must be given as JSON. With only a schema, that is all of them."""
        return set(args)

    def _takes(self, name: str, args: dict[str, Any]) -> bool:
        """Say if an undeclared name is allowed. `dry_run` for `dryRun` is not: a server would ignore it and act."""
        unused = {_bare(declared) for declared in self.shown["properties"] if declared not in args}
        is_closed = self.shown.get("additionalProperties") is False and "patternProperties" not in self.shown
        return self._takes_any_name and not (is_closed or name in self._reserved or _bare(name) in unused)

    @functools.cached_property
    def _takes_any_name(self) -> bool:
        listed = self._function.signature.parameters.values() if self._function else ()
        return any(p.kind is p.VAR_KEYWORD for p in listed) if self._function else not self._is_closed

    @functools.cached_property
    def _reserved(self) -> set[str]:
        """The function's own parameters that are not shown, which `**others` must be no way to."""
        if self._function is None:
            return set()
        listed = self._function.signature.parameters.values()
        named = {p.name for p in listed if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        return named | bound_names(self._function.function) | set(self.injected)

    def _errors(self, args: dict[str, Any]) -> list[tuple[Place, str]]:
        return self._validator.errors(args)

    @functools.cached_property
    def _validator(self) -> "Validator":
        from wayline.engine.tools.validation import Validator

        return Validator(self._declared)


class ModelArguments(Arguments):
    """A tool's arguments, as a pydantic model declares them. `names` has the function's name for each shown field."""

    def __init__(
        self, model: type[BaseModel], schema: dict[str, Any], names: dict[str, str], function: FunctionTool | None
    ) -> None:
        super().__init__(schema, function)
        self._names = names
        others: dict[str, Any] = {name: (Any, None) for name in model.model_fields if name not in names}
        self._model = create_model(model.__name__, __base__=model, **others) if others else model

    def received(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return the validated values, by the names that are shown and by the function's own."""
        valid, fields = validated(self._model, args), self._model.model_fields
        own = {name: getattr(valid, key) for key, name in self._names.items()}
        shown = {shown_name(name, fields[key]): own[name] for key, name in self._names.items()}
        return {**(valid.model_extra or {}), **own, **shown}

    def unfit(self, args: dict[str, Any]) -> set[str]:
        return {place[0] for place, _ in self._errors(args) if place}

    def _takes(self, name: str, args: dict[str, Any]) -> bool:
        is_a_field = name in self._names.values() or name in self._model.model_fields
        return self._model.model_config.get("extra") == "allow" and not is_a_field and super()._takes(name, args)

    def _errors(self, args: dict[str, Any]) -> list[tuple[Place, str]]:
        try:
            validated(self._model, args)
        except ValidationError as error:  # a validator of the whole model may count on what is injected
            return [(list(e["loc"]), e["msg"]) for e in error.errors() if e["loc"] or not self.injected]
        except Exception:  # a validator of the user's own: it fails again in the call, which reports it
            return []
        return []


def arguments_of(tool: BaseTool) -> Arguments:
    function = tool if isinstance(tool, FunctionTool) else None
    if function and (own := function.parameters):
        arguments: Arguments = ModelArguments(own.model, own.schema(), own.names, function)
        if IDEMPOTENCY_KEY in own.signature.parameters:
            arguments.injected[IDEMPOTENCY_KEY] = IDEMPOTENCY_KEY
        return arguments
    if isinstance(tool.args_schema, dict):
        return Arguments(tool.args_schema, function)
    return _of_langchain_model(tool, function)


def _of_langchain_model(tool: BaseTool, function: FunctionTool | None) -> Arguments:
    """LangChain's schema leaves out what is injected, but also the aliases by which the model validates."""
    schema, model = convert_to_openai_tool(tool)["function"].get("parameters", {}), tool.args_schema
    if not isinstance(model, type):
        return Arguments(schema, is_closed=True)
    hints = get_all_basemodel_annotations(model)
    injected = {name: kind for name, hint in hints.items() if (kind := wanted(hint))} | _asked_by(function)
    injected |= {IDEMPOTENCY_KEY: IDEMPOTENCY_KEY} if IDEMPOTENCY_KEY in hints else {}
    if not issubclass(model, BaseModel):  # pydantic 1
        names = {name: name for name in schema.get("properties", ()) if name not in injected}
        arguments = Arguments(_renamed(schema, names), is_closed=True)
    else:
        fields = {name: field for name, field in get_fields(model).items() if name not in injected}
        by_alias = model.model_config.get("validate_by_alias", True)
        shown = _renamed(schema, {n: shown_name(n, field) if by_alias else n for n, field in fields.items()})
        if model.model_config.get("extra") == "allow":
            shown["additionalProperties"] = True
        arguments = ModelArguments(model, shown, {name: name for name in fields}, function)
    arguments.injected = injected
    return arguments


def check_fit(tool: BaseTool, arguments: Arguments) -> None:
    """Refuse a schema of the user's with which the function could never be called."""
    if not isinstance(tool, FunctionTool):
        lost = {
            "v__args",
            "v__kwargs",
            *(("config", "run_manager", "self") if isinstance(tool, StructuredTool) else ()),
        }
        for name in lost.intersection(arguments.shown["properties"]):
            raise AuthorError(
                f"LangChain would not pass {name.removeprefix('v__')!r} to the tool {tool.name!r}, which is of your "
                "own class. Rename the parameter, or give a plain function."
            )
        return
    if tool.parameters or not inspect.isfunction(tool.function):
        return
    listed = inspect.signature(tool.function, follow_wrapped=False).parameters  # a decorator may supply some
    names = list(get_fields(tool.args_schema) if isinstance(tool.args_schema, type) else arguments.shown["properties"])
    if not any(p.kind is p.VAR_KEYWORD for p in listed.values()):
        for name in (name for name in names if name not in listed):
            raise AuthorError(
                f"The schema of the tool {tool.name!r} has {name!r}, which its function does not take. "
                "Add the parameter, or take it out of the schema."
            )
    for name, parameter in tool.signature.parameters.items():
        is_single = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_needed = name in listed and is_single and parameter.default is parameter.empty
        if is_needed and not (name in names or wanted(parameter.annotation) or wants_callbacks(parameter)):
            raise AuthorError(
                f"The function of the tool {tool.name!r} needs {name!r}, which is not in its schema. "
                "Add it there, or give it a default."
            )


def _renamed(schema: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Return the schema with only these properties, under their new names."""
    properties = {names[name]: own for name, own in schema.get("properties", {}).items() if name in names}
    required = {"required": [names[n] for n in schema["required"] if n in names]} if "required" in schema else {}
    return {**schema, "properties": properties, **required}


def _asked_by(function: FunctionTool | None) -> dict[str, Any]:
    """Return the injected parameters of the function, which its schema may leave out. The tool passes the config."""
    listed = function.signature.parameters.values() if function else ()
    return {p.name: kind for p in listed if (kind := wanted(p.annotation)) not in (None, RunnableConfig)}


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold() or name


def _at(value: Any, place: Place) -> Any:
    """Follow an error's path into the value, as far as the value goes."""
    with contextlib.suppress(KeyError, IndexError, TypeError):
        for part in place:
            value = value if isinstance(value, str) or tables.is_reference(value) else value[part]
    return value
