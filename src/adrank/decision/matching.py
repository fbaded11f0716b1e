"""The ads that are relevant to queries or to pages: found by every source, then let through the gate."""

from typing import NamedTuple

import numpy as np

from adrank.core.ragged import INDEX
from adrank.decision.parse import Asked
from adrank.features.relevance import SEARCHED_COSINE, TOPICAL_COSINE, match_measures, passing
from adrank.index.eligibility import Ask, first_eligible, refusals
from adrank.index.lexical import search_words
from adrank.index.nearest import search_vectors
from adrank.models.artifact import ModelArtifact
from adrank.models.scorer import weighted_sum

BY_KEYWORD, BY_CATEGORY = 30, 100
# A category is looked for among this many of the best ads.
CATEGORY_SCAN = 20_000


class Matches(NamedTuple):
    offsets: np.ndarray  # by request
    rows: np.ndarray  # of the inventory, rising within a request
    relevance: np.ndarray

    def of(self, request: int) -> np.ndarray:
        return self.rows[self.offsets[request] : self.offsets[request + 1]]


def matches(artifact: ModelArtifact, asked: Asked, side: str, numbers: list[int], count: int) -> Matches:
    """For the requests of these numbers. A bid keyword or enough clicks prove an ad relevant."""
    inventory, encoded, askers = artifact.inventory, getattr(asked.tables, side), asked.rows[side][numbers]
    (offsets, words, _), shares = encoded.texts.terms
    rules, vectors, offered = inventory.rules, encoded.texts.vectors, asked.tables.ad.texts.vectors
    lists: list[np.ndarray] = []
    labels: list[int] = []

    def add(place: int, rows: np.ndarray, proven: bool = False) -> None:
        lists.append(rows)
        labels.append(place << 33 | (not proven))

    clicked = artifact.clicked.get(side)
    spans = clicked.spans(encoded.keys[askers]) if clicked else [None] * len(numbers)
    for place, (number, row, span) in enumerate(zip(numbers, askers.tolist(), spans, strict=True)):
        ask, own = asked.asks[number], slice(offsets[row], offsets[row + 1])
        bid_on = ask.keys if side == "query" else asked.checked[number].page.bid_keys
        for by_words, by_meaning, by_keyword in inventory.indexes:
            if "words" in artifact.sources:
                add(place, search_words(by_words, words[own], shares[own], rules, ask, count))
            if len(by_meaning.members):
                wanted = vectors[row : row + 1]
                add(place, search_vectors(by_meaning, offered, wanted, SEARCHED_COSINE, rules, ask, count))
            for bidders in filter(None, by_keyword.spans(bid_on) if len(bid_on) else ()):
                add(place, first_eligible(rules, ask, by_keyword.ads.columns[bidders], BY_KEYWORD), True)
        if clicked and span:
            ads = clicked.ads.columns[span]
            eligible = refusals(rules, ask, ads) == 0
            add(place, ads[eligible], not inventory.has_words)
            add(place, ads[eligible & (clicked.ads.values[span] > 0)], True)
    # One sort brings each request's ads together, and of an ad's repeats a proven one first.
    rows = np.concatenate([np.empty(0, np.int64), *lists])
    codes = np.sort(rows << 1 | np.repeat(np.array(labels, np.int64), list(map(len, lists))))
    distinct = np.ones(len(codes), bool)
    np.not_equal(codes[1:] >> 1, codes[:-1] >> 1, out=distinct[1:])
    codes, starts = codes[distinct], np.arange(len(numbers) + 1) << 33
    bounds, rows = codes.searchsorted(starts).astype(INDEX), (codes >> 1).astype(INDEX)
    measures, weights = (
        match_measures(bounds, askers, rows, asked.tables, side),
        artifact.predictor.relevance[side],
    )
    relevance = weighted_sum(weights, measures)
    passes = passing(side, encoded.texts, askers, bounds, measures, relevance, weights[-1], count) | (
        codes & 1 == 0
    )
    return Matches(codes[passes].searchsorted(starts).astype(INDEX), rows[passes], relevance[passes])


def in_categories(
    artifact: ModelArtifact, categories: np.ndarray, ask: Ask, count: int, scan: int
) -> np.ndarray:
    """The best eligible ads that have one of these categories."""
    inventory = artifact.inventory
    categories = np.intersect1d(categories, ask.categories) if len(ask.categories) else categories
    if not (len(categories) and len(inventory.rules.categories)):
        return inventory.popular[:0]
    return first_eligible(
        inventory.rules, ask._replace(categories=categories), inventory.popular[:scan], count
    )


def topical(artifact: ModelArtifact, asked: Asked, side: str, number: int) -> np.ndarray:
    """Ads of a query's or a page's own category that are not far from it in meaning."""
    askers = asked.rows[side][number : number + 1]
    categories = getattr(asked.tables, side).categories.take(askers).columns
    rows = in_categories(artifact, categories, asked.asks[number], BY_CATEGORY, CATEGORY_SCAN)
    cosine = match_measures(np.array([0, len(rows)], INDEX), askers, rows, asked.tables, side)[-1]
    return rows[cosine >= TOPICAL_COSINE]
