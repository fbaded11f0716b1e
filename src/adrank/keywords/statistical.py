"""Keywords in other languages: phrases that recur by themselves, come early and hold no function word."""

from functools import cache

import numpy as np

from adrank.core.keys import KeyIndex, keys_of
from adrank.keywords import candidates as c
from adrank.keywords import tags
from adrank.keywords.candidates import Phrases, find_candidates
from adrank.keywords.tokens import HEADINGS, IS_ENGLISH, IS_WORD, ONE_CHARACTER, TITLE, UNSPACED, Tokens

# Content words, or two runs of them with function words between.
_PATTERNS = np.array([tags.NOUN, tags.NOUN << 8 | tags.OTHER << 4 | tags.NOUN])
# Lists of Chinese function words hold characters that also make words. These seldom do.
_PARTICLES = "的了是在和与及为对把被也就都而或等之将从我你他她它们这那个不着又并其已要"
# Shares of words that the tagger knows.
SURELY_ENGLISH, MIN_ENGLISH, FEW_WORDS = 0.8, 0.4, 12
# Two characters count as a word.
LONGEST_WORDS = 3


def is_english(tokens: np.ndarray) -> bool:
    """A few words, such as a product's name, cannot tell. They count as English if any of them is."""
    flags = tokens["flags"][(tokens["key"] > 0) & (tokens["tag"] != tags.NUMBER)]
    if 5 * np.count_nonzero(flags & UNSPACED) > len(flags):
        return False
    known = int(np.count_nonzero(flags & IS_ENGLISH))
    if known >= SURELY_ENGLISH * len(flags):
        return True
    if known < (MIN_ENGLISH * len(flags) if len(flags) >= FEW_WORDS else 1):
        return False
    # English has borrowed many short words, so its own function words are set against the others'.
    own = (tokens["lower_tag"] >= tags.PREPOSITION) & (tokens["flags"] & IS_ENGLISH > 0)
    return bool(_listed(tokens[~own]).sum() <= own.sum() + 1)


def _listed(tokens: np.ndarray) -> np.ndarray:
    """Which are function words of the language that has most of them."""
    index, languages = _function_words()
    listed = languages[index.find(np.ascontiguousarray(tokens["written"]))]
    return listed[:, listed.sum(axis=0).argmax()]


@cache
def _function_words() -> tuple[KeyIndex, np.ndarray]:
    """Of every language, and for each word the languages that have it."""
    import stopwordsiso

    lists = [keys_of(stopwordsiso.stopwords(language)) for language in sorted(stopwordsiso.langs() - {"en"})]
    index = KeyIndex.from_keys(np.concatenate(lists))
    languages = np.zeros((len(index) + 1, len(lists)), bool)
    for language, keys in enumerate(lists):
        languages[index.find(keys), language] = True
    return index, languages


def statistical_candidates(page: Tokens, also: np.ndarray) -> tuple[Phrases, np.ndarray]:
    """Of one page, with scores from 0 to 1."""
    tokens, single = page.tokens, page.tokens["flags"] & ONE_CHARACTER > 0
    is_function = np.where(single, np.isin(tokens["written"], keys_of(_PARTICLES)), _listed(tokens))
    is_function |= (tokens["tag"] == tags.NUMBER) | (~single & (np.diff(tokens["span"]).ravel() < 2))
    is_word = (tokens["flags"] & IS_WORD > 0) & (tokens["key"] > 0)
    inner = np.where(single, tags.COMMA, tags.OTHER)
    tagged = np.where(is_word, np.where(is_function, inner, tags.NOUN), tokens["tag"]).astype(np.uint8)
    found = find_candidates(page, _PATTERNS, also, tagged)
    own = found.counts.astype(float).T
    count, length, first = own[c.COUNT], own[c.LENGTH], found.column(c.SHOWN)
    longer, by_character = np.maximum(own[c.LONGER_LEFT], own[c.LONGER_RIGHT]), single[first]
    # Occurrences that are not part of one longer phrase. Without spaces, only they show where a word ends.
    alone = np.maximum(count - longer * (by_character | (longer > 1)), own[c.WHOLE])
    alone += (longer < count) & (count > 1)
    words = np.where(by_character, length / 2, length)
    letters = np.diff(tokens["span"][first]).ravel() * np.where(tokens["flags"][first] & UNSPACED, 2, 1)
    size = np.where(count > 1, words**0.7, np.where(words > 2, 0.3, 0.7))
    size *= np.where(by_character, 1, np.minimum(letters + 3 * (length > 1), 8) / 8)
    size *= (words >= 1) & (words <= LONGEST_WORDS)
    place = (1 + (own[TITLE] + own[HEADINGS] > 0)) / np.log(own[c.FIRST] + 20)
    score = np.sqrt(alone) * size * place * (1 + 0.5 * own[c.CAPITALISED] / count)
    return found, score / (score + 1)
