"""The workflow that the benchmark of sleeping threads runs: it sleeps until a time, and notes how late it woke."""

import os
import time
from datetime import UTC, datetime
from typing import TypedDict

from langgraph.graph import END, START

from wayline import NodeRuntime, Workflow


class Nap(TypedDict):
    until: float


async def nap(state: Nap, runtime: NodeRuntime) -> None:
    await runtime.asleep(datetime.fromtimestamp(state["until"], UTC))
    with open(os.path.join(os.environ["SERVED_FOLDER"], "late"), "a") as log:
        log.write(f"{time.time() - state['until']}\n")


sleeper = Workflow(Nap).add_node(nap).add_edge(START, "nap").add_edge("nap", END).compile()
