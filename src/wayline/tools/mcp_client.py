"""The tools of MCP servers, over stdio and streamable HTTP."""

import atexit
import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from langchain_core.tools import BaseTool

from wayline import extras
from wayline.engine.run.sync_async import in_background
from wayline.reading import read_json
from wayline.state.errors import AuthorError
from wayline.tools.mcp_session import Session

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
