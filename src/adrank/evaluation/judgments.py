"""Measures retrieval against graded pairs of queries and ads."""

from typing import Any

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.core.keys import key_of
from adrank.decision.matching import matches
from adrank.decision.pipeline import Decider
from adrank.decision.request import parse_request
from adrank.io.files import Source
from adrank.io.frames import read_frame
from adrank.io.schema import JUDGMENTS, ReadOptions, check_names_used

RECALL_AT, NDCG_AT = 100, 10


def evaluate_judgments(
    decider: Decider, source: Source, reading: ReadOptions, relevant_from: float | None
) -> dict[str, Any]:
    """The gain is 0 or 1. By default an ad is relevant from the middle of the grades that occur."""
    frame = read_frame(source, JUDGMENTS, reading)
    check_names_used(reading, frame.headers)
    pairs = frame.values.group_by("query", "ad_id").agg(pl.col("grade").mean()).drop_nulls()
    grades = pairs["grade"].to_numpy()
    least = (
        float(grades.min(initial=np.inf) + grades.max(initial=-np.inf)) / 2
        if relevant_from is None
        else relevant_from
    )
    relevant = pairs.filter(pl.col("grade") >= least).group_by("query").agg("ad_id").sort("query")
    if relevant.is_empty():
        raise InputError(f"{frame.name}: no grade is {least:g} or more. Give a lower --relevant-from.")
    discounts, results = 1 / np.log2(np.arange(NDCG_AT) + 2), []
    for query, ad_ids in relevant.iter_rows():
        asked = decider.encode([decider.check(parse_request({"query": query, "floor": 0}))])
        _, rows, relevance = matches(decider.artifact, asked, "query", [0], RECALL_AT)
        found = decider.artifact.inventory.ads.keys[rows[np.argsort(-relevance, kind="stable")[:RECALL_AT]]]
        wanted = set(map(key_of, ad_ids))
        hits = np.array([key in wanted for key in found.tolist()], float)
        gain = hits[:NDCG_AT] @ discounts[: len(hits)]
        results.append((hits.sum() / len(wanted), gain / discounts[: len(wanted)].sum(), not len(rows)))
    recall, ndcg, empty = np.mean(results, axis=0).tolist()
    return {
        "recall_at_100": recall,
        "ndcg_at_10": ndcg,
        "empty_share": empty,
        "queries": len(results),
        "relevant_from": least,
    }
