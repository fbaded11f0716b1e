"""The ads that are being served: a model's own, and a small segment of those whose text was edited since.

An edit of an ad's bid, status, dates or cap is written in place. Any other edit moves the ad to the recent
segment. Its rows are numbered after the base segment's, and its old row is marked as removed.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from adrank.core.keys import RowsByKey, key_of
from adrank.core.money import NO_MONEY
from adrank.core.packed import pack
from adrank.core.ragged import INDEX
from adrank.features.categories import subcategories
from adrank.features.documents import ad_document
from adrank.features.encoded import NOBODY
from adrank.index.delivery import REMOVED, REPRICED
from adrank.index.search import SearchArrays
from adrank.io.rows import TableRow, table_of
from adrank.models.artifact import ModelArtifact, RetrievalSettings
from adrank.models.indexing import ranked_inventory
from adrank.models.inventory import Inventory
from adrank.text.spelling import Corrector
from adrank.text.words import Tokeniser


def _has_text(inventory: Inventory) -> np.ndarray:
    has_text = np.zeros(len(inventory), bool)
    for name in inventory.ads.labels.keys() & {"title", "description"}:
        has_text |= np.diff(inventory.ads.labels[name].offsets) > 0
    return has_text


class Segment:
    """An inventory, made ready for the kernels."""

    def __init__(self, inventory: Inventory, retrieval: RetrievalSettings, first_row: int = 0) -> None:
        self.inventory = inventory
        self.ads = inventory.ads
        self.encoded = inventory.entities.encoded
        self.delivery = inventory.delivery
        self.first_row = first_row
        self.has_bids = bool(inventory.delivery.bids.max() != NO_MONEY) or inventory.campaigns.has_bids
        self.repriced = np.empty(0, INDEX)
        self._repriced_buffer = self.repriced
        self.packed_delivery = pack(inventory.delivery)
        self.packed_indexes = pack(
            SearchArrays(
                rules=inventory.rules,
                delivery=inventory.delivery,
                by_key=inventory.entities.index.arrays,
                by_words=inventory.by_words,
                by_meaning=inventory.by_meaning,
                keywords=inventory.by_keyword.keys.arrays,
                bidder_offsets=inventory.by_keyword.ads.offsets,
                bidders=inventory.by_keyword.ads.columns,
                has_text=_has_text(inventory),
                base_rates=inventory.base_rates,
                uses_words="words" in retrieval.sources,
                ads_a_keyword=retrieval.by_keyword,
            )
        )

    def set_bid(self, row: int, bid: int) -> None:
        if self.delivery.bids.item(row) != bid:
            self.delivery.bids[row] = bid
            self.has_bids |= bid != NO_MONEY
            self._mark_repriced(np.array([row]))

    def reprice_campaigns(self, keys: np.ndarray, bids: np.ndarray) -> None:
        """Notes that these campaigns now have these bids for their ads that have none."""
        has_such_ads = self._ads_without_bids.index.find(keys) >= 0
        self.has_bids |= bool((bids[has_such_ads] != NO_MONEY).any())
        self._mark_repriced(self._ads_without_bids.with_any(keys))

    @cached_property
    def _ads_without_bids(self) -> RowsByKey:
        rows = np.flatnonzero(self.delivery.bids[: len(self.ads)] == NO_MONEY)
        return RowsByKey(rows, self.delivery.campaigns)

    @cached_property
    def ads_by_product(self) -> RowsByKey:
        return RowsByKey(np.flatnonzero(self.delivery.products), self.delivery.products)

    @cached_property
    def subcategories(self) -> dict[int, list[int]]:
        labels = self.ads.labels.get("categories")
        return subcategories(labels.names.tolist() if labels else [], paths=[])

    def _mark_repriced(self, rows: np.ndarray) -> None:
        rows = rows[self.delivery.flags[rows] & REPRICED == 0]
        self.delivery.flags[rows] |= REPRICED
        count = len(self.repriced) + len(rows)
        if count > len(self._repriced_buffer):
            self._repriced_buffer = np.resize(self.repriced, 2 * count)
        self._repriced_buffer[len(self.repriced) : count] = rows
        self.repriced = self._repriced_buffer[:count]


class RecentAds(NamedTuple):
    """What `LiveInventory.index_recent` prepares, which takes too long for the thread that decides."""

    segment: Segment
    corrector: Corrector
    id_order: np.ndarray


# It takes a segment, some of its rows, and their places among all rows unless they are all of them.
type SegmentFunction = Callable[[Segment, np.ndarray, np.ndarray | None], Sequence[np.ndarray]]


class LiveInventory:
    def __init__(self, artifact: ModelArtifact) -> None:
        self._artifact = artifact
        self._recent: RecentAds | None = None
        self.base = Segment(artifact.inventory, artifact.retrieval)
        self.listed = artifact.inventory.listed
        self.corrector = artifact.vocabulary.language.corrector
        self._set_segments([self.base])

    def _set_segments(self, segments: list[Segment]) -> None:
        self.segments = segments
        self.longest_keyword = max(segment.inventory.longest_keyword for segment in segments)
        self.has_clauses = any(len(segment.inventory.rules.keys) for segment in segments)
        self.has_words = any(len(segment.encoded.texts.analyzed.words) for segment in segments)

    @property
    def has_bids(self) -> bool:
        return self.base.has_bids or self.segments[-1].has_bids

    def row_of(self, key: int) -> int:
        """Returns the row of an ad, or -1."""
        for segment in reversed(self.segments):
            row = segment.inventory.entities.index.get(key)
            if row >= 0:
                return -1 if segment.delivery.flags.item(row) & REMOVED else segment.first_row + row
        return -1

    def row_of_product(self, key: int) -> int:
        """Returns the row of an ad for a product, or else of the ad with this id, or -1."""
        for segment in reversed(self.segments):
            for row in segment.ads_by_product.with_key(key).tolist():
                if not segment.delivery.flags.item(row) & REMOVED:
                    return segment.first_row + row
        return self.row_of(key)

    def with_subcategories(self, columns: np.ndarray) -> np.ndarray:
        """Returns the sorted columns of these categories and of all that are below them."""
        tables = [self._inferred_subcategories, *(segment.subcategories for segment in self.segments)]
        covered = set(columns.tolist())
        covered.update([below for column in covered for table in tables for below in table.get(column, ())])
        return np.array(sorted(covered), INDEX)

    @cached_property
    def _inferred_subcategories(self) -> dict[int, list[int]]:
        paths = [path for known in self._artifact.vocabulary.category_sets for path in known.names.tolist()]
        return subcategories([path[-1] for path in paths], paths)

    def rows_of(self, keys: np.ndarray) -> np.ndarray:
        """Returns the rows of ads. One that was never there gets one of NOBODY's rows."""
        rows = self.base.inventory.entities.rows_of(keys)
        if self._recent:
            recent_rows = self._recent.segment.inventory.entities.index.find(keys)
            rows = np.where(recent_rows < 0, rows, recent_rows + self._recent.segment.first_row)
        return rows.astype(INDEX, copy=False)

    def locate(self, row: int) -> tuple[Segment, int]:
        segment = self.segments[-1]
        return (segment, row - segment.first_row) if row >= segment.first_row else (self.base, row)

    def by_segment(self, rows: np.ndarray, compute: SegmentFunction) -> Sequence[np.ndarray]:
        """Computes some arrays for live rows, a segment at a time. The last axis of each follows `rows`."""
        recent = self.segments[-1]
        if not self._recent or rows.max(initial=0) < recent.first_row:
            return compute(self.base, rows, None)
        is_recent = rows >= recent.first_row
        base_places = np.flatnonzero(~is_recent)
        recent_places = np.flatnonzero(is_recent)
        of_base = compute(self.base, rows[base_places], base_places)
        of_recent = compute(recent, rows[recent_places] - INDEX(recent.first_row), recent_places)
        order = np.argsort(np.append(base_places, recent_places))
        return [
            np.concatenate(pair, axis=-1).take(order, axis=-1)
            for pair in zip(of_base, of_recent, strict=True)
        ]

    def delivery_columns(self, names: Sequence[str], rows: np.ndarray) -> Sequence[np.ndarray]:
        """Returns these rows of some of `Delivery`'s arrays."""
        return self.by_segment(
            rows, lambda segment, ads, _: [getattr(segment.delivery, name).take(ads) for name in names]
        )

    def id_order(self, rows: np.ndarray) -> np.ndarray:
        """Returns numbers that are in the order of these ads' ids."""
        order = rows.astype(np.int64)
        if self._recent:
            is_recent = rows >= self._recent.segment.first_row
            recent_order = self._recent.id_order[order[is_recent] - self._recent.segment.first_row]
            order = (order + 1 << 32) - 1
            order[is_recent] = recent_order
        return order

    def update_terms(self, ad_id: str, ad: TableRow | None) -> None:
        """Takes over an ad's bid, status, dates and cap, or with None removes it."""
        self.listed = True
        if (live_row := self.row_of(key_of(ad_id))) < 0:
            return
        segment, row = self.locate(live_row)
        if ad is None:
            segment.delivery.flags[row] |= REMOVED
        else:
            segment.delivery.update(row, ad)
            segment.set_bid(row, ad.money.get("bid", NO_MONEY))

    def index_recent(self, ads: dict[str, TableRow]) -> RecentAds:
        """Encodes and indexes all the ads whose text differs from the base segment's. It changes nothing."""
        artifact = self._artifact
        language = artifact.vocabulary.language
        table = table_of(ads)
        document = ad_document(table.stacked(NOBODY), Tokeniser(), language.analyzer.language)
        inventory = ranked_inventory(artifact, table, document, listed=True)
        segment = Segment(inventory, artifact.retrieval, first_row=len(self.base.encoded.keys))
        stems = frozenset(document.tokeniser.spelt.values())
        places = [bisect_left(self.base.ads.ids, ad_id) for ad_id in table.ids.tolist()]
        return RecentAds(
            segment=segment,
            corrector=Corrector(language.speller, language.embeddings, language.analyzer.grammar, stems),
            id_order=np.array(places, np.int64) << 32 | np.arange(len(table)),
        )

    def install_recent(self, recent: RecentAds) -> None:
        replaced = self.base.inventory.entities.index.find(recent.segment.ads.keys)
        self.base.delivery.flags[replaced[replaced >= 0]] |= REMOVED
        self._recent = recent
        self.listed = True
        self.corrector = recent.corrector
        self._set_segments([self.base, recent.segment])
