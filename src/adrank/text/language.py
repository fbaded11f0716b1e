"""What a model knows of words: their rarity, their spelling and their meaning."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel
from adrank.core.keys import KEY
from adrank.core.packed import Packed, pack
from adrank.core.ragged import INDEX, Sparse, stacked_offsets
from adrank.core.table import Labels, Strings
from adrank.text.analysis import (
    BODY,
    CACHED_WORDS,
    LATER,
    MAIN,
    TAIL,
    Analyzed,
    Parsed,
    parse_texts,
)
from adrank.text.analyzer import Analyzer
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
from adrank.text.words import Tokeniser, stem_key

PAGE_TERMS = 48
BEST_KEYWORDS = 4
ALL_TERMS = 2**31
# Edit distances work on one machine word.
MAX_SYMBOLS = 64
# Words of one topic are no synonyms, so their vectors are shortened until they match only in part.
TOPIC_SCALE = 0.895
NO_WORDS = np.empty(0, INDEX)


class Symbols(NamedTuple):
    """The start of each query or title, as words in order and as bytes in lower case."""

    word_offsets: np.ndarray
    words: np.ndarray  # uint32
    byte_offsets: np.ndarray
    bytes: np.ndarray  # uint8


class Texts(Struct):
    """The text of each row of a table, in the forms that searches and features compare."""

    terms: Terms
    vectors: np.ndarray  # int8 (rows, dimensions)
    symbols: Symbols
    analyzed: Analyzed
    is_sensitive: np.ndarray  # whether a page tells of death, violence or disaster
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
            analyzed=self.analyzed.first_rows(rows),
            is_sensitive=self.is_sensitive[:rows],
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
            analyzed=self.analyzed.stacked(lower.analyzed),
            is_sensitive=np.append(self.is_sensitive, lower.is_sensitive),
            keywords=self.keywords and lower.keywords and self.keywords.stacked(lower.keywords),
        )

    @staticmethod
    def blank(rows: int) -> Texts:
        empty = Sparse.empty(rows)
        symbols = Symbols(empty.offsets, empty.columns, empty.offsets, np.empty(0, np.uint8))
        return Texts(
            terms=Terms(empty, empty.values),
            vectors=np.empty((rows, 0), np.int8),
            symbols=symbols,
            analyzed=Analyzed.blank(rows),
            is_sensitive=np.zeros(rows, bool),
        )


class _LanguageArrays(NamedTuple):
    lexicon: tuple[np.ndarray, np.ndarray]
    idf: np.ndarray
    vectors: np.ndarray


class Language(Struct, dict=True):
    lexicon: Lexicon
    speller: Speller
    vectors: np.ndarray  # int8, for each word of the lexicon
    embeddings: Embeddings | None  # for other words
    analyzer: Analyzer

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
        assert ads.parsed
        analyzer = Analyzer.fit(ads.parsed)
        corrector = Corrector(speller, embeddings, analyzer.grammar)
        tokeniser.words(map(corrector.corrected, queries))
        lexicon = lexicon.extended(tokeniser)
        if embeddings:
            vectors = embeddings.of_words(lexicon.spellings.tolist())
        elif source == "topics" and has_words:
            vectors = topic_vectors(counts, len(lexicon))
        else:
            vectors = np.empty((len(lexicon), 0), np.int8)
        language = Language(lexicon, speller, vectors, embeddings, analyzer)
        language.corrector = corrector  # It has judged the queries' words already.
        return language

    def extended(self, ads: Document) -> Language:
        """Returns the language of a new inventory. Its words join the lexicon, which click features go by."""
        assert ads.parsed
        tokeniser = ads.tokeniser
        lexicon = self.lexicon.extended(tokeniser)
        speller = self.speller.extended(np.fromiter(tokeniser.spelt.values(), KEY), lexicon.index)
        new_words = lexicon.spellings.take(np.arange(len(self.lexicon), len(lexicon))).tolist()
        if self.embeddings:
            new_vectors = self.embeddings.of_words(new_words)
        else:
            new_vectors = np.zeros((len(new_words), self.vectors.shape[1]), np.int8)
        vectors = np.vstack([self.vectors, new_vectors])
        return Language(lexicon, speller, vectors, self.embeddings, Analyzer.fit(ads.parsed))

    @cached_property
    def corrector(self) -> Corrector:
        return Corrector(self.speller, self.embeddings, self.analyzer.grammar)

    @cached_property
    def _packed(self) -> Packed[_LanguageArrays]:
        return pack(_LanguageArrays(self.lexicon.index.arrays, self.lexicon.idf, self.vectors))

    def read(self, side: str, document: Document) -> Texts:
        """Encodes ads, pages or queries."""
        mean_length = self.lexicon.mean_length if side == "ad" else 0.0
        max_terms = PAGE_TERMS if side == "page" else ALL_TERMS
        offsets, columns, tfidf, impacts, vectors, word_offsets, words = _read(
            self._packed,
            *document.words,
            document.weights,
            mean_length,
            max_terms,
            *self._outside_vectors(document.tokeniser),
        )
        if document.gist:
            vectors = self.read("query", document.gist).vectors
        starts = Strings.from_texts([text[:MAX_SYMBOLS].lower() for text in document.first_field])
        symbols = Symbols(word_offsets, words, starts.offsets, starts.utf8)
        terms = Sparse(offsets, columns, tfidf)
        parsed = document.parsed
        if side == "page":
            parsed = self.page_outlines(document.first_field, document.keywords, terms)
        return Texts(
            terms=Terms(terms, impacts),
            vectors=vectors,
            symbols=symbols,
            analyzed=self.analyze(parsed) if parsed else Analyzed.blank(terms.rows),
            is_sensitive=np.zeros(terms.rows, bool)
            if document.is_sensitive is None
            else document.is_sensitive,
            keywords=document.keywords,
        )

    def page_outlines(self, titles: Sequence[str], keywords: Labels | None, terms: Sparse) -> Parsed:
        """Parses what pages are matched by: their best keywords, title, other keywords and heaviest terms."""
        heaviest = [self.heaviest_words(terms, row) for row in range(terms.rows)]
        phrases = keywords.tolist() if keywords else [words[:BEST_KEYWORDS] for words in heaviest]
        fields = [
            (MAIN, [" | ".join(row[:BEST_KEYWORDS]) for row in phrases]),
            (LATER, titles),
            (TAIL, [" | ".join(row[BEST_KEYWORDS:]) for row in phrases]),
            (BODY, [" | ".join(words) for words in heaviest]),
        ]
        return parse_texts(fields, self.analyzer.language)

    def heaviest_words(self, terms: Sparse, row: int) -> list[str]:
        span = slice(terms.offsets.item(row), terms.offsets.item(row + 1))
        columns = terms.columns[span][np.argsort(-terms.values[span], kind="stable")]
        return list(filter(None, map(self.lexicon.spelling, columns.tolist())))

    def analyze(self, parsed: Parsed) -> Analyzed:
        meanings = self._meanings(parsed.spellings)
        return self.analyzer.analyze(parsed, meanings[:, 1:].copy(), meanings[:, 0] > 0)

    def _meanings(self, words: list[str]) -> np.ndarray:
        """Returns a row for each word: whether the dictionary has it, and then its vector."""
        cache = self._cached_meanings
        rows = [cache.get(word) for word in words]
        if missing := [word for word, row in zip(words, rows, strict=True) if row is None]:
            new_rows = dict(zip(missing, map(bytes, self._look_up(missing)), strict=True))
            rows = [row or new_rows[word] for word, row in zip(words, rows, strict=True)]
            if len(cache) + len(missing) > CACHED_WORDS:
                cache.clear()
            cache.update(islice(new_rows.items(), CACHED_WORDS))
        joined = bytearray().join(filter(None, rows))
        return np.frombuffer(joined, np.int8).reshape(len(words), self.vectors.shape[1] + 1)

    @cached_property
    def _cached_meanings(self) -> dict[str, bytes]:
        return {}

    def _look_up(self, words: list[str]) -> np.ndarray:
        if embeddings := self.embeddings:
            in_dictionary = np.array(list(map(embeddings.is_word, words)), np.int8)
            return np.column_stack([in_dictionary, embeddings.of_words(words)])
        meanings = np.zeros((len(words), self.vectors.shape[1] + 1), np.int8)
        numbers = self.lexicon.index.find(np.array(list(map(stem_key, words)), KEY))
        meanings[numbers >= 0, 1:] = TOPIC_SCALE * self.vectors[numbers[numbers >= 0]]
        return meanings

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
    outside_columns: np.ndarray,
    outside_vectors: np.ndarray,
) -> tuple[Any, ...]:
    """Returns bare arrays, because a named tuple takes longer to leave a kernel than a query to read."""
    language = packed.value
    counts = count_terms(offsets, keys, field_weights, language.lexicon, language.idf)
    tfidf, impacts = weigh_terms(counts, language.idf, mean_length, max_terms)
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
