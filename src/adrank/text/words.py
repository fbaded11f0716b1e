"""Text as the keys of its stemmed words. Scripts without spaces give character bigrams."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import Stemmer
from xxhash import xxh3_64_intdigest

from adrank.core.keys import KEY
from adrank.core.ragged import INDEX

STEMMER_VERSION = Stemmer.version()
STOP_WORDS = (
    "a an and are as at be but by for from has have how i if into is it its my of on or our that the their "
    "this to was we what when where which will with you your"
)
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Python's \w leaves out the vowel signs of Indic scripts.
_LETTERS = rf"(?:[^\W\d_{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+"
_NUMBER = r"\d+(?:[./]\d+)*"
# Signs are part of names such as c++ and c#.
_WORD = re.compile(rf"([{UNSPACED}]+)|({_NUMBER}|[a-z]#(?!\w)|{_LETTERS}(?:\+\+(?![a-z]))?)")
HAN = re.compile("[\u3400-\u9fff]")
_SILENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad'’]")
# Unicode does not decompose these, or would join them to the word or number before.
_RESPELT = str.maketrans(
    dict(zip("œæøłđðþı×", ["oe", "ae", "o", "l", "d", "d", "th", "i", "x"], strict=True))
    | dict.fromkeys("™℠", " ")
    | {fraction: f" {fraction}" for fraction in "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_FRACTION_SLASH = "\u2044"
_local = threading.local()
MAX_CACHED_CHUNK = 64


class Words(NamedTuple):
    offsets: np.ndarray  # uint32 (texts + 1)
    keys: np.ndarray  # uint64, in the order written


def written_words(text: str) -> list[tuple[str, str]]:
    """Returns the words in lower case and without accents. Letters and digits part: `18V` is `18` and `v`.

    Each is a pair of which one is filled: a run of a script without spaces, or a word of any other.
    """
    if text.isascii():
        return _WORD.findall(text.lower().replace("'", ""))
    text = unicodedata.normalize("NFKD", text.casefold().translate(_RESPELT)).casefold()
    text = _SILENT.sub("", text).replace(_FRACTION_SLASH, "/")
    return _WORD.findall(unicodedata.normalize("NFC", text))


def spellings(text: str) -> list[str]:
    """Returns the written words, with each run of a script without spaces as its `bigrams`."""
    words = []
    for run, word in written_words(text):
        words += bigrams(run) if run else [word]
    return words


def bigrams(run: str) -> list[str]:
    """Returns a run's pairs of characters, and its Han characters, each of which is often a whole word."""
    if len(run) < 2:
        return [run]
    words = []
    for i, character in enumerate(run):
        if HAN.match(character):
            words.append(character)
        if i + 1 < len(run):
            words.append(run[i : i + 2])
    return words


@lru_cache(2**16)
def stem(word: str, language: str = "english") -> str:
    stemmers = vars(_local)
    if language not in stemmers:
        stemmers[language] = Stemmer.Stemmer(language, 0)
    return stemmers[language].stemWord(word)


@lru_cache(2**16)
def stem_key(word: str) -> int:
    return xxh3_64_intdigest(stem(word).encode())


@lru_cache(2**14)
def _read_chunk(chunk: str) -> tuple[dict[str, int], bytes]:
    """Returns the key of each word of a chunk between spaces, and the keys packed in order."""
    words = spellings(chunk)
    keys = {word: stem_key(word) for word in words}
    return keys, b"".join([keys[word].to_bytes(8, "little") for word in words])


class Tokeniser(dict[str, bytes]):
    """Works out each distinct chunk between spaces once, as its words' packed keys."""

    def __init__(self) -> None:
        self.spelt: dict[str, int] = {}  # every word met: its stem's key

    def __missing__(self, chunk: str) -> bytes:
        read = _read_chunk if len(chunk) <= MAX_CACHED_CHUNK else _read_chunk.__wrapped__
        keys, packed = read(chunk)
        self.spelt.update(keys)
        self[chunk] = packed
        return packed

    def words(self, texts: Iterable[str]) -> Words:
        keys_of_chunk = self.__getitem__
        packed = [b"".join(map(keys_of_chunk, text.split())) for text in texts]
        offsets = np.array([end >> 3 for end in accumulate(map(len, packed), initial=0)], INDEX)
        return Words(offsets, np.frombuffer(bytearray().join(packed), KEY))
