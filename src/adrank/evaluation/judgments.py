"""Measures retrieval against graded pairs of queries and ads."""

import time
from typing import Any

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.core.keys import key_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import encode_requests, parse
from adrank.decision.request import Request, read_request
from adrank.decision.retrieve import Search
from adrank.io.files import Source
from adrank.io.frames import read_frame
from adrank.io.schema import JUDGMENTS, ReadOptions, check_names_used

RECALL_AT = 100
NDCG_AT = 10


def evaluate_judgments(
    engine: Engine, source: Source, reading: ReadOptions, relevant_from: float | None
) -> dict[str, Any]:
    """Returns the mean recall and NDCG over the queries that have a relevant ad.

    An ad's gain is 1 if its grade is at least `relevant_from`, and else 0. By default that threshold is the
    middle of the grades that occur.
    """
    frame = read_frame(source, JUDGMENTS, reading)
    check_names_used(reading, frame.headers)
    pairs = frame.values.group_by("query", "ad_id").agg(pl.col("grade").mean()).drop_nulls()
    min_grade = relevant_from
    if min_grade is None:
        grades = pairs["grade"].to_numpy()
        min_grade = float(grades.min(initial=np.inf) + grades.max(initial=-np.inf)) / 2
    relevant = pairs.filter(pl.col("grade") >= min_grade).group_by("query").agg("ad_id").sort("query")
    if relevant.is_empty():
        raise InputError(f"{frame.name}: no grade is {min_grade:g} or more. Give a lower --relevant-from.")

    discounts = 1 / np.log2(np.arange(NDCG_AT) + 2)
    query_measures = []
    for query, ad_ids in relevant.iter_rows():
        relevant_keys = set(map(key_of, ad_ids))
        retrieved_keys = _retrieve(engine, query)
        hits = np.array([key in relevant_keys for key in retrieved_keys], float)
        recall = hits.sum() / len(relevant_keys)
        dcg = hits[:NDCG_AT] @ discounts[: len(hits)]
        ideal_dcg = discounts[: len(relevant_keys)].sum()
        is_empty = not retrieved_keys
        query_measures.append((recall, dcg / ideal_dcg, is_empty))
    mean_recall, mean_ndcg, empty_share = np.mean(query_measures, axis=0).tolist()
    return {
        "recall_at_100": mean_recall,
        "ndcg_at_10": mean_ndcg,
        "empty_share": empty_share,
        "queries": len(query_measures),
        "relevant_from": min_grade,
    }


def _retrieve(engine: Engine, query: str) -> list[int]:
    """Returns the keys of the ads that match a query best, the most relevant first."""
    parsed = parse(engine, read_request({"query": query, "floor": 0}, Request))
    search = Search(engine, encode_requests(engine, [parsed], Conditions(time.time())), 0)
    rows, relevance, passes = search.by_text("query", RECALL_AT)
    best = np.lexsort((rows[passes], -relevance[passes]))[:RECALL_AT]
    return engine.artifact.inventory.ads.keys[rows[passes][best]].tolist()
