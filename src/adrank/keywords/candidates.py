"""A page's candidate phrases: all n-grams, or those whose parts of speech follow a learned pattern.

A pattern is a phrase's tags with repeats run together, such as (adjective)+ (noun)+, in four bits a tag.
"""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import KEY, slot_of
from adrank.core.ragged import place_in
from adrank.keywords import tags
from adrank.keywords.tokens import (
    ALL_CAPITALS,
    CAPITAL,
    DESCRIPTION,
    FIELDS,
    HEADINGS,
    IS_WORD,
    TITLE,
    UNSPACED,
    Tokens,
)

LONGEST, LONGEST_UNSPACED = 5, 8
COUNTS = [
    "in title", "in body", "in description", "in headings", "in links",
    "count", "first", "last", "second", "length", "pattern", "shown", "first whole",
    "capitalised", "whole at left", "whole at right", "whole", "in brackets", "before brackets",
    "longer at left", "longer at right", "after determiner", "before verb",
]  # fmt: skip
(
    COUNT, FIRST, LAST, SECOND, LENGTH, PATTERN, SHOWN, FIRST_WHOLE,
    CAPITALISED, WHOLE_LEFT, WHOLE_RIGHT, WHOLE, IN_BRACKETS, BEFORE_BRACKETS,
    LONGER_LEFT, LONGER_RIGHT, AFTER_DETERMINER, BEFORE_VERB,
) = range(FIELDS, len(COUNTS))  # fmt: skip
_WIDTH = len(COUNTS)
EVERY_PATTERN = np.empty(0, np.int64)


class Phrases(NamedTuple):
    """Each page's distinct phrases. Places count tokens from the start of the batch."""

    offsets: np.ndarray  # by page
    keys: np.ndarray
    counts: np.ndarray  # int32 (candidates, COUNTS)
    word_counts: np.ndarray  # for each token, how often its page has it
    tags: np.ndarray  # for each token, in its context

    def column(self, name: int) -> np.ndarray:
        return self.counts[:, name]


def find_candidates(
    tokens: Tokens, patterns: np.ndarray, also: np.ndarray, tagged: np.ndarray | None = None
) -> Phrases:
    """`patterns` and `also`, the keys of phrases that need no pattern, are sorted. No patterns admit all."""
    tagged = _tags_in_context(tokens.tokens) if tagged is None else tagged
    return Phrases(*_find(tokens.offsets, tokens.tokens, tagged, patterns, also), tagged)


@kernel
def _tags_in_context(tokens: np.ndarray) -> np.ndarray:
    """A capital says nothing at the start of a sentence or in a headline, and no verb follows "the"."""
    tagged, start = np.empty(len(tokens), np.uint8), 0
    for stop in range(len(tokens)):
        if tokens[stop]["tag"] != tags.STOP:
            continue
        headline = True
        for at in range(start, stop):
            headline &= tokens[at]["flags"] & CAPITAL > 0 or not tags.NOUN <= tokens[at]["tag"] <= tags.VERB
        for at in range(start, stop + 1):
            tag, before = tokens[at]["tag"], tagged[at - 1] if at > start else tags.STOP
            if headline or (before in (tags.STOP, tags.COMMA) and tokens[at]["lower_tag"] > tags.NUMBER):
                tag = tokens[at]["lower_tag"]
            if tag == tags.VERB and before in (tags.DETERMINER, tags.ADJECTIVE, tags.POSSESSIVE):
                tag = tags.NOUN
            tagged[at] = tag
        start = stop + 1
    return tagged


@leaf
def _nominal(tag: int) -> bool:
    return tags.NOUN <= tag <= tags.ADJECTIVE


@kernel
def _find(
    offsets: np.ndarray, tokens: np.ndarray, tagged: np.ndarray, patterns: np.ndarray, also: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    pages, word_counts = (len(offsets) - 1) // FIELDS, np.zeros(len(tokens), np.int32)
    ends, count = np.zeros(pages + 1, np.int64), 0
    keys, counts = np.empty(len(tokens), KEY), np.empty((len(tokens), _WIDTH), np.int32)
    for page in range(pages):
        bounds = offsets[page * FIELDS : (page + 1) * FIELDS + 1]
        gram_of, grams, gram_counts = _n_grams(tokens, bounds[TITLE], bounds[HEADINGS], bounds[FIELDS])
        if count + len(grams) > len(keys):
            keys = np.concatenate((keys, np.empty(count + len(grams), KEY)))
            counts = np.concatenate((counts, np.empty((count + len(grams), _WIDTH), np.int32)))
        row_of = np.full(len(grams), -1)
        for field in range(FIELDS):
            for at in range(bounds[field], bounds[field + 1]):
                own, pattern = at - bounds[0], 0
                word_counts[at] = gram_counts[gram_of[own, 0]]
                for size in range(LONGEST_UNSPACED):
                    gram, tag = gram_of[own, size], tagged[min(at + size, len(tagged) - 1)]
                    if gram == 0:
                        break
                    tag = tags.NOUN if tag == tags.PROPER else tag
                    pattern = pattern if pattern & 15 == tag else pattern << 4 & 2**28 - 1 | tag
                    if row_of[gram] < 0:
                        fits = not len(patterns) or place_in(patterns, pattern) >= 0
                        wanted = fits or (
                            tags.NOUN <= tag <= tags.NUMBER and place_in(also, grams[gram]) >= 0
                        )
                        if field > DESCRIPTION or not wanted or tagged[at] == tags.POSSESSIVE:
                            continue
                        row_of[gram], keys[count], counts[count], count = count, grams[gram], 0, count + 1
                        row = counts[count - 1]
                        row[FIRST], row[SHOWN], row[LENGTH], row[PATTERN] = at, at, size + 1, pattern
                        row[SECOND] = row[FIRST_WHOLE] = -1
                    row = counts[row_of[gram]]
                    row[field] += 1
                    if field <= DESCRIPTION:
                        _note(row, tokens, tagged, at, at + size)
                        if size + 1 < LONGEST_UNSPACED:
                            left, right = (
                                gram_of[max(own - 1, 0), size + 1] * (own > 0),
                                gram_of[own, size + 1],
                            )
                            row[LONGER_LEFT] = max(
                                row[LONGER_LEFT], gram_counts[left] * _nominal(tagged[at - 1])
                            )
                            right *= _nominal(tagged[at + size + 1])
                            row[LONGER_RIGHT] = max(row[LONGER_RIGHT], gram_counts[right])
        ends[page + 1] = count
    return ends, keys[:count], counts[:count], word_counts


@kernel
def _n_grams(
    tokens: np.ndarray, start: int, counted: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each token and length the n-gram's number or 0; then each number's key and count."""
    size = 64
    while size < 2 * LONGEST_UNSPACED * (stop - start):
        size *= 2
    gram_of, slots = np.zeros((stop - start, LONGEST_UNSPACED), np.int32), np.full(size, -1, np.int32)
    grams, counts, count = np.zeros(gram_of.size + 1, KEY), np.zeros(gram_of.size + 1, np.int32), 1
    for at in range(start, stop):
        key = KEY(0)
        for length in range(LONGEST_UNSPACED if tokens[at]["flags"] & UNSPACED else LONGEST):
            token = tokens[at + length]
            if not token["flags"] & IS_WORD:
                break
            # A possessive leaves the key as it is, and "dog's" is not another count of "dog".
            key = key * token["power"] + token["key"]
            slot = slot_of(grams, slots, key)
            if slots[slot] < 0:
                slots[slot], grams[count], count = count, key, count + 1
            gram_of[at - start, length] = slots[slot]
            counts[slots[slot]] += at < counted and token["key"] != 0
    return gram_of, grams[:count], counts[:count]


@leaf
def _note(row: np.ndarray, tokens: np.ndarray, tagged: np.ndarray, first: int, last: int) -> None:
    """One more occurrence. The token before the first of a batch is its last, a full stop."""
    before, after = tagged[first - 1], tagged[last + 1]
    left, right = not _nominal(before), not tags.NOUN <= after <= tags.PROPER
    row[COUNT] += 1
    row[LAST], row[SECOND] = first, first if row[COUNT] == 2 else row[SECOND]
    row[CAPITALISED] += tokens[first]["flags"] & tokens[last]["flags"] & CAPITAL > 0 and before != tags.STOP
    row[WHOLE_LEFT] += left
    row[WHOLE_RIGHT] += right
    row[WHOLE] += left and right
    row[FIRST_WHOLE] = first if left and right and row[FIRST_WHOLE] < 0 else row[FIRST_WHOLE]
    row[IN_BRACKETS] += before == tags.OPENING and after == tags.CLOSING
    row[BEFORE_BRACKETS] += after == tags.OPENING
    row[AFTER_DETERMINER] += before == tags.DETERMINER
    row[BEFORE_VERB] += after == tags.VERB
    shown, length = signed(row[SHOWN]), signed(row[LENGTH])
    if last - first + 1 == length and _loudness(tokens, first, last) < _loudness(
        tokens, shown, shown + length - 1
    ):
        row[SHOWN] = first


@leaf
def _loudness(tokens: np.ndarray, first: int, last: int) -> int:
    """A phrase is shown in its spelling with the fewest capitals."""
    total = 0
    for at in range(first, last + 1):
        total += tokens[at]["flags"] & (CAPITAL | ALL_CAPITALS)
    return total
