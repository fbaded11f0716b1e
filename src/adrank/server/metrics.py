"""Prometheus metrics, summed over the workers where PROMETHEUS_MULTIPROC_DIR is set."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from adrank.server.screening import REASONS

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Metrics:
    """Every series is made at once: growing their mapped file on a full disk would end the process."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.decisions = Counter("adrank_decisions", "Decisions served", registry=registry)
        self.empty = Counter("adrank_empty_decisions", "Decisions without an ad", registry=registry)
        self.seconds = Histogram(
            "adrank_decision_seconds", "From request to decision", buckets=_BUCKETS, registry=registry
        )
        self.overloaded = Counter("adrank_unavailable", "Requests answered 503", registry=registry)
        self.unlogged = Counter(
            "adrank_unlogged_decisions", "Decisions lost to a full disk", registry=registry
        )
        events = Counter("adrank_events", "Events", ["type", "status", "reason"], registry=registry)
        outcomes = [("accepted", None), ("duplicate", None), *(("rejected", reason) for reason in REASONS)]
        self.events = {
            (kind, status, reason): events.labels(kind, status, reason or "")
            for kind in ("impression", "click", "conversion")
            for status, reason in outcomes
        }

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)
