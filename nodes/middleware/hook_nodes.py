"""The four hooks on the state, each as a node. Outcomes: `next`, or where the hook sends the run.

A hook sees the model's last reply, and any answers that hooks gave to its calls, at the end of `messages`. The state
keeps that reply apart, as `pending`, until its calls have their results.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.graph.message import add_messages

from wayline.engine.model.exchange import SUMMARY, paired, text_of
from wayline.engine.model.output import Output
from wayline.engine.model.setup import HookNode, Setup
from wayline.engine.run.branches import attempt
from wayline.engine.run.live_state import as_messages
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.conversation import answer_message, continues, messages_update, replacing_answer
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.hooks import AnyMiddleware, Hook, jumps_of, run_hook, with_hook
from wayline.nodes.node import node_factory, stop
from wayline.nodes.react import ANSWERED, PROBLEMS, WITHHELD
from wayline.state.errors import ReplyError
from wayline.state.schema import AgentState
from wayline.state.values import wire_name


def with_reply(messages: Sequence[AnyMessage], reply: AIMessage | None, tools: Toolbox) -> list[AnyMessage]:
    """Return the messages that a hook sees: the history, then the pending reply and any answers to its calls.

    Calls have their tools' own names, which a guard goes by. All are copies, since hooks change them in place.
    """
    shown = [message.model_copy() for message in messages]
    if reply is None:
        return shown
    calls = [{**c, "name": tool.name if (tool := tools.find(c["name"])) else c["name"]} for c in reply.tool_calls]
    answers = [ToolMessage(**said, tool_call_id=id) for id, said in reply.response_metadata.get(ANSWERED, {}).items()]
    return [*shown, *cast("Any", as_messages([reply.model_copy(update={"tool_calls": calls}), *answers]))]


def split_reply(
    messages: Sequence[AnyMessage], history: Sequence[AnyMessage]
) -> tuple[list[AnyMessage], AIMessage | None]:
    """Undo `with_reply`. There is no reply if the user has the last word, or if the last reply is in `history`."""
    at = next((at for at in range(len(messages) - 1, -1, -1) if messages[at].type != "tool"), -1)
    reply = messages[at] if messages else None
    if not isinstance(reply, AIMessage) or any(reply.id == old.id for old in history):
        return paired(messages), None
    answers = {m.tool_call_id: {"content": m.text, "status": m.status} for m in messages[at:] if m.type == "tool"}
    notes = {**reply.response_metadata, ANSWERED: answers}
    if not answers:
        del notes[ANSWERED]
    calls = [{**call, "name": wire_name(call["name"])} for call in reply.tool_calls]
    return paired(messages[:at]), reply.model_copy(update={"tool_calls": calls, "response_metadata": notes})


def with_notes(reply: AIMessage, original: AIMessage) -> AIMessage:
    """Copy the marks on calls that must not run to a reply that middleware has built anew, as redaction does."""
    names = {call["id"]: wire_name(call["name"]) for call in original.tool_calls}
    kept = {call["id"] for call in reply.tool_calls if names.get(call["id"]) == wire_name(call["name"])}
    old, notes = original.response_metadata, dict(reply.response_metadata)
    if problems := {id: problem for id, problem in old.get(PROBLEMS, {}).items() if id in kept}:
        notes.setdefault(PROBLEMS, problems)
    if kept and WITHHELD in old:
        notes.setdefault(WITHHELD, old[WITHHELD])
    return reply.model_copy(update={"response_metadata": notes})


def history_update(state: AgentState, messages: list[AnyMessage]) -> AgentState:
    """Return the update that makes these the state's messages, and keeps the task and its index in step."""
    old, progress = state["messages"], state["progress"]
    messages = cast("list[AnyMessage]", as_messages(messages))
    if not continues(old, messages):
        messages = [_without_summary(message) for message in messages]
    if not (written := messages_update(old, messages)):
        return {}
    task = old[progress.first_message]
    humans = [at for at, message in enumerate(messages) if message.type == "human"]
    at = next((at for at, message in enumerate(messages) if message.id == task.id), humans[-1] if humans else 0)
    update: AgentState = {"messages": written, "progress": progress.but(first_message=at)}
    if task.type != "human":  # as after a hand-off, where the user asked before the work that is there already
        asked = next((message for message in reversed(old[: progress.first_message]) if message.type == "human"), task)
        now = next((message for message in messages if message.id == asked.id), asked)
        return update if text_of(now) == text_of(asked) else {**update, "goal": text_of(now).strip()}
    if messages and (goal := text_of(messages[at]).strip()) != text_of(task).strip() and _is_task(messages, at, state):
        update["goal"] = goal
    return update


def _is_task(messages: list[AnyMessage], at: int, state: AgentState) -> bool:
    """Whether the message at `at` is the task. A new one there is, before any work; later it may be a summary."""
    old, first = state["messages"], state["progress"].first_message
    return messages[at].id == old[first].id or first == len(old) - 1


def _without_summary(message: AnyMessage) -> AnyMessage:
    """Remove our summary from a message, since the messages that it stands for have changed."""
    notes = {key: note for key, note in message.response_metadata.items() if key != SUMMARY}
    return message.model_copy(update={"response_metadata": notes})


HookWork = Callable[[AnyMiddleware, Hook, Setup, AgentState, Scope], Awaitable[AgentState]]
_UNDER_WAY: AgentState = {"answer": "", "output": None, "stop_reason": None, "stop_detail": "", "passed": None}


def hook_nodes(given: Sequence[AnyMiddleware], setup: Setup) -> dict[str, tuple[HookNode, ...]]:
    """Return the nodes for the hooks, by their places in the graph.

    Under plans `before_model` also sees the conversation once, before anything is planned from it. And since a plan can
    give an answer that no model wrote, the only `after_model` nodes are those that redact it at the end.
    """
    at_start = [_node(m, "before_agent", _before) for m in with_hook("before_agent", given)]
    at_end = [_node(m, "after_agent", _after_agent) for m in with_hook("after_agent", given)]
    before, after = with_hook("before_model", given), with_hook("after_model", given)
    after_turn = [_node(m, "after_model", partial(_after_model, m is after[-1])) for m in after]
    before_turn = [_node(m, "before_model", _before) for m in before]
    redactions = [m for m in after if isinstance(m, hooks.REDACTS) and m.apply_to_output]
    if setup.has_plans:
        at_start, after_turn = [*at_start, *before_turn], []
        before_turn = [_node(m, "before_model", _before, "before_turn") for m in before]
        at_end = [*(_node(m, "after_model", _redact) for m in redactions), *at_end]
    elif setup.nodes:  # a user's node can give such an answer too
        at_end = [*(_node(m, "after_model", _redact, "after_answer") for m in redactions), *at_end]
    places = {"at_start": at_start, "before_turn": before_turn, "after_turn": after_turn, "at_end": at_end}
    return {place: tuple(nodes) for place, nodes in places.items()}


def _node(middleware: AnyMiddleware, hook: Hook, work: HookWork, label: str = "") -> HookNode:
    async def run(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        try:
            return await work(middleware, hook, setup, state, scope)
        except OutOfBudget as error:  # what the hook has not passed is not let out
            return {**stop("budget", str(error)), "answer": "", "output": None, "pending": None, "outcome": "end"}

    run.__name__ = f"{middleware.name}.{label or hook}"
    return HookNode(run.__name__, node_factory("fixed")(run), frozenset(jumps_of(middleware, hook)))


async def _apply_hook(
    middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope, reply: AIMessage | None
) -> tuple[AgentState, AIMessage | None, str | None]:
    """Run a hook. Return the update to the history, the reply that the hook left at its end, and its jump."""
    original, messages = reply, with_reply(state["messages"], reply, setup.tools)
    seen = {**state, **scope.run.live.added(), "messages": messages}
    if setup.depth:  # a step's questions are answered through the journal
        async with attempt(scope.branch("hook")) as own:
            update = await run_hook(own, middleware, hook, seen)
        scope.records.extend(own.records)
    else:
        update = await run_hook(scope, middleware, hook, seen)
    jump, changes = update.pop("jump_to", None), update.pop("messages", [])
    await scope.run.live.update(scope.key, update, middleware.name)
    history, reply = split_reply(
        cast("list[AnyMessage]", add_messages(cast("Any", messages), changes)), state["messages"]
    )
    if reply and original:
        reply = with_notes(reply, original)
    if reply and hook.startswith("before") and not (jump == "end" or (jump == "tools" and reply.tool_calls)):
        history, reply = [*history, reply], None
    elif reply and jump == "model":
        history, reply = split_reply(with_reply(history, reply, setup.tools), [reply])
    return history_update(state, history), reply, jump


async def _before(middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    update, reply, jump = await _apply_hook(middleware, hook, setup, state, scope, None)
    if jump == "end":
        return {**update, **_end_run(middleware, setup, reply)}
    if jump == "tools" and reply:
        return {**update, "pending": reply, "outcome": "tools"}
    return {**update, "outcome": "model" if jump == "model" and not setup.has_plans else "next"}


async def _after_model(
    is_last: bool, middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope
) -> AgentState:
    update, reply, jump = await _apply_hook(middleware, hook, setup, state, scope, state["pending"])
    if jump == "end":
        return {**update, **_end_run(middleware, setup, reply)}
    answer = _answer_in(reply)
    if not answer:
        scope.run.show_answer("")
    update |= {"pending": reply, "answer": answer}
    if not (is_last or jump) or (reply is None and jump == "tools" and not is_last):
        return {**update, "outcome": "next"}
    if reply is None:
        return {**update, "outcome": "model"}
    if reply.tool_calls and setup.strategy.start == "react":
        return {**update, "outcome": "tools"}
    if answer:
        return {**update, "outcome": "answer"}
    return {**update, **stop("failed", "Middleware left no answer."), "pending": None, "outcome": "end"}


def _answer_in(reply: AIMessage | None) -> str:
    return text_of(reply).strip() if reply and not reply.tool_calls else ""


def _end_run(middleware: AnyMiddleware, setup: Setup, reply: AIMessage | None) -> AgentState:
    """End the run with what a hook said as its answer. That is `done` only if nothing more was asked for."""
    answer = _answer_in(reply)
    detail = f"{middleware.name} ended the run."
    ended: AgentState = {"answer": answer, "pending": reply if answer else None, "stop_detail": detail}
    if isinstance(middleware, hooks.LIMITS):
        return {**ended, **stop("budget", f"{detail} {answer}"), "outcome": "end"}
    if setup.depth or setup.typed or not answer:
        return {**ended, **stop("failed", f"{detail} {answer}".strip()), "outcome": "end"}
    return {**ended, "outcome": "end"}


async def _after_agent(
    middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope
) -> AgentState:
    said = answer_message(state, state.get("answer", ""))
    update, reply, jump = await _apply_hook(middleware, hook, setup, state, scope, said)
    if (jump == "model" or (jump == "tools" and reply and reply.tool_calls)) and state.get("stop_reason") is None:
        scope.run.show_answer("")
        return {**update, **_UNDER_WAY, "pending": reply, "outcome": jump}
    if reply is None:  # whatever the hook has put after the answer, `finish` adds that
        return {"outcome": "next"}
    update |= {"pending": reply, "answer": text_of(reply).strip(), "outcome": "next"}
    if state.get("output") is not None and reply.text != said.text:
        update |= {"output": None, "stop_reason": "failed", "stop_detail": f"{middleware.name} replaced the answer."}
    return replacing_answer(state, update)


async def _redact(middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    async def redacted(text: str) -> str:
        seen = {**state, "messages": [AIMessage(text)]}
        update = await run_hook(scope, middleware, hook, seen)
        return text_of(update.get("messages", seen["messages"])[-1])

    update: AgentState = {"answer": await redacted(state.get("answer", "")), "outcome": "next"}

    async def is_clean(typed: Output, output: Any) -> bool:
        return await redacted(text := typed.as_text(output)) == text

    if (typed := setup.typed) is None or state.get("output") is None or await is_clean(typed, state["output"]):
        return update
    with suppress(ReplyError):
        if await is_clean(typed, output := typed.read(update["answer"]).value):
            return {**update, "output": output}
    return {**update, "output": None, "stop_reason": "failed", "stop_detail": "Redacted, the output is not valid."}
