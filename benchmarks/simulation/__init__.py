"""A seeded simulation that composes graphs at random, disturbs them, and judges them by the world's own log.

| To add | Put a row in |
|---|---|
| A kind of tool | `KINDS` or `APPROVALS` in `tools.py` |
| A kind of graph | `SHAPES` in `shapes.py`, and its builder in `agents.py` or `flows.py` |
| A way to call a graph | `ROUTES` in `routes.py` |
| Something that strikes during a run | `MISHAPS` in `mishaps.py` |
| Something that a user does between runs | `MOVES` or `TIMING` in `moves.py` |
| A promise | `RULES` in `judge.py`. The model of waits that some of them use is in `timeline.py` |

A row that `needs` a public name is left out where the installed Wayline lacks that name (`features.py`).
"""
