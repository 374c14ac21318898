"""The default beside a reducer, in a dataclass or a pydantic state. LangGraph would start from an empty value."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import BaseChannel, BinaryOperatorAggregate
from langgraph.types import Overwrite
from pydantic.fields import FieldInfo

from wayline.engine.run import internals
from wayline.engine.run.live_state import fields_of
from wayline.nodes.inspection import Builder


def with_defaults(flow: Builder) -> dict[str, BaseChannel[Any, Any, Any]]:
    """Channels that start from their key's default. `None` says that there is no value, so it is not reduced."""
    found = {}
    for key, default in _defaults(flow.state_schema).items():
        channel = flow.channels.get(key)
        if isinstance(channel, BinaryOperatorAggregate) and default() is not None:
            found[key] = _starting_from(default, channel)
    return found


def _defaults(schema: type[Any]) -> dict[str, Callable[[], Any]]:
    found: dict[str, Callable[[], Any]] = {}
    if dataclasses.is_dataclass(schema):
        for field in dataclasses.fields(schema):
            if field.default_factory is not dataclasses.MISSING:
                found[field.name] = field.default_factory
            elif field.default is not dataclasses.MISSING and not isinstance(field.default, FieldInfo):
                found[field.name] = partial(copy.deepcopy, field.default)
    for key, info in getattr(schema, "__pydantic_fields__", {}).items():
        if not info.is_required() and not info.default_factory_takes_validated_data:
            found[key] = partial(info.get_default, call_default_factory=True)
    return found


def _starting_from(default: Callable[[], Any], channel: BinaryOperatorAggregate[Any]) -> BaseChannel[Any, Any, Any]:
    class Defaulted(BinaryOperatorAggregate[Any]):  # a class, since LangGraph makes each run's channel from that alone
        def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
            super().__init__(typ, operator)
            self.value = default()

    made = Defaulted(channel.typ, channel.operator)
    made.key = channel.key
    return made


@dataclasses.dataclass(eq=False)
class FirstInput(Runnable[Any, Any]):
    """A thread's first input takes the place of a default, as an argument would. Other defaults are stored then."""

    defaulted: Mapping[str, BaseChannel[Any, Any, Any]]
    flow: Builder
    """As it was written, with channels that start empty."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config
        if config.get("metadata", {}).get("langgraph_step") != 0:
            return input
        taken = self.flow.schemas[self.flow.input_schema]
        given = {key: value for key, value in fields_of(input).items() if key in taken}
        first = {}
        for key, channel in self.defaulted.items():
            if key not in given:
                first[key] = Overwrite(internals.fresh(channel).get())
            elif not internals.is_overwrite(given[key]):
                empty = internals.fresh(self.flow.channels[key])
                empty.update([given[key]])
                first[key] = Overwrite(empty.get())
        internals.write_channels(config, first)
        return input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.invoke(input, config)
