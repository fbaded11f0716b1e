"""A query against an ad's title: Dave's lexical match, on words, characters and the bigrams of each."""

import numpy as np

from adrank.data.batch import Batch
from adrank.features.encoding import Scene
from adrank.features.group import Group
from adrank.runtime.jit import kernel, signed
from adrank.text.language import MOST_SYMBOLS, Wording

UNITS = ("words", "word pairs", "characters", "character pairs")
MEASURES = ("overlap", "cosine", "edit similarity")
_BITS = 12


class LexicalMatch(Group):
    @staticmethod
    def of() -> "LexicalMatch":
        names = [f"query and title: {measure} of {unit}" for unit in UNITS for measure in MEASURES]
        return LexicalMatch(title="query and ad", columns=dict.fromkeys(names, "number"))

    def fill(self, batch: Batch, scene: Scene, out: np.ndarray) -> None:
        _fill(batch.offsets, batch.query, scene.query.texts.wording, batch.ad, scene.ad.texts.wording, out)


@kernel
def _fill(
    offsets: np.ndarray, query: np.ndarray, asked: Wording, ad: np.ndarray, titles: Wording, out: np.ndarray
) -> None:
    places = np.zeros(2**_BITS, np.uint64)
    for gram in range(2):
        _compare(offsets, query, asked[0], asked[1], ad, titles[0], titles[1], gram, places, out[3 * gram :])
        _compare(
            offsets, query, asked[2], asked[3], ad, titles[2], titles[3], gram, places, out[3 * gram + 6 :]
        )


@kernel
def _compare(
    offsets: np.ndarray,
    query: np.ndarray,
    asked_offsets: np.ndarray,
    asked: np.ndarray,
    ad: np.ndarray,
    title_offsets: np.ndarray,
    titles: np.ndarray,
    gram: int,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """`places` holds, for a hashed symbol, a bit for each place that it has in the query.

    Edit similarity is 1 less the edits a symbol that turn the query into a part of the title (Myers).
    """
    one = np.uint64(1)
    for request in range(len(query)):
        start = signed(asked_offsets[query[request]])
        length = min(signed(asked_offsets[query[request] + 1]) - start, MOST_SYMBOLS) - gram
        if length <= 0:
            continue
        for at in range(length):
            places[_hashed(asked[start + at], asked[start + at + gram])] |= one << np.uint64(at)
        last = np.uint64(length - 1)
        for row in range(offsets[request], offsets[request + 1]):
            first, stop = signed(title_offsets[ad[row]]), signed(title_offsets[ad[row] + 1]) - gram
            found, up, down, distance, best = np.uint64(0), ~np.uint64(0), np.uint64(0), length, length
            for at in range(np.uint64(first), np.uint64(max(first, stop))):
                equal = places[_hashed(titles[at], titles[at + np.uint64(gram)])]
                found |= equal
                across, vertical = (((equal & up) + up) ^ up) | equal, equal | down
                rises, falls = down | ~(across | up), up & across
                distance += signed(rises >> last & one) - signed(falls >> last & one)
                best = min(best, distance)
                up, down = falls << one | ~(vertical | rises << one), rises << one & vertical
            shared = 0
            while found:
                found, shared = found & (found - one), shared + 1
            out[0, row], out[2, row] = shared / length, 1 - best / length
            out[1, row] = shared / np.sqrt(length * max(stop - first, shared, 1))
        for at in range(length):
            places[_hashed(asked[start + at], asked[start + at + gram])] = 0


@kernel
def _hashed(first: int, second: int) -> np.uint64:
    return (np.uint64(first) << np.uint64(32) | np.uint64(second)) * np.uint64(
        0x9E3779B97F4A7C15
    ) >> np.uint64(64 - _BITS)
