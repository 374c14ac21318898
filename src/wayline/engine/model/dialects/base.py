"""What a node can ask of a dialect, and the ways of asking for a plan, a choice or an answer that suit most models."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wayline.engine.model.briefing import briefed, briefing, for_step, paragraphs
from wayline.engine.model.chain import TRIES, ask, ask_json, closed_object
from wayline.engine.model.dialects.examples import ANSWERS, GOAL_PLANS, TOOL_PLANS
from wayline.engine.model.dialects.text_form import answer_so_far, parse_text
from wayline.engine.model.exchange import (
    CUT_OFF,
    Offer,
    Reply,
    ReplyWatcher,
    Request,
    ToolRequest,
    Turn,
    calls_amid_prose,
    stray_calls,
)
from wayline.engine.model.findings import printed, report, variables_text
from wayline.engine.model.output import Output, declined, may_decline
from wayline.engine.model.prompts import CANNOT, Examples, as_turns
from wayline.engine.model.refusals import blocked_as_refusal
from wayline.engine.model.setup import Setup
from wayline.engine.model.streaming import Prose
from wayline.engine.run.scope import Scope
from wayline.engine.tools.tool import Toolbox
from wayline.engine.tools.value_types import ValueType
from wayline.state.errors import PlanError, ReplyError
from wayline.state.library import summary
from wayline.state.literals import find_object
from wayline.state.plan import Plan, is_steps, read_plan, refuse
from wayline.state.programs.text import loaded_names, program_in, python_name, read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Observation, StepResult
from wayline.state.typed import Note
from wayline.state.values import as_text, choices


@dataclass(frozen=True)
class TurnRequest:
    request: Request
    """The conversation as native messages, which a dialect may render another way."""
    tools: Toolbox
    state: AgentState
    tool_choice: Any = None
    """From middleware. Only native calls can be forced."""


Accepted = tuple[Plan, dict[str, StepResult]]
"""A checked plan, and the results of its steps that need not run."""


@dataclass(frozen=True)
class PlanRequest:
    state: AgentState
    results: dict[str, StepResult]
    """The steps that have ended, if this is a replan."""
    writes: str
    """The part of the ledger that they do not show."""
    has_written: bool
    values: dict[str, Any]
    types: dict[str, Note]
    """The variables that a program would start with, and the notes of their types."""
    last_program: str
    """What a planner of programs is told of an earlier task's program and its variables."""
    verbs: dict[str, str]
    """The verbs that a program may use, each with its line for the prompt."""
    accept: Callable[[dict[str, Any]], Accepted]
    """Checks what the model wrote, given as a plan file would hold it. Raises `PlanError`."""
    watcher: ReplyWatcher | None = None
    saved_plans: Callable[[], str] = lambda: ""
    """The listing of those that a program may call. It is asked for late, once middleware has chosen the tools."""


@dataclass(frozen=True)
class ChoiceRequest:
    state: AgentState
    plans: Sequence[Plan]
    needs: Callable[[Plan], Collection[str]]
    """The tools that a plan calls. It is not offered if middleware withholds one."""
    is_fixed: bool = False
    """Whether this is the agent's one fixed plan, and no library."""

    @property
    def model_role(self) -> str:
        return "planner" if self.is_fixed else "router"


Choice = tuple[Plan, dict[str, Any]] | None
"""The plan that does what the task asks, with its inputs as a model gave them."""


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
            return await ask(scope, program_request(self.setup, asked), partial(self.read_plan, asked))
        request = replace(json_request(self.setup, asked), watcher=asked.watcher)
        return await ask_json(scope, request, plan_schema(self.setup, asked), partial(self.read_plan, asked))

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
        return next_json_step(text, start) if is_json else program_so_far(text, start)

    async def choose(self, scope: Scope, asked: ChoiceRequest) -> Choice:
        """Ask which of some saved plans does what the task asks. In doubt, none does."""
        return await ask_json(scope, choice_request(self.setup, asked), CHOICE_SCHEMA, partial(read_choice, asked))

    async def answer(self, scope: Scope, state: AgentState, found: str) -> tuple[str, Reply]:
        """Answer from what was `found`. After a stop, this is the best answer so far, and gets one try."""
        setup, has_stopped = self.setup, bool(state.get("stop_reason"))
        if setup.typed and not has_stopped:
            text = paragraphs(found, briefing(state))
            prompt = paragraphs(setup.prompts.solver, setup.output_rule("solver"))
            return await ask_typed(scope, solver_request(setup, state, prompt, (), text, found), setup.typed)
        examples = () if setup.instructions else ANSWERS  # their style could overrule the user's
        if has_stopped or setup.plan:
            examples = examples[:1]  # the one with no figures, which a small model would borrow
        prompt = setup.prompts.best_effort if has_stopped else setup.prompts.solver
        text = paragraphs(state["stop_detail"] if has_stopped else "", found, briefing(state))
        request = solver_request(setup, state, prompt, examples, text, found)
        return await ask(scope, request, self._read_solution, tries=1 if has_stopped else TRIES)

    def _read_solution(self, reply: Reply) -> tuple[str, Reply]:
        if calls_amid_prose(reply.text, self.setup.tools):
            raise ReplyError(f"{_NO_MORE_CALLS} If it has to show a call's JSON, put that in single backticks.")
        return read_answer(reply)

    async def llm_step(self, scope: Scope, text: str, examples: Examples = ()) -> str:
        messages = [*as_turns(None, examples), *for_step(scope, text)]
        async with blocked_as_refusal(scope):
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


_NO_MORE_CALLS = "No more tools can be called. Write the answer in plain words."
_ONLY_IN_CALLS = re.compile(r"<tool_call>|(?i:action[ _]input)|^Thought ?\d*:|^Action ?\d*: ?\w+[\[({]", re.M)


def solver_request(setup: Setup, state: AgentState, prompt: str, examples: Examples, text: str, found: str) -> Request:
    messages = [*as_turns(setup.prompts.solver_examples, examples), *briefed(state, text, found)]
    return setup.request("solver", prompt, messages, reserve=not setup.depth, visible=streamed_prose, verbatim=True)


async def ask_typed(scope: Scope, request: Request, wanted: Output, *, thinks: bool = False) -> tuple[str, Reply]:
    """Ask for an answer of a type. Return the reply's text once it fits, or `CANNOT:` and what the model lacks."""

    def read(reply: Reply) -> tuple[str, Reply]:
        text = answer_so_far(reply.answer()).strip() or reply.text
        if (missing := declined(text)) is not None:
            return f"{CANNOT} {missing}", reply
        wanted.read(text)
        return text, reply

    schema = wanted.reply_schema(may_decline=may_decline(request.model), thinks=thinks)
    return await ask_json(scope, replace(request, visible=None, verbatim=False), schema, read)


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
        raise ReplyError(_NO_MORE_CALLS)
    return text, reply


def program_request(setup: Setup, asked: PlanRequest) -> Request:
    """What is the same for every task comes first, so that prompt caches hit."""
    verb_lines = [line for verb, line in asked.verbs.items() if line and verb not in setup.tools]
    rules = paragraphs(" ".join([setup.prompts.program, *verb_lines]), _wanted_answer(setup))
    setback = _setback(setup, asked)
    text = paragraphs(asked.last_program, briefing(asked.state), *setback)
    offer = Offer(setup.tools, lambda tools: paragraphs(_functions_listing(tools), asked.saved_plans()))
    messages = [
        *as_turns(setup.prompts.plan_examples, ()),
        *briefed(asked.state, text, asked.last_program, *_without_writes(setback, asked)),
    ]
    return setup.request("planner", rules, messages, watcher=asked.watcher, offer=offer)


def _wanted_answer(setup: Setup) -> str:
    return f"{setup.prompts.plan_output}\n{as_text(setup.typed.schema)}" if setup.typed else ""


def _without_writes(setback: list[str], asked: PlanRequest) -> list[str]:
    """Return the parts of a setback that may be shortened. A planner that missed a write could make it again."""
    return [part for part in setback if part != asked.writes]


def _functions_listing(tools: Toolbox) -> str:
    shown: dict[str, ValueType] = {}
    lines = [f"- {tool.python_signature(shown)}" for tool in tools.values()]
    return "Tools:\n" + ("\n".join(lines) or "none") + tools.note_on_hosted()


def _setback(setup: Setup, asked: PlanRequest) -> list[str]:
    prompts, before = setup.prompts, asked.state.get("plan")
    again = prompts.program_again if asked.has_written else ""
    if not before and not asked.results:
        return [asked.writes, again]
    steps = {
        result.step.sets or id: result
        for id, result in asked.results.items()
        if not result.step.code and result.status != "skipped" and not (result.shortened or result.types)
    }
    others = {name: value for name, value in asked.values.items() if name not in steps or steps[name].value != value}
    return [
        f"The last plan:\n```python\n{_as_shown(before)}```" if before else "",
        report(steps, setup.tools, 2000, ids=True),
        variables_text(others, 2000, asked.types),
        printed(asked.results),
        asked.writes,
        asked.state.get("setback", ""),
        f"{prompts.program_replanner} {again}".strip(),
    ]


def _as_shown(plan: Plan) -> str:
    """Without its steps' `again`, which Wayline also sets by itself. A planner that copied it would repeat a write.

    A program cannot say `expand`, so such a goal is shown as any other.
    """
    steps = [step.model_copy(update={"again": False, "expand": False}) for step in plan.steps]
    return plan.model_copy(update={"steps": steps}).to_python()


def program_so_far(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The program up to its last whole line, and where that ends. Raises `ValueError` if no line has been added."""
    end = text.rindex("\n", start) + 1
    _, fence, rest = text[:end].partition("```")
    return {"program": rest.partition("\n")[2].partition("```")[0] if fence else text[:end]}, end


_STEPS = re.compile(r'"steps"\s*:\s*\[\s*(?=\{)')
_NEXT = re.compile(r"[\s,]*")
SPELLED_OUT = 8
"""Up to this many tools, the schema holds each one's arguments. For more, that would double the tokens."""
_ID = {"type": "string", "pattern": "^E[0-9]{1,3}$"}
_TEXT = {"type": "string"}
_REFERENCE = {"type": "string", "pattern": r'^#E[0-9]{1,3}([.\[][^"]{1,60})?$'}


def json_request(setup: Setup, asked: PlanRequest) -> Request:
    examples = as_turns(setup.prompts.plan_examples, TOOL_PLANS if "tool" in setup.strategy.steps else GOAL_PLANS)
    setback = _json_setback(setup, asked)
    text = paragraphs(briefing(asked.state), *setback)
    messages = [*examples, *briefed(asked.state, text, *_without_writes(setback, asked))]
    offer = Offer(setup.tools, Toolbox.listing, partial(_refitted, setup, asked))
    return setup.request("planner", paragraphs(_json_rules(setup), _wanted_answer(setup)), messages, offer=offer)


def _refitted(setup: Setup, asked: PlanRequest, request: Request, tools: Toolbox) -> Request:
    other, (system, *rest) = setup.showing(tools), request.messages
    if (old := _json_rules(setup)) != (new := _json_rules(other)):
        system = system.model_copy(update={"content": system.text.replace(old, new)})
    return replace(request, messages=[system, *rest], schema=plan_schema(other, asked))


def _json_rules(setup: Setup) -> str:
    prompts, kinds = setup.prompts, setup.strategy.steps
    if "tool" not in kinds:
        agents = ", ".join(setup.tools.specialists)
        return f"{prompts.goal_planner} {prompts.specialists} {agents}." if agents else prompts.goal_planner
    parts = [prompts.planner]
    if "llm" in kinds:
        parts.append(prompts.planner_llm_step)
    if "agent" in kinds or "plan" in kinds:
        parts.append(prompts.planner_agent_step)
    return " ".join(filter(None, parts))


def _json_setback(setup: Setup, asked: PlanRequest) -> list[str]:
    before, results = asked.state.get("plan"), asked.results
    parts = []
    if before and (waiting := [f"{step.id} = {step}" for step in before.steps if step.id not in results]):
        parts.append("Planned, but not run:\n" + "\n".join(waiting))
    if results or before:
        parts += [report(results, setup.tools, 2000, ids=True), asked.writes]
        parts.append(f"{asked.state.get('setback', '')} {setup.prompts.replanner}".strip())
    else:
        parts.append(asked.writes)
    if asked.has_written and "tool" in setup.strategy.steps:
        parts.append(setup.prompts.again)
    return parts


def next_json_step(text: str, start: int) -> tuple[dict[str, Any], int]:
    gap = _NEXT.match(text, start) if start else _STEPS.search(text)
    if gap is None:
        raise ValueError("The steps have not begun.")
    step, end = json.JSONDecoder().raw_decode(text, gap.end())
    return {"steps": [step]}, end


def plan_schema(setup: Setup, asked: PlanRequest) -> dict[str, Any]:
    kinds, agents = setup.strategy.steps, setup.tools.specialists
    options = []
    has_many = len(setup.tools) > SPELLED_OUT or any(tool.is_internal for tool in setup.tools.values())
    if "tool" in kinds and has_many:
        options.append(
            closed_object(
                id=_ID, tool={"enum": list(setup.tools)}, args={"type": "object", "additionalProperties": True}
            )
        )
    elif "tool" in kinds:
        for tool in setup.tools.values():
            args = {"additionalProperties": False, **_with_references(tool.schema)}
            options.append(closed_object(id=_ID, tool={"enum": [tool.name]}, args=args))
    if "llm" in kinds:
        options.append(closed_object(id=_ID, prompt=_TEXT))
    if "agent" in kinds or "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT))
        if agents and "tool" not in kinds:
            options.append(closed_object(id=_ID, agent={"enum": agents}, goal=_TEXT))
    if "agent" in kinds and "plan" in kinds:
        options.append(closed_object(id=_ID, goal=_TEXT, expand={"type": "boolean"}))
    if "tool" in kinds:
        for option in options:
            option["properties"]["after"] = {"type": "array", "items": _ID}
            if asked.has_written and "tool" in option["properties"]:
                option["properties"]["again"] = {"type": "boolean"}
    return closed_object(steps={"type": "array", "items": {"anyOf": options or [closed_object(id=_ID)]}})


def _with_references(given: dict[str, Any]) -> dict[str, Any]:
    """Let any argument, at any depth, be a reference. Descriptions are in the prompt already."""

    def loosened(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        inner = _with_references({k: v for k, v in inner.items() if k not in ("description", "title", "default")})
        return inner if inner in (_TEXT, {}) else {"anyOf": [inner, _REFERENCE]}

    changed = dict(given)
    if "properties" in given:
        changed["properties"] = {name: loosened(inner) for name, inner in given["properties"].items()}
    if "items" in given:
        changed["items"] = loosened(given["items"])
    return changed


CHOICE_SCHEMA = closed_object(plan={"anyOf": [{"type": "string"}, {"type": "null"}]}, inputs={"type": "object"})
"""The same for every library: a schema of each plan's inputs would cost as much as the listing again."""


def choice_request(setup: Setup, asked: ChoiceRequest, examples: Examples = ()) -> Request:
    messages = [*as_turns(None, examples), *briefed(asked.state, briefing(asked.state))]
    made = setup.request(
        asked.model_role, setup.prompts.choose, messages, offer=Offer(setup.tools, partial(_plans_listing, asked))
    )
    return replace(made, role="inputs" if asked.is_fixed else "chooser")


def _plans_listing(asked: ChoiceRequest, tools: Container[str]) -> str:
    offered = [plan for plan in asked.plans if all(name in tools for name in asked.needs(plan))]
    return "Plans:\n" + ("\n".join(f"- {summary(plan)}" for plan in offered) or "none")


def read_choice(asked: ChoiceRequest, reply: Reply) -> Choice:
    if reply.cut_off:
        raise ReplyError(CUT_OFF)
    said = find_object(reply.text)
    plans = {plan.name or "plan": plan for plan in asked.plans if reply.withheld.isdisjoint(asked.needs(plan))}
    if "plan" not in said:
        raise ReplyError('Reply with {"plan": a name or null, "inputs": {...}}.')
    name, inputs = said["plan"], said.get("inputs") or {}
    if not name or (str(name).lower() in ("none", "null") and name not in plans):
        return None
    if not isinstance(name, str) or name not in plans:
        raise ReplyError(f"There is no plan {name!r}. {choices(str(name), plans)} Or give null.")
    if not isinstance(inputs, dict):
        raise ReplyError('"inputs" must be an object of names and values.')
    return plans[name], inputs
