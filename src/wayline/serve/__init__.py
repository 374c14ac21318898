"""Serve compiled graphs over the LangGraph HTTP protocol."""

from wayline import extras

extras.require("serve", "Serving")

from wayline.serve.app import create_app  # noqa: E402
from wayline.serve.settings import Caller, Settings  # noqa: E402

__all__ = ["Caller", "Settings", "create_app"]
