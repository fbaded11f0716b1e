"""Broad, "phrase" and [exact] keywords, and negative ones, as keys that a query has or lacks.

Positive keywords match close variants: other endings, other function words, corrected spelling, and the whole
query in another order. Negative ones match the words as written.
"""

from typing import NamedTuple

from adrank.core.keys import key_of
from adrank.text.english import without_article
from adrank.text.grammar import ENGLISH, Grammar, may_start_word, unspaced_words
from adrank.text.words import written_words

BROAD, PHRASE, EXACT = range(3)
NO_QUERY = key_of("no query")
# With these, order is meaning: a flight from one city to another.
_DIRECTIONS = frozenset(["from", "to"])
_QUOTES = '"“”„'


class Word(NamedTuple):
    text: str
    is_unspaced: bool  # whether it is a run of a script without spaces, inside which a keyword may match


class Keyword(NamedTuple):
    kind: int
    text: str
    is_negative: bool

    @property
    def length(self) -> int:
        """How many words it has, where each character of a script without spaces is one."""
        return len(_units(_written(self.text)))


def parse(keyword: str, is_negative: bool = False) -> Keyword:
    """A keyword that starts with a minus is negative in any column."""
    text = keyword.lstrip("- ")
    ends = text[:1] + text[-1:]
    kind = BROAD
    if ends == "[]":
        kind = EXACT
    elif len(text) > 1 and not ends.strip(_QUOTES):
        kind = PHRASE
    return Keyword(kind, text, is_negative or keyword.startswith("-"))


def _written(text: str) -> list[Word]:
    return [Word(run or word, bool(run)) for run, word in written_words(text)]


def _content(text: str, grammar: Grammar) -> list[Word]:
    """Returns the base forms of a text's words. A function word stays if it is a direction, or comes last."""
    written = _written(without_article(text.lower()) if grammar.language == ENGLISH else text)
    content = []
    for number, (word, is_unspaced) in enumerate(written, 1):
        if is_unspaced:
            content += [Word(part, True) for part in unspaced_words(word)]
        elif word in _DIRECTIONS:
            content.append(Word(word, False))
        elif word not in grammar.function_words or number == len(written):
            content.append(Word(grammar.base_form(word), False))
    return content


def _base_forms(words: list[Word], grammar: Grammar) -> list[Word]:
    return [word if word.is_unspaced else Word(grammar.base_form(word.text), False) for word in words]


def _undirected(words: list[Word]) -> list[Word]:
    return [word for word in words if word.text not in _DIRECTIONS]


def _units(words: list[Word]) -> list[str]:
    return [unit for text, is_unspaced in words for unit in (text if is_unspaced else [text])]


def _key(kind: str, units: list[str]) -> int:
    return key_of(f"{kind}\0{' '.join(units)}")


def _any_order_key(words: list[Word]) -> int:
    return _key("any order", sorted(word.text for word in words))


def _run_keys(kind: str, words: list[Word], longest: int) -> set[int]:
    """Returns the keys of all runs of up to `longest` units."""
    units = _units(words)
    may_start = [
        may_start_word(text, place)
        for text, is_unspaced in words
        for place in range(len(text) if is_unspaced else 1)
    ]
    return {
        _key(kind, units[start:stop])
        for start in range(len(units))
        if may_start[start]
        for stop in range(start + 1, min(start + longest, len(units)) + 1)
    }


def matching_keys(keyword: Keyword, grammar: Grammar) -> list[int]:
    """A query matches if it has one of these keys. A broad keyword may match other queries too."""
    content = _content(keyword.text, grammar)
    undirected = _undirected(content)
    keys = [_key("whole", _units(content))]
    # A query that names no direction may mean the keyword's.
    keys.append(_any_order_key(content) if undirected == content else _key("whole", _units(undirected)))
    return keys if keyword.kind == EXACT else [*keys, _key("run", _units(content))]


def banning_keys(keyword: Keyword) -> list[int]:
    """A query is banned if it has all of these keys."""
    words = _written(keyword.text)
    if keyword.kind == BROAD:
        return [_key("written run", _units([word])) for word in words]
    return [_key("written run" if keyword.kind == PHRASE else "written whole", _units(words))]


def query_keys(queries: set[str], longest: int, grammar: Grammar) -> set[int]:
    """Returns the keys of a query as typed and as corrected, for keywords of up to `longest` words."""
    keys = set()
    for query in queries:
        written = _written(query)
        content = _content(query, grammar)
        undirected = _undirected(content)
        keys |= {
            _key("whole", _units(content)),
            _any_order_key(undirected),
            _key("written whole", _units(written)),
        }
        keys |= _run_keys("run", content, longest) | _run_keys("written run", written, longest)
        if len(content) < len(written):
            # A phrase may end in a function word, as "walk in" does.
            keys |= _run_keys("run", _base_forms(written, grammar), longest)
        if undirected != content:
            keys |= _run_keys("run", undirected, longest)
    return keys
