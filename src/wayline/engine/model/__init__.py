"""One model call, as a chain of links, with its prompts and dialects. Start at `chain.py`."""
