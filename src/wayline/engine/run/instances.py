"""Make a model or a dataclass again from its stored fields, without changing them."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, RootModel


class NewField(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"its class has gained the field {name!r}, which needs a default")


def config_of(cls: type) -> Mapping[str, Any]:
    """Return the config of a model or a pydantic dataclass. That of any other class is empty."""
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def takes_names(cls: type) -> bool:
    """Whether a class takes its fields' names as well as their aliases."""
    return any(map(config_of(cls).get, ("validate_by_name", "populate_by_name")))


def model_from(cls: type[BaseModel], stored: dict[str, Any], extra: dict[str, Any], unset: Collection[str]) -> Any:
    """Return the model with these fields. One that the class has gained gets its default, or raises without one."""
    fields: dict[str, Any] = {}
    for name, field in cls.__pydantic_fields__.items():
        if name in stored or name in extra:
            fields[name] = stored[name] if name in stored else extra.pop(name)
        elif not field.is_required():
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
        elif not field.exclude:
            raise NewField(name)
    model = cls.__new__(cls)
    object.__setattr__(model, "__dict__", fields)
    object.__setattr__(model, "__pydantic_fields_set__", {*(fields.keys() & stored), *extra}.difference(unset))
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra if cls.model_config.get("extra") == "allow" else None)
        object.__setattr__(model, "__pydantic_private__", None)
    excluded = [name for name, field in cls.__pydantic_fields__.items() if field.exclude]
    if cls.__private_attributes__ or excluded:
        after = [
            each.func for each in cls.__pydantic_decorators__.model_validators.values() if each.info.mode == "after"
        ]
        made = _copy_after(model, [lambda scratch: scratch.model_post_init(None), *after])
        fields |= {name: value for name, value in vars(made).items() if name in excluded}
        if cls.__private_attributes__:
            object.__setattr__(model, "__pydantic_private__", made.__pydantic_private__)
    return model


def dataclass_from(cls: Any, stored: dict[str, Any], *, has_others: bool) -> Any:
    """Return the dataclass with these fields, as `model_from` does. `has_others` if it had other attributes too."""
    instance = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in stored:
            value = stored[field.name]
        elif (described := getattr(cls, "__pydantic_fields__", {}).get(field.name)) and not described.is_required():
            value = described.get_default(call_default_factory=True, validated_data=stored)
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif (value := field.default) is dataclasses.MISSING:
            raise NewField(field.name)
        object.__setattr__(instance, field.name, value)
    if has_others and hasattr(cls, "__post_init__"):
        vars(instance).update(vars(_copy_after(instance, [cls.__post_init__])) | vars(instance))
    return instance


def _copy_after(instance: Any, steps: Iterable[Callable[[Any], object]]) -> Any:
    """Return a copy on which a class's own code has run, to make what is never stored, such as a private attribute."""
    scratch = copy.deepcopy(instance)
    for step in steps:
        with contextlib.suppress(Exception):  # it may refuse a value that it has already converted
            step(scratch)
    return scratch


def model_from_dump(cls: type[BaseModel], dump: Any) -> Any:
    """Return the model of which LangGraph's own serializer stored the `model_dump`. Only validation can do that."""
    try:
        model = cls.model_validate(copy.deepcopy(dump), by_alias=True, by_name=True)
    except ValueError:
        return cls.model_construct(**dump)
    return _as_stored(model, model.model_dump(), dump)


def dataclass_from_dump(cls: Any, dump: dict[str, Any]) -> Any:
    """Return a dataclass that LangGraph's own serializer stored. Its `__post_init__` may restore a field's type."""
    taken = {
        field.name: copy.deepcopy(dump[field.name])
        for field in dataclasses.fields(cls)
        if field.init and field.name in dump
    }
    validator = getattr(cls, "__pydantic_validator__", None)
    instance = validator.validate_python(taken, by_name=True, strict=False) if validator else cls(**taken)
    return _as_stored(
        instance, {field.name: getattr(instance, field.name, None) for field in dataclasses.fields(cls)}, dump
    )


def _as_stored(value: Any, dumped: Any, stored: Any) -> Any:
    """Undo what a second validation has changed in a value, at each place where its dump holds the value itself."""
    names = getattr(type(value), "__pydantic_fields__", None) or getattr(type(value), "__dataclass_fields__", None)
    if isinstance(value, RootModel):
        dumped, stored = {"root": dumped}, {"root": stored}
    if names and isinstance(dumped, dict) and isinstance(stored, dict):
        for name in names.keys() & dumped.keys() & stored.keys():
            object.__setattr__(value, name, _as_stored(getattr(value, name, None), dumped[name], stored[name]))
    elif all(type(each) is list for each in (value, dumped, stored)) and len(value) == len(dumped) == len(stored):
        return list(map(_as_stored, value, dumped, stored))
    elif all(type(each) is dict for each in (value, dumped, stored)) and value.keys() == dumped.keys() == stored.keys():
        return {key: _as_stored(item, dumped[key], stored[key]) for key, item in value.items()}
    elif type(value) is type(stored) and (dumped == value) is True:
        return stored
    return value
