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
from adrank.keywords.corpus import NO_KEYS, CorpusStats, Patterns
from adrank.keywords.statistical import is_english, statistical_candidates
from adrank.keywords.tokens import FIELDS, Tokens, phrase_keys, tokenise
from adrank.learn.forest import Trees
from adrank.text.pages import PageText

DEFAULT_TOP = 10
MAX_KEYWORDS = 1_000
PAGES_PER_BATCH = 128
# A phrase that an advertiser bids on, or that was a query, has its odds multiplied.
BID_ODDS = 4.0
QUERY_ODDS = 2.5
# An extractor that learned from plain text knows no fields, so these multiply the odds of a phrase that is in
# the title, body, description, a heading or a link.
FIELD_ODDS = np.array([2.0, 1.0, 1.3, 1.3, 1.1])
# Ads need a page's subject more than its rare phrases, so odds also rise with the root of the count.
COUNT_EXPONENT = 0.5
# A phrase is dropped if a better one holds it, or makes up this share of it.
DUPLICATE_SHARE = 0.6
# If the better one makes up less of it, its score is halved.
OVERLAP_FACTOR = 0.5


class Keyword(Struct):
    """A keyword is a phrase as its page spells it, with a score from 0 to 1."""

    text: str
    score: float


class Demand(NamedTuple):
    """This holds the sorted keys of the phrases that advertisers and searchers want, which rank higher."""

    bids: np.ndarray = NO_KEYS
    wanted: np.ndarray = NO_KEYS  # those bid on or searched for

    @staticmethod
    def from_phrases(bid_keywords: list[str], queries: list[str]) -> Demand:
        """Leaves out negative keywords, which start with a minus."""
        bids = np.unique(phrase_keys(keyword for keyword in bid_keywords if not keyword.startswith("-")))
        return Demand(bids=bids, wanted=np.union1d(bids, phrase_keys(queries)))

    def has(self, keys: np.ndarray) -> np.ndarray:
        """Tells for each phrase whether it is bid on or searched for."""
        return _is_among(keys, self.wanted)

    def boost(self, keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Returns the scores with the odds of the wanted phrases multiplied."""
        query_factor = np.where(self.has(keys), QUERY_ODDS, 1)
        factor = np.where(_is_among(keys, self.bids), BID_ODDS, query_factor)
        return scores * factor / (1 + scores * (factor - 1))


NO_DEMAND = Demand()


def _is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return sorted_keys.searchsorted(keys, "right") > sorted_keys.searchsorted(keys)


class Extractor(Struct):
    """An extractor is a trained model that finds the keywords of pages. Its file stores these field names."""

    patterns: Patterns
    memory: CorpusStats
    trees: Trees
    level: float  # the log-odds that the trees start from
    summary: dict[str, int]  # of the training set

    def save(self, path: str | os.PathLike[str]) -> None:
        container.write(self, path, container.EXTRACTOR)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Extractor:
        return container.read(path, Extractor, container.EXTRACTOR)[0]

    def extract(
        self, pages: Sequence[PageText], top: int = DEFAULT_TOP, demand: Demand = NO_DEMAND
    ) -> list[list[Keyword]]:
        """Returns up to `top` keywords for each page, the best first."""
        if not 0 <= top <= MAX_KEYWORDS:
            raise InputError(f"{top} keywords are asked for. Ask for 0 to {MAX_KEYWORDS:,}.")
        keywords = []
        for start in range(0, len(pages), PAGES_PER_BATCH):
            keywords += self._extract_batch(pages[start : start + PAGES_PER_BATCH], top, demand)
        return keywords

    def _extract_batch(self, pages: Sequence[PageText], top: int, demand: Demand) -> list[list[Keyword]]:
        """Scores English pages with the trees, and the others by their statistics alone."""
        tokens = tokenise(pages)
        in_english = [is_english(tokens.main_text(index)) for index in range(len(pages))]
        keywords: list[list[Keyword]] = [[] for _ in pages]
        if any(in_english):
            candidates, scores = self._score_candidates(tokens, demand)
            keywords = _best_keywords(tokens, candidates, scores, top, demand)
        for index, page in enumerate(pages):
            if not in_english[index]:
                page_tokens = tokenise([page])
                candidates, scores = statistical_candidates(page_tokens, demand.wanted)
                keywords[index] = _best_keywords(page_tokens, candidates, scores, top, demand)[0]
        return keywords

    def _score_candidates(self, tokens: Tokens, demand: Demand) -> tuple[Phrases, np.ndarray]:
        candidates = find_candidates(tokens, self.patterns.codes, demand.wanted)
        columns = candidate_columns(tokens, candidates, self.patterns, self.memory)
        logits = self.level + self.trees.predict(columns) + COUNT_EXPONENT * np.log(candidates.column(COUNT))
        learned_from_plain_text = 2 * self.summary["documents_with_a_title"] < self.summary["documents"]
        if learned_from_plain_text:
            is_in_field = candidates.counts[:, :FIELDS] > 0
            logits += is_in_field @ np.log(FIELD_ODDS)
        return candidates, 1 / (1 + np.exp(-logits))


@cache
def shipped_extractor() -> Extractor:
    """Returns the English extractor that comes with the package."""
    return Extractor.load(tags.SHIPPED / "extractor.adrank")


def _best_keywords(
    tokens: Tokens, candidates: Phrases, scores: np.ndarray, top: int, demand: Demand
) -> list[list[Keyword]]:
    """Turns each page's best candidates into keywords."""
    # Either way this is a copy, which the kernel may change.
    scores = demand.boost(candidates.keys, scores) if len(demand.wanted) else scores.copy()
    first = np.ascontiguousarray(candidates.column(SHOWN))
    length = np.ascontiguousarray(candidates.column(LENGTH))
    word_keys = np.ascontiguousarray(tokens.tokens["key"])
    chosen = _choose_distinct(candidates.offsets, word_keys, first, length, scores, top)

    pages = owners_of(candidates.offsets)[chosen]
    texts = tokens.texts(first[chosen], length[chosen])
    keywords: list[list[Keyword]] = [[] for _ in candidates.offsets[1:]]
    for page, text, score in zip(pages, texts, scores[chosen].tolist(), strict=True):
        keywords[page].append(Keyword(text=text, score=score))
    return keywords


@kernel
def _choose_distinct(
    offsets: np.ndarray,
    word_keys: np.ndarray,
    first: np.ndarray,
    length: np.ndarray,
    scores: np.ndarray,
    top: int,
) -> np.ndarray:
    """Returns each page's best candidates in order, and lowers the scores of those that overlap a better."""
    chosen = np.empty(len(scores), np.int64)
    count = 0
    is_available = scores > 0
    for page in range(len(offsets) - 1):
        for _ in range(top):
            best = -1
            for i in range(offsets[page], offsets[page + 1]):
                if is_available[i] and (best < 0 or scores[i] > scores[best]):
                    best = i
            if best < 0:
                break
            chosen[count] = best
            count += 1
            is_available[best] = False
            for i in range(offsets[page], offsets[page + 1]):
                if not is_available[i]:
                    continue
                shared = _shared_words(word_keys, first[i], length[i], first[best], length[best])
                is_inside_best = shared == length[i]
                contains_best = shared == length[best]
                if is_inside_best or (contains_best and shared >= DUPLICATE_SHARE * length[i]):
                    is_available[i] = False
                elif contains_best:
                    scores[i] *= OVERLAP_FACTOR
    return chosen[:count]


@leaf
def _shared_words(word_keys: np.ndarray, first: int, length: int, other_first: int, other_length: int) -> int:
    """Counts the words of one phrase that another has too. The loops have no branch, for speed."""
    shared = 0
    for i in range(first, first + length):
        is_shared = False
        for j in range(other_first, other_first + other_length):
            is_shared |= word_keys[j] == word_keys[i]
        shared += is_shared
    return shared
