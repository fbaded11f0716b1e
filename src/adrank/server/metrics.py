"""Prometheus metrics. Each worker counts in its own slot of the status board, and a scrape sums them."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from adrank.billing.events import Result
from adrank.server.screening import ORDER_REASONS, REASONS
from adrank.server.status import StatusBoard

_TOTALS = {
    "decisions": "Decisions served",
    "empty_decisions": "Decisions without an ad",
    "unavailable": "Requests answered 503",
    "unlogged_decisions": "Decisions lost to a full disk",
}
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, float("inf"))
_RESULTS = [Result("accepted"), Result("duplicate"), *(Result("rejected", reason) for reason in REASONS)]
_ORDER_RESULTS = [*_RESULTS[:2], *(Result("rejected", reason) for reason in ORDER_REASONS)]
_EVENTS = [(kind, result) for kind in ("impression", "click", "conversion") for result in _RESULTS]
_EVENTS += [(kind, result) for kind in ("purchase", "refund") for result in _ORDER_RESULTS]
_PLACES: dict[object, int] = {
    name: place for place, name in enumerate([*_BUCKETS, "seconds", *_TOTALS, *_EVENTS])
}


class Metrics:
    def __init__(self, board: StatusBoard, slot: int) -> None:
        self._board = board
        self._counters = board.counters[slot].data

    def count(self, name: str, amount: int = 1) -> None:
        self._counters[_PLACES[name]] += amount

    def count_event(self, kind: str, result: Result) -> None:
        self._counters[_PLACES[kind, result]] += 1

    def time_decision(self, seconds: float) -> None:
        self._counters[bisect_left(_BUCKETS, seconds)] += 1
        self._counters[_PLACES["seconds"]] += seconds

    def text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        sums = dict(zip(_PLACES, self._board.counters.sum(axis=0).tolist(), strict=False))
        for name, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"adrank_{name}", meaning, sums[name])
        bounds = [*map(str, _BUCKETS[:-1]), "+Inf"]
        buckets = list(zip(bounds, accumulate(sums[bound] for bound in _BUCKETS), strict=True))
        yield HistogramMetricFamily(
            "adrank_decision_seconds", "From request to decision", buckets, sums["seconds"]
        )
        events = CounterMetricFamily("adrank_events", "Events", labels=["type", "status", "reason"])
        for kind, result in _EVENTS:
            events.add_metric([kind, result.status, result.reason or ""], sums[kind, result])
        yield events
