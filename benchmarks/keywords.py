"""Measures the accuracy of keywords, main text, categories and ads for pages, and speed against YAKE.

page_labels.tsv is model-labelled: a language model chose each English article's acceptable top-level IAB
categories, and wrote an ad that suits it.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl
import yake

import adrank
from adrank.decision.request import Page
from adrank.features.categories import category_columns
from adrank.io.decoding import read_page
from adrank.keywords import tokens
from adrank.keywords.comparison import MEASURES, measures
from adrank.keywords.extractor import shipped_extractor
from adrank.text.pages import page_text
from adrank.text.words import stem

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from build_extractor import fit_like_shipped, read_dataset

FOLDS = 5
# These ads suit a page's menus and banners, and not its article.
DISTRACTORS = [
    "Accept all cookies with our privacy consent manager.",
    "Newsletter software. Let readers subscribe by email.",
    "Password manager. Sign in and log in safely.",
    "Share on Facebook and Twitter. Social media scheduler.",
]


def evaluate(extractor, documents):
    """Returns a row of MEASURES for each labelled document."""
    predicted = []
    for keywords in extractor.extract([document.page for document in documents]):
        predicted.append([keyword.text for keyword in keywords])
    return measures(predicted, [document.keywords for document in documents])


def evaluate_yake(documents):
    extractor = yake.KeywordExtractor(top=10)
    predicted = []
    for document in documents:
        predicted.append([text for text, _ in extractor.extract_keywords(document.page.body)])
    return measures(predicted, [document.keywords for document in documents])


def cross_validate(news, abstracts, fold_of_article):
    """Tests on each fold of the news an extractor that learned from the other folds and the abstracts."""
    parts = []
    for fold in range(FOLDS):
        training = list(compress(news, fold_of_article != fold))
        test = list(compress(news, fold_of_article == fold))
        parts.append(evaluate(fit_like_shipped(training, abstracts), test))
    return np.vstack(parts)


def cluster_by_subject(documents):
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(stop_words="english", sublinear_tf=True)
    vectors = vectorizer.fit_transform(document.page.body for document in documents)
    return AgglomerativeClustering(25).fit_predict(vectors.toarray())


def print_means(name, rows):
    means = rows.mean(axis=0).tolist()
    print(name, {measure: round(mean, 3) for measure, mean in zip(MEASURES, means, strict=True)})


def accuracy(folder):
    """Prints how well extractors find the keywords that people gave to news and abstracts."""
    news = read_dataset(folder, "duc2001")
    abstracts = read_dataset(folder, "inspec-train")
    test_abstracts = read_dataset(folder, "inspec-test")
    print(json.dumps(adrank.compare_keywords(folder / "duc2001.jsonl.gz")))
    print_means("inspec", evaluate(adrank.train_keywords(folder / "inspec-train.jsonl.gz"), test_abstracts))
    print_means("inspec, shipped", evaluate(shipped_extractor(), test_abstracts))
    print_means("duc2001, shipped recipe", cross_validate(news, abstracts, np.arange(len(news)) % FOLDS))
    by_subject = cross_validate(news, abstracts, cluster_by_subject(news) % FOLDS)
    print_means("duc2001, shipped recipe, whole subjects held out", by_subject)
    print_means("duc2001, YAKE", evaluate_yake(news))


def shingles(text):
    """Counts the text's runs of four words."""
    words = re.findall(r"\w+", text)
    starts = range(max(len(words) - 3, 1))
    return Counter(tuple(words[start : start + 4]) for start in starts)


def main_text_f1(html_by_name, main_texts):
    precisions = []
    recalls = []
    for name, main_text in main_texts.items():
        extracted = shingles(page_text(html=html_by_name[name]).body)
        expected = shingles(main_text)
        shared = (extracted & expected).total()
        precisions.append(shared / max(extracted.total(), 1))
        recalls.append(shared / max(expected.total(), 1))
    precision = np.mean(precisions)
    recall = np.mean(recalls)
    return 2 * precision * recall / (precision + recall)


def count_matches(model, labels, html_by_name):
    """Counts the pages that get a right category, their suitable ad, or a distractor."""
    counts = Counter()
    for name, categories, suitable_ad in labels.iter_rows():
        html = html_by_name[name]
        shown = [ad.title for ad in model.rank(page={"html": html}).ads]
        predicted_categories = model._engine.pages.read(Page(html=html)).table.categories.columns
        acceptable_categories = set(category_columns(categories.split("|")))
        counts["category right"] += not acceptable_categories.isdisjoint(predicted_categories)
        counts["suitable ad first"] += suitable_ad is not None and shown[:1] == [suitable_ad]
        counts["suitable ad shown"] += suitable_ad in shown
        counts["distractor shown"] += any(title in DISTRACTORS for title in shown)
    return dict(counts)


def milliseconds_per_call(function, arguments, page_cache=None):
    """Returns the best of three passes, each of which starts with no word or page cached."""
    times = []
    for _ in range(3):
        tokens._CHUNK_CACHE.clear()
        stem.cache_clear()
        if page_cache is not None:
            page_cache.clear()
        start = time.perf_counter()
        for argument in arguments:
            function(argument)
        times.append(1e3 * (time.perf_counter() - start) / len(arguments))
    return min(times)


def print_speed(model, articles, html_pages):
    extractor = shipped_extractor()
    peer = yake.KeywordExtractor(top=10)
    our_ms = milliseconds_per_call(lambda page: extractor.extract([page]), articles)
    yake_ms = milliseconds_per_call(lambda page: peer.extract_keywords(page.body), articles)
    print(f"an article: {our_ms:.2f} ms, YAKE {yake_ms:.1f} ms, {yake_ms / our_ms:.1f}x")

    text_ms = milliseconds_per_call(lambda html: extractor.extract([page_text(html=html)]), html_pages)
    decision_ms = milliseconds_per_call(
        lambda html: model.rank(page={"html": html}), html_pages, page_cache=model._engine.pages._cache
    )
    ratio = decision_ms / text_ms
    print(f"main text and keywords {text_ms:.1f} ms, a decision {decision_ms:.1f} ms, {ratio:.2f}x")


def pages(data):
    """Prints how well and how fast real web pages are read and matched with ads."""
    folder = data / "pages" / "articles"
    main_texts = json.loads((folder / "main-text.json").read_text("utf-8"))
    html_by_name = {name: read_page(folder / f"{name}.html.gz")["html"] for name in main_texts}
    print(f"main text F1 {main_text_f1(html_by_name, main_texts):.3f}")

    labels = pl.read_csv(Path(__file__).with_name("page_labels.tsv"), separator="\t", infer_schema=False)
    products = pl.read_parquet(data / "homedepot" / "ads.parquet")["title"].sample(5_000, seed=1).to_list()
    titles = [*labels["ad"].drop_nulls().unique().sort(), *DISTRACTORS, *products]
    ads = pl.DataFrame({"title": titles, "bid": 1.0}).with_row_index("ad_id")
    taxonomy = data / "iab" / "content-taxonomy-3.1.tsv"
    for sources in ("words meaning", "words meaning keywords categories"):
        model = adrank.train(ads=ads, retrieval=sources.split(), taxonomy=taxonomy)
        counts = count_matches(model, labels, html_by_name)
        print(sources, counts, f"of {len(labels)} pages, {labels['ad'].count()} with an ad")

    articles = [document.page for document in read_dataset(data / "keywords", "duc2001")]
    print_speed(model, articles, html_by_name.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=["pages", "accuracy"])
    args = parser.parse_args()
    if "pages" in args.parts:
        pages(args.data)
    if "accuracy" in args.parts:
        accuracy(args.data / "keywords")
