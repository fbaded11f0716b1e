"""A query against an ad's title: Dave's lexical match, on words, characters and the bigrams of each.

Edit distances come from Myers' bit-parallel search for the fewest edits that turn the query into a part of
the title. Many titles are searched side by side, one in each lane of the processor's vectors.
"""

import numpy as np

from adrank.core.batch import Batch
from adrank.core.kernels import kernel, leaf, signed
from adrank.core.packed import Packed
from adrank.core.prefetch import prefetch
from adrank.features.encoded import EncodedTables, TableArrays
from adrank.features.group import FeatureGroup
from adrank.text.language import MAX_SYMBOLS

UNITS = ("words", "word pairs", "characters", "character pairs")
MEASURES = ("overlap", "cosine", "edit similarity")
_COLUMNS_A_UNIT = len(MEASURES)
_LANES = 16
# Symbols are told apart by their low bits.
_SYMBOLS = 2**12
# A title's start has up to four bytes for each character.
_MAX_STEPS = 4 * MAX_SYMBOLS
_ONE = np.uint64(1)
_TOP = np.uint64(MAX_SYMBOLS - 1)
# Where each part of a search's state begins: the query's places that were met, where the column of
# distances rises and falls, the current distance and the least so far. Single symbols come first, then pairs.
_MET, _RISES, _FALLS, _DISTANCE, _BEST, _PAIRS = range(0, 6 * _LANES, _LANES)


class LexicalMatch(FeatureGroup, tag="lexical match"):
    @staticmethod
    def create() -> LexicalMatch:
        names = [f"query and title: {measure} of {unit}" for unit in UNITS for measure in MEASURES]
        return LexicalMatch(title="query and ad", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, tables: EncodedTables, out: np.ndarray) -> None:
        _fill(batch.offsets, batch.query, tuple(tables.query.texts.symbols), batch.ad, tables.ad.packed, out)


@kernel
def _fill(
    offsets: np.ndarray,
    query_rows: np.ndarray,
    queries: tuple[np.ndarray, ...],
    ad_rows: np.ndarray,
    ads: Packed[TableArrays],
    out: np.ndarray,
) -> None:
    word_offsets, words, byte_offsets, utf8 = queries
    titles = ads.value.symbols
    scratch = (
        np.zeros(_SYMBOLS, np.uint64),
        np.empty((_MAX_STEPS + 1) * _LANES, np.uint64),
        np.empty(2 * _PAIRS, np.uint64),
    )
    by_characters = out[2 * _COLUMNS_A_UNIT :]
    for request, query in enumerate(query_rows):
        start = signed(offsets[request])
        rows = ad_rows[start : offsets[request + 1]]
        query_words = words[word_offsets[query] : word_offsets[query + 1]]
        _compare(query_words, rows, titles.word_offsets, titles.words, scratch, out, start)
        query_bytes = utf8[byte_offsets[query] : byte_offsets[query + 1]]
        _compare(query_bytes, rows, titles.byte_offsets, titles.bytes, scratch, by_characters, start)


@leaf
def _compare(
    query: np.ndarray,
    ad_rows: np.ndarray,
    title_offsets: np.ndarray,
    titles: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
    first: int,
) -> None:
    """Writes the measures of one query's symbols and of their pairs, from the column `first` of `out`."""
    places, matches, state = scratch
    length = min(len(query), MAX_SYMBOLS)
    if not length:
        return
    # The query fills the top of a machine word, and the places below it match anything.
    below = (_ONE << np.uint64(MAX_SYMBOLS - length)) - _ONE
    for i in range(length):
        places[query[i] % _SYMBOLS] |= _ONE << np.uint64(MAX_SYMBOLS - length + i)
    for ad in ad_rows:
        prefetch(titles, title_offsets[ad])
    for group in range(0, len(ad_rows), _LANES):
        lanes = min(_LANES, len(ad_rows) - group)
        steps = 0
        for lane in range(lanes):
            ad = ad_rows[group + lane]
            steps = max(steps, min(signed(title_offsets[ad + 1] - title_offsets[ad]), _MAX_STEPS))
        # After its title has ended a lane matches nothing, which changes no measure.
        for i in range(np.uint64((steps + 1) * _LANES)):
            matches[i] = 0
        for lane in range(lanes):
            ad = ad_rows[group + lane]
            cell = np.uint64(lane)
            for i in range(title_offsets[ad], min(title_offsets[ad + 1], title_offsets[ad] + _MAX_STEPS)):
                cell += np.uint64(_LANES)
                matches[cell] = places[titles[np.uint64(i)] % _SYMBOLS]
        _search(matches, steps, below, length, state)
        for lane in range(lanes):
            ad = ad_rows[group + lane]
            title_length = signed(title_offsets[ad + 1] - title_offsets[ad])
            for gram in range(min(length, 2)):
                shared = _bit_count(state[gram * _PAIRS + _MET + lane])
                edits = signed(state[gram * _PAIRS + _BEST + lane])
                grams = length - gram
                row = first + group + lane
                column = _COLUMNS_A_UNIT * gram
                out[column, row] = shared / grams
                out[column + 1, row] = shared / np.sqrt(grams * max(title_length - gram, shared, 1))
                out[column + 2, row] = 1 - edits / grams
    for i in range(length):
        places[query[i] % _SYMBOLS] = 0


@kernel
def _search(matches: np.ndarray, steps: int, below: np.uint64, length: int, state: np.ndarray) -> None:
    """`matches` has, for each step and lane, the places of the query that the title's symbol matches."""
    pairs_below = below << _ONE | _ONE
    for lane in range(_LANES):
        _start(state, lane, below, length)
        _start(state, _PAIRS + lane, pairs_below, length - 1)
    for step in range(steps):
        for lane in range(_LANES):
            previous = matches[np.uint64(step * _LANES + lane)]
            current = matches[np.uint64((step + 1) * _LANES + lane)]
            _advance(state, lane, current, below)
            _advance(state, _PAIRS + lane, current & previous << _ONE, pairs_below)


@leaf
def _start(state: np.ndarray, lane: int, below: np.uint64, length: int) -> None:
    state[_MET + lane] = 0
    state[_RISES + lane] = ~below
    state[_FALLS + lane] = 0
    state[_DISTANCE + lane] = length
    state[_BEST + lane] = length


@leaf
def _advance(state: np.ndarray, lane: int, matched: np.uint64, below: np.uint64) -> None:
    """Takes one step of Myers' algorithm."""
    rises = state[np.uint64(_RISES + lane)]
    falls = state[np.uint64(_FALLS + lane)]
    equal = matched | below
    across = (((equal & rises) + rises) ^ rises) | equal
    vertical = equal | falls
    up = falls | ~(across | rises)
    down = rises & across
    distance = state[np.uint64(_DISTANCE + lane)] + (up >> _TOP) - (down >> _TOP)
    state[np.uint64(_MET + lane)] |= matched
    state[np.uint64(_RISES + lane)] = down << _ONE | ~(vertical | up << _ONE)
    state[np.uint64(_FALLS + lane)] = up << _ONE & vertical
    state[np.uint64(_DISTANCE + lane)] = distance
    state[np.uint64(_BEST + lane)] = min(state[np.uint64(_BEST + lane)], distance)


@leaf
def _bit_count(bits: np.uint64) -> int:
    count = 0
    while bits:
        bits &= bits - _ONE
        count += 1
    return count
