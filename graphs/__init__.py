"""Wiring only: the one graph, `build_agent`, and `Workflow`."""

from wayline.graphs.wiring import wire

__all__ = ["wire"]
