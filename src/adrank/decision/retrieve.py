"""The second stage: the ads that a request considers.

They are the ones that it names, or those found for its query or page, or else the best for its user and site.
Searches pass over ineligible ads. They also judge relevance, to know when they have to look further.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adrank.core.keys import keys_of
from adrank.core.ragged import INDEX
from adrank.decision.engine import Engine
from adrank.decision.parse import NO_KEYS, RequestBatch
from adrank.decision.request import as_id
from adrank.features.encoded import EncodedTable
from adrank.features.match import MEANING, match_text, request_texts
from adrank.features.relevance import judge_relevance
from adrank.index.eligibility import ELIGIBLE, AdFilter
from adrank.index.search import search_by_merit, search_text
from adrank.models.live import Segment

_NO_ROWS = np.empty(0, INDEX)
_NO_PROOFS = np.empty(0, np.float32)


class Retrieved(NamedTuple):
    """One request's ads, as rows of the live inventory."""

    rows: np.ndarray
    # Only of ads that the request names, in order. Nothing has checked these yet.
    ids: list[str] | None = None
    # Only of ads that were found for a text.
    is_relevant: np.ndarray | None = None


def retrieve(engine: Engine, requests: RequestBatch) -> list[Retrieved]:
    return [Search(engine, requests, number).run() for number in range(len(requests.parsed))]


class Search:
    """The search for one request of a batch."""

    def __init__(self, engine: Engine, requests: RequestBatch, number: int) -> None:
        self.engine = engine
        self.settings = engine.artifact.retrieval
        self.requests = requests
        self.number = number
        self.parsed = requests.parsed[number]
        self.filter = requests.filters[number]

    def run(self) -> Retrieved:
        if (candidates := self.parsed.request.candidates) is not None:
            ids = sorted(set(map(as_id, candidates)))
            return Retrieved(self.engine.inventory.rows_of(keys_of(ids)), ids)
        queries, query = self._side("query")
        if queries.keys.item(query):
            return self._for_text("query")
        if self.parsed.page.table.has_terms(self.parsed.page.row) and self.engine.inventory.has_words:
            return self._for_text("page")
        return Retrieved(self._without_text())

    def _side(self, side: str) -> tuple[EncodedTable, int]:
        return getattr(self.requests.tables, side), self.requests.rows[side].item(self.number)

    def _for_text(self, side: str) -> Retrieved:
        slots = self.parsed.request.slots
        for widening in self.settings.widenings:
            count = widening * max(self.settings.by_text, slots)
            rows, _, is_relevant = self.by_text(side, count)
            relevant = rows[is_relevant]
            # One more advertiser than there are slots sets the last price.
            if len(relevant) < count or self._has_advertisers(relevant, slots + self.filter.is_priced):
                break
        # A searcher is shown the next best thing only where there is nothing else.
        wanted = slots if side == "page" else 1
        if "categories" in self.settings.sources and not self._has_advertisers(relevant, wanted):
            relevant = np.union1d(relevant, self._on_topic(side))
            rows = np.union1d(rows, relevant)
            is_relevant = np.isin(rows, relevant)
        return Retrieved(rows, is_relevant=is_relevant)

    def by_text(self, side: str, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns what every source finds for a query or a page, its relevance, and which of it passes."""
        table, text = self._side(side)
        texts = request_texts(table)
        gate = self.settings.gates[side]
        keyword_keys = self.filter.keys if side == "query" else self.parsed.page.keyword_keys
        clicked_keys, clicks_prove = self._clicked(side)
        parts = []
        for segment in self.engine.inventory.segments:
            rows, proven = search_text(
                segment.packed_indexes,
                self.engine.accounts.packed,
                tuple(self.filter),
                texts,
                text,
                keyword_keys,
                clicked_keys,
                clicks_prove,
                gate.searched_cosine,
                count,
                len(segment.repriced) > 0,
            )
            measures = match_text(texts, text, rows, segment.encoded)
            parts.append((_live_rows(segment, rows), proven, measures))
        if len(parts) > 1:
            rows, proven, measures = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        weights = self.engine.artifact.predictor.relevance[side]
        return rows, *judge_relevance(tuple(gate), weights, texts, text, rows, measures, proven, count)

    def _clicked(self, side: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the keys of the ads that were clicked for a query, page or user, and which that proves."""
        table, row = self._side(side)
        lists = self.engine.artifact.clicked.get(side)
        if not (lists and (span := lists.span(table.keys.item(row)))):
            return NO_KEYS, _NO_PROOFS
        keys = self.engine.inventory.base.ads.keys.take(lists.ads.columns[span])
        # Where ads have no words, a click is all that there is to go by.
        return keys, lists.ads.values[span] if self.engine.inventory.has_words else np.ones(
            len(keys), np.float32
        )

    def _has_advertisers(self, rows: np.ndarray, count: int) -> bool:
        """An advertiser gets one slot, so one with many good ads must not hide all the others."""
        if len(rows) < count or count <= 1:
            return len(rows) >= count
        # The first few usually settle it.
        return any(
            len(set(self.engine.inventory.delivery_columns(["advertisers"], part)[0].tolist())) >= count
            for part in (rows[: 4 * count], rows)
        )

    def _on_topic(self, side: str) -> np.ndarray:
        """Returns ads of a query's or a page's own category that are not far from it in meaning."""
        table, text = self._side(side)
        min_cosine = self.settings.gates[side].topical_cosine

        def search(segment: Segment) -> np.ndarray:
            rows = self._in_categories(segment, side, self.settings.category_scan)
            return rows[match_text(request_texts(table), text, rows, segment.encoded)[MEANING] >= min_cosine]

        return self._in_all_segments(search)

    def _without_text(self) -> np.ndarray:
        slots = self.parsed.request.slots
        for widening in self.settings.widenings:
            count = widening * max(self.settings.by_merit, slots)
            best = self._best(count)
            if len(best) < count:
                return best
            if self._has_advertisers(best, slots + 1):
                break
        return np.unique(np.concatenate([best, self._of_interest("user"), self._of_interest("page")]))

    def _best(self, count: int) -> np.ndarray:
        return self._in_all_segments(lambda segment: self._by_merit(segment, self.filter, count))

    def _of_interest(self, side: str) -> np.ndarray:
        """Returns the best ads of a user's or a page's categories, and those that were clicked for it."""
        clicked = self.engine.inventory.rows_of(self._clicked(side)[0])
        eligible = clicked[self.engine.refusals(self.filter, clicked) == ELIGIBLE]
        return np.append(eligible, self._in_all_segments(lambda segment: self._in_categories(segment, side)))

    def _in_categories(self, segment: Segment, side: str, scan: int | None = None) -> np.ndarray:
        table, row = self._side(side)
        offsets, all_categories, _ = table.categories
        categories = all_categories[offsets[row] : offsets[row + 1]]
        if len(self.filter.categories):
            categories = np.intersect1d(categories, self.filter.categories)
        if not (len(categories) and len(segment.inventory.rules.categories)):
            return _NO_ROWS
        return self._by_merit(
            segment, self.filter._replace(categories=categories), self.settings.by_category, scan
        )

    def _by_merit(
        self, segment: Segment, ad_filter: AdFilter, count: int, scan: int | None = None
    ) -> np.ndarray:
        ordered = segment.inventory.by_merit[:scan]
        accounts = self.engine.accounts.packed
        return search_by_merit(
            segment.packed_indexes, accounts, tuple(ad_filter), ordered, segment.repriced, count
        )

    def _in_all_segments(self, search: Callable[[Segment], np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [_live_rows(segment, search(segment)) for segment in self.engine.inventory.segments]
        )


def _live_rows(segment: Segment, rows: np.ndarray) -> np.ndarray:
    return rows + INDEX(segment.first_row) if segment.first_row else rows
