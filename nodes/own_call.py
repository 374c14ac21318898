"""Call the function of a user's node in an agent's graph, check what it returns, and apply its updates."""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast

from pydantic import ValidationError

from wayline.engine.model.exchange import text_of
from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.scope import Scope
from wayline.engine.run.stopping import as_part_of_run
from wayline.engine.run.sync_async import call_function
from wayline.nodes.node_calls import NodeCalls
from wayline.nodes.node_runtime import runtime_for
from wayline.nodes.own import NEXT, STOP, OwnNode
from wayline.state.errors import AuthorError
from wayline.state.plan import explain
from wayline.state.schema import AgentState
from wayline.state.values import choices, clip

RESULT_KEYS = ("answer", "output")


async def call_own(own: OwnNode, calls: NodeCalls) -> object:
    """Call the function with the state, and with whatever else it asks for."""
    scope, state = calls.scope, calls.state
    shown = {
        "answer": "",
        "output": None,
        "plan": None,
        "results": {},
        **scope.run.live.values(),
        "task": state["goal"],
    }
    shown |= {key: value for key, value in state.items() if key in (*RESULT_KEYS, "results")}
    function = own.function if own.is_async else as_part_of_run(own.function)
    # LangGraph finds the answer to an `interrupt()` by the task's place, which `update_state` may have moved.
    place = scope.key if calls.step else scope.config["metadata"]["langgraph_checkpoint_ns"]
    async with calls.opened(internals.patched(scope.config, {"checkpoint_ns": place})) as config:
        runtime = runtime_for(calls, config)
        offered = {"runtime": runtime, "config": config, "store": runtime.store, "writer": runtime.stream_writer}
        given = {name: offered[what] for name, what in own.asks_for.items()}
        return await call_function(partial(function, **given), shown)


def checked_return(
    own: OwnNode, returned: object, setup: Setup, scope: Scope, *, goes_on_to_a_model: bool
) -> Mapping[str, Any]:
    """Return what the function returned as a dict, with any output validated. Raises `AuthorError` for a mistake."""
    who = f"The node {own.name!r}"
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        raise AuthorError(
            f"{who} returned {clip(repr(returned), 100)}. Return None to go on, or a dict of updates, "
            f'such as {{"answer": ...}} or {{"outcome": "{STOP}", "reason": ...}}.'
        )
    keys = ["outcome", "reason", *RESULT_KEYS, "messages", *scope.run.live.added_keys()]
    for key in returned:
        if key not in keys:
            raise AuthorError(
                f"{who} cannot update {key!r}. Add keys of your own with state_schema=. {choices(key, keys)}"
            )
    outcomes = list(dict.fromkeys([NEXT, STOP, *own.outcomes]))
    if (outcome := returned.get("outcome")) is not None and outcome not in outcomes:
        raise AuthorError(
            f"{who} returned the outcome {outcome!r}, which is not in its outcomes=. {choices(outcome, outcomes)}"
        )
    if returned.get("reason") and "outcome" not in returned and not goes_on_to_a_model:
        raise AuthorError(
            f"{who} returned a reason and no outcome, so the run would go on as if it had no objection. "
            f'Return an "outcome" too: one of {", ".join(outcomes)}.'
        )
    if not isinstance(returned.get("answer", ""), str):
        raise AuthorError(f"{who} gave an answer that is not text: {clip(repr(returned['answer']), 100)}. Use str().")
    if setup.typed is None or "output" not in returned or (returned["output"] is None and "answer" in returned):
        return returned
    try:
        output = setup.typed.validated(returned["output"])
    except ValidationError as error:
        raise AuthorError(f"{who} gave an output that is not of the agent's type: {explain(error)}") from None
    return {"answer": setup.typed.as_text(output), **returned, "output": output}


async def applied(own: OwnNode, returned: Mapping[str, Any], state: AgentState, scope: Scope) -> AgentState:
    """Apply the returned messages and added keys as a tool's updates are applied, and return the rest."""
    update = cast("AgentState", {key: returned[key] for key in RESULT_KEYS if key in returned})
    live = {key: value for key, value in returned.items() if key in ("messages", *scope.run.live.added_keys())}
    await scope.run.live.update(scope.key, live, f"The node {own.name!r}")
    if "messages" not in live:
        return update
    progress, messages = state["progress"], scope.run.live.values()["messages"]
    task = state["messages"][progress.first_message]
    place = next((n for n, message in enumerate(messages) if message.id == task.id), None)
    if place is None:
        raise AuthorError(f"The node {own.name!r} removed the task's message. Keep it, or replace it by its id.")
    if text_of(messages[place]) != text_of(task):
        update["goal"] = text_of(messages[place])
    return {**update, "progress": progress.but(first_message=place)}
