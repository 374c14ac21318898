"""Built-in tools."""

from wayline.tools.arithmetic import calculator
from wayline.tools.files import file_tools
from wayline.tools.mcp import mcp_tools
from wayline.tools.search import search_tool
from wayline.tools.sql import sqlite_tool

__all__ = ["calculator", "file_tools", "mcp_tools", "search_tool", "sqlite_tool"]
