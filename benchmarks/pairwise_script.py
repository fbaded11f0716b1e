"""Runs the first paper's method in pandas, scikit-learn and LIBLINEAR, from files to a saved model.

Usage: pairwise_script.py FOLDER MODEL. It has adrank's features and its search for C, and builds sparse
features only for clicked requests and for a sample that sets the level.
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from liblinear import liblinearutil
from scipy import optimize, sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder

POSITION_KNOTS = (1, 2, 3, 4, 6, 9)
C_VALUES = (0.00025, 0.001, 0.004)
CORES = len(os.sched_getaffinity(0))


def one_hot(table, labels, numbers=()):
    bins = {name: pd.qcut(table[name], 8, labels=False, duplicates="drop") for name in numbers}
    return OneHotEncoder(dtype=np.float32).fit_transform(table[labels].assign(**bins))


def crossed(left, right):
    """Returns the Kronecker product of each row of one matrix with the same row of the other."""
    owner = np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))
    repeated = right[owner]
    counts = np.diff(repeated.indptr)
    columns = np.repeat(left.indices, counts) * right.shape[1] + repeated.indices
    return sparse.csr_matrix(
        (repeated.data / 2, columns, repeated.indptr[left.indptr]),
        (left.shape[0], left.shape[1] * right.shape[1]),
    )


def click_statistics(log, keys):
    """Returns two columns for each key, from earlier days: its click rate, and the evidence for that."""
    day = (log["time"] - log["time"].min()).dt.days.to_numpy()
    expected = log.groupby("position")["click"].transform("mean")

    def before_today(key, values):
        shape = (key.max() + 1, day.max() + 1)
        cell = key * (day.max() + 1) + day
        daily = np.bincount(cell, values, np.prod(shape)).astype(np.float32).reshape(shape)
        return (daily.cumsum(axis=1) - daily).ravel()[cell]

    columns = []
    for key in keys:
        past_clicks = before_today(key, log["click"].to_numpy())
        past_expected = before_today(key, expected)
        columns.append(np.log((past_clicks + 4) / (past_expected + 4)))
        columns.append(np.log1p(past_expected) / 4)
    return columns


class Features:
    """Encodes the tables once, and builds the features of any rows of the log."""

    def __init__(self, log, ads, users, pages):
        self.query, queries = pd.factorize(log["query"])
        self.ad = pd.Index(ads["ad_id"]).get_indexer(log["ad_id"])
        self.user = pd.Index(users["user_id"]).get_indexer(log["user_id"])
        self.page = pd.Index(pages["page_id"]).get_indexer(log["page_id"])
        self.position = log["position"].to_numpy()

        advertiser, _ = pd.factorize(ads["advertiser_id"])
        query_and_ad, _ = pd.factorize((self.query + 1) * len(ads) + self.ad)
        self.statistics = click_statistics(log, [advertiser[self.ad], self.ad, query_and_ad])

        self.vectorizer = TfidfVectorizer(sublinear_tf=True, stop_words="english", dtype=np.float32)
        ad_texts = ads["title"] + " " + ads["keywords"] + " " + ads["description"]
        page_texts = (pages["title"] + " ") * 3 + pages["text"]
        self.ad_words = self.vectorizer.fit_transform(ad_texts)
        # A missing query or page has the row -1, which is the empty text.
        self.query_words = self.vectorizer.transform([*queries, ""])
        self.page_words = self.vectorizer.transform([*page_texts, ""])

        self.ad_tags = one_hot(ads, ["categories"], ["price", "rating"])
        ad_ids = one_hot(ads, ["ad_id", "advertiser_id", "campaign_id", "ad_group_id"])
        self.ad_columns = sparse.hstack([self.ad_words, self.ad_tags, ad_ids], "csr")
        interests = MultiLabelBinarizer(classes=sorted(set(ads["categories"])), sparse_output=True)
        self.user_categories = interests.fit_transform(users["categories"])
        self.user_tags = sparse.hstack([self.user_categories, one_hot(users, ["gender"], ["age"])], "csr")
        self.ad_category = np.searchsorted(interests.classes_, ads["categories"])
        self.page_category = np.searchsorted(interests.classes_, pages["categories"])

    def matrix(self, rows):
        ad = self.ad[rows]
        user = self.user[rows]
        page = self.page[rows]
        shared_words = [
            self.query_words[self.query[rows]].multiply(self.ad_words[ad]).tocsr(),
            self.page_words[page].multiply(self.ad_words[ad]).tocsr(),
        ]
        dense = [column[rows] for column in self.statistics]
        dense += [words.sum(axis=1).A1 for words in shared_words]
        dense += [np.diff(words.indptr) / 4 for words in shared_words]
        dense.append(self.user_categories[user, self.ad_category[ad]].A1)
        dense.append((page >= 0) & (self.page_category[page] == self.ad_category[ad]))
        dense += [np.maximum(np.log(self.position[rows] / knot), 0) for knot in POSITION_KNOTS]
        blocks = [
            sparse.csr_matrix(np.column_stack(dense)),
            *shared_words,
            crossed(self.user_tags[user], self.ad_tags[ad]),
            self.ad_columns[ad],
        ]
        return sparse.hstack(blocks, "csr", np.float32)


def pair_differences(X, request, click):
    """Returns clicked minus skipped rows, their signs and their requests. Every other pair is negated."""
    rows = pd.DataFrame({"request": request, "row": np.arange(len(request))})
    pairs = rows[click == 1].merge(rows[click == 0], on="request", suffixes=("_clicked", "_skipped"))
    signs = np.resize([1.0, -1.0], len(pairs))
    values = np.column_stack([signs, -signs]).ravel()
    columns = pairs[["row_clicked", "row_skipped"]].to_numpy().ravel()
    offsets = np.arange(0, 2 * len(pairs) + 1, 2)
    subtraction = sparse.csr_matrix((values, columns, offsets), (len(pairs), len(rows)))
    return subtraction @ X, signs, pairs["request"]


def fit(problem, C, width):
    model = liblinearutil.train(problem, f"-s 1 -c {C} -e 1 -m {CORES} -q")
    weights = np.ctypeslib.as_array(model.w, (model.nr_feature,)) * model.get_labels()[0]
    return np.pad(weights, (0, width - len(weights)))


def choose_C_and_slope(differences, signs, cut):
    """Trains on the pairs before `cut`, and returns the C and the sigmoid's slope that suit the rest."""

    def logistic_loss(slope, margins):
        return np.logaddexp(0, -slope * margins).mean()

    training = liblinearutil.problem(signs[:cut], differences[:cut])
    trials = []
    for C in C_VALUES:
        margins = signs[cut:] * (differences[cut:] @ fit(training, C, differences.shape[1]))
        best = optimize.minimize_scalar(logistic_loss, args=(margins,), bounds=(0, 10))
        trials.append((best.fun, C, best.x))
    _, C, slope = min(trials)
    return C, slope


def main(folder, output):
    log = pd.read_parquet(folder / "log.parquet")
    tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in ("ads", "users", "pages")}
    features = Features(log, **tables)
    request, _ = pd.factorize(log["request_id"])
    click = log["click"].to_numpy()

    rows = np.flatnonzero(np.bincount(request, click)[request] > 0)
    X = features.matrix(rows)
    differences, signs, pair_requests = pair_differences(X, request[rows], click[rows])
    cut = np.searchsorted(pair_requests, request.max() * 3 // 4)
    C, slope = choose_C_and_slope(differences, signs, cut)
    weights = fit(liblinearutil.problem(signs, differences), C, X.shape[1])

    scores = slope * (features.matrix(np.arange(0, len(log), 10)) @ weights)
    offset = optimize.brentq(lambda offset: special.expit(scores - offset).mean() - click.mean(), -30, 30)
    encoded = (features.ad_columns, features.user_tags, features.page_words)
    output.write_bytes(pickle.dumps((features.vectorizer, weights, slope, offset, *encoded)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
