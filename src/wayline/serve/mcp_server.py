"""Offer each graph as an MCP tool. A tool can start a task and look at it, and has no way to decide an approval."""

import json
import uuid
from typing import Any

from fastapi import FastAPI, HTTPException
from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wayline.serve.following import BOOKKEEPING, Ending, ending_of, wait_for_output
from wayline.serve.graphs import Served, agent_setup, input_schema
from wayline.serve.intake import submit
from wayline.serve.requests import Id, NewRun
from wayline.serve.sender import Sender
from wayline.serve.service import Service
from wayline.serve.settings import Caller
from wayline.state.values import digest

_AGENT_KEYS = ("answer", "output", "stop_reason", "stop_detail", "holder")
_SESSION = "mcp-session-id"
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
        caller, sender = context.request.state.caller, context.request.state.sender
        sender.content = ["mcp", params.name, params.arguments]  # a call that is sent again has a new id
        if session := context.request.headers.get(_SESSION):
            sender.id = _call_id(caller, session, context.request_id)
        try:
            return await _call(service, caller, sender, params.name, dict(params.arguments or {}))
        except (HTTPException, ValidationError) as error:
            return types.CallToolResult(
                content=[types.TextContent(text=str(getattr(error, "detail", error)))], is_error=True
            )

    server = Server("wayline", on_list_tools=list_tools, on_call_tool=call_tool)
    ours = TransportSecuritySettings(enable_dns_rebinding_protection=False)  # the guard has checked Host and Origin
    routes = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=ours).routes
    app.router.routes += [Route(each.path, _Cancels(each.app, service)) for each in routes if isinstance(each, Route)]
    service.companions.append(server.session_manager.run)


class _Cancels:
    """Lets clients of the revisions before 2026 cancel a call, which they do with a notification of its request id.

    That may reach another process, and ids repeat among clients. So each client is given a session id, of which
    nothing is stored.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_session(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[_SESSION] = uuid.uuid4().hex
            await send(message)

        state, session = scope["state"], Headers(scope=scope).get(_SESSION)
        match state["sender"].body:
            case {"method": "initialize"}:
                return await self._app(scope, receive, with_session)
            case {"method": "notifications/cancelled", "params": {"requestId": id}} if session:
                await self._service.retries.leave(_call_id(state["caller"], session, id), "stop")
        await self._app(scope, receive, send)


def _call_id(caller: Caller, session: str, request_id: object) -> str:
    return digest(caller.owner, session, request_id)


def _as_tool(name: str, graph: Served) -> types.Tool:
    schema = {"type": "object", **input_schema(graph), "required": []}
    properties = {"task": {"type": "string"}} if agent_setup(graph) else schema.get("properties", {})
    return types.Tool(
        name=name,
        description=getattr(graph, "description", None) or f"Runs the graph {name}.",
        input_schema={**schema, "properties": {**properties, "thread_id": _THREAD}},
    )


async def _call(
    service: Service, caller: Caller, sender: Sender, name: str, input: dict[str, Any]
) -> types.CallToolResult:
    id: str | None = TypeAdapter(Id | None).validate_python(input.pop("thread_id", None))
    if id and not input:
        thread = await service.store.thread(caller.owner, id)
        run = await service.store.newest_run(thread["key"])
    else:
        asked = NewRun(assistant_id=name, input=input, on_completion="keep")
        thread, run = await submit(service, caller, id, asked, modes=[], sender=sender, on_leave="stop", no_waits=True)
    if run and await wait_for_output(sender, service, run) is None:
        return types.CallToolResult(content=[], is_error=True)  # nobody reads it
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
