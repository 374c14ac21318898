"""Pending questions in the shape that chat pages show with buttons, and the decisions that clients send for them."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from langgraph.types import Interrupt, StateSnapshot

from wayline.engine.run import clock
from wayline.engine.run.answers import check_answer
from wayline.engine.run.entries import Answer
from wayline.engine.run.snapshots import is_approval
from wayline.engine.run.start import decisions_by_id
from wayline.graphs.compiled import Graph
from wayline.serve.database import Row
from wayline.serve.errors import refuse, refusing
from wayline.serve.graphs import Served
from wayline.serve.requests import NewRun
from wayline.serve.store import Store
from wayline.serve.turns import check_deadline
from wayline.state.errors import AuthorError, PlanError
from wayline.state.plan import Plan
from wayline.state.values import counted
from wayline.state.waits import Wait

_PLAN = "plan"
_BUTTONS = ("approve", "edit", "reject")


def with_buttons(question: Interrupt) -> Any:
    """Return the question's value, with `action_requests` and `review_configs` if it is one of our approvals."""
    if not _is_ours(question):
        return question.value
    value = question.value
    if value["type"] == "tool_approval":
        action = {"name": value["name"], "args": value["args"]}
    else:
        action = {"name": _PLAN, "args": {_PLAN: _editable(Plan.from_data(value["plan"]))}}
    action["description"] = "\n".join(filter(None, [value.get("error"), value.get("description")]))
    review = {"action_name": action["name"], "allowed_decisions": _allowed_decisions(question)}
    return {**value, "action_requests": [action], "review_configs": [review]}


def _editable(plan: Plan) -> str:
    try:
        return plan.to_python()
    except PlanError:
        return plan.to_yaml()


def _is_ours(question: Interrupt) -> bool:
    value = question.value if isinstance(question.value, dict) else {}
    if value.get("type") == "tool_approval":
        return {"name", "args"} <= value.keys()
    return (
        value.get("type") == "plan_approval"
        and isinstance(plan := value.get("plan"), dict)
        and bool({"steps", "program"} & plan.keys())
    )


def _allowed_decisions(question: Interrupt) -> list[str]:
    match question.response_schema:
        case {"properties": {"type": {"enum": list(kinds)}}}:
            return [kind for kind in _BUTTONS if kind in kinds]
    return list(_BUTTONS)


def has_buttons(question: Interrupt) -> bool:
    value = question.value
    return _is_ours(question) or (isinstance(value, dict) and {"action_requests", "review_configs"} <= value.keys())


def batch_of(pending: Sequence[Interrupt]) -> list[Interrupt]:
    """Return the questions that a chat page decides together, since it does not say which a click was for."""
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
    own = {"type": "edit", "edited_action": {"name": edited.get("name"), "args": edited["args"]}}
    return {**own, "edited_action": {"name": edited.get("name"), "args": typed}}, own


def _typed(value: Any, before: Any) -> Any:
    """Read an edited value back into its type. A form gives back every field that was touched as text."""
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


_MOVED_ON = "The thread has moved on since that question was shown, so nothing was decided. Read the thread again."
_HOW_WAITS_END = "It ends at its time, or by POST /threads/{thread_id}/events. To end the task, cancel its run."
_UNBOUND = (
    "The request does not say which question it decides, so it could be an old one sent again. Nothing was decided. "
    "Resume with {[interrupt.id]: {decisions}}, or send the `checkpoint` of the state that was shown."
)


async def bound_decisions(
    store: Store, thread: Row, graph: Served, state: StateSnapshot, asked: NewRun
) -> dict[str, Any]:
    """Return the decisions by interrupt id, each checked against its question."""
    assert asked.command
    resume, pending = asked.command.resume, state.interrupts
    if asked.named_checkpoint not in (None, state.config["configurable"].get("checkpoint_id")):
        refuse(_MOVED_ON, 409)
    batch = batch_of(pending)
    # A plain LangGraph graph takes a bare value for its lone question, as it does outside the server.
    is_plain = not isinstance(graph, Graph) and not asked.named_checkpoint and not any(map(is_approval, pending))
    if batch and is_from_buttons(resume) and not is_plain:
        await _check_shown(store, thread, state, asked)
        decisions = answers_from(resume["decisions"], batch)
    else:
        decisions = _by_id(resume, state, asked)
    for question in pending:
        if question.id in decisions:
            if (wait := Wait.of(question)) and not wait.needs_person:
                refuse(
                    f"The interrupt {question.id} is a wait ({wait.type}), which takes no answer. {_HOW_WAITS_END}", 409
                )
            if wait:
                check_deadline(question.id, wait, clock.now())
            with refusing():
                check_answer(question.id, decisions[question.id], question.response_schema)
    await _check_not_overturned(store, thread, decisions)
    return decisions


def _shown(asked: NewRun) -> dict[str, Any]:
    return (asked.checkpoint and asked.checkpoint.checkpoint_map) or {}


def _check_same_questions(state: StateSnapshot, asked: NewRun) -> None:
    if _shown(asked).get(QUESTIONS) != [question.id for question in state.interrupts]:
        refuse(_MOVED_ON if QUESTIONS in _shown(asked) else _UNBOUND, 409)


async def _check_shown(store: Store, thread: Row, state: StateSnapshot, asked: NewRun) -> None:
    """Refuse decisions that may be for an earlier question. A plan asks several at one checkpoint."""
    if QUESTIONS in _shown(asked):
        _check_same_questions(state, asked)
    elif await store.count_pauses(thread["key"], asked.named_checkpoint) != 1:
        refuse(_UNBOUND, 409)


def _by_id(resume: Any, state: StateSnapshot, asked: NewRun) -> dict[str, Any]:
    with refusing(409):
        given = decisions_by_id(resume, state.interrupts)
    if given != resume and QUESTIONS in _shown(asked):  # a bare value
        _check_same_questions(state, asked)
    questions, batch = {question.id: question for question in state.interrupts}, batch_of(state.interrupts)
    decisions = dict(given)
    for id, answer in given.items():
        if is_from_buttons(answer) and has_buttons(questions[id]):
            own = buttons_of([questions[id]])["action_requests"]
            is_for_all = id == batch[0].id and len(given) == 1 and len(answer["decisions"]) > len(own)
            if is_for_all:
                _check_same_questions(state, asked)
            decisions |= answers_from(answer["decisions"], batch if is_for_all else [questions[id]])
    return decisions


async def _check_not_overturned(store: Store, thread: Row, decisions: dict[str, Any]) -> None:
    """Refuse to change a decision. Its question is still listed while its run goes on, or after that was cut short."""
    last = await store.newest_run(thread["key"])
    if last and last["status"] == "interrupted" and not last["cancelled"]:
        return
    journal = await store.journal(thread["key"])
    for id, decision in decisions.items():
        earlier = journal.get(Answer, id)
        if earlier is not None and earlier.value != decision:
            refuse(f"The question {id} was decided already. A run with no input goes on with that decision.", 409)


QUESTIONS = "questions"
"""A key of a paused state's `checkpoint_map`. Chat pages send that back, and so say what a decision is for."""
