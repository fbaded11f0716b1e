"""Coarse part-of-speech tags: an English word's usual tag from a table, or else a guess from its shape."""

from functools import cache
from pathlib import Path

import numpy as np

from adrank.core.keys import key_of

SHIPPED = Path(__file__).with_name("english")

# The order matters: ranges such as NOUN <= tag <= VERB select groups of tags.
STOP = 0  # the end of a sentence
NOUN = 1
PROPER = 2
ADJECTIVE = 3
GERUND = 4
PARTICIPLE = 5
VERB = 6
NUMBER = 7
PREPOSITION = 8
DETERMINER = 9
CONJUNCTION = 10
OTHER = 11
COMMA = 12  # and anything else that breaks a phrase
OPENING = 13  # a bracket
CLOSING = 14
POSSESSIVE = 15

TAG_BITS = 4
TAG_MASK = 2**TAG_BITS - 1
_HASH_BITS = 28

_SUFFIXES = {
    GERUND: ("ing",),
    PARTICIPLE: ("ed",),
    OTHER: ("ly",),
    ADJECTIVE: ("able", "ible", "al", "ful", "ic", "ish", "ive", "less", "ous"),
}


def word_hash(word: str) -> int:
    """Returns the hash under which the table lists a word."""
    return key_of(word) >> (64 - _HASH_BITS)


@cache
def _tags_by_hash() -> dict[int, int]:
    """Loads the table, a sorted array of 32-bit entries: 28 bits of a word's hash, and then its tag."""
    entries = np.load(SHIPPED / "tags.npy")
    hashes = entries >> TAG_BITS
    tags = entries & TAG_MASK
    return dict(zip(hashes.tolist(), tags.tolist(), strict=True))


def known_tag(word: str) -> int | None:
    """Returns the word's tag from the table, or None if it is not listed."""
    return _tags_by_hash().get(word_hash(word))


def tag_of(word: str) -> int:
    """Returns the word's tag from the table, or else a guess from its letters."""
    listed_tag = known_tag(word)
    if listed_tag is not None:
        return listed_tag
    if not any(map(str.isalpha, word)):
        return NUMBER
    if word[0].isupper():
        return PROPER
    if "-" in word:
        last_part = word.rpartition("-")[2]
        is_noun = known_tag(last_part) == NOUN and word.endswith("ion")
        return NOUN if is_noun else ADJECTIVE
    for tag, suffixes in _SUFFIXES.items():
        if word.endswith(suffixes):
            return tag
    return NOUN
