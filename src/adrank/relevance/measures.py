"""What the relevance model looks at in a request's words and an ad's. No measure knows any one word."""

from typing import NamedTuple

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.keys import table_size
from adrank.core.prefetch import prefetch
from adrank.relevance.likeness import MATCHED, likeness
from adrank.text.analysis import (
    ATTRIBUTE,
    BIGRAM,
    BODY,
    LATER,
    MAIN,
    MAX_DISTANCE,
    NUMBER,
    REQUEST_WEIGHTS,
    TAIL,
    AnalyzedArrays,
    distance_of,
    zone_of,
)
from adrank.text.embeddings import UNIT, dot, prefetch_row

RISING, FALLING, EITHER = 1, -1, 0
# Each measure, and which way relevance may go with it. A word's weight is its rarity among the ads.
MEASURES = {
    "share of the weight matched exactly": RISING,
    "share of the weight matched in the title": RISING,
    "share of the weight matched in the first phrase": RISING,
    "share of the weight matched anywhere": RISING,
    "share of the nouns matched": RISING,
    "worst match of a noun": RISING,
    "weight of the missing nouns": FALLING,
    "match of the rarest word": RISING,
    "numbers missing": FALLING,
    "colours and sizes missing": FALLING,
    "share of the word pairs matched side by side": RISING,
    "nouns in the request": EITHER,
    "match of the head": RISING,
    "distance of the head's match from the ad's head": FALLING,
    "match of the usual head, which is the word that is most often an ad's head": RISING,
    "distance of the usual head's match from the ad's head": FALLING,
    "how often the usual head is an ad's head": EITHER,
    "weight in the request of the ad's head": RISING,
    "how often the ad's head is a head": EITHER,
    "weight in the request of the word before the ad's head": RISING,
    "share of the ad's first phrase matched": RISING,
    "weight in the request of the ad's first phrase": RISING,
    "nouns in the ad's title": FALLING,
    "meaning": RISING,
    "meaning of the ad's head": RISING,
    "worst match of a noun in the first phrase": RISING,
    "mean distance of the nouns' matches from the ad's head": FALLING,
    "share of the weight matched, where rare words count for much more": RISING,
    "share of the weight matched, without the heaviest match": RISING,
    "share of the ad's whole text matched": RISING,
}
(
    EXACTLY,
    IN_TITLE,
    IN_MAIN,
    ANYWHERE,
    NOUNS_MATCHED,
    WORST_NOUN,
    MISSING_NOUNS,
    RAREST,
    MISSING_NUMBERS,
    MISSING_ATTRIBUTES,
    PAIRS,
    NOUN_COUNT,
    HEAD,
    HEAD_DISTANCE,
    USUAL_HEAD,
    USUAL_HEAD_DISTANCE,
    USUAL_HEAD_SHARE,
    AD_HEAD,
    AD_HEAD_SHARE,
    AD_MODIFIER,
    AD_MATCHED,
    AD_WEIGHT,
    AD_LENGTH,
    MEANING,
    HEAD_MEANING,
    WORST_IN_MAIN,
    NOUN_DISTANCE,
    RARE_MATCHED,
    BESIDES_HEAVIEST,
    WHOLE_AD_MATCHED,
) = range(len(MEASURES))
MEASURE_COUNT = len(MEASURES)

MAX_REQUEST_WORDS = 40
# Only the first words of a request are also compared by meaning.
MAX_WORDS_BY_MEANING = 10
# A match in each zone is this much further from the ad's head.
_ZONE_DISTANCES = (0, 1, 4, 6)
_NO_MATCH_DISTANCE = 2 * MAX_DISTANCE
_MAX_SLOTS = 4_096
_ADS_AHEAD = 2


class _Request(NamedTuple):
    """The distinct words of one request."""

    words: np.ndarray  # numbers in its table of words
    weights: np.ndarray
    head: int  # a place in `words`, as are the next two
    usual_head: int
    rarest: int


class _Likenesses(NamedTuple):
    """Remembers how the ads' words compare with a request's. An ad's word has a slot by its low bits."""

    ad_words: np.ndarray  # by slot, or -1
    values: np.ndarray  # (slots, the request's words)
    best: np.ndarray  # by slot
    weighted: np.ndarray  # by slot, the greatest likeness x its word's weight, where the heaviest has 1


class _Matches(NamedTuple):
    """What one ad has for each word of a request."""

    likeness: np.ndarray  # (zones, words)
    distance: np.ndarray  # of the match that is nearest to the ad's head
    follows: np.ndarray  # whether a match stands right after one of the request's previous word


@kernel
def measure(
    texts: AnalyzedArrays, text: int, ads: AnalyzedArrays, ad_rows: np.ndarray, out: np.ndarray, first: int
) -> None:
    """Writes MEASURES between a text with words and each of these ads, from column `first` of `out`."""
    ad_offsets, ad_words, ad_roles, ad_vectors, _, _ = ads
    for ad in ad_rows:
        prefetch(ad_offsets, ad)
    uses = 0
    for ad in ad_rows:
        uses += signed(ad_offsets[ad + 1] - ad_offsets[ad])
        prefetch(ad_words, ad_offsets[ad])
        prefetch(ad_roles, ad_offsets[ad])
        prefetch_row(ad_vectors, ad)
    request = _distinct_words(texts, text)
    count = len(request.words)
    slots = min(table_size(uses), _MAX_SLOTS)
    known = _Likenesses(
        np.full(slots, -1, np.int32),
        np.empty((slots, count), np.float32),
        np.empty(slots, np.float32),
        np.empty(slots, np.float32),
    )
    matches = _Matches(
        np.empty((BODY + 1, count), np.float32), np.empty(count, np.int64), np.empty(count, np.bool_)
    )
    for place in range(len(ad_rows)):
        _prefetch_words(ads, signed(ad_rows[min(place + _ADS_AHEAD, len(ad_rows) - 1)]))
        ad = signed(ad_rows[place])
        out[WHOLE_AD_MATCHED, first + place] = _find_matches(texts, request, ads, ad, known, matches)
        _measure_request(texts, request, matches, out, first + place)
        _measure_ad(texts, text, request, ads, ad, known, out, first + place)


@leaf
def _prefetch_words(ads: AnalyzedArrays, ad: int) -> None:
    offsets, words, _, _, records, word_vectors = ads
    for i in range(offsets[ad], offsets[ad + 1]):
        prefetch(records, words[i])
        prefetch_row(word_vectors, words[i])


@kernel
def _distinct_words(texts: AnalyzedArrays, text: int) -> _Request:
    offsets, words, roles, _, records, _ = texts
    distinct = np.empty(MAX_REQUEST_WORDS, np.int64)
    weights = np.zeros(MAX_REQUEST_WORDS, np.float32)
    count = usual_head = rarest = 0
    head = -1
    best_share = 0.0
    for i in range(offsets[text], offsets[text + 1]):
        record = records[words[i]]
        place = 0
        while place < count and records[distinct[place]]["form"] != record["form"]:
            place += 1
        if place == MAX_REQUEST_WORDS:
            continue
        count = max(count, place + 1)
        distinct[place] = words[i]
        zone_weight = REQUEST_WEIGHTS[zone_of(roles[i])]
        weights[place] += record["rarity"] * zone_weight
        rarest = place if weights[place] > weights[rarest] else rarest
        if record["kind"] <= BIGRAM and (roles[i] == MAIN or head < 0):
            head = place
        if record["kind"] <= BIGRAM and record["head_share"] * zone_weight >= best_share:
            best_share = record["head_share"] * zone_weight
            usual_head = place
    return _Request(distinct[:count], weights[:count], max(head, 0), usual_head, rarest)


@leaf
def _slot_of(
    texts: AnalyzedArrays, request: _Request, ads: AnalyzedArrays, ad_word: int, known: _Likenesses
) -> int:
    """Returns where an ad's word is in `known`, after comparing it with the request's if it is new."""
    slot = ad_word & len(known.ad_words) - 1
    if known.ad_words[slot] != ad_word:
        best = weighted = 0.0
        for word in range(len(request.words)):
            value = likeness(texts, request.words[word], ads, ad_word, word < MAX_WORDS_BY_MEANING)
            known.values[slot, word] = value
            best = max(best, abs(value))
            weighted = max(weighted, abs(value) * request.weights[word])
        known.ad_words[slot] = ad_word
        known.best[slot] = best
        known.weighted[slot] = weighted / request.weights[request.rarest]
    return slot


@leaf
def _find_matches(
    texts: AnalyzedArrays,
    request: _Request,
    ads: AnalyzedArrays,
    ad: int,
    known: _Likenesses,
    matches: _Matches,
) -> float:
    """Fills `matches`, and returns the share of the ad's words that match, each weighted by its rarity."""
    offsets, words, roles, _, records, _ = ads
    total = matched = 0.0
    for word in range(len(request.words)):
        for zone in range(BODY + 1):
            matches.likeness[zone, word] = 0
        matches.distance[word] = _NO_MATCH_DISTANCE
        matches.follows[word] = False
    # A bit for each of the request's words that the ad's previous word matched.
    previous = 0
    for i in range(offsets[ad], offsets[ad + 1]):
        slot = _slot_of(texts, request, ads, signed(words[i]), known)
        zone = zone_of(roles[i])
        total += records[words[i]]["rarity"]
        matched += records[words[i]]["rarity"] * known.best[slot]
        current = 0
        for word in range(len(request.words) if known.best[slot] else 0):
            value = known.values[slot, word]
            matches.likeness[zone, word] = max(matches.likeness[zone, word], abs(value))
            if abs(value) >= MATCHED:
                # One word may match two, as showerhead does shower and head.
                matches.follows[word] |= ((previous | current) << 1 >> word) & 1 > 0
                current |= 1 << word
                distance = _ZONE_DISTANCES[zone] + distance_of(roles[i]) + (value < 0)
                matches.distance[word] = min(matches.distance[word], distance)
        previous = current
    return matched / total if total else 0.0


@leaf
def _in_title(matches: _Matches, word: int) -> float:
    return max(matches.likeness[MAIN, word], matches.likeness[LATER, word], matches.likeness[TAIL, word])


@leaf
def _match_of(matches: _Matches, word: int) -> float:
    """A match in the description counts half."""
    return max(_in_title(matches, word), matches.likeness[BODY, word] / 2)


@leaf
def _measure_request(
    texts: AnalyzedArrays, request: _Request, matches: _Matches, out: np.ndarray, row: int
) -> None:
    """Writes the measures of how much of the request the ad has."""
    _, _, _, _, records, _ = texts
    count = len(request.words)
    total = exact = in_title = in_main = anywhere = cubes = cubes_matched = heaviest = 0.0
    nouns = nouns_matched = missing_nouns = missing_numbers = missing_attributes = pairs = 0.0
    worst_noun = worst_in_main = 1.0
    noun_distance = 0
    for word in range(count):
        kind = records[request.words[word]]["kind"]
        weight = request.weights[word]
        title = _in_title(matches, word)
        found = max(title, matches.likeness[BODY, word])
        total += weight
        cubes += weight**3
        cubes_matched += weight**3 * _match_of(matches, word)
        exact += weight * (title == 1)
        in_title += weight * title
        in_main += weight * matches.likeness[MAIN, word]
        anywhere += weight * found
        heaviest = max(heaviest, weight * found)
        pairs += matches.follows[word]
        missing_numbers += (kind == NUMBER) * (1 - found)
        missing_attributes += (kind == ATTRIBUTE) * (1 - found)
        if kind <= BIGRAM:
            nouns += 1
            nouns_matched += found
            worst_noun = min(worst_noun, found)
            worst_in_main = min(worst_in_main, matches.likeness[MAIN, word])
            noun_distance += matches.distance[word]
            missing_nouns += weight * (1 - found)
    out[EXACTLY, row] = exact / total
    out[IN_TITLE, row] = in_title / total
    out[RARE_MATCHED, row] = cubes_matched / cubes
    out[IN_MAIN, row] = in_main / total
    out[ANYWHERE, row] = anywhere / total
    out[BESIDES_HEAVIEST, row] = (anywhere - heaviest) / total
    out[NOUNS_MATCHED, row] = nouns_matched / nouns if nouns else anywhere / total
    out[WORST_NOUN, row] = worst_noun if nouns else anywhere / total
    out[WORST_IN_MAIN, row] = worst_in_main if nouns else in_main / total
    out[NOUN_DISTANCE, row] = noun_distance / nouns if nouns else matches.distance[request.head]
    out[MISSING_NOUNS, row] = missing_nouns
    out[RAREST, row] = _match_of(matches, request.rarest)
    out[MISSING_NUMBERS, row] = missing_numbers
    out[MISSING_ATTRIBUTES, row] = missing_attributes
    out[PAIRS, row] = pairs / (count - 1) if count > 1 else _in_title(matches, 0)
    out[NOUN_COUNT, row] = nouns
    out[HEAD, row] = _match_of(matches, request.head)
    out[HEAD_DISTANCE, row] = matches.distance[request.head]
    out[USUAL_HEAD, row] = _match_of(matches, request.usual_head)
    out[USUAL_HEAD_DISTANCE, row] = matches.distance[request.usual_head]
    out[USUAL_HEAD_SHARE, row] = records[request.words[request.usual_head]]["head_share"]


@leaf
def _measure_ad(
    texts: AnalyzedArrays,
    text: int,
    request: _Request,
    ads: AnalyzedArrays,
    ad: int,
    known: _Likenesses,
    out: np.ndarray,
    row: int,
) -> None:
    """Writes the measures of how much of the ad the request asks for."""
    _, _, _, vectors, _, _ = texts
    offsets, words, roles, ad_vectors, records, word_vectors = ads
    total = matched = weighted = nouns = head = modifier = 0.0
    head_word = -1
    for i in range(offsets[ad], offsets[ad + 1]):
        zone = zone_of(roles[i])
        if zone == BODY:
            break
        record = records[words[i]]
        nouns += record["kind"] <= BIGRAM
        if zone != MAIN or record["kind"] > BIGRAM:
            continue
        slot = _slot_of(texts, request, ads, signed(words[i]), known)
        total += record["rarity"]
        matched += record["rarity"] * known.best[slot]
        weighted += record["rarity"] * known.weighted[slot]
        if roles[i] == MAIN and known.weighted[slot] >= head:
            head = known.weighted[slot]
            head_word = signed(words[i])
        elif distance_of(roles[i]) == 1:
            modifier = max(modifier, known.weighted[slot])
    out[AD_HEAD, row] = head
    out[AD_HEAD_SHARE, row] = records[head_word]["head_share"] if head_word >= 0 else 0
    out[AD_MODIFIER, row] = modifier
    out[AD_MATCHED, row] = matched / total if total else 0
    out[AD_WEIGHT, row] = weighted / total if total else 0
    out[AD_LENGTH, row] = nouns
    out[MEANING, row] = _cosine(vectors, text, ad_vectors, ad)
    out[HEAD_MEANING, row] = _cosine(vectors, text, word_vectors, head_word) if head_word >= 0 else np.nan


@leaf
def _cosine(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    """Returns NaN where either side has no vector."""
    product = dot(left, left_row, right, right_row)
    is_known = product != 0 or (
        dot(left, left_row, left, left_row) > 0 and dot(right, right_row, right, right_row) > 0
    )
    return product / UNIT**2 if is_known else np.nan
