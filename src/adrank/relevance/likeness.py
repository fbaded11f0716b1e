"""How well one word stands for another: as its plural, a part of a compound, a respelling or a synonym."""

import numpy as np

from adrank.core.kernels import kernel, leaf, signed
from adrank.core.packed import Packed
from adrank.text.analysis import (
    BODY,
    LETTERS,
    MIN_PART_LETTERS,
    MIN_REST_LETTERS,
    NOUN,
    AnalyzedArrays,
    zone_of,
)
from adrank.text.embeddings import UNIT, dot

# A word counts as matched from this likeness.
MATCHED = 0.6
# These are the likenesses of words that are not the same.
SYNONYM = 0.95
INSIDE_COMPOUND = 0.9
RESPELT = 0.8
SAME_STEM = 0.7
PART_OF_COMPOUND = 0.6
# Words of one field, such as men and women, stay below the first cosine. Couch and sofa are near the second.
UNRELATED_COSINE = 0.76
SYNONYM_COSINE = 0.84
SAME_STEM_COSINE = 0.55
MIN_RESPELT_LETTERS = 6


@leaf
def likeness(texts: AnalyzedArrays, word: int, ads: AnalyzedArrays, ad_word: int, by_meaning: bool) -> float:
    """Returns how well an ad's word stands for a request's, from 0 to 1.

    It is negative where the request's word only starts the ad's, and so is not its head, as Hunde is
    not that of Hundefutter.
    """
    _, _, _, _, records, vectors = texts
    _, _, _, _, ad_records, ad_vectors = ads
    wanted = records[word]
    offered = ad_records[ad_word]
    if wanted["form"] == offered["form"]:
        return 1.0
    if wanted["kind"] != NOUN or offered["kind"] != NOUN:
        return 0.0
    is_same_stem = wanted["stem"] == offered["stem"]
    cosine = dot(vectors, word, ad_vectors, ad_word) / UNIT**2 if by_meaning or is_same_stem else 0.0
    closeness = SYNONYM * min(max((cosine - UNRELATED_COSINE) / (SYNONYM_COSINE - UNRELATED_COSINE), 0), 1)
    if is_same_stem:
        # Vectors tell paint and painting from animal and animation.
        return max(closeness, SAME_STEM * (cosine >= SAME_STEM_COSINE)) if cosine else SAME_STEM
    by_letters = _by_letters(wanted, offered)
    return by_letters if abs(by_letters) > closeness else closeness


@leaf
def _by_letters(wanted: np.void, offered: np.void) -> float:
    shorter = signed(min(wanted["length"], offered["length"]))
    longer = signed(max(wanted["length"], offered["length"]))
    if shorter < MIN_PART_LETTERS:
        return 0.0
    compared = min(shorter, LETTERS)
    same_start = _common_letters(wanted["start"], offered["start"], compared)
    same_end = _common_letters(wanted["end"], offered["end"], compared)
    if longer - shorter >= MIN_REST_LETTERS and max(same_start, same_end) == compared:
        if offered["length"] == longer and offered["may_be_compound"]:
            return INSIDE_COMPOUND if same_end == compared else -INSIDE_COMPOUND
        if wanted["length"] == longer and wanted["may_be_compound"]:
            return PART_OF_COMPOUND
    is_one_edit = longer - shorter <= 1 and same_start > 0 and same_start + same_end >= longer - 1
    is_unusual = wanted["may_be_compound"] or offered["may_be_compound"]
    return RESPELT if is_one_edit and is_unusual and shorter >= MIN_RESPELT_LETTERS else 0.0


@leaf
def _common_letters(left: np.ndarray, right: np.ndarray, limit: int) -> int:
    count = 0
    while count < limit and left[count] == right[count]:
        count += 1
    return count


@kernel
def matched_words(texts: AnalyzedArrays, text: int, ads: AnalyzedArrays, ad: int) -> np.ndarray:
    """Returns, for each word of a text, the ad's word that matches it best, or -1.

    Words are numbers in their tables. A word of the ad's title comes before one of its description.
    """
    offsets, words, _, _, _, _ = texts
    ad_offsets, ad_words, ad_roles, _, _, _ = ads
    start = signed(offsets[text])
    matches = np.full(signed(offsets[text + 1]) - start, -1)
    for place in range(len(matches)):
        best = 0.0
        for i in range(ad_offsets[ad], ad_offsets[ad + 1]):
            by_meaning = zone_of(ad_roles[i]) != BODY
            value = abs(likeness(texts, signed(words[start + place]), ads, signed(ad_words[i]), by_meaning))
            if value >= MATCHED and value > best:
                best = value
                matches[place] = ad_words[i]
    return matches


@kernel
def matching_records(texts: AnalyzedArrays, text: int, ads: Packed[AnalyzedArrays], ad: int) -> np.ndarray:
    """Returns the records of an ad's words that match a text's."""
    matches = matched_words(texts, text, ads.value, ad)
    _, _, _, _, records, _ = ads.value
    matching = np.empty(len(matches), records.dtype)
    count = 0
    for word in matches:
        if word >= 0:
            matching[count] = records[word]
            count += 1
    return matching[:count]
