"""What a model knows of words: their rarity, their spelling and their meaning."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.kernels import kernel
from adrank.core.keys import KEY
from adrank.core.ragged import INDEX, Sparse, stacked_offsets
from adrank.core.table import Labels, Strings
from adrank.text.embeddings import Embeddings, summed_vectors
from adrank.text.spelling import Speller
from adrank.text.terms import Document, Lexicon, Terms, outside_column
from adrank.text.topics import topic_vectors
from adrank.text.words import Tokeniser

PAGE_TERMS = 48
# Edit distances work on one machine word.
MAX_SYMBOLS = 64


class Symbols(NamedTuple):
    """The start of each query or title, as words in order and as bytes in lower case."""

    word_offsets: np.ndarray
    words: np.ndarray  # uint32
    byte_offsets: np.ndarray
    bytes: np.ndarray  # uint8


class Texts(Struct):
    terms: Terms
    vectors: np.ndarray  # int8 (rows, dimensions)
    wording: Symbols
    keywords: Labels | None = None  # of pages, the best first

    def head(self, rows: int) -> Texts:
        tfidf, (word_offsets, words, byte_offsets, utf8) = self.terms.tfidf.head(rows), self.wording
        keywords = self.keywords and self.keywords.take(np.arange(rows))
        wording = Symbols(
            word_offsets[: rows + 1],
            words[: word_offsets[rows]],
            byte_offsets[: rows + 1],
            utf8[: byte_offsets[rows]],
        )
        return Texts(
            Terms(tfidf, self.terms.impacts[: len(tfidf.values)]), self.vectors[:rows], wording, keywords
        )

    def stacked(self, lower: Texts) -> Texts:
        top, bottom = self.wording, lower.wording
        wording = Symbols(
            stacked_offsets(top.word_offsets, bottom.word_offsets),
            np.append(top.words, bottom.words),
            stacked_offsets(top.byte_offsets, bottom.byte_offsets),
            np.append(top.bytes, bottom.bytes),
        )
        terms = Terms(
            self.terms.tfidf.stacked(lower.terms.tfidf), np.append(self.terms.impacts, lower.terms.impacts)
        )
        keywords = self.keywords and lower.keywords and self.keywords.stacked(lower.keywords)
        return Texts(terms, np.vstack([self.vectors, lower.vectors]), wording, keywords)

    @staticmethod
    def none(rows: int) -> Texts:
        empty = Sparse.empty(rows)
        wording = Symbols(empty.offsets, empty.columns, empty.offsets, np.empty(0, np.uint8))
        return Texts(Terms(empty, empty.values), np.empty((rows, 0), np.int8), wording)


class Language(Struct):
    lexicon: Lexicon
    speller: Speller
    vectors: np.ndarray  # int8, for each word of the lexicon
    embeddings: Embeddings | None  # for other words

    @staticmethod
    def fit(
        ads: Document, pages: Document, queries: list[str], source: Embeddings | Literal["topics"] | None
    ) -> tuple[Language, Document]:
        """Also returns the queries' words, after spelling correction."""
        tokeniser = ads.tokeniser
        lexicon, counts = Lexicon.fit(tokeniser, ads, pages)
        in_ads = np.bincount(counts.columns, minlength=len(lexicon) + 1).astype(np.int32)
        in_ads[lexicon.idf == 0] = len(counts.columns) > 0
        embeddings = source if isinstance(source, Embeddings) and len(counts.columns) else None
        language = Language(
            lexicon, Speller.fit(tokeniser.spelt, lexicon.index, in_ads), np.empty(0), embeddings
        )
        document = Document.from_fields([language.corrected(queries)], [1.0], tokeniser)
        language.lexicon = lexicon = lexicon.extended(tokeniser)
        if embeddings:
            language.vectors = embeddings.of_words(lexicon.spellings.tolist())
        elif source == "topics" and len(counts.columns):
            language.vectors = topic_vectors(counts, len(lexicon))
        else:
            language.vectors = np.empty((len(lexicon), 0), np.int8)
        return language, document

    def extended(self, tokeniser: Tokeniser) -> Language:
        """With the words of further ads."""
        lexicon = self.lexicon.extended(tokeniser)
        speller = self.speller.extended(np.fromiter(tokeniser.spelt.values(), KEY), lexicon.index)
        if len(lexicon) == len(self.lexicon):
            return (
                self
                if speller is self.speller
                else Language(self.lexicon, speller, self.vectors, self.embeddings)
            )
        new = lexicon.spellings.take(np.arange(len(self.lexicon), len(lexicon))).tolist()
        blank = np.zeros((len(new), self.vectors.shape[1]), np.int8)
        vectors = np.vstack([self.vectors, self.embeddings.of_words(new) if self.embeddings else blank])
        return Language(lexicon, speller, vectors, self.embeddings)

    def corrected(self, queries: list[str]) -> list[str]:
        is_word = self.embeddings.is_word if self.embeddings else lambda _: False
        return (
            [self.speller.corrected(query, is_word) for query in queries]
            if len(self.speller.words)
            else queries
        )

    def read(self, side: str, document: Document) -> Texts:
        terms = self.lexicon.terms(document, side == "ad", PAGE_TERMS if side == "page" else 2**31)
        gist = document.gist
        vectors = self._vectors((self.lexicon.terms(gist, False) if gist else terms).tfidf, gist or document)
        first = Strings.from_texts([text[:MAX_SYMBOLS].lower() for text in document.first_field])
        wording = Symbols(*_first_words(*document.words, len(first)), first.offsets, first.utf8)
        return Texts(terms, vectors, wording, document.keywords)

    def evenly_weighted(self, document: Document) -> np.ndarray:
        """Vectors in which every word counts alike."""
        words = self.lexicon.terms(document, False).tfidf
        return self._vectors(words._replace(values=np.ones_like(words.values)), document)

    def _vectors(self, words: Sparse, document: Document) -> np.ndarray:
        further, vectors = words.columns[:0], self.vectors[:0]
        if self.embeddings and words.columns.max(initial=0) >= len(self.lexicon):
            further, vectors = self._further_vectors(self.embeddings, document.tokeniser)
        return summed_vectors(words, self.vectors, further, vectors)

    def _further_vectors(self, embeddings: Embeddings, tokeniser: Tokeniser) -> tuple[np.ndarray, np.ndarray]:
        keys, words = np.fromiter(tokeniser.spelt.values(), KEY), list(tokeniser.spelt)
        outside = np.flatnonzero(self.lexicon.index.find(keys) < 0)
        columns, firsts = np.unique(outside_column(keys[outside]).astype(INDEX), return_index=True)
        return columns, embeddings.of_words([words[at] for at in outside[firsts]])


@kernel
def _first_words(offsets: np.ndarray, keys: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    own, words = np.zeros(rows + 1, INDEX), np.empty(offsets[rows], INDEX)
    for row in range(rows):
        own[row + 1] = own[row] + min(offsets[row + 1] - offsets[row], MAX_SYMBOLS)
        for at in range(own[row + 1] - own[row]):
            words[own[row] + at] = keys[offsets[row] + at]
    return own, words[: own[rows]]
