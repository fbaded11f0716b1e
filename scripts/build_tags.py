"""Builds the table of parts of speech that ships in the package, from the lexicon of TextBlob's tagger.

pip install textblob
python scripts/build_tags.py
"""

import numpy as np
from textblob.en import lexicon

from adrank.keywords import tags

COARSE = {
    tags.NOUN: "NN NNS FW",
    tags.PROPER: "NNP NNPS",
    tags.ADJECTIVE: "JJ JJR JJS",
    tags.GERUND: "VBG",
    tags.PARTICIPLE: "VBN VBD",
    tags.VERB: "VB VBP VBZ MD",
    tags.NUMBER: "CD",
    tags.PREPOSITION: "IN TO",
    tags.DETERMINER: "DT PDT PRP$",
    tags.CONJUNCTION: "CC",
}
# Forms of "be" and "have" are never part of a noun phrase, whatever their ending.
AUXILIARIES = "was were been being had having did said"


def main():
    coarse = {penn: tag for tag, names in COARSE.items() for penn in names.split()}
    table = {word: coarse.get(penn.split("|")[0], tags.OTHER) for word, penn in lexicon.items()}
    table |= dict.fromkeys(AUXILIARIES.split(), tags.VERB)
    # The lexicon lists common words in no order, so where two hashes collide the shorter word stays.
    entries = {tags.entry_of(word): table[word] for word in sorted(table, key=len, reverse=True)}
    tags.SHIPPED.mkdir(exist_ok=True)
    np.save(
        tags.SHIPPED / "tags.npy", np.array(sorted(entry << 4 | tag for entry, tag in entries.items()), "<u4")
    )


if __name__ == "__main__":
    main()
