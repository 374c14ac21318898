"""Built-in tools."""

from wayline.tools.arithmetic import calculator
from wayline.tools.sql import sqlite_tool

__all__ = ["calculator", "sqlite_tool"]
