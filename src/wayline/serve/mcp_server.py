"""Offer each graph as an MCP tool. A tool can start a task and look at it, and has no way to decide an approval."""

import json
from typing import Any

from fastapi import FastAPI, HTTPException
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import TypeAdapter, ValidationError
from starlette.routing import Route

from wayline.serve.following import BOOKKEEPING, Ending, ending_of
from wayline.serve.graphs import Served, agent_setup, input_schema
from wayline.serve.intake import submit
from wayline.serve.requests import Id, NewRun
from wayline.serve.service import Service
from wayline.serve.settings import Caller

_AGENT_KEYS = ("answer", "output", "stop_reason", "stop_detail", "holder")
_THREAD = {
    "type": "string",
    "description": "To go on with an earlier call's thread. Give it alone to get the latest result.",
}


def add_mcp(app: FastAPI, service: Service) -> None:
    async def list_tools(
        context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_as_tool(name, graph) for name, graph in service.graphs.items()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller = context.request.state.caller
        try:
            return await _call(service, caller, params.name, dict(params.arguments or {}))
        except (HTTPException, ValidationError) as error:
            return types.CallToolResult(
                content=[types.TextContent(text=str(getattr(error, "detail", error)))], is_error=True
            )

    server = Server("wayline", on_list_tools=list_tools, on_call_tool=call_tool)
    ours = TransportSecuritySettings(enable_dns_rebinding_protection=False)  # the guard has checked Host and Origin
    routes = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=ours).routes
    app.router.routes += [route for route in routes if isinstance(route, Route)]
    service.companions.append(server.session_manager.run)


def _as_tool(name: str, graph: Served) -> types.Tool:
    schema = {"type": "object", **input_schema(graph), "required": []}
    properties = {"task": {"type": "string"}} if agent_setup(graph) else schema.get("properties", {})
    return types.Tool(
        name=name,
        description=getattr(graph, "description", None) or f"Runs the graph {name}.",
        input_schema={**schema, "properties": {**properties, "thread_id": _THREAD}},
    )


async def _call(service: Service, caller: Caller, name: str, input: dict[str, Any]) -> types.CallToolResult:
    id: str | None = TypeAdapter(Id | None).validate_python(input.pop("thread_id", None))
    if id and not input:
        thread = await service.store.thread(caller.owner, id)
        run = await service.store.newest_run(thread["key"])
    else:
        asked = NewRun(assistant_id=name, input=input, on_completion="keep")
        thread, run = await submit(service, caller, id, asked, modes=[])
    ending = await ending_of(service, run) if run else Ending("done", "")
    if "stop_reason" in ending.output:
        shown = {key: ending.output[key] for key in _AGENT_KEYS if ending.output.get(key) is not None}
    elif ending.reason == "done":
        shown = {key: value for key, value in ending.output.items() if key not in BOOKKEEPING}
    else:
        shown = {"stop_reason": ending.reason, "answer": ending.text}
    shown["thread_id"] = thread["id"]
    return types.CallToolResult(
        content=[types.TextContent(text=json.dumps(shown, ensure_ascii=False))],
        structured_content=shown,
        is_error=ending.reason not in ("done", "paused"),
    )
