"""How a command's flags become a graph. A thread stores its recipe, so that `resume` can build the graph again."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, cast

from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from wayline.engine.tools.toolbox import Toolbox
from wayline.graphs.agent import build_agent
from wayline.loading import load_graph, load_tools
from wayline.plan_files import plans_from
from wayline.reading import read_plan_file
from wayline.state.budget import Budget
from wayline.state.errors import AuthorError
from wayline.state.strategy import Strategy
from wayline.tools import calculator, mcp_tools


@dataclass(frozen=True)
class Recipe:
    """It holds no key: those come from the environment each time."""

    folder: str = field(default_factory=os.getcwd)
    graph: str | None = None
    strategy: str | None = None
    model: str | None = None
    tools: list[str] | None = None
    mcp: str | None = None
    plan: str | None = None
    protocol: str | None = None
    instructions: str | None = None
    approve: list[str] | None = None
    approve_plan: bool = False
    max_calls: int | None = None
    plans: list[str] | None = None
    learn: bool = False

    @classmethod
    def of(cls, flags: dict[str, Any]) -> "Recipe":
        given = {f.name: flags[f.name] for f in fields(cls) if flags.get(f.name)}
        if "graph" in given and (others := [f"--{name.replace('_', '-')}" for name in given if name != "graph"]):
            raise AuthorError(f"A named graph has its own settings, so it cannot take {', '.join(others)}.")
        return cls(**given)

    def build(self, store: Callable[[], BaseStore] | None = None) -> Pregel[Any, Any, Any, Any]:
        """`store` opens the one to learn in."""
        os.chdir(self.folder)
        if self.graph:
            return load_graph(self.graph)
        # What is quick to check comes first, since the model may take minutes to download.
        strategy = Strategy.named(self.strategy) if self.strategy else None
        tools = [tool for source in self.tools or () for tool in load_tools(source)]
        tools = [*tools, *(mcp_tools(self.mcp) if self.mcp else ())] or [calculator]
        Toolbox.of(tools)
        plan = read_plan_file(self.plan) if self.plan else None
        plans = plans_from(self.plans) if self.plans else None
        from wayline.models import chat_model

        return build_agent(
            chat_model(self.model),
            tools,
            strategy=strategy,
            plan=plan,
            plans=plans,
            learn=self.learn,
            store=store() if store and self.learn else None,
            protocol=cast("Any", self.protocol or "auto"),
            instructions=self.instructions,
            approve=self.approve or (),
            approve_plan=self.approve_plan,
            budget=Budget(model_calls=self.max_calls) if self.max_calls else None,
        )
