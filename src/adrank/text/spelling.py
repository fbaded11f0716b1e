"""Corrects a query to the words of the ads themselves."""

import math
import re
from enum import Enum, auto
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from adrank.core.kernels import kernel, signed
from adrank.core.keys import KEY, KeyIndex
from adrank.core.table import Strings
from adrank.text.embeddings import Embeddings
from adrank.text.grammar import ENGLISH, Grammar
from adrank.text.words import spellings, stem_key

# Lengths of words, in letters.
MIN_LENGTH = 4
TWO_EDITS_FROM = 6
MAX_LENGTH = 30
MIN_PART_LENGTH = 3
MIN_FOREIGN_LENGTH = 9
# Only this many words of a query are corrected.
MAX_WORDS = 32
CACHED_WORDS = 2**15
# How much cheaper a correction gets with the log of the number of ads that have the word.
COMMONNESS = 0.08
_LETTERS = re.compile(rf"[^\W\d_]{{{MIN_LENGTH},}}")
_LETTER_BITS = 27
_VOWELS = set("aeiouyh")


class Speller(Struct):
    """The words of the ads, arranged to find those that are near a misspelt one."""

    stems: KeyIndex
    stem_counts: np.ndarray  # ads that have each stem, and a last 0
    words: Strings  # from the shortest
    counts: np.ndarray
    letters: np.ndarray  # uint32
    starts: np.ndarray  # by length, into words

    @staticmethod
    def fit(spelt: dict[str, int], stems: KeyIndex, stem_counts: np.ndarray) -> Speller:
        """`spelt` maps each word of the ads to its stem's key."""
        words = [word for word in spelt if word.isalpha() and MIN_LENGTH - 1 <= len(word) <= MAX_LENGTH]
        words.sort(key=lambda word: (len(word), word))
        counts = stem_counts[stems.find(np.array([spelt[word] for word in words], KEY))]
        words = [word for word, count in zip(words, counts, strict=True) if count]
        return Speller(
            stems=stems,
            stem_counts=stem_counts,
            words=Strings.from_texts(words),
            counts=counts[counts > 0],
            letters=np.array(list(map(_letter_bits, words)), np.uint32),
            starts=np.searchsorted(list(map(len, words)), np.arange(MAX_LENGTH + 4)),
        )

    def extended(self, keys: np.ndarray, stems: KeyIndex) -> Speller:
        """Returns a speller that leaves these stems of further ads alone. `stems` has them after its own."""
        counts = np.zeros(len(stems) + 1, np.int32)
        counts[: len(self.stems)] = self.stem_counts[:-1]
        numbers = stems.find(keys)
        counts[numbers] = np.maximum(counts[numbers], 1)
        return replace(self, stems=stems, stem_counts=counts)

    def ads_with(self, key: int) -> int:
        return self.stem_counts.item(self.stems.get(key))


class _Verdict(Enum):
    IN_ADS = auto()
    OTHER_WORD = auto()
    CORRECTED = auto()
    NONSENSE = auto()


class Corrector:
    """Corrects queries, and remembers the words that it has met.

    It leaves a word that an ad has, that the embeddings know, or whose stem is among `new_stems`.
    """

    def __init__(
        self,
        speller: Speller,
        embeddings: Embeddings | None,
        grammar: Grammar,
        new_stems: frozenset[int] = frozenset(),
    ) -> None:
        self.speller = speller
        self.embeddings = embeddings
        self.grammar = grammar
        self.new_stems = new_stems
        self._judge = lru_cache(CACHED_WORDS)(self._judge_word)

    def corrected(self, text: str) -> str:
        if not len(self.speller.words):
            return text
        text = self._joined(text)
        words = [word for word in dict.fromkeys(_LETTERS.findall(text)) if len(word) <= 2 * MAX_LENGTH]
        judged = {word: self._judge(word) for word in words[:MAX_WORDS]}
        verdicts = [verdict for _, verdict in judged.values()]
        if _Verdict.CORRECTED not in verdicts:
            return text
        # Among nonsense, a near miss is chance.
        if _Verdict.NONSENSE in verdicts and _Verdict.IN_ADS not in verdicts:
            return text
        return _LETTERS.sub(lambda match: judged[match[0]][0] if match[0] in judged else match[0], text)

    def _ads_with(self, word: str) -> int:
        key = stem_key(word)
        return self.speller.ads_with(key) or int(key in self.new_stems)

    def _joined(self, text: str) -> str:
        """`cook top` becomes `cooktop` where more ads write that than have one of its parts."""
        words = text.split(maxsplit=MAX_WORDS)
        joined = list(words)
        for i in reversed(range(len(words) - 1)):
            first, second = joined[i : i + 2]
            whole = words[i] + words[i + 1]
            if len(first) < MIN_PART_LENGTH or len(second) < MIN_PART_LENGTH:
                continue
            if len(whole) > MAX_LENGTH or not whole.isalpha():
                continue
            count = self._ads_with(whole)
            if count and count > min(self._ads_with(first), self._ads_with(second)):
                joined[i : i + 2] = [first + second, ""]
        return text if joined == words else " ".join(filter(None, joined))

    def _judge_word(self, written: str) -> tuple[str, _Verdict]:
        word, *more = spellings(written) or [""]
        if more or not MIN_LENGTH <= len(word) <= MAX_LENGTH:
            return written, _Verdict.OTHER_WORD
        if self._ads_with(word) or self._is_part_of_ads(word):
            return written, _Verdict.IN_ADS
        is_real = self._is_real(word) or word in self.grammar.function_words
        best = self._cheapest(word, is_real)
        if best != word:
            return best, _Verdict.CORRECTED
        return written, _Verdict.OTHER_WORD if is_real else _Verdict.NONSENSE

    def _is_real(self, word: str) -> bool:
        return self.embeddings is not None and self.embeddings.is_word(word)

    def _is_part_of_ads(self, word: str) -> bool:
        """No dictionary protects another language's words, so one whose stem is in an ad's word is left."""
        stem = self.grammar.stem(word)
        return (
            self.grammar.language != ENGLISH and len(stem) >= MIN_LENGTH and stem.encode() in self._all_words
        )

    @cached_property
    def _all_words(self) -> bytes:
        return " ".join(self.speller.words.tolist()).encode()

    def _cheapest(self, word: str, is_real: bool) -> str:
        """Chooses among leaving a word, editing it and parting it in two."""
        edits = 2 if len(word) >= TWO_EDITS_FROM else 1
        cost_of_leaving = edits + 0.2 + (0.3 if len(word) > MIN_LENGTH else 0)
        options = [(cost_of_leaving, word)]
        if not is_real:
            options += self._edited(word, edits)
        options += self._parted(word, MIN_PART_LENGTH + is_real)
        return min(options)[1]

    def _edited(self, word: str, edits: int) -> list[tuple[float, str]]:
        from rapidfuzz.distance import OSA, Indel

        speller = self.speller
        start = speller.starts.item(len(word) - edits)
        stop = speller.starts.item(len(word) + edits + 1)
        options = []
        for number in _with_like_letters(speller.letters, start, stop, _letter_bits(word), edits).tolist():
            other = speller.words[number]
            distance = OSA.distance(word, other, score_cutoff=edits)
            if distance > edits:
                continue
            # People drop and swap letters more than they invent them, and seldom miss the first.
            only_dropped = Indel.distance(word, other) == len(other) - len(word)
            is_slip = only_dropped or sorted(word) == sorted(other)
            if self._may_be_meant(word, other, distance, is_slip):
                cost = distance * (0.65 if is_slip else 1)
                cost += 0.6 if other[0] != word[0] else 0
                options.append((cost - COMMONNESS * math.log(speller.counts[number]), other))
        return options

    def _may_be_meant(self, word: str, other: str, distance: int, is_slip: bool) -> bool:
        """Rules out a word that may as well be another word that no ad has."""
        if self.grammar.language != ENGLISH:
            # No dictionary says that papel is a word, so it must not become padel.
            return distance == 1 and (is_slip or len(word) >= MIN_FOREIGN_LENGTH)
        # Two edits apart, a rare name is another name: prednisone is not prednisolone.
        return distance == 1 or _sounds_alike(word, other) or self._is_real(other)

    def _parted(self, word: str, min_length: int) -> list[tuple[float, str]]:
        best_count = best_cut = 0
        for cut in range(min_length, len(word) - min_length + 1):
            count = self._ads_with(word[:cut])
            if count > best_count:
                count = min(count, self._ads_with(word[cut:]))
            if count > best_count:
                best_count = count
                best_cut = cut
        if not best_count:
            return []
        return [(1.5 - COMMONNESS * math.log(best_count), f"{word[:best_cut]} {word[best_cut:]}")]


def _sounds_alike(word: str, other: str) -> bool:
    """Says whether two words differ only in their vowels, in doubled letters and in the order of letters."""
    return set(word) - _VOWELS == set(other) - _VOWELS


def _letter_bits(word: str) -> int:
    """Returns a bit for each letter, with the first letter in the top five bits."""
    return sum({1 << ord(letter) % _LETTER_BITS for letter in word}) | ord(word[0]) % 32 << _LETTER_BITS


@kernel
def _with_like_letters(letters: np.ndarray, start: int, stop: int, wanted: int, edits: int) -> np.ndarray:
    """Finds the words that lack and add `edits` of a word's letters at most; one if they start otherwise."""
    numbers = np.empty(stop - start, np.int64)
    count = 0
    mask = 2**_LETTER_BITS - 1
    for number in range(start, stop):
        other = signed(letters[number])
        lacking = wanted & ~other & mask
        added = other & ~wanted & mask
        for _ in range(edits if other >> _LETTER_BITS == wanted >> _LETTER_BITS else 1):
            lacking &= lacking - 1
            added &= added - 1
        numbers[count] = number
        count += (lacking | added) == 0
    return numbers[:count]
