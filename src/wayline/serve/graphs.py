"""What the server reads from a graph (its schemas and stored types), and how it attaches its database to one."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, get_type_hints

from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypedDict

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.tools.callables import for_pydantic
from wayline.graphs.compiled import Graph
from wayline.serve.database import Database

Served = Pregel[Any, Any, Any, Any]


@functools.cache
def input_schema(graph: Served) -> dict[str, Any]:
    """Return the JSON schema of the graph's input, closed to other keys. Messages have a stricter check elsewhere."""
    builder = getattr(graph, "builder", None)
    schema = schema_of(builder.input_schema) if builder else graph.get_input_jsonschema()
    if "messages" in schema.get("properties", {}):
        messages = {"type": "array", "items": {"type": ["object", "array", "string"]}}
        schema = {**schema, "properties": {**schema["properties"], "messages": messages}}
    return schema if "$ref" in str(schema.get("properties")) else {k: v for k, v in schema.items() if k != "$defs"}


@functools.cache
def schema_of(kind: Any) -> dict[str, Any]:
    """Return a type's JSON schema, without the fields that JSON cannot express.

    Only a pydantic model has required ones, since a `TypedDict` state lists its outputs as required too.
    """
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        with contextlib.suppress(Exception):
            return {**kind.model_json_schema(), "additionalProperties": False}
    if not (hints := get_type_hints(kind, include_extras=True) if isinstance(kind, type) else {}):
        return {"type": "object"}
    fields = {}
    for name, hint in hints.items():
        with contextlib.suppress(Exception):  # pydantic has several errors for a type with no schema
            TypeAdapter(_typed_dict("Field", {name: for_pydantic(hint)})).json_schema()
            fields[name] = for_pydantic(hint)
    whole = TypeAdapter(_typed_dict(kind.__name__, fields)).json_schema()
    return {**whole, "required": [], "additionalProperties": False}


def _typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields, total=False)  # type: ignore[operator]


def attached(graph: Served, database: Database) -> Served:
    """Return the graph with the server's checkpointer, and with its store unless the graph needs one of its own."""
    own = [store for store in (graph.store, *(inner.store for inner in _graphs_in(graph))) if store is not None]
    learns = any(setup.library and setup.library.learns for setup in _setups(graph))
    # `learn=True` cannot be built without a store. One in memory that holds nothing is there only for that.
    is_replaced = not own or (learns and all(map(_is_blank, own)))
    return graph.copy({"checkpointer": database.saver, "store": database.store if is_replaced else graph.store})


def _setups(graph: Served) -> list[Setup]:
    return graph.setups() if isinstance(graph, Graph) else []


def _graphs_in(graph: Served) -> list[Served]:
    """Return the graphs inside a graph, at any depth. A store that it is given takes the place of theirs."""
    agents = [*getattr(graph, "agents", {}).values(), *(inner for _, inner in graph.get_subgraphs())]
    tools = [getattr(tool.runs, "graph", tool.runs) for setup in _setups(graph) for tool in setup.tools.values()]
    direct = [inner for inner in (*agents, *tools) if isinstance(inner, Pregel)]
    return [*direct, *(deeper for inner in direct for deeper in _graphs_in(inner))]


def _is_blank(store: object) -> bool:
    return type(store) is InMemoryStore and not store.index_config and not store.list_namespaces()


def stored_types(graph: Served) -> set[tuple[str, ...]]:
    """Return the types in a graph's state, and in those of the graphs inside it."""
    builder = getattr(graph, "builder", None)
    found = internals.types_in(
        [*(builder.schemas if builder else ()), *(setup.output for setup in _setups(graph))], graph.channels
    )
    return found.union(*(stored_types(inner) for _, inner in graph.get_subgraphs() if isinstance(inner, Pregel)))


def agent_setup(graph: Served) -> Setup | None:
    """Return the settings of a Wayline agent, or None for any other graph."""
    return graph.setup if isinstance(graph, Graph) else None


def shown_keys(graph: Served) -> str | Sequence[str] | None:
    """Return the state keys that clients see, or None for all. An agent's working state is hidden."""
    return graph.output_channels if agent_setup(graph) else None
