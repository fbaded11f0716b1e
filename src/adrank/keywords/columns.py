"""Computes the features by which the trees judge a candidate phrase.

They describe its position, spread, rarity, casing, neighbours, record in the training set, and meaning.
Saved trees refer to features by number, so the numbers here must not change.
"""

import math

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.keywords import candidates as c
from adrank.keywords import corpus, tags
from adrank.keywords.candidates import Phrases
from adrank.keywords.corpus import CorpusStats, Patterns
from adrank.keywords.tokens import ALL_CAPITALS, BODY, FIELDS, HEADINGS, HYPHEN, LINKS, Tokens
from adrank.text.embeddings import shipped_embeddings

# The embeddings' first rows are in order of frequency, and later ones are rare words.
RANKED_ROWS = 26_000
# A page's lead is this many tokens from its start.
LEAD_TOKENS = 40
# A page has two vectors: of its whole main text, and of its lead.
_WHOLE_PAGE = 0
_LEAD = 1

# The features of a word.
WORD_COUNT = 0
WORD_LOG_RANK = 1  # by frequency in English
WORD_WEIGHT = 2  # a tf-idf, as a share of the page's greatest
WORD_KEYWORD_RATE = 3  # how often it was in a keyword,
WORD_FIRST_RATE = 4  # the first word of one,
WORD_LAST_RATE = 5  # and the last
WORD_IDF = 6
WORD_POSITION = 7
WORD_PAGE_SIMILARITY = 8
WORD_LETTERS = 9
_WORD_FEATURES = 10

# The features of a phrase. Positions count tokens from the start of the page.
TAG_BEFORE = 0
FIRST_TAG = 1
LAST_TAG = 2
TAG_AFTER = 3
PAGE_LENGTH = 4
FREQUENCY = 5
PATTERN_PRECISION = 6
TOTAL_WEIGHT = 7
WHOLE_OCCURRENCES = 8
FIRST_POSITION = 9
RELATIVE_FIRST_POSITION = 10
RELATIVE_LAST_POSITION = 11
SPREAD = 12
SECOND_POSITION = 13
FIRST_WHOLE_POSITION = 14
HAS_ALL_CAPITALS = 15
HAS_HYPHEN = 16
PHRASE_LENGTH = 17
OCCURRENCES = 18
DOCUMENTS_AS_CANDIDATE = 19
DOCUMENTS_AS_KEYWORD = 20
KEYWORD_RATE = 21
PAGE_SIMILARITY = 22
LEAD_SIMILARITY = 23
IN_TITLE_OR_DESCRIPTION = 24
IN_HEADINGS_OR_LINKS = 25
# Then come the candidate's counts from CAPITALISED on, as shares of its occurrences.
_SHARES_START = 26
_SHARES = c.COUNT_COLUMNS - c.CAPITALISED
# Then, for each feature of a word, the phrase's mean, minimum, maximum, first and last.
_SUMMARIES_START = _SHARES_START + _SHARES
_SUMMARIES = 5
# Then the leading dimensions of the phrase's unit vector.
_DIRECTIONS_START = _SUMMARIES_START + _SUMMARIES * _WORD_FEATURES
DIRECTIONS = 12
# The last four describe the words on either side.
PREVIOUS_FIRST_RATE = _DIRECTIONS_START + DIRECTIONS
PREVIOUS_PAGE_SIMILARITY = PREVIOUS_FIRST_RATE + 1
NEXT_LAST_RATE = PREVIOUS_FIRST_RATE + 2
NEXT_PAGE_SIMILARITY = PREVIOUS_FIRST_RATE + 3
WIDTH = NEXT_PAGE_SIMILARITY + 1

CATEGORICAL = [TAG_BEFORE, FIRST_TAG, LAST_TAG, TAG_AFTER]
# A phrase never loses by occurring more often, in the title or in a heading.
_MONOTONE = {FREQUENCY, WHOLE_OCCURRENCES, OCCURRENCES, IN_TITLE_OR_DESCRIPTION, IN_HEADINGS_OR_LINKS}
IS_MONOTONE = [column in _MONOTONE for column in range(WIDTH)]


def candidate_columns(
    tokens: Tokens, candidates: Phrases, patterns: Patterns, stats: CorpusStats
) -> np.ndarray:
    """Returns the candidates' features as float32 (WIDTH, candidates)."""
    embeddings = shipped_embeddings().table
    word_stats = stats.counts_of(np.ascontiguousarray(tokens.tokens["key"]))
    words, page_vectors = _word_features(
        tokens.offsets, tokens.tokens, candidates, word_stats, stats.documents, embeddings
    )
    out = np.empty((len(candidates.keys), WIDTH), np.float32)
    _fill_phrase_features(
        offsets=tokens.offsets,
        tokens=tokens.tokens,
        candidates=candidates,
        phrase_stats=stats.counts_of(candidates.keys),
        precision=patterns.precision_of(candidates.column(c.PATTERN)),
        words=words,
        page_vectors=page_vectors,
        embeddings=embeddings,
        out=out,
    )
    return np.ascontiguousarray(out.T)


@leaf
def _cosine(left: np.ndarray, right: np.ndarray) -> np.floating:
    product = np.float32(0)
    left_squares = np.float32(0)
    right_squares = np.float32(0)
    for i in range(len(left)):
        x = np.float32(left[i])
        y = np.float32(right[i])
        product += x * y
        left_squares += x * x
        right_squares += y * y
    return product / (math.sqrt(left_squares * right_squares) + 1e-6)


@kernel
def _word_features(
    offsets: np.ndarray,
    tokens: np.ndarray,
    candidates: Phrases,
    word_stats: np.ndarray,
    documents: int,
    embeddings: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features of each token, and each page's two vectors."""
    pages = (len(offsets) - 1) // FIELDS
    words = np.zeros((len(tokens), _WORD_FEATURES), np.float32)
    page_vectors = np.zeros((pages, 2, embeddings.shape[1]), np.float32)
    for page in range(pages):
        start = offsets[page * FIELDS]
        stop = offsets[page * FIELDS + HEADINGS]
        first_positions = {np.uint64(0): 0}  # The entry tells numba the types.
        max_weight = 1e-6
        for i in range(start, stop):
            token = tokens[i]
            word = words[i]
            if not token["key"]:
                continue
            if token["key"] not in first_positions:
                first_positions[token["key"]] = i - start
            stats = word_stats[i]
            idf = math.log((documents + 2) / (stats[corpus.AS_WORD] + 1)) / math.log(documents + 2)
            rank = min(token["embedding"] if token["embedding"] else 2 * RANKED_ROWS, RANKED_ROWS)
            is_content_word = tags.NOUN <= candidates.tags[i] <= tags.PARTICIPLE
            word[WORD_COUNT] = candidates.word_counts[i]
            word[WORD_IDF] = idf
            word[WORD_LOG_RANK] = math.log(rank + 30)
            word[WORD_WEIGHT] = word[WORD_COUNT] * idf * (word[WORD_LOG_RANK] - 3) * is_content_word
            word[WORD_KEYWORD_RATE] = _word_rate(stats, corpus.AS_WORD_OF_KEYWORD)
            word[WORD_FIRST_RATE] = _word_rate(stats, corpus.AS_FIRST_WORD_OF_KEYWORD)
            word[WORD_LAST_RATE] = _word_rate(stats, corpus.AS_LAST_WORD_OF_KEYWORD)
            word[WORD_POSITION] = first_positions[token["key"]]
            word[WORD_LETTERS] = token["span"][1] - token["span"][0]
            max_weight = max(max_weight, word[WORD_WEIGHT])

            weight = np.float32(word[WORD_WEIGHT] / max(word[WORD_COUNT], 1))
            last_part = _LEAD if i - start < LEAD_TOKENS else _WHOLE_PAGE
            for part in range(last_part + 1):
                for dimension in range(embeddings.shape[1]):
                    page_vectors[page, part, dimension] += weight * embeddings[token["embedding"], dimension]
        for i in range(start, stop):
            words[i, WORD_WEIGHT] /= max_weight
            embedding = tokens[i]["embedding"]
            if embedding:
                similarity = _cosine(embeddings[embedding], page_vectors[page, _WHOLE_PAGE])
                words[i, WORD_PAGE_SIMILARITY] = similarity
    return words, page_vectors


@leaf
def _word_rate(stats: np.ndarray, role: int) -> float:
    """Returns the smoothed share of a word's documents in which it had this role."""
    return (stats[role] + 0.3) / (stats[corpus.AS_WORD] + 2)


@kernel
def _fill_phrase_features(
    offsets: np.ndarray,
    tokens: np.ndarray,
    candidates: Phrases,
    phrase_stats: np.ndarray,
    precision: np.ndarray,
    words: np.ndarray,
    page_vectors: np.ndarray,
    embeddings: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes a row of `out` for each candidate. Words and neighbours are those of its shown occurrence."""
    vector = np.empty(embeddings.shape[1], np.float32)
    token_tags = candidates.tags
    for page in range(len(page_vectors)):
        start = offsets[page * FIELDS]
        stop = offsets[page * FIELDS + HEADINGS]
        for phrase in range(candidates.offsets[page], candidates.offsets[page + 1]):
            counts = candidates.counts[phrase]
            row = out[phrase]
            first = signed(counts[c.SHOWN])
            last = first + counts[c.LENGTH] - 1

            flags = 0
            total_weight = 0.0
            vector[:] = 0
            for i in range(first, last + 1):
                flags |= tokens[i]["flags"]
                total_weight += words[i, WORD_WEIGHT]
                weight = words[i, WORD_IDF] + np.float32(0.1)
                for dimension in range(len(vector)):
                    vector[dimension] += weight * embeddings[tokens[i]["embedding"], dimension]
            row[TOTAL_WEIGHT] = total_weight
            row[HAS_ALL_CAPITALS] = flags & ALL_CAPITALS
            row[HAS_HYPHEN] = flags & HYPHEN

            row[PATTERN_PRECISION] = precision[phrase]
            as_candidate = phrase_stats[phrase, corpus.AS_CANDIDATE]
            as_keyword = phrase_stats[phrase, corpus.AS_KEYWORD]
            row[DOCUMENTS_AS_CANDIDATE] = as_candidate
            row[DOCUMENTS_AS_KEYWORD] = as_keyword
            row[KEYWORD_RATE] = (as_keyword + 0.1) / (as_candidate + 1)

            row[PAGE_SIMILARITY] = _cosine(vector, page_vectors[page, _WHOLE_PAGE])
            row[LEAD_SIMILARITY] = _cosine(vector, page_vectors[page, _LEAD])
            norm = math.sqrt((vector * vector).sum()) + 1e-6
            for direction in range(DIRECTIONS):
                row[_DIRECTIONS_START + direction] = vector[direction] / norm

            _fill_occurrences(row, counts, start, stop - start)
            _fill_word_summaries(row, words, first, last)
            _fill_context(row, token_tags, words, first, last)


@leaf
def _fill_occurrences(row: np.ndarray, counts: np.ndarray, page_start: int, page_length: int) -> None:
    """Writes the features that say where and how often a phrase occurs."""
    occurrences = counts[c.COUNT]
    row[PAGE_LENGTH] = page_length
    row[PHRASE_LENGTH] = counts[c.LENGTH]
    row[OCCURRENCES] = occurrences
    row[FREQUENCY] = occurrences / page_length
    row[WHOLE_OCCURRENCES] = counts[c.WHOLE]
    row[FIRST_POSITION] = counts[c.FIRST] - page_start
    row[RELATIVE_FIRST_POSITION] = (counts[c.FIRST] - page_start) / page_length
    row[RELATIVE_LAST_POSITION] = (counts[c.LAST] - page_start) / page_length
    row[SPREAD] = (counts[c.LAST] - counts[c.FIRST]) / page_length
    row[SECOND_POSITION] = counts[c.SECOND] - page_start if occurrences > 1 else np.nan
    row[FIRST_WHOLE_POSITION] = counts[c.FIRST_WHOLE] - page_start if counts[c.WHOLE] else np.nan
    row[IN_TITLE_OR_DESCRIPTION] = occurrences - counts[BODY]
    row[IN_HEADINGS_OR_LINKS] = counts[HEADINGS] + counts[LINKS]
    for share in range(_SHARES):
        row[_SHARES_START + share] = counts[c.CAPITALISED + share] / occurrences


@leaf
def _fill_word_summaries(row: np.ndarray, words: np.ndarray, first: int, last: int) -> None:
    for feature in range(_WORD_FEATURES):
        total = 0.0
        minimum = np.inf
        maximum = -np.inf
        for i in range(first, last + 1):
            value = words[i, feature]
            total += value
            minimum = min(minimum, value)
            maximum = max(maximum, value)
        column = _SUMMARIES_START + _SUMMARIES * feature
        row[column] = total / (last - first + 1)
        row[column + 1] = minimum
        row[column + 2] = maximum
        row[column + 3] = words[first, feature]
        row[column + 4] = words[last, feature]


@leaf
def _fill_context(row: np.ndarray, token_tags: np.ndarray, words: np.ndarray, first: int, last: int) -> None:
    """Writes the features of the tokens at a phrase's two ends and just beyond them."""
    row[TAG_BEFORE] = token_tags[first - 1]
    row[FIRST_TAG] = token_tags[first]
    row[LAST_TAG] = token_tags[last]
    row[TAG_AFTER] = token_tags[last + 1]
    row[PREVIOUS_FIRST_RATE] = words[first - 1, WORD_FIRST_RATE]
    row[PREVIOUS_PAGE_SIMILARITY] = words[first - 1, WORD_PAGE_SIMILARITY]
    row[NEXT_LAST_RATE] = words[last + 1, WORD_LAST_RATE]
    row[NEXT_PAGE_SIMILARITY] = words[last + 1, WORD_PAGE_SIMILARITY]
