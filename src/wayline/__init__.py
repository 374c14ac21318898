"""Agents as LangGraph state graphs: fix what is certain, and let the model decide only what is not."""

import importlib
from typing import TYPE_CHECKING, Any

from wayline.state.display import Displayed

if TYPE_CHECKING:
    from wayline.building import build_agent as build_agent
    from wayline.comparing import compare as compare
    from wayline.engine.programs.verbs import ask_user as ask_user
    from wayline.engine.programs.verbs import llm as llm
    from wayline.engine.programs.verbs import parallel as parallel
    from wayline.engine.programs.verbs import react as react
    from wayline.engine.programs.verbs import replan as replan
    from wayline.engine.programs.verbs import sleep as sleep
    from wayline.engine.programs.verbs import wait_for as wait_for
    from wayline.engine.tools.policy import ToolPolicy as ToolPolicy
    from wayline.freezing import freeze as freeze
    from wayline.graphs.team import build_team as build_team
    from wayline.graphs.typed import Agent as Agent
    from wayline.graphs.typed import CompiledWorkflow as CompiledWorkflow
    from wayline.graphs.typed import ExtendedAgent as ExtendedAgent
    from wayline.graphs.typed import Result as Result
    from wayline.graphs.workflow import Workflow as Workflow
    from wayline.learned import LearnedPlans as LearnedPlans
    from wayline.models import chat_model as chat_model
    from wayline.nodes.node_runtime import NodeRuntime as NodeRuntime
    from wayline.nodes.own import node as node
    from wayline.state.budget import Budget as Budget
    from wayline.state.decisions import Decision as Decision
    from wayline.state.decisions import PlanApproval as PlanApproval
    from wayline.state.decisions import ToolApproval as ToolApproval
    from wayline.state.decisions import resume as resume
    from wayline.state.errors import WaylineError as WaylineError
    from wayline.state.plan import Plan as Plan
    from wayline.state.plan import Step as Step
    from wayline.state.strategy import Strategy as Strategy
    from wayline.state.waits import Waiting as Waiting
    from wayline.view import draw as draw

# Imported on first use, so that `wayline --help` does not load LangChain.
_HOMES = {
    "Agent": "graphs.typed",
    "Budget": "state.budget",
    "CompiledWorkflow": "graphs.typed",
    "Decision": "state.decisions",
    "ExtendedAgent": "graphs.typed",
    "LearnedPlans": "learned",
    "NodeRuntime": "nodes.node_runtime",
    "Plan": "state.plan",
    "PlanApproval": "state.decisions",
    "Result": "graphs.typed",
    "Step": "state.plan",
    "Strategy": "state.strategy",
    "ToolApproval": "state.decisions",
    "ToolPolicy": "engine.tools.policy",
    "Waiting": "state.waits",
    "WaylineError": "state.errors",
    "Workflow": "graphs.workflow",
    "ask_user": "engine.programs.verbs",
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
    "resume": "state.decisions",
    "sleep": "engine.programs.verbs",
    "wait_for": "engine.programs.verbs",
}


def _mimebundle(subject: Any) -> dict[str, str]:
    from wayline.view import draw

    return draw(subject)._repr_mimebundle_()


Displayed.mimebundle_of = _mimebundle

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'wayline' has no attribute {name!r}")
        return getattr(importlib.import_module(f"wayline.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
