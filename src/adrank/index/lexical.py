"""BM25 top-k with MaxScore pruning. Scores are integers, so the result is exactly an exhaustive scan's."""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import sort_start
from adrank.index.delivery import prefetch_accounts
from adrank.index.eligibility import ELIGIBLE, Eligibility, refusal
from adrank.index.terms import ad_impacts
from adrank.index.top import best_ads, collect, entry, new_buffer
from adrank.text.analysis import Analyzed

IMPACT_SCALE = 65_535
WEIGHT_SCALE = 16_383
# This many ads are scored at a time, so that their scores stay in the processor's cache.
WINDOW = 16_384
USUAL_COUNT = 100
# A weak word's postings are read through unless there are this many for each ad that is still in the running.
SKIP_FROM = 48
_PLACE_BITS = 20
# The accounts of this many ads are asked for together, before they are read.
_AHEAD = np.uint64(32)
# The columns of a query's cursors. A bound is the most that a word and all weaker ones can add to a score.
_WEIGHT, _NEXT, _END, _BOUND = range(4)


class LexicalIndex(NamedTuple):
    """The ads that have each term."""

    terms: tuple[np.ndarray, np.ndarray]  # the arrays of a `KeyIndex`
    offsets: np.ndarray  # by term
    ads: np.ndarray  # uint32, rising within a term
    impacts: np.ndarray  # uint16
    bounds: np.ndarray  # uint16 (terms, 2): the greatest impact, and the USUAL_COUNT-th greatest or 0

    @staticmethod
    def build(analyzed: Analyzed) -> LexicalIndex:
        terms, by_ad = ad_impacts(analyzed)
        offsets, ads, impacts = by_ad.transposed(len(terms))
        impacts = np.ceil(impacts * IMPACT_SCALE).astype(np.uint16)
        lengths = np.diff(offsets)
        bounds = np.zeros((len(lengths), 2), np.uint16)
        bounds[lengths > 0, 0] = np.maximum.reduceat(impacts, offsets[:-1][lengths > 0].astype(int))
        for word in np.flatnonzero(lengths >= USUAL_COUNT):
            partitioned = np.partition(impacts[offsets[word] : offsets[word + 1]], -USUAL_COUNT)
            bounds[word, 1] = partitioned[-USUAL_COUNT]
        return LexicalIndex(terms.arrays, offsets, ads, impacts, bounds)


@kernel
def search_words(
    index: LexicalIndex, words: np.ndarray, shares: np.ndarray, eligibility: Eligibility, count: int
) -> np.ndarray:
    """Returns the best `count` eligible ads for some of the index's terms, whose `shares` sum to 1."""
    known = len(words)
    weights = np.empty(known, np.int64)
    by_strength = np.empty(known, np.int64)
    surely_reached = 1
    for i in range(known):
        weights[i] = signed(shares[i] * WEIGHT_SCALE) + 1
        by_strength[i] = weights[i] * index.bounds[words[i], 0] << _PLACE_BITS | i
        surely_reached = max(surely_reached, weights[i] * index.bounds[words[i], 1])
    sort_start(by_strength, known)
    cursors = np.empty((known, 4), np.int64)
    # One word alone gives enough ads the score `surely_reached`, unless they turn out not to be eligible.
    for min_score in (surely_reached if count <= USUAL_COUNT else 1, 1):
        bound = 0
        for place in range(known):
            i = by_strength[place] & 2**_PLACE_BITS - 1
            bound += by_strength[place] >> _PLACE_BITS
            cursors[place, _WEIGHT] = weights[i]
            cursors[place, _NEXT] = index.offsets[words[i]]
            cursors[place, _END] = index.offsets[words[i] + 1]
            cursors[place, _BOUND] = bound
        ads = _max_score(index.ads, index.impacts, cursors, eligibility, count, min_score << 32)
        if len(ads) == count or min_score == 1:
            break
    return ads


@kernel
def _max_score(
    ads: np.ndarray, impacts: np.ndarray, cursors: np.ndarray, eligibility: Eligibility, wanted: int, bar: int
) -> np.ndarray:
    """Scores a window of ads at a time. Words too weak to make the top only add to ads that others found."""
    scores = np.zeros(WINDOW, np.int32)
    touched = np.empty(WINDOW + 1, np.uint32)
    buffer = new_buffer(wanted)
    size = weak_words = 0
    while True:
        min_score = bar >> 32
        while weak_words < len(cursors) and cursors[weak_words, _BOUND] < min_score:
            weak_words += 1
        base = 2**32
        for word in range(weak_words, len(cursors)):
            if cursors[word, _NEXT] < cursors[word, _END]:
                base = min(base, signed(ads[cursors[word, _NEXT]]))
        if base == 2**32:
            return best_ads(buffer, size, wanted)
        count = np.uint64(0)
        for word in range(weak_words, len(cursors)):
            start = cursors[word, _NEXT]
            stop = first_from(ads, start, min(cursors[word, _END], start + WINDOW), base + WINDOW)
            weight = cursors[word, _WEIGHT]
            for i in range(np.uint64(start), np.uint64(stop)):
                slot = np.uint64(ads[i] - base)
                touched[count] = slot
                count += np.uint64(scores[slot] == 0)
                scores[slot] += weight * impacts[i]
            cursors[word, _NEXT] = stop
        for word in range(weak_words - 1, -1, -1):
            count = _drop_below(scores, touched, count, min_score - cursors[word, _BOUND])
            if not count:
                break
            start = first_from(ads, cursors[word, _NEXT], cursors[word, _END], base)
            stop = first_from(ads, start, min(cursors[word, _END], start + WINDOW), base + WINDOW)
            weight = cursors[word, _WEIGHT]
            if stop - start < SKIP_FROM * signed(count):
                for i in range(np.uint64(start), np.uint64(stop)):
                    slot = np.uint64(ads[i] - base)
                    scores[slot] += weight * impacts[i] * (scores[slot] > 0)
            else:
                for i in range(count):
                    place = first_from(ads, start, stop, base + touched[i])
                    if place < stop and ads[place] == base + touched[i]:
                        scores[touched[i]] += weight * impacts[place]
            cursors[word, _NEXT] = start
        count = _drop_below(scores, touched, count, min_score)
        for i in range(count):
            if i % _AHEAD == 0:
                for slot in touched[i : min(i + _AHEAD, count)]:
                    if scores[slot] >= bar >> 32:
                        prefetch_accounts(eligibility.delivery, eligibility.accounts, base + slot)
            ad = base + touched[i]
            new = entry(scores[touched[i]], ad)
            scores[touched[i]] = 0
            if new > bar and refusal(eligibility, ad) == ELIGIBLE:
                size, bar = collect(buffer, size, bar, new, wanted)


@leaf
def _drop_below(scores: np.ndarray, touched: np.ndarray, count: np.uint64, min_score: int) -> np.uint64:
    """Forgets the touched ads that have less than `min_score`, and returns how many are left."""
    kept = np.uint64(0)
    for i in range(count):
        slot = touched[i]
        stays = scores[slot] >= min_score
        touched[kept] = slot
        scores[slot] *= stays
        kept += np.uint64(stays)
    return kept


@leaf
def first_from(ads: np.ndarray, start: int, stop: int, ad: int) -> int:
    """Returns the first place from `start` to `stop` whose ad is not below `ad`."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half * (ads[np.uint64(start + half - 1)] < ad)
        length -= half
    return start + (length == 1 and ads[np.uint64(start)] < ad)
