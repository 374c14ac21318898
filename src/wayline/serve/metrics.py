"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.running = Gauge("wayline_runs_running", "Runs under way in this process", registry=registry)
        self.unfinished = Gauge(
            "wayline_runs_unfinished", "Runs that are pending or running anywhere", registry=registry
        )
        self.requests = Counter("wayline_requests", "HTTP requests", ["status"], registry=registry)
        self.runs = Counter("wayline_runs", "Runs that ended", ["graph", "status"], registry=registry)
        buckets = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 1800)
        self.seconds = Histogram("wayline_run_seconds", "A run's time", ["graph"], registry=registry, buckets=buckets)
        self.tokens = Counter("wayline_tokens", "Tokens of tasks that ended", ["graph", "kind"], registry=registry)
        self.waiting = Gauge("wayline_threads_waiting", "Threads that wait", ["waiting_for"], registry=registry)
        self.delayed = Gauge("wayline_runs_delayed", "Runs that wait for their time or their turn", registry=registry)
        self.crons = Gauge("wayline_crons", "Crons that have a next tick", registry=registry)
        self.timers = Counter("wayline_timers_fired", "What timers have led to", ["outcome"], registry=registry)
