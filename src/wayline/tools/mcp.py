"""The tools of MCP servers, over stdio and streamable HTTP: sessions, configuration and results."""

import asyncio
import atexit
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

from langchain_core.tools import BaseTool, ToolException

from wayline import extras
from wayline.engine.run.sync_async import in_background
from wayline.engine.tools.functions import FunctionTool
from wayline.engine.tools.policy import ToolPolicy
from wayline.reading import read_json
from wayline.state.errors import AuthorError, WaylineError
from wayline.state.media import Block, of_type
from wayline.state.processes import leave_to_parent
from wayline.state.references import structured
from wayline.state.values import as_text, digest

if TYPE_CHECKING:
    import httpx2
    from mcp import Client
    from mcp.types import CallToolResult, ContentBlock, Tool


_SECONDS_TO_CLOSE = 5.0
_statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses of the replies to the call under way. The SDK's errors are alike for a 401 and a 504."""


class MCPRefusal(ToolException, RuntimeError):
    """The server did not get the call, or turned it down before the tool ran."""


class Session:
    """The connection to one MCP server. It lives on the background loop, so `invoke` and any caller's loop share it."""

    def __init__(self, name: str, settings: dict[str, Any], timeout: float) -> None:
        self.name, self._settings, self._timeout = name, settings, timeout
        self._holders: set[asyncio.Task[None]] = set()
        self._ready: asyncio.Future[Client] | None = None
        self._ending = asyncio.Event()
        self._is_closed, self._pid = False, os.getpid()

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
        self._forget_if_forked()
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
        from mcp import MCPError
        from mcp.shared.exceptions import SessionNotFoundError
        from mcp.types import CONNECTION_CLOSED

        ending, statuses = None, list[int]()
        try:
            client, ending = await self._client(), self._ending
            _statuses.set(statuses)
            return await client.call_tool(name, args)
        except Exception as error:
            raised = error  # the error below must not wrap it, since that is judged by all that it wraps
        if ending is None:
            raise MCPRefusal(str(raised))
        is_forgotten = isinstance(raised, SessionNotFoundError)  # the server has not run the call
        if is_forgotten or (isinstance(raised, MCPError) and raised.code == CONNECTION_CLOSED):
            ending.set()
        if is_forgotten and may_reconnect:
            return await self._call(name, args, may_reconnect=False)
        raise _call_error(self.name, raised, statuses[-1] if statuses else None)

    def _forget_if_forked(self) -> None:
        """In a forked process, leave the parent its connection. The next call opens another."""
        if self._pid != os.getpid():
            leave_to_parent(self._holders)
            self._holders, self._ready, self._ending, self._pid = set(), None, asyncio.Event(), os.getpid()

    async def _client(self) -> "Client":
        self._forget_if_forked()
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
        http.event_hooks["response"].append(_note_status)
        await stack.enter_async_context(http)
        return streamable_http_client(settings["url"], http_client=http, keep_open_on_network_error=True)

    def _failure(self, step: str, error: Exception) -> WaylineError:
        problem = f"The MCP server {self.name!r} did not {step}"
        if isinstance(error, TimeoutError):
            return WaylineError(f"{problem} within {self._timeout:g} seconds. Check it, or raise timeout=.")
        return WaylineError(f"{problem}: {_cause(error)}. Check its command or url.")


async def _note_status(response: "httpx2.Response") -> None:
    if response.request.method == "POST":  # a GET that resumes a cut stream says nothing about the call
        _statuses.get([]).append(response.status_code)


def _call_error(server: str, error: Exception, status: int | None) -> Exception:
    """Return the error that tells the ledger the truth: only a call that surely did not act is refused."""
    import httpx2
    from mcp import MCPError
    from mcp.shared.exceptions import ConnectionClosedError
    from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

    said = _cause(error) if status is None or status < 300 else f"HTTP {status}: {_cause(error)}"
    if isinstance(error, ConnectionClosedError):
        was_never_sent = status is None and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        kind = ConnectionRefusedError if was_never_sent else ConnectionAbortedError
        return kind(f"the MCP server {server!r} went away: {said}")
    if status is not None and status >= 300:
        is_refused = 400 <= status < 500 and status not in (408, 409)
    else:  # the SDK gives the other codes to replies that it cannot read, too
        is_refused = isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    if is_refused:
        return MCPRefusal(f"the MCP server {server!r} refused the call: {said}")
    return ConnectionAbortedError(f"the MCP server {server!r} gave no result: {said}")


def _cause(error: BaseException) -> str:
    """Without any address, since one may hold a key."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return re.sub(r"https?://\S+", "its url", str(error).partition("\n")[0]) or type(error).__name__


_KEYS = ("command", "args", "env", "cwd", "url", "headers", "type", "transport", "trusted", "disabled")
_SHAPE = 'It should look like {"mcpServers": {"name": {"command": ..., "args": [...]}}}, or give a "url".'


class MCPTools(list[BaseTool]):
    """A list of tools. Their sessions stay open until `close`, the end of a `with` block, or exit."""

    def __init__(self, sessions: list[Session]) -> None:
        self._sessions = sessions
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        for closing in [in_background(session.close()) for session in self._sessions]:
            closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def mcp_tools(config: str | os.PathLike[str] | Mapping[str, Any], *, timeout: float = 60.0) -> MCPTools:
    """Connect to the servers in an `mcpServers` file or dict, and return their tools.

    `${NAME}` in a value is taken from the environment. Where two servers have a tool of one name, each gets its
    server's name in front. `timeout` is the seconds that a server may take to start and to list its tools.
    """
    extras.require("mcp", "Using MCP servers")
    sessions = [Session(name, settings, timeout) for name, settings in _servers(config).items()]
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
    data = config if isinstance(config, Mapping) else read_json(config)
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
        _check_settings(settings, where, name)
    return {
        name: {**_expanded(settings), "trusted": settings.get("trusted", False)}
        for name, settings in servers.items()
        if not settings.get("disabled")
    }


def _check_settings(settings: Mapping[str, Any], where: str, name: str) -> None:
    """Keys of other clients are passed over, but not one of ours in another spelling."""
    for key, value in settings.items():
        if key not in _KEYS and (meant := str(key).strip().lower()) in _KEYS:
            raise AuthorError(f'{where}: write "{key}" of {name!r} as "{meant}".')
        if key in ("trusted", "disabled") and not isinstance(value, bool):
            raise AuthorError(f'{where}: "{key}" of {name!r} must be true or false, with no quotes.')
        if key in ("env", "headers") and isinstance(value, Mapping) and not settings.get("disabled"):
            for empty in (each for each in value if value[each] is None):
                raise AuthorError(f'{where}: "{empty}" in "{key}" of {name!r} is null. Give it a value, or remove it.')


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


_WRAPPED = "result"
"""The one key under which servers put a value that is no object."""


def result_schema(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `value_of` gives."""
    if output_schema and list(output_schema.get("properties") or ()) == [_WRAPPED]:
        inner = output_schema["properties"][_WRAPPED]
        definitions: dict[str, Any] = {
            key: output_schema[key] for key in ("$defs", "definitions") if key in output_schema
        }
        return {**inner, **definitions} if isinstance(inner, dict) else None
    return output_schema


def value_of(result: "CallToolResult") -> Any:
    """The structured content if there is any, and else the text. Images and files come as blocks after it."""
    data, is_alone = result.structured_content, len(result.content) == 1
    texts = [_text(part, is_alone) for part in result.content if result.is_error or not _attachment(part)]
    text = "\n".join(texts)
    value = text if data is None else _with_texts(data, texts)
    if result.is_error:  # servers report any exception so, also one that came after the effect
        raise RuntimeError(as_text(value) or "the server gave no reason")
    if not (blocks := [block for part in result.content if (block := _attachment(part))]):
        return value
    # The structured form of a result that is made of content blocks repeats their data.
    said = text if any(block["base64"] in as_text(value) for block in blocks) else as_text(value)
    if said:
        return [{"type": "text", "text": said}, *blocks]
    return blocks[0] if len(blocks) == 1 else blocks


def _with_texts(data: Any, texts: list[str]) -> Any:
    """Most servers repeat the data as text. Text that says anything else joins it, under the key `text`."""
    fields = data if isinstance(data, dict) else {_WRAPPED: data}
    items = [item for value in fields.values() if isinstance(value, list) for item in value]
    known = {_fingerprint(part) for part in (data, *fields.values(), *items)}
    if not (others := [text for text in texts if text.strip() and _fingerprint(text) not in known]):
        return fields[_WRAPPED] if list(fields) == [_WRAPPED] else data
    key = "text"
    while key in fields:
        key = f"more_{key}"
    return {**fields, key: "\n".join(others)}


def _fingerprint(value: Any) -> str:
    """The same for a value and its JSON text."""
    data = structured(value)
    return digest(data if isinstance(data, dict | list) else as_text(data))


def _text(part: "ContentBlock", is_alone: bool) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return as_text(part.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta", "icons"}))
    if part.type == "resource" and (text := getattr(part.resource, "text", None)) is not None:
        return str(text) if is_alone else f"{part.resource.uri}:\n{text}"
    return f"[{part.type}]"


def _attachment(part: "ContentBlock") -> Block | None:
    """An image, a sound or a binary resource, as LangChain's block."""
    if part.type == "image" or part.type == "audio":
        return of_type(part.mime_type, part.data)
    if part.type == "resource" and (blob := getattr(part.resource, "blob", None)):
        block = of_type(part.resource.mime_type or "application/octet-stream", blob)
        return {**block, "filename": str(part.resource.uri).rpartition("/")[2]}
    return None
