"""Run agents over tasks, and measure them."""

from wayline.comparing.report import Report
from wayline.comparing.running import compare
from wayline.comparing.summary import Row, Trial

__all__ = ["Report", "Row", "Trial", "compare"]
