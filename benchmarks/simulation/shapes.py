"""The kinds of graph that a case is composed of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.simulation import agents, flows
from benchmarks.simulation.case import Part
from benchmarks.simulation.exchange import Deploy
from benchmarks.simulation.site import Site
from benchmarks.simulation.world import Link
from wayline import Budget


@dataclass(frozen=True)
class Shape:
    build: Callable[[Site, Part], Any]
    traits: tuple[str, ...]
    """Variations, each of which a part has by chance. Any part may also be `invoked` by a tool or a node."""
    moments: tuple[str, ...]
    """The moments that it passes, besides those of its payments."""
    pays: bool = True
    """Whether it can make payments itself, and not only through the graphs inside it."""
    needs_to_pay: str = ""
    members: tuple[str, ...] = ()
    """The shapes that it can hold, if not all."""
    fewest_jobs: int = 1
    may_reword: bool = False
    """Whether, as the outermost graph, it may be `reworded`: its payments' notes are computed anew each time."""
    waiting_jobs: int | None = 0
    """How many of its first jobs are done by code, which can wait. None stands for all."""
    keeps_ledger: bool = True
    weight: float = 1

    @property
    def has_tools(self) -> bool:
        """Whether the graphs inside it are an agent's tools, as opposed to nodes."""
        return "careless" in self.traits

    @property
    def is_agent(self) -> bool:
        return self.build.__module__ == agents.__name__


_TURNS = ("async", "careless", "insists")
_NODES = ("async", "retried", "cached")
_RUNTIME = "runtime.call"

SHAPES = {
    "ReAct": Shape(agents.react, (*_TURNS, "judged"), ("model",), weight=3),
    "program": Shape(
        agents.written_program,
        (*_TURNS, "judged", "no repair", "rewoo", "checked"),
        ("model", "plan"),
        may_reword=True,
        waiting_jobs=None,
        weight=3,
    ),
    "steps": Shape(agents.written_steps, (*_TURNS, "judged", "no repair", "checked"), ("model",)),
    "goals": Shape(agents.written_goals, _TURNS, ("model",), weight=0.5),
    "hand-written program": Shape(
        agents.fixed_program,
        (*_TURNS, "may be repaired", "checked"),
        (),
        may_reword=True,
        waiting_jobs=None,
        weight=1.5,
    ),
    "hand-written steps": Shape(agents.fixed_steps, (*_TURNS, "may be repaired", "checked"), ()),
    "@node": Shape(agents.own_node, (*_TURNS, "judged", "catches", "late"), ("model", "node"), waiting_jobs=2),
    "team": Shape(agents.team, (), (), pays=False, members=("ReAct", "program"), fewest_jobs=2),
    "workflow": Shape(
        flows.workflow,
        (*_NODES, "side by side"),
        ("node",),
        needs_to_pay=_RUNTIME,
        may_reword=True,
        waiting_jobs=None,
        weight=2,
    ),
    "one node": Shape(flows.one_node, _NODES, ("node",), needs_to_pay=_RUNTIME, may_reword=True, waiting_jobs=None),
    "Send to a node": Shape(
        flows.send_to_node, _NODES, ("node",), needs_to_pay=_RUNTIME, may_reword=True, waiting_jobs=None, weight=0.7
    ),
    "Send to an agent": Shape(flows.send_to_agent, _TURNS, ("model",), weight=0.7),
    "StateGraph": Shape(flows.state_graph, (*_NODES, "side by side"), ("node",), pays=False, keeps_ledger=False),
}


def build(link: Link, deploy: Deploy, *, is_async: bool) -> Any:
    """Return the case's whole graph, with no checkpointer."""
    options = {"budget": Budget(**deploy.budget)} if deploy.budget else {}
    builders = {name: shape.build for name, shape in SHAPES.items()}
    return Site(link, builders, is_async, deploy.changes, options).build(link.case.root)
