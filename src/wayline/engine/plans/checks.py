"""Check a whole plan against the tools before any of them runs, and say which tools it may call."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from wayline.engine.programs import checks as program_checks
from wayline.engine.programs.checks import names_of
from wayline.engine.programs.outside import declared_by
from wayline.engine.programs.verbs import VERBS
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import PlanError
from wayline.state.plan import Plan, refuse
from wayline.state.programs.steps import plan_data
from wayline.state.programs.text import read_program
from wayline.state.references import TASK, Spellings, file_extension, paths
from wayline.state.values import choices


def checked(plan: Plan, tools: Toolbox, values: Mapping[str, Any] | None = None, verbs: Iterable[str] = VERBS) -> Plan:
    """Return the plan with its tools' own names and parameters. Raises `PlanError` with all that is wrong.

    A program may use the `verbs`. For a plan that is written during a run, `values` has the results that are at hand.
    """
    for name in plan.approve:
        if name not in tools:
            refuse([f"It wants approval of a tool that the agent lacks. {tools.unknown(name)}"])
    if plan.program is not None:
        plan = _compiled(plan, tools, values, verbs)
    problems, ids = plan.problems(), {TASK, *plan.inputs, *(step.id for step in plan.steps)}
    steps = []
    for step in plan.steps:
        if step.tool and (tool := tools.find(step.tool)):
            step = step.model_copy(
                update={"tool": tool.name, "args": tool.bind(step.args, is_by_model=not plan.program)}
            )
            problem = tool.problems(step.args, ids)
        elif step.agent and step.agent not in tools.specialists:
            problem = f"There is no specialist {step.agent!r}. {choices(step.agent, tools.specialists)}"
        else:
            problem = tools.unknown(step.tool) if step.tool else ""
        if problem:
            problems.append(f"Step {step.id}: {problem}")
        steps.append(step)
    refuse([*problems, *_missing_fields(plan, tools), *_misspelt_references(plan, values)])
    return plan.model_copy(update={"steps": steps})


def checked_for_resuming(plan: Plan, tools: Toolbox) -> Plan:
    """Check a fixed plan. One that is right only for plain data may finish a run that an earlier release paused.

    It then carries its problems, which refuse each new run before anything is called.
    """
    try:
        return checked(plan, tools)
    except PlanError as error:
        as_json = tools.plus({})
        as_json.gives_json = True
        try:
            plan = checked(plan, as_json)
        except PlanError:
            raise error from None
        warnings.warn(f"This agent can only finish runs that Wayline 0.2 paused. {error}", stacklevel=4)
        return plan.surrounded_by(replace(plan.surroundings, refusal=str(error)))


def _compiled(plan: Plan, tools: Toolbox, values: Mapping[str, Any] | None, verbs: Iterable[str]) -> Plan:
    program = read_program(plan.program or "")
    declared = declared_by(tools) | plan.surroundings.types
    refuse(program_checks.problems(program, tools, declared, values or (), verbs))
    plan = plan.surrounded_by(replace(plan.surroundings, types=declared))
    compiled = Plan.model_validate(plan_data(program, program_checks.outlines(tools), values))
    return plan.model_copy(update={"steps": compiled.steps, "answer": compiled.answer})


def _misspelt_references(plan: Plan, values: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield an error for each `#name` that is nearly a reference, since it would be passed on as text."""
    if plan.program is not None:
        return
    spellings = Spellings([*([TASK] if values is None else []), *plan.inputs, *(step.id for step in plan.steps)])
    texts = {step.id: [step.args, step.prompt, step.goal] for step in plan.steps if step.id not in (values or ())}
    for user, text in {**texts, "": plan.answer}.items():
        for name, meant in spellings.slips(text).items():
            if meant != user:  # a step `alert` may post to `#alerts`
                yield (
                    f"{f'Step {user}' if user else 'The answer'} has #{name}, which refers to nothing. "
                    f"Did you mean #{meant}? To keep it as text, use ids that are less like it, or write a program."
                )


def _missing_fields(plan: Plan, tools: Toolbox) -> Iterator[str]:
    """Yield an error for each reference to a field that a tool's return type rules out."""
    returns = {step.id: tool.returns for step in plan.steps if (tool := tools.find(step.tool or ""))}
    texts = [plan.answer, *([step.args, step.prompt, step.goal] for step in plan.steps)]
    for id, path in dict.fromkeys(paths(texts, returns)):
        schema, field = returns.get(id, {}), re.match(r"\.(\w+)", path, re.A)
        if path == file_extension(path) and "properties" not in schema:
            continue
        known = None if schema.get("additionalProperties") else schema.get("properties")
        if path and schema.get("type") in ("number", "integer", "boolean"):
            yield f"#{id}{path} does not exist: #{id} is one {schema['type']}, so write #{id}."
        elif field and known and field[1] not in known and all(map(str.isascii, known)):
            yield f"#{id}{path} does not exist. {choices(field[1], known)}"


def tools_in(plan: Plan, tools: Toolbox) -> list[str]:
    """Return each tool that the plan may call, also in branches that a run does not take."""
    named = [name for step in plan.steps if (name := step.tool or step.agent)]
    if plan.program is not None:
        program = read_program(plan.program)
        named += [tool.name for tool in names_of(program, tools).tools_in(program.body)]
    return list(dict.fromkeys(named))


def may_write(plan: Plan, tools: Toolbox) -> bool:
    """Return whether the plan may call a tool that writes. A goal for an agent may lead to a call of any tool."""
    has_goal = any(step.goal and not step.agent for step in plan.steps)
    if plan.program is not None:
        program = read_program(plan.program)
        has_goal = "writes" in names_of(program, tools).effects_in(program.body)
    return any(not tools[name].policy.read_only for name in (tools if has_goal else tools_in(plan, tools)))


def may_wait(plan: Plan, tools: Toolbox) -> bool:
    """Return whether the plan may sleep, wait for an event or ask the user."""
    if plan.program is None:
        return False
    program = read_program(plan.program)
    return "waits" in names_of(program, tools).effects_in(program.body)


def changed_tools(plan: Plan, tools: Toolbox) -> list[str]:
    return [name for name, version in plan.tools.items() if name not in tools or tools[name].version != version]


def described(names: Iterable[str], tools: Toolbox) -> dict[str, dict[str, Any]]:
    """Return each tool's version, parameters and whether it only reads, as the trace's `Finished.tools` holds them."""
    return {
        name: {"version": tool.version, "parameters": list(tool.parameters), "read_only": tool.policy.read_only}
        for name, tool in tools.only(names).items()
    }
