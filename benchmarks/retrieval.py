"""The speed of retrieval and of a whole decision on Home Depot's titles, against bm25s and tantivy."""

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
from adrank.decision.engine import Conditions
from adrank.decision.parse import NO_KEYS, encode_requests, parse
from adrank.decision.request import Request
from adrank.index.lexical import WEIGHT_SCALE
from adrank.index.search import search_text
from adrank.index.terms import request_terms
from adrank.models.live import Segment

TIMED_QUERIES = 2_000
WARMING_QUERIES = 200
STEMMER = Stemmer.Stemmer("english")


def tokens(texts, **options):
    return bm25s.tokenize(texts, stemmer=STEMMER, show_progress=False, **options)


def bm25s_index(titles):
    index = bm25s.BM25(backend="numba")
    index.index(tokens(titles), show_progress=False)
    return index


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
    texts = batch.tables.query.texts.analyzed.arrays
    no_clicks = (NO_KEYS, np.empty(0, np.float32))

    def search(number):
        packed = (segment.packed_indexes, engine.accounts.packed)
        ad_filter = tuple(batch.filters[number])
        return search_text(*packed, ad_filter, texts, number, NO_KEYS, *no_clicks, 1.0, 100, False)[0]

    for number in range(200):
        terms, shares = request_terms(inventory.by_words.terms, texts, number)
        assert set(search(number)) == exhaustive(inventory.by_words, terms, shares, len(inventory))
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
        span = slice(*index.offsets[word : word + 2])
        scores[index.ads[span]] += (int(share * WEIGHT_SCALE) + 1) * index.impacts[span].astype(np.int64)
    matching = np.flatnonzero(scores)
    return set(matching[np.argsort(-scores[matching], kind="stable")[:100]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=["speed", "million"])
    args = parser.parse_args()
    ads, judgments = (
        pl.read_parquet(args.data / "homedepot" / f"{name}.parquet") for name in ("ads", "judgments")
    )
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in args.parts:
            speed(ads, judgments, Path(folder))
        if "million" in args.parts:
            speed(grown(ads, 1_000_000), judgments, Path(folder))


if __name__ == "__main__":
    main()
