"""Check a whole plan against the tools, before any of them runs."""

import re

from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.plan import Plan, Step, refuse
from wayline.state.references import TASK, paths
from wayline.state.values import choices


def checked(plan: Plan, tools: Toolbox) -> Plan:
    """The plan with its tools' own names and parameters. Raises `PlanError` with all that is wrong."""
    problems, ids = plan.problems(), {TASK, *plan.inputs, *(step.id for step in plan.steps)}
    steps = []
    for step in plan.steps:
        if step.tool and (tool := tools.find(step.tool)):
            step = step.model_copy(update={"tool": tool.name, "args": tool.bind(step.args)})
            problem = tool.problems(step.args, ids)
        elif step.agent and step.agent not in tools.specialists:
            problem = f"There is no specialist {step.agent!r}. {choices(step.agent, tools.specialists)}"
        else:
            problem = tools.unknown(step.tool) if step.tool else ""
        if problem:
            problems.append(f"Step {step.id}: {problem}")
        steps.append(step)
    refuse([*problems, *_missing_fields(plan, tools).values()])
    return plan.model_copy(update={"steps": steps})


def _missing_fields(plan: Plan, tools: Toolbox) -> dict[str, str]:
    """References to fields that a tool's return type rules out, each with its error."""
    returns = {step.id: tool.returns for step in plan.steps if (tool := tools.find(step.tool or ""))}
    found = {}
    for id, path in paths([plan.answer, *([step.args, step.prompt, step.goal] for step in plan.steps)], returns):
        schema, field = returns.get(id, {}), re.match(r"\.(\w+)", path, re.A)
        known = None if schema.get("additionalProperties") else schema.get("properties")
        if path and schema.get("type") in ("number", "integer", "boolean"):
            found[id + path] = f"#{id}{path} does not exist: #{id} is one {schema['type']}, so write #{id}."
        elif field and known and field[1] not in known and all(map(str.isascii, known)):
            found[id + path] = f"#{id}{path} does not exist. {choices(field[1], known)}"
    return found


def needless_fields(plan: Plan, tools: Toolbox) -> dict[str, str]:
    """References such as `#E1.price`, where E1 calls `price` and that returns one number. They can only mean `#E1`."""
    called = {step.id: tool for step in plan.steps if (tool := tools.find(step.tool or ""))}
    needless: dict[str, str] = {}
    for reference in _missing_fields(plan, tools):
        id, _, field = reference.partition(".")
        if id in called and "properties" not in called[id].returns:
            words = {"value", "result", *re.split(r"[\W_]+", called[id].name.lower())}
            needless |= {reference: id} if words >= set(field.lower().split("_")) else {}
    return needless


def same_work(one: Step, other: Step) -> bool:
    return all(getattr(one, field) == getattr(other, field) for field in ("tool", "args", "prompt", "goal", "agent"))
