"""A graph's table of nodes and outcomes, and how users' nodes and middleware's hooks are wired into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.graph import END, START, StateGraph

from wayline import nodes
from wayline.engine.model.setup import HookNode, Setup
from wayline.nodes.node import Node
from wayline.nodes.own import NEXT, OUT_OF_BUDGET, STEP, STOP, OwnNode
from wayline.nodes.own_visit import ANSWER, ANSWERED, WORKERS, PlacedNode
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


_SETBACKS = ("replan", "stuck")
"""Outcomes that `after=` takes in only by name."""


@dataclass(frozen=True)
class _Place:
    own: OwnNode
    precedes: str
    """The strategy's node that a run is on its way to here."""
    onward: str | None
    """The very next node, which may be the user's. None for a node that only outcomes lead to."""


def with_own_nodes(table: Blueprint, setup: Setup) -> tuple[Setup, Blueprint]:
    """Return the settings with what the strategy's nodes must know of users' nodes, and the blueprint with those."""
    if not setup.nodes:
        return setup, table
    wiring = _Wiring(table, setup)
    table, placed = wiring.blueprint(), wiring.placed
    after_steps = tuple(placed[own.name].check_step for own in setup.nodes if own.after == STEP)
    checks_answers = any(each.has_answer for each in placed.values())
    return replace(setup, checks_answers=checks_answers, step_checks=after_steps), table


def with_jumps_through_own_nodes(table: Blueprint, setup: Setup) -> Blueprint:
    """Redirect middleware's jumps, so that none skips a user's node that stands before its target."""
    first = {own.before: own.name for own in reversed(setup.nodes)}
    hooks = setup.middleware
    model = model_node(setup)
    rows = dict(table.rows)
    for hook in (*hooks.at_start, *hooks.before_turn, *hooks.after_turn, *hooks.at_end):
        if hook.name not in rows:
            continue
        routes = dict(rows[hook.name].routes)
        if routes.get("tools") == "act":
            routes["tools"] = first.get("act", "act")
        if "model" in routes and hook not in hooks.before_turn:
            routes["model"] = first.get(model, routes["model"])
        if hook not in hooks.at_end:
            routes["end"] = first.get("finish", routes["end"])
        rows[hook.name] = Row(rows[hook.name].make, routes)
    return Blueprint(rows)


class _Wiring:
    """Places users' nodes in a blueprint. Nodes that share a place form a chain, in the order given."""

    def __init__(self, table: Blueprint, setup: Setup) -> None:
        self.table, self.setup, self.own = table, setup, _checked(setup.nodes)
        self.places: dict[str, _Place] = {}
        self.placed: dict[str, PlacedNode] = {}
        self.entries: dict[str, str] = {}
        """For each of the strategy's nodes, the first of the chain that ends in it."""
        self.after_answer = next(name for name in ("shape", "judge", "finish") if name in table.rows)
        for own in self.own:
            self._check_place(own)
        for name in table.rows:
            self.entries[name] = self._chain({own.name: own for own in self.own if own.before == name}, name, name)
        checks = {own.name: own for own in self.own if ANSWER in (own.before, own.after)}
        self.entries[ANSWER] = self._chain(checks, ANSWER, self.entries[self.after_answer])

    def blueprint(self) -> Blueprint:
        rows = {
            name: Row(row.make, {outcome: self._rerouted(name, outcome) for outcome in row.routes})
            for name, row in self.table.rows.items()
        }
        self._place_the_rest()
        return Blueprint({**rows, **{name: self._row(name, place) for name, place in self.places.items()}})

    def _check_place(self, own: OwnNode) -> None:
        rows = self.table.rows
        if own.before is not None:
            word, given, known = "before", own.before, [ANSWER, *(name for name in rows if name != "begin")]
        elif own.after is not None:
            word, given, known = "after", own.after, [ANSWER, *(name for name in rows if name != "finish")]
            known += [STEP] if "execute" in rows else []
            if (source := given.partition(".")[0]) != given and source in rows and source != "finish":
                known = [f"{source}.{outcome}" for outcome in rows[source].routes if outcome != STOP]
        else:
            return
        if given not in known:
            raise AuthorError(
                f"The node {own.name!r} cannot go {word} {given!r} in this {self.setup.strategy.name!r} agent. "
                f"{choices(given, known)}"
            )

    def _chain(self, chain: dict[str, OwnNode], precedes: str, end: str) -> str:
        """Place these nodes one after another before `end`, and return the first."""
        for name, own in reversed(chain.items()):
            self.places[name] = _Place(own, precedes, end)
            end = name
        return end

    def _rerouted(self, source: str, outcome: str) -> str:
        """Return where a strategy's edge leads now. A stopping run passes only the nodes that see its answer."""
        target = self.table.rows[source].routes[outcome]
        if (source, outcome) == ("solve", STOP) and self.entries[ANSWER] != self.entries[self.after_answer]:
            return self.entries[ANSWER]
        if target not in self.entries or (outcome == STOP and target != "finish"):
            return target
        if outcome == "answer" and source != "shape":
            target = ANSWER
        chain = {}
        for own in self.own:
            if outcome in (followed := self._followed(own, source)):
                chain[own.name if len(followed) == 1 else f"{own.name}.{outcome}"] = own
        return self._chain(chain, target, self.entries[target])

    def _followed(self, own: OwnNode, source: str) -> list[str]:
        """Return the outcomes of `source` that a node follows. Each leads elsewhere, so each gets its own copy."""
        outcomes = [outcome for outcome in self.table.rows[source].routes if outcome != STOP]
        if own.after == source or (own.after, source) == (STEP, "execute"):
            return [outcome for outcome in outcomes if outcome not in _SETBACKS]
        return [outcome for outcome in outcomes if own.after == f"{source}.{outcome}"]

    def _place_the_rest(self) -> None:
        """Give each node with no `before` or `after` the place of the nodes whose outcomes lead to it."""
        placeless = {own.name: own for own in self.own if not own.has_place}
        sources = list(self.places.values())
        while sources:
            source = sources.pop()
            for name in (name for name in source.own.outcomes.values() if name in placeless):
                if name not in self.places:
                    self.places[name] = _Place(placeless[name], source.precedes, None)
                    sources.append(self.places[name])
                elif (other := self.places[name].precedes) != source.precedes:
                    raise AuthorError(
                        f"The node {name!r} is reached both before {other!r} and before {source.precedes!r}. "
                        "Make a node for each place, with node(name=...)."
                    )
        if unreached := [name for name in placeless if name not in self.places]:
            raise AuthorError(
                f"Nothing leads to the node {unreached[0]!r}. Give it before= or after=, or an outcome to it."
            )

    def _row(self, name: str, place: _Place) -> Row:
        routes, lands = {}, {}
        if place.onward:
            routes[NEXT], lands[NEXT] = place.onward, place.precedes
        for outcome, target in place.own.outcomes.items():
            routes[outcome], lands[outcome] = self._edge(place, target)
        routes[STOP] = place.onward if place.onward and place.own.before == "finish" else self.entries["finish"]
        if "solve" in self.table.rows and place.precedes not in ANSWERED:
            routes[OUT_OF_BUDGET] = lands[OUT_OF_BUDGET] = "solve"
        work = self.placed[name] = PlacedNode(place.own, name, place.precedes, lands, frozenset(self.table.rows))
        return Row(lambda setup: Node(work, setup, "model" if work.own.takes_runtime else "fixed", name=name), routes)

    def _edge(self, place: _Place, target: str) -> tuple[str, str]:
        """Return the node that an outcome leads to, and the strategy's node that the run is then heading for."""
        if target == "finish" == self.after_answer and place.precedes != "finish":
            target = ANSWER  # so that no answer goes round the checks
        known = [*self.entries, *self.places]
        if target not in known:
            raise AuthorError(
                f"The node {place.own.name!r} leads to {target!r}, which is not a node of this "
                f"{self.setup.strategy.name!r} agent. {choices(target, self._open_to(place, known))}"
            )
        if problem := self._problem(place, target if place.own.after == STEP else self._lands(target)):
            raise AuthorError(
                f"The node {place.own.name!r} cannot lead to {target!r}: {problem}. "
                f"Choose from: {', '.join(self._open_to(place, known))}."
            )
        if target in self.places:
            return target, self._lands(target)
        if place.onward and target == place.precedes:
            return place.onward, target
        return self.entries[target], target

    def _lands(self, target: str) -> str:
        return self.places[target].precedes if target in self.places else target

    def _open_to(self, place: _Place, targets: Iterable[str]) -> Iterator[str]:
        return (target for target in targets if not self._problem(place, self._lands(target)))

    def _problem(self, place: _Place, to: str) -> str | None:
        """Return why a run cannot go from this place to the strategy's node `to`, or None if it can."""
        if place.own.after == STEP and to != "plan":
            return "between steps, a node can only ask for a new plan, or stop"
        if to == place.precedes:
            return None
        if to == "plan" and self.setup.strategy.replan == "never":
            name = self.setup.strategy.name
            return f"the strategy never replans. Use Strategy.named({name!r}, replan='on_failure')"
        if to == "execute" and self.setup.approve_plan:
            return "that would skip the approval of the plan"
        if place.precedes == "review" and to != "plan":
            return "that would skip 'review', which sees to failed and rejected steps. Put the node after 'review'"
        if to in WORKERS:
            return None
        if to == ANSWER:
            return "the answer has passed that place already" if place.precedes in ANSWERED else None
        if to == "finish":
            return f"that would skip {self.after_answer!r}" if self.after_answer != to else "that would skip a check"
        return f"{to!r} works only from what the node before it leaves in the state"


def _checked(given: Iterable[object]) -> list[OwnNode]:
    own = []
    for each in given:
        if not isinstance(each, OwnNode):
            raise AuthorError(f'{each!r} in nodes= has no place. Decorate it, as with @node(after="answer").')
        if each.name in (ANSWER, *nodes.__all__):
            raise AuthorError(f"The name {each.name!r} is one of Wayline's nodes. Give yours another: node(name=...).")
        own.append(each)
    for name, count in Counter(each.name for each in own).items():
        if count > 1:
            raise AuthorError(f"{count} nodes are named {name!r}. Give each its own name: node(name=...).")
    return own


def model_node(setup: Setup) -> str:
    """Return the name of the node that middleware knows as `model`."""
    return "respond" if setup.strategy.start == "answer" else "think"


def with_middleware(table: Blueprint, setup: Setup) -> Blueprint:
    """Add the nodes of middleware's hooks. A step's subgraph gets only those that run before each turn."""
    hooks = setup.middleware
    at_start, at_end = ((), ()) if setup.depth else (hooks.at_start, hooks.at_end)
    model = model_node(setup)
    before_turn = hooks.before_turn if model in table.rows else ()
    end = at_end[0].name if at_end else "finish"
    jumps = {"end": end, "tools": "act", "model": None}
    if not setup.has_plans:
        jumps["model"] = before_turn[0].name if before_turn else model

    for hook in at_end:
        table = table.before("finish", hook.make, **{**_jumps(hook, jumps), "next": "finish", "end": "finish"})
    for hook in before_turn:
        table = table.before(model, hook.make, next=model, **_jumps(hook, jumps))
    table = _after(table, "begin", ["start"], at_start, jumps, next=table.rows["begin"].routes["start"])
    if hooks.after_turn:
        routes = table.rows[model].routes
        onward = {"tools": routes.get("call"), "answer": routes["answer"], "model": jumps["model"]}
        table = _after(table, model, ["call", "answer"], hooks.after_turn, jumps | onward, **onward)
    return table


def _after(
    table: Blueprint,
    node: str,
    outcomes: Sequence[str],
    hooks: Sequence[HookNode],
    jumps: dict[str, str | None],
    **onward: str | None,
) -> Blueprint:
    """Lead these outcomes of a node through the hooks, of which the last goes `onward`."""
    for hook in reversed(hooks):
        table = table.with_node(hook.make, **{**_jumps(hook, jumps), **onward})
        onward = {"next": hook.name}
    row = table.rows[node]
    routes = {name: hooks[0].name if hooks and name in outcomes else to for name, to in row.routes.items()}
    return replace(table, rows={**table.rows, node: replace(row, routes=routes)})


def _jumps(hook: HookNode, jumps: dict[str, str | None]) -> dict[str, str | None]:
    """Return a hook's routes. Any hook may end the run, as the budget can run out, and `tools` may find an answer."""
    taken = {"end", *hook.jumps, *(["answer"] if "tools" in hook.jumps else [])}
    return {jump: to for jump, to in jumps.items() if jump in taken}
