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
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
)
# Python's \w leaves out the vowel signs of Indic scripts.
_WORD = re.compile(
    rf"([{_UNSPACED}]+)|(\d+(?:[./]\d+)*|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)"
)
_HAN = re.compile("[\u3400-\u9fff]")
_SILENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u00ad'’]")
_local = threading.local()
MAX_CACHED_CHUNK = 64


class Words(NamedTuple):
    offsets: np.ndarray  # uint32 (texts + 1)
    keys: np.ndarray  # uint64, in the order written


def spellings(text: str) -> list[str]:
    """Returns the words in lower case and without accents. Letters and digits part: `18V` is `18` and `v`."""
    if text.isascii():
        text = text.lower().replace("'", "")
    else:
        text = unicodedata.normalize("NFC", _SILENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    words = []
    for run, word in _WORD.findall(text):
        if len(run) < 2:
            words.append(run or word)
            continue
        for i, character in enumerate(run):
            # One Han character is often a whole word.
            if _HAN.match(character):
                words.append(character)
            if i + 1 < len(run):
                words.append(run[i : i + 2])
    return words


@lru_cache(2**16)
def stem(word: str) -> str:
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 0)
    return _local.stemmer.stemWord(word)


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
