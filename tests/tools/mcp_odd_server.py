"""An MCP server written by hand, so that it can misbehave in the way that its argument names."""

import json
import signal
import sys
import time

WAY = sys.argv[1]
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
TOOLS = [
    {"name": "say", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "count", "inputSchema": {"type": "object"}, "outputSchema": COUNT},
]


def result_of(method, params):
    if method == "initialize":
        about = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        time.sleep(60 * (WAY == "silent"))
        cursor = {"circle": "same", "endless": f"{params.get('cursor')}+"}.get(WAY)
        return {"tools": TOOLS, **({"nextCursor": cursor} if cursor else {})}
    return params["arguments"] if method == "tools/call" else None  # a call says what its result is to be


signal.signal(signal.SIGTERM, signal.SIG_IGN)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = result_of(request["method"], request.get("params") or {})
        reply = {"error": {"code": -32601, "message": "no such method"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
