"""Fits the vocabulary of each side, or carries a model's forward, and encodes the tables with it.

A side is one of the tables that a log's rows point into: ad, query, page, user, site or context.
"""

import os
from typing import Literal

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.table import Table
from adrank.core.threads import thread_map
from adrank.features.categories import fit_category_sets
from adrank.features.documents import KeywordFinder, ad_document, page_document
from adrank.features.encoded import EncodedTables, EntityTable
from adrank.features.encoding import Encoder, Vocabulary
from adrank.keywords.extractor import Demand, Extractor
from adrank.models.artifact import ModelArtifact
from adrank.relevance.model import shipped_relevance
from adrank.text.embeddings import Embeddings
from adrank.text.language import Language
from adrank.text.pages import page_texts
from adrank.text.terms import Document
from adrank.text.words import Tokeniser
from adrank.training.sources import Sources


def fit_vocabulary(
    tables: dict[str, Table],
    batch: Batch,
    tokeniser: Tokeniser,
    ready: dict[str, Document],
    sources: Sources,
    paths: list[list[str]],
) -> tuple[Vocabulary, EncodedTables]:
    """Fits a vocabulary to each side's table, and returns it with the encoded tables.

    `ready` holds the documents that are already tokenised, and `paths` the taxonomy's categories.
    """
    finder = _keyword_finder(tables, sources) if "keywords" in sources.retrieval else None
    documents = {
        "ad": ready.get("ad") or ad_document(tables["ad"], tokeniser, sources.language),
        "page": page_document(page_texts(tables["page"]), tokeniser, finder),
    }
    vectors = _word_vectors(sources, documents["ad"])
    queries = tables["query"].ids.tolist()
    language = Language.fit(documents["ad"], documents["page"], queries, vectors)
    vocabulary = Vocabulary(language=language, encoders={}, relevance=shipped_relevance(), keywords=finder)

    sides = EncodedTables._fields
    corrected = list(map(language.corrector.corrected, queries))
    documents["query"] = vocabulary.query_document(corrected)
    side_texts = thread_map(lambda side: vocabulary.read(side, tables[side], documents.get(side)), sides)
    texts = dict(zip(sides, side_texts, strict=True))
    if paths or "categories" in sources.retrieval:
        vocabulary.category_sets = fit_category_sets(tables["ad"], texts["ad"].vectors, paths, language)
    categorised = {side: vocabulary.categorised(tables[side], texts[side]) for side in sides}
    for side in sides:
        # A query's category only counts where an ad shares it.
        table = tables[side] if side == "query" else categorised[side]
        showings = np.bincount(getattr(batch, side), minlength=len(tables[side]))
        vocabulary.encoders[side] = Encoder.fit(side, table, showings)
    encoded = thread_map(lambda side: vocabulary.encoders[side].encode(categorised[side], texts[side]), sides)
    return vocabulary, EncodedTables(*encoded)


def _word_vectors(sources: Sources, ads: Document) -> Embeddings | Literal["topics"] | None:
    """Returns the pretrained vectors that retrieval needs, or "topics" if vectors are to be fitted."""
    if "meaning" in sources.retrieval and len(ads.words.keys):
        return Embeddings.load(sources.embeddings)
    return "topics" if "topics" in sources.retrieval else None


def _keyword_finder(tables: dict[str, Table], sources: Sources) -> KeywordFinder:
    keywords = tables["ad"].labels.get("keywords")
    bid_keywords = keywords.names.tolist() if keywords else []
    # Logs that hide their queries number them.
    queries = [query for query in tables["query"].ids.tolist() if not query.isdigit()]
    demand = Demand.from_phrases(bid_keywords, queries)
    extractor = sources.extractor
    if isinstance(extractor, str | os.PathLike):
        extractor = Extractor.load(extractor)
    return KeywordFinder(demand=demand, extractor=extractor)


def carry_vocabulary(
    old: ModelArtifact, tables: dict[str, Table], kept: dict[str, EntityTable]
) -> tuple[Vocabulary, EncodedTables]:
    """Extends a model's vocabulary by the ads' new words, and returns it with the encoded tables.

    On a side that has `kept` entities, their rows come before the table's.
    """
    document = ad_document(tables["ad"], Tokeniser(), old.retrieval.language)
    language = old.vocabulary.language.extended(document)
    vocabulary = replace(old.vocabulary, language=language)
    encoded = {
        side: vocabulary.encode(side, table, document if side == "ad" else None)
        for side, table in tables.items()
    }
    for side, entities in kept.items():
        known_rows = entities.encoded.head(len(entities.index))
        encoded[side] = known_rows.stacked(encoded[side])
    return vocabulary, EncodedTables(**encoded)
