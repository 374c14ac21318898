"""A task's place in a conversation: the nodes that open and close it."""

import uuid
from typing import Any, TypeVar, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolCall, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from wayline.engine.calls.approval import refusal_in
from wayline.engine.calls.history import identity_in
from wayline.engine.calls.ledger_text import WRITES, as_notes, as_ran
from wayline.engine.model.briefing import with_results
from wayline.engine.model.exchange import paired, text_of
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import described, tools_in
from wayline.engine.plans.follow_ups import with_program
from wayline.engine.plans.inputs import NO_TASK
from wayline.engine.plans.library import learn_from
from wayline.engine.run import telemetry
from wayline.engine.run.entries import WeakModel
from wayline.engine.run.ledger import in_doubt
from wayline.engine.run.retrying import report_not_reached
from wayline.engine.run.scope import Run, Scope
from wayline.engine.run.unknown_writes import held_from_others_writes
from wayline.engine.tools.results import tool_message
from wayline.nodes.node import node_factory
from wayline.state.errors import AuthorError
from wayline.state.schema import INPUT_TYPES, AgentState, Progress
from wayline.state.trace import Finished, Observation, Started
from wayline.state.values import as_text, call_text, clip, plain

M = TypeVar("M", AIMessage, HumanMessage, ToolMessage)
HAS_ANSWER = "has_answer"
"""A key of the last message's metadata, as in `Finished`. A graph around the agent may keep only its messages."""
_EARLIER = {
    "unknown": "was called earlier, and its OUTCOME IS UNKNOWN. It may have taken effect, so do not do that again.",
    "done": "was called earlier with no reply. A person has checked that it took effect, so do not do that again.",
    "failed": "was called earlier with no reply. A person has checked that it did not take effect.",
}
_UNANSWERED = {"answer": "", "output": None, "stop_detail": "", "passed": None, "plan": None}


def clean_slate(state: AgentState) -> AgentState:
    """Return the update that an attempt starts with. It clears only what is set, since each key adds to checkpoints."""
    blank: dict[str, Any] = {
        **_UNANSWERED,
        "results": {},
        "setback": "",
        "pending": None,
        "task": None,
        "inputs": None,
        "lessons": [],
        "refused_answer": "",
        "unchecked_answer": "",
        "ledger": [],
    }
    cleared = {key: empty for key, empty in blank.items() if state.get(key, empty) != empty}
    return cast("AgentState", {**cleared, "stop_reason": None})


def with_id(message: M) -> M:
    message.id = message.id or str(uuid.uuid4())
    return message


def messages_update(old: list[AnyMessage], new: list[AnyMessage]) -> list[Any]:
    """Return the write that turns one conversation into another. Mostly it only appends."""
    if not continues(old, new):
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *new]
    return [now for was, now in zip(old, new, strict=False) if was != now] + new[len(old) :]


def continues(old: list[AnyMessage], new: list[AnyMessage]) -> bool:
    return [message.id for message in new[: len(old)]] == [message.id for message in old]


@node_factory("fixed", opens=True)
async def begin(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Read the task, and start it with a fresh plan and trace. Outcome: `start`."""
    stored = state.get("messages", [])
    messages = paired(await _close_interrupted_task(setup, state, scope) if state.get("goal") else stored)
    task = (state.get("task") or "").strip()
    if task and (not messages or messages[-1].type != "human" or text_of(messages[-1]) != task):
        messages.append(with_id(HumanMessage(plain(task))))
    goal = _goal(messages)
    inputs = (given := state.get("inputs")) and dict(given)
    types = inputs.pop(INPUT_TYPES, None) if inputs else None
    scope.log(Started(task=goal, strategy=setup.strategy.name, inputs=inputs, types=types))
    appends = len(messages) >= len(stored) and all(a is b for a, b in zip(stored, messages, strict=False))
    written = messages[len(stored) :] if appends else [cast("Any", RemoveMessage(REMOVE_ALL_MESSAGES)), *messages]
    progress = Progress(first_message=len(messages) - 1)
    opened: AgentState = {"goal": goal, "messages": written, "progress": progress}
    if told := _earlier_doubts(setup, scope.run):
        opened["lessons"] = told
    return {**clean_slate(state), **opened, "outcome": "start"}


def _earlier_doubts(setup: Setup, run: Run) -> list[str]:
    """Describe the unknown writes of earlier tasks and other agents, and what a person found of any such write."""
    others = (line for branch, line in run.ledger.whole.doubts().items() if not run.ledger.line(branch))
    unknown = [line.write for line in others if line.has_ended and line.write.status == "unknown"]
    earlier = run.journal.header.earlier_writes if run.journal.header else []
    checked = [write for write in earlier if write.status != "unknown"]
    return [
        f"{as_ran(write)} {_EARLIER[write.status]}"
        for write in (*unknown, *checked)
        if write.tool in setup.tools or setup.tools.specialists
    ]


def _goal(messages: list[AnyMessage]) -> str:
    asked = next((message for message in reversed(messages) if message.type == "human"), None)
    if asked and (text := text_of(asked).strip()):
        return text
    if asked and isinstance(asked.content, list):
        return "See the attachment."
    raise AuthorError(NO_TASK)


async def _close_interrupted_task(setup: Setup, state: AgentState, scope: Scope) -> list[AnyMessage]:
    """Return the conversation with its cancelled or paused task closed off. The calls that had ended are kept."""
    messages = state["messages"]
    later = range(state["progress"].first_message + 1, len(messages))
    end = next((i for i in later if messages[i].type not in ("ai", "tool")), len(messages))
    ended = {call.id: call for call in await scope.run.journal.calls_of_run_before()}
    begun = ((write.tool, write.asked or write.args) for write in scope.run.journal.unknown_writes())
    unknown = {identity_in(setup.tools, tool, args) for tool, args in begun}
    closing: list[AnyMessage] = []
    note = "This task was interrupted before it was answered."
    if (pending := state.get("pending")) and pending.tool_calls:
        calls = [ended.get(str(call["id"])) or _cut_off(setup, call, unknown) for call in pending.tool_calls]
        closing = [pending, *(tool_message(setup.tools, observation) for observation in calls)]
    elif state.get("plan") and ended:
        note += " These calls had ended:\n" + "\n".join(
            f"{call_text(o.tool, o.args)} -> {clip(as_text(o.value), 300)}" for o in ended.values()
        )
    return [*messages[:end], *closing, with_id(AIMessage(note)), *messages[end:]]


def _cut_off(setup: Setup, call: ToolCall, unknown: set[str]) -> Observation:
    """Return the ending of a call that had none. Only a write that had begun is among the `unknown`."""
    tool = setup.tools.find(call["name"])
    if tool and tool.is_agent:
        said = "the run was interrupted before this agent answered. It may have done a part of its task."
    elif tool and tool.identity(tool.bind(call["args"])) in unknown:
        said = "the run was interrupted, so the outcome of this call is unknown."
    elif tool and tool.policy.read_only:
        said = "the run was interrupted before this call gave a result."
    else:
        said = "the run was interrupted before this call was made, so it did not run."
    return Observation(id=str(call["id"]), tool=call["name"], args=call["args"], status="failed", value=said)


@node_factory("fixed", closes=True)
async def finish(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    """Settle the stop reason, and add the answer to the conversation. Outcome: `end`."""
    reason = state.get("stop_reason") or "done"
    detail = state.get("stop_detail") or "The task was answered."
    writes = scope.run.ledger.writes() if scope.run.is_top_level else []
    if reason == "done" and scope.run.journal.get(WeakModel) and (refusal := refusal_in(state["trace"])):
        reason, detail = "failed", refusal
    if unknown := in_doubt([*held_from_others_writes(scope.run), *writes]):
        calls = "; ".join(clip(call_text(write.tool, write.args), 200) for write in unknown[:5])
        doubt = f"Check whether this took effect: {calls}. (If a tool changes nothing, mark it read_only.)"
        reason, detail = ("failed", doubt) if reason == "done" else (reason, f"{detail} {doubt}")
    if writes and (report := report_not_reached(scope, "", state["trace"])):
        detail = f"{detail} {report}".strip()
    answer = state.get("answer") or f"There is no answer. {detail}"
    scope.run.show_answer(answer)
    await learn_from(setup, state, scope, reason, detail)
    has_answer, tools = bool(state.get("answer")) and not state["progress"].gave_up, _tools_used(setup, state)
    scope.log(Finished(answer=answer, stop_reason=reason, stop_detail=detail, tools=tools, has_answer=has_answer))
    if not setup.depth and (span := scope.run.span):
        span.set_attribute("wayline.stop_reason", reason)
        if reason != "done":
            telemetry.fail(span, reason)
    message = answer_message(state, answer)
    if not has_answer:
        message.response_metadata[HAS_ANSWER] = False
    if inner := [write for write in writes if write.path != scope.run.path]:
        message.response_metadata[WRITES] = as_notes(inner)
    if reason == "done" and not (setup.depth or setup.plan_is_fixed):
        is_private = setup.checks_answers or bool(setup.middleware.given)
        message = await with_program(message, state, scope.run.journal.stored, is_private=is_private)
    ended: AgentState = {"answer": answer, "stop_reason": reason, "stop_detail": detail, "goal": "", "pending": None}
    if scope.run.is_top_level:
        ended["ledger"] = writes
    unset = cast("AgentState", {key: value for key, value in _UNANSWERED.items() if key not in state})
    message = with_results(with_id(message), state, only_tools=setup.checks_answers)
    return {**unset, **ended, "messages": [message], "outcome": "end"}


def replacing_answer(state: AgentState, update: AgentState) -> AgentState:
    """Complete the update of a user's node or hook. A run that gave up has an answer once its notice is replaced."""
    progress = update.get("progress", state["progress"])
    if progress.gave_up and state["answer"] not in update.get("answer", state["answer"]):
        return {**update, "progress": progress.but(gave_up=False)}
    return update


def answer_message(state: AgentState, answer: str) -> AIMessage:
    """Return the model's own reply if that is the answer, so that the `messages` stream does not show it twice."""
    reply = state.get("pending")
    return reply if reply and not reply.tool_calls and text_of(reply).strip() == answer else AIMessage(answer)


def _tools_used(setup: Setup, state: AgentState) -> dict[str, dict[str, Any]]:
    if setup.depth:
        return {}
    called = {record.tool: None for record in state.get("trace", ()) if isinstance(record, Observation)}
    planned = tools_in(plan, setup.tools) if (plan := state.get("plan")) else []
    return described([*called, *planned], setup.tools)
