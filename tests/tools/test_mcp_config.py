"""An MCP configuration file is read as it was meant, or refused before any server starts."""

import pytest

from wayline.errors import AuthorError
from wayline.tools import mcp_tools


def test_a_file_pasted_with_its_code_fence_is_read(tmp_path):
    (tmp_path / "mcp.json").write_text('```json\n{"mcpServers": {"a": {"command": "none", "disabled": true}}}\n```\n')
    with mcp_tools(tmp_path / "mcp.json") as tools:
        assert tools == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ('{"a": {"command": "none"},\n "a": {"command": "none"}}', "'a' is given twice"),
        ('{"a": {"command": "none"}}\n}', "line 1: the JSON ends here"),
        ('{"a": {"command": "none"},\n}', "no comma after the last item"),
        ('{\n// mine\n"a": {"command": "none"}}', "line 2: .* no comments"),
        ('{"a": {"command": "none", "disabled": "false"}}', "must be true or false"),
        ('{"a": {"command": "none", "Args": ["--read-only"]}}', 'as "args"'),
        ('{"a": {"command": "none", "env": {"TOKEN": null}}}', '"TOKEN" in "env" of \'a\' is null'),
    ],
)
def test_the_cause_is_named(tmp_path, text, message):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(AuthorError, match=message):
        mcp_tools(tmp_path / "mcp.json")
