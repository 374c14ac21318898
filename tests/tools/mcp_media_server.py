"""An MCP server whose tools give and take images and files."""

import base64

from mcp.server.mcpserver import Image, MCPServer
from mcp.types import BlobResourceContents, EmbeddedResource, ImageContent

server = MCPServer("media", log_level="CRITICAL")
DATA = bytes(range(256)) * 8


@server.tool(structured_output=False)
def page() -> list:
    return ["The login page.", Image(data=DATA, format="png")]


@server.tool()
def logo() -> ImageContent:
    return ImageContent(type="image", data=base64.b64encode(DATA[1:]).decode(), mime_type="image/png")


@server.tool()
def invoice() -> EmbeddedResource:
    blob = base64.b64encode(DATA[2:]).decode()
    resource = BlobResourceContents(uri="file:///invoice.pdf", mime_type="application/pdf", blob=blob)
    return EmbeddedResource(type="resource", resource=resource)


@server.tool()
def size(image: str) -> int:
    return len(base64.b64decode(image))


if __name__ == "__main__":
    server.run()
