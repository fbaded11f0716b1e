"""Makes the rows that the shipped relevance model learns queries from, out of Home Depot's grades.

It sees that catalogue in several shapes, since users' ads may be fewer, shorter or in another language.
"""

from collections import defaultdict
from functools import cache
from itertools import compress, pairwise

import numpy as np
import polars as pl

from adrank.core.keys import key_of
from adrank.core.table import Labels, Table
from adrank.features.documents import ad_document, parse_ads
from adrank.features.encoded import NOBODY
from adrank.features.encoding import Encoder, Vocabulary
from adrank.io.judgments import JudgedQuery, read_judgments
from adrank.io.schema import ReadOptions
from adrank.text.analysis import MAIN, NOUN, ZONE_BITS, spelling_of
from adrank.text.analyzer import Analyzer
from adrank.text.embeddings import UNIT, shipped_embeddings
from adrank.text.english import noun_form
from adrank.text.language import Language
from adrank.text.terms import Document
from adrank.text.words import Tokeniser
from adrank.training.relevance import GradedRows, graded_rows
from adrank.training.unstocked import unstocked_queries

RELEVANT_FROM = 2.5
SHORT_TITLE_WORDS = 4
MIN_GENERAL_ADS = 2
GENERAL_ADS = 12
SYNONYM_COSINE = 0.8
USUAL_HEAD_SHARE = 0.25


def ads_table(ids, **columns):
    table = Table.from_ids(ids)
    table.labels = {name: Labels.from_lists([[text] for text in texts]) for name, texts in columns.items()}
    return table


def vocabulary_of(ads, embeddings, counted_ads=None):
    """Returns a vocabulary and the encoded ads. Its statistics are of `counted_ads` of them, or of all."""
    padded = ads.stacked(NOBODY)
    tokeniser = Tokeniser()
    document = ad_document(padded, tokeniser, "english")
    language = Language.fit(document, Document.from_fields([[""]], [1.0], tokeniser), [], embeddings)
    if counted_ads:
        sample = np.random.default_rng(0).choice(len(ads), counted_ads, replace=False)
        language.analyzer = Analyzer.fit(parse_ads(ads.take(sample), "english"))
    encoders = {"ad": Encoder.fit("ad", padded, np.ones(len(padded)))}
    vocabulary = Vocabulary(language, encoders, relevance=None)
    return vocabulary, vocabulary.encode("ad", padded, document)


def shortened(title):
    """Returns the words that end a title's first phrase, as a title, and the whole as a description."""
    for preposition in (" with ", " for ", " in ", " (", ", "):
        title = title.partition(preposition)[0]
    return " ".join(title.split()[-SHORT_TITLE_WORDS:])


def general_queries(queries, heads):
    """Returns the last word, and the last two, of real queries. Those ads stay relevant whose head that is.

    Few graded queries are as plain as "toilet", so they alone teach little about accessories.
    """
    relevant_ads = defaultdict(set)
    for query, ad_ids, is_relevant in queries:
        words = query.lower().split()
        for length in (1, 2):
            if len(words) > length and all(word.isalpha() for word in words[-length:]):
                wanted = key_of(noun_form(words[-1]))
                ads = [ad_id for ad_id in compress(ad_ids, is_relevant) if heads[ad_id] == wanted]
                relevant_ads[" ".join(words[-length:])].update(ads)
    return [
        JudgedQuery(query, sorted(ad_ids)[:GENERAL_ADS], np.ones(min(len(ad_ids), GENERAL_ADS), bool))
        for query, ad_ids in relevant_ads.items()
        if len(ad_ids) >= MIN_GENERAL_ADS
    ]


def reworded_queries(queries, embeddings):
    """Returns the queries in which a word has a near synonym, with that in its place and the same grades."""
    dictionary = [
        word for word in sorted(embeddings.tokenizer.get_vocab()) if word.isalpha() and len(word) > 2
    ]
    vectors = embeddings.of_words(dictionary) / np.float32(UNIT)

    @cache
    def synonym(word):
        cosines = vectors @ embeddings.of_words([word])[0] / UNIT
        near = [dictionary[row] for row in np.flatnonzero(cosines >= SYNONYM_COSINE)]
        return next((other for other in near if other[:3] != word[:3] and word[:4] not in other), None)

    reworded = []
    for judged in queries:
        *start, last = judged.query.lower().split()
        if last.isalpha() and synonym(last):
            reworded.append(judged._replace(query=" ".join([*start, synonym(last)])))
    return reworded


def part_queries(ids, ads):
    """Returns, for titles that end in three nouns, the first two as a query which that ad misses.

    An office chair mat is no office chair. Only words that often end a title are used, unlike "office".
    """
    queries = defaultdict(list)
    for ad_id, (start, stop) in zip(ids, pairwise(ads.offsets), strict=False):
        records = ads.records[ads.words[start:stop]][ads.roles[start:stop] % 2**ZONE_BITS == MAIN][-3:]
        if records["kind"].tolist() == [NOUN] * 3 and (records["head_share"][1:] >= USUAL_HEAD_SHARE).all():
            queries[" ".join(map(spelling_of, records[:2]))].append(ad_id)
    return [
        JudgedQuery(query, ad_ids[:GENERAL_ADS], np.zeros(len(ad_ids[:GENERAL_ADS]), bool))
        for query, ad_ids in queries.items()
    ]


def query_rows(data):
    """Only the queries with an even key are used, so that the others can measure the model."""
    products = pl.read_parquet(data / "homedepot" / "ads.parquet").sort("ad_id")
    ids = products["ad_id"].to_list()
    titles = products["title"].to_list()
    judgments = read_judgments(data / "homedepot" / "judgments.parquet", ReadOptions(), RELEVANT_FROM)
    queries = [judged for judged in judgments.queries if key_of(judged.query) % 2 == 0]
    as_they_are = ads_table(ids, title=titles)
    described = ads_table(ids, title=list(map(shortened, titles)), description=titles)
    embeddings = shipped_embeddings()
    analyzed = vocabulary_of(as_they_are, embeddings)[1].texts.analyzed
    queries += general_queries(queries, dict(zip(ids, analyzed.head_forms().tolist(), strict=False)))
    reworded = reworded_queries(queries, embeddings)
    queries += unstocked_queries(queries, dict(zip(ids, titles, strict=True)), embeddings.is_word, "english")
    queries += part_queries(ids, analyzed)
    # Each shape has its ads, its word vectors, how many ads are counted, and its share of the queries.
    shapes = [
        (as_they_are, embeddings, None, 1.0),
        (as_they_are, embeddings, 2_000, 0.2),
        (as_they_are, embeddings, 20, 0.2),
        (as_they_are, None, 2_000, 0.2),
        (described, embeddings, 10_000, 0.3),
    ]
    rng = np.random.default_rng(0)
    parts = []
    for ads, vectors, counted_ads, share in shapes:
        vocabulary, encoded = vocabulary_of(ads, vectors, counted_ads)
        chosen = [judged for judged in queries + reworded * bool(vectors) if rng.random() < share]
        parts.append(graded_rows(vocabulary, ads, encoded, chosen)[0])
    return GradedRows.joined(parts)
