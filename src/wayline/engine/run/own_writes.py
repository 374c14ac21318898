"""What a child graph's nodes wrote to some of its keys, as opposed to what it was given.

A child's result holds both, so the parent's reducer would count the given part twice. The parent takes the child's
writes instead. They are kept in a channel of the child, and so outlast a pause, a retry and a crash as its state does.
"""

import copy
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.channels import BinaryOperatorAggregate
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Overwrite

from wayline.engine.run import internals
from wayline.engine.run.sync_async import DualRunnable, either

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])
WRITTEN = "__wayline_written__"
"""The key, in the child's result, of the (key, value) pairs that it wrote. The first is `_BEGUN`."""
_BEGUN = (START, None)


def keeping_writes(graph: G, keys: Collection[str]) -> G:
    """Return a copy of a compiled graph whose result also lists its nodes' writes to these keys."""
    if not keys:
        return graph
    begin = internals.channel_writer(lambda input: [(WRITTEN, [_BEGUN])])
    nodes = {
        name: node.copy({"writers": [*node.writers, begin] if name == START else [_Noting(node.writers, keys)]})
        for name, node in graph.nodes.items()
    }
    channels = {**graph.channels, WRITTEN: BinaryOperatorAggregate(list, operator.add)}
    kept = graph.copy({"nodes": nodes, "channels": channels, "output_channels": [*graph.output_channels, WRITTEN]})
    for name, value in vars(graph).items():  # what was set after compiling, such as a `ToolPolicy`
        vars(kept).setdefault(name, value)
    return kept


def writes_to(key: str, result: Mapping[str, Any]) -> list[Any]:
    """Return the writes that take a key of the parent from what the child was given to what it returned.

    That is one `Overwrite` if the child overwrote the key, or began before its writes were kept.
    """
    writes = [value for name, value in result.get(WRITTEN, ()) if name == key]
    is_whole = has_all_writes(result) and not any(map(internals.is_overwrite, writes))
    return writes if is_whole else [Overwrite(result[key])]


def has_all_writes(result: Mapping[str, Any]) -> bool:
    """Whether the child's writes were kept from its start."""
    return any(name == START for name, _ in result.get(WRITTEN, ())[:1])


@dataclass(eq=False)
class _Noting(DualRunnable):
    """Runs a compiled node's writers, and notes what they write to the `keys`."""

    writers: Sequence[Runnable[Any, Any]]
    keys: Collection[str]

    async def _run(self, input: Any, config: RunnableConfig) -> Any:
        read, send = internals.channel_access(config)

        def noted(writes: Sequence[tuple[str, Any]]) -> None:
            own = [(key, copy.copy(value)) for key, value in writes if key in self.keys]  # a reducer may change it
            send([*writes, (WRITTEN, own)] if own else writes)

        config = internals.with_channel_access(config, read, noted)
        for writer in self.writers:
            input = await either(writer.invoke, writer.ainvoke, input, config)
        return input
