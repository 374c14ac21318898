"""Run agents over tasks, and measure them."""

from wayline.comparing.report import Report, Row, Trial
from wayline.comparing.running import compare

__all__ = ["Report", "Row", "Trial", "compare"]
