"""The one path of a model call, and what goes into prompts. `call.py` holds the chain."""
