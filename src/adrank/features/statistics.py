"""Click statistics: clicks over expected clicks, each shrunk toward its parent. Tagami's group 6, extended.

rate = (clicks + prior x parent's rate) / (expected + prior). Beside each rate stands the key's share of all
expected clicks. A plain count would grow with the log, and a model would mistake it for a trend.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.kernels import kernel
from adrank.core.keys import KEY, KeyIndex, mix_two, slot_of
from adrank.core.prefetch import prefetch
from adrank.features.encoding import LINEAGE, EncodedTables
from adrank.features.exposure import padded
from adrank.features.group import CountedBatch, FeatureGroup, FeatureKind

SOURCES = [*LINEAGE, "ad", "query", "page", "user", "site", "always"]
SHARE_SCALE = 10_000
_AD = len(LINEAGE)
_NESTED = ["advertiser_id", "account_id", "campaign_id", "ad_group_id", "creative_id", "ad"]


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
    chosen, parent = [], ""
    for level in _NESTED if extended else ["advertiser_id", "ad"]:
        if level in present:
            prior = 4.0 if level == "ad" else 8.0
            chosen.append(
                Statistic(level, parent=parent, prior=prior, recent=extended and timed and level == "ad")
            )
            parent = chosen[-1].name
    chosen.append(Statistic("query", "ad", "ad"))
    if extended:
        chosen += [Statistic(source) for source in ("keyword_id", "categories", "query", "page")]
        chosen += [Statistic("user", prior=2.0, recent=timed), Statistic("site", "ad", "ad", 8.0)]
        chosen += [Statistic("page", "ad", "ad"), Statistic("query", "advertiser_id", "query")]
        chosen += [Statistic("query", "categories", "query")]
    return [one for one in chosen if {one.left, one.right} <= present | {"always"}]


class ClickStatistics(FeatureGroup):
    plan: np.ndarray  # int64 (statistics, 4): left source, right source, parent or -1, recent
    priors: np.ndarray
    index: KeyIndex
    counts: np.ndarray  # float32 (keys, 4): clicks and expected clicks, then both again, fading
    all_expected: float = 0.0

    @staticmethod
    def empty(statistics: list[Statistic]) -> ClickStatistics:
        names = ["", *(one.name for one in statistics)]
        columns: dict[str, FeatureKind] = {}
        for one in statistics:
            columns |= {f"click rate of {one.name}": "rate", f"traffic share of {one.name}": "number"}
            if one.recent:
                columns[f"recent change of {one.name}"] = "rate"
        plan = [
            (SOURCES.index(one.left), SOURCES.index(one.right), names.index(one.parent) - 1, one.recent)
            for one in statistics
        ]
        priors, counts = np.array([one.prior for one in statistics]), np.zeros((0, 4), np.float32)
        return ClickStatistics(
            np.array(plan, np.int64),
            priors,
            KeyIndex.empty(),
            counts,
            title="click statistics",
            columns=columns,
        )

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        keys = self._keys(batch, tables)
        _rates(
            keys,
            self.plan,
            self.priors,
            self.index.keys,
            self.index.slots,
            self.counts,
            self.all_expected,
            out,
        )

    def counted(self, past: CountedBatch) -> Self:
        index, numbers = self.index.extended(self._keys(past.batch, past.tables).ravel())
        counts = padded(self.counts, len(index))
        _add(numbers.reshape(len(self.plan), -1), past.clicks, past.expected, past.fade, counts)
        return replace(
            self, index=index, counts=counts, all_expected=self.all_expected + float(past.expected.sum())
        )

    def _keys(self, batch: Batch, tables: EncodedTables) -> np.ndarray:
        sides = (
            tables.query.keys[batch.query],
            tables.page.keys[batch.page],
            tables.user.keys[batch.user],
            tables.site.keys[batch.site],
        )
        return _keys(self.plan, batch.offsets, sides, batch.ad, tables.ad.keys, tables.ad.lineage)


@kernel
def _keys(
    plan: np.ndarray,
    offsets: np.ndarray,
    sides: tuple[np.ndarray, ...],
    ad: np.ndarray,
    ad_keys: np.ndarray,
    lineage: np.ndarray,
) -> np.ndarray:
    keys, sources = np.empty((len(plan), len(ad)), KEY), np.ones(_AD + len(sides) + 2, KEY)
    for request in range(len(offsets) - 1):
        for side in range(len(sides)):
            sources[_AD + 1 + side] = sides[side][request]
        for row in range(offsets[request], offsets[request + 1]):
            prefetch(lineage, _AD * ad[min(row + 8, len(ad) - 1)])
            for level in range(_AD):
                sources[level] = lineage[ad[row], level]
            sources[_AD] = ad_keys[ad[row]]
            for one in range(len(plan)):
                pair = mix_two(sources[plan[one, 0]], sources[plan[one, 1]])
                keys[one, row] = mix_two(pair, np.uint64(one + 1))
    return keys


@kernel
def _add(
    numbers: np.ndarray, clicks: np.ndarray, expected: np.ndarray, fade: float, counts: np.ndarray
) -> None:
    # Summed apart, because float32 loses small steps on a large total.
    new = np.zeros((len(counts), 2))
    for one in range(len(numbers)):
        for row in range(len(clicks)):
            if numbers[one, row] >= 0:
                new[numbers[one, row], 0] += clicks[row]
                new[numbers[one, row], 1] += expected[row]
    for key in range(len(counts)):
        for part in range(2):
            counts[key, part] += new[key, part]
            counts[key, part + 2] = fade * counts[key, part + 2] + new[key, part]


@kernel
def _rates(
    keys: np.ndarray,
    plan: np.ndarray,
    priors: np.ndarray,
    known: np.ndarray,
    slots: np.ndarray,
    counts: np.ndarray,
    all_expected: float,
    out: np.ndarray,
) -> None:
    rates, column = np.ones((len(plan) + 1, keys.shape[1]), np.float32), 0
    for one in range(len(plan)):
        prior, parents, recent = priors[one], rates[plan[one, 2]], plan[one, 3]
        for row in range(keys.shape[1]):
            # A lookup is three steps through memory, so each is asked for some rows ahead.
            last, mask = keys.shape[1] - 1, np.uint64(len(slots) - 1)
            prefetch(slots, keys[one, min(row + 16, last)] & mask)
            coming = slots[keys[one, min(row + 8, last)] & mask]
            prefetch(known, coming)
            prefetch(counts, 4 * coming)
            number, rate = slots[slot_of(known, slots, keys[one, row])], parents[row]
            if number >= 0:
                clicks, expected = counts[number, 0], counts[number, 1]
                rate = (clicks + prior * rate) / (expected + prior)
                out[column + 1, row] = math.log1p(SHARE_SCALE * expected / (all_expected + 1)) / 4
                if recent:
                    lately = (counts[number, 2] + 2 * prior * rate) / (counts[number, 3] + 2 * prior)
                    out[column + 2, row] = math.log(lately / rate)
            rates[one, row] = rate
            out[column, row] = math.log(rates[one, row])
        column += 2 + recent
