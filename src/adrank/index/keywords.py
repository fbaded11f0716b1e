"""Broad, "phrase" and [exact] keywords, and negative ones, as keys that a query has or lacks.

Positive keywords match close variants: other endings, other function words, corrected spelling, and the whole
query in another order. Negative ones match the words as written.
"""

from typing import NamedTuple

from adrank.core.keys import key_of
from adrank.text.words import STOP_WORDS, spellings, stem

BROAD, PHRASE, EXACT = range(3)
NO_QUERY = key_of("no query")
# With these, order is meaning: a flight from one city to another.
_DIRECTIONS = frozenset(["from", "to"])
_FUNCTION_WORDS = frozenset(STOP_WORDS.split()) | {"in"}
_QUOTES = '"“”„'


class Keyword(NamedTuple):
    kind: int
    words: list[str]
    is_negative: bool


def parse(keyword: str, is_negative: bool = False) -> Keyword:
    """A keyword that starts with a minus is negative in any column."""
    text = keyword.lstrip("- ")
    ends = text[:1] + text[-1:]
    kind = BROAD
    if ends == "[]":
        kind = EXACT
    elif len(text) > 1 and not ends.strip(_QUOTES):
        kind = PHRASE
    return Keyword(kind, spellings(text), is_negative or keyword.startswith("-"))


def _content(words: list[str]) -> list[str]:
    return [stem(word) for word in words if word not in _FUNCTION_WORDS] or words


def _key(kind: str, words: list[str]) -> int:
    return key_of(f"{kind}\0{' '.join(words)}")


def matching_keys(keyword: Keyword) -> list[int]:
    """A query matches if it has one of these keys. A broad keyword may match other queries too."""
    content = _content(keyword.words)
    has_direction = not _DIRECTIONS.isdisjoint(keyword.words)
    whole = _key("whole", content) if has_direction else _key("any order", sorted(content))
    return [whole] if keyword.kind == EXACT else [whole, _key("run", content)]


def banning_keys(keyword: Keyword) -> list[int]:
    """A query is banned if it has all of these keys."""
    if keyword.kind == BROAD:
        return [_key("written run", [word]) for word in keyword.words]
    return [_key("written run" if keyword.kind == PHRASE else "written whole", keyword.words)]


def query_keys(queries: set[str], longest: int) -> set[int]:
    """Returns the keys of a query as typed and as corrected, for keywords of up to `longest` words."""
    keys = set()
    for words in map(spellings, queries):
        content = _content(words)
        keys |= {_key("whole", content), _key("any order", sorted(content)), _key("written whole", words)}
        for kind, sequence in (("run", content), ("written run", words)):
            for length in range(1, min(longest, len(sequence)) + 1):
                starts = range(len(sequence) - length + 1)
                keys.update(_key(kind, sequence[start : start + length]) for start in starts)
    return keys
