"""Builds the relevance model that ships in the package. Its notice says what it learns from.

pip install onnxruntime
python scripts/build_relevance.py DATA    # the folder of public data sets
"""

import sys
from pathlib import Path

from relevance_pages import page_rows
from relevance_queries import query_rows

from adrank.io import container
from adrank.relevance.model import SHIPPED, Judge, RelevanceModel
from adrank.training.relevance import fit_forest

# Below this, the best ad for a held-out query was graded relevant about one time in seven.
MIN_QUERY_RELEVANCE = 0.15
# A page has no stated need, so most ads are unrelated and the bar is higher.
MIN_PAGE_RELEVANCE = 0.6
MIN_SHARE_OF_BEST = 0.6


def judge(name, rows, min_relevance):
    forest, loss = fit_forest(rows, base=None)
    print(f"{name}: {len(rows.label):,} rows, {len(forest.leaves)} trees, held-out log loss {loss:.4f}")
    return Judge(forest, min_relevance, MIN_SHARE_OF_BEST)


def main(data):
    for_queries = judge("queries", query_rows(data), MIN_QUERY_RELEVANCE)
    for_pages = judge("pages", page_rows(data), MIN_PAGE_RELEVANCE)
    container.write(RelevanceModel(query=for_queries, page=for_pages), SHIPPED, container.RELEVANCE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
