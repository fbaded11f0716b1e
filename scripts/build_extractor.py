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


def read_dataset(folder, name):
    """Returns the labelled documents of one data set."""
    return list(read_documents(folder / f"{name}.jsonl.gz", ReadOptions()))


def fit_like_shipped(news, abstracts):
    """Fits an extractor to news and abstracts, weighted as they are for the shipped one."""
    documents = news + abstracts
    return fit_extractor(
        pages=[document.page for document in documents],
        keywords=[document.keywords for document in documents],
        weights=np.repeat([NEWS_WEIGHT, 1.0], [len(news), len(abstracts)]),
    )


def main(folder):
    news = read_dataset(folder, "duc2001")
    abstracts = read_dataset(folder, "inspec-train")
    fit_like_shipped(news, abstracts).save(SHIPPED / "extractor.adrank")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
