"""Write the answer: from results, from the model alone, or as a typed value."""

import re
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from wayline.engine.calls.approval import refusal_in
from wayline.engine.model.briefing import (
    briefed,
    briefing,
    decided_calls,
    earlier_writes,
    findings,
    lessons_text,
    loose_ends,
    other_writes,
    paragraphs,
)
from wayline.engine.model.chain import ask, ask_json
from wayline.engine.model.dialects.base import read_answer, streamed_prose
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.dialects.text_form import StreamedAnswer
from wayline.engine.model.exchange import Reply, Turn, stored_reply
from wayline.engine.model.profile import profile_of
from wayline.engine.model.prompts import CANNOT
from wayline.engine.model.setup import Setup
from wayline.engine.plans.answering import program_answer
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.nodes.compaction import compacting
from wayline.nodes.node import node_factory
from wayline.nodes.planning import replan_or_stop
from wayline.state.errors import ReplyError
from wayline.state.literals import find_object
from wayline.state.plan import explain
from wayline.state.schema import AgentState
from wayline.state.trace import ModelCall, Thought
from wayline.state.values import as_text

_SOLVER_ROOM = 200_000
"""Characters of results."""


@node_factory("model")
async def solve(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Answer from the results. After a stop, give the best answer so far. Outcomes: `answer`, `replan`, `stop`."""
    stopped = state.get("stop_reason") is not None
    if stopped and setup.depth:
        return {"outcome": "stop"}  # the plan above decides what to do, and the reserve is not ours to spend
    found = _solver_evidence(setup, state, scope)
    last_call = next((record for record in reversed(state["trace"]) if isinstance(record, ModelCall)), None)
    if stopped and last_call and last_call.refused:  # asking for a best answer would only ask the same again
        return _give_up(state, state["stop_detail"], found)
    if stopped and refusal_in(state["trace"]):  # a weak model might say that the write was made
        return {"outcome": "stop"}
    if state.get("stop_reason") == "failed" and setup.keeps_to_plan(state["progress"]):
        return _give_up(state, state["stop_detail"], "")
    try:
        answer, reply = await dialect_for(setup, "solver").answer(scope, state, found)
    except (OutOfBudget, ReplyError) as error:
        reason = state.get("stop_reason") or ("budget" if isinstance(error, OutOfBudget) else "failed")
        detail = state["stop_detail"] if stopped else f"The solver gave no answer. {error}"
        return {**_give_up(state, detail, found), "stop_reason": reason, "stop_detail": detail}
    answered: AgentState = {"answer": answer.removeprefix(CANNOT).strip(), "pending": stored_reply(reply, answer)}
    if stopped or not answer.startswith(CANNOT):
        return {**answered, "outcome": "stop" if stopped else "answer"}
    return {**answered, **replan_or_stop(setup, state, f"The results fall short: {answered['answer']}")}


def _give_up(state: AgentState, detail: str, found: str) -> AgentState:
    """Stop with a notice in place of an answer. It keeps what the run had found."""
    notice = f"There is no answer. {detail}\n{found}".strip()
    return {"outcome": "stop", "answer": notice, "progress": state["progress"].but(gave_up=True)}


def _solver_evidence(setup: Setup, state: AgentState, scope: Scope) -> str:
    """Return the results for the solver, as whole as its context allows, since it cannot call a tool to read on."""
    context = profile_of(setup.model_for("solver")).context_tokens
    room = min(_SOLVER_ROOM, 2 * context) if context else _SOLVER_ROOM
    if state.get("stop_reason"):
        return findings(state, scope.run, setup.tools, room=room) + loose_ends(state, scope.run.path)
    plan = state.get("plan")
    draft = program_answer(plan, state["results"]) if plan and plan.program else None
    if draft is None:
        return findings(state, scope.run, setup.tools, room=room)
    writes = other_writes(scope.run, {}, setup.tools)
    calls = paragraphs(writes, decided_calls(state)) if writes else findings(state, scope.run, setup.tools, 500)
    return paragraphs(calls, f"{setup.prompts.draft}\n{draft}")


@node_factory("model")
@compacting("solver")
async def respond(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Answer in one call, with no tools. Outcomes: `answer`, `stop`."""
    reasoning = "none" if setup.strategy.start == "route" else setup.strategy.reasoning
    prompts = {"none": setup.prompts.direct, "steps": setup.prompts.cot, "plan_first": setup.prompts.plan_solve}
    prompt = paragraphs(f"{prompts[reasoning]} {lessons_text(state)}".strip(), earlier_writes(scope.run, setup.tools))
    request = setup.conversation_request("solver", prompt, state["messages"], reserve=True)
    if reasoning == "none":
        answer, reply = await ask(scope, replace(request, visible=streamed_prose, verbatim=True), read_answer)
    else:
        turn, reply = await ask(scope, replace(request, visible=StreamedAnswer), lambda r: (_split_final_answer(r), r))
        answer = turn.answer
        scope.log(Thought(text=turn.thought))
    return {"outcome": "answer", "answer": answer, "pending": stored_reply(reply, answer)}


def _split_final_answer(reply: Reply) -> Turn:
    *thought, answer = re.split(
        r"(?:final answer|最终答案|^\*{0,2}answer|^\*{0,2}答案)\*{0,2} ?[:：]\*{0,2}", reply.answer(), flags=re.I | re.M
    )
    if not thought or not answer.strip():
        raise ReplyError("End with a line `Final Answer:` and the answer.")
    return Turn(" ".join(thought).strip("*# \n"), answer=answer.strip())


@node_factory("model")
async def shape(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Turn the answer into the `output` type. Outcomes: `answer`, `stop`."""
    wanted = setup.output
    assert wanted

    try:
        if state["answer"].startswith("{") and find_object(state["answer"]).keys() <= wanted.model_fields.keys():
            return {"outcome": "answer", "output": read_output(wanted, state["answer"])[0]}
    except ReplyError:
        pass
    schema = wanted.model_json_schema()
    found = findings(state, scope.run, setup.tools, 2000)
    text = paragraphs(found, briefing(state), f"Answer: {state['answer']}")
    prompt = f"{setup.prompts.output}\n{as_text(schema)}"
    request = setup.request("solver", prompt, briefed(state, text, found), reserve=True)
    output, _ = await ask_json(scope, request, schema, lambda reply: read_output(wanted, reply.answer()))
    return {"outcome": "answer", "output": output}


def read_output(output: type[BaseModel], reply: str) -> tuple[BaseModel, str]:
    """Return the JSON object in a reply as the `output` type, and as text. Raise `ReplyError` if it does not fit."""
    text = as_text(find_object(reply))
    try:
        return output.model_validate_json(text), text
    except ValidationError as error:
        raise ReplyError(f"The JSON does not fit the schema: {explain(error)}") from None
