"""Fits the vocabulary of each side, or carries a model's own forward, and encodes the tables with it."""

import os
from typing import Literal

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.table import Table
from adrank.core.threads import thread_map
from adrank.features.categories import fit_families
from adrank.features.documents import KeywordFinder, ad_document, page_document
from adrank.features.encoding import (
    EncodedTables,
    Encoder,
    EntityTable,
    Vocabulary,
)
from adrank.keywords.extractor import Demand, Extractor
from adrank.models.artifact import ModelArtifact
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
    finder = _keyword_finder(tables, sources) if "keywords" in sources.retrieval else None
    documents = {"ad": ready.get("ad") or ad_document(tables["ad"], tokeniser)}
    documents["page"] = page_document(page_texts(tables["page"]), tokeniser, finder)
    vectors: Embeddings | Literal["topics"] | None = "topics" if "topics" in sources.retrieval else None
    if "meaning" in sources.retrieval and len(documents["ad"].words.keys):
        vectors = Embeddings.load(sources.embeddings)
    language, documents["query"] = Language.fit(
        documents["ad"], documents["page"], tables["query"].ids.tolist(), vectors
    )
    uses = {
        side: np.bincount(getattr(batch, side), minlength=len(tables[side])) for side in EncodedTables._fields
    }
    vocabulary = Vocabulary(language, {}, finder)
    read = thread_map(lambda side: vocabulary.read(side, tables[side], documents.get(side)), uses)
    texts = dict(zip(uses, read, strict=True))
    if paths or "categories" in sources.retrieval:
        vocabulary.families = fit_families(tables["ad"], texts["ad"].vectors, paths, language)
    filled = {side: vocabulary.categorised(tables[side], texts[side]) for side in uses}
    for side in uses:
        # A query's category only counts where an ad shares it.
        vocabulary.encoders[side] = Encoder.fit(
            side, (tables if side == "query" else filled)[side], uses[side]
        )
    return vocabulary, EncodedTables(
        *thread_map(lambda side: vocabulary.encoders[side].encode(filled[side], texts[side]), uses)
    )


def _keyword_finder(tables: dict[str, Table], sources: Sources) -> KeywordFinder:
    bid_on, extractor = tables["ad"].labels.get("keywords"), sources.extractor
    # Logs that hide their queries number them.
    queries = [query for query in tables["query"].ids.tolist() if not query.isdigit()]
    demand = Demand.from_phrases(bid_on.names.tolist() if bid_on else [], queries)
    return KeywordFinder(
        demand, Extractor.load(extractor) if isinstance(extractor, str | os.PathLike) else extractor
    )


def carry_vocabulary(
    old: ModelArtifact, tables: dict[str, Table], kept: dict[str, EntityTable]
) -> tuple[Vocabulary, EncodedTables]:
    """The rows of the `kept` catalogs come before their tables'."""
    document = ad_document(tables["ad"], Tokeniser())
    vocabulary = replace(old.vocabulary, language=old.vocabulary.language.extended(document.tokeniser))
    sides = {
        side: vocabulary.encode(side, table, document if side == "ad" else None)
        for side, table in tables.items()
    }
    for side, catalog in kept.items():
        sides[side] = catalog.encoded.head(len(catalog.index)).stacked(sides[side])
    return vocabulary, EncodedTables(**sides)
