"""Saved plans as functions that a planner's programs can call. A call brings the plan's text into the program."""

from collections.abc import Iterable
from typing import Any

from wayline.nodes.dialects.program_plans import verbs_of
from wayline.nodes.planning.programs.checks import names_of
from wayline.nodes.planning.tool_use import tools_in
from wayline.nodes.setup import Setup
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.library import as_function, shortlist, summary
from wayline.state.plan import Plan
from wayline.state.programs.names import VERBS, bound_names, loaded_names, python_name
from wayline.state.programs.text import read_program
from wayline.state.programs.writing import function_name
from wayline.state.values import as_text


class SavedCalls:
    def __init__(self, setup: Setup, plans: Iterable[Plan], task: str) -> None:
        self._setup, self._task = setup, task
        self._plans = [plan for plan in plans if self._suits_the_strategy(plan)]

    def listing(self, allowed: Toolbox) -> str:
        lines = [f"- {summary(plan, self._name(plan))}" for plan in shortlist(self._among(allowed), self._task)]
        return "\n".join([self._setup.prompts.saved_plans, *lines]) if lines else ""

    def written_in(self, data: dict[str, Any], allowed: Toolbox) -> dict[str, Any]:
        """What a planner wrote, after the `def` of each saved plan that it calls."""
        if "program" not in data or not self._plans:
            return data
        program = read_program(as_text(data["program"]))
        free = loaded_names(program.body) - bound_names(program.body)
        functions = [as_function(plan, name) for plan in self._among(allowed) if (name := self._name(plan)) in free]
        return {**data, "program": "\n\n".join([*functions, program.source])}

    def _among(self, allowed: Toolbox) -> list[Plan]:
        return [plan for plan in self._plans if allowed.keys() >= set(tools_in(plan, self._setup.tools))]

    def _name(self, plan: Plan) -> str:
        name = function_name(plan.name or "plan")
        taken = {*VERBS, *(python_name(tool).partition(".")[0] for tool in self._setup.tools)}
        return f"{name}_plan" if name in taken else name

    def _suits_the_strategy(self, plan: Plan) -> bool:
        program = read_program(plan.to_python())
        return names_of(program, self._setup.tools).verbs_in(program.body) <= set(verbs_of(self._setup.strategy))
