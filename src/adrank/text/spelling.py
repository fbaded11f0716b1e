"""Corrects a query to the words of the ads themselves."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import Struct

from adrank.data.keys import KEY, KeyIndex, key_of, keys_of
from adrank.data.table import Strings
from adrank.runtime.jit import kernel
from adrank.text.words import spellings, stem

SHORTEST, TWO_EDITS_FROM, LONGEST, SHORTEST_PART = 4, 6, 30, 3
MOST_CORRECTIONS = 16
_LETTERS = re.compile(rf"[^\W\d_]{{{SHORTEST},}}")


class Speller(Struct):
    stems: KeyIndex
    stem_counts: np.ndarray  # ads that have each stem, and a last 0
    words: Strings  # from the shortest
    counts: np.ndarray
    letters: np.ndarray  # uint32: a bit for each letter that a word has
    starts: np.ndarray  # by length, into words

    @staticmethod
    def of(spelt: dict[str, int], stems: KeyIndex, stem_counts: np.ndarray) -> "Speller":
        """`spelt` maps each word of the ads to its stem's key."""
        words = sorted(
            (word for word in spelt if word.isalpha() and SHORTEST - 1 <= len(word) <= LONGEST),
            key=lambda word: (len(word), word),
        )
        counts = stem_counts[stems.find(np.array([spelt[word] for word in words], KEY))]
        words, counts = [word for word, count in zip(words, counts, strict=True) if count], counts[counts > 0]
        starts = np.searchsorted(list(map(len, words)), np.arange(LONGEST + 4))
        return Speller(
            stems,
            stem_counts,
            Strings.of(words),
            counts,
            np.array(list(map(_letters, words)), np.uint32),
            starts,
        )

    def corrected(self, text: str, is_word: Callable[[str], bool], known: dict[str, str]) -> str:
        """Leaves a word that an ad has or that `is_word` knows. `known` keeps answers for the next text."""
        return _LETTERS.sub(partial(self._replacement, is_word, known, len(known) + MOST_CORRECTIONS), text)

    def _replacement(
        self, is_word: Callable[[str], bool], known: dict[str, str], most: int, found: re.Match[str]
    ) -> str:
        written = found[0]
        if written not in known:
            word, *more = spellings(written) or [""]
            if more or not SHORTEST <= len(word) <= LONGEST or len(known) >= most:
                return written
            if self.stem_counts[self.stems.find(np.array([key_of(stem(word))], KEY))[0]]:
                return written
            known[written] = self._best(word, is_word(word))
        return known[written]

    def _best(self, word: str, is_real: bool) -> str:
        """The commonest word one edit away; or else two words that were run together; or else two edits."""
        from rapidfuzz.distance import OSA

        edits = 1 + (len(word) >= TWO_EDITS_FROM)
        span = self.starts[len(word) - edits], self.starts[len(word) + edits + 1]
        options = []
        for at in [] if is_real else _alike(self.letters, *span, _letters(word), edits).tolist():
            other = self.words[at]
            if (distance := OSA.distance(word, other, score_cutoff=edits)) <= edits:
                # People seldom get the first letter wrong.
                options.append((distance + 0.6 * (other[0] != word[0]), -self.counts[at], other))
        cuts = range(SHORTEST_PART, len(word) - SHORTEST_PART + 1)
        if cuts:
            parts = keys_of(stem(part) for cut in cuts for part in (word[:cut], word[cut:]))
            rarer = self.stem_counts[self.stems.find(parts)].reshape(-1, 2).min(axis=1)
            cut = cuts[rarer.argmax()]
            if rarer.max() and (not is_real or min(cut, len(word) - cut) > SHORTEST_PART):
                options.append((1.3, 0, f"{word[:cut]} {word[cut:]}"))
        cost, _, best = min(options, default=(0, 0, word))
        return best if cost <= edits + 0.3 or len(word) > SHORTEST + 3 * (edits - 1) else word


def _letters(word: str) -> int:
    return sum({1 << ord(letter) % 32 for letter in word})


@kernel
def _alike(letters: np.ndarray, start: int, stop: int, own: int, edits: int) -> np.ndarray:
    """Words that lack at most `edits` of a word's letters, and have at most as many others."""
    found, count = np.empty(stop - start, np.int64), 0
    for at in range(start, stop):
        lacking, added = own & ~np.int64(letters[at]), np.int64(letters[at]) & ~own
        for _ in range(edits):
            lacking, added = lacking & (lacking - 1), added & (added - 1)
        found[count] = at
        count += (lacking | added) == 0
    return found[:count]
