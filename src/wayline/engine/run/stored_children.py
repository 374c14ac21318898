"""Find an agent's run from before a resume, when a retried node starts the plain graph around it afresh.

`restarts.py` knows the children that this invocation has come to. A resumed graph does not come to its finished nodes,
nor to those that it first reached in a retry. So each such child's namespace is stored, under a name for its place.
"""

from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

from wayline.engine.run import internals, restarts
from wayline.engine.run.journal import listed
from wayline.engine.run.savers import in_namespace
from wayline.engine.run.scope import Run
from wayline.engine.run.sync_async import either
from wayline.state.values import digest, plain

CHILDREN = "wayline:children:"
"""How the namespaces of the stored places begin."""


@dataclass(frozen=True)
class _Row:
    namespace: str
    asked: str
    """A digest of the child's input."""
    began_in_retry: bool


async def settle(
    given: RunnableConfig,
    config: RunnableConfig,
    child: restarts.Child,
    saver: BaseCheckpointSaver[Any],
    run: Run | None,
) -> RunnableConfig:
    """Return the config in which a child goes on that was invoked with `given`, seems new, and has claimed `config`."""
    tasks = internals.retried_tasks(given)
    if not tasks or (retried := tasks[-1][0]["checkpoint_ns"]) == internals.task_namespace(given):
        return config
    name = digest(retried, plain(child.place), given["metadata"]["langgraph_step"])
    where = in_namespace(config, CHILDREN + name)
    own = _Row(internals.namespace(config), digest(plain(child.asked)), any(number > 1 for _, number in tasks))
    rows = [_Row(**dict[str, Any](each.metadata)["child"]) for each in reversed(await listed(saver, where))]
    if any(row.namespace == own.namespace for row in rows):
        return config
    taken = restarts.namespaces_taken(given) if rows else set()
    free = [row for row in rows if row.namespace not in taken and (row.began_in_retry or own.began_in_retry)]
    if same := next((row for row in free if row.asked == own.asked), None):
        return internals.resuming_in(config, same.namespace)
    for row in free:
        if await restarts.must_go_on_in(row.namespace, config, saver, run):
            raise restarts.other_input(child.place)
    metadata: Any = {"source": "update", "step": -1, "parents": {}, "child": asdict(own)}
    await either(saver.put, saver.aput, where, empty_checkpoint(), metadata, {})
    return config
