"""What adrank knows of English words beyond their stems."""

import re
from functools import lru_cache

from adrank.text.words import stem

_IRREGULAR_PLURALS = {
    "children": "child",
    "feet": "foot",
    "geese": "goose",
    "mice": "mouse",
    "teeth": "tooth",
    "cacti": "cactus",
    "gases": "gas",
    "buses": "bus",
    "lenses": "lens",
    "canvases": "canvas",
}
# The first pattern that matches a word's end gives its singular.
_PLURAL_ENDINGS = [
    (re.compile(pattern), singular)
    for pattern, singular in (
        (r"(kni|\bli|wi)ves$", r"\1fe"),
        (r"(shel|hal|cal|wol|\bel|sel|scar|dwar|\blea|loa|thie|hoo)ves$", r"\1f"),
        (r"(\b|wo|sales|handy|gentle|fisher|snow)mens?$", r"\1man"),
        (r"(ss|us|is|\bnews|\blens|\bgas|canvas)$", r"\1"),
        (r"(ss|x|zz|ch|sh|ato)es$", r"\1"),
        (r"(\w\w)ies$", r"\1y"),
        (r"(\w\w)s$", r"\1"),
    )
]
_INFLECTION = re.compile(r"(ing|ed|e|y)$")

# Each line has the spellings of one unit, or of one word for a bundle. None of them names a product.
_UNITS = """
    inch, foot ft, yard yd, mm, cm, m, pound lb, ounce oz, kg, g, mg, gallon gal, quart qt, ml, l litre liter,
    volt v, watt w, amp, ah, mah, hp, btu, psi, gb, tb, square sq, cubic cu, x, h, d,
    pack pk, piece pc, count ct, set, kit, pair, combo, bundle"""
UNITS = {name: line.split()[0] for line in _UNITS.split(",") for name in line.split()}
_ATTRIBUTES = """
    black white grey gray red green blue yellow brown beige pink purple navy teal silver gold colour color
    small medium large big xl xxl mini tall short wide narrow size queen king twin"""
ATTRIBUTES = frozenset(_ATTRIBUTES.split())
# Shoppers and advertisers add these to any product.
_FILLERS = """
    best good great really cheap cheapest affordable discount new buy get find need want
    online sale clearance deal price near me nearby today now"""
FILLERS = frozenset(_FILLERS.split())

# After these, `a` is a letter and not an article.
_LETTER_NOUNS = "vitamin type class grade plan size series model group usb hepatitis"
_AFTER_LETTER_NOUN = "".join(f"(?<!{noun} )" for noun in _LETTER_NOUNS.split())
_ARTICLE = re.compile(rf"(?<!\S){_AFTER_LETTER_NOUN}a (?=\w)")
_QUESTION = re.compile(r"^(where|how|what|which) (can|do|does|to|is|are|should) (i |you )?")
# In "food, drink and pet stain remover" no phrase ends at the comma.
_LIST_COMMA = re.compile(r",(?=(?: \w+,)* \w+ (?:and|&) )")
_INCHES = re.compile(r"(\d)(?:[ -]?in\b(?![ -]1\b)|\"|''|”|″)")
_FEET = re.compile(r"['’′](?<=\d.)(?!s)")


@lru_cache(2**16)
def singular(word: str) -> str:
    if word in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[word]
    if word.endswith(("s", "men")):
        for pattern, ending in _PLURAL_ENDINGS:
            replaced, count = pattern.subn(ending, word)
            if count:
                return replaced
    return word


def noun_form(word: str) -> str:
    """Returns what a word shares with its plural only. `cookies` and `cookie` meet in `cooky`."""
    return re.sub(r"(?<=ch)e$", "", re.sub(r"(?<=\w\w)ie$", "y", singular(word)))


@lru_cache(2**16)
def base_form(word: str) -> str:
    """Returns what a word shares with its plural, its -ing and its -ed. `animal` is not `animation`."""
    word = singular(word)
    root = stem(word)
    suffix = _INFLECTION.sub("", word)[len(root) :]
    is_doubled_letter = suffix == root[-1:]
    return root if is_doubled_letter else root + suffix


def without_article(text: str) -> str:
    """Removes `a` from text in lower case, except where it is a letter, as in `vitamin a`."""
    return _ARTICLE.sub("", text) if "a " in text else text


def plain_wording(text: str) -> str:
    """Returns text in lower case, with its inches and feet spelt out, and without a question's opening."""
    text = without_article(_QUESTION.sub("", text.lower()))
    text = _LIST_COMMA.sub("", text) if "," in text else text
    return _FEET.sub(" foot ", _INCHES.sub(r"\1 inch ", text))
