"""Converts a model file from each format to the next.

A step changes the file's tree of dictionaries, lists and arrays, before any class sees it. It spells out the
values that its format had, and does not take them from code that may change. A named tuple is a list here.
"""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from adrank.catalog.terms import CampaignTerms
from adrank.core.table import Strings, Table
from adrank.index.lexical import LexicalIndex
from adrank.index.nearest import VectorIndex
from adrank.io import container
from adrank.io.schema import free_name
from adrank.models.artifact import ModelArtifact
from adrank.models.dependencies import stored_name
from adrank.models.indexing import with_ads
from adrank.models.inventory import delivery_of
from adrank.relevance.model import shipped_relevance
from adrank.text.analysis import PARSED, Analyzed, parse_texts
from adrank.text.analyzer import Analyzer
from adrank.text.sensitive import is_sensitive

type Tree = dict[str, Any]

_GROUP_TAGS_3 = {
    "Match": "match",
    "LexicalMatch": "lexical match",
    "ClickGraph": "click graph",
    "CommonCategories": "common categories",
    "Crosses": "crosses",
    "Fields": "fields",
    "Presence": "presence",
    "Text": "text",
    "ClickStatistics": "click statistics",
    "Tastes": "user affinity",
    "PastQueries": "past queries",
    "Friends": "friends",
}
_RETRIEVAL_3 = {
    "by_text": 70,
    "by_slot": 3,
    "min_cosine": 0.45,
    "by_bid": 30,
    "by_keyword": 30,
    "by_category": 100,
    "by_merit": 300,
    "widenings": [1, 10, 100],
}
_SHIPPED_EXTRACTOR_2 = "shipped-6f72a637240ea576"


def _to_format_2(model: Tree) -> None:
    """Format 2 added page keywords, inferred categories, and what an update has to leave out."""
    model["vocabulary"] = {"keywords": None, "families": [], **model["vocabulary"]}
    model.setdefault("seen", None)


def _to_format_3(model: Tree) -> None:
    """Format 3 has a relevance model, names what it depends on, and keeps bids apart from rules."""
    _rename(model, reading="read_options", catalogs="entities", seen="watermark")
    model["retrieval"] = {"sources": model.pop("sources"), **_RETRIEVAL_3}
    model["dependencies"] = _dependencies_2(model.pop("stemmer"), model["vocabulary"])
    _rename(model["predictor"], relevance="measure_weights")
    model["predictor"] |= {"relevance_power": 3.0, "relevance": shipped_relevance()}
    for group in model["predictor"]["features"]["groups"]:
        group["type"] = _GROUP_TAGS_3[group["type"]]
        if "trails" in group:
            _rename(group, trails="history")
    vocabulary = model["vocabulary"]
    vocabulary["relevance"] = shipped_relevance()
    vocabulary["language"]["analyzer"] = Analyzer.fit(parse_texts([(PARSED, [])], "english"))
    _rename(vocabulary, families="category_sets")
    for category_set in vocabulary["category_sets"]:
        _rename(category_set, least_cosine="min_cosine")
    for encoder in vocabulary["encoders"].values():
        encoder["campaigns_by_advertiser"] = False
    _free_column_names(model)
    _split_inventory(model["inventory"])
    for table in (*model["entities"].values(), model["inventory"]["entities"]):
        # Only combinations read these, and such a model has none.
        table["encoded"]["values"] = np.zeros(table["encoded"]["raw"].shape, np.uint64)
        texts = table["encoded"]["texts"]
        _rename(texts, wording="symbols")
        rows = len(texts["vectors"])
        texts |= {"analyzed": Analyzed.blank(rows), "is_sensitive": np.zeros(rows, bool)}


def _rename(node: Tree, **names: str) -> None:
    for old, new in names.items():
        node[new] = node.pop(old)


def _dependencies_2(stemmer: str, vocabulary: Tree) -> dict[str, str]:
    names = {"stemmer": stemmer}
    if embeddings := vocabulary["language"]["embeddings"]:
        names["embeddings"] = stored_name(embeddings["table"])
    if finder := vocabulary["keywords"]:
        extractor = finder.get("extractor")
        names["extractor"] = (
            f"stored-{container.checksum(extractor):016x}" if extractor else _SHIPPED_EXTRACTOR_2
        )
    return names


def _free_column_names(model: Tree) -> None:
    """A feature column whose name now has a meaning takes another."""
    ads = model["inventory"]["ads"]
    options = model["read_options"]
    for kind in ("labels", "numbers"):
        ads[kind] = {free_name(name): column for name, column in ads[kind].items()}
    for field in model["vocabulary"]["encoders"]["ad"]["fields"]:
        field["name"] = free_name(field["name"])
    for column in [column for column in options["kinds"] if column.startswith("ads.")]:
        options["kinds"][f"ads.{free_name(column.removeprefix('ads.'))}"] = options["kinds"].pop(column)


def _split_inventory(inventory: Tree) -> None:
    _rename(inventory, catalog="entities", popular="by_merit")
    inventory.pop("further_indexes", None)
    # The first two were the ads' dates and bids.
    inventory["rules"] = inventory["rules"][2:]
    inventory["delivery"] = delivery_of(msgspec.convert(inventory["ads"], Table))
    # Outside a server, such a model never limited a bid by a budget.
    inventory["campaigns"] = CampaignTerms.empty()
    # These are left empty for `reindexed`.
    inventory["base_rates"] = np.empty(0, np.float32)
    inventory["by_words"] = LexicalIndex.build(Analyzed.blank(0))
    inventory["by_meaning"] = VectorIndex.build(np.empty((0, 0), np.int8))


def reindexed(converted: ModelArtifact) -> ModelArtifact:
    """Completes a converted model: its ads and pages are indexed by today's rules for words."""
    old_inventory = converted.inventory
    artifact = with_ads(converted, old_inventory.ads, old_inventory.listed)
    artifact.inventory = replace(artifact.inventory, campaigns=old_inventory.campaigns)
    language = artifact.vocabulary.language
    # Of a page's text, a model holds the start of its title, its keywords and its heaviest terms.
    pages = artifact.entities["page"].encoded.texts
    terms = pages.terms.tfidf
    titles = Strings(pages.symbols.byte_offsets, pages.symbols.bytes).tolist()
    pages.analyzed = language.analyze(language.page_outlines(titles, pages.keywords, terms))
    bodies = (" ".join(language.heaviest_words(terms, row)) for row in range(terms.rows))
    pages.is_sensitive = np.array(list(map(is_sensitive, titles, bodies, strict=True)), bool)
    return artifact


# By the format that each step starts from.
MIGRATIONS: container.Migrations = {1: _to_format_2, 2: _to_format_3}
