"""The four hooks on the state, each as a node. Outcomes: `next`, or where the hook sends the run."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.graph.message import add_messages
from pydantic import ValidationError

from wayline.engine.model.messages import text_of
from wayline.engine.model.setup import HookNode, Setup
from wayline.engine.run.branches import attempt
from wayline.engine.run.meter import OutOfBudget
from wayline.engine.run.scope import Scope
from wayline.nodes.conversation import answer_message
from wayline.nodes.middleware import hooks
from wayline.nodes.middleware.conversation import changed_to, split_reply, with_notes, with_reply
from wayline.nodes.middleware.hooks import AnyMiddleware, Hook, having, jumps_of, run_hook
from wayline.nodes.node import node, stop
from wayline.state.schema import AgentState

HookWork = Callable[[AnyMiddleware, Hook, Setup, AgentState, Scope], Awaitable[AgentState]]
_UNDER_WAY: AgentState = {"answer": "", "output": None, "stop_reason": None, "stop_detail": "", "passed": None}


def hook_nodes(given: Sequence[AnyMiddleware], setup: Setup) -> dict[str, tuple[HookNode, ...]]:
    """Return the nodes for the hooks, by their places in the graph.

    Under plans `before_model` also sees the conversation once, before anything is planned from it. And since a plan can
    give an answer that no model wrote, the only `after_model` nodes are those that redact it at the end.
    """
    opening = [_node(m, "before_agent", _before) for m in having("before_agent", given)]
    closing = [_node(m, "after_agent", _after_agent) for m in having("after_agent", given)]
    before, after = having("before_model", given), having("after_model", given)
    after_turn = [_node(m, "after_model", partial(_after_model, m is after[-1])) for m in after]
    before_turn = [_node(m, "before_model", _before) for m in before]
    redactions = [m for m in after if isinstance(m, hooks.REDACTS) and m.apply_to_output]
    if setup.has_plans:
        opening, after_turn = [*opening, *before_turn], []
        before_turn = [_node(m, "before_model", _before, "before_turn") for m in before]
        closing = [*(_node(m, "after_model", _redact) for m in redactions), *closing]
    elif setup.nodes:  # a user's node can give such an answer too
        closing = [*(_node(m, "after_model", _redact, "after_answer") for m in redactions), *closing]
    places = {"opening": opening, "before_turn": before_turn, "after_turn": after_turn, "closing": closing}
    return {place: tuple(nodes) for place, nodes in places.items()}


def _node(middleware: AnyMiddleware, hook: Hook, work: HookWork, label: str = "") -> HookNode:
    async def run(setup: Setup, state: AgentState, scope: Scope) -> AgentState:
        try:
            return await work(middleware, hook, setup, state, scope)
        except OutOfBudget as error:  # what the hook has not passed is not let out
            return {**stop("budget", str(error)), "answer": "", "output": None, "pending": None, "outcome": "end"}

    run.__name__ = f"{middleware.name}.{label or hook}"
    return HookNode(run.__name__, node("fixed")(run), frozenset(jumps_of(middleware, hook)))


async def _hooked(
    middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope, reply: AIMessage | None
) -> tuple[AgentState, AIMessage | None, str | None]:
    """Run a hook. Return the update to the history, the reply that the hook left at its end, and its jump."""
    original, messages = reply, with_reply(state["messages"], reply, setup.tools)
    seen = {**scope.run.live.values(), **state, "messages": messages}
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
    return changed_to(state, history), reply, jump


async def _before(middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    update, reply, jump = await _hooked(middleware, hook, setup, state, scope, None)
    if jump == "end":
        return {**update, **_ended(middleware, setup, reply)}
    if jump == "tools" and reply:
        return {**update, "pending": reply, "outcome": "tools"}
    return {**update, "outcome": "model" if jump == "model" and not setup.has_plans else "next"}


async def _after_model(
    is_last: bool, middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope
) -> AgentState:
    update, reply, jump = await _hooked(middleware, hook, setup, state, scope, state["pending"])
    if jump == "end":
        return {**update, **_ended(middleware, setup, reply)}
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


def _ended(middleware: AnyMiddleware, setup: Setup, reply: AIMessage | None) -> AgentState:
    """End the run with what a hook said as its answer. That is `done` only if nothing more was asked for."""
    answer = _answer_in(reply)
    detail = f"{middleware.name} ended the run."
    ended: AgentState = {"answer": answer, "pending": reply if answer else None, "stop_detail": detail}
    if isinstance(middleware, hooks.LIMITS):
        return {**ended, **stop("budget", f"{detail} {answer}"), "outcome": "end"}
    if setup.depth or setup.output or not answer:
        return {**ended, **stop("failed", f"{detail} {answer}".strip()), "outcome": "end"}
    return {**ended, "outcome": "end"}


async def _after_agent(
    middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope
) -> AgentState:
    said = answer_message(state, state.get("answer", ""))
    update, reply, jump = await _hooked(middleware, hook, setup, state, scope, said)
    if (jump == "model" or (jump == "tools" and reply and reply.tool_calls)) and state.get("stop_reason") is None:
        scope.run.show_answer("")
        return {**update, **_UNDER_WAY, "pending": reply, "outcome": jump}
    if reply is None:  # whatever the hook has put after the answer, `finish` adds that
        return {"outcome": "next"}
    update |= {"pending": reply, "answer": text_of(reply).strip(), "outcome": "next"}
    if state.get("output") is not None and reply.text != said.text:
        update |= {"output": None, "stop_reason": "failed", "stop_detail": f"{middleware.name} replaced the answer."}
    return update


async def _redact(middleware: AnyMiddleware, hook: Hook, setup: Setup, state: AgentState, scope: Scope) -> AgentState:
    async def redacted(text: str) -> str:
        seen = {**state, "messages": [AIMessage(text)]}
        update = await run_hook(scope, middleware, hook, seen)
        return text_of(update.get("messages", seen["messages"])[-1])

    update: AgentState = {"answer": await redacted(state.get("answer", "")), "outcome": "next"}
    if (output := state.get("output")) is not None:
        written = output.model_dump_json(by_alias=True)
        try:
            if (hidden := await redacted(written)) != written:
                update["output"] = output.model_validate_json(hidden)
        except ValidationError:
            update |= {"output": None, "stop_reason": "failed", "stop_detail": "Redacted, the output is not valid."}
    return update
