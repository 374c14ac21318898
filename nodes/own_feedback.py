"""Send a run back from a user's node, with a reason that the model which takes over will see."""

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from wayline.nodes.model.messages import text_of
from wayline.nodes.node import stop
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.state.schema import AgentState
from wayline.state.values import call_text, clip

_IN_CONVERSATION = ("think", "respond")
WORKERS = ("plan", "solve", *_IN_CONVERSATION)
"""The strategy's nodes that can take up a task from any point."""


async def sent_back(
    to: str, by: str, reason: str, setup: Setup, state: AgentState, scope: Scope, *, has_answer: bool
) -> AgentState:
    """Every way back counts as a replan, and no write made so far is made again unless that is meant."""
    progress, pending = state["progress"], state.get("pending")
    said: list[AnyMessage] = []
    if has_answer:
        what = f"The answer {clip(state['answer'], 500)!r} was not accepted"
        said = [pending if pending and text_of(pending).strip() == state["answer"] else AIMessage(state["answer"])]
    elif pending and pending.tool_calls:
        what = "; ".join(clip(call_text(call["name"], call["args"]), 300) for call in pending.tool_calls)
        what = f"{what} was not run, since it was not accepted"
    else:
        what = "The work so far was not accepted"
    setback = f"{what} by `{by}`. {reason}".strip()
    if progress.replans >= setup.strategy.max_replans:
        return stop("failed", setback)

    scope.run.show_answer("")
    progress = progress.but(replans=progress.replans + 1, writes_before=scope.run.ledger.count, repeats=0)
    update: AgentState = {"answer": "", "output": None, "passed": None, "pending": None, "progress": progress}
    if to == "plan":
        update["setback"] = setback
    if to == "plan" and state.get("plan"):  # a planner is shown a setback only beside earlier work
        return update
    if to in _IN_CONVERSATION and state.get("plan"):  # or its results would stand for the new work's
        update |= {"plan": None, "results": {}, "setback": ""}
    return {**update, **await told(to, setback, said, state, scope)}


async def told(to: str, text: str, said: list[AnyMessage], state: AgentState, scope: Scope) -> AgentState:
    """Put `text` where the node `to` reads it. In the conversation, it follows what the model has `said`."""
    if to not in _IN_CONVERSATION:
        return {"lessons": [*state.get("lessons", []), text]}
    await scope.run.live.update(scope.key, {"messages": [*said, HumanMessage(text)]}, "A node")
    return {}
