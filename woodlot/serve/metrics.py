"""The server's Prometheus metrics."""

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, is_behind: Callable[[], bool]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "woodlot", registry=registry)

        self.requests = create_counter("requests", "Requests to predict.", "version", "status")
        self.rows = create_counter("predictions", "Rows answered.", "version")
        self.warnings = create_counter("warnings", "Answers with a warning.", "version", "code")
        self.unlogged = create_counter("unlogged_predictions", "Rows that the log has lost.")
        self.seconds = Histogram(
            "woodlot_request_seconds",
            "Time to answer.",
            registry=registry,
            buckets=_LATENCY_BUCKETS,
        )
        self._model = Gauge(
            "woodlot_model_info",
            "The model that answers.",
            ("version", "digest"),
            registry=registry,
        )
        behind = "1 while the model that the alias names cannot be opened."
        Gauge("woodlot_model_behind", behind, registry=registry).set_function(is_behind)

    def render_page(self, version: str, digest: str) -> bytes:
        """Return the metrics in Prometheus's text format, for the model `version` and `digest`."""
        self._model.clear()
        self._model.labels(version, digest).set(1)
        return generate_latest(self._registry)
