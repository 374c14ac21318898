"""The interface of a dialect, with the ways that suit most models."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wayline.engine.model.briefing import briefed, briefing, for_step, paragraphs
from wayline.engine.model.chain import TRIES, ask
from wayline.engine.model.dialects import planning
from wayline.engine.model.dialects.asking import Accepted, Choice, ChoiceRequest, PlanRequest, Turn, TurnRequest
from wayline.engine.model.dialects.examples import ANSWERS
from wayline.engine.model.dialects.text_form import parse_text
from wayline.engine.model.prompts import CANNOT, Examples, as_turns
from wayline.engine.model.reply import CUT_OFF, Reply, ToolRequest, stray_calls
from wayline.engine.model.request import Request
from wayline.engine.model.setup import Setup
from wayline.engine.model.streaming import Prose
from wayline.engine.model.structured import ask_json
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import PlanError, ReplyError
from wayline.state.plan import Plan, refuse
from wayline.state.plan_text import is_steps, read_plan
from wayline.state.programs.text import loaded_names, program_in, python_name, read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Observation


@dataclass(frozen=True)
class Dialect(ABC):
    """Writes a turn, a plan or an answer for one kind of model."""

    setup: Setup

    @property
    def thinks(self) -> bool:
        return self.setup.strategy.reasoning != "none"

    @abstractmethod
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        """Ask for ReAct's next calls, or its answer."""

    async def plan(self, scope: Scope, asked: PlanRequest) -> Accepted:
        if self.setup.strategy.writes_programs:
            return await ask(scope, planning.program_request(self.setup, asked), partial(self.read_plan, asked))
        request = replace(planning.json_request(self.setup, asked), watcher=asked.watcher)
        return await ask_json(scope, request, planning.plan_schema(self.setup, asked), partial(self.read_plan, asked))

    def read_plan(self, asked: PlanRequest, reply: Reply) -> Accepted:
        if reply.cut_off:
            raise ReplyError(CUT_OFF)
        try:
            plan, results = asked.accept(self.plan_data(reply.text))
            refuse([f"There is no tool {name!r}." for name in _used(reply.withheld, plan, results)])
            return plan, results
        except PlanError as error:
            raise ReplyError(f"{error} Write the whole plan again.") from None

    def plan_data(self, text: str) -> dict[str, Any]:
        """Read a plan in any form. For a text in no form, the error is about the form that was asked for."""
        if self.setup.strategy.writes_programs and not is_steps(text) and program_in(text) is None:
            read_program(text)  # a syntax error says more, if there is one
            raise PlanError("The reply holds no program. Write it in a ```python block.")
        return read_plan(text)

    def next_step(self, text: str, start: int) -> tuple[dict[str, Any], int]:
        """The next part of a plan that is still being written, and where it ends. `ValueError` until it is whole."""
        is_json = not self.setup.strategy.writes_programs or text.lstrip().startswith(("{", "```json"))
        return planning.next_json_step(text, start) if is_json else planning.program_so_far(text, start)

    async def choose(self, scope: Scope, asked: ChoiceRequest) -> Choice:
        """Ask which of some saved plans does what the task asks. In doubt, none does."""
        return await ask_json(
            scope,
            planning.choice_request(self.setup, asked),
            planning.CHOICE_SCHEMA,
            partial(planning.read_choice, asked),
        )

    async def answer(self, scope: Scope, state: AgentState, found: str) -> tuple[str, Reply]:
        """Answer from what was `found`. After a stop, this is the best answer so far, and gets one try."""
        request = answer_request(self.setup, state, found)
        return await ask(scope, request, read_answer, tries=1 if state.get("stop_reason") else TRIES)

    async def llm_step(self, scope: Scope, text: str, examples: Examples = ()) -> str:
        messages = [*as_turns(None, examples), *for_step(scope, text)]
        return await ask(scope, self.setup.request("executor", self.setup.prompts.llm_step, messages), Reply.answer)

    def can_repair(self, failed: Observation) -> bool:
        """Whether ReAct should be given this failed call."""
        return True

    def corrections(self, failed: Observation) -> dict[str, str]:
        """Arguments to retry a failed read with, if any. Asked only where `can_repair` says no."""
        return {}


def _used(tools: frozenset[str], plan: Plan, finished: Container[str]) -> list[str]:
    """Those of the tools that the plan would call."""
    if not tools:
        return []
    named = {step.tool or step.agent for step in plan.steps if step.id not in finished}
    in_code = set(loaded_names(read_program(plan.program).body)) if plan.program else set()
    return sorted(name for name in tools if name in named or python_name(name) in in_code)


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
    return setup.request("solver", prompt, messages, reserve=not setup.depth, visible=streamed_prose, verbatim=True)


def streamed_prose() -> Prose:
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
