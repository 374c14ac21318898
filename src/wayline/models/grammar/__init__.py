"""The dialect of a small model on llama.cpp, which writes programs and ReAct turns under a grammar.

A grammar can say what a prompt cannot: that only real tools and fields are used, and that a name comes from the task.
It does not judge whether a write is wanted. The model is marked weak, so a person decides each write.
"""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from wayline.engine.model.briefing import briefed, briefing, paragraphs
from wayline.engine.model.chain import ask
from wayline.engine.model.dialects.base import (
    Accepted,
    Choice,
    ChoiceRequest,
    PlanRequest,
    TurnRequest,
    choice_request,
    read_answer,
    read_choice,
    solver_request,
)
from wayline.engine.model.dialects.protocols import JsonDialect, Notation, Said, labelled, read_text, transcribed
from wayline.engine.model.dialects.text_form import StreamedAnswer
from wayline.engine.model.exchange import Offer, Reply, Request, Turn, text_of
from wayline.engine.model.findings import observed
from wayline.engine.model.profile import ModelProfile, profile_of
from wayline.engine.model.prompts import Examples, Prompts, as_turns
from wayline.engine.model.provider_errors import Refused
from wayline.engine.model.setup import Setup
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.models.grammar import examples, traits
from wayline.models.grammar.gbnf import respelled, turned_down
from wayline.models.grammar.programs import plan_grammar
from wayline.models.grammar.replies import NO_CHANGE, account, choice_grammar, conclusion, hidden, turn_grammar
from wayline.state.errors import ReplyError
from wayline.state.literals import read_value
from wayline.state.references import structured
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, Repair
from wayline.state.values import as_text, call_text, clip, passages

T = TypeVar("T")
_OWN_NAMES = {"item", "answer", "result", "abs", "float", "len", "max", "min", "str", "sum"}
_RESULT = r'E\d+(?:\[(?:\d|"[\w -]+")\])*'
_RESULTS = re.compile(rf"((float\()?{_RESULT}\)?(, )?)+")
_SUM = re.compile(rf"^(\w+ = )(?=.* [-+*/] )((?:{_RESULT}|[-+*/(). \d])+)$", re.M)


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
    """Asks under a grammar. Wherever one does not fit or is refused, this is the JSON dialect."""

    async def turn(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply]:
        fits = self.thinks and traits.fits_grammar(asked.tools)
        found = await self._turn_in_grammar(scope, asked) if fits else None
        return found or await super().turn(scope, asked)

    async def _turn_in_grammar(self, scope: Scope, asked: TurnRequest) -> tuple[Turn, Reply] | None:
        """Ask for a turn. If the last call's error was hidden and the model gives up, ask again with the error."""
        request, tools = asked.request, asked.tools
        calls = [call for call in observed(asked.state, scope.run.path) if call.path == scope.run.path]
        before = list(itertools.takewhile(lambda message: message is not request.task, request.messages))
        task = " ".join(text_of(m) for m in [*before, request.task] if m and m.type != "system")
        rules, example = self.setup.prompts.text_format_calls, as_turns(None, examples.LINE_TURNS)
        notation = Notation(
            rules, traits.listing(tools), _written, written_example=example, result=_as_prose, lists_tools_last=True
        )

        async def ask_with(shown: Request, opens: bool) -> tuple[Turn, Reply] | None:
            options = {"grammar": turn_grammar(tools, task, calls, opens=opens)}
            return await _ask(scope, replace(transcribed(shown, tools, notation), options=options), read_text)

        if ids := hidden(calls, tools):
            kept = [message for message in request.messages if not _is_about(message, ids)]
            found = await ask_with(replace(request, messages=kept), opens=len(ids) == len(calls))
            if not found or found[0].calls or calls[-1].id not in ids:
                return found
        return await ask_with(replace(request, visible=StreamedAnswer), opens=not calls)

    @property
    def _plans_in_grammar(self) -> bool:
        """Whether the planner gets a grammar. A user's own prompts may ask for any notation, and get none."""
        is_default = self.setup.strategy.writes_programs and self.setup.prompts.program == Prompts.program
        return is_default and _can_plan(self.setup.tools)

    async def plan(self, scope: Scope, asked: PlanRequest) -> Accepted:
        def read(reply: Reply) -> Accepted:
            program = _left_to_the_solver(reply.text, bool(self.setup.instructions))
            return self.read_plan(asked, replace(reply, text=_with_calculator(program, self.setup.tools)))

        calls = observed(asked.state, scope.run.path)
        found = await _ask(scope, _plan_request(self.setup, asked, calls), read) if self._plans_in_grammar else None
        return found or await super().plan(scope, asked)

    async def choose(self, scope: Scope, asked: ChoiceRequest) -> Choice:
        request = choice_request(self.setup, asked, examples.CHOICES)
        request = replace(request, options={"grammar": choice_grammar(asked)})
        # In a list, to tell a choice of no plan from a refused grammar.
        found = await _ask(scope, request, lambda reply: [read_choice(asked, reply)])
        return found[0] if found else await super().choose(scope, asked)

    async def answer(self, scope: Scope, state: AgentState, found: str) -> tuple[str, Reply]:
        setup, prompts, task = self.setup, self.setup.prompts, briefing(state)
        has_own_prompt = prompts.solver_examples is not None or prompts.solver != Prompts.solver
        if state.get("stop_reason") or has_own_prompt or setup.typed:
            return await super().answer(scope, state, found)
        calls = observed(state, scope.run.path)
        is_lone_question = task == f"Task: {state['goal']}" and "?" in task
        if is_lone_question and (read := _only_passages(calls)):
            text = paragraphs(read, f"Question: {state['goal']}")
            request = solver_request(setup, state, prompts.reader, examples.QUESTIONS, text, read)
            return await ask(scope, request, read_answer)
        program = plan.program or "" if (plan := state.get("plan")) else ""
        was_to_act = program.startswith("# Goal: ") and "\n# Given: " not in program  # one of the forms of `Actions`
        if was_to_act and calls:
            text = account(calls, setup.tools)
            return text, Reply(AIMessage(text), text)
        drawn = NO_CHANGE if was_to_act else conclusion(calls, setup.tools, state["goal"])
        if drawn:
            text = paragraphs(f"{found}\n{drawn.note}".strip(), task)
            request = solver_request(setup, state, prompts.solver, drawn.examples, text, found)
            request = replace(request, options={"grammar": drawn.grammar}, visible=StreamedAnswer, verbatim=False)
            if written := await _ask(scope, request, read_answer):
                return written
        return await super().answer(scope, state, found)

    async def llm_step(self, scope: Scope, text: str, examples: Examples = examples.READINGS) -> str:
        return await super().llm_step(scope, _with_passages_as_prose(text), examples)

    def can_repair(self, failed: Observation) -> bool:
        """In ReAct, a small model would try any name that the error lists. So an unknown name is left to a replan."""
        return not (self._plans_in_grammar and turned_down(failed, self.setup.tools))

    def corrections(self, failed: Observation) -> dict[str, str]:
        return respelled(failed, self.setup.tools)


async def _ask(scope: Scope, request: Request, parse: Callable[[Reply], T]) -> T | None:
    """Ask the model, or return None if the endpoint refuses the request's grammar."""
    try:
        return await ask(scope, request, parse)
    except Refused as error:
        profile_of(request.model).dialect = JsonDialect
        scope.log(Repair(text=f"Switched from a grammar to JSON. {error}"))
        return None


def _written(said: Said) -> str:
    return labelled(said.thought, [call_text(*call) for call in said.calls], said.answer)


def _as_prose(result: str) -> str:
    """Turn search results into prose. In JSON, a small model reads only their titles."""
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
    """Return each passage once, if every tool gave search results."""
    found = [passages(structured(call.value)) for call in calls]
    return "\n".join(dict.fromkeys(each for some in found for each in some)) if all(found) else ""


def _can_plan(tools: Toolbox) -> bool:
    """Return whether a program under the grammar can name every tool."""
    return traits.fits_grammar(tools) and all(traits.is_name(name) and name not in _OWN_NAMES for name in tools)


def _plan_request(setup: Setup, asked: PlanRequest, calls: list[Observation]) -> Request:
    """Return the request for a program, with the examples that suit the tools."""
    state, tools = asked.state, traits.without_calculators(setup.tools)
    task, setback = briefing(state), _setback(asked, calls, setup.tools)
    before = task.removesuffix(f"Task: {state['goal']}")
    context = " ".join([setup.instructions or "", "" if calls else setback, before])

    def grammar(offered: Toolbox) -> str:
        return plan_grammar(offered, asked.verbs, state["goal"], calls, context)

    def refit(request: Request, offered: Toolbox) -> Request:
        has_grammar = "grammar" in request.options and _can_plan(offered)
        return replace(request, options={"grammar": grammar(offered)} if has_grammar else {})

    text = paragraphs(setback, asked.writes, task)
    messages = [*as_turns(None, _examples(tools, setup.strategy.steps)), *briefed(state, text, setback)]
    offer = Offer(tools, lambda offered: traits.listing(traits.without_calculators(offered), calls), refit)
    return setup.request(
        "planner",
        setup.prompts.line_planner,
        messages,
        options={"grammar": grammar(tools)},
        watcher=asked.watcher,
        offer=offer,
    )


def _setback(asked: PlanRequest, calls: list[Observation], tools: Toolbox) -> str:
    """Say why the last plan failed, unless the grammar now rules that out. Errors lead a small model astray."""
    failed = [call for call in calls if call.status != "done" and not turned_down(call, tools)]
    if failed:
        lines = (f"{call_text(c.tool, c.args)} -> {c.status.upper()}: {clip(as_text(c.value), 300)}" for c in failed)
        return "\n".join(["Results:", *dict.fromkeys(lines)])
    if calls and any(result.status == "failed" for result in asked.results.values()):
        return ""
    return clip(asked.state.get("setback", ""), 400)


def _examples(tools: Toolbox, kinds: tuple[str, ...]) -> Examples:
    """Return only the examples that suit the tools, since each is read on a slow machine."""
    if any(map(traits.writes, tools.values())):
        return examples.ACTIONS
    searches = [tool for tool in tools.values() if traits.searches(tool)]
    finds_passages = any(map(traits.finds_passages, searches))
    reads_results = "llm" in kinds and not all(map(traits.finds_passages, searches))
    gives_lists = any(traits.shape_of(tool).kind == "list" for tool in tools.values() if tool not in searches)
    wanted = [
        (examples.LOOKUPS, len(searches) < len(tools) or not (reads_results or finds_passages)),
        (examples.LISTS, gives_lists),
        (examples.SEARCHES, reads_results),
        (examples.FOLLOW_UPS, finds_passages),
    ]
    return [example for some, suits in wanted if suits for example in some]


def _left_to_the_solver(program: str, has_instructions: bool) -> str:
    """Take out the `answer` if it only lists results, or if the user's instructions may bear on its wording."""
    calls, found, answer = program.rpartition("\nanswer = ")
    is_computed = re.search(rf"^{re.escape(answer)} = (abs\(|float\(|(?!\w+\())", calls, re.M)
    if found and _RESULTS.fullmatch(answer) and not is_computed:
        return calls
    return f"{calls}\nresult = {answer}" if found and has_instructions else program


def _with_calculator(program: str, tools: Toolbox) -> str:
    """Give plain arithmetic to the agent's calculator. As a call, it is in the trace and can be frozen."""
    calculators = (tool for tool in tools.values() if traits.computes(tool) and tool.policy.read_only)
    name = next((tool.name for tool in calculators if tool.takes_text(*tool.parameters)), None)

    def as_call(line: re.Match[str]) -> str:
        target, expression = line.groups()
        template = re.sub(_RESULT, lambda result: "{" + result[0].replace('"', "'") + "}", expression)
        return f'{target}{name}(f"{template}")'

    return _SUM.sub(as_call, program) if name else program
