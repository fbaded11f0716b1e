"""Retrieval on the Home Depot judgments: quality and speed against bm25s and tantivy, and the gate."""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import bm25s
import lightgbm
import numpy as np
import polars as pl
import Stemmer
import tantivy
from msgspec.structs import replace

import adrank
from adrank.core.keys import key_of
from adrank.decision.engine import Conditions
from adrank.decision.parse import NO_KEYS, encode_requests, parse
from adrank.decision.request import Request
from adrank.features.match import request_texts
from adrank.index.lexical import WEIGHT_SCALE
from adrank.index.search import search_text
from adrank.models.live import Segment

RELEVANT_FROM = 2.5
TIMED_QUERIES = 2_000
WARMING_QUERIES = 200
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
    best_rows, best_scores = bm25s_index(ads["title"].to_list()).retrieve(
        tokens(relevant["query"].to_list(), return_ids=False), k=100, show_progress=False
    )
    discounts = 1 / np.log2(np.arange(10) + 2)
    ids = ads["ad_id"].to_numpy()
    results = []
    for wanted, rows, scores in zip(relevant["ad_id"], best_rows, best_scores, strict=True):
        hits = np.isin(ids[rows], wanted.to_numpy()) & (scores > 0)
        results.append((hits.sum() / len(wanted), hits[:10] @ discounts / discounts[: len(wanted)].sum()))
    print("bm25s: recall@100 {:.4f}, NDCG@10 {:.4f}".format(*np.mean(results, axis=0)))
    for sources in ("words", "meaning", "topics", "words topics", "words meaning"):
        result = adrank.train(ads=ads, retrieval=sources.split()).evaluate_judgments(
            judgments, relevant_from=RELEVANT_FROM
        )
        print("{}: {recall_at_100:.4f}, {ndcg_at_10:.4f}, {empty_share:.2%} empty".format(sources, **result))

    # In a small inventory, an ad drawn at random has little competition, so only the gate keeps it out.
    few = ads.sample(100, seed=0)
    rng = np.random.default_rng(0)
    small = adrank.train(ads=few)
    whole = adrank.train(ads=ads)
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


def milliseconds(function, arguments, passes=3):
    """Returns each call's time, the best of some passes."""
    times = np.empty((passes, len(arguments)))
    for times_of_pass in times:
        for number, argument in enumerate(arguments):
            start = time.perf_counter()
            function(argument)
            times_of_pass[number] = time.perf_counter() - start
    return 1e3 * times.min(axis=0)


def described(times):
    return f"mean {times.mean():.3f} ms, p50 {np.median(times):.3f}, p99 {np.quantile(times, 0.99):.3f}"


def grown(ads, count):
    """Adds titles, each the start of one real title and the end of another."""
    rng = np.random.default_rng(0)
    words = ads["title"].str.split(" ")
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
    """Simulates clicks on the judged pairs, so that the default model has every search feature, and trees."""
    rng = np.random.default_rng(0)
    log = pl.concat([judgments.with_columns(request_id=pl.col("query") + str(turn)) for turn in range(4)])
    log = log.with_columns(
        position=pl.int_range(pl.len()).shuffle(0).over("request_id") + 1,
        user_id=pl.col("request_id").hash(0) % 5_000,
    )
    rate = (log["grade"].to_numpy() / 3) ** 4 * 0.4 / np.sqrt(log["position"].to_numpy())
    return log.with_columns(click=rng.random(len(log)) < rate)


def speed(ads, judgments, folder):
    queries = judgments["query"].unique().sort().shuffle(0).to_list()
    warming = queries[-WARMING_QUERIES:]
    queries = queries[:TIMED_QUERIES]
    ads = ads.with_columns(bid=np.random.default_rng(0).uniform(0.1, 2, len(ads)).round(2))
    model = built_model(ads, judgments, folder / "model")
    titles = ads["title"].to_list()
    index = bm25s_index(titles)

    def rank(query):
        return model.rank(query=query, user_id="7")

    def retrieve(words):
        return index.retrieve([words], k=100, show_progress=False)

    # Each query is asked once, so that no cache has seen it.
    words = [query_words for query_words in tokens(queries, return_ids=False) if query_words]
    milliseconds(rank, warming, passes=1)
    ranking = milliseconds(rank, queries, passes=1)
    milliseconds(retrieve, list(filter(None, tokens(warming, return_ids=False))), passes=1)
    glue = milliseconds(retrieve, words, passes=1).mean() + lightgbm_milliseconds()
    print(f"rank, {model.summary['settings']['trees']} trees: {described(ranking)}")
    print(f"bm25s and LightGBM's predict, 100 trees: {glue:.3f} ms; {glue / ranking.mean():.2f}x")

    times = {
        "adrank": lexical_milliseconds(model, queries),
        "bm25s": milliseconds(retrieve, words),
        "tantivy": tantivy_milliseconds(titles, words),
    }
    for name, times_of_engine in times.items():
        print(f"lexical top 100, {name}: {described(times_of_engine)}")
    fastest_peer = min(times["bm25s"].mean(), times["tantivy"].mean())
    print(f"lexical top 100: {fastest_peer / times['adrank'].mean():.1f}x")


def built_model(ads, judgments, path):
    start = time.perf_counter()
    adrank.train(click_log(judgments), ads=ads).save(path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    size = path.stat().st_size / 2**20
    loading = milliseconds(adrank.load, [path])[0]
    print(f"{len(ads):,} ads: built in {seconds:.0f} s, {peak:.1f} GB; {size:.0f} MB, load {loading:.0f} ms")
    return adrank.load(path)


def lexical_milliseconds(model, queries):
    """Times the search by words alone, as a decision calls it."""
    engine = model._engine
    inventory = model.artifact.inventory
    by_words_alone = inventory.by_meaning._replace(members=inventory.by_meaning.members[:0])
    segment = Segment(replace(inventory, by_meaning=by_words_alone), model.artifact.retrieval)
    batch = encode_requests(engine, [parse(engine, Request(query)) for query in queries], Conditions(0))
    texts = request_texts(batch.tables.query)
    no_clicks = (NO_KEYS, np.empty(0, np.float32))

    def search(number):
        packed = (segment.packed_indexes, engine.accounts.packed)
        ad_filter = tuple(batch.filters[number])
        return search_text(*packed, ad_filter, texts, number, NO_KEYS, *no_clicks, 1.0, 100, False)[0]

    offsets, columns, _, shares, _ = texts
    for number in range(200):
        terms = slice(offsets[number], offsets[number + 1])
        assert set(search(number)) == exhaustive(
            inventory.by_words, columns[terms], shares[terms], len(inventory)
        )
    return milliseconds(search, range(len(queries)))


def tantivy_milliseconds(titles, words):
    builder = tantivy.SchemaBuilder()
    engine = tantivy.Index(
        builder.add_text_field("title", tokenizer_name="whitespace", index_option="freq").build()
    )
    writer = engine.writer(500_000_000, 1)
    for title_words in tokens(titles, return_ids=False):
        writer.add_document(tantivy.Document(title=" ".join(title_words)))
    writer.commit()
    writer.wait_merging_threads()
    engine.reload()
    searcher = engine.searcher()
    parsed = [engine.parse_query(" ".join(query_words), ["title"]) for query_words in words]
    return milliseconds(lambda query: searcher.search(query, 100, count=False), parsed)


def lightgbm_milliseconds():
    """Times `predict` on 100 rows, with the number of threads that is faster."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 30)).astype(np.float32)
    labelled = lightgbm.Dataset(X, X[:, :9].sum(axis=1) > rng.normal(size=len(X)))
    booster = lightgbm.train({"objective": "binary", "verbosity": -1}, labelled)
    predictors = [partial(booster.predict, num_threads=threads) for threads in (1, 2)]
    means = [milliseconds(predict, np.split(X, 200) * 5, passes=1).mean() for predict in predictors]
    print("LightGBM's predict on one thread {:.3f} ms, on two {:.3f}".format(*means))
    return min(means)


def exhaustive(index, words, shares, ad_count):
    scores = np.zeros(ad_count, np.int64)
    for word, share in zip(words, shares.tolist(), strict=True):
        if word < len(index.bounds):
            span = slice(*index.offsets[word : word + 2])
            scores[index.ads[span]] += (int(share * WEIGHT_SCALE) + 1) * index.impacts[span].astype(np.int64)
    matching = np.flatnonzero(scores)
    return set(matching[np.argsort(-scores[matching], kind="stable")[:100]])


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
