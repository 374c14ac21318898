"""One tool call, as a chain of links. Start at `chain.py`."""
