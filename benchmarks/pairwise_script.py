"""The first paper's method in pandas, scikit-learn and LIBLINEAR, from files to a saved model.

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


def one_hot(table, labels, numbers=()):
    columns = table[labels].assign(
        **{name: pd.qcut(table[name], 8, False, duplicates="drop") for name in numbers}
    )
    return OneHotEncoder(dtype=np.float32).fit_transform(columns)


def crossed(left, right):
    """The Kronecker product of each row of one matrix with the same row of the other."""
    owner = np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))
    repeated = right[owner]
    counts = np.diff(repeated.indptr)
    columns = np.repeat(left.indices, counts) * right.shape[1] + repeated.indices
    return sparse.csr_matrix(
        (repeated.data / 2, columns, repeated.indptr[left.indptr]),
        (left.shape[0], left.shape[1] * right.shape[1]),
    )


def main(folder, output):
    log, ads, users, pages = (
        pd.read_parquet(folder / f"{name}.parquet") for name in ("log", "ads", "users", "pages")
    )
    request, (query, queries) = pd.factorize(log["request_id"])[0], pd.factorize(log["query"])
    ad, user, page = (
        pd.Index(table[key]).get_indexer(log[key])
        for table, key in ((ads, "ad_id"), (users, "user_id"), (pages, "page_id"))
    )
    click, position = log["click"].to_numpy(), log["position"].to_numpy()
    day, expected = (
        (log["time"] - log["time"].min()).dt.days.to_numpy(),
        log.groupby("position")["click"].transform("mean"),
    )

    statistics = []
    for key in (pd.factorize(ads["advertiser_id"])[0][ad], ad, pd.factorize((query + 1) * len(ads) + ad)[0]):
        cell, shape = key * (day.max() + 1) + day, (key.max() + 1, day.max() + 1)
        daily = [
            np.bincount(cell, values, np.prod(shape)).astype(np.float32).reshape(shape)
            for values in (click, expected)
        ]
        got, due = ((counts.cumsum(axis=1) - counts).ravel()[cell] for counts in daily)
        statistics += [np.log((got + 4) / (due + 4)), np.log1p(due) / 4]

    words = TfidfVectorizer(sublinear_tf=True, stop_words="english", dtype=np.float32)
    ad_words = words.fit_transform(ads["title"] + " " + ads["keywords"] + " " + ads["description"])
    query_words = words.transform([*queries, ""])
    page_words = words.transform([*((pages["title"] + " ") * 3 + pages["text"]), ""])
    ad_tags = one_hot(ads, ["categories"], ["price", "rating"])
    ad_columns = sparse.hstack(
        [ad_words, ad_tags, one_hot(ads, ["ad_id", "advertiser_id", "campaign_id", "ad_group_id"])], "csr"
    )
    interests = MultiLabelBinarizer(classes=sorted(set(ads["categories"])), sparse_output=True)
    user_categories = interests.fit_transform(users["categories"])
    user_tags = sparse.hstack([user_categories, one_hot(users, ["gender"], ["age"])], "csr")
    ad_category, page_category = (
        np.searchsorted(interests.classes_, table["categories"]) for table in (ads, pages)
    )

    def features(rows):
        shared = [
            asked[rows_of[rows]].multiply(ad_words[ad[rows]]).tocsr()
            for asked, rows_of in ((query_words, query), (page_words, page))
        ]
        dense = [values[rows] for values in statistics] + [one.sum(axis=1).A1 for one in shared]
        dense += [np.diff(one.indptr) / 4 for one in shared] + [
            user_categories[user[rows], ad_category[ad[rows]]].A1
        ]
        dense += [(page[rows] >= 0) & (page_category[page[rows]] == ad_category[ad[rows]])]
        dense += [np.maximum(np.log(position[rows] / knot), 0) for knot in (1, 2, 3, 4, 6, 9)]
        blocks = [
            sparse.csr_matrix(np.column_stack(dense)),
            *shared,
            crossed(user_tags[user[rows]], ad_tags[ad[rows]]),
        ]
        return sparse.hstack([*blocks, ad_columns[ad[rows]]], "csr", np.float32)

    rows = np.flatnonzero(np.bincount(request, click)[request] > 0)
    X, own = features(rows), pd.DataFrame({"request": request[rows], "row": np.arange(len(rows))})
    pairs = own[click[rows] == 1].merge(own[click[rows] == 0], on="request")
    signs = np.resize([1.0, -1.0], len(pairs))
    entries = (np.column_stack([signs, -signs]).ravel(), pairs[["row_x", "row_y"]].to_numpy().ravel())
    differences = (
        sparse.csr_matrix((*entries, np.arange(0, 2 * len(pairs) + 1, 2)), (len(pairs), len(rows))) @ X
    )
    cut = np.searchsorted(pairs["request"], request.max() * 3 // 4)

    def fit(problem, C):
        model = liblinearutil.train(problem, f"-s 1 -c {C} -e 1 -m {len(os.sched_getaffinity(0))} -q")
        weights = np.ctypeslib.as_array(model.w, (model.nr_feature,)) * model.get_labels()[0]
        return np.pad(weights, (0, X.shape[1] - len(weights)))

    training, tried = liblinearutil.problem(signs[:cut], differences[:cut]), []
    for C in (0.00025, 0.001, 0.004):
        margins = signs[cut:] * (differences[cut:] @ fit(training, C))
        best = optimize.minimize_scalar(
            lambda a, margins=margins: np.logaddexp(0, -a * margins).mean(), bounds=(0, 10)
        )
        tried.append((best.fun, C, best.x))
    del training
    _, C, a = min(tried)
    weights = fit(liblinearutil.problem(signs, differences), C)
    scores = a * (features(np.arange(0, len(log), 10)) @ weights)
    b = optimize.brentq(lambda b: special.expit(scores - b).mean() - click.mean(), -30, 30)
    output.write_bytes(pickle.dumps((words, weights, a, b, ad_columns, user_tags, page_words)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
