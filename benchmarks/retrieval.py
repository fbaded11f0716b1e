"""Retrieval on the Home Depot judgments: quality and speed against bm25s and tantivy, and the gate."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import bm25s
import lightgbm
import numpy as np
import polars as pl
import Stemmer
import tantivy

import adrank
from adrank.core.keys import key_of
from adrank.decision.request import parse_request
from adrank.index.lexical import WEIGHT_SCALE, search_words

RELEVANT_FROM, TIMED_QUERIES = 2.5, 2_000
STEMMER = Stemmer.Stemmer("english")


def tokens(texts, **options):
    return bm25s.tokenize(texts, stemmer=STEMMER, show_progress=False, **options)


def bm25s_index(titles):
    index = bm25s.BM25(backend="numba")
    index.index(tokens(titles), show_progress=False)
    return index


def quality(ads, judgments):
    """Settings were chosen on the queries with an even key. These are the others."""
    judgments = judgments.filter(pl.Series([key_of(query) % 2 == 1 for query in judgments["query"]]))
    relevant = judgments.filter(pl.col("grade") >= RELEVANT_FROM).group_by("query").agg("ad_id").sort("query")
    found, scores = bm25s_index(ads["title"].to_list()).retrieve(
        tokens(relevant["query"].to_list(), return_ids=False), k=100, show_progress=False
    )
    discounts, results, ids = 1 / np.log2(np.arange(10) + 2), [], ads["ad_id"].to_numpy()
    for wanted, rows, own in zip(relevant["ad_id"], found, scores, strict=True):
        hits = np.isin(ids[rows], wanted.to_numpy()) & (own > 0)
        results.append((hits.sum() / len(wanted), hits[:10] @ discounts / discounts[: len(wanted)].sum()))
    print("bm25s: recall@100 {:.4f}, NDCG@10 {:.4f}".format(*np.mean(results, axis=0)))
    for sources in ("words", "meaning", "topics", "words topics", "words meaning"):
        result = adrank.train(ads=ads, retrieval=sources.split()).evaluate_judgments(
            judgments, relevant_from=RELEVANT_FROM
        )
        print("{}: {recall_at_100:.4f}, {ndcg_at_10:.4f}, {empty_share:.2%} empty".format(sources, **result))

    # In a small inventory, an ad drawn at random has little competition, so only the gate keeps it out.
    few, rng = ads.sample(100, seed=0), np.random.default_rng(0)
    small, whole = adrank.train(ads=few), adrank.train(ads=ads)
    queries = relevant.filter(pl.col("ad_id").list.set_intersection(few["ad_id"].to_list()).list.len() == 0)[
        "query"
    ]
    let_in = np.mean([len(small.rank(query, slots=100).ads) for query in queries]) / 100
    print(f"unrelated ads let in: {let_in:.2%}")
    letters = list("abcdefghijklmnopqrstuvwxyz")
    nonsense = [
        " ".join("".join(rng.choice(letters, rng.integers(5, 10))) for _ in range(rng.integers(1, 4)))
        for _ in range(1000)
    ]
    print(
        f"random letters that get an ad: {np.mean([bool(whole.rank(query).ads) for query in nonsense]):.1%}"
    )


def milliseconds(function, arguments):
    """Each call's time, the best of three passes."""
    times = np.empty((3, len(arguments)))
    for own in times:
        for at, argument in enumerate(arguments):
            start = time.perf_counter()
            function(argument)
            own[at] = time.perf_counter() - start
    return 1e3 * times.min(axis=0)


def described(times):
    return f"mean {times.mean():.3f} ms, p50 {np.median(times):.3f}, p99 {np.quantile(times, 0.99):.3f}"


def grown(ads, count):
    """Further titles, each the start of one real title and the end of another."""
    rng, words = np.random.default_rng(0), ads["title"].str.split(" ")
    starts, ends = (words[rng.integers(len(ads), size=count - len(ads))] for _ in range(2))
    titles = starts.list.head(4).list.join(" ") + " " + ends.list.slice(4).list.join(" ")
    return pl.concat(
        [
            ads,
            pl.DataFrame(
                {"ad_id": "x" + pl.int_range(len(titles), eager=True).cast(pl.String), "title": titles}
            ),
        ]
    )


def click_log(judgments):
    """Simulated clicks on the judged pairs, so that the default model has every search feature, and trees."""
    rng = np.random.default_rng(0)
    log = pl.concat([judgments.with_columns(request_id=pl.col("query") + str(turn)) for turn in range(4)])
    log = log.with_columns(
        position=pl.int_range(pl.len()).shuffle(0).over("request_id") + 1,
        user_id=pl.col("request_id").hash(0) % 5_000,
    )
    rate = (log["grade"].to_numpy() / 3) ** 4 * 0.4 / np.sqrt(log["position"].to_numpy())
    return log.with_columns(click=rng.random(len(log)) < rate)


def speed(ads, judgments, folder):
    queries = judgments["query"].unique().sort().sample(TIMED_QUERIES, seed=0).to_list()
    ads = ads.with_columns(bid=np.random.default_rng(0).uniform(0.1, 2, len(ads)).round(2))
    start = time.perf_counter()
    adrank.train(click_log(judgments), ads=ads).save(folder / "model")
    built, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    loading, model = milliseconds(adrank.load, [folder / "model"])[0], adrank.load(folder / "model")
    size = (folder / "model").stat().st_size / 2**20
    print(f"\n{len(ads):,} ads: built in {built:.1f} s, {peak:.1f} GB; {size:.0f} MB, load {loading:.0f} ms")

    inventory, asked = model.artifact.inventory, []
    for query in queries:
        encoded = model._decider.encode([model._decider.check(parse_request({"query": query}))])
        terms = encoded.encoded_tables.query.texts.terms
        asked.append(
            (inventory.by_words, terms.tfidf.columns, terms.impacts, inventory.rules, encoded.asks[0], 100)
        )
    for own in asked[:200]:
        assert np.array_equal(search_words(*own), exhaustive(*own[:3], len(ads)))
    ours = milliseconds(lambda own: search_words(*own), asked)

    index = bm25s_index(ads["title"].to_list())
    words = [own for own in tokens(queries, return_ids=False) if own]
    with_bm25s = milliseconds(lambda own: index.retrieve([own], k=100, show_progress=False), words)
    schema = (
        tantivy.SchemaBuilder()
        .add_text_field("title", tokenizer_name="whitespace", index_option="freq")
        .build()
    )
    engine = tantivy.Index(schema)
    writer = engine.writer(500_000_000, 1)
    for own in tokens(ads["title"].to_list(), return_ids=False):
        writer.add_document(tantivy.Document(title=" ".join(own)))
    writer.commit()
    writer.wait_merging_threads()
    engine.reload()
    searcher, parsed = engine.searcher(), [engine.parse_query(" ".join(own), ["title"]) for own in words]
    with_tantivy = milliseconds(lambda query: searcher.search(query, 100, count=False), parsed)
    for name, times in (("adrank", ours), ("bm25s", with_bm25s), ("tantivy", with_tantivy)):
        print(f"lexical top 100, {name}: {described(times)}")
    print(f"lexical top 100: {min(with_bm25s.mean(), with_tantivy.mean()) / ours.mean():.1f}x")

    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30)).astype(np.float32)
    booster = lightgbm.train(
        {"objective": "binary", "verbosity": -1},
        lightgbm.Dataset(X, X[:, :9].sum(axis=1) > rng.normal(size=len(X))),
    )
    blocks = np.split(X, 200)
    predicting = min(
        milliseconds(lambda rows, n=n: booster.predict(rows, num_threads=n), blocks).mean() for n in (1, 2)
    )
    whole = milliseconds(lambda query: model.rank(query=query, user_id="7"), queries)
    print(f"rank, {model.summary['settings']['trees']} trees: {described(whole)}")
    print(f"bm25s and LightGBM's predict, 100 trees: {with_bm25s.mean() + predicting:.3f} ms")


def exhaustive(index, words, shares, ads):
    scores = np.zeros(ads, np.int64)
    for word, share in zip(words, shares, strict=True):
        if word < len(index.bounds):
            span = slice(*index.offsets[word : word + 2])
            scores[index.ads[span]] += (int(float(share) * WEIGHT_SCALE) + 1) * index.impacts[span].astype(
                np.int64
            )
    found = np.flatnonzero(scores)
    return found[np.argsort(-scores[found], kind="stable")[:100]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=["quality", "speed", "million"])
    args = parser.parse_args()
    ads, judgments = (
        pl.read_parquet(args.data / "homedepot" / f"{name}.parquet") for name in ("ads", "judgments")
    )
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in args.parts:
            speed(ads, judgments, Path(folder))
        if "million" in args.parts:
            speed(grown(ads, 1_000_000), judgments, Path(folder))
    if "quality" in args.parts:
        quality(ads, judgments)


if __name__ == "__main__":
    main()
