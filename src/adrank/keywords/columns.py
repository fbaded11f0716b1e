"""What the trees know of a candidate: position, spread, rarity, casing, company, memory and meaning."""

import math

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.keywords import candidates as c
from adrank.keywords import tags
from adrank.keywords.candidates import Phrases
from adrank.keywords.memory import Memory, Patterns
from adrank.keywords.tokens import ALL_CAPITALS, BODY, FIELDS, HEADINGS, HYPHEN, LINKS, Tokens
from adrank.text.embeddings import shipped_embeddings

# The embeddings' first rows are in order of frequency, and later ones are rare words.
RANKED_ROWS = 26_000
LEAD_TOKENS = 40
WORD_MEASURES = [
    "count", "rarity", "weight", "keyword rate", "as first word", "as last word", "documents", "place",
    "likeness to the page", "letters",
]  # fmt: skip
_WORD_WIDTH = len(WORD_MEASURES)
# For each measure of a word: the phrase's mean, least, greatest, first and last.
_SUMMARIES = 5
DIRECTIONS = 12
# The last of a candidate's counts are taken as shares of its occurrences.
_SHARES = len(c.COUNTS) - c.CAPITALISED
_OF_PHRASE = 26 + _SHARES
WIDTH = _OF_PHRASE + _SUMMARIES * _WORD_WIDTH + DIRECTIONS + 4
CATEGORIES = [0, 1, 2, 3]
# A phrase never loses by occurring more often, in the title or in a heading.
RISING = [column in (5, 8, 18, 24, 25) for column in range(WIDTH)]


def candidate_columns(tokens: Tokens, candidates: Phrases, patterns: Patterns, memory: Memory) -> np.ndarray:
    """float32 (WIDTH, candidates)."""
    out, table = np.empty((len(candidates.keys), WIDTH), np.float32), shipped_embeddings().table
    of_words = memory.counts[memory.index.find(np.ascontiguousarray(tokens.tokens["key"]))]
    of_phrases = memory.counts[memory.index.find(candidates.keys)]
    pattern = np.minimum(patterns.codes.searchsorted(candidates.column(c.PATTERN)), len(patterns.codes) - 1)
    precision = patterns.precision[pattern] * (patterns.codes[pattern] == candidates.column(c.PATTERN))
    words, gists = _word_measures(
        tokens.offsets, tokens.tokens, candidates, of_words, memory.documents, table
    )
    _fill(tokens.offsets, tokens.tokens, candidates, of_phrases, precision, words, gists, table, out)
    return np.ascontiguousarray(out.T)


@leaf
def _cosine(left: np.ndarray, right: np.ndarray) -> np.floating:
    product = mine = theirs = np.float32(0)
    for at in range(len(left)):
        one, other = np.float32(left[at]), np.float32(right[at])
        product, mine, theirs = product + one * other, mine + one * one, theirs + other * other
    return product / (math.sqrt(mine * theirs) + 1e-6)


@kernel
def _word_measures(
    offsets: np.ndarray,
    tokens: np.ndarray,
    candidates: Phrases,
    memory: np.ndarray,
    documents: int,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """WORD_MEASURES of each token, and for each page the vectors of its whole text and of its start."""
    pages = (len(offsets) - 1) // FIELDS
    words = np.zeros((len(tokens), _WORD_WIDTH), np.float32)
    gists = np.zeros((pages, 2, table.shape[1]), np.float32)
    for page in range(pages):
        start, stop = offsets[page * FIELDS], offsets[page * FIELDS + HEADINGS]
        first_places, heaviest = {np.uint64(0): 0}, 1e-6
        for at in range(start, stop):
            token, word, seen = tokens[at], words[at], memory[at]
            if not token["key"]:
                continue
            if token["key"] not in first_places:
                first_places[token["key"]] = at - start
            rarity = math.log((documents + 2) / (seen[2] + 1)) / math.log(documents + 2)
            word[0], word[6] = candidates.word_counts[at], rarity
            word[1] = math.log(min(token["row"] if token["row"] else 2 * RANKED_ROWS, RANKED_ROWS) + 30)
            word[2] = word[0] * rarity * (word[1] - 3) * (tags.NOUN <= candidates.tags[at] <= tags.PARTICIPLE)
            for role in range(3):
                word[3 + role] = (seen[3 + role] + 0.3) / (seen[2] + 2)
            word[7], word[9] = first_places[token["key"]], token["span"][1] - token["span"][0]
            heaviest = max(heaviest, word[2])
            for part in range(1 + (at - start < LEAD_TOKENS)):
                weight = np.float32(word[2] / max(word[0], 1))
                for dimension in range(table.shape[1]):
                    gists[page, part, dimension] += weight * table[token["row"], dimension]
        for at in range(start, stop):
            words[at, 2] /= heaviest
            words[at, 8] = _cosine(table[tokens[at]["row"]], gists[page, 0]) if tokens[at]["row"] else 0
    return words, gists


@kernel
def _fill(
    offsets: np.ndarray,
    tokens: np.ndarray,
    candidates: Phrases,
    memory: np.ndarray,
    precision: np.ndarray,
    words: np.ndarray,
    gists: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    vector, tagged = np.empty(table.shape[1], np.float32), candidates.tags
    for page in range(len(gists)):
        start, stop = offsets[page * FIELDS], offsets[page * FIELDS + HEADINGS]
        for at in range(candidates.offsets[page], candidates.offsets[page + 1]):
            own, row = candidates.counts[at], out[at]
            first, count = signed(own[c.SHOWN]), own[c.COUNT]
            last, size, flags, weight = first + own[c.LENGTH] - 1, stop - start, 0, 0.0
            vector[:] = 0
            for word in range(first, last + 1):
                flags, weight = flags | tokens[word]["flags"], weight + words[word, 2]
                for dimension in range(len(vector)):
                    vector[dimension] += (words[word, 6] + np.float32(0.1)) * table[
                        tokens[word]["row"], dimension
                    ]
            row[0], row[1], row[2], row[3] = tagged[first - 1], tagged[first], tagged[last], tagged[last + 1]
            row[4], row[5], row[6], row[7], row[8] = size, count / size, precision[at], weight, own[c.WHOLE]
            row[9], row[10] = own[c.FIRST] - start, (own[c.FIRST] - start) / size
            row[11], row[12] = (own[c.LAST] - start) / size, (own[c.LAST] - own[c.FIRST]) / size
            row[13] = own[c.SECOND] - start if count > 1 else np.nan
            row[14] = own[c.FIRST_WHOLE] - start if own[c.WHOLE] else np.nan
            row[15], row[16], row[17], row[18] = flags & ALL_CAPITALS, flags & HYPHEN, own[c.LENGTH], count
            row[19], row[20] = memory[at, 0], memory[at, 1]
            row[21] = (memory[at, 1] + 0.1) / (memory[at, 0] + 1)
            row[22], row[23] = _cosine(vector, gists[page, 0]), _cosine(vector, gists[page, 1])
            row[24], row[25] = count - own[BODY], own[HEADINGS] + own[LINKS]
            for share in range(_SHARES):
                row[_OF_PHRASE - _SHARES + share] = own[c.CAPITALISED + share] / count
            _summarise(words, first, last, row[_OF_PHRASE:])
            length = math.sqrt((vector * vector).sum()) + 1e-6
            for direction in range(DIRECTIONS):
                row[WIDTH - 4 - DIRECTIONS + direction] = vector[direction] / length
            before, after = words[first - 1], words[last + 1]
            row[-4], row[-3], row[-2], row[-1] = before[4], before[8], after[5], after[8]


@leaf
def _summarise(words: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    for measure in range(_WORD_WIDTH):
        total, least, most = 0.0, np.inf, -np.inf
        for word in range(first, last + 1):
            value = words[word, measure]
            total, least, most = total + value, min(least, value), max(most, value)
        at = _SUMMARIES * measure
        out[at], out[at + 1], out[at + 2] = total / (last - first + 1), least, most
        out[at + 3], out[at + 4] = words[first, measure], words[last, measure]
