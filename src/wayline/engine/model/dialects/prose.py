"""Ask for an answer in plain words, and read it."""

import re

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.dialects.examples import ANSWERS
from wayline.engine.model.dialects.text_form import parse_text
from wayline.engine.model.pieces import Prose
from wayline.engine.model.prompts import CANNOT, Examples, as_turns
from wayline.engine.model.reply import Reply, ToolRequest, stray_calls
from wayline.engine.model.request import Request
from wayline.engine.model.setup import Setup
from wayline.engine.tools.toolbox import Toolbox
from wayline.state.errors import ReplyError
from wayline.state.schema import AgentState

_ONLY_IN_CALLS = re.compile(r"<tool_call>|(?i:action[ _]input)|^Thought ?\d*:|^Action ?\d*: ?\w+[\[({]", re.M)


def answer_request(setup: Setup, state: AgentState, found: str) -> Request:
    examples = () if setup.instructions else ANSWERS  # their style could overrule the user's
    if state.get("stop_reason") or setup.plan:
        examples = examples[:1]  # the one with no figures, which a small model would borrow
    if state.get("stop_reason"):
        text = paragraphs(state["stop_detail"], found, briefing(state))
        return solver_request(setup, state, setup.prompts.best_effort, examples, text)
    return solver_request(setup, state, setup.prompts.solver, examples, paragraphs(found, briefing(state)))


def solver_request(setup: Setup, state: AgentState, prompt: str, examples: Examples, text: str) -> Request:
    messages = [*as_turns(setup.prompts.solver_examples, examples), *briefed(state, text)]
    return setup.request("solver", prompt, messages, reserve=not setup.depth, visible=shown, verbatim=True)


def shown() -> Prose:
    """What may be streamed of a reply that should be prose."""
    return Prose(unless=(CANNOT, "{", "Thought", "Final"))


def read_answer(reply: Reply, tools: Toolbox | None = None) -> tuple[str, Reply]:
    """A model that has been calling tools may go on in that form, though no tools are on offer.

    Given the agent's `tools`, what only looks like a call, and names none of them, stands as the answer.
    """
    text, calls = reply.answer(), list[ToolRequest]()
    if re.match(r"(Thought|Action|Final Answer) ?\d*:", text):
        turn = parse_text(text, tools=tools or ())
        text, calls = turn.answer or text, turn.calls
    calls = calls or stray_calls(text)
    is_call = tools is None or _ONLY_IN_CALLS.search(text) or any(tools.find(call.name) for call in calls)
    if reply.calls or (calls and is_call):
        raise ReplyError("No more tools can be called. Write the answer in plain words.")
    return text, reply
