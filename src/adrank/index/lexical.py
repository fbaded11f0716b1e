"""BM25 top-k with MaxScore pruning. Scores are integers, so the result is exactly an exhaustive scan's."""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.ragged import sort_start
from adrank.index.eligibility import ELIGIBLE, Ask, Rules, refusal
from adrank.index.top import best_first, entry, keep_best, new_buffer
from adrank.text.terms import Terms

IMPACT_SCALE, WEIGHT_SCALE = 65_535, 16_383
WINDOW = 16_384
USUAL_COUNT = 100


class LexicalIndex(NamedTuple):
    offsets: np.ndarray  # by word
    ads: np.ndarray  # uint32, rising within a word
    impacts: np.ndarray  # uint16
    bounds: np.ndarray  # uint16 (words, 2): the greatest impact, and the USUAL_COUNT-th greatest or 0

    @staticmethod
    def build(terms: Terms, words: int) -> LexicalIndex:
        offsets, ads, impacts = terms.tfidf._replace(values=terms.impacts).transposed(words)
        impacts, bounds = np.ceil(impacts * IMPACT_SCALE).astype(np.uint16), np.zeros((words, 2), np.uint16)
        lengths = np.diff(offsets)
        bounds[lengths > 0, 0] = np.maximum.reduceat(impacts, offsets[:-1][lengths > 0].astype(int))
        for word in np.flatnonzero(lengths >= USUAL_COUNT):
            bounds[word, 1] = np.partition(impacts[offsets[word] : offsets[word + 1]], -USUAL_COUNT)[
                -USUAL_COUNT
            ]
        return LexicalIndex(offsets, ads, impacts, bounds)


@kernel
def search_words(
    index: LexicalIndex, words: np.ndarray, shares: np.ndarray, rules: Rules, ask: Ask, count: int
) -> np.ndarray:
    """The best `count` eligible ads, the best first."""
    order, known, reached = np.empty(len(words), np.int64), 0, 1
    weights = np.empty(len(words), np.int64)
    for at, word in enumerate(words):
        if word < len(index.bounds):
            weights[at] = signed(shares[at] * WEIGHT_SCALE) + 1
            order[known] = weights[at] * index.bounds[word, 0] << 20 | at
            reached = max(reached, weights[at] * index.bounds[word, 1])
            known += 1
    sort_start(order, known)
    # For each word, from the weakest: its weight, where its postings are and end, and the bound up to it.
    lists, bound = np.empty((known, 4), np.int64), 0
    for place in range(known):
        at, bound = order[place] & 2**20 - 1, bound + (order[place] >> 20)
        lists[place, 0], lists[place, 3] = weights[at], bound
        lists[place, 1], lists[place, 2] = index.offsets[words[at]], index.offsets[words[at] + 1]
    # One word alone gives enough ads the score `reached`, unless they turn out not to be eligible.
    for least in (reached if count <= USUAL_COUNT else 1, 1):
        found = _max_score(index, lists.copy(), rules, ask, count, least << 32)
        if len(found) == count or least == 1:
            break
    return found


@kernel
def _max_score(
    index: LexicalIndex, lists: np.ndarray, rules: Rules, ask: Ask, wanted: int, bar: int
) -> np.ndarray:
    """A window of ads at a time. Words too weak to make the top only add to ads that others found."""
    ads, impacts = index.ads, index.impacts
    scores, touched = np.zeros(WINDOW, np.int32), np.empty(WINDOW + 1, np.uint32)
    buffer, size, weak = new_buffer(wanted), 0, 0
    while True:
        least = bar >> 32
        while weak < len(lists) and lists[weak, 3] < least:
            weak += 1
        base = 2**32
        for word in range(weak, len(lists)):
            if lists[word, 1] < lists[word, 2]:
                base = min(base, signed(ads[lists[word, 1]]))
        if base == 2**32:
            return best_first(buffer, size, wanted)
        count = np.uint64(0)
        for word in range(weak, len(lists)):
            start, weight = lists[word, 1], lists[word, 0]
            lists[word, 1] = _first_from(ads, start, min(lists[word, 2], start + WINDOW), base + WINDOW)
            for at in range(np.uint64(start), np.uint64(lists[word, 1])):
                slot = np.uint64(ads[at] - base)
                touched[count] = slot
                count += np.uint64(scores[slot] == 0)
                scores[slot] += weight * impacts[at]
        for word in range(weak - 1, -1, -1):
            kept, needed = np.uint64(0), least - lists[word, 3]
            for at in range(count):
                slot = touched[at]
                alive, touched[kept] = scores[slot] >= needed, slot
                scores[slot] *= alive
                kept += np.uint64(alive)
            count, weight = kept, lists[word, 0]
            if not count:
                break
            start = lists[word, 1] = _first_from(ads, lists[word, 1], lists[word, 2], base)
            stop = _first_from(ads, start, min(lists[word, 2], start + WINDOW), base + WINDOW)
            if stop - start < 48 * signed(count):
                for at in range(np.uint64(start), np.uint64(stop)):
                    slot = np.uint64(ads[at] - base)
                    scores[slot] += weight * impacts[at] * (scores[slot] > 0)
            else:
                for offset in touched[:count]:
                    place = _first_from(ads, start, stop, base + offset)
                    if place < stop and ads[place] == base + offset:
                        scores[offset] += weight * impacts[place]
        for at in range(count):
            offset = touched[at]
            new, scores[offset] = entry(scores[offset], base + offset), 0
            if new > bar and refusal(rules, ask, base + offset) == ELIGIBLE:
                buffer[size], size = new, size + 1
                if size == len(buffer):
                    bar, size = keep_best(buffer, size, wanted), wanted


@leaf
def _first_from(ads: np.ndarray, start: int, stop: int, ad: int) -> int:
    """The first place in start..stop whose ad is not below `ad`."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half * (ads[np.uint64(start + half - 1)] < ad)
        length -= half
    return start + (length == 1 and ads[np.uint64(start)] < ad)
