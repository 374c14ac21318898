"""A real MCP server, made with the official SDK. With a port as its argument, it serves HTTP."""

import os
import sys

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("shop", log_level="CRITICAL")


class Item(BaseModel):
    sku: str
    count: int


@server.tool()
def item(sku: str) -> Item:
    """Look an item up."""
    return Item(sku=sku, count={"K7": 40}[sku])


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> None:
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
