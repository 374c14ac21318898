"""Hand a failed tool step to ReAct, and count what comes of it only if that did the step's own job."""

from dataclasses import replace

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.dialects.native import dialect_for
from wayline.engine.model.setup import Setup
from wayline.engine.run.branches import after_setback
from wayline.engine.run.child import run_agent
from wayline.engine.run.scope import Scope
from wayline.engine.tools.results import ResultTooLong
from wayline.state.calls import Outcome
from wayline.state.schema import AgentResult
from wayline.state.trace import Observation, Repair
from wayline.state.values import call_text, clip, digest
from wayline.state.wording import mentions, resembles


async def repaired(setup: Setup, scope: Scope, task: str, failed: Observation) -> Outcome:
    """`scope` is the branch of the call that failed."""
    tool = setup.tools.get(failed.tool)
    assert failed.failure
    if tool and failed.failure.may_have_acted and not tool.may_try_again:
        return Outcome.of_call(failed)  # any way of trying again could do it twice
    if failed.failure.is_a(ResultTooLong):
        return Outcome.of_call(failed)  # a repair would fetch a part, and the plan would take that for the whole
    planner = dialect_for(setup, "planner")
    if not planner.can_repair(failed):
        names = planner.corrections(failed) if failed.read_only else {}
        return await _respelled(setup, scope, failed, names) if names else Outcome.of_call(failed)
    scope.log(Repair(text=f"Handed the failed call of {failed.tool} to ReAct."))
    call = clip(call_text(failed.tool, failed.args), 4000)
    brief = f"{setup.prompts.repair}\nThe larger job: {clip(task, 2000)}\nCall: {call}\nError: {failed.value}"
    own = (await after_setback(scope.branch("repair"))).but(repairing=scope.key)
    result = (await run_agent(own, setup.step_agents.worker, brief)).result
    calls = [record for record in result["trace"] if isinstance(record, Observation) and record.path == scope.run.path]
    return _judged(failed, [call for call in calls if not _is_search(setup, call)], result)


def _is_search(setup: Setup, call: Observation) -> bool:
    """Finding a tool does none of the step's job."""
    return setup.catalog is not None and call.tool == setup.catalog.finder_name


async def _respelled(setup: Setup, scope: Scope, failed: Observation, names: dict[str, str]) -> Outcome:
    scope.log(Repair(text=f"Tried {failed.tool} again with the spelling in its error."))
    respelled = ToolCall(failed.id, failed.tool, failed.args | names, setup.tools, feeds_code=True)
    return Outcome.of_call(await call_tool(scope.branch("repair"), respelled), is_changed=True)


def _judged(failed: Observation, calls: list[Observation], result: AgentResult) -> Outcome:
    """The tool's own result is preferred to the model's words, since it keeps its fields for later references."""
    worked = [call for call in calls if call.status == "done"]
    own = [call for call in worked if call.tool == failed.tool]
    if same := [call for call in own if call.args == failed.args]:
        return Outcome.of_call(same[-1], is_changed=failed.decision == "edit")
    if result["stop_reason"] == "budget":
        return Outcome.of_agent(result)
    no_help = Outcome("failed", f"{failed.value} (A repair did not help.)", Outcome.of_call(failed).calls)
    if result["stop_reason"] != "done" or not worked:
        return no_help
    if own:
        alike = [call for call in own if resembles(call.args, failed.args)]
        named = [call for call in own if mentions(result["answer"], call.value)]
        chosen = alike or (own if len({digest(call.args) for call in own}) == 1 else named)
        return Outcome.of_call(chosen[-1], is_changed=True) if chosen else no_help
    only_looked = not failed.read_only and all(call.read_only for call in worked)
    if only_looked or calls[-1].status != "done":
        return no_help
    return replace(Outcome.of_agent(result), calls=[(call.tool, call.args) for call in worked])
