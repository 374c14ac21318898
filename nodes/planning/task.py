"""What an agent is invoked with: a task, a conversation, or a saved plan's inputs."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import convert_to_messages

from wayline.nodes.planning.inputs import input_problems
from wayline.state.errors import AuthorError
from wayline.state.library import parameters
from wayline.state.plain_data import plain
from wayline.state.plan import Plan
from wayline.state.references import fill_in
from wayline.state.values import as_text

NO_TASK = (
    'The task is empty. Invoke the agent with {"task": "..."}, or with {"messages": [...]} that hold a user message.'
)


def checked_input(given: Any, plans: Sequence[Plan], added: Container[str] = ()) -> dict[str, Any]:
    given = {"task": given} if isinstance(given, str) else given
    given = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
    task, messages = given.get("task"), given.get("messages") or []
    if task is not None and not isinstance(task, str):
        raise AuthorError(f"The task must be text, not {type(task).__name__}.")
    if (inputs := plain(given.get("inputs"))) is not None and plans:
        plan = plan_taking(inputs, plans)
        task = task or (None if messages else fill_in(plan.task, inputs, (), False) or as_text(inputs))
    messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
    asked = next((message.content for message in reversed(messages) if message.type == "human"), "")
    if not (task or "").strip() and not (asked.strip() if isinstance(asked, str) else asked):
        raise AuthorError(NO_TASK)
    others = {key: value for key, value in given.items() if key in added}
    return {**others, "task": task, "messages": messages, **({"inputs": inputs} if plans else {})}


def plan_taking(inputs: Any, plans: Sequence[Plan]) -> Plan:
    """A caller's inputs choose the plan, with no model call. So they must fit exactly one."""
    problems = [input_problems(plan, inputs) if isinstance(inputs, dict) else ["they must be a dict"] for plan in plans]
    fitting = [plan for plan, found in zip(plans, problems, strict=True) if not found]
    if len(fitting) == 1:
        return fitting[0]
    if len(plans) == 1:
        raise AuthorError(
            f"The inputs do not fit the plan, which takes {list(plans[0].inputs)}: {'; '.join(problems[0])}."
        )
    listed = "; ".join(f"{plan.name}({parameters(plan)})" for plan in (fitting or plans)[:10])
    raise AuthorError(
        f"The inputs fit {'more than one' if fitting else 'none'} of the saved plans: {listed}. "
        "Give the task alone, or build an agent with plan= for the one that is meant."
    )
