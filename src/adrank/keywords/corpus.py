"""Learns from labelled documents how often words and phrases occur, and how often they are keywords."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from adrank.core.keys import KEY, KeyIndex, mix
from adrank.core.ragged import owners_of
from adrank.keywords.candidates import EVERY_PATTERN, LENGTH, PATTERN, SHOWN, Phrases, find_candidates
from adrank.keywords.tokens import FIELDS, Tokens, phrase_keys

# A pattern is kept if this share of the labelled phrases has it,
MIN_PATTERN_SHARE = 0.001
# and if this share of its phrases is labelled.
MIN_PATTERN_PRECISION = 0.002
NO_KEYS = np.empty(0, KEY)

# The columns of `CorpusStats.counts`. Each counts the documents that have a key in that role.
AS_CANDIDATE = 0
AS_KEYWORD = 1
AS_WORD = 2
AS_WORD_OF_KEYWORD = 3
AS_FIRST_WORD_OF_KEYWORD = 4
AS_LAST_WORD_OF_KEYWORD = 5
_MAX_COUNT = 2**16 - 1


class LabelledCorpus(NamedTuple):
    """This holds tokenised documents with the keywords that people gave them."""

    tokens: Tokens
    keyword_pairs: KeyIndex  # of a document's number and a keyword

    @staticmethod
    def from_tokens(tokens: Tokens, keywords: list[list[str]]) -> LabelledCorpus:
        documents = np.repeat(np.arange(len(keywords)), list(map(len, keywords)))
        keys = phrase_keys(keyword for document_keywords in keywords for keyword in document_keywords)
        return LabelledCorpus(tokens=tokens, keyword_pairs=KeyIndex.from_keys(_pair_keys(documents, keys)))

    def labels(self, candidates: Phrases) -> np.ndarray:
        """Tells for each candidate whether it is a keyword of its document."""
        pairs = _pair_keys(owners_of(candidates.offsets), candidates.keys)
        return self.keyword_pairs.find(pairs) >= 0


def _pair_keys(documents: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return mix(documents.astype(KEY) + KEY(1), keys)


class Patterns(Struct):
    """These are the part-of-speech patterns that a candidate phrase may follow."""

    codes: np.ndarray  # sorted
    precision: np.ndarray  # the share of each pattern's phrases that were keywords

    @staticmethod
    def learn(corpus: LabelledCorpus) -> Patterns:
        """Keeps the most frequent patterns among the labelled phrases, as the paper does."""
        grams = find_candidates(corpus.tokens, EVERY_PATTERN, NO_KEYS)
        codes, pattern_of_gram = np.unique(grams.column(PATTERN), return_inverse=True)
        keywords = np.bincount(pattern_of_gram, corpus.labels(grams))
        phrases = np.bincount(pattern_of_gram)
        is_frequent = (keywords > 0) & (keywords >= MIN_PATTERN_SHARE * keywords.sum())
        is_precise = keywords >= MIN_PATTERN_PRECISION * phrases
        kept = is_frequent & is_precise
        precision = keywords / phrases
        return Patterns(codes=codes[kept].astype(np.int64), precision=precision[kept].astype(np.float32))

    def precision_of(self, codes: np.ndarray) -> np.ndarray:
        """Returns the precision of each pattern, which is 0 for one that was not kept."""
        nearest = np.minimum(self.codes.searchsorted(codes), len(self.codes) - 1)
        return self.precision[nearest] * (self.codes[nearest] == codes)


class CorpusStats(Struct):
    """These are the document frequencies of the training set's words and phrases, in each of six roles."""

    index: KeyIndex
    counts: np.ndarray  # uint16 (keys + 1, 6); the last row is for unknown keys
    documents: int

    @staticmethod
    def fit(corpus: LabelledCorpus, candidates: Phrases, included: np.ndarray) -> CorpusStats:
        """Counts over the documents for which `included` is true."""
        roles = _occurrences_by_role(corpus, candidates)
        included_keys = [
            keys[included[documents]] for documents, keys in (roles[AS_CANDIDATE], roles[AS_WORD])
        ]
        index = KeyIndex.from_keys(np.concatenate(included_keys))
        counts = np.zeros((len(index) + 1, len(roles)), np.int64)
        for role, (documents, keys) in roles.items():
            counted = included[documents] & (keys > 0)
            _, distinct = np.unique(_pair_keys(documents[counted], keys[counted]), return_index=True)
            counts[:, role] = np.bincount(index.find(keys[counted][distinct]), minlength=len(counts))

        # A phrase that was seen once and not chosen says next to nothing, and most are such.
        is_repeated = counts[:-1, AS_CANDIDATE] > 1
        has_other_role = counts[:-1, AS_KEYWORD:].any(axis=1)
        kept = np.flatnonzero(is_repeated | has_other_role)
        scale = min(1, _MAX_COUNT / max(included.sum(), 1))
        return CorpusStats(
            index=KeyIndex.from_keys(index.keys[kept]),
            counts=np.rint(counts[np.append(kept, -1)] * scale).astype(np.uint16),
            documents=round(included.sum() * scale),
        )

    def counts_of(self, keys: np.ndarray) -> np.ndarray:
        return self.counts[self.index.find(keys)]


def _occurrences_by_role(
    corpus: LabelledCorpus, candidates: Phrases
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Returns, for each role, the document and the key of every occurrence."""
    is_keyword = corpus.labels(candidates)
    phrase_documents = owners_of(candidates.offsets)
    word_documents = owners_of(corpus.tokens.offsets[::FIELDS])
    word_keys = corpus.tokens.tokens["key"]
    first = candidates.counts[is_keyword, SHOWN]
    length = candidates.counts[is_keyword, LENGTH]
    last = first + length - 1
    inside = np.concatenate([(first + i)[length > i] for i in range(length.max(initial=1))])
    return {
        AS_CANDIDATE: (phrase_documents, candidates.keys),
        AS_KEYWORD: (phrase_documents[is_keyword], candidates.keys[is_keyword]),
        AS_WORD: (word_documents, word_keys),
        AS_WORD_OF_KEYWORD: (word_documents[inside], word_keys[inside]),
        AS_FIRST_WORD_OF_KEYWORD: (word_documents[first], word_keys[first]),
        AS_LAST_WORD_OF_KEYWORD: (word_documents[last], word_keys[last]),
    }
