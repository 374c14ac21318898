"""Which tools a ReAct turn has."""

from wayline.nodes.model.thinking import binds_thinking
from wayline.nodes.setup import Setup
from wayline.nodes.tools.catalog import declaration_size, signature_size
from wayline.nodes.tools.finder import finder
from wayline.nodes.tools.results import READER, with_reader
from wayline.nodes.tools.shown import shown_so_far
from wayline.nodes.tools.toolbox import Toolbox
from wayline.nodes.turns import WITHHELD
from wayline.state.schema import AgentState


def all_tools(setup: Setup, state: AgentState) -> Toolbox:
    """With the reader. A tool that is added later would cost a model that binds its thinking all of it."""
    return with_reader(setup.tools, state["messages"], from_the_start=binds_thinking(setup.model_for("executor")))


def tools_for_turn(setup: Setup, state: AgentState) -> Toolbox:
    return tools_to_send(setup, state, all_tools(setup, state), setup.instructions)


def tools_to_send(setup: Setup, state: AgentState, allowed: Toolbox, instructions: str | None) -> Toolbox:
    """Of many, that is a tool to search with, those that were found, and any that are not the agent's own."""
    if setup.catalog is None or (catalog := setup.catalog.among(allowed)).is_small:
        return allowed
    size = signature_size if setup.protocol == "text" else declaration_size
    found = shown_so_far(catalog, state["messages"], instructions, size)
    search = finder(catalog, f"{setup.prompts.search_tools} {found.others}".strip())
    from_the_start = [READER] if binds_thinking(setup.model_for("executor")) else []
    added = [name for name in allowed if name not in catalog.tools and name != READER]
    return allowed.plus({search.name: search}).only([search.name, *from_the_start, *added, *found.shown])


def tools_to_run(setup: Setup, state: AgentState) -> Toolbox:
    """A tool that was not sent runs all the same. A search does not find what middleware withheld from the turn."""
    tools, pending = all_tools(setup, state), state.get("pending")
    if setup.catalog is None:
        return tools
    withheld = pending.response_metadata.get(WITHHELD, ()) if pending else ()
    search = finder(setup.catalog.among(setup.tools.keys() - set(withheld)))
    return tools.plus({search.name: search})
