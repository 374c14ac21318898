"""Enter a write in the ledger: durably before it starts, and again with how it ended."""

import time
import uuid
from dataclasses import replace

from langgraph.errors import GraphBubbleUp

from wayline.nodes.runtime.ledger import Line
from wayline.nodes.runtime.scope import Scope
from wayline.nodes.runtime.stored_writes import RESULT_SHOWN, intent_key
from wayline.nodes.tools.request import CallTool, ToolCall
from wayline.state.calls import ToolResult
from wayline.state.values import as_text, clip
from wayline.state.writes import Write, WriteStatus


async def enter_in_ledger(inner: CallTool, scope: Scope, call: ToolCall) -> ToolResult:
    run, key = scope.run, intent_key(scope.config["configurable"].get("thread_id"), scope.key)
    if not call.may_write:
        return await inner(scope, replace(call, key=key))
    unknown = Write(
        number=0, tool=call.name, args=call.args, status="unknown", key=key, path=run.path, asked=call.asked
    )
    write, was_in_doubt = run.ledger.begin(scope.key, unknown, run.repairing)
    entry = f"began:{uuid.uuid4().hex}"
    await run.journal.write(entry, {"branch": scope.key, "owner": run.owner, "began": write})
    try:
        result = await inner(scope, replace(call, key=write.key))
    except GraphBubbleUp:
        run.ledger.withdraw(scope.key)
        await run.journal.write(f"paused:{entry}", {})
        raise
    status: WriteStatus = "unknown" if result.may_have_acted or was_in_doubt else "failed"
    write = replace(
        write,
        status="done" if result.status == "done" else status,
        result=clip(as_text(result.value), RESULT_SHOWN),
        seconds=time.time() - write.at,
    )
    run.ledger.put(scope.key, Line(write, True, result.value, has_value=True))
    return replace(result, write=write)
