"""A strategy's table of nodes and outcomes, as a value that can be read and changed before it is compiled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.graph import END, START, StateGraph

from wayline.engine.model.setup import Setup
from wayline.nodes.node import Node
from wayline.state.errors import AuthorError
from wayline.state.values import choices

MakeNode = Callable[[Setup], Node]


@dataclass(frozen=True)
class Row:
    make: MakeNode
    routes: Mapping[str, str]
    """The node that each outcome leads to."""


@dataclass(frozen=True)
class Blueprint:
    """A graph's nodes by name, each with its routes. A task begins at the first."""

    rows: Mapping[str, Row] = field(default_factory=dict)

    def with_node(self, make: MakeNode, /, **outcomes: str | None) -> Blueprint:
        """Add a node, or replace the one of its name. An outcome that leads to None cannot happen."""
        routes = {outcome: target for outcome, target in outcomes.items() if target}
        return Blueprint({**self.rows, make.__name__: Row(make, routes)})

    def with_made(self, node: Node, routes: Mapping[str, str]) -> Blueprint:
        """Add a node that has its settings already."""
        return Blueprint({**self.rows, str(node.name): Row(lambda setup: node, routes)})

    def before(self, target: str, make: MakeNode, /, **outcomes: str | None) -> Blueprint:
        """Add a node that takes over every edge into `target`. Its own outcomes say how to go on."""
        rows = {
            name: Row(row.make, {outcome: make.__name__ if to == target else to for outcome, to in row.routes.items()})
            for name, row in self.rows.items()
        }
        return Blueprint(rows).with_node(make, **outcomes)

    def builder(self, setup: Setup, context_schema: type[Any] | None = None) -> StateGraph[Any, Any, Any, Any]:
        state, given, result = setup.extension.schemas()
        builder = StateGraph(state, context_schema, input_schema=given, output_schema=result)
        for name, row in self.rows.items():
            builder.add_node(
                name, replace(row.make(setup), routes=row.routes), input_schema=state, destinations=self._labels(name)
            )
        return builder.add_edge(START, next(iter(self.rows)))

    def _labels(self, name: str) -> dict[str, str]:
        """Return an edge label for each node that this one leads to: the outcomes that lead there."""
        outcomes: dict[str, list[str]] = {}
        for outcome, target in self.rows[name].routes.items():
            if target not in (END, *self.rows):
                raise AuthorError(f"{name!r} leads to {target!r}, which is not a node. {choices(target, self.rows)}")
            outcomes.setdefault(target, []).append(outcome)
        return {target: " / ".join(names) for target, names in outcomes.items()}
