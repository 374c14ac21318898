"""What a plan may hold: the schema that a planner writes to, and the checks before any tool runs."""

import re
from typing import Any

from wayline.nodes.model.protocols import closed_object
from wayline.nodes.setup import Setup
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.plan import Plan, Step, refuse
from wayline.state.references import TASK, paths
from wayline.state.trace import StepResult
from wayline.state.values import choices

SPELLED_OUT = 8
"""Up to this many tools, the schema holds each one's arguments. For more, that would double the tokens."""
_ID = {"type": "string", "pattern": "^E[0-9]{1,3}$"}
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r'^#E[0-9]{1,3}([.\[][^"]{1,60})?$'}


def specialists(tools: Toolbox) -> list[str]:
    return [tool.name for tool in tools.values() if tool.is_agent]


def plan_schema(setup: Setup) -> dict[str, Any]:
    kinds, agents = setup.strategy.steps, specialists(setup.tools)
    options = []
    if "tool" in kinds and len(setup.tools) > SPELLED_OUT:
        options.append(
            closed_object(
                id=_ID, tool={"enum": list(setup.tools)}, args={"type": "object", "additionalProperties": True}
            )
        )
    elif "tool" in kinds:
        for tool in setup.tools.values():
            args = {"additionalProperties": False, **_with_references(tool.schema)}
            options.append(closed_object(id=_ID, tool={"enum": [tool.name]}, args=args))
    if "llm" in kinds:
        options.append(closed_object(id=_ID, prompt=_TEXT))
    if "agent" in kinds or "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT))
        if agents and "tool" not in kinds:
            options.append(closed_object(id=_ID, agent={"enum": agents}, goal=_TEXT))
    if "agent" in kinds and "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT, expand={"type": "boolean"}))
    for option in options if "tool" in kinds else ():
        option["properties"]["after"] = {"type": "array", "items": _ID}
    return closed_object(steps={"type": "array", "items": {"anyOf": options or [closed_object(id=_ID)]}})


def _with_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Let any argument, at any depth, be a reference. Descriptions are in the prompt already."""

    def loosened(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        inner = _with_references({k: v for k, v in inner.items() if k not in ("description", "title", "default")})
        return inner if inner in (_TEXT, {}) else {"anyOf": [inner, _REFERENCE]}

    changed = dict(schema)
    if "properties" in schema:
        changed["properties"] = {name: loosened(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        changed["items"] = loosened(schema["items"])
    return changed


def checked(plan: Plan, tools: Toolbox) -> Plan:
    """The plan with its tools' own names and parameters. Raises `PlanError` with all that is wrong."""
    problems, ids = plan.problems(), {TASK, *plan.inputs, *(step.id for step in plan.steps)}
    steps = []
    for step in plan.steps:
        if step.tool and (tool := tools.find(step.tool)):
            step = step.model_copy(update={"tool": tool.name, "args": tool.bind(step.args)})
            problem = tool.problems(step.args, ids)
        elif step.agent and step.agent not in specialists(tools):
            problem = f"There is no specialist {step.agent!r}. {choices(step.agent, specialists(tools))}"
        else:
            problem = tools.unknown(step.tool) if step.tool else ""
        problems += [f"Step {step.id}: {problem}"] * bool(problem)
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
    return (one.tool, one.args, one.prompt, one.goal) == (other.tool, other.args, other.prompt, other.goal)


def merged(plan: Plan, finished: dict[str, StepResult], tools: Toolbox) -> Plan:
    """Put new steps behind the finished ones, which they may restate or whose ids they may reuse."""
    taken = {*finished, *(step.id for step in plan.steps)}
    free_ids = (id for n in range(1, 2 * len(taken) + 2) if (id := f"E{n}") not in taken)
    moved: dict[str, str] = {}
    steps = [result.step for result in finished.values()]
    for written in plan.steps:
        step = written.renamed(moved)
        if step.tool and (tool := tools.find(step.tool)):
            step = step.model_copy(update={"tool": tool.name, "args": tool.bind(step.args)})
        if twin := next((id for id, result in finished.items() if same_work(step, result.step)), None):
            moved[step.id] = twin
            continue
        if step.id in finished:
            moved[step.id] = next(free_ids)
        steps.append(step.model_copy(update={"id": moved.get(step.id, step.id)}))
    answer = plan.answer and Step(id="answer", prompt=plan.answer).renamed(moved).prompt
    return plan.model_copy(update={"steps": steps, "answer": answer})
