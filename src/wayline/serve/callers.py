"""Who makes a request, and the context that their runs get."""

import dataclasses
import functools
import json
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, Secret, SecretStr, TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wayline.state.errors import AuthorError


@dataclass(frozen=True)
class Caller:
    """What `Settings.authenticate` returns for a request that it accepts."""

    owner: str
    """The name that the caller's threads belong to, and their runs' `user_id`."""
    context: Any = field(default=None, repr=False)
    """The runtime context of the caller's runs: a dict, dataclass or pydantic model that JSON can hold."""
    reviewer: bool = False
    """Whether the caller may find and decide other owners' pending questions."""


def stored_context(caller: Caller) -> str | None:
    """The caller's context as JSON, in which form it reaches workers and outlasts a restart."""
    if caller.context is None:
        return None
    try:
        data = TypeAdapter(Any).dump_python(caller.context)
        if isinstance(data, dict):
            return json.dumps(data, default=_as_data)
    except (PydanticSerializationError, TypeError):
        pass
    raise AuthorError(
        "A Caller's context must be a dict, dataclass or pydantic model that JSON can hold. "
        "Give ids, and open connections in the tools."
    )


def _as_data(value: object) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr | Secret) else to_jsonable_python(value)


def run_context(schema: Any, from_client: dict[str, Any], stored: str | None) -> Any:
    """The context that a run gets. Where both set a key, the login's value stands."""
    if stored is None:
        return from_client or None
    values = {**from_client, **json.loads(stored)}
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_validate(values, by_name=True)
    if not dataclasses.is_dataclass(schema):
        return values
    # The login may serve several graphs, each with keys of its own.
    values = {each.name: values[each.name] for each in dataclasses.fields(schema) if each.name in values}
    adapter = _adapter(cast("Any", schema))
    return adapter.validate_python(values) if adapter else values


@functools.cache
def _adapter(schema: Any) -> TypeAdapter[Any] | None:
    """None for a dataclass that pydantic cannot read. LangGraph builds that from the values as they are."""
    try:
        return TypeAdapter(schema)
    except PydanticUserError:
        return None


def sees_prompts(caller: Caller) -> bool:
    """Whether the caller may see prompts: a reviewer may, and so may the user of a server with no login."""
    return caller.reviewer or not caller.owner
