"""Recognises a story of death, violence or disaster, beside which advertisers do not want to appear.

It counts distinct cues, so that one `flood light` or `weed killer`, however often it is named, says little.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from adrank.text.words import spellings

# The start of a story says what it is about.
LEAD_CHARACTERS = 1_500
READ_CHARACTERS = 4_000
# A cue counts for more in the title, and for less after the lead.
TITLE_WEIGHT = 2.0
LATE_WEIGHT = 0.35
MIN_SCORE = 2.0

# Words such as "kills" and "dead" count for this much on a page that names no person.
WITHOUT_PEOPLE_WEIGHT = 0.3

# Each cue is a pattern for a whole word, in lower case and without accents.
_STRONG = r"""
    murder\w* homicides? manslaughter massacres? genocide assassinat\w+ suicides? killings inquest
    slain slaying deaths? fatalit\w+ fatally casualt\w+ corpses? autopsy coroner funerals? mourn\w*
    obituary wounded maimed mauled stabbed stabbings? beheaded strangled lynch(?:ed|ing) tortured?
    shootings gunm[ae]n gunfire gunshots? bombings? bombed airstrikes? shelling terroris\w+
    hostages? kidnap\w* abduct\w+ raped? rapists? molest\w+ assault(?:ed|s)? victims? atrocit\w+ bloodshed
    disasters? catastroph\w+ traged\w+ earthquakes? quake tsunamis? wildfires? landslides? famine
    derail(?:ed|ment) wreckage evacuat(?:ed|ions?|ees) rescuers overdose
"""
# These are strong if the page names a person: pests and plants die too.
_STRONG_OF_PEOPLE = r"kill(?:s|ed|ing)? die[sd] dead drown(?:s|ed|ing) perish(?:es|ed)? electrocuted shooting"
_PEOPLE = """
    people person man men woman women child children boy boys girl girls baby toddler teen teenager family
    mother father parents he she his her residents workers passengers driver student students police
"""
# These count only beside a word of _ABROAD, because in English a tote is a bag.
_STRONG_ABROAD = r"""
    getotet tote[nr]? todesopfer mord ermordet anschlag verletzte[n]? erdbeben katastrophe opfer gestorben
    muert[oe]s? asesin\w+ herid[oa]s atentado terremoto victimas? fallec\w+ tiroteo
    tuee?s? morts? meurtres? blesses attentat seisme victimes? decede\w*
    morti uccis[oaie] omicidio feriti vittim[ae] mortos? feridos vitimas?
"""
_ABROAD = "bei nach und der im ein eine el los las una por tras le les des dans une il nel di em um"
_MIDDLING = r"""
    deadly injured attack(?:ed|ers?|s)? hospitali[sz]ed tragic survivors? angriff ataque attaque
"""
_WEAK = r"""
    killers? fatal dying bodies injur(?:y|ies) hurt toll emergency trapped missing
    violen\w+ shot bombs? explo(?:sions?|ded) blasts? crash\w* collision collapsed? blaze arson
    hurricanes? tornado\w* typhoons? cyclones? flood(?:s|ing|ed|waters)? devastat\w+ destroyed aftershocks?
    firefighters paramedics ambulances? police sheriffs? detectives? suspects? arrest\w* custody prosecutors?
    convicted sentenced jail\w* prison abused? riots? war troops soldiers rebels militants? missiles? invasion
    tod tot polizei unfall krieg policia accidente guerra guerre polizia attacco
"""
# These scripts have no spaces, so their cues are looked for anywhere.
_STRONG_UNSPACED = "死亡 殺人 殺害 遺体 犠牲 負傷 地震 津波 テロ 杀人 杀害 遇难 伤亡 身亡 袭击 爆炸 灾害 災害"


class _Cues(NamedTuple):
    pattern: re.Pattern[str]
    weight: float
    # Unless the page has one of these words, the weight is multiplied by `otherwise`.
    needs: frozenset[str] = frozenset()
    otherwise: float = 1.0


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


_CUES = [
    _Cues(_any_of(_STRONG + _STRONG_UNSPACED), 1.0),
    _Cues(_any_of(_STRONG_OF_PEOPLE), 1.0, needs=frozenset(_PEOPLE.split()), otherwise=WITHOUT_PEOPLE_WEIGHT),
    _Cues(_any_of(_STRONG_ABROAD), 1.0, needs=frozenset(_ABROAD.split()), otherwise=0.0),
    _Cues(_any_of(_MIDDLING), 0.7),
    _Cues(_any_of(_WEAK), 0.35),
]


def is_sensitive(title: str, body: str) -> bool:
    """Sums the weights of a page's distinct cues."""
    found: dict[str, tuple[_Cues, float]] = {}
    words: set[str] = set()
    parts = (body[LEAD_CHARACTERS:READ_CHARACTERS], body[:LEAD_CHARACTERS], title)
    for text, place_weight in zip(parts, (LATE_WEIGHT, 1.0, TITLE_WEIGHT), strict=True):
        for chunk in set(text.split()):
            for word, cues in _read(chunk[:200]):
                words.add(word)
                if cues:
                    found[word] = (cues, place_weight)
    score = 0.0
    for cues, place_weight in found.values():
        score += place_weight * cues.weight * (cues.otherwise if words.isdisjoint(cues.needs) else 1)
    return score >= MIN_SCORE


@lru_cache(2**15)
def _read(chunk: str) -> list[tuple[str, _Cues | None]]:
    """Returns a chunk's words, each with the cues that it is one of."""
    return [
        (word, next((cues for cues in _CUES if cues.pattern.fullmatch(word)), None))
        for word in spellings(chunk)
    ]
