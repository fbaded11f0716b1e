"""Corrects a query to the words of the ads themselves."""

import math
import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex, keys_of
from adrank.core.table import Strings
from adrank.text.words import spellings, stem

SHORTEST, TWO_EDITS_FROM, LONGEST, SHORTEST_PART = 4, 6, 30, 3
MAX_WORDS, REMEMBERED_WORDS = 32, 200_000
IN_ADS, OTHER_WORD, CORRECTED, NONSENSE = range(4)
COMMONNESS = 0.08
_LETTERS = re.compile(rf"[^\W\d_]{{{SHORTEST},}}")


class Speller(Struct, dict=True):
    stems: KeyIndex
    stem_counts: np.ndarray  # ads that have each stem, and a last 0
    words: Strings  # from the shortest
    counts: np.ndarray
    letters: np.ndarray  # uint32
    starts: np.ndarray  # by length, into words

    @staticmethod
    def fit(spelt: dict[str, int], stems: KeyIndex, stem_counts: np.ndarray) -> Speller:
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
            Strings.from_texts(words),
            counts,
            np.array(list(map(_letters, words)), np.uint32),
            starts,
        )

    def extended(self, keys: np.ndarray, stems: KeyIndex) -> Speller:
        """Leaves these words of further ads alone. `stems` holds them after its own."""
        counts = np.zeros(len(stems) + 1, np.int32)
        counts[: len(self.stems)] = self.stem_counts[:-1]
        found = stems.find(keys)
        if counts[found].all():
            return self
        counts[found] = np.maximum(counts[found], 1)
        return Speller(stems, counts, self.words, self.counts, self.letters, self.starts)

    def corrected(self, text: str, is_word: Callable[[str], bool]) -> str:
        """Leaves a word that an ad has or that `is_word` knows."""
        if len(self._verdicts) + len(self._ad_counts) > REMEMBERED_WORDS:
            self.__dict__.clear()
        known = self._verdicts
        text = self._joined(text)
        words = [word for word in dict.fromkeys(_LETTERS.findall(text)) if len(word) <= 2 * LONGEST][
            :MAX_WORDS
        ]
        for word in words:
            if word not in known:
                known[word] = self._judged(word, is_word)
        verdicts = {known[word][1] for word in words}
        # Among nonsense, a near miss is chance.
        if CORRECTED not in verdicts or (NONSENSE in verdicts and IN_ADS not in verdicts):
            return text
        return _LETTERS.sub(lambda found: known[found[0]][0] if found[0] in words else found[0], text)

    def _joined(self, text: str) -> str:
        """`cook top` becomes `cooktop` where more ads write that than have one of its parts."""
        parts = text.split(maxsplit=MAX_WORDS)
        pairs = [at for at in range(len(parts) - 1) if _could_join(parts[at] + parts[at + 1])]
        if not pairs:
            return text
        counts = self._ads_with([parts[at] + parts[at + 1] for at in pairs])
        for at, count in reversed(list(zip(pairs, counts, strict=True))):
            two = parts[at : at + 2]
            if count and min(map(len, two)) >= SHORTEST_PART and count > min(self._ads_with(two)):
                parts[at : at + 2] = "".join(two), ""
        return " ".join(filter(None, parts))

    @cached_property
    def _verdicts(self) -> dict[str, tuple[str, int]]:
        return {}

    @cached_property
    def _ad_counts(self) -> dict[str, int]:
        return {}

    def _ads_with(self, words: list[str]) -> list[int]:
        known = self._ad_counts
        if new := [word for word in words if word not in known]:
            counts = self.stem_counts[self.stems.find(keys_of(map(stem, new)))]
            known.update(zip(new, counts.tolist(), strict=True))
        return [known[word] for word in words]

    def _judged(self, written: str, is_word: Callable[[str], bool]) -> tuple[str, int]:
        word, *more = spellings(written) or [""]
        if more or not SHORTEST <= len(word) <= LONGEST:
            return written, OTHER_WORD
        if self._ads_with([word])[0]:
            return written, IN_ADS
        best = self._best(word, is_real := is_word(word))
        return (best, CORRECTED) if best != word else (written, OTHER_WORD if is_real else NONSENSE)

    def _best(self, word: str, is_real: bool) -> str:
        """The cheapest of a few edits and of parting it in two. Common words are cheaper."""
        from rapidfuzz.distance import OSA, Indel

        edits = 1 + (len(word) >= TWO_EDITS_FROM)
        span = self.starts[len(word) - edits], self.starts[len(word) + edits + 1]
        options = [(edits + 0.2 + 0.3 * (len(word) > SHORTEST), word)]
        for at in [] if is_real else _alike(self.letters, *span, _letters(word), edits).tolist():
            other = self.words[at]
            if (distance := OSA.distance(word, other, score_cutoff=edits)) <= edits:
                # People drop and swap letters more than they invent them, and seldom miss the first.
                slip = Indel.distance(word, other) == len(other) - len(word) or sorted(word) == sorted(other)
                cost = distance * (0.65 if slip else 1) + 0.6 * (other[0] != word[0])
                options.append((cost - COMMONNESS * math.log(self.counts[at]), other))
        shortest = SHORTEST_PART + is_real
        if cuts := range(shortest, len(word) - shortest + 1):
            parts = [part for cut in cuts for part in (word[:cut], word[cut:])]
            rarer = np.reshape(self._ads_with(parts), (-1, 2)).min(axis=1)
            if rarer.max():
                cut = cuts[rarer.argmax()]
                options.append((1.5 - COMMONNESS * math.log(rarer.max()), f"{word[:cut]} {word[cut:]}"))
        return min(options)[1]


def _could_join(word: str) -> bool:
    return len(word) <= LONGEST and word.isalpha()


def _letters(word: str) -> int:
    """A bit for each letter, and the first letter in the top five."""
    return sum({1 << ord(letter) % 27 for letter in word}) | ord(word[0]) % 32 << 27


@kernel
def _alike(letters: np.ndarray, start: int, stop: int, own: int, edits: int) -> np.ndarray:
    """Words that lack, and add, at most `edits` of a word's letters; or one, if they start otherwise."""
    found, count = np.empty(stop - start, np.int64), 0
    for at in range(start, stop):
        other = signed(letters[at])
        lacking, added = own & ~other & 2**27 - 1, other & ~own & 2**27 - 1
        for _ in range(edits if other >> 27 == own >> 27 else 1):
            lacking, added = lacking & (lacking - 1), added & (added - 1)
        found[count] = at
        count += (lacking | added) == 0
    return found[:count]
