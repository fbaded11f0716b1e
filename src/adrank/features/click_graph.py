"""The click rates of similar queries (Sim-Q) and of similar ads (Sim-A), as Dave defines them."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import KeyIndex, mix, number_of
from adrank.core.packed import Packed, pack
from adrank.core.ragged import Sparse, run_sums
from adrank.features.encoded import EncodedTables
from adrank.features.exposure import padded
from adrank.features.group import CountedBatch, FeatureGroup
from adrank.index.click_graph import ClickEdges, most_similar, unit_edges

SIM_Q = "click rate of similar queries"
SIM_A = "click rate of similar ads"
# In expected clicks.
PRIOR = 4.0
# In similarity, so that a faint neighbour moves the estimate little.
SIMILARITY_PRIOR = 0.3


class _Rates(NamedTuple):
    queries: tuple[np.ndarray, np.ndarray]
    ads: tuple[np.ndarray, np.ndarray]
    by_query: np.ndarray
    by_ad: np.ndarray


class ClickGraph(FeatureGroup, tag="click graph"):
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
        return ClickGraph(
            queries=KeyIndex.empty(),
            ads=KeyIndex.empty(),
            pairs=KeyIndex.empty(),
            ends=np.zeros((0, 2), np.int32),
            pair_clicks=np.zeros(0),
            query_counts=np.zeros((0, 2)),
            ad_counts=np.zeros((0, 2)),
            by_query=np.zeros((1, 2)),
            by_ad=np.full(1, np.nan),
            title="click graph",
            columns={SIM_Q: "rate", SIM_A: "rate"},
        )

    @cached_property
    def _packed(self) -> Packed[_Rates]:
        return pack(_Rates(self.queries.arrays, self.ads.arrays, self.by_query, self.by_ad))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _fill(self._packed, batch.offsets, batch.query, tables.query.keys, batch.ad, tables.ad.keys, out)

    def counted(self, past: CountedBatch) -> Self:
        keys = past.batch.spread(past.tables.query.keys[past.batch.query])
        rows = np.flatnonzero(keys)
        query_keys = keys[rows]
        ad_keys = past.tables.ad.keys[past.batch.ad[rows]]
        clicks = past.clicks[rows]
        expected = past.expected[rows]
        queries, query = self.queries.extended(query_keys)
        ads, ad = self.ads.extended(ad_keys)

        clicked = clicks > 0
        pairs, pair = self.pairs.extended(mix(query_keys[clicked], ad_keys[clicked]))
        ends = padded(self.ends, len(pairs))
        ends[pair] = np.column_stack([query[clicked], ad[clicked]])
        pair_clicks = padded(self.pair_clicks, len(pairs)) + np.bincount(pair, clicks[clicked], len(pairs))
        edges = ClickEdges(left=ends[:, 0], right=ends[:, 1], clicks=pair_clicks)

        def added(counts: np.ndarray, owners: np.ndarray, size: int) -> np.ndarray:
            sums = [np.bincount(owners, values, size) for values in (clicks, expected)]
            return padded(counts, size) + np.column_stack(sums)

        query_counts = added(self.query_counts, query, len(queries))
        ad_counts = added(self.ad_counts, ad, len(ads))
        similar_queries = most_similar(*unit_edges(edges, len(queries), len(ads)))
        edges_by_ad, edges_by_query = unit_edges(edges.reversed(), len(ads), len(queries))
        similar_ads = most_similar(edges_by_ad, edges_by_query)
        by_query = [_mean_rate(similar_queries, query_counts), _mean_rate(edges_by_query, ad_counts)]
        by_ad = np.where(np.diff(similar_ads.offsets) > 0, _mean_rate(similar_ads, ad_counts), np.nan)
        return replace(
            self,
            queries=queries,
            ads=ads,
            pairs=pairs,
            ends=ends,
            pair_clicks=pair_clicks,
            query_counts=query_counts,
            ad_counts=ad_counts,
            by_query=padded(np.column_stack(by_query), len(queries) + 1),
            by_ad=np.append(by_ad, np.nan),
        )


def _mean_rate(similar: Sparse, counts: np.ndarray) -> np.ndarray:
    """Returns, for each node, the log of its neighbours' click rate, weighted by their similarity."""
    clicks, expected = counts.T
    rates = (clicks + PRIOR) / (expected + PRIOR)
    weighted = run_sums(similar.offsets, similar.values * rates[similar.columns])
    weights = run_sums(similar.offsets, similar.values)
    return np.log((weighted + SIMILARITY_PRIOR) / (weights + SIMILARITY_PRIOR))


@kernel
def _fill(
    packed: Packed[_Rates],
    offsets: np.ndarray,
    query_rows: np.ndarray,
    query_keys: np.ndarray,
    ad_rows: np.ndarray,
    ad_keys: np.ndarray,
    out: np.ndarray,
) -> None:
    rates = packed.value
    for request in range(len(query_rows)):
        query = number_of(rates.queries, query_keys[query_rows[request]])
        for row in range(offsets[request], offsets[request + 1]):
            of_ad = rates.by_ad[number_of(rates.ads, ad_keys[ad_rows[row]])]
            out[0, row] = rates.by_query[query, 0]
            out[1, row] = rates.by_query[query, 1] if np.isnan(of_ad) else of_ad
