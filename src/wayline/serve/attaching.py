"""Give a graph the server's checkpointer and store."""

from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.graphs.compiled import Graph
from wayline.serve import shapes
from wayline.serve.database import Database


def attached(graph: shapes.Served, database: Database) -> shapes.Served:
    """The graph with the server's checkpointer, and with its store unless the graph needs one of its own."""
    own = [store for store in (graph.store, *(inner.store for inner in _graphs_in(graph))) if store is not None]
    learns = any(setup.library and setup.library.learns for setup in _setups(graph))
    # `learn=True` cannot be built without a store. One in memory that holds nothing is there only for that.
    is_replaced = not own or (learns and all(map(_is_blank, own)))
    return graph.copy({"checkpointer": database.saver, "store": database.store if is_replaced else graph.store})


def _setups(graph: shapes.Served) -> list[Setup]:
    return graph.setups() if isinstance(graph, Graph) else []


def _graphs_in(graph: shapes.Served) -> list[shapes.Served]:
    """The graphs inside a graph, at any depth. A store that it is given takes the place of theirs."""
    agents = [*getattr(graph, "agents", {}).values(), *(inner for _, inner in graph.get_subgraphs())]
    tools = [getattr(tool.runs, "graph", tool.runs) for setup in _setups(graph) for tool in setup.tools.values()]
    direct = [inner for inner in (*agents, *tools) if isinstance(inner, Pregel)]
    return [*direct, *(deeper for inner in direct for deeper in _graphs_in(inner))]


def _is_blank(store: object) -> bool:
    return type(store) is InMemoryStore and not store.index_config and not store.list_namespaces()


def stored_types(graph: shapes.Served) -> set[tuple[str, ...]]:
    """The types in a graph's state, and in those of the graphs inside it."""
    builder = getattr(graph, "builder", None)
    found = internals.types_in(
        [*(builder.schemas if builder else ()), *(setup.output for setup in _setups(graph))], graph.channels
    )
    return found.union(*(stored_types(inner) for _, inner in graph.get_subgraphs() if isinstance(inner, Pregel)))
