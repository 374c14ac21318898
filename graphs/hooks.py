"""Wire the hooks of middleware into a strategy's blueprint, in the places and the order that `create_agent` has."""

from collections.abc import Sequence
from dataclasses import replace

from wayline.engine.model.setup import HookNode, Setup
from wayline.graphs.blueprint import Blueprint


def model_node(setup: Setup) -> str:
    """The node that middleware knows as `model`."""
    return "respond" if setup.strategy.start == "answer" else "think"


def with_middleware(table: Blueprint, setup: Setup) -> Blueprint:
    """A step's subgraph has only the hooks before each turn."""
    hooks = setup.middleware
    opening, closing = ((), ()) if setup.depth else (hooks.opening, hooks.closing)
    model = model_node(setup)
    before_turn = hooks.before_turn if model in table.rows else ()
    end = closing[0].name if closing else "finish"
    jumps = {"end": end, "tools": "act", "model": None}
    if not setup.has_plans:
        jumps["model"] = before_turn[0].name if before_turn else model

    for hook in closing:
        table = table.before("finish", hook.make, **{**_jumps(hook, jumps), "next": "finish", "end": "finish"})
    for hook in before_turn:
        table = table.before(model, hook.make, next=model, **_jumps(hook, jumps))
    table = _after(table, "begin", ["start"], opening, jumps, next=table.rows["begin"].routes["start"])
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
    """Any hook may end the run, since the budget can run out in it. A jump to the tools may find an answer instead."""
    taken = {"end", *hook.jumps, *(["answer"] if "tools" in hook.jumps else [])}
    return {jump: to for jump, to in jumps.items() if jump in taken}
