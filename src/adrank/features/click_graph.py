"""The click rates of similar queries (Sim-Q) and of similar ads (Sim-A), as Dave defines them."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.keys import KeyIndex, mix
from adrank.core.ragged import Sparse, run_sums
from adrank.features.encoding import EncodedTables
from adrank.features.exposure import padded
from adrank.features.group import CountedBatch, FeatureGroup
from adrank.index.click_graph import ClickEdges, most_similar, unit_edges

SIM_Q, SIM_A = "click rate of similar queries", "click rate of similar ads"
# In expected clicks, and in similarity: a faint neighbour moves the estimate little.
PRIOR, SIMILARITY_PRIOR = 4.0, 0.3


class ClickGraph(FeatureGroup):
    queries: KeyIndex
    ads: KeyIndex
    pairs: KeyIndex  # those with a click
    ends: np.ndarray  # int32 (pairs, 2): query, ad
    pair_clicks: np.ndarray
    query_counts: np.ndarray  # (queries, 2): clicks, expected clicks
    ad_counts: np.ndarray
    # Log rates, and a last row for the unknown. By query: Sim-Q, and Sim-A of an ad with no other edge.
    by_query: np.ndarray
    by_ad: np.ndarray  # NaN without a neighbour

    @staticmethod
    def empty() -> ClickGraph:
        none, counts = KeyIndex.empty(), np.zeros((0, 2))
        state = (
            np.zeros((0, 2), np.int32),
            np.zeros(0),
            counts,
            counts,
            np.zeros((1, 2)),
            np.full(1, np.nan),
        )
        return ClickGraph(
            none, none, none, *state, title="click graph", columns={SIM_Q: "rate", SIM_A: "rate"}
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        out[:] = batch.spread(self.by_query[self.queries.find(tables.query.keys[batch.query])]).T
        own = self.by_ad[self.ads.find(tables.ad.keys[batch.ad])]
        np.copyto(out[1], own, where=own == own)

    def counted(self, past: CountedBatch) -> Self:
        keys = past.batch.spread(past.tables.query.keys[past.batch.query])
        rows = np.flatnonzero(keys)
        query_keys, ad_keys = keys[rows], past.tables.ad.keys[past.batch.ad[rows]]
        (queries, query), (ads, ad) = self.queries.extended(query_keys), self.ads.extended(ad_keys)
        clicks, expected = past.clicks[rows], past.expected[rows]
        hits = clicks > 0
        pairs, pair = self.pairs.extended(mix(query_keys[hits], ad_keys[hits]))
        ends = padded(self.ends, len(pairs))
        ends[pair, 0], ends[pair, 1] = query[hits], ad[hits]
        edges = ClickEdges(
            ends[:, 0],
            ends[:, 1],
            padded(self.pair_clicks, len(pairs)) + np.bincount(pair, clicks[hits], len(pairs)),
        )
        query_counts, ad_counts = (
            padded(old, size)
            + np.column_stack([np.bincount(owner, values, size) for values in (clicks, expected)])
            for old, owner, size in ((self.query_counts, query, len(queries)), (self.ad_counts, ad, len(ads)))
        )
        similar_queries = most_similar(*unit_edges(edges, len(queries), len(ads)))
        by_ad, by_query = unit_edges(edges.reversed(), len(ads), len(queries))
        similar_ads = most_similar(by_ad, by_query)
        of_queries = np.column_stack(
            [_mean_rate(similar_queries, query_counts), _mean_rate(by_query, ad_counts)]
        )
        of_ads = np.where(np.diff(similar_ads.offsets) > 0, _mean_rate(similar_ads, ad_counts), np.nan)
        return replace(
            self,
            queries=queries,
            ads=ads,
            pairs=pairs,
            ends=ends,
            pair_clicks=edges.clicks,
            query_counts=query_counts,
            ad_counts=ad_counts,
            by_query=padded(of_queries, len(queries) + 1),
            by_ad=np.append(of_ads, np.nan),
        )


def _mean_rate(similar: Sparse, counts: np.ndarray) -> np.ndarray:
    rates = (counts[:, 0] + PRIOR) / (counts[:, 1] + PRIOR)
    weighted, weights = (run_sums(similar.offsets, similar.values * by) for by in (rates[similar.columns], 1))
    return np.log((weighted + SIMILARITY_PRIOR) / (weights + SIMILARITY_PRIOR))
