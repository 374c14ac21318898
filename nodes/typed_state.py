"""A workflow's state as the user's own class: a dataclass, or a pydantic model whose fields may have aliases.

LangGraph keeps a state by its fields' names, and makes the class with `Class(**values)`. A field that takes only its
alias would so get its default, and an input by alias would be dropped.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from langgraph.graph.state import CompiledStateGraph
from pydantic import AliasPath
from pydantic_core import PydanticUndefined

from wayline.engine.run import internals
from wayline.engine.run.instances import takes_names


def map_to_classes(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    """Give a newly compiled workflow's nodes, routers and `version="v2"` results the user's classes."""
    flow = graph.builder
    for schema in graph.schema_to_mapper:
        if _aliases(schema) and not takes_names(schema):
            graph.schema_to_mapper[schema] = partial(_instance, schema)
    for name, spec in flow.nodes.items():
        graph.nodes[name].mapper = graph.schema_to_mapper[spec.input_schema]
    for start, branches in flow.branches.items():  # a router's writer holds its mapper, so it is attached again
        writers = graph.nodes[start].writers
        del writers[len(writers) - len(branches) :]
        for name, branch in branches.items():
            graph.attach_branch(start, name, branch)

    def mapper(schema: type[Any]) -> Callable[[Any], Any]:
        return partial(_streamed, schema, flow.schemas[schema], graph.channels)

    internals.replace_result_mappers(graph, mapper(flow.output_schema), mapper(flow.state_schema))


def by_names(schema: type[Any], given: Any) -> Any:
    """Return an input or an update with each value that it has under a field's alias under the field's name too."""
    if not isinstance(given, dict):
        return given
    found = {}
    for name, paths in _aliases(schema).items():
        values = (path.search_dict_for_path(given) for path in paths if path.path[0] not in schema.__pydantic_fields__)
        if (value := next((each for each in values if each is not PydanticUndefined), given)) is not given:
            found[name] = value
    return {**given, **found}


def _streamed(schema: type[Any], fields: Collection[str], keys: Collection[str], values: Mapping[str, Any]) -> Any:
    """Return a streamed state as its class. One with other `keys` than the workflow's is that of a graph inside it."""
    if any(key not in keys for key in values):
        return values
    return _instance(schema, {key: value for key, value in values.items() if key in fields})


def _instance(schema: type[Any], values: Mapping[str, Any]) -> Any:
    aliases, arguments = {} if takes_names(schema) else _aliases(schema), dict[Any, Any]()
    for name, value in values.items():
        *outer, last = aliases[name][0].path if name in aliases else [name]
        holder = arguments
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = value
    return schema(**arguments)


def _aliases(schema: type[Any]) -> dict[str, list[AliasPath]]:
    """Return, for each field that has aliases, the places in an input where pydantic looks for its value."""
    found = {}
    for name, field in getattr(schema, "__pydantic_fields__", {}).items():
        if (alias := field.validation_alias) is not None:
            choices = getattr(alias, "choices", [alias])
            found[name] = [AliasPath(each) if isinstance(each, str) else each for each in choices]
    return found
