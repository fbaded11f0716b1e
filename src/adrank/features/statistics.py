"""Click statistics: clicks over expected clicks, each shrunk toward its parent. Tagami's group 6, extended.

rate = (clicks + prior x parent's rate) / (expected + prior). Beside each rate stands the key's share of all
expected clicks. A plain count would grow with the log, and a model would mistake it for a trend.
"""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, mix_two, number_of
from adrank.core.packed import Packed, pack
from adrank.core.prefetch import prefetch
from adrank.features.encoded import LINEAGE, EncodedTables
from adrank.features.exposure import padded
from adrank.features.group import CountedBatch, FeatureGroup, FeatureKind

# What a statistic can be keyed by.
SOURCES = [*LINEAGE, "ad", "query", "page", "user", "site", "always"]
SHARE_SCALE = 10_000
_AD = SOURCES.index("ad")
_SOURCE_COUNT = len(SOURCES)
_NESTED = ["advertiser_id", "account_id", "campaign_id", "ad_group_id", "creative_id", "ad"]
# The columns of a plan, and of the counts.
_LEFT, _RIGHT, _PARENT, _HAS_RECENT = range(4)
_CLICKS, _EXPECTED, _RECENT_CLICKS, _RECENT_EXPECTED = range(4)

type _Sides = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Statistic(NamedTuple):
    left: str
    right: str = "always"
    parent: str = ""  # the name of an earlier statistic
    prior: float = 4.0  # in expected clicks
    recent: bool = False  # whether it also has a rate that forgets

    @property
    def name(self) -> str:
        sources = [self.left] if self.right == "always" else [self.left, self.right]
        return " x ".join(source.removesuffix("_id").replace("_", " ") for source in sources)


def choose_statistics(present: set[str], extended: bool, timed: bool) -> list[Statistic]:
    """Returns the statistics whose sources the log has."""
    chosen = []
    parent = ""
    for level in _NESTED if extended else ["advertiser_id", "ad"]:
        if level in present:
            is_ad = level == "ad"
            recent = extended and timed and is_ad
            chosen.append(Statistic(level, parent=parent, prior=4.0 if is_ad else 8.0, recent=recent))
            parent = chosen[-1].name
    chosen.append(Statistic("query", "ad", parent="ad"))
    if extended:
        chosen += [
            Statistic("keyword_id"),
            Statistic("categories"),
            Statistic("query"),
            Statistic("page"),
            Statistic("user", prior=2.0, recent=timed),
            Statistic("site", "ad", parent="ad", prior=8.0),
            Statistic("page", "ad", parent="ad"),
            Statistic("query", "advertiser_id", parent="query"),
            Statistic("query", "categories", parent="query"),
        ]
    known = present | {"always"}
    return [statistic for statistic in chosen if {statistic.left, statistic.right} <= known]


class _Counts(NamedTuple):
    plan: np.ndarray
    priors: np.ndarray
    lookup: tuple[np.ndarray, np.ndarray]
    counts: np.ndarray
    all_expected: float


class ClickStatistics(FeatureGroup, tag="click statistics"):
    plan: np.ndarray  # int64 (statistics, 4): left source, right source, parent or -1, recent
    priors: np.ndarray
    index: KeyIndex
    counts: np.ndarray  # float32 (keys, 4): clicks and expected clicks, then both again, fading
    all_expected: float = 0.0

    @staticmethod
    def empty(statistics: list[Statistic]) -> ClickStatistics:
        numbers = {statistic.name: number for number, statistic in enumerate(statistics)}
        columns: dict[str, FeatureKind] = {}
        plan = []
        for statistic in statistics:
            columns[f"click rate of {statistic.name}"] = "rate"
            columns[f"traffic share of {statistic.name}"] = "number"
            if statistic.recent:
                columns[f"recent change of {statistic.name}"] = "rate"
            sources = map(SOURCES.index, (statistic.left, statistic.right))
            plan.append([*sources, numbers.get(statistic.parent, -1), statistic.recent])
        return ClickStatistics(
            plan=np.array(plan, np.int64),
            priors=np.array([statistic.prior for statistic in statistics]),
            index=KeyIndex.empty(),
            counts=np.zeros((0, 4), np.float32),
            title="click statistics",
            columns=columns,
        )

    @cached_property
    def _packed(self) -> Packed[_Counts]:
        return pack(_Counts(self.plan, self.priors, self.index.arrays, self.counts, self.all_expected))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _write_rates(self._packed, self._keys(batch, tables), out)

    def counted(self, past: CountedBatch) -> Self:
        index, numbers = self.index.extended(self._keys(past.batch, past.tables).ravel())
        counts = padded(self.counts, len(index))
        _add(numbers.reshape(len(self.plan), -1), past.clicks, past.expected, past.fade, counts)
        all_expected = self.all_expected + float(past.expected.sum())
        return replace(self, index=index, counts=counts, all_expected=all_expected)

    def _keys(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        """Returns each statistic's key for each row."""
        rows = (batch.query, batch.page, batch.user, batch.site)
        keys = (tables.query.keys, tables.page.keys, tables.user.keys, tables.site.keys)
        return _keys(self.plan, batch.offsets, rows, keys, batch.ad, tables.ad.keys, tables.ad.lineage)


@kernel
def _keys(
    plan: np.ndarray,
    offsets: np.ndarray,
    side_rows: _Sides,
    side_keys: _Sides,
    ad_rows: np.ndarray,
    ad_keys: np.ndarray,
    lineage: np.ndarray,
) -> np.ndarray:
    keys = np.empty((len(plan), len(ad_rows)), KEY)
    sources = np.ones(_SOURCE_COUNT, KEY)
    # Many logs have no hierarchy, and then the lineage is not worth fetching from memory.
    uses_lineage = False
    for statistic in range(len(plan)):
        uses_lineage |= min(plan[statistic, _LEFT], plan[statistic, _RIGHT]) < _AD
    for request in range(len(offsets) - 1):
        for side in range(len(side_rows)):
            sources[_AD + 1 + side] = side_keys[side][side_rows[side][request]]
        for row in range(offsets[request], offsets[request + 1]):
            if uses_lineage:
                prefetch(lineage, _AD * ad_rows[min(row + 8, len(ad_rows) - 1)])
                for level in range(_AD):
                    sources[level] = lineage[ad_rows[row], level]
            sources[_AD] = ad_keys[ad_rows[row]]
            for statistic in range(len(plan)):
                pair = mix_two(sources[plan[statistic, _LEFT]], sources[plan[statistic, _RIGHT]])
                keys[statistic, row] = mix_two(pair, np.uint64(statistic + 1))
    return keys


@kernel
def _add(
    numbers: np.ndarray, clicks: np.ndarray, expected: np.ndarray, fade: float, counts: np.ndarray
) -> None:
    # The new counts are summed apart, because float32 loses small steps on a large total.
    new = np.zeros((len(counts), 2))
    for statistic in range(len(numbers)):
        for row in range(len(clicks)):
            number = numbers[statistic, row]
            if number >= 0:
                new[number, _CLICKS] += clicks[row]
                new[number, _EXPECTED] += expected[row]
    for number in range(len(counts)):
        for total, recent in ((_CLICKS, _RECENT_CLICKS), (_EXPECTED, _RECENT_EXPECTED)):
            counts[number, total] += new[number, total]
            counts[number, recent] = fade * counts[number, recent] + new[number, total]


@kernel
def _write_rates(packed: Packed[_Counts], keys: np.ndarray, out: np.ndarray) -> None:
    plan, priors, index, counts, all_expected = packed.value
    known, slots = index
    mask = np.uint64(len(slots) - 1)
    last = keys.shape[1] - 1
    # The last row stays 1, and is the parent of the statistics that have none.
    rates = np.ones((len(plan) + 1, keys.shape[1]), np.float32)
    column = 0
    for statistic in range(len(plan)):
        prior = priors[statistic]
        parents = rates[plan[statistic, _PARENT]]
        has_recent = plan[statistic, _HAS_RECENT]
        for row in range(keys.shape[1]):
            key = keys[statistic, row]
            # A statistic of the query, page or user is the same for a request's rows.
            if row and key == keys[statistic, row - 1] and parents[row] == parents[row - 1]:
                rates[statistic, row] = rates[statistic, row - 1]
                for copied in range(column, column + 2 + has_recent):
                    out[copied, row] = out[copied, row - 1]
                continue
            # A lookup is three steps through memory, so each is asked for some rows ahead.
            prefetch(slots, keys[statistic, min(row + 16, last)] & mask)
            coming = slots[keys[statistic, min(row + 8, last)] & mask]
            prefetch(known, coming)
            prefetch(counts, 4 * coming)
            number = number_of(index, key)
            rate = parents[row]
            if number >= 0:
                expected = counts[number, _EXPECTED]
                rate = (counts[number, _CLICKS] + prior * rate) / (expected + prior)
                out[column + 1, row] = math.log1p(SHARE_SCALE * expected / (all_expected + 1)) / 4
                if has_recent:
                    recent_clicks = counts[number, _RECENT_CLICKS] + 2 * prior * rate
                    recent_rate = recent_clicks / (counts[number, _RECENT_EXPECTED] + 2 * prior)
                    out[column + 2, row] = math.log(recent_rate / rate)
            rates[statistic, row] = rate
            out[column, row] = math.log(rates[statistic, row])
        column += 2 + has_recent
