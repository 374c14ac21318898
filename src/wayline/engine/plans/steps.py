"""Run one step of a plan, of any kind, and hand a tool step that failed to ReAct for repair."""

import re
from dataclasses import dataclass, replace

from wayline.engine.calls.chain import call_tool
from wayline.engine.calls.request import ToolCall
from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.findings import report
from wayline.engine.model.setup import Setup
from wayline.engine.plans.early_reads import take_over
from wayline.engine.programs.crossing import Value, keeps_types
from wayline.engine.programs.reply_types import TEXT
from wayline.engine.programs.restating import ModelReplies, keep_reply
from wayline.engine.programs.running import ProgramRun
from wayline.engine.run.branches import after_setback, once
from wayline.engine.run.child import run_agent
from wayline.engine.run.scope import Scope
from wayline.engine.tools.results import ResultTooLong
from wayline.state.calls import Outcome
from wayline.state.plan import Plan, Step
from wayline.state.references import filled_note, paths, references, resolve
from wayline.state.schema import AgentResult
from wayline.state.trace import Observation, Repair, StepResult
from wayline.state.typed import Note, note_at, recall_classes
from wayline.state.values import as_text, call_text, clip, digest
from wayline.state.wording import mentions, resembles

_ONE_ITEM = re.compile(r"(\.\w+)?[\[.]\d")
"""The path of a reference such as `#E1.rows[0]`."""


def taken_whole(plan: Plan) -> set[str]:
    """Return the steps whose results must not be shortened, since nobody would read the note that says so."""
    ids = {step.id for step in plan.steps}
    in_arguments = list(paths([step.args for step in plan.steps], ids))
    in_texts = paths([plan.answer, *(step.prompt or step.goal for step in plan.steps)], ids)
    fields_in_texts = [(id, path) for id, path in in_texts if path]
    return {id for id, path in in_arguments + fields_in_texts if not _ONE_ITEM.match(path)}


@dataclass
class StepRunner:
    """Runs a plan's steps. What a step does is journaled or checkpointed, so after a resume it replays for free."""

    setup: Setup
    task: str
    results: dict[str, StepResult]
    program: ProgramRun | None
    whole: set[str]
    early: dict[str, tuple[str, float]]
    repairs: bool
    plan: Plan
    replies: ModelReplies | None

    def __post_init__(self) -> None:
        self.values = {id: result.value for id, result in self.results.items()}

    async def run(self, scope: Scope, step: Step) -> Outcome:
        tables, used = scope.run.journal.tables, references([step.args, step.prompt, step.goal], self.values)
        self.values |= await tables.named_in([self.values[id] for id in used])  # for a path such as `#E1[0].id`
        if step.code and self.program:
            return await self.program.run(scope, step, Value(resolve(step.args, self.values), self._note_of(step)))
        if step.tool:
            return await self._tool_step(scope, step, step.tool)
        text = self._with_inputs(step)
        if step.prompt:
            if self.replies:
                await keep_reply(scope, self._reply_name(self.replies, step))
            dialect, text = dialect_for(self.setup, "executor"), await tables.for_model(text, has_tools=False)
            return Outcome("done", await once(scope, lambda own: dialect.llm_step(own, text)))
        if step.agent:
            return Outcome.of_call(
                await call_tool(scope, ToolCall(step.id, step.agent, {"task": text}, self.setup.tools))
            )
        return await self._goal_step(scope, step, text)

    def _note_of(self, step: Step) -> Note:
        """Return the note of a program's step's arguments, once their references are filled in."""
        used = {id: self.results[id].types for id in references(step.args, self.results)}
        return filled_note(step.args, step.types, used)

    def _reply_name(self, replies: ModelReplies, step: Step) -> str:
        """Return the name that a program's `llm()` step would have as a call in code."""
        alike = [other.id for other in self.plan.steps if other.prompt == step.prompt]
        text = as_text(resolve(step.prompt, self.values))
        return replies.name(text, [TEXT], alike.index(step.id) + 1 if len(alike) > 1 else None)

    def _with_inputs(self, step: Step) -> str:
        """Return a step's text with references filled in, and the results of the other steps that it waits for."""
        text = step.prompt or step.goal
        named = set(references(text, self.values))
        others = report({id: self.results[id] for id in step.after if id not in named}, self.setup.tools)
        return paragraphs(as_text(resolve(text, self.values)).strip() or "(empty)", others)

    async def _tool_step(self, scope: Scope, step: Step, name: str) -> Outcome:
        tool = self.setup.tools.get(name)
        args = tool.filled(step.args, self.values) if tool else resolve(step.args, self.values)
        asked = ToolCall(
            step.id, name, args, self.setup.tools, again=step.again, line=step.line, feeds_code=step.id in self.whole
        )
        if self.plan.program and keeps_types(scope.run.journal):
            recall_classes(note := self._note_of(step))
            asked = replace(asked, types={name: note_at(note, name) for name in args})
        if step.id in self.early:
            await take_over(scope, asked, self.early[step.id][0])
        call = await call_tool(scope, asked)
        outcome = Outcome.of_call(call)
        if outcome.status != "failed" or not self.repairs:
            return outcome
        return await repaired(self.setup, scope, self.task, call)

    async def _goal_step(self, scope: Scope, step: Step, goal: str) -> Outcome:
        agents, splits = self.setup.step_agents, self.setup.strategy.split_on_failure
        planner = agents.planner if step.expand or splits else None
        first = planner if planner and not splits else agents.worker
        ending = await run_agent(scope.branch("agent"), first, goal)
        outcome = Outcome.of_agent(ending.result, scope.run.ledger.count)
        if outcome.status != "failed" or not (planner and splits):
            return outcome
        scope.log(Repair(text=f"Split the goal, because ReAct failed at it: {outcome.value}"))
        again = await after_setback(scope.branch("split"))
        ending = await run_agent(again, planner, f"{goal}\n\nA first try failed: {outcome.value}")
        return Outcome.of_agent(ending.result, scope.run.ledger.count)


async def repaired(setup: Setup, scope: Scope, task: str, failed: Observation) -> Outcome:
    """Try to repair a failed call, in that call's branch, and return how the step ends."""
    tool = setup.tools.get(failed.tool)
    assert failed.failure
    if tool and failed.failure.is_unknown and not tool.may_try_again:
        return Outcome.of_call(failed)  # any way of trying again could do it twice
    if failed.failure.is_a(ResultTooLong):
        return Outcome.of_call(failed)  # a repair would fetch a part, and the plan would take that for the whole
    planner = dialect_for(setup, "planner")
    if not planner.can_repair(failed):
        if not (failed.read_only and (names := planner.corrections(failed))):
            return Outcome.of_call(failed)
        scope.log(Repair(text=f"Tried {failed.tool} again with the spelling in its error."))
        respelled = ToolCall(failed.id, failed.tool, failed.args | names, setup.tools, feeds_code=True)
        return Outcome.of_call(await call_tool(scope.branch("repair"), respelled), is_changed=True)
    scope.log(Repair(text=f"Handed the failed call of {failed.tool} to ReAct."))
    call = clip(call_text(failed.tool, failed.args), 4000)
    brief = f"{setup.prompts.repair}\nThe larger job: {task}\nCall: {call}\nError: {failed.value}"
    own = (await after_setback(scope.branch("repair"))).but(repairing=scope.key)
    result = (await run_agent(own, setup.step_agents.worker, brief)).result
    calls = [record for record in result["trace"] if isinstance(record, Observation) and record.path == scope.run.path]
    finder = setup.catalog.finder_name if setup.catalog else None  # finding a tool does none of the step's job
    return _judged(failed, [call for call in calls if call.tool != finder], result, scope.run.ledger.count)


def _judged(failed: Observation, calls: list[Observation], result: AgentResult, writes_now: int) -> Outcome:
    """Decide whether a repair did the step's job. The tool's result beats the model's words, since it has fields."""
    worked = [call for call in calls if call.status == "done"]
    own = [call for call in worked if call.tool == failed.tool]
    if same := [call for call in own if call.args == failed.args]:
        return Outcome.of_call(same[-1], is_changed=failed.decision == "edit")
    if result["stop_reason"] == "budget":
        return Outcome.of_agent(result, writes_now)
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
    return replace(Outcome.of_agent(result, writes_now), calls=[(call.tool, call.args) for call in worked])
