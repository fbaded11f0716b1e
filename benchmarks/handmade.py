"""The features that a good engineer gives a tree model, in pandas and scikit-learn."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer

IDS = ["ad_id", "advertiser_id", "campaign_id", "ad_group_id", "keyword_id", "category", "director"]
IDS += ["query", "page_id", "user_id", "site"]
CROSSES = [("query", "ad_id"), ("query", "category"), ("user_id", "category"), ("user_id", "advertiser_id")]
CROSSES += [("site", "ad_id"), ("page_id", "ad_id")]
CATEGORIES = ["site", "category", "gender", "page_category"]
PERIODS, FOLDS, PRIOR = 21, 8, 4.0


def first(values):
    return values.map(
        lambda value: value if isinstance(value, str) or not np.ndim(value) else next(iter(value), None)
    )


def joined(log, files):
    """The log with its tables' columns, the similarity of its texts, and its ids as integers."""
    log, tables = (
        log.copy(),
        {name: pd.read_parquet(files[name]) for name in ("ads", "users", "pages") if name in files},
    )
    if "ads" in tables:
        ads = tables["ads"].assign(
            category=first(tables["ads"]["categories"]), ad_row=lambda ads: np.arange(len(ads))
        )
        numbers = [name for name in ads.select_dtypes("number") if name != "bid"]
        log = log.merge(ads[[name for name in IDS if name in ads] + numbers], how="left", on="ad_id")
    if "users" in tables:
        users = tables["users"].assign(
            first=lambda users: users["categories"].str[0], last=lambda users: users["categories"].str[-1]
        )
        log = log.merge(users.drop(columns="categories"), how="left", on="user_id")
        log["interested"] = (
            (log.pop("first") == log["category"]) | (log.pop("last") == log["category"])
        ).astype(float)
    if "pages" in tables:
        pages = tables["pages"].set_index("page_id")
        log["page_category"] = log["page_id"].map(pages["categories"])
        log["same_category"] = (log["page_category"] == log["category"]).astype(float)
        asked, texts = pd.factorize(
            log["query"].fillna(log["page_id"].map(pages["title"] + " " + pages["text"]))
        )
        words = TfidfVectorizer(sublinear_tf=True, stop_words="english", dtype=np.float32)
        offered = words.fit_transform(ads["title"] + " " + ads["description"])
        shared = words.transform(texts)[asked].multiply(offered[log["ad_row"].to_numpy()]).tocsr()
        log["cosine"], log["shared_words"] = shared.sum(axis=1).A1, np.diff(shared.indptr)
        log["is_search"] = log["query"].notna().astype(float)
    if "depth" not in log and "request_id" in log:
        log["depth"] = log.groupby("request_id")["ad_id"].transform("size")
    for name in dict.fromkeys([*IDS, *CATEGORIES, "request_id"]):
        if name in log:
            log[name] = pd.factorize(log[name])[0]
    return log


def affinities(log, ads, fold, known, expected):
    """For each list column, the user's clicks over expected clicks on the ad's values, in other folds."""
    ad, user, found = log["ad_row"].fillna(len(ads)).astype(int).to_numpy(), log["user_id"].to_numpy(), {}
    for name in ads.columns[[isinstance(value, np.ndarray) for value in ads.bfill().iloc[0]]]:
        lists = [value if isinstance(value, np.ndarray) else [] for value in ads[name]]
        values, counts = (
            MultiLabelBinarizer(sparse_output=True).fit_transform([*lists, []])[ad],
            np.zeros((2, len(log))),
        )
        for own in np.unique(fold):
            rows, others = fold == own, np.flatnonzero(known & (fold != own))
            for count, amounts in zip(counts, (log["click"].to_numpy(), np.asarray(expected)), strict=True):
                by_user = (
                    sparse.csr_matrix((amounts[others], (user[others], others)), (user.max() + 1, len(log)))
                    @ values
                )
                count[rows] = by_user[user[rows]].multiply(values[rows]).sum(axis=1).A1
        found[f"rate_user_{name}"] = ((counts[0] + PRIOR) / (counts[1] + PRIOR)).astype(np.float32)
    return found


def features(files):
    """The rows of train and test, their features, and each row's part: 0 trains, 1 validates, 2 tests.

    Click rates are clicks over expected clicks, from earlier periods, or without time from other folds.
    """
    train, test = (pd.read_parquet(files[name]) for name in ("train", "test"))
    log = joined(pd.concat([train, test], ignore_index=True), files)
    if "request_id" not in log:
        log["request_id"] = np.arange(len(log))
    known, timed = np.arange(len(log)) < len(train), "time" in log
    if timed:
        period = np.minimum(
            log["request_id"].to_numpy() * PERIODS // (log["request_id"][known].max() + 1), PERIODS
        )
        part = np.where(known, period >= PERIODS * 3 // 4, 2)
    else:
        period = np.random.default_rng(0).integers(FOLDS, size=len(log))[log["request_id"]]
        part, period = np.where(known, period >= FOLDS * 3 // 4, 2), np.where(known, period, FOLDS)
    place = log["position"] if "position" in log else pd.Series(0, log.index)
    expected = place.map(log["click"][known].groupby(place).mean()).fillna(0).to_numpy()
    left_out = [*IDS, "request_id", "click", "time", "ad_row", "true_ctr", "true_q"]
    X = log[[name for name in log if name not in left_out or name in CATEGORIES]].astype(np.float32)
    for names in [(name,) for name in IDS] + CROSSES:
        if set(names) <= set(log):
            key = pd.factorize(log[names[0]].to_numpy() * 2**32 + log[names[-1]].to_numpy())[0]
            sums = np.zeros((2, key.max() + 1))
            counts, counted = np.zeros((2, len(log))), known & (log[list(names)] >= 0).all(axis=1).to_numpy()
            values = (log["click"].to_numpy() * counted, expected * counted)
            total = np.array([np.bincount(key, value) for value in values])
            for rows in pd.Series(period).groupby(period).indices.values():
                own = np.array([np.bincount(key[rows], value[rows], sums.shape[1]) for value in values])
                counts[:, rows] = (sums if timed else total - own)[:, key[rows]]
                sums += own
            X["rate_" + "_".join(names)] = ((counts[0] + PRIOR) / (counts[1] + PRIOR)).astype(np.float32)
            X["seen_" + "_".join(names)] = counts[1].astype(np.float32)
    if "ads" in files and "user_id" in log and not timed:
        X = X.assign(
            **affinities(log, pd.read_parquet(files["ads"]), period, known, expected * X["rate_ad_id"])
        )
    for name in set(CATEGORIES) & set(X):
        X[name] = (log[name] + 1).astype("category")
    return log, X, part
