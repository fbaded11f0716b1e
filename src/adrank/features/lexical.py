"""A query against an ad's title: Dave's lexical match, on words, characters and the bigrams of each."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.prefetch import prefetch
from adrank.features.encoding import EncodedTables
from adrank.features.group import FeatureGroup
from adrank.text.language import MAX_SYMBOLS, Symbols

UNITS = ("words", "word pairs", "characters", "character pairs")
MEASURES = ("overlap", "cosine", "edit similarity")
_BITS = 12
_ZERO, _ONE, _TOP, _LOW = map(np.uint64, (0, 1, MAX_SYMBOLS - 1, 2**_BITS - 1))


class LexicalMatch(FeatureGroup):
    @staticmethod
    def create() -> LexicalMatch:
        names = [f"query and title: {measure} of {unit}" for unit in UNITS for measure in MEASURES]
        return LexicalMatch(title="query and ad", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _fill(batch.offsets, batch.query, tables.query.texts.wording, batch.ad, tables.ad.texts.wording, out)


@kernel
def _fill(
    offsets: np.ndarray, query: np.ndarray, asked: Symbols, ad: np.ndarray, titles: Symbols, out: np.ndarray
) -> None:
    places = np.zeros(2**_BITS, np.uint64)
    _compare(offsets, query, asked[0], asked[1], ad, titles[0], titles[1], places, out)
    _compare(offsets, query, asked[2], asked[3], ad, titles[2], titles[3], places, out[2 * len(MEASURES) :])


@leaf
def _compare(
    offsets: np.ndarray,
    query: np.ndarray,
    asked_offsets: np.ndarray,
    asked: np.ndarray,
    ad: np.ndarray,
    title_offsets: np.ndarray,
    titles: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """`places` holds, for each symbol's low bits, a bit for each place that it has in the query."""
    for request in range(len(query)):
        start = signed(asked_offsets[query[request]])
        length = min(signed(asked_offsets[query[request] + 1]) - start, MAX_SYMBOLS)
        # The query fills the top of a machine word, and the places below it match anything.
        below = (_ONE << np.uint64(MAX_SYMBOLS - length)) - _ONE
        for at in range(length):
            places[asked[start + at] & _LOW] |= _ONE << np.uint64(MAX_SYMBOLS - length + at)
        rows = range(offsets[request], offsets[request + 1] if length else offsets[request])
        for row in rows:
            prefetch(titles, title_offsets[ad[row]])
        for row in rows:
            first, stop = title_offsets[ad[row]], title_offsets[ad[row] + 1]
            singles = (_ZERO, ~below, _ZERO, length, length)
            pairs = (_ZERO, ~(below << _ONE | _ONE), _ZERO, length - 1, length - 1)
            previous = _ZERO
            for at in range(first, stop):
                equal = places[titles[at] & _LOW]
                singles = _advanced(singles, equal, below)
                pairs = _advanced(pairs, equal & previous << _ONE, below << _ONE | _ONE)
                previous = equal
            for gram, (found, _, _, _, edits) in enumerate((singles, pairs)):
                if length > gram:
                    shared = _bit_count(found)
                    out[3 * gram, row], out[3 * gram + 2, row] = (
                        shared / (length - gram),
                        1 - edits / (length - gram),
                    )
                    out[3 * gram + 1, row] = shared / np.sqrt(
                        (length - gram) * max(signed(stop - first) - gram, shared, 1)
                    )
        for at in range(length):
            places[asked[start + at] & _LOW] = 0


@leaf
def _advanced(state: tuple[Any, ...], equal: np.uint64, below: np.uint64) -> tuple[Any, ...]:
    """One symbol of Myers' search for the fewest edits that turn the query into a part of the title."""
    found, up, down, distance, best = state
    found, equal = found | equal, equal | below
    across, vertical = (((equal & up) + up) ^ up) | equal, equal | down
    rises, falls = down | ~(across | up), up & across
    distance += signed(rises >> _TOP) - signed(falls >> _TOP)
    return (
        found,
        falls << _ONE | ~(vertical | rises << _ONE),
        rises << _ONE & vertical,
        distance,
        min(best, distance),
    )


@leaf
def _bit_count(bits: np.uint64) -> int:
    count = 0
    while bits:
        bits, count = bits & (bits - _ONE), count + 1
    return count
