"""A tool works with whole images and files, and the rest of the run with their names."""

import base64
from typing import Any

from wayline.nodes.runtime.attachments import keep_from_tool
from wayline.nodes.runtime.journal import Journal
from wayline.nodes.tools.tool import Tool
from wayline.state import media
from wayline.state.plain_data import plain
from wayline.state.values import as_text, map_text


def whole_arguments(tool: Tool, args: dict[str, Any], found: media.Attachments) -> dict[str, Any]:
    """A name becomes base64, or bytes for a parameter that takes those."""

    def whole(parameter: str, value: Any) -> Any:
        block = found.get(value, {}) if isinstance(value, str) else {}
        if "base64" in block and '"format": "binary"' in as_text(tool.parameters.get(parameter)):
            return base64.b64decode(block["base64"])
        return media.put_back(value, found)

    return {parameter: whole(parameter, value) for parameter, value in args.items()} if found else args


async def named_result(journal: Journal, returned: object, given: media.Attachments) -> Any:
    """The result as plain data. What the tool was `given` gets its name back wherever the result repeats it."""
    found: media.Attachments = {}
    value = media.set_aside_result(plain(media.from_bytes(returned, found)), found)
    await keep_from_tool(journal, found)
    data = {name: block["base64"] for name, block in given.items() if "base64" in block}

    def named(text: str) -> str:
        for name, whole in data.items():
            text = text.replace(whole, name)
        return text

    return map_text(value, named) if data else value
