"""The languages that ads may be written in: each one's stemmer, function words and word order."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from adrank.core.errors import InputError
from adrank.text import english
from adrank.text.words import HAN, spellings, stem

ENGLISH = "english"
# A language is detected from this many texts at most. Its function words must be this share of all words.
MAX_DETECTION_TEXTS = 2_000
MIN_FUNCTION_WORD_SHARE = 0.01
_MAX_LISTED_LENGTH = 3
# These Han characters are words by themselves, such as "buy" and "new", that often come before another.
_LONE_CHARACTERS = frozenset("买買卖賣找购購租订訂修学學看去在的和与新旧舊好大小超各全")
_SCRIPT_RUN = re.compile("[\u3041-\u309f]+|[\u30a1-\u30ff]+|[^\u3041-\u30ff]+")
_PARTICLE = re.compile("[\u3041-\u309f]{1,2}")


class Grammar(NamedTuple):
    """Says how one language's words are compared."""

    language: str  # Snowball's name for it
    function_words: frozenset[str]  # they say nothing of what is wanted
    prepositions: frozenset[str]  # what follows one is not the thing itself: a seat for a toilet
    is_head_first: bool  # whether a phrase names its thing first, as Spanish does
    has_compounds: bool  # whether it writes a phrase as one word, as German does

    def stem(self, word: str) -> str:
        """Returns what related words share, such as `paint` and `painting`. Searches go by this."""
        return stem(english.singular(word)) if self.language == ENGLISH else stem(word, self.language)

    def noun_form(self, word: str) -> str:
        """Returns what a word shares with its plural and its other cases."""
        return english.noun_form(word) if self.language == ENGLISH else self.stem(word)

    def base_form(self, word: str) -> str:
        """Returns what a word shares with its close variants, which an advertiser's keyword matches."""
        return english.base_form(word) if self.language == ENGLISH else self.stem(word)


# Each language has its articles and conjunctions, and then its prepositions.
_FUNCTION_WORDS = {
    ENGLISH: ("an the and or of my your our", "for with by in on at from to into"),
    "german": (
        "der die das den dem des ein eine einen einem einer und oder",
        "für mit aus von zum zur im auf",
    ),
    "dutch": ("de het een en of", "voor met van op naar"),
    "swedish": ("en ett och eller", "för med av till på"),
    "danish": ("en et og eller", "til med af på"),
    "norwegian": ("en et og eller", "til med av på"),
    "spanish": ("el la los las un una y o de del", "para con en por"),
    "portuguese": ("o os as um uma e ou de do da dos das", "para com em por"),
    "french": ("le la les un une et ou de du des au aux", "pour avec en par sur"),
    "italian": ("il lo la gli le un una e di del della da", "per con su"),
    "polish": ("i lub oraz", "dla do na z ze w od"),
    "russian": ("и или", "для с со на из в от"),
}
# Titles in every language borrow these. Other English words may be nouns there, as thé is in French.
_BORROWED = frozenset(["for", "with"])
_HEAD_FIRST = {"spanish", "portuguese", "french", "italian", "catalan", "romanian", "arabic", "indonesian"}
_COMPOUNDING = {"german", "dutch", "swedish", "danish", "norwegian", "finnish", "estonian", "hungarian"}
# The other languages that have a stemmer take their short stop words from stopwordsiso, by these codes.
_CODES = {
    "arabic": "ar",
    "catalan": "ca",
    "czech": "cs",
    "estonian": "et",
    "finnish": "fi",
    "greek": "el",
    "hindi": "hi",
    "hungarian": "hu",
    "indonesian": "id",
    "lithuanian": "lt",
    "romanian": "ro",
    "turkish": "tr",
}
LANGUAGES = [*_FUNCTION_WORDS, *_CODES]


@cache
def _own_words(language: str) -> tuple[frozenset[str], frozenset[str]]:
    """Returns a language's articles and conjunctions, and its prepositions."""
    if language in _FUNCTION_WORDS:
        others, prepositions = _FUNCTION_WORDS[language]
        return frozenset(spellings(others)), frozenset(spellings(prepositions))
    import stopwordsiso

    listed = spellings(" ".join(stopwordsiso.stopwords(_CODES[language])))
    return frozenset(word for word in listed if 1 < len(word) <= _MAX_LISTED_LENGTH), frozenset()


@cache
def grammar_of(language: str) -> Grammar:
    if language not in LANGUAGES:
        raise InputError(f"The language is {language!r}. Choose one of {', '.join(sorted(LANGUAGES))}.")
    others, prepositions = _own_words(language)
    return Grammar(
        language=language,
        function_words=others | prepositions | _BORROWED | {"and"},
        prepositions=prepositions | _BORROWED,
        is_head_first=language in _HEAD_FIRST,
        has_compounds=language in _COMPOUNDING,
    )


def detect_language(texts: Sequence[str]) -> str:
    """Returns the language whose function words are commonest in these texts, or English if none is common.

    Only a word in lower case between two others counts, so that `De Walt` and `3 ft` say nothing.
    """
    counts: Counter[str] = Counter()
    for text in texts[:: len(texts) // MAX_DETECTION_TEXTS + 1]:
        counts.update(chunk for chunk in text.split(maxsplit=50)[1:-1])
    inner_words: Counter[str] = Counter()
    for chunk, count in counts.items():
        if chunk.isalpha() and not chunk.isupper() and not chunk.istitle():
            inner_words[" ".join(spellings(chunk))] += count
    english_words = frozenset.union(*_own_words(ENGLISH))

    def votes(language: str) -> float:
        words = frozenset.union(*_own_words(language))
        if language == ENGLISH:
            return sum(inner_words[word] for word in words)
        # A long list meets short words of any language, and a single letter may be a size.
        weight = 1.0 if language in _FUNCTION_WORDS else 0.5
        return weight * sum(
            inner_words[word] for word in words - english_words if not _is_also_english(word, language)
        )

    best = max(LANGUAGES, key=votes)
    return best if votes(best) >= MIN_FUNCTION_WORD_SHARE * counts.total() else ENGLISH


def _is_also_english(word: str, language: str) -> bool:
    if word in english.UNITS or word in ("a", "i", "as", "do", "per", "die", "den", "met", "van", "med"):
        return True
    # The lists that nobody curated hold many English words and abbreviations.
    return language in _CODES and word.isascii() and word not in _DISTINCTIVE


_DISTINCTIVE = frozenset(["ja", "ve", "ile", "dan", "amb", "ir", "cu", "si", "pe", "es", "az", "na"])


def unspaced_words(run: str) -> list[str]:
    """Parts a run of Japanese where its script changes, and leaves out the particles between."""
    parts = _SCRIPT_RUN.findall(run)
    return [part for part in parts if not _PARTICLE.fullmatch(part)] or parts


def may_start_word(run: str, place: int) -> bool:
    """Says whether a word may start at this place of a run without spaces.

    It may not leave one Han character behind, which keeps 京都 (Kyoto) out of 東京都 (Tokyo).
    """
    follows_one = place > 0 and HAN.match(run[place - 1]) and not (place > 1 and HAN.match(run[place - 2]))
    return not (follows_one and HAN.match(run[place]) and run[place - 1] not in _LONE_CHARACTERS)
