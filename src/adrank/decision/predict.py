"""The fourth stage: each candidate's click rate at position 1."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX
from adrank.decision.engine import Engine
from adrank.decision.filter import Candidates
from adrank.decision.parse import RequestBatch
from adrank.features.relevance import RELEVANCE_FLOOR
from adrank.metrics.clicks import sigmoid
from adrank.models.live import Segment


class Predictions(NamedTuple):
    """Each array has a value for each candidate."""

    batch: Batch  # its ads are rows of the live inventory
    scores: np.ndarray
    q: np.ndarray  # sigmoid(scores)
    dense: np.ndarray  # (features, candidates)
    reach: np.ndarray | None  # of a click, if any request has a `reach_weight`
    from_product: np.ndarray  # the part of the score that relevance to the request's product gives


def predict(engine: Engine, requests: RequestBatch, candidates: Candidates) -> Predictions:
    batch = Batch.from_columns(
        candidates.offsets, ad=candidates.rows, relevance=candidates.relevance, **requests.rows
    )
    batch.context = batch.spread(requests.rows["context"])
    predictor = engine.artifact.predictor
    from_product = np.zeros(batch.rows)
    if any(requests.products):
        # No log holds a request's product, so no feature has learned from that relevance.
        is_subject = [bool(subject and subject.kind == "product") for subject in requests.subjects]
        rows = batch.spread(np.array(is_subject)) & ~np.isnan(candidates.relevance)
        from_product[rows] = predictor.relevance_power * np.log(
            candidates.relevance[rows].clip(RELEVANCE_FLOOR)
        )
        batch.relevance = np.where(rows, np.nan, candidates.relevance)
    friends = predictor.features.friends
    with_reach = friends and any(parsed.request.reach_weight for parsed in requests.parsed)

    def predict_segment(segment: Segment, rows: np.ndarray, places: np.ndarray | None) -> list[np.ndarray]:
        part = batch
        tables = requests.tables
        if places is not None:
            offsets = np.searchsorted(places, batch.offsets).astype(INDEX)
            part = replace(batch.select(slice(None), offsets, places), ad=rows)
            tables = tables._replace(ad=segment.encoded)
        scores, columns = predictor.scores(part, tables)
        return [scores, columns.dense, *([friends.reach(part, tables)] if friends and with_reach else [])]

    scores, dense, *reach = engine.inventory.by_segment(candidates.rows, predict_segment)
    scores += from_product
    return Predictions(batch, scores, sigmoid(scores), dense, reach[0] if reach else None, from_product)
