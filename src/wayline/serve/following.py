"""Follow a run to its end for a client that may leave: as events, as its output, or as only an answer."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fastapi.sse import EventSourceResponse, format_sse_event

from wayline.serve.database import Row
from wayline.serve.sender import Sender
from wayline.serve.service import Service
from wayline.serve.shapes import text_in
from wayline.state.values import as_text
from wayline.state.waits import Wait
from wayline.view.listing import question_text

_KEEP_ALIVE_SECONDS = 5.0
Sent = dict[str, Any]
"""The arguments of `format_sse_event`. An empty one is a heartbeat."""


class EventStream(EventSourceResponse):
    """Server-sent events, with a comment now and then that keeps the connection alive."""

    def __init__(self, events: AsyncIterator[Sent], headers: Mapping[str, str] | None = None) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(self._encoded(events), headers={**(headers or {}), **unbuffered})

    async def _encoded(self, events: AsyncIterator[Sent]) -> AsyncIterator[bytes]:
        last_sent = time.monotonic()
        # A client that leaves cancels this at any await. Shielded, the query under way ends in good order.
        while (event := await asyncio.shield(anext(events, None))) is not None:
            if event or time.monotonic() - last_sent > _KEEP_ALIVE_SECONDS:
                last_sent = time.monotonic()
                yield format_sse_event(**(event or {"comment": "alive"}))


async def wait_for_output(sender: Sender, service: Service, run: Row) -> Any:
    """Return the run's output, or None if the client leaves first."""
    ended = asyncio.create_task(service.join(run))
    try:
        await asyncio.wait([ended, sender.watch()], return_when=asyncio.FIRST_COMPLETED)
        return ended.result() if ended.done() else None
    finally:
        ended.cancel()


BOOKKEEPING = ("usage", "trace", "ledger")


@dataclass(frozen=True)
class Ending:
    reason: str
    """A stop reason, or `paused`, `cancelled` or `error`."""
    text: str
    """The answer if the reason is `done`, and otherwise why there is none."""
    output: dict[str, Any] = field(default_factory=dict)


async def ending_of(service: Service, run: Row) -> Ending:
    """Wait for the run's end, and return how it ended."""
    output = await service.join(run)
    run = await service.store.run(run["thread"], run["id"])
    output = output if isinstance(output, dict) else {"answer": output}
    if "__error__" in output:
        return Ending("error", output["__error__"]["message"])
    if "__interrupt__" in output:
        asked = "; ".join(question_text(each["value"]) for each in output["__interrupt__"])  # no ids: a person decides
        if all((wait := Wait.of(each)) and not wait.needs_person for each in output["__interrupt__"]):
            return Ending("paused", f"The agent is waiting, and will go on by itself. {asked}")
        return Ending("paused", f"The agent waits for a person's decision. {asked}")
    if run["status"] != "success":
        return Ending("cancelled", "The run was stopped before it had an answer.")
    if output.get("stop_reason") not in (None, "done"):
        said = f"The agent stopped short. {output.get('stop_detail', '')}".strip()
        return Ending(str(output["stop_reason"]), said, output)
    return Ending("done", _answer_in(output), output)


def _answer_in(output: dict[str, Any]) -> str:
    if "stop_reason" in output and output.get("output") is not None:
        return as_text(output["output"])
    if "answer" in output:
        return as_text(output["answer"])
    messages = output.get("messages")
    if messages and isinstance(last := messages[-1], dict) and last.get("type") == "ai":
        return text_in(last["content"])
    return as_text({key: value for key, value in output.items() if key not in BOOKKEEPING})
