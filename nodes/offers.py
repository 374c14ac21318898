"""Which tools a ReAct turn has."""

from wayline.nodes.model.thinking import binds_thinking
from wayline.nodes.setup import Setup
from wayline.nodes.tools.catalog import declaration_size, signature_size
from wayline.nodes.tools.finder import finder
from wayline.nodes.tools.results import READER, with_reader
from wayline.nodes.tools.shown import shown_so_far
from wayline.nodes.tools.toolbox import Toolbox
from wayline.state.schema import AgentState


def tools_for_turn(setup: Setup, state: AgentState) -> Toolbox:
    """Those that the model is sent. Of many, that is a tool to search with, and those that were found."""
    tools = _with_reader(setup, state)
    if (catalog := setup.catalog) is None:
        return tools
    size = signature_size if setup.protocol == "text" else declaration_size
    found = shown_so_far(catalog, state["messages"], setup.instructions, size)
    search = finder(catalog, f"{setup.prompts.search_tools} {found.others}".strip())
    from_the_start = [READER] if binds_thinking(setup.model_for("executor")) else []
    return tools.plus({search.name: search}).only([search.name, *from_the_start, *found.shown])


def tools_to_run(setup: Setup, state: AgentState) -> Toolbox:
    """A tool that was not sent runs all the same."""
    tools = _with_reader(setup, state)
    if (catalog := setup.catalog) is None:
        return tools
    search = finder(catalog)
    return tools.plus({search.name: search})


def _with_reader(setup: Setup, state: AgentState) -> Toolbox:
    """A tool that is added later would cost a model that binds its thinking all of it."""
    return with_reader(setup.tools, state["messages"], from_the_start=binds_thinking(setup.model_for("executor")))
