"""The dialect of a small model on llama.cpp. Wherever a grammar does not fit or is refused, it is the JSON dialect."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from wayline.engine.model.briefing import briefing, paragraphs
from wayline.engine.model.chain import ask
from wayline.engine.model.dialects import choices, prose
from wayline.engine.model.dialects.asking import Accepted, Choice, ChoiceRequest, PlanRequest, Turn, TurnRequest
from wayline.engine.model.dialects.json import JsonDialect
from wayline.engine.model.dialects.program_plans import wants_programs
from wayline.engine.model.dialects.text import labelled, read_text
from wayline.engine.model.dialects.text_form import StreamedAnswer
from wayline.engine.model.dialects.transcript import Notation, Said, transcribed
from wayline.engine.model.evidence import observed
from wayline.engine.model.messages import text_of
from wayline.engine.model.profile import ModelProfile, profile_of
from wayline.engine.model.prompts import Examples, Prompts, as_turns
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.reply import Reply
from wayline.engine.model.request import Request
from wayline.engine.run.scope import Scope
from wayline.models.grammar import choosing, traits
from wayline.models.grammar.conclusions import NO_CHANGE, account, conclusion
from wayline.models.grammar.examples import LINE_TURNS, QUESTIONS, READINGS
from wayline.models.grammar.finishing import left_to_the_solver, with_calculator
from wayline.models.grammar.givens import respelled, turned_down
from wayline.models.grammar.permits import permits
from wayline.models.grammar.planning import can_plan, leaves_out_a_test, plan_request, was_asked_to_act
from wayline.models.grammar.turns import hidden, turn_grammar
from wayline.state.errors import ReplyError
from wayline.state.literals import read_value
from wayline.state.references import structured
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Repair
from wayline.state.values import call_text, passages

T = TypeVar("T")


def choose_dialect(profile: ModelProfile, wants_grammar: bool | None, reply: Reply | None) -> None:
    """Give a small model on llama.cpp the grammar, and mark it weak. If the user has not said, a reply may show it."""
    if wants_grammar is None and reply and (about := reply.message.response_metadata).get("llama_cpp"):
        wants_grammar = is_small(about.get("model_name", "")) and not reply.reasoning
    if profile.dialect is None and wants_grammar is not None:
        profile.dialect = GrammarDialect if wants_grammar else JsonDialect
        profile.is_weak |= wants_grammar


def is_small(name: str) -> bool:
    """Return whether a model's name says that it has at most 3 billion weights, as `SmolLM2-1.7B` does."""
    size = re.search(r"[-_](\d+(?:\.\d+)?)([bm])(?![a-z0-9])", name.rpartition("/")[2], re.I)
    return bool(size and (size[2] in "mM" or float(size[1]) <= 3))


class GrammarDialect(JsonDialect):
    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        fits = self.thinks and traits.can_write(asked.tools)
        found = await self._turn_in_grammar(scope, asked) if fits else None
        if found and not scope.run.path:
            choosing.refuse_near_miss(self.setup, asked.state, " ".join(f"{call.name}()" for call in found[0].calls))
        return found or await super().turn(scope, asked)

    async def _turn_in_grammar(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply] | None:
        """If the last call's error was hidden and the model gives up, it answers again with the error before it."""
        request, tools = asked.request, asked.tools
        calls = [call for call in observed(asked.state, scope.run.path) if call.path == scope.run.path]
        before = list(itertools.takewhile(lambda message: message is not request.task, request.messages))
        task = " ".join(text_of(m) for m in [*before, request.task] if m and m.type != "system")
        allowed = permits(tools, asked.state["goal"].replace(self.setup.prompts.repair, ""))
        has_looked = bool(calls) or bool(scope.run.path)  # inside a plan, the plan has tested the condition
        offered = [*allowed.lookups, *(allowed.actions if has_looked else allowed.outright)]
        rules, example = self.setup.prompts.text_format_calls, as_turns(None, LINE_TURNS)
        notation = Notation(
            rules, traits.listing(tools), _written, written_example=example, result=_as_prose, lists_tools_last=True
        )

        async def ask_with(shown: Request, opens: bool) -> tuple[Turn, Reply] | None:
            options = {"grammar": turn_grammar(tools, task, calls, opens=opens, offered=offered)}
            return await _ask(scope, replace(transcribed(shown, tools, notation), options=options), read_text)

        if ids := hidden(calls, tools):
            kept = [message for message in request.messages if not _is_about(message, ids)]
            found = await ask_with(replace(request, messages=kept), opens=len(ids) == len(calls))
            if not found or found[0].calls or calls[-1].id not in ids:
                return found
        return await ask_with(replace(request, visible=StreamedAnswer), opens=not calls)

    @property
    def _plans_in_grammar(self) -> bool:
        """A user's own prompts may ask for any notation."""
        is_default = wants_programs(self.setup) and self.setup.prompts.program == Prompts.program
        return is_default and can_plan(self.setup.tools)

    async def plan(self, scope: Scope, asked: PlanRequest) -> Accepted:
        found = await self._plan_in_grammar(scope, asked) if self._plans_in_grammar else None
        return found or await super().plan(scope, asked)

    async def _plan_in_grammar(self, scope: Scope, asked: PlanRequest) -> Accepted | None:
        """A small model does not add a test when it is told to. So it writes again, under a grammar that needs one."""
        calls = observed(asked.state, scope.run.path)

        def read(reply: Reply) -> tuple[Accepted, str]:
            program = left_to_the_solver(reply.text, bool(self.setup.instructions))
            program = with_calculator(program, self.setup.tools)
            return self.read_plan(asked, replace(reply, text=program)), program

        found = await _ask(scope, plan_request(self.setup, asked, calls), read)
        if found and leaves_out_a_test(found[1], asked.state["goal"]):
            scope.log(Repair(text="Asked for the plan again, since it left out a number of the task."))
            found = await _ask(scope, plan_request(self.setup, asked, calls, must_test=True), read)
        if found is None:
            return None
        accepted, program = found
        choosing.refuse_near_miss(self.setup, asked.state, program)
        return accepted

    async def choose(self, scope: Scope, asked: ChoiceRequest) -> Choice:
        """A plan that may write is accepted only if the task holds nothing but the plan's words and inputs."""
        request = choices.request(self.setup, asked, choosing.EXAMPLES)
        request = replace(request, options={"grammar": choosing.grammar(asked)})
        # In a list, to tell a choice of no plan from a refused grammar.
        found = await _ask(scope, request, lambda reply: [choices.read(asked, reply)])
        choice = found[0] if found else await super().choose(scope, asked)
        if choice is None:
            return None
        plan, inputs = choice
        if asked.may_write(plan) and choosing.has_other_words(plan, asked.state["goal"], inputs):
            return None
        return choice

    async def answer(self, scope: Scope, state: AgentState, found: str) -> tuple[str, Reply]:
        setup, prompts, task = self.setup, self.setup.prompts, briefing(state)
        if state.get("stop_reason") or prompts.solver_examples is not None or prompts.solver != Prompts.solver:
            return await super().answer(scope, state, found)
        calls = observed(state, scope.run.path)
        is_lone_question = task == f"Task: {state['goal']}" and "?" in task
        if is_lone_question and (read := _only_passages(calls)):
            text = paragraphs(read, f"Question: {state['goal']}")
            request = prose.solver_request(setup, state, prompts.reader, QUESTIONS, text)
            return await ask(scope, request, prose.read_answer)
        was_to_act = was_asked_to_act(state.get("plan"))
        if was_to_act and calls:
            text = account(calls, setup.tools)
            return text, Reply(AIMessage(text), text)
        drawn = NO_CHANGE if was_to_act else conclusion(calls, setup.tools, state["goal"])
        if drawn:
            text = paragraphs(f"{found}\n{drawn.note}".strip(), task)
            request = prose.solver_request(setup, state, prompts.solver, drawn.examples, text)
            request = replace(request, options={"grammar": drawn.grammar}, visible=StreamedAnswer, verbatim=False)
            if written := await _ask(scope, request, prose.read_answer):
                return written
        return await super().answer(scope, state, found)

    async def llm_step(self, scope: Scope, text: str, examples: Examples = READINGS) -> str:
        return await super().llm_step(scope, _with_passages_as_prose(text), examples)

    def can_repair(self, failed: Observation) -> bool:
        """In ReAct, a small model would try any name that the error lists. So an unknown name is left to a replan."""
        return not (self._plans_in_grammar and turned_down(failed, self.setup.tools))

    def corrections(self, failed: Observation) -> dict[str, str]:
        return respelled(failed, self.setup.tools)


async def _ask(scope: Scope, request: Request, parse: Callable[[Reply], T]) -> T | None:
    """None if the endpoint refuses the request's grammar."""
    try:
        return await ask(scope, request, parse)
    except Refused as error:
        profile_of(request.model).dialect = JsonDialect
        scope.log(Repair(text=f"Switched from a grammar to JSON. {error}"))
        return None


def _written(said: Said) -> str:
    return labelled(said.thought, [call_text(*call) for call in said.calls], said.answer)


def _as_prose(result: str) -> str:
    """Of search results in JSON, a small model reads only the titles."""
    return "\n".join(passages(structured(result))) or result


def _with_passages_as_prose(prompt: str) -> str:
    """Turn a list of passages at the start of the prompt, where a program's f-string puts it, into prose."""
    end = prompt.rfind("}]") + 2
    with suppress(ReplyError):
        if prompt.startswith("[{") and (found := passages(read_value(prompt[:end]))):
            return "\n".join([*found, "", prompt[end:]])
    return prompt


def _is_about(message: AnyMessage, ids: set[str]) -> bool:
    if isinstance(message, AIMessage):
        return any(call["id"] in ids for call in message.tool_calls)
    return isinstance(message, ToolMessage) and message.tool_call_id in ids


def _only_passages(calls: list[Observation]) -> str:
    """Each passage once, if every tool gave search results."""
    found = [passages(structured(call.value)) for call in calls]
    return "\n".join(dict.fromkeys(each for some in found for each in some)) if all(found) else ""
