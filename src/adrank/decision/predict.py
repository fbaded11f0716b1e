"""The fourth stage: each candidate's click rate at position 1."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX
from adrank.decision.engine import Engine
from adrank.decision.filter import Candidates
from adrank.decision.parse import RequestBatch
from adrank.features.encoded import EncodedTables
from adrank.metrics.clicks import sigmoid


class Predictions(NamedTuple):
    """Each array has a value for each candidate."""

    batch: Batch  # its ads are rows of the live inventory
    scores: np.ndarray
    q: np.ndarray  # sigmoid(scores)
    dense: np.ndarray  # (features, candidates)
    reach: np.ndarray | None  # of a click, if any request has a `reach_weight`


def predict(engine: Engine, requests: RequestBatch, candidates: Candidates) -> Predictions:
    batch = Batch.from_columns(candidates.offsets, ad=candidates.rows, **requests.rows)
    batch.context = batch.spread(requests.rows["context"])
    with_reach = any(parsed.request.reach_weight for parsed in requests.parsed)
    parts = list(engine.inventory.split(candidates.rows))
    if parts[0].segment is engine.inventory.base and len(parts) == 1:
        return _predict(engine, batch, requests.tables, with_reach)
    # Some ads were edited lately, and are rows of another table.
    by_segment = []
    numbers = np.arange(batch.rows)
    for segment, rows, in_segment in parts:
        places = numbers[in_segment]
        offsets = np.searchsorted(places, batch.offsets).astype(INDEX)
        of_segment = replace(batch.select(slice(None), offsets, places), ad=rows)
        by_segment.append(
            _predict(engine, of_segment, requests.tables._replace(ad=segment.encoded), with_reach)
        )
    order = np.argsort(np.concatenate([numbers[part.places] for part in parts]))

    def merged(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in by_segment], axis=-1).take(order, axis=-1)

    reach = merged("reach") if with_reach else None
    return Predictions(batch, merged("scores"), merged("q"), merged("dense"), reach)


def _predict(engine: Engine, batch: Batch, tables: EncodedTables, with_reach: bool) -> Predictions:
    predictor = engine.artifact.predictor
    scores, columns = predictor.scores(batch, tables)
    friends = predictor.features.friends
    reach = friends.reach(batch, tables) if friends and with_reach else None
    return Predictions(batch, scores, sigmoid(scores), columns.dense, reach)
