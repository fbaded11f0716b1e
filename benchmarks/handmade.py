"""Builds the features that a good engineer gives a tree model, in pandas and scikit-learn."""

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
PERIODS = 21
FOLDS = 8
# The weight of a click rate's prior, in clicks.
PRIOR = 4.0
# The parts of a log.
TRAINING = 0
VALIDATION = 1
TEST = 2


def first_value(value):
    """Returns the first element of a list, or a single value as it is."""
    if isinstance(value, str) or not np.ndim(value):
        return value
    return next(iter(value), None)


def smoothed_rate(clicks, expected):
    return ((clicks + PRIOR) / (expected + PRIOR)).astype(np.float32)


def with_ads(log, ads):
    ads = ads.assign(category=ads["categories"].map(first_value), ad_row=np.arange(len(ads)))
    ids = [name for name in IDS if name in ads]
    numbers = [name for name in ads.select_dtypes("number") if name != "bid"]
    return log.merge(ads[ids + numbers], how="left", on="ad_id")


def with_users(log, users):
    users = users.assign(first=users["categories"].str[0], last=users["categories"].str[-1])
    log = log.merge(users.drop(columns="categories"), how="left", on="user_id")
    interested = (log.pop("first") == log["category"]) | (log.pop("last") == log["category"])
    log["interested"] = interested.astype(float)
    return log


def with_pages(log, pages, ads):
    """Adds the page's category, and the similarity of the ad's text to the query or the page."""
    pages = pages.set_index("page_id")
    log["page_category"] = log["page_id"].map(pages["categories"])
    log["same_category"] = (log["page_category"] == log["category"]).astype(float)
    page_text = log["page_id"].map(pages["title"] + " " + pages["text"])
    text_of_row, texts = pd.factorize(log["query"].fillna(page_text))
    vectorizer = TfidfVectorizer(sublinear_tf=True, stop_words="english", dtype=np.float32)
    ad_words = vectorizer.fit_transform(ads["title"] + " " + ads["description"])
    shared = vectorizer.transform(texts)[text_of_row].multiply(ad_words[log["ad_row"].to_numpy()]).tocsr()
    log["cosine"] = shared.sum(axis=1).A1
    log["shared_words"] = np.diff(shared.indptr)
    log["is_search"] = log["query"].notna().astype(float)
    return log


def joined(log, files):
    """Returns the log with its tables' columns, the similarity of its texts, and its ids as integers."""
    log = log.copy()
    tables = {name: pd.read_parquet(files[name]) for name in ("ads", "users", "pages") if name in files}
    if "ads" in tables:
        log = with_ads(log, tables["ads"])
    if "users" in tables:
        log = with_users(log, tables["users"])
    if "pages" in tables:
        log = with_pages(log, tables["pages"], tables["ads"])
    if "depth" not in log and "request_id" in log:
        log["depth"] = log.groupby("request_id")["ad_id"].transform("size")
    for name in dict.fromkeys([*IDS, *CATEGORIES, "request_id"]):
        if name in log:
            log[name], _ = pd.factorize(log[name])
    return log


def affinities(log, ads, fold, known, expected):
    """Returns, for each list column, the user's clicks over expected on the ad's values, in other folds."""
    ad = log["ad_row"].fillna(len(ads)).astype(int).to_numpy()
    user = log["user_id"].to_numpy()
    amounts_to_count = (log["click"].to_numpy(), np.asarray(expected))
    is_list = [isinstance(value, np.ndarray) for value in ads.bfill().iloc[0]]
    columns = {}
    for name in ads.columns[is_list]:
        lists = [value if isinstance(value, np.ndarray) else [] for value in ads[name]]
        values = MultiLabelBinarizer(sparse_output=True).fit_transform([*lists, []])[ad]
        counts = np.zeros((2, len(log)))
        for held_out in np.unique(fold):
            rows = fold == held_out
            others = np.flatnonzero(known & ~rows)
            for count, amounts in zip(counts, amounts_to_count, strict=True):
                entries = (amounts[others], (user[others], others))
                by_user = sparse.csr_matrix(entries, (user.max() + 1, len(log))) @ values
                count[rows] = by_user[user[rows]].multiply(values[rows]).sum(axis=1).A1
        columns[f"rate_user_{name}"] = smoothed_rate(*counts)
    return columns


def periods_and_parts(log, known):
    """Returns each row's period, or without time its fold, and its part."""
    request = log["request_id"].to_numpy()
    if "time" in log:
        period = np.minimum(request * PERIODS // (request[known].max() + 1), PERIODS)
        validates = period >= PERIODS * 3 // 4
    else:
        period = np.random.default_rng(0).integers(FOLDS, size=len(log))[request]
        validates = period >= FOLDS * 3 // 4
        period[~known] = FOLDS
    part = np.where(validates, VALIDATION, TRAINING)
    part[~known] = TEST
    return period, part


def past_counts(log, names, period, known, expected):
    """Returns each row's clicks and expected clicks with the same ids, in the periods that it may see."""
    key, _ = pd.factorize(log[names[0]].to_numpy() * 2**32 + log[names[-1]].to_numpy())
    counted = known & (log[list(names)] >= 0).all(axis=1).to_numpy()
    amounts = (log["click"].to_numpy() * counted, expected * counted)
    total = np.array([np.bincount(key, amount) for amount in amounts])
    earlier = np.zeros_like(total)
    counts = np.zeros((2, len(log)))
    for rows in pd.Series(period).groupby(period).indices.values():
        in_period = np.array([np.bincount(key[rows], amount[rows], total.shape[1]) for amount in amounts])
        visible = earlier if "time" in log else total - in_period
        counts[:, rows] = visible[:, key[rows]]
        earlier += in_period
    return counts


def features(files):
    """Returns the rows of train and test, their features, and each row's part.

    Click rates are clicks over expected clicks, from earlier periods, or without time from other folds.
    """
    train = pd.read_parquet(files["train"])
    test = pd.read_parquet(files["test"])
    log = joined(pd.concat([train, test], ignore_index=True), files)
    if "request_id" not in log:
        log["request_id"] = np.arange(len(log))
    known = np.arange(len(log)) < len(train)
    period, part = periods_and_parts(log, known)
    position = log["position"] if "position" in log else pd.Series(0, log.index)
    expected = position.map(log["click"][known].groupby(position).mean()).fillna(0).to_numpy()

    left_out = [*IDS, "request_id", "click", "time", "ad_row", "true_ctr", "true_q"]
    X = log[[name for name in log if name not in left_out or name in CATEGORIES]].astype(np.float32)
    for names in [(name,) for name in IDS] + CROSSES:
        if set(names) <= set(log):
            past_clicks, past_expected = past_counts(log, names, period, known, expected)
            X["rate_" + "_".join(names)] = smoothed_rate(past_clicks, past_expected)
            X["seen_" + "_".join(names)] = past_expected.astype(np.float32)
    if "ads" in files and "user_id" in log and "time" not in log:
        ads = pd.read_parquet(files["ads"])
        X = X.assign(**affinities(log, ads, period, known, expected * X["rate_ad_id"]))
    for name in set(CATEGORIES) & set(X):
        X[name] = (log[name] + 1).astype("category")
    return log, X, part
