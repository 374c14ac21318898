"""The connection to one MCP server. It lives on the background loop, so `invoke` and any caller's loop share it."""

import asyncio
import re
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool

from wayline.engine.run.sync_async import in_background
from wayline.engine.tools.functions import FunctionTool
from wayline.engine.tools.policy import ToolPolicy
from wayline.state.errors import WaylineError
from wayline.tools.mcp_results import result_schema, value_of

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult, Tool

_SECONDS_TO_CLOSE = 5.0


class Session:
    def __init__(self, name: str, settings: dict[str, Any], timeout: float) -> None:
        self.name, self._settings, self._timeout = name, settings, timeout
        self._holders: set[asyncio.Task[None]] = set()
        self._ready: asyncio.Future[Client] | None = None
        self._ending = asyncio.Event()
        self._is_closed = False

    async def list_tools(self) -> "list[Tool]":
        try:
            async with asyncio.timeout(self._timeout):
                return await self._every_page(await self._client())
        except WaylineError:
            raise
        except Exception as error:
            step = "list its tools" if self._ready and self._ready.done() else "start"
            raise self._failure(step, error) from None

    def as_tool(self, tool: "Tool", name: str) -> BaseTool:
        async def call(**args: Any) -> Any:
            return value_of(await asyncio.wrap_future(in_background(self._call(tool.name, args))))

        made = FunctionTool(
            name=name,
            description=tool.description or tool.title or tool.name,
            args_schema=tool.input_schema,
            coroutine=call,
            result_schema=result_schema(tool.output_schema),
        )
        if not (tool.annotations and tool.annotations.read_only_hint):
            return ToolPolicy(read_only=False)(made)
        # A read runs early and stays out of the ledger, so the server's word alone is not enough.
        return ToolPolicy(read_only=True)(made) if self._settings["trusted"] else made

    async def close(self) -> None:
        self._is_closed = True
        self._ending.set()
        if self._holders and self._ready and self._ready.done():
            await asyncio.wait(self._holders, timeout=_SECONDS_TO_CLOSE)
        for holder in self._holders:
            holder.cancel()
        if self._holders:
            await asyncio.wait(self._holders, timeout=_SECONDS_TO_CLOSE)

    async def _every_page(self, client: "Client") -> "list[Tool]":
        tools: dict[str, Tool] = {}
        cursor, seen = None, set[str]()
        while True:
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                return list(tools.values())
            if cursor in seen:
                raise ValueError("its pages go round in a circle")
            seen.add(cursor)

    async def _call(self, name: str, args: dict[str, Any], *, may_reconnect: bool = True) -> "CallToolResult":
        import httpx2
        from mcp import MCPError
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
        from mcp.types import CONNECTION_CLOSED

        client, ending = await self._client(), self._ending
        try:
            return await client.call_tool(name, args)
        except SessionNotFoundError:  # the server has not run the call
            ending.set()
            if not may_reconnect:
                raise
            return await self._call(name, args, may_reconnect=False)
        except ConnectionClosedError as error:
            ending.set()
            was_never_sent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            kind = ConnectionError if was_never_sent else ConnectionAbortedError  # then its outcome is unknown
            raise kind(f"the MCP server {self.name!r} went away: {_cause(error)}") from None
        except MCPError as error:
            if error.code == CONNECTION_CLOSED:  # as some servers say that they do not know the session
                ending.set()
            raise

    async def _client(self) -> "Client":
        if self._is_closed:
            raise WaylineError(f"the session with the MCP server {self.name!r} was closed")
        if self._ready is None or self._ending.is_set():
            self._ready, self._ending = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holders.add(holder := asyncio.create_task(self._hold(self._ready, self._ending)))
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._ready)

    async def _hold(self, ready: "asyncio.Future[Client]", ending: asyncio.Event) -> None:
        """Keep the connection open until `ending`. The SDK's contexts must be left by the task that entered them."""
        from mcp import Client

        try:
            async with asyncio.timeout(self._timeout) as starting, AsyncExitStack() as stack:
                # A call that worked must not count as failed because its result strays from the schema.
                client = Client(await self._transport(stack), validate_tool_results=False)
                ready.set_result(await stack.enter_async_context(client))
                starting.reschedule(None)
                await ending.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(self._failure("start", error))
                ready.exception()  # nobody may be waiting any more
        finally:
            ending.set()
            ready.cancel()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        if settings.get("command"):
            return StdioServerParameters(
                **{key: settings[key] for key in ("command", "args", "env", "cwd") if settings.get(key)}
            )
        http = httpx2.AsyncClient(headers=settings.get("headers"), timeout=httpx2.Timeout(30, read=None))
        await stack.enter_async_context(http)
        return streamable_http_client(settings["url"], http_client=http, keep_open_on_network_error=True)

    def _failure(self, step: str, error: Exception) -> WaylineError:
        problem = f"The MCP server {self.name!r} did not {step}"
        if isinstance(error, TimeoutError):
            return WaylineError(f"{problem} within {self._timeout:g} seconds. Check it, or raise timeout=.")
        return WaylineError(f"{problem}: {_cause(error)}. Check its command or url.")


def _cause(error: BaseException) -> str:
    """Without any address, since one may hold a key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return re.sub(r"https?://\S+", "its url", str(error).partition("\n")[0]) or type(error).__name__
