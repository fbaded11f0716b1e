"""The second stage: the ads that a request considers, and how relevant they are.

They are the ones that it names, or those found for its query, product or page, or else the best for its user
and site. Searches pass over ineligible ads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adrank.core.keys import keys_of
from adrank.core.ragged import INDEX
from adrank.decision.engine import Engine
from adrank.decision.parse import NO_KEYS, RequestBatch
from adrank.decision.request import as_id
from adrank.decision.subject import Subject
from adrank.features.encoded import EncodedTable
from adrank.index.eligibility import ELIGIBLE, AdFilter
from adrank.index.search import search_by_merit, search_high_bids, search_text
from adrank.models.live import Segment
from adrank.relevance.likeness import matching_records

_NO_ROWS = np.empty(0, INDEX)
_NO_PROOFS = np.empty(0, np.float32)


class Retrieved(NamedTuple):
    """One request's ads, as rows of the live inventory."""

    rows: np.ndarray
    # Only of ads that the request names, in order. Nothing has checked these yet.
    ids: list[str] | None = None
    # Only where both the request and the inventory have words.
    relevance: np.ndarray | None = None
    # Which ads pass the gate. None lets all in.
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
        self.request = self.parsed.request
        self.filter = requests.filters[number]
        self.subject = requests.subjects[number]

    def run(self) -> Retrieved:
        if self.parsed.is_withheld:
            return Retrieved(_NO_ROWS)
        if self.request.candidates is not None:
            return self._named(sorted(set(map(as_id, self.request.candidates))))
        if self.subject:
            return self._for_subject(self.subject)
        page = self.parsed.page
        if self.request.page and not page.is_known and self.engine.inventory.has_words:
            # Nothing but its categories says what such a page is about.
            return Retrieved(self._in_all_segments(lambda segment: self._in_categories(segment, "page")))
        is_blank_search = self.request.query is not None and not self.request.page
        return Retrieved(_NO_ROWS if is_blank_search else self._without_text())

    def _side(self, side: str) -> tuple[EncodedTable, int]:
        return getattr(self.requests.tables, side), self.requests.rows[side].item(self.number)

    def _can_judge(self, subject: Subject) -> bool:
        return subject.has_words and self.engine.inventory.has_words

    def _named(self, ids: list[str]) -> Retrieved:
        """Named ads pass no gate, unless the request sets one."""
        rows = self.engine.inventory.rows_of(keys_of(ids))
        subject = self.subject
        if not subject:
            return Retrieved(rows, ids)
        relevance = self._live_relevance(subject, rows) if self._can_judge(subject) else None
        return Retrieved(rows, ids, relevance, self._gate(subject, relevance, np.ones(len(rows), bool)))

    def _for_subject(self, subject: Subject) -> Retrieved:
        slots = self.request.slots
        for widening in self.settings.widenings:
            count = widening * (self.settings.by_text + self.settings.by_slot * slots)
            rows, relevance, is_proven = self._search(subject, count)
            is_relevant = self._gate(subject, relevance, is_proven)
            relevant = rows[is_relevant]
            # One more advertiser than there are slots sets the last price.
            if 2 * len(relevant) < count or self._has_advertisers(relevant, slots + self.filter.is_priced):
                break
        return Retrieved(rows, None, relevance, is_relevant)

    def _gate(self, subject: Subject, relevance: np.ndarray | None, is_exempt: np.ndarray) -> np.ndarray:
        """Says which ads are relevant enough. `is_exempt` ones pass the default gate, but no given one."""
        if (min_relevance := self.request.min_relevance) is not None:
            return (np.zeros(len(is_exempt)) if relevance is None else relevance) >= min_relevance
        if relevance is None:
            return is_exempt
        return is_exempt | subject.judge(self.engine).passes(relevance, self._best_excluded(subject))

    def _best_excluded(self, subject: Subject) -> float:
        """An excluded ad still sets the bar, or leaving out the toilets would let the plungers in."""
        product = self.requests.products[self.number]
        if not (product or len(self.filter.excluded)):
            return 0.0
        rows = map(self.engine.inventory.row_of_product, self.filter.excluded.tolist())
        known = [row for row in (*rows, product.row if product else -1) if row >= 0]
        return self._live_relevance(subject, np.array(known, INDEX)).max() if known else 0.0

    def _live_relevance(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        (relevance,) = self.engine.inventory.by_segment(
            rows, lambda segment, ads, _: [self._relevance(subject, segment, ads)]
        )
        return relevance

    def _search(self, subject: Subject, count: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Returns what every source finds, its relevance, and which of it is proven relevant."""
        keyword_keys = {"query": self.filter.keys, "page": self.parsed.page.keyword_keys, "product": NO_KEYS}
        clicked_keys, clicks_prove = (
            (NO_KEYS, _NO_PROOFS) if subject.kind == "product" else self._clicked(subject.kind)
        )
        parts = []
        for segment in self.engine.inventory.segments:
            rows, is_proven = search_text(
                segment.packed_indexes,
                self.engine.accounts.packed,
                tuple(self.filter),
                subject.texts,
                subject.row,
                keyword_keys[subject.kind],
                clicked_keys,
                clicks_prove,
                self.settings.min_cosine,
                count,
                len(segment.repriced) > 0,
            )
            relevance = self._relevance(subject, segment, rows)
            parts.append((_live_rows(segment, rows), relevance, is_proven))
            if len(rows) >= count and len(more := self._high_bids(subject, segment, rows, relevance)):
                unproven = np.zeros(len(more), bool)
                parts.append((_live_rows(segment, more), self._relevance(subject, segment, more), unproven))
        rows, relevance, is_proven = parts[0]
        if len(parts) > 1:
            rows, relevance, is_proven = map(np.concatenate, zip(*parts, strict=True))
        return rows, relevance if self._can_judge(subject) else None, is_proven

    def _relevance(self, subject: Subject, segment: Segment, rows: np.ndarray) -> np.ndarray:
        if not subject.has_words:
            return np.zeros(len(rows))
        return subject.judge(self.engine).relevance(
            subject.texts, subject.row, segment.encoded.packed_words, rows
        )

    def _high_bids(
        self, subject: Subject, segment: Segment, found: np.ndarray, relevance: np.ndarray
    ) -> np.ndarray:
        """Returns further ads that match in the same words as the best one, and that bid most.

        A search by text alone would lose them among the many that match as well.
        """
        best = relevance.argmax()
        if not self.filter.is_priced or relevance.item(best) < subject.judge(self.engine).min_relevance:
            return _NO_ROWS
        words = matching_records(subject.texts, subject.row, segment.encoded.packed_words, found.item(best))
        accounts = self.engine.accounts.packed
        return search_high_bids(
            segment.packed_indexes, accounts, tuple(self.filter), words, found, self.settings.by_bid
        )

    def _clicked(self, side: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the keys of the ads that were clicked for a query, page or user, and which that proves."""
        table, row = self._side(side)
        lists = self.engine.artifact.clicked.get(side)
        if not (lists and (span := lists.span(table.keys.item(row)))):
            return NO_KEYS, _NO_PROOFS
        keys = self.engine.inventory.base.ads.keys.take(lists.ads.columns[span])
        if self.engine.inventory.has_words:
            return keys, lists.ads.values[span]
        # Where ads have no words, a click is all that there is to go by.
        return keys, np.ones(len(keys), np.float32)

    def _has_advertisers(self, rows: np.ndarray, count: int) -> bool:
        """An advertiser gets few slots, so one with many good ads must not hide all the others."""
        if len(rows) < count or count <= 1:
            return len(rows) >= count
        # The first few usually settle it.
        return any(
            len(set(self.engine.inventory.delivery_columns(["advertisers"], part)[0].tolist())) >= count
            for part in (rows[: 4 * count], rows)
        )

    def _without_text(self) -> np.ndarray:
        slots = self.request.slots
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

    def _in_categories(self, segment: Segment, side: str) -> np.ndarray:
        table, row = self._side(side)
        offsets, all_categories, _ = table.categories
        categories = self.engine.inventory.with_subcategories(all_categories[offsets[row] : offsets[row + 1]])
        if len(self.filter.categories):
            categories = np.intersect1d(categories, self.filter.categories)
        if not (len(categories) and len(segment.inventory.rules.categories)):
            return _NO_ROWS
        return self._by_merit(segment, self.filter._replace(categories=categories), self.settings.by_category)

    def _by_merit(self, segment: Segment, ad_filter: AdFilter, count: int) -> np.ndarray:
        accounts = self.engine.accounts.packed
        ordered = segment.inventory.by_merit
        return search_by_merit(
            segment.packed_indexes, accounts, tuple(ad_filter), ordered, segment.repriced, count
        )

    def _in_all_segments(self, search: Callable[[Segment], np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [_live_rows(segment, search(segment)) for segment in self.engine.inventory.segments]
        )


def _live_rows(segment: Segment, rows: np.ndarray) -> np.ndarray:
    return rows + INDEX(segment.first_row) if segment.first_row else rows
