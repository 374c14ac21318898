"""Agents as LangGraph state graphs: fix what is certain, and let the model decide only what is not."""

import importlib
from typing import TYPE_CHECKING, Any

from wayline.state.display import Displayed

if TYPE_CHECKING:
    from wayline.building import build_agent
    from wayline.comparing import compare
    from wayline.engine.programs.verbs import llm, parallel, react, replan
    from wayline.engine.tools.tool import ToolPolicy
    from wayline.freezing import freeze
    from wayline.graphs.team import build_team
    from wayline.graphs.workflow import Workflow
    from wayline.learned import LearnedPlans
    from wayline.models import chat_model
    from wayline.nodes.own import NodeRuntime, node
    from wayline.state.budget import Budget
    from wayline.state.errors import WaylineError
    from wayline.state.plan import Plan, Step
    from wayline.state.strategy import Strategy
    from wayline.view import draw

__all__ = [
    "Budget",
    "LearnedPlans",
    "NodeRuntime",
    "Plan",
    "Step",
    "Strategy",
    "ToolPolicy",
    "WaylineError",
    "Workflow",
    "build_agent",
    "build_team",
    "chat_model",
    "compare",
    "draw",
    "freeze",
    "llm",
    "node",
    "parallel",
    "react",
    "replan",
]

# Imported on first use, so that `wayline --help` does not load LangChain.
_HOMES = {
    "Budget": "state.budget",
    "LearnedPlans": "learned",
    "NodeRuntime": "nodes.own",
    "Plan": "state.plan",
    "Step": "state.plan",
    "Strategy": "state.strategy",
    "ToolPolicy": "engine.tools.tool",
    "WaylineError": "state.errors",
    "Workflow": "graphs.workflow",
    "build_agent": "building",
    "build_team": "graphs.team",
    "chat_model": "models",
    "compare": "comparing",
    "draw": "view",
    "freeze": "freezing",
    "llm": "engine.programs.verbs",
    "node": "nodes.own",
    "parallel": "engine.programs.verbs",
    "react": "engine.programs.verbs",
    "replan": "engine.programs.verbs",
}


def _mimebundle(subject: Any) -> dict[str, str]:
    from wayline.view import draw

    return draw(subject)._repr_mimebundle_()


Displayed.mimebundle_of = _mimebundle

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'wayline' has no attribute {name!r}")
        return getattr(importlib.import_module(f"wayline.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
