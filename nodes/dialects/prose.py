"""Ask for an answer in plain words, and read it."""

import re

from wayline.nodes.dialects.examples import ANSWERS
from wayline.nodes.dialects.text_form import parse_text
from wayline.nodes.model.briefing import briefed, briefing, paragraphs
from wayline.nodes.model.prompts import CANNOT, Examples, as_turns
from wayline.nodes.model.reply import Reply, stray_calls
from wayline.nodes.model.request import Request
from wayline.nodes.setup import Setup
from wayline.state.errors import ReplyError
from wayline.state.schema import AgentState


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


def shown(text: str) -> str:
    """What may be streamed of a reply that should be prose."""
    return "" if CANNOT.startswith(text[: len(CANNOT)]) or text.startswith(("{", "Thought", "Final")) else text


def read_answer(reply: Reply) -> tuple[str, Reply]:
    """A model that has been calling tools may go on in that form, though no tools are on offer."""
    text = reply.answer()
    if re.match(r"(Thought|Action|Final Answer) ?\d*:", text):
        text = parse_text(text).answer
    if not text or reply.calls or stray_calls(text):
        raise ReplyError("No more tools can be called. Write the answer in plain words.")
    return text, reply
