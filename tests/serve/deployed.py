"""A served workflow whose nodes depend on the deploy."""

import os
from typing import TypedDict

from langgraph.graph import END, START
from langgraph.types import interrupt

from wayline import Workflow


class Order(TypedDict, total=False):
    task: str
    last: str


def _node(name):
    def node(state):
        if name == "wait":
            interrupt("Go on?")
        return {"last": name}

    return name, node


_names = os.environ["NODES"].split()
flow = Workflow(Order).add_sequence(list(map(_node, _names))).add_edge(START, _names[0]).add_edge(_names[-1], END)
flow = flow.compile()
