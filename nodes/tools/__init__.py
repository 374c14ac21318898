"""Tools, and the one path of a tool call. `call.py` holds the chain."""
