"""Prometheus metrics, and logs as lines of JSON."""

import json
import logging
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from wayline.state.budget import Usage

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.running = Gauge("wayline_runs_running", "Runs under way in this process", registry=registry)
        self.unfinished = Gauge(
            "wayline_runs_unfinished", "Runs that are pending or running anywhere", registry=registry
        )
        self.requests = Counter("wayline_requests", "HTTP requests", ["status"], registry=registry)
        self._runs = Counter("wayline_runs", "Runs that ended", ["graph", "status"], registry=registry)
        buckets = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 1800)
        self._seconds = Histogram("wayline_run_seconds", "A run's time", ["graph"], registry=registry, buckets=buckets)
        self._tokens = Counter("wayline_tokens", "Tokens of tasks that ended", ["graph", "kind"], registry=registry)

    def ended(self, graph: str, status: str, seconds: float) -> None:
        self._runs.labels(graph, status).inc()
        self._seconds.labels(graph).observe(seconds)

    def spent(self, graph: str, usage: object) -> None:
        if isinstance(usage, Usage):
            self._tokens.labels(graph, "input").inc(usage.input_tokens)
            self._tokens.labels(graph, "output").inc(usage.output_tokens)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        line |= {key: value for key, value in vars(record).items() if key not in _BUILT_IN}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)
