"""What the trace keeps of a workflow's node: what it was given, and what it changed."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue

from wayline.nodes.runtime import internals
from wayline.nodes.runtime.edges import Builder
from wayline.nodes.runtime.live_state import fields_of
from wayline.nodes.runtime.run import Run
from wayline.state.previews import preview
from wayline.state.trace import Visit

ACCOUNTS = ("usage", "trace", "ledger")
"""The keys that Wayline adds to a workflow's state."""
INPUT_ROOM, _CHANGES_ROOM = 3_000, 20_000
"""In characters. A state that grows would otherwise be stored again at each visit."""


def describe_visit(visit: Visit, run: Run, config: RunnableConfig, flow: Builder, updates: list[object]) -> None:
    read, _ = internals.channel_access(config)
    number, sent = internals.sent_to_task(config)
    if not number and not read("trace"):
        visit.graph = run.outline
    if not run.keeps_details:
        return
    given = (
        read(list(flow.schemas[flow.nodes[visit.node].input_schema].keys() & flow.channels)) if number is None else sent
    )
    visit.input = _kept(flow, fields_of(given) or {"input": given} if number is not None else given, INPUT_ROOM)
    changes = {key: value for update in updates for key, value in fields_of(update).items() if key in flow.channels}
    visit.changes = _kept(flow, changes, _CHANGES_ROOM)


def _kept(flow: Builder, values: Any, room: int) -> dict[str, Any]:
    """What the author keeps out of checkpoints is kept out of the trace."""
    order = {key: place for place, key in enumerate(flow.channels)}
    keys = sorted(
        (key for key in values if not isinstance(flow.channels.get(key), UntrackedValue)),
        key=lambda key: order.get(key, 0),
    )
    return dict(preview({key: values[key] for key in keys}, room))
