"""Makes the rows that the shipped relevance model learns pages from. They are model-labelled.

No public data set grades ads for pages. So all-MiniLM-L6-v2 reads each page's start and each ad that a search
finds for it, and the label rises from 0 to 1 with the cosine between the two.
"""

import gzip
import json
from functools import cache

import numpy as np
import polars as pl
from distil_embeddings import embed, load_teacher_tokenizer

import adrank
from adrank.core.keys import key_of
from adrank.core.ragged import offsets_of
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
        parts = [json.loads(line)["text"].partition("\n") for line in file]
    return [Page(title=title.strip(), text=text) for title, _, text in parts if text.strip()]


def shop(data):
    """Returns the titles of Shopify's demo store, and each description as a page."""
    products = pl.read_csv(data / "feeds" / "shopify.csv", infer_schema=False).drop_nulls(
        ["Title", "Body (HTML)"]
    )
    return products["Title"].to_list(), [
        Page(text=page_text(html=html).body) for html in products["Body (HTML)"]
    ]


def rows_for(pages, titles, **options):
    """Returns the ads that are nearest to each page in meaning, and some others that a search finds."""
    model = adrank.train(ads=pl.DataFrame({"title": sorted(set(titles))}).with_row_index("ad_id"), **options)
    engine = model._engine
    ads = engine.inventory.base
    all_titles = ads.ads.texts("title")
    rng = np.random.default_rng(0)
    chosen = []
    for page in pages:
        parsed = parse(engine, Request(page=page, min_relevance=0, allow_sensitive=True))
        requests = encode_requests(engine, [parsed], Conditions(0))
        (subject,) = requests.subjects
        if subject:
            rows = retrieve(engine, requests)[0].rows
            pairs = Pairs(
                subject.texts,
                np.array([subject.row]),
                offsets_of([len(rows)]),
                ads.encoded.packed_words,
                rows,
            )
            columns, _ = pairs.measures()
            promise = columns[measures.AD_WEIGHT] + np.nan_to_num(columns[measures.MEANING])
            order = np.argsort(-promise)
            places = np.append(
                order[: ADS_A_PAGE // 2], rng.permutation(order[ADS_A_PAGE // 2 :])[: ADS_A_PAGE // 2]
            )
            chosen.append((f"{page.title or ''} {page.text}", rows[places], columns[:, places]))
    texts = [text for text, rows, _ in chosen for _ in rows]
    offered = [all_titles[row] for _, rows, _ in chosen for row in rows]
    cosines = (teacher_vectors(texts) * teacher_vectors(offered)).sum(axis=1)
    columns = np.hstack([columns for _, _, columns in chosen])
    columns[np.setdiff1d(np.arange(len(columns)), PAGE_MEASURES)] = 0
    return GradedRows(
        measures=columns,
        label=sigmoid((cosines - RELATED_COSINE) / COSINE_STEP),
        weight=np.ones(len(texts)),
        is_sure=np.ones(len(texts), bool),
        is_held_out=np.array([key_of(text) % HELD_OUT_EVERY == 0 for text in texts]),
    )


def page_rows(data):
    news = news_pages(data)
    hardware = pl.read_parquet(data / "homedepot" / "ads.parquet")["title"].to_list()
    shop_titles, shop_pages = shop(data)
    market = simulate(1_000, 400, seed=0)
    simulated = [
        Page(title=title, text=text) for title, text in market.pages.select("title", "text").rows()[:150]
    ]
    simulated_titles = market.ads["title"].to_list()
    headlines = [page.title for page in news]
    return GradedRows.joined(
        [
            rows_for(news + simulated, hardware),
            rows_for(news + shop_pages, shop_titles),
            rows_for(news + simulated, simulated_titles),
            # A headline stands for an ad that is on an article's subject.
            rows_for([Page(text=page.text) for page in news], headlines),
            rows_for(
                news[::2] + simulated, simulated_titles + headlines[1::2], retrieval=["words", "keywords"]
            ),
        ]
    )
