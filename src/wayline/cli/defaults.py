"""Defaults that the flags and the commands share."""

from pathlib import Path

DEFAULT_DB = Path("~/.wayline/threads.db")
