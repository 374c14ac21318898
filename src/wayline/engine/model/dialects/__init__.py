"""How to talk to one kind of model. Nodes ask `protocols.py` for a dialect, and never know which they got."""
