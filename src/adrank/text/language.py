"""What a model knows of words: their rarity, their spelling and their meaning."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel
from adrank.core.keys import KEY
from adrank.core.packed import Packed, pack
from adrank.core.ragged import INDEX, Sparse, stacked_offsets
from adrank.core.table import Labels, Strings
from adrank.text.embeddings import Embeddings, summed_vectors
from adrank.text.spelling import Corrector, Speller
from adrank.text.terms import (
    FIRST_OUTSIDE,
    OUTSIDE_SHIFT,
    Document,
    Lexicon,
    Terms,
    count_terms,
    weigh_terms,
)
from adrank.text.topics import topic_vectors
from adrank.text.words import Tokeniser

PAGE_TERMS = 48
ALL_TERMS = 2**31
# Edit distances work on one machine word.
MAX_SYMBOLS = 64
NO_WORDS = np.empty(0, INDEX)


class Symbols(NamedTuple):
    """The start of each query or title, as words in order and as bytes in lower case."""

    word_offsets: np.ndarray
    words: np.ndarray  # uint32
    byte_offsets: np.ndarray
    bytes: np.ndarray  # uint8


class Texts(Struct):
    """The text of each row of a table, in the three forms that features compare."""

    terms: Terms
    vectors: np.ndarray  # int8 (rows, dimensions)
    symbols: Symbols
    keywords: Labels | None = None  # of pages, the best first

    def head(self, rows: int) -> Texts:
        tfidf = self.terms.tfidf.head(rows)
        word_offsets, words, byte_offsets, utf8 = self.symbols
        return Texts(
            terms=Terms(tfidf, self.terms.impacts[: len(tfidf.values)]),
            vectors=self.vectors[:rows],
            symbols=Symbols(
                word_offsets=word_offsets[: rows + 1],
                words=words[: word_offsets[rows]],
                byte_offsets=byte_offsets[: rows + 1],
                bytes=utf8[: byte_offsets[rows]],
            ),
            keywords=self.keywords and self.keywords.take(np.arange(rows)),
        )

    def stacked(self, lower: Texts) -> Texts:
        tfidf = self.terms.tfidf.stacked(lower.terms.tfidf)
        return Texts(
            terms=Terms(tfidf, np.append(self.terms.impacts, lower.terms.impacts)),
            vectors=np.vstack([self.vectors, lower.vectors]),
            symbols=Symbols(
                word_offsets=stacked_offsets(self.symbols.word_offsets, lower.symbols.word_offsets),
                words=np.append(self.symbols.words, lower.symbols.words),
                byte_offsets=stacked_offsets(self.symbols.byte_offsets, lower.symbols.byte_offsets),
                bytes=np.append(self.symbols.bytes, lower.symbols.bytes),
            ),
            keywords=self.keywords and lower.keywords and self.keywords.stacked(lower.keywords),
        )

    @staticmethod
    def blank(rows: int) -> Texts:
        empty = Sparse.empty(rows)
        symbols = Symbols(empty.offsets, empty.columns, empty.offsets, np.empty(0, np.uint8))
        return Texts(Terms(empty, empty.values), np.empty((rows, 0), np.int8), symbols)


class _LanguageArrays(NamedTuple):
    lexicon: tuple[np.ndarray, np.ndarray]
    idf: np.ndarray
    vectors: np.ndarray


class Language(Struct, dict=True):
    lexicon: Lexicon
    speller: Speller
    vectors: np.ndarray  # int8, for each word of the lexicon
    embeddings: Embeddings | None  # for other words

    @staticmethod
    def fit(
        ads: Document, pages: Document, queries: list[str], source: Embeddings | Literal["topics"] | None
    ) -> Language:
        """Learns the words of the ads, of the pages and of the queries after spelling correction."""
        tokeniser = ads.tokeniser
        lexicon, counts = Lexicon.fit(tokeniser, ads, pages)
        has_words = len(counts.columns) > 0
        ads_with_stem = np.bincount(counts.columns, minlength=len(lexicon) + 1).astype(np.int32)
        ads_with_stem[lexicon.idf == 0] = has_words
        embeddings = source if isinstance(source, Embeddings) and has_words else None
        speller = Speller.fit(tokeniser.spelt, lexicon.index, ads_with_stem)
        corrector = Corrector(speller, embeddings)
        tokeniser.words(map(corrector.corrected, queries))
        lexicon = lexicon.extended(tokeniser)
        if embeddings:
            vectors = embeddings.of_words(lexicon.spellings.tolist())
        elif source == "topics" and has_words:
            vectors = topic_vectors(counts, len(lexicon))
        else:
            vectors = np.empty((len(lexicon), 0), np.int8)
        language = Language(lexicon, speller, vectors, embeddings)
        language.corrector = corrector  # It has judged the queries' words already.
        return language

    def extended(self, tokeniser: Tokeniser) -> Language:
        """Returns the language with the words of further ads."""
        lexicon = self.lexicon.extended(tokeniser)
        speller = self.speller.extended(np.fromiter(tokeniser.spelt.values(), KEY), lexicon.index)
        new_words = lexicon.spellings.take(np.arange(len(self.lexicon), len(lexicon))).tolist()
        if self.embeddings:
            new_vectors = self.embeddings.of_words(new_words)
        else:
            new_vectors = np.zeros((len(new_words), self.vectors.shape[1]), np.int8)
        return Language(lexicon, speller, np.vstack([self.vectors, new_vectors]), self.embeddings)

    @cached_property
    def corrector(self) -> Corrector:
        return Corrector(self.speller, self.embeddings)

    @cached_property
    def _packed(self) -> Packed[_LanguageArrays]:
        return pack(_LanguageArrays(self.lexicon.index.arrays, self.lexicon.idf, self.vectors))

    def read(self, side: str, document: Document, new_words: np.ndarray = NO_WORDS) -> Texts:
        """Encodes ads, pages or queries. `new_words` are those of the ads that the lexicon lacks."""
        mean_length = self.lexicon.mean_length if side == "ad" else 0.0
        max_terms = PAGE_TERMS if side == "page" else ALL_TERMS
        offsets, columns, tfidf, impacts, vectors, word_offsets, words = _read(
            self._packed,
            *document.words,
            document.weights,
            mean_length,
            max_terms,
            new_words,
            *self._outside_vectors(document.tokeniser),
        )
        if document.gist:
            vectors = self.read("query", document.gist).vectors
        starts = Strings.from_texts([text[:MAX_SYMBOLS].lower() for text in document.first_field])
        symbols = Symbols(word_offsets, words, starts.offsets, starts.utf8)
        return Texts(Terms(Sparse(offsets, columns, tfidf), impacts), vectors, symbols, document.keywords)

    def evenly_weighted(self, document: Document) -> np.ndarray:
        """Returns vectors in which every word counts alike."""
        words = self.read("query", document).terms.tfidf
        even = words._replace(values=np.ones_like(words.values))
        return summed_vectors(even, self.vectors, *self._outside_vectors(document.tokeniser))

    def _outside_vectors(self, tokeniser: Tokeniser) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sorted columns of the words that the lexicon lacks, and their vectors."""
        number_of = self.lexicon.index.get
        outside: dict[int, str] = {}
        for word, key in tokeniser.spelt.items():
            if number_of(key) < 0:
                outside.setdefault((key >> OUTSIDE_SHIFT) + FIRST_OUTSIDE, word)
        if not (outside and self.embeddings):
            return NO_WORDS, self.vectors[:0]
        columns = sorted(outside)
        return np.array(columns, INDEX), self.embeddings.of_words([outside[column] for column in columns])


@kernel
def _read(
    packed: Packed[_LanguageArrays],
    offsets: np.ndarray,
    keys: np.ndarray,
    field_weights: np.ndarray,
    mean_length: float,
    max_terms: int,
    new_words: np.ndarray,
    outside_columns: np.ndarray,
    outside_vectors: np.ndarray,
) -> tuple[Any, ...]:
    """Returns bare arrays, because a named tuple takes longer to leave a kernel than a query to read."""
    language = packed.value
    counts = count_terms(offsets, keys, field_weights, language.lexicon, language.idf)
    tfidf, impacts = weigh_terms(counts, language.idf, mean_length, max_terms, new_words)
    vectors = summed_vectors(tfidf, language.vectors, outside_columns, outside_vectors)
    rows = len(vectors)
    word_offsets = np.zeros(rows + 1, INDEX)
    words = np.empty(offsets[rows], INDEX)
    for row in range(rows):
        length = min(offsets[row + 1] - offsets[row], MAX_SYMBOLS)
        word_offsets[row + 1] = word_offsets[row] + length
        for i in range(length):
            words[word_offsets[row] + i] = keys[offsets[row] + i]
    words = words[: word_offsets[rows]]
    return tfidf.offsets, tfidf.columns, tfidf.values, impacts, vectors, word_offsets, words
