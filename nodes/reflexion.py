"""Reflexion: judge an attempt, draw a lesson from a failure, and try again."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from langchain_core.messages import RemoveMessage

from wayline.engine.model.briefing import paragraphs, with_attachments
from wayline.engine.model.chain import ask, ask_json, closed_object
from wayline.engine.model.exchange import Reply, Request, arrange
from wayline.engine.model.findings import findings
from wayline.engine.model.setup import Setup
from wayline.engine.run import internals
from wayline.engine.run.meter import Meter, OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.run.sync_async import TimeUp, call_function, either
from wayline.nodes.answers import evidence
from wayline.nodes.conversation import clean_slate
from wayline.nodes.node import node_factory, stop
from wayline.state.errors import AuthorError, ReplyError
from wayline.state.literals import find_object
from wayline.state.schema import AgentState, Progress
from wayline.state.trace import Judged, Lesson, StopReason
from wayline.state.values import as_text, clip, digest, plain

RECALLED = 5
Verdict = tuple[bool | None, float, str]
"""Whether the answer passed (None if that could not be read), its score, and the feedback."""


@node_factory("fixed")
async def recall(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Fetch this user's lessons from the store: the closest if it has an index, else the latest. Outcome: `start`."""
    if (store := internals.runtime(scope.config).store) is None:
        return {"outcome": "start"}
    found = await either(store.search, store.asearch, _namespace(setup, scope), query=state["goal"], limit=200)
    found.sort(key=lambda item: (item.score or 0, item.value["task"] == state["goal"], item.updated_at))
    recalled = [item.value["lesson"] for item in found[-RECALLED:]]
    return {"outcome": "start", "lessons": [*state.get("lessons", []), *recalled]}


def _namespace(setup: Setup, scope: Scope) -> tuple[str, ...]:
    return "wayline", "lessons", digest(setup.name, str(scope.user))  # of one length, since stores search by prefix


@node_factory("model")
async def judge(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Score the attempt's answer. Outcomes: `passed`, `retry`, `stop`."""
    if (reason := state.get("stop_reason")) == "budget":
        return _best(setup, state, scope, "budget", state["stop_detail"])
    try:
        verdict: Verdict = (False, -1.0, state["stop_detail"]) if reason else await _verdict(setup, state, scope)
    except OutOfBudget as error:
        return _best(setup, state, scope, "budget", f"{error} The last answer was not judged.")
    except ReplyError as error:
        verdict = None, 0.0, str(error)
    passed, score, feedback = verdict
    answer, output = "" if state["progress"].gave_up else state.get("answer", ""), plain(state.get("output"))
    scope.log(Judged(passed=passed, score=score, feedback=feedback, answer=answer, output=output))
    if passed:
        return {"outcome": "passed", "passed": True}
    if passed is None:
        return stop("failed", f"The answer is unjudged, because the judge's verdict could not be read. {feedback}")
    return {"outcome": "retry"}


async def _verdict(setup: Setup, state: AgentState, scope: Scope) -> Verdict:
    if callable(setup.judge):
        answer = state.get("output") if setup.typed else state["answer"]
        return await _ask_function(setup.judge, answer, state, scope.run.meter)
    found = evidence(setup, "judge", state, scope.run)
    text = paragraphs(f"Task: {state['goal']}", found, f"Answer: {state['answer']}")
    messages = arrange([setup.prompts.judge, f"Rubric: {setup.judge}"], [with_attachments(state, text, found)])
    request = Request(setup.model_for("judge"), "judge", messages, reserve=True)
    score = {"type": "integer", "minimum": 0, "maximum": 10}  # some clients take an enum only of strings
    schema = closed_object(feedback={"type": "string"}, score=score, passed={"type": "boolean"})
    return await ask_json(scope, request, schema, read_verdict)


def read_verdict(reply: Reply) -> Verdict:
    data = find_object(reply.text)
    passed, score = data.get("passed"), data.get("score", 10 if data.get("passed") is True else 0)
    if not isinstance(passed, bool) or type(score) not in (int, float) or not 0 <= score <= 10:
        raise ReplyError('Give "passed" as true or false, and "score" as a number from 0 to 10.')
    return passed, score / 10, as_text(data.get("feedback", ""))


async def _ask_function(function: Callable[..., Any], answer: Any, state: AgentState, meter: Meter) -> Verdict:
    names = [name for name, p in inspect.signature(function).parameters.items() if p.default is p.empty]
    if len(names) < 2:
        given = [answer]
    elif names[1] == "task":
        given = [answer, state["goal"]]
    else:
        given = [state["goal"], answer]
    try:
        said = await call_function(function, *given, seconds=meter.seconds_left())
    except TimeUp:
        raise meter.out_of_time() from None
    except (AssertionError, ValueError) as error:  # how tests and validators say no
        return False, 0.0, str(error) or type(error).__name__
    match said:
        case bool() | int() | float():
            return said >= 1, float(said), ""
        case str() if said:
            return False, 0.0, said
        case (bool() | int() | float() as score, str() | None as feedback):
            return score >= 1, float(score), feedback or ""
    raise AuthorError(
        f"The judge returned {said!r}. Return True, False, a score up to 1, what is wrong as text, or (score, text)."
    )


@node_factory("model")
async def reflect(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Write down a lesson, and clear the attempt away. Outcomes: `start`, `stop`."""
    progress, verdict = state["progress"], _verdicts(state, scope)[-1]
    if setup.keeps_to_plan(progress):  # another attempt would be the planner's
        detail = state.get("stop_detail") or f"The answer did not pass. {verdict.feedback}".strip()
        return _best(setup, state, scope, "failed", detail)
    store, last = internals.runtime(scope.config).store, progress.attempt >= setup.strategy.max_attempts
    try:
        lesson = "" if last and store is None else await _lesson(setup, state, scope, verdict)
    except OutOfBudget as error:
        return _best(setup, state, scope, "budget", str(error))
    if store is not None:
        await either(
            store.put, store.aput, _namespace(setup, scope), digest(lesson), {"lesson": lesson, "task": state["goal"]}
        )
    if last:
        return _best(
            setup, state, scope, "failed", f"None of {progress.attempt} attempts passed. {verdict.feedback}".strip()
        )
    scope.run.show_answer("")
    removed = [RemoveMessage(str(message.id)) for message in state["messages"][progress.first_message + 1 :]]
    again = Progress(
        attempt=progress.attempt + 1, first_message=progress.first_message, writes_before=scope.run.ledger.count
    )
    lessons = [*state.get("lessons", []), lesson]
    return {
        **clean_slate(state),
        "messages": cast("Any", removed),
        "progress": again,
        "lessons": lessons,
        "outcome": "start",
    }


async def _lesson(setup: Setup, state: AgentState, scope: Scope, verdict: Judged) -> str:
    found = findings(state, scope.run, setup.tools, 500)
    parts = [
        f"Task: {state['goal']}",
        found,
        f"Answer: {verdict.answer}",
        f"Verdict: {verdict.feedback or 'It is wrong.'}",
    ]
    request = setup.request("executor", setup.prompts.reflect, [with_attachments(state, paragraphs(*parts), found)])
    try:
        lesson = await ask(scope, request, Reply.answer, tries=1)
    except ReplyError:
        lesson = f"The answer {clip(verdict.answer, 200)!r} failed."
    # A weak model's lesson may miss the point, so the judge's own words go with it.
    said = f" (The judge said: {clip(verdict.feedback, 500)})" if verdict.feedback else ""
    return scope.log(Lesson(text=clip(lesson, 1000) + said)).text


def _verdicts(state: AgentState, scope: Scope) -> list[Judged]:
    return [record for record in state["trace"] if isinstance(record, Judged) and record.path == scope.run.path]


def _best(setup: Setup, state: AgentState, scope: Scope, reason: StopReason, detail: str) -> AgentState:
    """Stop with the answer of the attempt that scored highest, the latest among equals."""
    best = max(reversed(_verdicts(state, scope)), key=lambda verdict: verdict.score, default=None)
    if best is None:
        return stop(reason, detail)
    if not best.answer:
        return {**stop(reason, detail), "passed": False}
    progress = state["progress"].but(gave_up=False)
    output = state.get("output") if best.answer == state.get("answer") else None
    if setup.typed and output is None and best.output is not None:
        with suppress(ReplyError):
            output = setup.typed.read(best.answer).value
    return {**stop(reason, detail), "answer": best.answer, "output": output, "passed": False, "progress": progress}
