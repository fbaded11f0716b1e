"""The searches of one segment of the inventory. Each is one kernel call for one request."""

from typing import Any, NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import number_of, table_size
from adrank.core.packed import Packed
from adrank.core.ragged import INDEX
from adrank.index.delivery import AccountArrays, Delivery
from adrank.index.eligibility import ELIGIBLE, AdFilter, Eligibility, refusal
from adrank.index.lexical import LexicalIndex, search_words
from adrank.index.merit import best_eligible, best_with_words
from adrank.index.nearest import VectorIndex, search_vectors
from adrank.index.rules import Rules
from adrank.index.terms import own_terms, request_terms
from adrank.text.analysis import AnalyzedArrays

# An `AdFilter` as a plain tuple, which reaches a kernel sooner.
type PlainFilter = tuple[Any, ...]


class SearchArrays(NamedTuple):
    rules: Rules
    delivery: Delivery
    by_key: tuple[np.ndarray, np.ndarray]
    by_words: LexicalIndex
    by_meaning: VectorIndex
    keywords: tuple[np.ndarray, np.ndarray]
    bidder_offsets: np.ndarray  # by keyword
    bidders: np.ndarray
    has_text: np.ndarray  # by ad: whether it has a title or a description
    base_rates: np.ndarray
    uses_words: bool
    ads_a_keyword: int


@kernel
def search_text(
    packed: Packed[SearchArrays],
    accounts: Packed[AccountArrays],
    request: PlainFilter,
    texts: AnalyzedArrays,
    text: int,
    keyword_keys: np.ndarray,
    clicked_keys: np.ndarray,
    clicks_prove: np.ndarray,
    min_cosine: float,
    count: int,
    has_repriced: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Finds eligible ads for one of `texts` by their words, their meaning, their keywords and their clicks.

    Also says which of them are proven relevant: by clicks, or by a keyword that no text can contradict.
    """
    index = packed.value
    eligibility = Eligibility(index.rules, index.delivery, accounts.value, AdFilter(*request))
    _, _, _, vectors, _, _ = texts
    capacity = 2 * count + len(clicked_keys)
    for key in keyword_keys:
        capacity += index.ads_a_keyword * (number_of(index.keywords, key) >= 0)
    union = (np.empty(capacity, INDEX), np.zeros(capacity, np.bool_), np.full(table_size(capacity), -1))
    size = 0
    if index.uses_words:
        terms, shares = request_terms(index.by_words.terms, texts, text)
        for ad in search_words(index.by_words, terms, shares, eligibility, count):
            size = _add(union, size, signed(ad), False)
    if len(index.by_meaning.members):
        for ad in search_vectors(index.by_meaning, vectors, text, min_cosine, eligibility, count):
            size = _add(union, size, signed(ad), False)
    for key in keyword_keys:
        keyword = number_of(index.keywords, key)
        if keyword >= 0:
            bidders = index.bidders[index.bidder_offsets[keyword] : index.bidder_offsets[keyword + 1]]
            repriced = bidders if has_repriced else bidders[:0]
            for ad in best_eligible(bidders, repriced, index.base_rates, eligibility, index.ads_a_keyword):
                size = _add(union, size, signed(ad), not index.has_text[ad])
    for i in range(len(clicked_keys)):
        clicked = signed(number_of(index.by_key, clicked_keys[i]))
        if clicked >= 0 and refusal(eligibility, clicked) == ELIGIBLE:
            size = _add(union, size, clicked, clicks_prove[i] > 0)
    return union[0][:size], union[1][:size]


@leaf
def _add(union: tuple[np.ndarray, np.ndarray, np.ndarray], size: int, ad: int, is_proven: bool) -> int:
    """Adds an ad to a hashed set, and returns the set's size."""
    ads, proven, slots = union
    mask = len(slots) - 1
    slot = ad * 0x9E3779B1 >> 16 & mask
    while slots[slot] >= 0 and ads[slots[slot]] != ad:
        slot = (slot + 1) & mask
    if slots[slot] < 0:
        slots[slot] = size
        ads[size] = ad
        size += 1
    proven[slots[slot]] |= is_proven
    return size


@kernel
def search_high_bids(
    packed: Packed[SearchArrays],
    accounts: Packed[AccountArrays],
    request: PlainFilter,
    words: np.ndarray,
    found: np.ndarray,
    count: int,
) -> np.ndarray:
    """Returns the ads of most merit that have all of these words' records, without those already `found`."""
    index = packed.value
    eligibility = Eligibility(index.rules, index.delivery, accounts.value, AdFilter(*request))
    terms = own_terms(index.by_words.terms, words)
    if not len(terms):
        return found[:0]
    best = best_with_words(index.by_words, terms, index.base_rates, eligibility, count)
    size = 0
    for ad in best:
        best[size] = ad
        size += not _has(found, ad)
    return best[:size]


@leaf
def _has(ads: np.ndarray, wanted: int) -> bool:
    is_there = False
    for ad in ads:
        is_there |= ad == wanted
    return is_there


@kernel
def search_by_merit(
    packed: Packed[SearchArrays],
    accounts: Packed[AccountArrays],
    request: PlainFilter,
    ordered: np.ndarray,
    repriced: np.ndarray,
    count: int,
) -> np.ndarray:
    index = packed.value
    eligibility = Eligibility(index.rules, index.delivery, accounts.value, AdFilter(*request))
    return best_eligible(ordered, repriced, index.base_rates, eligibility, count)


@kernel
def refusals(
    packed: Packed[SearchArrays], accounts: Packed[AccountArrays], request: PlainFilter, ads: np.ndarray
) -> np.ndarray:
    """Returns for each ad why it cannot be shown, or ELIGIBLE."""
    index = packed.value
    eligibility = Eligibility(index.rules, index.delivery, accounts.value, AdFilter(*request))
    reasons = np.empty(len(ads), np.int64)
    for i in range(len(ads)):
        reasons[i] = refusal(eligibility, signed(ads[i]))
    return reasons
