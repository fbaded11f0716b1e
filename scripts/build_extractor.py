"""Builds the keyword extractor that ships in the package, from DUC-2001 and Inspec's training set.

python scripts/build_extractor.py DATA/keywords
"""

import sys
from pathlib import Path

import numpy as np

from adrank.io.schema import ReadOptions
from adrank.keywords.documents import read_documents
from adrank.keywords.fitting import fit_extractor
from adrank.keywords.tags import SHIPPED

# Pages are more like news than like abstracts, and there is less news to learn from.
NEWS_WEIGHT = 2.0


def read(folder, name):
    return list(read_documents(Path(folder) / f"{name}.jsonl.gz", ReadOptions()))


def recipe(news, abstracts):
    entries, weights = news + abstracts, np.repeat([NEWS_WEIGHT, 1.0], [len(news), len(abstracts)])
    return fit_extractor([entry.page for entry in entries], [entry.keywords for entry in entries], weights)


if __name__ == "__main__":
    recipe(read(sys.argv[1], "duc2001"), read(sys.argv[1], "inspec-train")).save(SHIPPED / "extractor.adrank")
