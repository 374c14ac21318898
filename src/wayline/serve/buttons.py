"""Questions in the shape for which chat pages show approve, edit and reject buttons: that of LangChain's middleware."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from langgraph.types import Interrupt

from wayline.engine.run.journal import check_answer
from wayline.serve.errors import refuse
from wayline.state.errors import AuthorError
from wayline.state.plan import Plan
from wayline.state.values import counted

_PLAN = "plan"


def with_buttons(question: Interrupt) -> Any:
    """Return the question's value, with `action_requests` and `review_configs` if it is one of our approvals."""
    if not _is_ours(question):
        return question.value
    value = question.value
    if value["type"] == "tool_approval":
        action = {"name": value["name"], "args": value["args"]}
    else:
        action = {"name": _PLAN, "args": {_PLAN: Plan.from_data(value["plan"]).to_python()}}
    action["description"] = "\n".join(filter(None, [value.get("error"), value.get("description")]))
    allowed = [kind for kind in ("approve", "edit", "reject") if f'"{kind}"' in _schema_text(question)]
    review = {"action_name": action["name"], "allowed_decisions": allowed}
    return {**value, "action_requests": [action], "review_configs": [review]}


def _is_ours(question: Interrupt) -> bool:
    value = question.value if isinstance(question.value, dict) else {}
    if value.get("type") == "tool_approval":
        return {"name", "args"} <= value.keys()
    return (
        value.get("type") == "plan_approval"
        and isinstance(plan := value.get("plan"), dict)
        and bool({"steps", "program"} & plan.keys())
    )


def _schema_text(question: Interrupt) -> str:
    return json.dumps(question.response_schema or ["approve", "edit", "reject"], default=str)


def has_buttons(question: Interrupt) -> bool:
    value = question.value
    return _is_ours(question) or (isinstance(value, dict) and {"action_requests", "review_configs"} <= value.keys())


def batch_of(pending: Sequence[Interrupt]) -> list[Interrupt]:
    """The questions that a chat page decides together. It does not say which of several a click was for."""
    return [question for question in pending if has_buttons(question)]


def buttons_of(batch: Sequence[Interrupt]) -> dict[str, list[Any]]:
    values = [with_buttons(question) for question in batch]
    return {key: [each for value in values for each in value[key]] for key in ("action_requests", "review_configs")}


def is_from_buttons(answer: Any) -> bool:
    return isinstance(answer, dict) and answer.keys() == {"decisions"} and isinstance(answer["decisions"], list)


def answers_from(decisions: list[Any], batch: Sequence[Interrupt]) -> dict[str, Any]:
    """Give each question its share of a list of decisions, in the form that it takes."""
    if len(decisions) != (wanted := len(buttons_of(batch)["action_requests"])):
        advice = "Decide them together, on the first card, or send a decision for each interrupt's id."
        refuse(f"The request has {counted(len(decisions), 'decision')} for {counted(wanted, 'call')}. {advice}", 409)
    answers, left = {}, iter(decisions)
    for question in batch:
        value = with_buttons(question)
        allowed = {review["action_name"]: review["allowed_decisions"] for review in value["review_configs"]}
        own = [_read(next(left), action, allowed.get(action["name"], ())) for action in value["action_requests"]]
        answers[question.id] = (
            _our_answer(question, *own[0]) if _is_ours(question) else {"decisions": [d for d, _ in own]}
        )
    return answers


def _read(decision: Any, action: dict[str, Any], allowed: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the decision with an edit's text read back into the arguments' types, and as it was typed."""
    if not isinstance(decision, dict) or decision.get("type") not in (*allowed, "respond"):
        refuse(f"A decision for {action['name']} must have one of the types {', '.join(allowed)}.")
    if decision["type"] != "edit":
        return decision, decision
    edited = decision.get("edited_action")
    if not isinstance(edited, dict) or not isinstance(edited.get("args"), dict):
        refuse("An edit must have an `edited_action`, with `name` and `args`.")
    typed = {key: _typed(value, action["args"].get(key, "")) for key, value in edited["args"].items()}
    return (
        {"type": "edit", "edited_action": {"name": edited.get("name"), "args": typed}},
        {"type": "edit", "edited_action": {"name": edited.get("name"), "args": edited["args"]}},
    )


def _typed(value: Any, before: Any) -> Any:
    """A form gives back every field that was touched as text."""
    if isinstance(value, str) and not isinstance(before, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(json.dumps(json.loads(value), allow_nan=False))
    return value


def _our_answer(question: Interrupt, decision: dict[str, Any], as_typed: dict[str, Any]) -> dict[str, Any]:
    if question.value["type"] == "plan_approval" and decision["type"] == "edit":
        return {"type": "edit", "plan": as_typed["edited_action"]["args"].get(_PLAN, "")}
    try:
        check_answer(question.id, decision, question.response_schema)
    except AuthorError:  # a field that was null may take text, and "7" is then meant as text
        return as_typed
    return decision
