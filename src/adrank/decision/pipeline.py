"""From requests to decisions. The library, the server, the console and `what-if` all call `decide`.

Requests that come together are decided together, which shares the cost of each stage. None affects another.
"""

from collections.abc import Sequence

from adrank.decision.auction import auction
from adrank.decision.bid import bid
from adrank.decision.engine import Conditions, Engine
from adrank.decision.filter import filter_candidates
from adrank.decision.parse import ParsedRequest, RequestBatch, alike_requests, encode_requests
from adrank.decision.predict import predict
from adrank.decision.record import Journal, record
from adrank.decision.request import Decision
from adrank.decision.retrieve import retrieve
from adrank.decision.trace import Trace


def decide(
    engine: Engine, requests: Sequence[ParsedRequest], conditions: Conditions, journal: Journal | None = None
) -> list[Decision]:
    """Returns a decision for each request that `parse` has accepted."""
    decisions: dict[int, Decision] = {}
    for numbers in alike_requests(engine, requests):
        batch = encode_requests(engine, [requests[number] for number in numbers], conditions)
        decisions.update(zip(numbers, _run_stages(engine, batch, journal), strict=True))
    return [decisions[number] for number in range(len(requests))]


def _run_stages(engine: Engine, requests: RequestBatch, journal: Journal | None) -> list[Decision]:
    retrieved = retrieve(engine, requests)
    candidates = filter_candidates(engine, requests, retrieved)
    predictions = predict(engine, requests, candidates)
    bids = bid(engine, requests, candidates, predictions)
    outcome = auction(engine, requests, candidates, bids)
    return record(Trace(engine, requests, candidates, predictions, bids, outcome), journal)
