"""Recognises a story of death, violence or disaster, beside which advertisers do not want to appear.

It counts distinct cues, so that one `flood light` or `weed killer`, however often it is named, says little.
"""

import re
from functools import lru_cache

from adrank.text.words import spellings

# The start of a story says what it is about.
LEAD_CHARACTERS = 1_500
READ_CHARACTERS = 4_000
# A cue counts for more in the title, and for less after the lead.
TITLE_WEIGHT = 2.0
LATE_WEIGHT = 0.35
MIN_SCORE = 2.0

# Each cue is a pattern for a whole word, in lower case and without accents.
_STRONG = r"""
    murder\w* homicides? manslaughter massacres? genocide assassinat\w+ suicides? killed killings?
    slain slaying died dies deaths? fatalit\w+ fatally casualt\w+ corpses? autopsy coroner funerals? mourn\w*
    obituary wounded maimed mauled stabbed stabbings? beheaded strangled drowned lynch(?:ed|ing) tortured?
    shootings? gunm[ae]n gunfire gunshots? bombings? bombed airstrikes? shelling terroris\w+
    hostages? kidnap\w* abduct\w+ raped? rapists? molest\w+ assault(?:ed|s)? victims? atrocit\w+ bloodshed
    disasters? catastroph\w+ traged\w+ earthquakes? quake tsunamis? wildfires? landslides? famine
    derail(?:ed|ment) wreckage evacuat(?:ed|ions?|ees) rescuers overdose
    getotet tote[nr]? todesopfer mord ermordet anschlag verletzte[n]? erdbeben katastrophe opfer gestorben
    muert[oe]s? asesin\w+ herid[oa]s atentado terremoto victimas? fallec\w+ tiroteo
    tues? tuee?s? morts? meurtres? blesses attentat seisme victimes? decede\w*
    morti uccis[oaie] omicidio feriti vittim[ae] mortos? feridos vitimas?
"""
_MIDDLING = r"""
    dead deadly injured attack(?:ed|ers?|s)? hospitali[sz]ed tragic perished survivors? angriff ataque attaque
"""
_WEAK = r"""
    kills? killers? fatal dying bodies injur(?:y|ies) hurt toll emergency trapped missing
    violen\w+ shot bombs? explo(?:sions?|ded) blasts? crash\w* collision collapsed? blaze arson
    hurricanes? tornado\w* typhoons? cyclones? flood(?:s|ing|ed|waters)? devastat\w+ destroyed aftershocks?
    firefighters paramedics ambulances? police sheriffs? detectives? suspects? arrest\w* custody prosecutors?
    convicted sentenced jail\w* prison abused? riots? war troops soldiers rebels militants? missiles? invasion
    tod tot polizei unfall krieg policia accidente guerra guerre polizia attacco
"""
# These scripts have no spaces, so their cues are looked for anywhere.
_STRONG_UNSPACED = "死亡 殺人 殺害 遺体 犠牲 負傷 地震 津波 テロ 杀人 杀害 遇难 伤亡 身亡 袭击 爆炸 灾害 災害"


_WEIGHTS = [
    (re.compile("|".join(cues.split())), weight)
    for cues, weight in ((_STRONG, 1.0), (_STRONG_UNSPACED, 1.0), (_MIDDLING, 0.7), (_WEAK, 0.35))
]


def is_sensitive(title: str, body: str) -> bool:
    return sensitivity(title, body) >= MIN_SCORE


def sensitivity(title: str, body: str) -> float:
    """Sums the weights of a page's distinct cues."""
    weights: dict[str, float] = {}
    parts = (body[LEAD_CHARACTERS:READ_CHARACTERS], body[:LEAD_CHARACTERS], title)
    for text, weight in zip(parts, (LATE_WEIGHT, 1.0, TITLE_WEIGHT), strict=True):
        for chunk in set(text.split()):
            for word, strength in _cues_in(chunk[:200]):
                weights[word] = weight * strength
    return sum(weights.values())


@lru_cache(2**15)
def _cues_in(chunk: str) -> list[tuple[str, float]]:
    return [(word, weight) for word in spellings(chunk) for cue, weight in _WEIGHTS if cue.fullmatch(word)]
