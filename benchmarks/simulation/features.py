"""Which public names the installed Wayline has, so that the simulation also runs on earlier releases."""

import functools
import inspect
from typing import Any

from langgraph.graph import END, START
from typing_extensions import TypedDict

from wayline import Strategy, ToolPolicy, Workflow, build_agent, testing


def has(name: str) -> bool:
    """Return whether a tool policy, a strategy, a graph, a node's runtime or `wayline.testing` has this name."""
    return not name or name in _names()


class _Probe(TypedDict):
    names: list[str]


@functools.cache
def _names() -> set[str]:
    def look(state: Any, runtime) -> _Probe:
        return {"names": [f"runtime.{name}" for name in dir(runtime)]}

    flow = Workflow(_Probe).add_node("look", look).add_edge(START, "look").add_edge("look", END)
    of_runtime = flow.compile().invoke({"names": []})["names"]
    of_graph = dir(build_agent(testing.ScriptedModel()))
    settings = [name for each in (ToolPolicy, Strategy) for name in inspect.signature(each).parameters]
    return {*settings, *dir(testing), *of_graph, *of_runtime}
