"""Which tools a plan may call, and whether they are still those that it was made with."""

from collections.abc import Iterable
from typing import Any

from wayline.nodes.planning.programs.checks import names_of
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.plan import Plan
from wayline.state.programs.text import read_program


def tools_in(plan: Plan, tools: Toolbox) -> list[str]:
    """Each once, also from branches that a run does not take."""
    named = [name for step in plan.steps if (name := step.tool or step.agent)]
    if plan.program is not None:
        program = read_program(plan.program)
        named += [tool.name for tool in names_of(program, tools).tools_in(program.body)]
    return list(dict.fromkeys(named))


def may_write(plan: Plan, tools: Toolbox) -> bool:
    """A goal for an agent may lead to a call of any tool."""
    has_goal = any(step.goal and not step.agent for step in plan.steps)
    if plan.program is not None:
        program = read_program(plan.program)
        has_goal = "react" in names_of(program, tools).verbs_in(program.body)
    return any(not tools[name].policy.read_only for name in (tools if has_goal else tools_in(plan, tools)))


def changed_tools(plan: Plan, tools: Toolbox) -> list[str]:
    return [name for name, version in plan.tools.items() if name not in tools or tools[name].version != version]


def described(names: Iterable[str], tools: Toolbox) -> dict[str, dict[str, Any]]:
    """Each tool's version, parameters and whether it only reads, as the trace's `Finished.tools` holds them."""
    return {
        name: {"version": tool.version, "parameters": list(tool.parameters), "read_only": tool.policy.read_only}
        for name, tool in tools.only(names).items()
    }
