"""The node that `Workflow.add_agent` adds."""

import dataclasses
import re
import string
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END
from langgraph.types import Command

from wayline.nodes.runtime import guards
from wayline.nodes.runtime.edges import Builder
from wayline.nodes.runtime.effects import either, run_async, run_blocking
from wayline.state.errors import AgentStopped, AuthorError
from wayline.state.values import choices


@dataclasses.dataclass
class AgentNode(Runnable[Any, Any]):
    """Gives the agent only its task, and writes back only its answer, so that parallel agents cannot collide."""

    agent: Runnable[Any, Any]
    task: str | Callable[[Any], str]
    into: str
    on_stop: str | None
    typed: bool
    """Whether the agent has an `output` type."""
    name: str | None

    def problems(self, flow: Builder) -> list[str]:
        keys = list(flow.schemas[flow.state_schema])
        used = [("task", key) for key in _template_keys(self.task)] if isinstance(self.task, str) else []
        found = [
            f"The {part} of {self.name!r} uses {key!r}, which is not a key of the state. {choices(key, keys)}"
            for part, key in [*used, ("into", self.into)]
            if key not in keys
        ]
        if self.on_stop not in (None, END, *flow.nodes):
            found.append(f"The on_stop of {self.name!r} is not a node. {choices(str(self.on_stop), flow.nodes)}")
        return found

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_blocking(self._run(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await run_async(self._run(input, config))

    async def _run(self, state: Any, config: RunnableConfig | None) -> Any:
        result: Any = await either(self.agent.invoke, self.agent.ainvoke, {"task": self._task(state)}, config)
        done, typed = result["stop_reason"] == "done", self.typed
        if not done and self.on_stop is None:
            said = f"{self.name!r} stopped with {result['stop_reason']!r}. {result['stop_detail']}"
            raise AgentStopped(f"{said} To handle this, give add_agent an on_stop node.", result)
        update = guards.AgentUpdate({self.into: result["output" if typed else "answer"]} if done or not typed else {})
        update.trace = result["trace"]
        return update if done else Command(update=update, goto=str(self.on_stop))

    def _task(self, state: Any) -> str:
        if not isinstance(self.task, str):
            return self.task(state)
        try:
            return self.task.format_map(state if isinstance(state, Mapping) else vars(state))
        except (LookupError, AttributeError) as error:
            raise AuthorError(f"The task of {self.name!r} needs {error}, which no node before it has set.") from None


def _template_keys(template: str) -> list[str]:
    try:
        return [re.split(r"[.\[]", key)[0] for _, key, _, _ in string.Formatter().parse(template) if key is not None]
    except ValueError as error:
        raise AuthorError(
            f"The task {template!r} is not a template: {error}. Write {{{{ and }}}} for braces."
        ) from None
