"""Which of many tools a planner is shown, and how it asks for more."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

from langchain_core.messages import AnyMessage

from wayline.nodes.dialects import dialect_for
from wayline.nodes.dialects.asking import Accepted, PlanRequest
from wayline.nodes.model.briefing import paragraphs
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.setup import Setup
from wayline.nodes.tools.catalog import Catalog, signature_size
from wayline.nodes.tools.finder import finder, finder_name
from wayline.nodes.tools.shown import for_new_subject, shown_so_far, with_note
from wayline.state.errors import PlanError
from wayline.state.plan import Plan
from wayline.state.programs.names import dotted, walk
from wayline.state.programs.text import read_program
from wayline.state.schema import AgentState
from wayline.state.trace import Repair
from wayline.state.values import as_text, clip

MOST_SEARCHES = 3
"""For one plan."""


class _FoundMore(Exception):
    """The reply was a search and no plan, so the planner is asked again."""


class Offer:
    """The tools for one plan. A plan is checked against all tools, whichever its writer was shown."""

    def __init__(self, setup: Setup, catalog: Catalog, state: AgentState) -> None:
        self._setup, self._catalog, self._last_message = setup, catalog, state["messages"][-1]
        self._before = shown_so_far(catalog, state["messages"], setup.instructions, signature_size)
        self._shown = dict.fromkeys(self._before.shown)
        self._searches = 0
        if plan := state.get("plan"):
            self._show(self._named_in(plan.to_data()))
        self._show(for_new_subject(catalog, state.get("setback", ""), self._shown))

    async def plan(self, scope: Scope, asked: PlanRequest) -> Accepted:
        def accept(data: dict[str, Any]) -> Accepted:
            if queries := _queries(data, finder_name(self._catalog.tools)):
                self._search(queries)
            return self._checked(asked.accept, data)

        while True:
            try:
                return await dialect_for(self._narrowed(), "planner").plan(scope, replace(asked, accept=accept))
            except _FoundMore as found:
                scope.log(Repair(text=str(found)))

    def noted(self) -> list[AnyMessage]:
        """The update to `messages` by which later plans are shown what this one was."""
        added = list(self._shown)[len(self._before.shown) :]
        return [with_note(self._last_message, added)] if added else []

    def _narrowed(self) -> Setup:
        setup, others = self._setup, self._before.others
        if "tool" not in setup.strategy.steps:  # its workers do the searching
            instructions = paragraphs(setup.instructions, f"{setup.prompts.other_tools} {others}")
            return replace(setup, tools=setup.tools.only(self._shown), instructions=instructions)
        search = finder(self._catalog, f"{setup.prompts.planner_search_tools} {others}")
        return replace(setup, tools=setup.tools.plus({search.name: search}).only([search.name, *self._shown]))

    def _search(self, queries: list[str]) -> NoReturn:
        self._searches += 1
        found = (name for query in queries for name in self._catalog.search(query))
        if self._searches <= MOST_SEARCHES and (new := self._show(found)):
            raise _FoundMore(f"The planner searched for {clip('; '.join(queries), 200)}, and got {', '.join(new)}.")
        others = ", ".join(name for name in self._catalog.tools if name not in self._shown)
        raise PlanError(f"Searching gives no more. You can call the tools above, and these: {others or 'no others'}.")

    def _checked(self, accept: Callable[[dict[str, Any]], Accepted], data: dict[str, Any]) -> Accepted:
        try:
            return accept(data)
        except PlanError as error:
            guessed = [self._catalog.tools[name].signature for name in self._show(self._named_in(data))]
            raise PlanError("\n".join([str(error), *guessed, ""]) if guessed else str(error)) from None

    def _named_in(self, data: dict[str, Any]) -> tuple[str, ...]:
        return self._catalog.named_in(as_text(data.get("program") or data))

    def _show(self, names: Iterable[str]) -> list[str]:
        """Returns those that are new."""
        new = [name for name in dict.fromkeys(names) if name not in self._shown]
        self._shown |= dict.fromkeys(new)
        return new


def _queries(data: dict[str, Any], finder: str) -> list[str]:
    """What a plan searches for, in any of its calls."""
    if "program" in data:
        calls = [node for node in walk(read_program(as_text(data["program"])).body) if isinstance(node, ast.Call)]
        return [_texts_in(call) for call in calls if dotted(call.func) == finder]
    steps = [step for step in Plan.from_data(data).steps if step.tool == finder]
    return [" ".join(map(as_text, step.args.values())) for step in steps]


def _texts_in(call: ast.Call) -> str:
    return " ".join(str(node.value) for node in ast.walk(call) if isinstance(node, ast.Constant))
