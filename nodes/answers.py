"""Write the answer: from results, from the model alone, or as a typed value."""

import re
from dataclasses import replace

from wayline.engine.calls.approval import refusal_in
from wayline.engine.model.briefing import briefed, briefing, lessons_text, paragraphs
from wayline.engine.model.chain import ask
from wayline.engine.model.dialects.base import ask_typed, read_answer, streamed_prose
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.dialects.text_form import StreamedAnswer
from wayline.engine.model.exchange import Reply, Turn, stored_reply, text_of
from wayline.engine.model.findings import earlier_writes, findings, loose_ends, sources
from wayline.engine.model.output import Typed, declined, thought_in
from wayline.engine.model.profile import profile_of
from wayline.engine.model.prompts import CANNOT
from wayline.engine.model.setup import Setup
from wayline.engine.plans.answering import program_answer
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Run, Scope
from wayline.nodes.compaction import compacting
from wayline.nodes.node import node_factory, stop
from wayline.nodes.planning import replan_or_stop
from wayline.state.errors import ReplyError
from wayline.state.schema import AgentState
from wayline.state.trace import ModelCall, Repair, Thought
from wayline.state.values import as_text

_EVIDENCE_ROOM = 200_000
"""Characters of results."""


@node_factory("model")
async def solve(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Answer from the results. After a stop, give the best answer so far. Outcomes: `answer`, `replan`, `stop`."""
    stopped = state.get("stop_reason") is not None
    if stopped and setup.depth:
        return {"outcome": "stop"}  # the plan above decides what to do, and the reserve is not ours to spend
    if stopped and setup.checks_answers and setup.typed:
        return _give_up(setup, state, state["stop_detail"], "")  # the checks expect a value, and this would be prose
    found = _solver_evidence(setup, state, scope)
    last_call = next((record for record in reversed(state["trace"]) if isinstance(record, ModelCall)), None)
    if stopped and last_call and last_call.refused:  # asking for a best answer would only ask the same again
        return _give_up(setup, state, state["stop_detail"], found)
    if stopped and refusal_in(state["trace"]):  # a weak model might say that the write was made
        return {"outcome": "stop"}
    if state.get("stop_reason") == "failed" and setup.keeps_to_plan(state["progress"]):
        return _give_up(setup, state, state["stop_detail"], "")
    try:
        answer, reply = await dialect_for(setup, "solver").answer(scope, state, found)
    except (OutOfBudget, ReplyError) as error:
        reason = state.get("stop_reason") or ("budget" if isinstance(error, OutOfBudget) else "failed")
        detail = state["stop_detail"] if stopped else f"The solver gave no answer. {error}"
        return {**_give_up(setup, state, detail, found), "stop_reason": reason, "stop_detail": detail}
    answered: AgentState = {"answer": answer.removeprefix(CANNOT).strip(), "pending": stored_reply(reply, answer)}
    if stopped or not answer.startswith(CANNOT):
        return {**answered, "outcome": "stop" if stopped else "answer"}
    return {**answered, **replan_or_stop(setup, state, f"The results fall short: {answered['answer']}")}


def _give_up(setup: Setup, state: AgentState, detail: str, found: str) -> AgentState:
    """Stop with a notice in place of an answer. It keeps what the run had found, unless a node would check that."""
    notice = f"There is no answer. {detail}\n{'' if setup.checks_answers else found}".strip()
    return {"outcome": "stop", "answer": notice, "progress": state["progress"].but(gave_up=True)}


def _solver_evidence(setup: Setup, state: AgentState, scope: Scope) -> str:
    if state.get("stop_reason"):
        return evidence(setup, "solver", state, scope.run) + loose_ends(state, scope.run.path)
    plan = state.get("plan")
    draft = program_answer(plan, state["results"]) if plan and plan.program else None
    if draft is None:
        return evidence(setup, "solver", state, scope.run)
    calls = evidence(setup, "solver", state, scope.run) if setup.typed else findings(state, scope.run, setup.tools, 500)
    return paragraphs(calls, f"{setup.prompts.draft}\n{as_text(draft)}")


def evidence(setup: Setup, role: str, state: AgentState, run: Run) -> str:
    """Return the results for a role, as whole as its context allows, since it cannot call a tool to read on.

    A judge, and a solver that fills in a type, also get what the tools gave inside agent steps.
    """
    context = profile_of(setup.model_for(role)).context_tokens
    room = min(_EVIDENCE_ROOM, 2 * context) if context else _EVIDENCE_ROOM
    found = findings(state, run, setup.tools, room=room)
    if role == "judge" or setup.typed:
        return paragraphs(found, sources(state, run, setup.tools, room - len(found)))
    return found


@node_factory("model")
@compacting("solver")
async def respond(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Answer in one call, with no tools. Outcomes: `answer`, `stop`."""
    reasoning = "none" if setup.strategy.start == "route" else setup.strategy.reasoning
    prompts = {"none": setup.prompts.direct, "steps": setup.prompts.cot, "plan_first": setup.prompts.plan_solve}
    rules, thinks = f"{prompts[reasoning]} {lessons_text(state)}".strip(), reasoning != "none"
    prompt = paragraphs(rules, setup.output_rule("solver", thinks=thinks), earlier_writes(scope.run, setup.tools))
    request = setup.conversation_request("solver", prompt, state["messages"], reserve=True)
    if setup.typed:
        answer, reply = await ask_typed(scope, request, setup.typed, thinks=thinks)
        if thought := thought_in(answer):
            scope.log(Thought(text=thought))
    elif not thinks:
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


@node_factory("fixed")
async def shape(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Read the answer as the `output` type. Only one that does not fit goes to a model. Outcomes: `answer`, `stop`."""
    if state.get("stop_reason"):
        return {"outcome": "stop"}
    return {"outcome": "answer", **await with_output(setup, state, scope)}


async def with_output(setup: Setup, state: AgentState, scope: Scope, *, shows_sources: bool = True) -> AgentState:
    """Return the update that gives the state's answer its `output`, or that stops the run if there is none."""
    if setup.typed is None or state.get("output") is not None:
        return {}
    answer = state["answer"]
    if declined(answer) is None:
        try:
            return _as_answer(setup.typed.read(answer), state)
        except ReplyError as error:
            scope.log(Repair(text=f"Asked for the answer again, as its type. {error}"))
            found = evidence(setup, "solver", state, scope.run) if shows_sources else ""
            text = paragraphs(found, briefing(state), f"Answer: {answer}", str(error))
        request = setup.request("solver", setup.output_rule("solver"), briefed(state, text, found), reserve=True)
        answer, _ = await ask_typed(scope, request, setup.typed)
    if (missing := declined(answer)) is not None:
        return {**stop("failed", f"The model gave no value of the output type. {missing}".strip()), "answer": missing}
    return _as_answer(setup.typed.read(answer), state)


def _as_answer(typed: Typed, state: AgentState) -> AgentState:
    """Make the value's own JSON the answer. The model's reply stays the last message, with that as its text."""
    update: AgentState = {"answer": typed.text, "output": typed.value}
    if (reply := state.get("pending")) and not reply.tool_calls and text_of(reply).strip() != typed.text:
        update["pending"] = reply.model_copy(update={"content": typed.text, "additional_kwargs": {}})
    return update
