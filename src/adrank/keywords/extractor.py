"""Ranks a page's candidate phrases with boosted trees, and drops near-duplicates."""

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.errors import InputError
from adrank.core.kernels import kernel, leaf
from adrank.core.ragged import owners_of
from adrank.io import container
from adrank.keywords import tags
from adrank.keywords.candidates import COUNT, LENGTH, SHOWN, Phrases, find_candidates
from adrank.keywords.columns import candidate_columns
from adrank.keywords.memory import NO_KEYS, Memory, Patterns
from adrank.keywords.statistical import is_english, statistical_candidates
from adrank.keywords.tokens import FIELDS, Tokens, phrase_keys, tokenise
from adrank.learn.forest import Trees
from adrank.text.pages import PageText

DEFAULT_TOP, MAX_KEYWORDS, PAGES_A_BATCH = 10, 1_000, 128
# A phrase that an advertiser bids on, or that was a query, has its odds multiplied.
BID_ODDS, QUERY_ODDS = 4.0, 2.5
# For an extractor that learned from plain text: of the title, body, description, a heading and a link.
FIELD_ODDS = np.array([2.0, 1.0, 1.3, 1.3, 1.1])
# Ads need a page's subject more than its rare phrases, so odds also rise with the root of the count.
REPETITION = 0.5
# A phrase goes if a better one holds it, or holds this share of it. With less, its score is halved.
DUPLICATE_SHARE, OVERLAP_FACTOR = 0.6, 0.5


class Keyword(Struct):
    text: str
    score: float  # from 0 to 1


class Demand(NamedTuple):
    """Sorted keys of phrases."""

    bids: np.ndarray = NO_KEYS
    wanted: np.ndarray = NO_KEYS  # those bid on or searched for

    @staticmethod
    def from_phrases(bid_keywords: list[str], queries: list[str]) -> Demand:
        bids = np.unique(phrase_keys(keyword for keyword in bid_keywords if not keyword.startswith("-")))
        return Demand(bids, np.union1d(bids, phrase_keys(queries)))

    def has(self, keys: np.ndarray) -> np.ndarray:
        return _among(self.wanted, keys)

    def raised(self, keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
        odds = np.where(_among(self.bids, keys), BID_ODDS, np.where(self.has(keys), QUERY_ODDS, 1))
        return scores * odds / (1 + scores * (odds - 1))


NO_DEMAND = Demand()


def _among(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return ordered.searchsorted(keys, "right") > ordered.searchsorted(keys)


class Extractor(Struct):
    patterns: Patterns
    memory: Memory
    trees: Trees
    level: float  # the log-odds that the trees start from
    summary: dict[str, int]

    def save(self, path: str | os.PathLike[str]) -> None:
        container.write(self, path, container.EXTRACTOR)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Extractor:
        return container.read(path, Extractor, container.EXTRACTOR)[0]

    def extract(
        self, pages: Sequence[PageText], top: int = DEFAULT_TOP, demand: Demand = NO_DEMAND
    ) -> list[list[Keyword]]:
        if not 0 <= top <= MAX_KEYWORDS:
            raise InputError(f"{top} keywords are asked for. Ask for 0 to {MAX_KEYWORDS:,}.")
        found = []
        for start in range(0, len(pages), PAGES_A_BATCH):
            batch = pages[start : start + PAGES_A_BATCH]
            tokens = tokenise(batch)
            english = [is_english(tokens.of_page(number)) for number in range(len(batch))]
            ranked = best_phrases(tokens, *self._scored(tokens, demand), top, demand) if any(english) else []
            for number, page in enumerate(batch):
                if english[number]:
                    found.append(ranked[number])
                else:
                    own = tokenise([page])
                    found += best_phrases(own, *statistical_candidates(own, demand.wanted), top, demand)
        return found

    def _scored(self, tokens: Tokens, demand: Demand) -> tuple[Phrases, np.ndarray]:
        candidates = find_candidates(tokens, self.patterns.codes, demand.wanted)
        columns = candidate_columns(tokens, candidates, self.patterns, self.memory)
        logits = self.level + self.trees.predict(columns) + REPETITION * np.log(candidates.column(COUNT))
        if 2 * self.summary["documents_with_a_title"] < self.summary["documents"]:
            logits += (candidates.counts[:, :FIELDS] > 0) @ np.log(FIELD_ODDS)
        return candidates, 1 / (1 + np.exp(-logits))


@cache
def shipped_extractor() -> Extractor:
    return Extractor.load(tags.SHIPPED / "extractor.adrank")


def best_phrases(
    tokens: Tokens, candidates: Phrases, scores: np.ndarray, top: int, demand: Demand = NO_DEMAND
) -> list[list[Keyword]]:
    scores = demand.raised(candidates.keys, scores) if len(demand.wanted) else scores.copy()
    first, length = (np.ascontiguousarray(candidates.column(name)) for name in (SHOWN, LENGTH))
    chosen = _chosen(
        candidates.offsets, np.ascontiguousarray(tokens.tokens["key"]), first, length, scores, top
    )
    found: list[list[Keyword]] = [[] for _ in candidates.offsets[1:]]
    texts = tokens.texts(first[chosen], length[chosen])
    for page, text, score in zip(
        owners_of(candidates.offsets)[chosen], texts, scores[chosen].tolist(), strict=True
    ):
        found[page].append(Keyword(text, score))
    return found


@kernel
def _chosen(
    offsets: np.ndarray,
    words: np.ndarray,
    first: np.ndarray,
    length: np.ndarray,
    scores: np.ndarray,
    top: int,
) -> np.ndarray:
    """Each page's best, in order. It lowers the scores of phrases that overlap a better one."""
    chosen, count, free = np.empty(len(scores), np.int64), 0, scores > 0
    for page in range(len(offsets) - 1):
        for _ in range(top):
            best = -1
            for at in range(offsets[page], offsets[page + 1]):
                if free[at] and (best < 0 or scores[at] > scores[best]):
                    best = at
            if best < 0:
                break
            chosen[count], free[best], count = best, False, count + 1
            for at in range(offsets[page], offsets[page + 1]):
                shared = _shared(words, first[at], length[at], first[best], length[best]) if free[at] else 0
                if shared == length[at] or (
                    shared == length[best] and shared >= DUPLICATE_SHARE * length[at]
                ):
                    free[at] = False
                elif shared == length[best]:
                    scores[at] *= OVERLAP_FACTOR
    return chosen[:count]


@leaf
def _shared(words: np.ndarray, first: int, length: int, other: int, other_length: int) -> int:
    shared = 0
    for one in range(first, first + length):
        found = False
        for at in range(other, other + other_length):
            found |= words[at] == words[one]
        shared += found
    return shared
