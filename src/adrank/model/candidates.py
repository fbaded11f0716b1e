"""Which ads a request considers: the given ones, those found for its text, or those for its user and site."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adrank.data.keys import KEY, keys_of
from adrank.data.ragged import INDEX
from adrank.data.schema import plain_name
from adrank.features.encoding import Scene, category_columns
from adrank.features.relevance import SEARCHED_COSINE, least_relevance, match_measures, passing
from adrank.model.content import Content
from adrank.model.context import values_of
from adrank.model.inventory import advertisers_of
from adrank.model.request import Request, as_id
from adrank.model.scorer import weighted_sum
from adrank.retrieval.eligibility import REASONS, Ask, first_eligible, refusals, target_key
from adrank.retrieval.keywords import NO_QUERY, query_keys
from adrank.retrieval.lexical import USUAL_COUNT, search_words
from adrank.retrieval.nearest import search_vectors

BY_KEYWORD, POPULAR, BY_INTEREST = 30, 300, 100
WIDENINGS = (1, 10, 100)
_NONE = np.empty(0, INDEX)


class Candidates(NamedTuple):
    """In order of id."""

    rows: np.ndarray  # of the inventory's catalog
    keys: np.ndarray
    ids: list[str] | None = None  # where some may be unknown to the inventory
    refused: tuple[tuple[str, str], ...] = ()  # given ids and why they cannot be served


def ask_of(content: Content, request: Request, corrected: str, floor: int, now: float) -> Ask:
    """`corrected` is the query after spelling correction."""
    inventory, keys = content.inventory, {NO_QUERY}
    if corrected:
        keys = (
            query_keys({as_id(request.query), corrected}, inventory.longest_keyword)
            if inventory.longest_keyword
            else set()
        )
    if len(inventory.rules.keys):
        facts = {plain_name(name): value for name, value in (request.context or {}).items()}
        own: dict[str, Any] = {
            "site": request.site,
            "user_id": request.user_id,
            "page_id": request.page and request.page.id,
        }
        for name, value in (
            facts | {name: value for name, value in own.items() if value is not None}
        ).items():
            keys.update(target_key(name, one) for one in values_of(value))
    categories = (
        np.sort(category_columns(list(map(as_id, request.categories)))) if request.categories else _NONE
    )
    return Ask(now, floor, np.array(sorted(keys), KEY), categories)


@dataclass
class Finder:
    content: Content
    scene: Scene
    asker: dict[str, np.ndarray]  # the request's row in each side
    ask: Ask

    def candidates(self, request: Request) -> Candidates:
        inventory = self.content.inventory
        if request.candidates is not None:
            return self._given(request)
        page_offsets = self.scene.page.texts.terms.tfidf.offsets[self.asker["page"][0] :]
        if not self.scene.query.keys[0] and (
            page_offsets[0] == page_offsets[1] or not len(inventory.by_words.ads)
        ):
            rows = self._without_text(request.slots)
            return Candidates(rows, inventory.ads.keys[rows])
        for widening in WIDENINGS:
            count = widening * max(USUAL_COUNT, request.slots)
            rows = self.for_text("query" if self.scene.query.keys[0] else "page", count)[0]
            if len(rows) < count or self._advertisers(rows) >= request.slots + (inventory.bids is not None):
                break
        return Candidates(rows, inventory.ads.keys[rows])

    def _advertisers(self, rows: np.ndarray) -> int:
        """An advertiser gets one slot, so one with many good ads must not hide all the others."""
        return len(set(advertisers_of(self.scene.ad, rows, self.content.inventory.ads.keys[rows]).tolist()))

    def _given(self, request: Request) -> Candidates:
        inventory = self.content.inventory
        ids = [as_id(given) for given in request.candidates or []]
        keys = keys_of(ids)
        rows = inventory.catalog.rows_of(keys)
        reasons = refusals(inventory.rules, self.ask, rows)
        reasons[(rows >= len(inventory)) & ((keys == 0) | inventory.listed)] = -1
        kept = dict(sorted((ids[at], at) for at in np.flatnonzero(reasons == 0).tolist()))
        places = np.fromiter(kept.values(), int)
        refused = {
            ids[at]: REASONS.get(reasons[at], "is not an ad")
            for at in np.flatnonzero(reasons * request.explain)
        }
        return Candidates(rows[places], keys[places], list(kept), tuple(refused.items()))

    def for_text(self, side: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The ads that pass the relevance gate, and their relevance. Keywords and clicks let ads in too."""
        inventory, sources, ask = self.content.inventory, self.content.sources, self.ask
        texts, row = getattr(self.scene, side).texts, self.asker[side][0]
        (offsets, words, _), found = texts.terms.tfidf, []
        span = slice(offsets[row], offsets[row + 1])
        if "words" in sources:
            found.append(
                search_words(
                    inventory.by_words, words[span], texts.terms.impacts[span], inventory.rules, ask, count
                )
            )
        if len(inventory.by_meaning.members):
            vectors = (self.scene.ad.texts.vectors, texts.vectors[row : row + 1])
            found.append(
                search_vectors(inventory.by_meaning, *vectors, SEARCHED_COSINE, inventory.rules, ask, count)
            )
        clicked, vouched = self._clicked(side)
        proven = [clicked[vouched | (not len(inventory.by_words.ads))]]
        for span in inventory.by_keyword.lists(ask.keys) if inventory.longest_keyword else ():
            proven.append(
                first_eligible(inventory.rules, ask, inventory.by_keyword.ads.columns[span], BY_KEYWORD)
            )
        rows = _distinct([*found, clicked, *proven])
        measures = match_measures(np.array([0, len(rows)], INDEX), self.asker[side], rows, self.scene, side)
        weights = self.content.predictor.relevance[side]
        relevance, has_vector = weighted_sum(weights, measures), np.count_nonzero(texts.vectors[row])
        least = least_relevance(side, int(offsets[row + 1] - offsets[row]), 0 if has_vector else weights[-1])
        passes = passing(measures, relevance, least)
        passes[np.argsort(-relevance, kind="stable")[count:]] = False
        passes[rows.searchsorted(np.concatenate(proven))] = True
        return rows[passes], relevance[passes]

    def _clicked(self, side: str) -> tuple[np.ndarray, np.ndarray]:
        """The eligible ads that were clicked here, and for each whether that proves it relevant."""
        if side in self.content.clicked:
            lists, encoded = self.content.clicked[side], getattr(self.scene, side)
            keys = encoded.keys[self.asker[side]]
            for span in lists.lists(keys):
                ads = lists.ads.columns[span]
                eligible = refusals(self.content.inventory.rules, self.ask, ads) == 0
                return ads[eligible], lists.ads.values[span][eligible] > 0
        return _NONE, np.empty(0, bool)

    def _without_text(self, slots: int) -> np.ndarray:
        inventory, ask = self.content.inventory, self.ask
        for widening in WIDENINGS:
            count = widening * max(POPULAR, slots)
            found = [first_eligible(inventory.rules, ask, inventory.popular, count)]
            if len(found[0]) < count:
                return np.sort(found[0])
            if self._advertisers(found[0]) > slots:
                break
        for side in ("user", "page"):
            liked = getattr(self.scene, side).categories.take(self.asker[side]).columns
            liked = np.intersect1d(liked, ask.categories) if len(ask.categories) else liked
            found.append(self._clicked(side)[0])
            if len(liked) and len(inventory.rules.categories):
                found.append(
                    first_eligible(
                        inventory.rules, ask._replace(categories=liked), inventory.popular, BY_INTEREST
                    )
                )
        return _distinct(found)


def _distinct(lists: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(lists)
    rows.sort()
    first = np.ones(len(rows), bool)
    np.not_equal(rows[1:], rows[:-1], out=first[1:])
    return rows[first]
