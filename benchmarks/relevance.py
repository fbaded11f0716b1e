"""Relevance against people's grades, beside bm25s and a cross-encoder, and the ads that real articles get.

The shipped model learned from Home Depot's queries with an even key, and bm25s is tuned on those. Every
figure is of the others. page_ad_labels.tsv is model-labelled: a language model said whether each ad suits
its article.
"""

import argparse
import gzip
import json
import subprocess
from collections import Counter
from itertools import product
from pathlib import Path

import bm25s
import numpy as np
import polars as pl
import Stemmer
from sklearn.metrics import roc_auc_score
from symspellpy import SymSpell, Verbosity

import adrank
from adrank.core.keys import key_of
from adrank.evaluation.judgments import RECALL_AT, ranking_quality
from adrank.io.decoding import read_page
from adrank.text.pages import page_text

HERE = Path(__file__).parent
RELEVANT_FROM = 2.5
CROSS_ENCODER_QUERIES = 400
STEMMER = Stemmer.Stemmer("english")
SERIOUS_NEWS = ("crime", "politics_us", "politics_world")


class Bm25:
    """bm25s, with stemming, and with SymSpell's corrections to the titles' own words."""

    def __init__(self, titles, k1, b, edits):
        self.index = bm25s.BM25(k1=k1, b=b, backend="numba")
        self.index.index(bm25s.tokenize(titles, stemmer=STEMMER, show_progress=False), show_progress=False)
        self.edits = edits
        self.speller = SymSpell()
        for word, count in Counter(word for words in self.words(titles) for word in words).items():
            self.speller.create_dictionary_entry(word, count)

    @staticmethod
    def words(texts, **options):
        return bm25s.tokenize(texts, return_ids=False, show_progress=False, **options)

    def corrected(self, queries):
        def correct(word):
            if not word.isalpha() or len(word) < 4:
                return word
            return self.speller.lookup(word, Verbosity.TOP, self.edits, include_unknown=True)[0].term

        return [" ".join(map(correct, words)) for words in self.words(queries, stopwords=None)]

    def search(self, queries):
        """Returns the rows of each query's best titles."""
        words = self.words(self.corrected(queries), stemmer=STEMMER)
        rows, scores = self.index.retrieve(words, k=RECALL_AT, show_progress=False)
        return [best[values > 0] for best, values in zip(rows, scores, strict=True)]


def relevant_rows(ads, judgments):
    """Returns the rows of the relevant ads of each query that has any."""
    graded = judgments.group_by("query", "ad_id").agg(pl.col("grade").mean())
    relevant = graded.filter(pl.col("grade") >= RELEVANT_FROM).join(ads.with_row_index("row"), on="ad_id")
    return dict(relevant.group_by("query").agg("row").sort("query").rows())


def quality(rankings, relevant):
    """Returns the mean recall and NDCG."""
    pairs = zip(rankings, relevant.values(), strict=True)
    return np.mean([ranking_quality(np.isin(rows, wanted), len(wanted)) for rows, wanted in pairs], axis=0)


def tuned_bm25(titles, relevant):
    def ndcg(settings):
        return quality(Bm25(titles, *settings).search(list(relevant)), relevant)[1]

    best = max(product([0.2, 0.4, 0.7, 1.2], [0.2, 0.4, 0.75], [1, 2]), key=ndcg)
    print("bm25s is tuned to k1 {}, b {} and {} edits".format(*best))
    return Bm25(titles, *best)


def cross_encoded(python, pairs):
    """Returns the cross-encoder's score of each pair, and the seconds that they took."""
    command = [python, HERE / "cross_encoder.py"]
    result = json.loads(subprocess.check_output(command, input=json.dumps(pairs).encode()))
    return np.array(result["scores"]), result["seconds"]


def print_ours(name, model, judgments):
    result = model.evaluate_judgments(judgments, relevant_from=RELEVANT_FROM)
    print(name, {name: round(value, 4) for name, value in result.items()})


def home_depot(data, python):
    ads = pl.read_parquet(data / "homedepot" / "ads.parquet")
    titles = ads["title"].to_list()
    judgments = pl.read_parquet(data / "homedepot" / "judgments.parquet")
    is_test = pl.Series([key_of(query) % 2 == 1 for query in judgments["query"]])
    test = judgments.filter(is_test)
    relevant = relevant_rows(ads, test)
    plain = Bm25(titles, k1=1.5, b=0.75, edits=0)
    tuned = tuned_bm25(titles, relevant_rows(ads, judgments.filter(~is_test)))
    for name, peer in (("bm25s as it comes", plain), ("bm25s, tuned and with spelling", tuned)):
        print(
            "{}: recall@100 {:.4f}, NDCG@10 {:.4f}".format(
                name, *quality(peer.search(list(relevant)), relevant)
            )
        )
    model = adrank.train(ads=ads)
    print_ours("adrank", model, test)
    print_ours(
        "refitted to the other half",
        adrank.train(ads=ads, judgments=judgments.filter(~is_test), relevant_from=RELEVANT_FROM),
        test,
    )
    for sources in ("words", "words topics", "meaning"):
        print_ours(sources, adrank.train(ads=ads, retrieval=sources.split()), test)
    print_unstocked(model, data)
    if python:
        sample = dict(list(relevant.items())[:: len(relevant) // CROSS_ENCODER_QUERIES])
        print_cross_encoder(python, tuned, titles, sample)
        print_ours("adrank on those", model, test.filter(pl.col("query").is_in(list(sample))))


def print_cross_encoder(python, peer, titles, relevant):
    queries = list(relevant)
    found = peer.search(queries)
    corrected = peer.corrected(queries)
    pairs = [(query, titles[row]) for query, rows in zip(corrected, found, strict=True) for row in rows]
    scores, seconds = cross_encoded(python, pairs)
    scores_by_query = np.split(scores, np.cumsum([len(rows) for rows in found])[:-1])
    reranked = [rows[np.argsort(-values)] for rows, values in zip(found, scores_by_query, strict=True)]
    print(f"{len(queries)} queries: NDCG@10 of tuned bm25s {quality(found, relevant)[1]:.4f}")
    milliseconds = 1e3 * seconds / len(queries)
    print(f"the cross-encoder: {quality(reranked, relevant)[1]:.4f}, at {milliseconds:.0f} ms a query")


def print_unstocked(model, data):
    """Prints how many queries get an ad that were not meant for this shop."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")

    def random_word():
        return "".join(rng.choice(letters, rng.integers(5, 10)))

    pairs = pl.read_parquet(data / "esci" / "pairs.parquet")
    queries_by_name = {
        "random letters": [" ".join(random_word() for _ in range(rng.integers(1, 4))) for _ in range(1000)],
        "esci's English queries": pairs.filter(locale="us")["query"].to_list(),
    }
    for name, queries in queries_by_name.items():
        print(f"{name} that get an ad: {np.mean([bool(model.rank(query).ads) for query in queries]):.1%}")


def esci(data, python):
    pairs = pl.read_parquet(data / "esci" / "pairs.parquet").with_columns(grade=pl.col("label") == "exact")
    for (locale,), graded in pairs.sort("locale").group_by("locale", maintain_order=True):
        model = adrank.train(ads=graded.select("ad_id", "title").unique("ad_id", maintain_order=True))
        auc = model.evaluate_judgments(graded.select("query", "ad_id", pl.col("grade").cast(int)))["auc"]
        print(f"esci {locale}, exact against the rest: AUC {auc:.3f}")
        if python:
            scores, _ = cross_encoded(python, graded.select("query", "title").rows())
            print(f"  the cross-encoder: {roc_auc_score(graded['grade'], scores):.3f}")


def catalogues(data):
    feed = pl.read_csv(data / "feeds" / "shopify.csv", infer_schema=False).drop_nulls("Title")
    descriptions = pl.Series([page_text(html=html).body for html in feed["Body (HTML)"].fill_null("")])
    names = feed.select(ad_id="Handle", title="Title", categories="Type")
    written = pl.read_csv(HERE.parent / "scripts" / "page_ads.tsv", separator="\t")
    return {
        "Home Depot": pl.read_parquet(data / "homedepot" / "ads.parquet"),
        "Shopify": names.with_columns(description=descriptions),
        "Shopify without descriptions": names,
        "ads written for other news": written.rename({"story": "ad_id"}),
    }


def read_news(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def articles(data):
    """Returns pages by name: real web pages, and news that the model did not learn from."""
    pages = {
        path.name.partition(".")[0][:12]: read_page(path) for path in data.glob("pages/articles/*.html.gz")
    }
    for story in read_news(data / "keywords" / "kpcrowd-test.jsonl.gz"):
        title, _, text = story["text"].partition("\n")
        pages[story["id"]] = {"title": title, "text": text}
    return pages


def pages(data):
    labels = pl.read_csv(HERE / "page_ad_labels.tsv", separator="\t", infer_schema=False)
    is_related = {(page, ad_id): related == "yes" for page, ad_id, related in labels.rows()}
    by_name = articles(data)
    serious = [page for name, page in by_name.items() if name.startswith(SERIOUS_NEWS)]
    serious += [{"text": story["text"]} for story in read_news(data / "keywords" / "duc2001.jsonl.gz")]
    for shop, ads in catalogues(data).items():
        model = adrank.train(ads=ads)
        served = [(name, ad.ad_id) for name, page in by_name.items() for ad in model.rank(page=page).ads]
        verdicts = Counter(is_related.get(pair, "not labelled") for pair in served)
        filled = len({name for name, _ in served})
        print(f"{shop}: {filled} of {len(by_name)} articles get ads; related: {dict(verdicts)}")
        share = np.mean([bool(model.rank(page=page).ads) for page in serious])
        print(f"  of {len(serious)} stories on crime, disasters and politics, {share:.1%} get an ad")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--cross-encoder", help="a Python that has sentence-transformers")
    parser.add_argument("--parts", nargs="+", default=["homedepot", "esci", "pages"])
    args = parser.parse_args()
    if "homedepot" in args.parts:
        home_depot(args.data, args.cross_encoder)
    if "esci" in args.parts:
        esci(args.data, args.cross_encoder)
    if "pages" in args.parts:
        pages(args.data)
