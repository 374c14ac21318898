"""Which tools a ReAct turn has."""

from wayline.nodes.model.thinking import binds_thinking
from wayline.nodes.setup import Setup
from wayline.nodes.tools.results import with_reader
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.schema import AgentState


def tools_for_turn(setup: Setup, state: AgentState) -> Toolbox:
    """Those that the model is sent."""
    return tools_to_run(setup, state)


def tools_to_run(setup: Setup, state: AgentState) -> Toolbox:
    """A tool that is added later would cost a model that binds its thinking all of it."""
    return with_reader(setup.tools, state["messages"], from_the_start=binds_thinking(setup.model_for("executor")))
