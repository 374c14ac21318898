"""Bind a request's decisions to the questions that its sender saw, so that no retry can give them to another."""

from typing import Any

from langgraph.types import Interrupt, StateSnapshot

from wayline.engine.run.journal import Journal, check_answer
from wayline.engine.run.start import decisions_by_id
from wayline.engine.run.update_state import is_approval
from wayline.graphs.compiled import Graph
from wayline.serve import buttons
from wayline.serve.database import Row
from wayline.serve.errors import refuse
from wayline.serve.requests import NewRun
from wayline.serve.shapes import QUESTIONS, Served
from wayline.serve.store import Store
from wayline.state.errors import AuthorError

_MOVED_ON = "The thread has moved on since that question was shown, so nothing was decided. Read the thread again."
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
    batch = buttons.batch_of(pending)
    # A plain LangGraph graph takes a bare value for its lone question, as it does outside the server.
    is_plain = not isinstance(graph, Graph) and not asked.named_checkpoint and not any(map(is_approval, pending))
    if batch and buttons.is_from_buttons(resume) and not is_plain:
        await _check_shown(store, thread, state, asked)
        decisions = buttons.answers_from(resume["decisions"], batch)
    else:
        decisions = _by_id(resume, state, asked)
    for question in pending:
        if question.id in decisions:
            _check(question, decisions[question.id])
    await _check_not_overturned(store, thread, decisions)
    return decisions


def _shown(asked: NewRun) -> dict[str, Any]:
    return (asked.checkpoint and asked.checkpoint.checkpoint_map) or {}


def _check_same_questions(state: StateSnapshot, asked: NewRun) -> None:
    if _shown(asked).get(QUESTIONS) != [question.id for question in state.interrupts]:
        refuse(_MOVED_ON if QUESTIONS in _shown(asked) else _UNBOUND, 409)


async def _check_shown(store: Store, thread: Row, state: StateSnapshot, asked: NewRun) -> None:
    """A plan asks one question after another at one checkpoint, so its id alone binds only the first."""
    if QUESTIONS in _shown(asked):
        _check_same_questions(state, asked)
    elif await store.count_pauses(thread["key"], asked.named_checkpoint) != 1:
        refuse(_UNBOUND, 409)


def _by_id(resume: Any, state: StateSnapshot, asked: NewRun) -> dict[str, Any]:
    try:
        given = decisions_by_id(resume, state.interrupts)
    except AuthorError as error:
        refuse(str(error), 409)
    if given != resume and QUESTIONS in _shown(asked):  # a bare value
        _check_same_questions(state, asked)
    questions, batch = {question.id: question for question in state.interrupts}, buttons.batch_of(state.interrupts)
    decisions = dict(given)
    for id, answer in given.items():
        if buttons.is_from_buttons(answer) and buttons.has_buttons(questions[id]):
            own = buttons.buttons_of([questions[id]])["action_requests"]
            is_for_all = id == batch[0].id and len(given) == 1 and len(answer["decisions"]) > len(own)
            if is_for_all:
                _check_same_questions(state, asked)
            decisions |= buttons.answers_from(answer["decisions"], batch if is_for_all else [questions[id]])
    return decisions


def _check(question: Interrupt, decision: Any) -> None:
    try:
        check_answer(question.id, decision, question.response_schema)
    except AuthorError as error:
        refuse(str(error))


async def _check_not_overturned(store: Store, thread: Row, decisions: dict[str, Any]) -> None:
    """Refuse to change a decision. Its question is still listed while its run goes on, or after that was cut short."""
    last = await store.newest_run(thread["key"])
    if last and last["status"] == "interrupted" and not last["cancelled"]:
        return
    journal = Journal(store.database.saver, {"configurable": {"thread_id": thread["key"]}})
    await journal.load()
    for id, decision in decisions.items():
        earlier = journal.entries.get(f"answer:{id}")
        if earlier is not None and earlier["value"] != decision:
            refuse(f"The question {id} was decided already. A run with no input goes on with that decision.", 409)
