"""Ask a model for a plan: which tools and saved plans it is offered, and whether its plan is accepted."""

import ast
import copy
from collections.abc import Container, Iterable
from functools import partial
from typing import Any

from langchain_core.messages import AnyMessage

from wayline.engine.model.briefing import paragraphs
from wayline.engine.model.dialects.base import Accepted, PlanRequest
from wayline.engine.model.dialects.protocols import dialect_for
from wayline.engine.model.findings import decided_calls, ended_waits, other_writes, variables_text
from wayline.engine.model.setup import Setup
from wayline.engine.plans.checks import checked, tools_in
from wayline.engine.plans.early_reads import EarlyReader
from wayline.engine.plans.fixed import unnamed
from wayline.engine.plans.inputs import bound
from wayline.engine.plans.replanning import PriorWork, carried_over
from wayline.engine.programs.checks import names_of
from wayline.engine.programs.outside import declared_for
from wayline.engine.programs.verbs import VERBS, allowed_verbs
from wayline.engine.run.scope import Scope
from wayline.engine.tools.catalog import (
    Catalog,
    Shortlist,
    finder,
    for_new_subject,
    shown_so_far,
    signature_size,
    with_note,
)
from wayline.engine.tools.tool import Toolbox
from wayline.state.errors import PlanError
from wayline.state.library import as_function, shortlist, summary
from wayline.state.plan import Plan, StepKind, refuse
from wayline.state.programs.steps import function_name
from wayline.state.programs.surroundings import Surroundings
from wayline.state.programs.text import bound_names, dotted, loaded_names, python_name, read_program, walk
from wayline.state.references import references
from wayline.state.trace import Planned, Repair
from wayline.state.values import as_text, clip

MOST_SEARCHES = 3
"""For one plan."""
_LAST_VARIABLES = 6000
"""The characters that an earlier task's variables share in the prompt."""
_FOUND_MORE = Plan(steps=[])
"""The reply was a search and no plan. It is not raised, since middleware would take that for a model's failure."""


class PlannerTools:
    """The tools and saved plans for one plan. A plan may use any that is allowed, whichever its writer was shown."""

    def __init__(self, setup: Setup, prior: PriorWork, saved: Iterable[Plan], *, can_wait: bool) -> None:
        self._setup, self._prior = setup, prior
        self.verbs = allowed_verbs(setup, can_wait=can_wait)
        self._saved = [plan for plan in saved if _keeps_to(self.verbs, plan, setup)]
        self._allowed, self._instructions = setup.tools, setup.instructions
        self._added: list[str] = []
        """What this planner has come to be shown, beyond the conversation's tools."""
        self._searches = 0

    @property
    def _usable(self) -> Toolbox:
        """The tools that a plan is checked against: those allowed or used already, so no error names a withheld one."""
        if self._allowed is self._setup.tools:
            return self._allowed
        used = {name for done in self._prior.done.values() for name in (done.step.tool, done.step.agent)}
        return self._setup.tools.only(name for name in self._setup.tools if name in self._allowed or name in used)

    async def plan(self, scope: Scope, asked: PlanRequest) -> Accepted:
        if wrapper := scope.run.model_wrapper:
            scope = scope.but(model_wrapper=partial(wrapper, choose=self._choose))
        while True:
            setup = self._setup.showing(self._to_send()) if self._setup.catalog else self._setup
            plan, results = await dialect_for(setup, "planner").plan(scope, asked)
            if plan is not _FOUND_MORE:
                return plan, results

    def noted(self) -> list[AnyMessage]:
        """Return the update to `messages` by which later plans are shown what this one was."""
        if (catalog := self._catalog) is None:
            return []
        before = self._shortlist(catalog).shown
        added = [name for name in self._shown(catalog) if name not in before]
        return [with_note(self._prior.state["messages"][-1], added)] if added else []

    @property
    def _catalog(self) -> Catalog | None:
        """The catalog of the allowed tools, or None if they are few enough to send them all."""
        catalog = self._setup.catalog and self._setup.catalog.among(self._allowed)
        return catalog if catalog and not catalog.is_small else None

    def _choose(self, allowed: Toolbox, instructions: str | None) -> Toolbox:
        """Return the tools to list, given the tools and instructions that middleware leaves."""
        self._allowed, self._instructions = allowed, instructions
        return self._to_send()

    def _to_send(self) -> Toolbox:
        if (catalog := self._catalog) is None:
            return self._allowed
        prompts, others = self._setup.prompts, self._shortlist(catalog).others
        if "tool" not in self._setup.strategy.steps:  # its workers do the searching
            tools = self._allowed.only(self._shown(catalog))
            tools.remark = f"{prompts.other_tools} {others}"
            return tools
        search = finder(catalog, f"{prompts.planner_search_tools} {others}")
        return self._allowed.plus({search.name: search}).only([search.name, *self._shown(catalog)])

    def _shortlist(self, catalog: Catalog) -> Shortlist:
        """Return the tools that the conversation has been shown so far."""
        return shown_so_far(catalog, self._prior.state["messages"], self._instructions, signature_size)

    def _shown(self, catalog: Catalog) -> list[str]:
        state, shown = self._prior.state, [*self._shortlist(catalog).shown]
        if plan := state.get("plan"):
            shown += _named_in(catalog, plan.to_data())
        shown += for_new_subject(catalog, state.get("setback", ""), shown)
        return [name for name in dict.fromkeys([*shown, *self._added]) if name in catalog.tools]

    def _show(self, catalog: Catalog, names: Iterable[str]) -> list[str]:
        """Show the planner these tools from now on, and return those that are new to it."""
        shown = self._shown(catalog)
        new = [name for name in dict.fromkeys(names) if name not in shown]
        self._added += new
        return new

    def accept(self, scope: Scope, data: dict[str, Any]) -> Accepted:
        data = self._with_saved_plans(data)
        if (catalog := self._catalog) is None:
            return _accept(self._setup, self._usable, self._prior, data, self.verbs)
        if queries := _queries(data, catalog.finder_name):
            self._search(scope, catalog, queries)
            return _FOUND_MORE, {}
        try:
            return _accept(self._setup, self._usable, self._prior, data, self.verbs)
        except PlanError as error:
            new = (self._allowed[name] for name in self._show(catalog, _named_in(catalog, data)))
            guessed = [tool.python_signature() if "program" in data else tool.signature for tool in new]
            raise PlanError("\n".join([str(error), *guessed, ""]) if guessed else str(error)) from None

    def _search(self, scope: Scope, catalog: Catalog, queries: list[str]) -> None:
        self._searches += 1
        found = [name for query in queries for name in catalog.search(query)]
        if self._searches > MOST_SEARCHES or not (new := self._show(catalog, found)):
            shown = self._shown(catalog)
            others = ", ".join(name for name in catalog.tools if name not in shown) or "no others"
            raise PlanError(f"Searching gives no more. You can call the tools above, and these: {others}.")
        scope.log(Repair(text=f"The planner searched for {clip('; '.join(queries), 200)}, and got {', '.join(new)}."))

    def saved_listing(self) -> str:
        shown = shortlist(self._allowed_plans(), self._prior.state["goal"])
        lines = [f"- {summary(plan, self._name_of(plan))}" for plan in shown]
        return "\n".join([self._setup.prompts.saved_plans, *lines]) if lines else ""

    def _with_saved_plans(self, data: dict[str, Any]) -> dict[str, Any]:
        """Return what a planner wrote, after the `def` of each saved plan that it calls."""
        if "program" not in data or not self._saved:
            return data
        program = read_program(as_text(data["program"]))
        free = loaded_names(program.body) - bound_names(program.body)
        functions = [as_function(plan, name) for plan in self._allowed_plans() if (name := self._name_of(plan)) in free]
        return {**data, "program": "\n\n".join([*functions, program.source])}

    def _allowed_plans(self) -> list[Plan]:
        return [plan for plan in self._saved if self._allowed.keys() >= set(tools_in(plan, self._setup.tools))]

    def _name_of(self, plan: Plan) -> str:
        name = function_name(plan.name or "plan")
        taken = {*VERBS, *(python_name(tool).partition(".")[0] for tool in self._setup.tools)}
        return f"{name}_plan" if name in taken else name


def _keeps_to(verbs: Iterable[str], plan: Plan, setup: Setup) -> bool:
    try:
        program = read_program(plan.to_python())
    except PlanError:  # it has no form as a function
        return False
    return names_of(program, setup.tools).verbs_in(program.body) <= set(verbs)


def _named_in(catalog: Catalog, data: dict[str, Any]) -> tuple[str, ...]:
    return catalog.named_in(as_text(data.get("program") or data))


def _queries(data: dict[str, Any], finder: str) -> list[str]:
    """Return what a plan searches for, in any of its calls."""
    if "program" in data:
        calls = [node for node in walk(read_program(as_text(data["program"])).body) if isinstance(node, ast.Call)]
        return [_texts_in(call) for call in calls if dotted(call.func) == finder]
    steps = [step for step in Plan.from_data(data).steps if step.tool == finder]
    return [" ".join(map(as_text, step.args.values())) for step in steps]


def _texts_in(call: ast.Call) -> str:
    return " ".join(str(node.value) for node in ast.walk(call) if isinstance(node, ast.Constant))


async def write_plan(setup: Setup, scope: Scope, prior: PriorWork, tools: PlannerTools) -> Accepted:
    """Return a checked plan that begins with the steps that are done, and the results of all that need not run."""
    dialect = dialect_for(setup, "planner")
    reader, planned = EarlyReader(setup, scope, dialect), None
    writes = other_writes(scope.run, prior.results, setup.tools) if prior.lines else ""
    asked = PlanRequest(
        prior.state,
        prior.results,
        writes=paragraphs(writes, decided_calls(prior.state), ended_waits(prior.state, scope.run.path)),
        has_written=any(line.write.status == "done" for line in prior.lines),
        values=prior.values or {},
        types=prior.types,
        last_program=_about_last_program(setup, prior),
        verbs=tools.verbs,
        accept=partial(tools.accept, scope),
        saved_plans=tools.saved_listing,
        watcher=reader if reader.tools and not prior.done else None,
    )
    try:
        written, results = await tools.plan(scope, asked)
        planned = scope.log(Planned(plan=written, reason=prior.state.get("setback", "")))
    finally:
        await reader.hand_over(planned)
    for id, result in results.items():
        if result.reused and result is not prior.finished.get(id):
            scope.log(
                Repair(text=f"Kept the earlier result of {clip(str(result.step), 200)}, and did not run it again.")
            )
            if id not in prior.finished:
                results[id] = scope.log(result)
    return written, results


def _about_last_program(setup: Setup, prior: PriorWork) -> str:
    earlier = prior.last_program
    values = {name: value for name, value in earlier.values.items() if name not in (prior.values or ())}
    if not values:
        return ""
    shown = variables_text(values, max(100, min(1500, _LAST_VARIABLES // len(values))), earlier.types)
    return f"{setup.prompts.program_follow_up}\n```python\n{earlier.source}\n```\n{shown}"


def _accept(setup: Setup, tools: Toolbox, prior: PriorWork, data: dict[str, Any], verbs: Iterable[str]) -> Accepted:
    kinds = setup.strategy.steps
    if "program" in data:
        return _accept_program(setup, tools, prior, Plan.from_data({"program": data["program"]}), verbs), {}
    written = _of_allowed_kinds(unnamed(Plan.from_data(data)), kinds)
    if not any(references(written.answer, {step.id for step in written.steps})):
        written = written.model_copy(update={"answer": None})  # written before any result, it could only be a guess
    whole, results = carried_over(written if "tool" in kinds else _in_order(written), prior)
    return checked(whole if "tool" in kinds else _in_order(whole, results), tools, results), results


def _accept_program(setup: Setup, tools: Toolbox, prior: PriorWork, plan: Plan, verbs: Iterable[str]) -> Plan:
    if "tool" not in setup.strategy.steps:
        refuse(["Write it as JSON, and not as a program."])
    unset = [name for name in plan.inputs if name not in plan.defaults]
    refuse([f"The function's parameter {name} has no value. Write a body with no def." for name in unset])
    listed = copy.copy(tools)
    listed.was_listed = True
    plan = unnamed(plan).surrounded_by(Surroundings(declared_for(setup)))
    plan = prior.with_types(checked(plan, listed, prior.values_for(plan), verbs))
    return bound(plan, {}, prior.state["goal"]) if plan.inputs else plan


def _of_allowed_kinds(plan: Plan, kinds: tuple[StepKind, ...]) -> Plan:
    if "agent" not in kinds and "plan" in kinds:
        steps = [step.model_copy(update={"expand": bool(step.goal and not step.agent)}) for step in plan.steps]
        plan = plan.model_copy(update={"steps": steps})
    allowed = " or ".join(dict.fromkeys({"tool": '"tool"', "llm": '"prompt"'}.get(kind, '"goal"') for kind in kinds))
    wrong = [step.id for step in plan.steps if step.kind not in kinds and not (step.agent and "plan" in kinds)]
    refuse([f"Step {id} is of a kind that is not allowed. Each step needs {allowed}." for id in wrong])
    return plan


def _in_order(plan: Plan, finished: Container[str] = ()) -> Plan:
    """Make each goal wait for those before it, so that it gets their results."""
    ids = [step.id for step in plan.steps]
    steps = [
        step if step.id in finished else step.model_copy(update={"after": ids[:n]}) for n, step in enumerate(plan.steps)
    ]
    return plan.model_copy(update={"steps": steps})
