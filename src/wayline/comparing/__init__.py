"""Run agents over tasks, and measure them."""

from wayline.comparing.report import Report, Row
from wayline.comparing.running import compare
from wayline.comparing.tasks import read_tasks

__all__ = ["Report", "Row", "compare", "read_tasks"]
