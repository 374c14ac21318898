"""The tools of MCP servers, over stdio and streamable HTTP."""

import asyncio
import atexit
import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

from langchain_core.tools import BaseTool, StructuredTool

from wayline import extras
from wayline.nodes.runtime.effects import in_background
from wayline.nodes.tools.policy import ToolPolicy
from wayline.reading import read_text
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.media import Block, of_type
from wayline.state.values import as_text

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import ContentBlock, Tool

_SHAPE = 'It should look like {"mcpServers": {"name": {"command": ..., "args": [...]}}}, or give a "url".'


class MCPTools(list[BaseTool]):
    """A list of tools. Their sessions stay open until `close`, the end of a `with` block, or exit."""

    def __init__(self, sessions: list["_Session"]) -> None:
        self._sessions = sessions
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        for session in self._sessions:
            in_background(session.close()).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def mcp_tools(config: str | os.PathLike[str] | Mapping[str, Any], *, timeout: float = 60.0) -> MCPTools:
    """Connect to the servers in an `mcpServers` file or dict, and return their tools.

    `${NAME}` in a value is taken from the environment. Where two servers have a tool of one name, each gets its
    server's name in front. `timeout` is the seconds that a server may take to start.
    """
    extras.require("mcp", "Using MCP servers")
    sessions = [_Session(name, settings, timeout) for name, settings in _servers(config).items()]
    tools = MCPTools(sessions)
    try:
        listings = [in_background(session.list_tools()) for session in sessions]
        offered = [
            (session, tool) for session, listing in zip(sessions, listings, strict=True) for tool in listing.result()
        ]
    except BaseException:
        tools.close()
        raise
    counts = Counter(tool.name for _, tool in offered)
    tools += [s.as_tool(tool, tool.name if counts[tool.name] == 1 else f"{s.name}_{tool.name}") for s, tool in offered]
    return tools


def _servers(config: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, Any]:
    where = "The MCP configuration" if isinstance(config, Mapping) else str(config)
    try:
        data = config if isinstance(config, Mapping) else json.loads(read_text(config))
    except json.JSONDecodeError as error:
        raise AuthorError(f"{where} is not JSON: {error}.") from None
    servers = data.get("mcpServers", data.get("servers", data)) if isinstance(data, Mapping) else None
    if not servers or not isinstance(servers, Mapping):
        raise AuthorError(f"{where} names no server. {_SHAPE}")
    for name, settings in servers.items():
        if not isinstance(settings, Mapping) or not (settings.get("command") or settings.get("url")):
            raise AuthorError(f"{where}: {name!r} has no command and no url. {_SHAPE}")
        if "sse" in (settings.get("type"), settings.get("transport")):
            raise AuthorError(
                f"{where}: {name!r} uses the old SSE transport. Use its streamable HTTP address, often /mcp."
            )
    return {name: _expanded(settings) for name, settings in servers.items() if not settings.get("disabled")}


def _expanded(value: Any) -> Any:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise AuthorError(
                f"The MCP configuration uses ${{{match[1]}}}, which is not set. Set it in the environment."
            )
        return os.environ[match[1]]

    if isinstance(value, Mapping):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return value if value is None else re.sub(r"\$\{(\w+)\}", variable, str(value))


class _Session:
    """One server. It lives on the background loop, so `invoke` and any caller's own loop share it."""

    def __init__(self, name: str, settings: dict[str, Any], timeout: float) -> None:
        self.name, self._settings, self._timeout = name, settings, timeout
        self._holder: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[Client] | None = None
        self._ending = asyncio.Event()
        self._closed = False

    async def _hold(self, ready: "asyncio.Future[Client]", ending: asyncio.Event) -> None:
        """Keep the connection open until `ending`. The SDK's contexts must be left by the task that entered them."""
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        try:
            async with asyncio.timeout(self._timeout) as starting, AsyncExitStack() as stack:
                server: Any
                if settings.get("command"):
                    server = StdioServerParameters(
                        **{k: settings[k] for k in ("command", "args", "env", "cwd") if settings.get(k)}
                    )
                else:
                    http = httpx2.AsyncClient(headers=settings.get("headers"), timeout=httpx2.Timeout(30, read=None))
                    server = streamable_http_client(settings["url"], http_client=await stack.enter_async_context(http))
                ready.set_result(await stack.enter_async_context(Client(server)))
                starting.reschedule(None)
                await ending.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(
                    WaylineError(
                        f"The MCP server {self.name!r} did not start: {_cause(error)}. Check its command or url."
                    )
                )

    async def _client(self) -> "Client":
        if self._closed:
            raise WaylineError(f"the session with the MCP server {self.name!r} was closed")
        if self._ready is None or self._holder is None or self._holder.done() or self._ending.is_set():
            self._ready, self._ending = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holder = asyncio.create_task(self._hold(self._ready, self._ending))
        return await asyncio.shield(self._ready)

    async def list_tools(self) -> "list[Tool]":
        client = await self._client()
        pages = [await client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
        return [tool for page in pages for tool in page.tools]

    async def _call(self, name: str, args: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        client, ending = await self._client(), self._ending
        try:
            result = await client.call_tool(name, args)
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                raise
            ending.set()  # the next call connects afresh
            raise ConnectionError(f"the MCP server {self.name!r} went away: {_cause(error)}") from None
        text = "\n".join(
            getattr(part, "text", None) or getattr(getattr(part, "resource", None), "text", f"[{part.type}]")
            for part in result.content
            if result.is_error or not _attachment(part)
        )
        if result.is_error:
            raise RuntimeError(text)
        data = result.structured_content
        value = (
            text if data is None else data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
        )
        if not (blocks := [block for part in result.content if (block := _attachment(part))]):
            return value
        # The structured form of a result that is made of content blocks repeats their data.
        said = text if any(block["base64"] in as_text(value) for block in blocks) else as_text(value)
        return [{"type": "text", "text": said}, *blocks] if said else blocks[0] if len(blocks) == 1 else blocks

    def as_tool(self, tool: "Tool", name: str) -> BaseTool:
        async def call(**args: Any) -> Any:
            return await asyncio.wrap_future(in_background(self._call(tool.name, args)))

        made = StructuredTool(
            name=name, description=tool.description or tool.name, args_schema=tool.input_schema, coroutine=call
        )
        return ToolPolicy(read_only=bool(tool.annotations and tool.annotations.read_only_hint))(made)

    async def close(self) -> None:
        self._closed = True
        self._ending.set()
        if self._holder and self._ready:
            if not self._ready.done():
                self._holder.cancel()
            await asyncio.wait([self._holder])


def _attachment(part: "ContentBlock") -> Block | None:
    """An image, a sound or a binary resource, as LangChain's block."""
    if part.type == "image" or part.type == "audio":
        return of_type(part.mime_type, part.data)
    if part.type == "resource" and (blob := getattr(part.resource, "blob", None)):
        block = of_type(part.resource.mime_type or "application/octet-stream", blob)
        return {**block, "filename": str(part.resource.uri).rpartition("/")[2]}
    return None


def _cause(error: BaseException) -> str:
    """Without any address, since one may hold a key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return re.sub(r"https?://\S+", "its url", str(error).partition("\n")[0]) or type(error).__name__
