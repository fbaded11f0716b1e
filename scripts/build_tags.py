"""Builds the table of parts of speech that ships in the package, from the lexicon of TextBlob's tagger.

pip install textblob
python scripts/build_tags.py
"""

import numpy as np
from textblob.en import lexicon

from adrank.keywords import tags

# Each of our tags stands for these Penn Treebank tags.
PENN_TAGS = {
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


def tags_by_word():
    """Returns our tag for each word of the lexicon."""
    coarse_tags = {penn: tag for tag, names in PENN_TAGS.items() for penn in names.split()}
    table = {}
    for word, alternatives in lexicon.items():
        penn = alternatives.partition("|")[0]
        table[word] = coarse_tags.get(penn, tags.OTHER)
    return table | dict.fromkeys(AUXILIARIES.split(), tags.VERB)


def main():
    table = tags_by_word()
    # The lexicon lists common words in no order, so where two hashes collide the shorter word stays.
    longest_first = sorted(table, key=len, reverse=True)
    tags_by_hash = {tags.word_hash(word): table[word] for word in longest_first}
    entries = sorted((word_hash << tags.TAG_BITS) | tag for word_hash, tag in tags_by_hash.items())
    tags.SHIPPED.mkdir(exist_ok=True)
    np.save(tags.SHIPPED / "tags.npy", np.array(entries, "<u4"))


if __name__ == "__main__":
    main()
