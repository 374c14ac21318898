"""Run one step of a plan, of any kind."""

from typing import Any

from langchain_core.runnables import Runnable

from wayline.nodes.dialects import dialect_for
from wayline.nodes.model.briefing import paragraphs
from wayline.nodes.model.evidence import report
from wayline.nodes.runtime.durable import once, run_agent
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.call import call_tool
from wayline.nodes.tools.request import ToolCall
from wayline.state.errors import PlanError
from wayline.state.plan import Step
from wayline.state.references import paths, references, resolve
from wayline.state.schema import AgentResult
from wayline.state.trace import Observation, Repair, StepResult, StepStatus
from wayline.state.values import as_text, call_text, clip, digest, passages

Outcome = tuple[StepStatus, Any]


class StepRunner:
    """Whatever a step does is journaled or checkpointed below it, so after a resume it replays for free."""

    def __init__(self, setup: Setup, task: str, results: dict[str, StepResult]) -> None:
        self.setup, self.task, self.results = setup, task, results
        self.values = {id: result.value for id, result in results.items()}
        self._earlier_calls: dict[str, Any] = {}
        for result in results.values():
            try:
                self._earlier_calls[digest(result.step.tool, self._arguments(result.step))] = result.value
            except PlanError:  # a call that ReAct made may hold text that only looks like a reference
                continue

    async def run(self, scope: Scope, step: Step) -> Outcome:
        if step.tool:
            return await self._tool_step(scope, step, step.tool)
        text = self._with_inputs(step)
        if step.prompt:
            return "done", await once(scope, lambda own: dialect_for(self.setup, "executor").llm_step(own, text))
        if step.agent:
            return _ended(await call_tool(scope, ToolCall(step.id, step.agent, {"task": text}, self.setup.tools)))
        return await self._goal_step(scope, step, text)

    def _arguments(self, step: Step) -> dict[str, Any]:
        tool = self.setup.tools.get(step.tool or "")
        return tool.filled(step.args, self.values) if tool else resolve(step.args, self.values)

    def _with_inputs(self, step: Step) -> str:
        """A step's own text with references filled in, and the results of the other steps that it waits for."""
        text = step.prompt or step.goal
        named = set(references(text, self.values))
        others = report({id: self.results[id] for id in step.after if id not in named}, self.setup.tools)
        prose = {id: "\n".join([*found, "\n"]) for id in named if (found := passages(self.values.get(id)))}
        values = self.values | prose if prose and not any(path for _, path in paths(text, self.values)) else self.values
        return paragraphs(as_text(resolve(text, values)).strip() or "(empty)", others)

    async def _tool_step(self, scope: Scope, step: Step, tool: str) -> Outcome:
        args = self._arguments(step)
        if self._earlier_calls and (key := digest(tool, args)) in self._earlier_calls:
            scope.log(Repair(text=f"Kept the result that an earlier plan got from {call_text(tool, args)}."))
            return "done", self._earlier_calls[key]
        call = await call_tool(scope, ToolCall(step.id, tool, args, self.setup.tools))
        if _ended(call)[0] != "failed" or not self.setup.strategy.repair:
            return _ended(call)
        planner = dialect_for(self.setup, "planner")
        if planner.can_repair(call):
            return await self._repair(scope, tool, args, call.value)
        if names := planner.corrections(call):
            scope.log(Repair(text=f"Tried {call.tool} again with the spelling in its error."))
            again = ToolCall(step.id, call.tool, call.args | names, self.setup.tools)
            call = await call_tool(scope.branch("repair"), again)
        return _ended(call)

    async def _repair(self, scope: Scope, tool: str, args: dict[str, Any], problem: str) -> Outcome:
        scope.log(Repair(text=f"Handed the failed call of {tool} to ReAct."))
        call, job = clip(call_text(tool, args), 4000), clip(self.task, 2000)
        task = f"{self.setup.prompts.repair}\nThe larger job: {job}\nCall: {call}\nError: {problem}"
        result = await run_agent(scope.branch("repair"), self.setup.step_agents.worker, task)
        calls = [r for r in result["trace"] if isinstance(r, Observation) and r.path == scope.run.path]
        worked = [call for call in calls if call.status == "done"]
        if result["stop_reason"] == "budget":
            return _concluded(result)
        # The same tool's own result keeps its fields for later references, whatever the model said after it.
        if worked and worked[-1].tool == tool:
            return "done", worked[-1].value
        if result["stop_reason"] != "done" or not worked or calls[-1].status != "done":
            return "failed", f"{problem} (A repair did not help.)"
        return "done", result["answer"]

    async def _goal_step(self, scope: Scope, step: Step, goal: str) -> Outcome:
        setup = self.setup
        splits = setup.strategy.split_on_failure
        planner = setup.step_agents.planner if step.expand or splits else None
        first: Runnable[Any, Any] = planner if planner and not splits else setup.step_agents.worker
        status, value = _concluded(await run_agent(scope.branch("agent"), first, goal))
        if status == "failed" and planner and splits:
            scope.log(Repair(text=f"Split the goal, because ReAct failed at it: {value}"))
            return _concluded(await run_agent(scope.branch("split"), planner, f"{goal}\n\nA first try failed: {value}"))
        return status, value


def _ended(observation: Observation) -> Outcome:
    return "failed" if observation.status == "invalid" else observation.status, observation.value


def _concluded(result: AgentResult) -> Outcome:
    if result["stop_reason"] == "done":
        return "done", result["answer"]
    return "stopped" if result["stop_reason"] == "budget" else "failed", result["stop_detail"]
