"""Pick a saved plan for the task with one short call, or none."""

from wayline.nodes.library.available import saved_plans
from wayline.nodes.node import node
from wayline.nodes.planning.fixed import chosen, given_inputs, if_it_fits
from wayline.nodes.planning.inputs import bound, typed
from wayline.nodes.planning.task import plan_taking
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.state.errors import ReplyError
from wayline.state.library import shortlist
from wayline.state.schema import AgentState
from wayline.state.trace import Repair


@node("model")
async def choose(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Outcomes: `saved`, `none`, `stop`."""
    assert setup.library
    if (given := given_inputs(state)) is not None:
        plan = plan_taking(given, setup.library.plans)
        return {"plan": bound(plan, typed(plan, given), state["goal"]), "outcome": "saved"}
    plans = shortlist(await saved_plans(setup, scope), state["goal"])
    try:
        choice = await chosen(setup, plans, state, scope) if plans else None
    except ReplyError:
        choice = None
    if choice is None:
        return {"outcome": "none"}
    if isinstance(ready := if_it_fits(setup, *choice, state), str):
        scope.log(Repair(text=f"The saved plan {choice[0].name} is not used. {ready}"))
        return {"outcome": "none"}
    return {"plan": ready, "outcome": "saved"}
