"""Makes the rows that the shipped relevance model learns pages from. They are model-labelled.

No public data set grades ads for pages. So a language model wrote the ads of page_ads.tsv, each to suit one
story. For any other pair, all-MiniLM-L6-v2 reads the page's start and the ad, and the label rises from 0 to 1
with the cosine between the two.
"""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from distil_embeddings import embed, load_teacher_tokenizer
from relevance_queries import shortened

import adrank
from adrank.core.keys import key_of, keys_of
from adrank.core.ragged import INDEX, offsets_of
from adrank.decision.engine import Conditions
from adrank.decision.parse import encode_requests, parse
from adrank.decision.request import Page, Request
from adrank.decision.retrieve import retrieve
from adrank.metrics.clicks import sigmoid
from adrank.relevance import measures
from adrank.relevance.model import Pairs
from adrank.simulate.traffic import simulate
from adrank.text.pages import page_text
from adrank.training.relevance import HELD_OUT_EVERY, GradedRows

# At this cosine the label is a half. It is near 0 or 1 three steps away.
RELATED_COSINE = 0.42
COSINE_STEP = 0.025
TEACHER_TOKENS = 128
ADS_A_PAGE = 12
# An ad that was written for its page weighs this much, where a pair that the teacher labelled has 1.
WRITTEN_WEIGHT = 3.0
# The other measures ask whether an ad has all of a query, which no ad has of a page.
PAGE_MEASURES = [
    measures.IN_TITLE,
    measures.IN_MAIN,
    measures.ANYWHERE,
    measures.RARE_MATCHED,
    measures.PAIRS,
    measures.AD_HEAD,
    measures.AD_MODIFIER,
    measures.AD_MATCHED,
    measures.AD_WEIGHT,
    measures.MEANING,
    measures.HEAD_MEANING,
    measures.BESIDES_HEAVIEST,
    measures.WHOLE_AD_MATCHED,
]
_TEACHER_VECTORS = {}


def teacher_vectors(texts):
    missing = sorted(set(texts) - _TEACHER_VECTORS.keys())
    tokenizer = _teacher_tokenizer()
    inputs = [tokenizer.encode(text).ids for text in missing]
    inputs = [[*ids[:-1][: TEACHER_TOKENS - 1], ids[-1]] for ids in inputs]
    _TEACHER_VECTORS.update(zip(missing, embed(inputs), strict=True))
    return np.array([_TEACHER_VECTORS[text] for text in texts])


@cache
def _teacher_tokenizer():
    return load_teacher_tokenizer()


def news_pages(data):
    """Returns KPCrowd's articles. Each starts with its headline."""
    with gzip.open(data / "keywords" / "kpcrowd-train.jsonl.gz", "rt", encoding="utf-8") as file:
        stories = [json.loads(line) for line in file]
    pages = []
    for story in stories:
        title, _, text = story["text"].partition("\n")
        if text.strip():
            pages.append(Page(id=story["id"], title=title.strip(), text=text))
    return pages


def shop(data):
    """Returns the titles of Shopify's demo store, and each description as a page."""
    products = pl.read_csv(data / "feeds" / "shopify.csv", infer_schema=False)
    products = products.drop_nulls(["Title", "Body (HTML)"])
    pages = [Page(text=page_text(html=html).body) for html in products["Body (HTML)"]]
    return products["Title"].to_list(), pages


def titled(titles):
    distinct = sorted(set(titles))
    return pl.DataFrame({"ad_id": distinct, "title": distinct})


def chosen_ads(engine, page, rng):
    """Returns the rows and the measures of a page's most promising ads, and of others that a search finds.

    An ad whose id is the page's was written for it, and is always among them.
    """
    request = Request(page=page, min_relevance=0, allow_sensitive=True)
    requests = encode_requests(engine, [parse(engine, request)], Conditions(0))
    (subject,) = requests.subjects
    if not subject:
        return None
    ads = engine.inventory.base
    written = ads.inventory.entities.index.find(keys_of([page.id or ""]))
    written = written[written >= 0].astype(INDEX)
    rows = np.union1d(retrieve(engine, requests)[0].rows, written)
    pairs = Pairs(
        subject.texts, np.array([subject.row]), offsets_of([len(rows)]), ads.encoded.packed_words, rows
    )
    columns, _ = pairs.measures()
    promise = columns[measures.AD_WEIGHT] + np.nan_to_num(columns[measures.MEANING])
    order = np.argsort(-(promise + 10 * np.isin(rows, written)))
    half = ADS_A_PAGE // 2
    places = np.append(order[:half], rng.permutation(order[half:])[:half])
    return rows[places], columns[:, places]


def rows_for(pages, ads, **options):
    """Returns labelled pairs of these pages and some of these ads."""
    engine = adrank.train(ads=ads, **options)._engine
    table = engine.inventory.base.ads
    ids = table.ids.tolist()
    wordings = list(map(" ".join, zip(table.texts("title"), table.texts("description"), strict=True)))
    rng = np.random.default_rng(0)
    chosen = [(page, *found) for page in pages if (found := chosen_ads(engine, page, rng))]
    pairs = [(page, row) for page, rows, _ in chosen for row in rows]
    texts = [f"{page.title or ''} {page.text}" for page, _ in pairs]
    offered = [wordings[row].strip() for _, row in pairs]
    cosines = (teacher_vectors(texts) * teacher_vectors(offered)).sum(axis=1)
    is_written = np.array([ids[row] == page.id for page, row in pairs])
    columns = np.hstack([columns for _, _, columns in chosen])
    columns[np.setdiff1d(np.arange(len(columns)), PAGE_MEASURES)] = 0
    return GradedRows(
        measures=columns,
        label=np.maximum(is_written, sigmoid((cosines - RELATED_COSINE) / COSINE_STEP)),
        weight=np.where(is_written, WRITTEN_WEIGHT, 1.0),
        is_sure=np.ones(len(texts), bool),
        is_held_out=np.array([key_of(text) % HELD_OUT_EVERY == 0 for text in texts]),
    )


def page_rows(data):
    news = news_pages(data)
    hardware = titled(pl.read_parquet(data / "homedepot" / "ads.parquet")["title"])
    described_hardware = hardware.sample(10_000, seed=0).with_columns(
        title=pl.col("title").map_elements(shortened, pl.String), description="title"
    )
    written = pl.read_csv(Path(__file__).with_name("page_ads.tsv"), separator="\t").rename({"story": "ad_id"})
    in_one_line = written.select("ad_id", title=pl.concat_str("title", "description", separator=". "))
    shop_titles, shop_pages = shop(data)
    market = simulate(1_000, 400, seed=0)
    simulated = [
        Page(title=title, text=text) for title, text in market.pages.select("title", "text").rows()[:150]
    ]
    simulated_ads = market.ads.select("ad_id", "title", "description")
    # Each shape of inventory has the written ads among products of the same shape.
    return GradedRows.joined(
        [
            rows_for(news + simulated, pl.concat([hardware, in_one_line])),
            rows_for(news + simulated, pl.concat([described_hardware, written])),
            rows_for(news + shop_pages, pl.concat([titled(shop_titles), written.drop("description")])),
            rows_for(news + simulated, pl.concat([simulated_ads, written])),
            rows_for(news + simulated, pl.concat([simulated_ads, written]), retrieval=["words", "keywords"]),
        ]
    )
