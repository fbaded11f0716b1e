"""Finds a page's candidate phrases: all n-grams, or those whose parts of speech follow a learned pattern.

A pattern is a phrase's tags with repeats run together, such as (adjective)+ (noun)+, in four bits a tag.
An occurrence is "whole" if no neighbour could extend it: "espresso machine" is whole in "the espresso machine
heats", and "machine" is not.

The kernels add and multiply booleans where a branch would be slower.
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

MAX_PHRASE_TOKENS = 5
MAX_UNSPACED_PHRASE_TOKENS = 8
# A pattern keeps its last seven tags.
_PATTERN_MASK = 2**28 - 1
EVERY_PATTERN = np.empty(0, np.int64)

# The columns of `Phrases.counts`. The first five, TITLE to LINKS, count a phrase's occurrences in each field.
# The others are about the main text. Positions count tokens from the start of the batch.
COUNT = 5
FIRST = 6  # the position of the first occurrence
LAST = 7
SECOND = 8  # or -1
LENGTH = 9  # in tokens
PATTERN = 10
SHOWN = 11  # the position of the spelling that users see
FIRST_WHOLE = 12  # or -1
# The rest are numbers of occurrences.
CAPITALISED = 13
WHOLE_LEFT = 14
WHOLE_RIGHT = 15
WHOLE = 16
IN_BRACKETS = 17
BEFORE_BRACKETS = 18
LONGER_LEFT = 19  # of the commonest phrase that adds a noun or an adjective on the left
LONGER_RIGHT = 20
AFTER_DETERMINER = 21
BEFORE_VERB = 22
COUNT_COLUMNS = 23


class Phrases(NamedTuple):
    """This lists each page's distinct candidate phrases, with where and how they occur."""

    offsets: np.ndarray  # by page
    keys: np.ndarray
    counts: np.ndarray  # int32 (candidates, COUNT_COLUMNS)
    word_counts: np.ndarray  # for each token, how often its page has it
    tags: np.ndarray  # for each token, in its context

    def column(self, index: int) -> np.ndarray:
        return self.counts[:, index]


def find_candidates(
    tokens: Tokens, patterns: np.ndarray, exempt_keys: np.ndarray, token_tags: np.ndarray | None = None
) -> Phrases:
    """Finds the phrases of each page's main text that follow one of the patterns.

    Empty `patterns` admit every phrase. `exempt_keys` are the keys of phrases that need no pattern. Both are
    sorted. `token_tags` take the place of the English tagger's.
    """
    if token_tags is None:
        token_tags = _tags_in_context(tokens.tokens)
    offsets, keys, counts, word_counts = _count_phrases(
        tokens.offsets, tokens.tokens, token_tags, patterns, exempt_keys
    )
    return Phrases(offsets=offsets, keys=keys, counts=counts, word_counts=word_counts, tags=token_tags)


@kernel
def _tags_in_context(tokens: np.ndarray) -> np.ndarray:
    """Corrects each token's tag by its sentence.

    A capital says nothing at the start of a sentence or in a headline, and no verb follows "the".
    """
    token_tags = np.empty(len(tokens), np.uint8)
    start = 0
    for stop in range(len(tokens)):
        if tokens[stop]["tag"] != tags.STOP:
            continue
        is_headline = True
        for i in range(start, stop):
            is_capitalised = tokens[i]["flags"] & CAPITAL > 0
            is_content_word = tags.NOUN <= tokens[i]["tag"] <= tags.VERB
            is_headline &= is_capitalised or not is_content_word
        for i in range(start, stop + 1):
            tag = tokens[i]["tag"]
            previous_tag = token_tags[i - 1] if i > start else tags.STOP
            starts_clause = previous_tag in (tags.STOP, tags.COMMA)
            is_function_word = tokens[i]["lower_tag"] > tags.NUMBER
            if is_headline or (starts_clause and is_function_word):
                tag = tokens[i]["lower_tag"]
            if tag == tags.VERB and previous_tag in (tags.DETERMINER, tags.ADJECTIVE, tags.POSSESSIVE):
                tag = tags.NOUN
            token_tags[i] = tag
        start = stop + 1
    return token_tags


@kernel
def _count_phrases(
    offsets: np.ndarray,
    tokens: np.ndarray,
    token_tags: np.ndarray,
    patterns: np.ndarray,
    exempt_keys: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the offsets, keys, counts and word counts of `Phrases`."""
    pages = (len(offsets) - 1) // FIELDS
    page_offsets = np.zeros(pages + 1, np.int64)
    keys = np.empty(len(tokens), KEY)
    counts = np.empty((len(tokens), COUNT_COLUMNS), np.int32)
    word_counts = np.zeros(len(tokens), np.int32)
    rows = 0
    for page in range(pages):
        bounds = offsets[page * FIELDS : (page + 1) * FIELDS + 1]
        gram_ids, gram_keys, gram_counts = _n_grams(tokens, bounds[TITLE], bounds[HEADINGS], bounds[FIELDS])
        needed = rows + len(gram_keys)
        if needed > len(keys):
            keys = np.concatenate((keys, np.empty(needed, KEY)))
            counts = np.concatenate((counts, np.empty((needed, COUNT_COLUMNS), np.int32)))
        row_of_gram = np.full(len(gram_keys), -1)
        for field in range(FIELDS):
            is_main_text = field <= DESCRIPTION
            for first in range(bounds[field], bounds[field + 1]):
                in_page = first - bounds[0]
                word_counts[first] = gram_counts[gram_ids[in_page, 0]]
                pattern = 0
                for length in range(1, MAX_UNSPACED_PHRASE_TOKENS + 1):
                    gram = gram_ids[in_page, length - 1]
                    if gram == 0:
                        break
                    last = first + length - 1
                    pattern = _extend_pattern(pattern, token_tags[last])
                    if row_of_gram[gram] < 0:
                        if not is_main_text or token_tags[first] == tags.POSSESSIVE:
                            continue
                        if not _is_candidate(gram_keys[gram], pattern, patterns, exempt_keys):
                            continue
                        row_of_gram[gram] = rows
                        keys[rows] = gram_keys[gram]
                        _start_row(counts[rows], first, length, pattern)
                        rows += 1
                    row = counts[row_of_gram[gram]]
                    row[field] += 1
                    if is_main_text:
                        _count_occurrence(row, tokens, token_tags, first, last)
                        _count_longer(row, gram_ids, gram_counts, token_tags, first, in_page, length)
        page_offsets[page + 1] = rows
    return page_offsets, keys[:rows], counts[:rows], word_counts


@kernel
def _n_grams(
    tokens: np.ndarray, start: int, main_text_stop: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Numbers the distinct n-grams of one page from 1.

    It returns the id of the n-gram at each token and length, or 0 if there is none; each id's key; and each
    id's count in the main text.
    """
    table_size = 64
    while table_size < 2 * MAX_UNSPACED_PHRASE_TOKENS * (stop - start):
        table_size *= 2
    slots = np.full(table_size, -1, np.int32)
    gram_ids = np.zeros((stop - start, MAX_UNSPACED_PHRASE_TOKENS), np.int32)
    keys = np.zeros(gram_ids.size + 1, KEY)
    counts = np.zeros(gram_ids.size + 1, np.int32)
    next_id = 1
    for first in range(start, stop):
        key = KEY(0)
        max_tokens = MAX_UNSPACED_PHRASE_TOKENS if tokens[first]["flags"] & UNSPACED else MAX_PHRASE_TOKENS
        for i in range(max_tokens):
            token = tokens[first + i]
            if not token["flags"] & IS_WORD:
                break
            key = key * token["power"] + token["key"]
            slot = slot_of(keys, slots, key)
            if slots[slot] < 0:
                slots[slot] = next_id
                keys[next_id] = key
                next_id += 1
            gram_ids[first - start, i] = slots[slot]
            # A possessive leaves the key as it is, and "dog's" is not another count of "dog".
            counts[slots[slot]] += first < main_text_stop and token["key"] != 0
    return gram_ids, keys[:next_id], counts[:next_id]


@leaf
def _is_noun_or_adjective(tag: int) -> bool:
    return tags.NOUN <= tag <= tags.ADJECTIVE


@leaf
def _extend_pattern(pattern: int, tag: int) -> int:
    """Appends a tag to a pattern, unless it repeats the last. A proper noun counts as a noun."""
    new_tag = tags.NOUN if tag == tags.PROPER else signed(tag)
    if pattern & tags.TAG_MASK == new_tag:
        return pattern
    return ((pattern << tags.TAG_BITS) & _PATTERN_MASK) | new_tag


@leaf
def _is_candidate(key: int, pattern: int, patterns: np.ndarray, exempt_keys: np.ndarray) -> bool:
    """Tells whether a phrase follows a pattern, or is exempt and ends in a content word or a number."""
    if not len(patterns) or place_in(patterns, pattern) >= 0:
        return True
    last_tag = pattern & tags.TAG_MASK
    return tags.NOUN <= last_tag <= tags.NUMBER and place_in(exempt_keys, key) >= 0


@leaf
def _start_row(row: np.ndarray, first: int, length: int, pattern: int) -> None:
    for column in range(COUNT_COLUMNS):
        row[column] = 0
    row[FIRST] = first
    row[SHOWN] = first
    row[LENGTH] = length
    row[PATTERN] = pattern
    row[SECOND] = -1
    row[FIRST_WHOLE] = -1


@leaf
def _count_occurrence(
    row: np.ndarray, tokens: np.ndarray, token_tags: np.ndarray, first: int, last: int
) -> None:
    """Adds one occurrence in the main text to a phrase's row."""
    # Before the first token of a batch this wraps round to its last, which is a full stop.
    tag_before = token_tags[first - 1]
    tag_after = token_tags[last + 1]
    whole_left = not _is_noun_or_adjective(tag_before)
    whole_right = not tags.NOUN <= tag_after <= tags.PROPER
    is_whole = whole_left and whole_right
    has_capitals = tokens[first]["flags"] & tokens[last]["flags"] & CAPITAL > 0

    row[COUNT] += 1
    row[LAST] = first
    if row[COUNT] == 2:
        row[SECOND] = first
    if is_whole and row[FIRST_WHOLE] < 0:
        row[FIRST_WHOLE] = first
    row[CAPITALISED] += has_capitals and tag_before != tags.STOP
    row[WHOLE_LEFT] += whole_left
    row[WHOLE_RIGHT] += whole_right
    row[WHOLE] += is_whole
    row[IN_BRACKETS] += tag_before == tags.OPENING and tag_after == tags.CLOSING
    row[BEFORE_BRACKETS] += tag_after == tags.OPENING
    row[AFTER_DETERMINER] += tag_before == tags.DETERMINER
    row[BEFORE_VERB] += tag_after == tags.VERB

    # A phrase is shown in its spelling with the fewest capitals.
    shown = signed(row[SHOWN])
    length = signed(row[LENGTH])
    if last - first + 1 != length:
        return
    if _capitalisation(tokens, first, last) < _capitalisation(tokens, shown, shown + length - 1):
        row[SHOWN] = first


@leaf
def _count_longer(
    row: np.ndarray,
    gram_ids: np.ndarray,
    gram_counts: np.ndarray,
    token_tags: np.ndarray,
    first: int,
    in_page: int,
    length: int,
) -> None:
    """Records how common the phrases are that extend this occurrence by one token.

    `first` is its position in the batch, and `in_page` its position in the page.
    """
    if length >= MAX_UNSPACED_PHRASE_TOKENS:
        return
    # Multiplying by a false condition gives the id 0, whose count is 0, without a branch.
    left_gram = gram_ids[max(in_page - 1, 0), length] * (in_page > 0)
    left_count = gram_counts[left_gram] * _is_noun_or_adjective(token_tags[first - 1])
    right_gram = gram_ids[in_page, length] * _is_noun_or_adjective(token_tags[first + length])
    row[LONGER_LEFT] = max(row[LONGER_LEFT], left_count)
    row[LONGER_RIGHT] = max(row[LONGER_RIGHT], gram_counts[right_gram])


@leaf
def _capitalisation(tokens: np.ndarray, first: int, last: int) -> int:
    """Returns a number that is higher the more capitals a spelling has."""
    total = 0
    for i in range(first, last + 1):
        total += tokens[i]["flags"] & (CAPITAL | ALL_CAPITALS)
    return total
