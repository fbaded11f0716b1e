"""The last stage: writes each auction's result as a decision, and hands it to a server's journal."""

from typing import Protocol

import numpy as np
from msgspec.structs import replace

from adrank.core.money import from_micros
from adrank.core.ragged import offsets_of
from adrank.decision.explain import explain_shown
from adrank.decision.request import Decision, RankedAd, as_id
from adrank.decision.trace import Trace
from adrank.decision.why import explain_lost, why
from adrank.metrics.clicks import sigmoid

_TEXT_COLUMNS = ("title", "description", "url", "image_url", "advertiser_id", "campaign_id", "product_id")
_NO_TEXTS = dict.fromkeys(_TEXT_COLUMNS)


class Journal(Protocol):
    """A server's part of this stage."""

    def enter(self, trace: Trace, decisions: list[Decision]) -> None:
        """Gives the ads of a batch's decisions their tokens, and logs them."""


def record(trace: Trace, journal: Journal | None) -> list[Decision]:
    shown = trace.outcome.shown.tolist()
    click_rates = _click_rates(trace).tolist()
    decisions = []
    start = 0
    for number, depth in enumerate(trace.outcome.depth.tolist()):
        rows = shown[start : start + depth]
        decisions.append(_decision(trace, number, rows, click_rates[start : start + depth]))
        start += depth
    if journal:
        journal.enter(trace, decisions)
    return decisions


def _click_rates(trace: Trace) -> np.ndarray:
    """Returns the click rate of each shown ad at its position, among the others that are shown."""
    shown = trace.outcome.shown
    # A click rate depends on no other column of the rows.
    batch = replace(
        trace.predictions.batch,
        offsets=offsets_of(trace.outcome.depth),
        depth=trace.outcome.depth,
        ad=trace.candidates.rows.take(shown),
        position=trace.outcome.position.take(shown),
    )
    scorer = trace.engine.artifact.predictor.scorer_for(batch)
    dense = trace.predictions.dense.take(shown, axis=1)
    return sigmoid(scorer.logits(batch, trace.predictions.scores.take(shown), dense))


def _decision(trace: Trace, number: int, rows: list[int], click_rates: list[float]) -> Decision:
    parsed = trace.requests.parsed[number]
    request = parsed.request
    return Decision(
        request_id=as_id(request.request_id) or parsed.decision_id,
        model=trace.engine.name,
        ads=[_ranked_ad(trace, number, row, ctr) for row, ctr in zip(rows, click_rates, strict=True)],
        lost=explain_lost(trace, number) if request.explain else None,
        keywords=(parsed.page.keywords or None) if request.explain else None,
        why=None if request.why is None else [why(trace, number, as_id(ad_id)) for ad_id in request.why],
    )


def _ranked_ad(trace: Trace, number: int, row: int, ctr: float) -> RankedAd:
    request = trace.requests.parsed[number].request
    outcome = trace.outcome
    position = outcome.position.item(row)
    is_last = position == outcome.depth.item(number)
    segment, ad = trace.locate(row)
    texts = segment.ads.firsts(ad, _TEXT_COLUMNS) if ad < len(segment.ads) else _NO_TEXTS
    propensity = outcome.last_propensity.item(number) if is_last else 1.0
    reach = trace.predictions.reach
    return RankedAd(
        position=position,
        ad_id=trace.ad_id(number, row),
        relevance=trace.relevance(row),
        ctr=ctr,
        score=trace.predictions.scores.item(row),
        bid=trace.bid(row),
        price=from_micros(outcome.price.item(row)),
        explanation=explain_shown(trace, number, row) if request.explain else None,
        reach=reach.item(row) if reach is not None and request.reach_weight else None,
        propensity=propensity if trace.requests.conditions.exploration else None,
        explored=is_last and outcome.explored.item(number),
        **texts,
    )
