"""Coarse parts of speech: an English word's usual one from a table, or else a guess from its shape."""

from functools import cache
from pathlib import Path

import numpy as np

from adrank.core.keys import key_of

SHIPPED = Path(__file__).with_name("english")
NAMES = "stop noun proper adjective gerund participle verb number preposition determiner conjunction other"
STOP, NOUN, PROPER, ADJECTIVE, GERUND, PARTICIPLE, VERB, NUMBER, PREPOSITION, DETERMINER = range(10)
CONJUNCTION, OTHER, COMMA, OPENING, CLOSING, POSSESSIVE = range(10, 16)
TAGS = 16
_ENDINGS = {
    GERUND: ("ing",),
    PARTICIPLE: ("ed",),
    OTHER: ("ly",),
    ADJECTIVE: ("able", "ible", "al", "ful", "ic", "ish", "ive", "less", "ous"),
}


def entry_of(word: str) -> int:
    """The table is sorted words of 32 bits: 28 of a word's hash, and then its tag."""
    return key_of(word) >> 36


@cache
def _table() -> dict[int, int]:
    entries = np.load(SHIPPED / "tags.npy")
    return dict(zip((entries >> 4).tolist(), (entries & 15).tolist(), strict=True))


def known_tag(word: str) -> int | None:
    return _table().get(entry_of(word))


def tag_of(word: str) -> int:
    if (known := known_tag(word)) is not None:
        return known
    if not any(map(str.isalpha, word)):
        return NUMBER
    if word[0].isupper():
        return PROPER
    if "-" in word:
        return NOUN if known_tag(word.rpartition("-")[2]) == NOUN and word.endswith("ion") else ADJECTIVE
    return next((tag for tag, endings in _ENDINGS.items() if word.endswith(endings)), NOUN)
