"""The one path of a tool call: check it, get approval, run it under its policy."""
