"""Broad, "phrase" and [exact] keywords, and negative ones, as keys that a query has or lacks.

Positive keywords match close variants: other endings, other function words, corrected spelling, and the whole
query in another order. Negative ones match the words as written.
"""

from adrank.core.keys import key_of
from adrank.text.words import STOP_WORDS, spellings, stem

BROAD, PHRASE, EXACT = range(3)
NO_QUERY = key_of("no query")
# With these, order is meaning: a flight from one city to another.
_DIRECTIONS = frozenset(["from", "to"])
_FUNCTION_WORDS = frozenset(STOP_WORDS.split()) | {"in"}


def parse(keyword: str) -> tuple[int, list[str]]:
    text = keyword.lstrip("- ")
    ends = text[:1] + text[-1:]
    kind = EXACT if ends == "[]" else PHRASE if len(text) > 1 and not ends.strip('"“”„') else BROAD
    return kind, spellings(text)


def _content(words: list[str]) -> list[str]:
    return [stem(word) for word in words if word not in _FUNCTION_WORDS] or words


def _key(kind: str, words: list[str]) -> int:
    return key_of(f"{kind}\0{' '.join(words)}")


def matching_keys(kind: int, words: list[str]) -> list[int]:
    """A query matches if it has one of them. A broad keyword may match others too."""
    content = _content(words)
    whole = _key("whole", content) if _DIRECTIONS.intersection(words) else _key("any order", sorted(content))
    return [whole] if kind == EXACT else [whole, _key("run", content)]


def banning_keys(kind: int, words: list[str]) -> list[int]:
    """A query is banned if it has all of them."""
    if kind == BROAD:
        return [_key("written run", [word]) for word in words]
    return [_key("written run" if kind == PHRASE else "written whole", words)]


def query_keys(queries: set[str], longest: int) -> set[int]:
    """Of a query as typed and as corrected, for keywords of up to `longest` words."""
    keys = set()
    for words in map(spellings, queries):
        content = _content(words)
        keys |= {_key("whole", content), _key("any order", sorted(content)), _key("written whole", words)}
        for kind, own in (("run", content), ("written run", words)):
            for length in range(1, min(longest, len(own)) + 1):
                keys.update(_key(kind, own[start : start + length]) for start in range(len(own) - length + 1))
    return keys
