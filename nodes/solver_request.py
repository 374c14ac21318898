"""What the solver is asked."""

from dataclasses import replace

from wayline.nodes.conversation import briefed, briefing
from wayline.nodes.dialects.grammar.conclusions import conclusion
from wayline.nodes.dialects.grammar.examples import CONCLUSIONS, QUESTIONS
from wayline.nodes.dialects.text_form import answer_so_far
from wayline.nodes.model.call import Request
from wayline.nodes.model.evidence import observed, only_passages
from wayline.nodes.model.examples import ANSWERS, as_turns
from wayline.nodes.model.profile import facts_of
from wayline.nodes.model.prompts import CANNOT, Examples, Prompts
from wayline.nodes.setup import Setup
from wayline.state.schema import AgentState


def solver_request(setup: Setup, state: AgentState, path: tuple[str, ...], found: str) -> Request:
    """It has `options` only if it needs a grammar."""
    prompts, task = setup.prompts, briefing(state)

    def request(prompt: str, examples: Examples, *parts: str) -> Request:
        messages = [*as_turns(prompts.solver_examples, examples), *briefed(state, "\n\n".join(filter(None, parts)))]
        return setup.request("solver", prompt, messages, reserve=not setup.depth, visible=shown, verbatim=True)

    if state.get("stop_reason"):  # only the example with no figures, or a small model would borrow them
        return request(
            prompts.best_effort, () if setup.instructions else ANSWERS[:1], state["stop_detail"], found, task
        )
    is_default = prompts.solver_examples is None and prompts.solver == Prompts.solver
    if is_default and facts_of(setup.model_for("solver")).grammar:
        is_lone_question = task == f"Task: {state['goal']}" and "?" in task
        if is_lone_question and (read := only_passages(state)):
            return request(prompts.reader, QUESTIONS, read, f"Question: {state['goal']}")
        if drawn := conclusion(observed(state, path), setup.tools, state["goal"]):
            guided = request(prompts.solver, CONCLUSIONS, f"{found}\n{drawn.note}".strip(), task)
            return replace(guided, options={"grammar": drawn.grammar}, visible=answer_so_far, verbatim=False)
    examples = () if setup.instructions else ANSWERS[:1] if setup.plan else ANSWERS  # their style could overrule those
    return request(prompts.solver, examples, found, task)


def shown(text: str) -> str:
    """What may be streamed of a reply that should be prose."""
    return "" if CANNOT.startswith(text[: len(CANNOT)]) or text.startswith(("{", "Thought", "Final")) else text
