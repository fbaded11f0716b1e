"""Keywords, main text, categories and ads for pages: accuracy, and speed against YAKE.

page_labels.tsv is model-labelled: a language model chose each English article's acceptable top-level IAB
categories, and wrote an ad that suits it.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import yake

import adrank
from adrank.decision.request import Page
from adrank.features.encoding import category_columns
from adrank.io.decoding import read_page
from adrank.keywords import tokens
from adrank.keywords.comparison import MEASURES, measures
from adrank.keywords.extractor import shipped_extractor
from adrank.text.pages import page_text
from adrank.text.words import stem

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from build_extractor import read, recipe

DISTRACTORS = [
    "Accept all cookies with our privacy consent manager.",
    "Newsletter software. Let readers subscribe by email.",
    "Password manager. Sign in and log in safely.",
    "Share on Facebook and Twitter. Social media scheduler.",
]


def scored(extractor, entries):
    found = extractor.extract([entry.page for entry in entries])
    return measures(
        [[keyword.text for keyword in own] for own in found], [entry.keywords for entry in entries]
    )


def show(name, rows):
    print(
        name,
        {measure: round(float(value), 3) for measure, value in zip(MEASURES, rows.mean(axis=0), strict=True)},
    )


def cross_validated(news, abstracts, folds):
    def part(wanted):
        return [entry for entry, kept in zip(news, wanted, strict=True) if kept]

    return np.vstack(
        [scored(recipe(part(folds != fold), abstracts), part(folds == fold)) for fold in range(5)]
    )


def accuracy(folder):
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.feature_extraction.text import TfidfVectorizer

    news, abstracts, tested = (read(folder, name) for name in ("duc2001", "inspec-train", "inspec-test"))
    print(json.dumps(adrank.compare_keywords(folder / "duc2001.jsonl.gz")))
    show("inspec", scored(adrank.train_keywords(folder / "inspec-train.jsonl.gz"), tested))
    show("inspec, shipped", scored(shipped_extractor(), tested))
    show("duc2001, shipped recipe", cross_validated(news, abstracts, np.arange(len(news)) % 5))
    words = TfidfVectorizer(stop_words="english", sublinear_tf=True).fit_transform(
        one.page.body for one in news
    )
    subjects = AgglomerativeClustering(25).fit_predict(words.toarray())
    show("duc2001, shipped recipe, whole subjects held out", cross_validated(news, abstracts, subjects % 5))
    peer = yake.KeywordExtractor(top=10)
    found = [[text for text, _ in peer.extract_keywords(entry.page.body)] for entry in news]
    show("duc2001, YAKE", measures(found, [entry.keywords for entry in news]))


def milliseconds(function, arguments, forget=lambda: None):
    """The best of three passes, each of which starts with no word or page remembered."""
    times = []
    for _ in range(3):
        tokens._KNOWN_CHUNKS.clear(), stem.cache_clear(), forget()
        start = time.perf_counter()
        for argument in arguments:
            function(argument)
        times.append(1e3 * (time.perf_counter() - start) / len(arguments))
    return min(times)


def shingles(text):
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[at : at + 4]) for at in range(max(len(words) - 3, 1)))


def pages(data):
    folder = data / "pages" / "articles"
    truth = json.loads((folder / "main-text.json").read_text("utf-8"))
    html = {name: read_page(folder / f"{name}.html.gz")["html"] for name in truth}
    pairs = [(shingles(page_text(html=html[name]).body), shingles(truth[name])) for name in truth]
    precision, recall = np.mean(
        [[(a & b).total() / max(one.total(), 1) for one in (a, b)] for a, b in pairs], axis=0
    )
    print(f"main text F1 {2 * precision * recall / (precision + recall):.3f}")

    labels = pl.read_csv(Path(__file__).with_name("page_labels.tsv"), separator="\t", infer_schema=False)
    products = pl.read_parquet(data / "homedepot" / "ads.parquet")["title"].sample(5_000, seed=1).to_list()
    titles = [*labels["ad"].drop_nulls().unique().sort(), *DISTRACTORS, *products]
    ads = pl.DataFrame({"title": titles, "bid": 1.0}).with_row_index("ad_id")
    for sources in ("words meaning", "words meaning keywords categories"):
        model = adrank.train(
            ads=ads, retrieval=sources.split(), taxonomy=data / "iab" / "content-taxonomy-3.1.tsv"
        )
        counts = Counter()
        for name, categories, suitable in labels.iter_rows():
            shown = [ad.title for ad in model.rank(page={"html": html[name]}).ads]
            given = model._decider.pages.see(Page(html=html[name])).encoded.categories.columns
            counts["category right"] += bool(set(category_columns(categories.split("|"))) & set(given))
            counts["suitable ad first"] += shown[:1] == [suitable] != [None]
            counts["suitable ad shown"] += suitable in shown
            counts["distractor shown"] += bool(set(shown) & set(DISTRACTORS))
        print(sources, dict(counts), f"of {len(labels)} pages, {labels['ad'].count()} with an ad")

    extractor, news = shipped_extractor(), [entry.page for entry in read(data / "keywords", "duc2001")]
    peer = yake.KeywordExtractor(top=10)
    ours = milliseconds(lambda page: extractor.extract([page]), news)
    theirs = milliseconds(lambda page: peer.extract_keywords(page.body), news)
    print(f"an article: {ours:.2f} ms, YAKE {theirs:.1f} ms, {theirs / ours:.1f}x")
    parts = milliseconds(lambda page: extractor.extract([page_text(html=page)]), html.values())
    whole = milliseconds(
        lambda page: model.rank(page={"html": page}), html.values(), model._decider.pages.cache.clear
    )
    print(f"main text and keywords {parts:.1f} ms, a decision {whole:.1f} ms, {whole / parts:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=["pages", "accuracy"])
    args = parser.parse_args()
    if "pages" in args.parts:
        pages(args.data)
    if "accuracy" in args.parts:
        accuracy(args.data / "keywords")
