"""The nodes that every strategy is wired from. They also work in a plain `StateGraph(AgentState)`.

Each is made from a `Setup`, as in `think(setup)`, and writes an `outcome` for edges to route on.
"""

from wayline.engine.model.setup import Setup
from wayline.engine.tools.tool import Toolbox
from wayline.nodes.answers import respond, shape, solve
from wayline.nodes.conversation import begin, finish
from wayline.nodes.planning import approve_plan, execute, plan, review
from wayline.nodes.react import act, think
from wayline.nodes.reflexion import judge, recall, reflect
from wayline.nodes.routing import choose, route
from wayline.state.schema import AgentState

__all__ = [
    "AgentState",
    "Setup",
    "Toolbox",
    "act",
    "approve_plan",
    "begin",
    "choose",
    "execute",
    "finish",
    "judge",
    "plan",
    "recall",
    "reflect",
    "respond",
    "review",
    "route",
    "shape",
    "solve",
    "think",
]
