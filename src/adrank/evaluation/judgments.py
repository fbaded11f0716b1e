"""Measures search ads against graded pairs: the order, the gate and the auction's winner."""

import time
from typing import Any, NamedTuple

import numpy as np

from adrank.core.keys import keys_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.filter import filter_candidates
from adrank.decision.parse import RequestBatch, encode_requests, parse
from adrank.decision.predict import predict
from adrank.decision.request import Request
from adrank.decision.retrieve import retrieve
from adrank.io.judgments import JudgedQuery, Judgments

RECALL_AT = 100
NDCG_AT = 10
# Simulated bids are lognormal with this spread, so that a third of them are over 1.5 times the median.
BID_SIGMA = 1.0
_DISCOUNTS = 1 / np.log2(np.arange(NDCG_AT) + 2)


class _QueryResult(NamedTuple):
    recall: float
    ndcg: float
    is_empty: bool
    winner_is_relevant: float  # NaN if there is no winner, or nobody graded it
    is_filled_without_graded: bool


def evaluate_judgments(engine: Engine, judgments: Judgments) -> dict[str, Any]:
    """Returns means over the queries that have a relevant ad, and an AUC over all graded pairs."""
    rng = np.random.default_rng(0)
    results = [_measure(engine, judged, rng) for judged in judgments.queries if judged.is_relevant.any()]
    recall, ndcg, is_empty, winner_is_relevant, is_filled_without_graded = np.array(results, float).T
    graded_winners = winner_is_relevant[~np.isnan(winner_is_relevant)]
    return {
        "recall_at_100": float(recall.mean()),
        "ndcg_at_10": float(ndcg.mean()),
        "empty_share": float(is_empty.mean()),
        "winner_relevant_share": float(graded_winners.mean()) if len(graded_winners) else None,
        "graded_winners": len(graded_winners),
        "filled_without_graded_share": float(is_filled_without_graded.mean()),
        "auc": _auc(engine, judgments.queries),
        "queries": len(results),
        "relevant_from": judgments.relevant_from,
    }


def ranking_quality(hits: np.ndarray, relevant: int) -> tuple[float, float]:
    """Returns the recall and the NDCG of a ranking. `hits` says which of its ads are among the relevant."""
    top = hits[:NDCG_AT]
    return hits[:RECALL_AT].sum() / relevant, top @ _DISCOUNTS[: len(top)] / _DISCOUNTS[:relevant].sum()


def _batch(engine: Engine, *requests: Request) -> RequestBatch:
    return encode_requests(engine, [parse(engine, request) for request in requests], Conditions(time.time()))


def _measure(engine: Engine, judged: JudgedQuery, rng: np.random.Generator) -> _QueryResult:
    query, ad_ids, is_relevant = judged
    graded_rows = engine.inventory.rows_of(keys_of(ad_ids))
    relevant_rows = graded_rows[is_relevant]
    requests = _batch(
        engine,
        Request(query, floor=0),
        Request(query, floor=0, exclude=list(ad_ids)),
        Request(query, floor=0, slots=RECALL_AT, min_relevance=0),
    )
    usual, without_graded, ungated = retrieve(engine, requests)
    relevance = np.zeros(len(ungated.rows)) if ungated.relevance is None else ungated.relevance
    ranking = ungated.rows[np.lexsort((ungated.rows, -relevance))]
    recall, ndcg = ranking_quality(np.isin(ranking, relevant_rows), len(relevant_rows))

    alone = _batch(engine, Request(query, floor=0))
    candidates = filter_candidates(engine, alone, [usual])
    winner_is_relevant = np.nan
    if len(candidates.rows):
        bids = rng.lognormal(sigma=BID_SIGMA, size=len(candidates.rows))
        winner = candidates.rows[np.argmax(bids * predict(engine, alone, candidates).q)]
        winner_is_relevant = float(winner in relevant_rows) if winner in graded_rows else np.nan
    # Ads that are really gone set no bar for the others, as excluded ones do.
    judge = engine.artifact.vocabulary.relevance.query
    is_filled = without_graded.relevance is not None and bool(judge.passes(without_graded.relevance).any())
    return _QueryResult(recall, ndcg, not len(candidates.rows), winner_is_relevant, is_filled)


def _auc(engine: Engine, queries: list[JudgedQuery]) -> float | None:
    from sklearn.metrics import roc_auc_score

    labels = []
    relevances = []
    for query, ad_ids, is_relevant in queries:
        # Named ads come back in order of id, which is the order of the grades.
        (named,) = retrieve(engine, _batch(engine, Request(query, candidates=list(ad_ids))))
        is_ad = named.rows < len(engine.inventory.base.ads)
        labels += is_relevant[is_ad].tolist()
        relevances += (np.zeros(len(ad_ids)) if named.relevance is None else named.relevance)[is_ad].tolist()
    return float(roc_auc_score(labels, relevances)) if len(set(labels)) == 2 else None
