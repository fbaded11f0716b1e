"""Makes up queries for things that a shop does not sell, for the relevance model to learn from.

People grade queries that have results, so no grade teaches that plant food is not dog food.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np

from adrank.io.judgments import JudgedQuery
from adrank.text.analysis import NOUN, PARSED, parse_texts

SWAPS_A_QUERY = 3
# This share of the swaps leaves a query's last word alone.
SWAPPED_MODIFIERS = 0.75


def unstocked_queries(
    queries: list[JudgedQuery], texts: dict[str, str], is_word: Callable[[str], bool], language: str
) -> list[JudgedQuery]:
    """Returns short queries with one word swapped for a noun of another query. Their ads are now misses.

    `texts` has each ad's text by its id. `is_word` keeps misspellings from being swapped in.
    """

    def is_noun(word: str) -> bool:
        return is_word(word) and parse_texts([(PARSED, [word])], language).records["kind"].tolist() == [NOUN]

    nouns = sorted(filter(is_noun, {word for judged in queries for word in judged.query.lower().split()}))
    if not nouns:
        return []
    rng = np.random.default_rng(0)
    short = [judged for judged in queries if 2 <= len(judged.query.split()) <= 3]
    unstocked = []
    for query, ad_ids, is_relevant in short * SWAPS_A_QUERY:
        words = query.lower().split()
        place = rng.integers(len(words) - 1) if rng.random() < SWAPPED_MODIFIERS else len(words) - 1
        words[place] = nouns[rng.integers(len(nouns))]
        relevant = [ad_id for ad_id in compress(ad_ids, is_relevant) if ad_id in texts]
        if misses := [ad_id for ad_id in relevant if words[place] not in texts[ad_id].lower()]:
            unstocked.append(JudgedQuery(" ".join(words), misses, np.zeros(len(misses), bool)))
    return unstocked
