"""Finds keywords in languages other than English, for which there is no trained model.

A good phrase recurs by itself, comes early and holds no function word.
"""

from functools import cache

import numpy as np

from adrank.core.keys import KeyIndex, keys_of
from adrank.keywords import candidates as c
from adrank.keywords import tags
from adrank.keywords.candidates import Phrases, find_candidates
from adrank.keywords.tokens import HEADINGS, IS_ENGLISH, IS_WORD, ONE_CHARACTER, TITLE, UNSPACED, Tokens

# A candidate is a run of content words, or two runs of them with function words between.
_TWO_RUNS = (tags.NOUN << 2 * tags.TAG_BITS) | (tags.OTHER << tags.TAG_BITS) | tags.NOUN
_PATTERNS = np.array([tags.NOUN, _TWO_RUNS])
# Lists of Chinese function words hold characters that also make words. These seldom do.
_PARTICLES = "的了是在和与及为对把被也就都而或等之将从我你他她它们这那个不着又并其已要"
# These are shares of a text's words that the tagger knows.
SURELY_ENGLISH_SHARE = 0.8
MIN_ENGLISH_SHARE = 0.4
MIN_WORDS_TO_JUDGE = 12
# Where each character is a token, two count as a word.
MAX_PHRASE_WORDS = 3


def is_english(tokens: np.ndarray) -> bool:
    """Guesses whether a text is English.

    A few words, such as a product's name, cannot tell. They count as English if any of them is.
    """
    is_word = (tokens["key"] > 0) & (tokens["tag"] != tags.NUMBER)
    flags = tokens["flags"][is_word]
    words = len(flags)
    if 5 * np.count_nonzero(flags & UNSPACED) > words:
        return False
    english_words = int(np.count_nonzero(flags & IS_ENGLISH))
    if english_words >= SURELY_ENGLISH_SHARE * words:
        return True
    needed = MIN_ENGLISH_SHARE * words if words >= MIN_WORDS_TO_JUDGE else 1
    if english_words < needed:
        return False
    # English has borrowed many short words, so its own function words are set against the others'.
    is_english_function_word = (tokens["lower_tag"] >= tags.PREPOSITION) & (tokens["flags"] & IS_ENGLISH > 0)
    foreign_function_words = _is_foreign_function_word(tokens[~is_english_function_word]).sum()
    return bool(foreign_function_words <= is_english_function_word.sum() + 1)


def _is_foreign_function_word(tokens: np.ndarray) -> np.ndarray:
    """Tells which tokens are function words, in the language that lists most of them."""
    index, languages = _function_words()
    is_listed = languages[index.find(np.ascontiguousarray(tokens["spelling"]))]
    likeliest_language = is_listed.sum(axis=0).argmax()
    return is_listed[:, likeliest_language]


@cache
def _function_words() -> tuple[KeyIndex, np.ndarray]:
    """Returns the function words of every language but English, and which languages have each."""
    import stopwordsiso

    codes = sorted(stopwordsiso.langs() - {"en"})
    keys_by_language = [keys_of(stopwordsiso.stopwords(code)) for code in codes]
    index = KeyIndex.from_keys(np.concatenate(keys_by_language))
    languages = np.zeros((len(index) + 1, len(codes)), bool)
    for language, keys in enumerate(keys_by_language):
        languages[index.find(keys), language] = True
    return index, languages


def statistical_candidates(page: Tokens, exempt_keys: np.ndarray) -> tuple[Phrases, np.ndarray]:
    """Returns the candidates of one page, and their scores from 0 to 1."""
    candidates = find_candidates(page, _PATTERNS, exempt_keys, _rough_tags(page.tokens))
    return candidates, _scores(page.tokens, candidates)


def _letters(tokens: np.ndarray) -> np.ndarray:
    return np.diff(tokens["span"]).ravel()


def _rough_tags(tokens: np.ndarray) -> np.ndarray:
    """Tags content words as nouns. A function word may join two of them, but a particle breaks a phrase."""
    is_character = tokens["flags"] & ONE_CHARACTER > 0
    is_particle = np.isin(tokens["spelling"], keys_of(_PARTICLES))
    is_function_word = np.where(is_character, is_particle, _is_foreign_function_word(tokens))
    is_function_word |= tokens["tag"] == tags.NUMBER
    is_function_word |= ~is_character & (_letters(tokens) < 2)
    function_tag = np.where(is_character, tags.COMMA, tags.OTHER)
    word_tag = np.where(is_function_word, function_tag, tags.NOUN)
    is_word = (tokens["flags"] & IS_WORD > 0) & (tokens["key"] > 0)
    return np.where(is_word, word_tag, tokens["tag"]).astype(np.uint8)


def _scores(tokens: np.ndarray, candidates: Phrases) -> np.ndarray:
    columns = candidates.counts.astype(float).T
    count = columns[c.COUNT]
    length = columns[c.LENGTH]
    first_token = tokens[candidates.column(c.SHOWN)]
    by_character = first_token["flags"] & ONE_CHARACTER > 0

    # Occurrences that are not part of one longer phrase. Without spaces, only they show where a word ends.
    in_longer = np.maximum(columns[c.LONGER_LEFT], columns[c.LONGER_RIGHT])
    is_discounted = by_character | (in_longer > 1)
    standalone = np.maximum(count - in_longer * is_discounted, columns[c.WHOLE])
    standalone += (in_longer < count) & (count > 1)

    words = np.where(by_character, length / 2, length)
    letters = _letters(first_token) * np.where(first_token["flags"] & UNSPACED, 2, 1)
    factor_if_seen_once = np.where(words > 2, 0.3, 0.7)
    length_factor = np.where(count > 1, words**0.7, factor_if_seen_once)
    short_word_factor = np.minimum(letters + 3 * (length > 1), 8) / 8
    length_factor *= np.where(by_character, 1, short_word_factor)
    length_factor *= (words >= 1) & (words <= MAX_PHRASE_WORDS)

    is_prominent = columns[TITLE] + columns[HEADINGS] > 0
    position_factor = (1 + is_prominent) / np.log(columns[c.FIRST] + 20)
    capital_factor = 1 + 0.5 * columns[c.CAPITALISED] / count
    odds = np.sqrt(standalone) * length_factor * position_factor * capital_factor
    return odds / (odds + 1)
