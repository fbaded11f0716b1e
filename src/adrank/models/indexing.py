"""Indexes ads for a model that may have been trained with others."""

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX
from adrank.core.table import Table
from adrank.features.documents import ad_document
from adrank.features.encoded import NOBODY, EncodedTable
from adrank.index.ad_lists import AdLists
from adrank.metrics.clicks import sigmoid
from adrank.models.artifact import ModelArtifact
from adrank.models.inventory import Inventory
from adrank.text.terms import Document
from adrank.text.words import Tokeniser


def base_rates(artifact: ModelArtifact, ads: EncodedTable) -> np.ndarray:
    """Returns each ad's click rate in a request that says nothing."""
    count = len(ads.keys) - len(NOBODY)
    nobody = {side: np.full(count, len(table.index), INDEX) for side, table in artifact.entities.items()}
    alone = Batch.from_columns(np.arange(count + 1, dtype=INDEX), ad=np.arange(count, dtype=INDEX), **nobody)
    return sigmoid(artifact.predictor.predict(alone, artifact.blank_tables()._replace(ad=ads))[1])


def in_order_of_merit(artifact: ModelArtifact) -> ModelArtifact:
    inventory = artifact.inventory
    return replace(artifact, inventory=inventory.with_rates(base_rates(artifact, inventory.entities.encoded)))


def ranked_inventory(artifact: ModelArtifact, ads: Table, document: Document, listed: bool) -> Inventory:
    """`ads` are in order of id, and `document` has their text and then NOBODY's."""
    encoded = artifact.vocabulary.encode("ad", ads.stacked(NOBODY), document)
    inventory = Inventory.build(ads, encoded, listed, artifact.vocabulary.language.analyzer.grammar)
    return inventory.with_rates(base_rates(artifact, encoded))


def with_ads(artifact: ModelArtifact, ads: Table, listed: bool) -> ModelArtifact:
    """Returns the model with these ads. Their new words join its language, so that queries are corrected."""
    document = ad_document(ads.stacked(NOBODY), Tokeniser(), artifact.retrieval.language)
    language = artifact.vocabulary.language.extended(document)
    extended = replace(artifact, vocabulary=replace(artifact.vocabulary, language=language))
    inventory = ranked_inventory(extended, ads, document, listed)
    return replace(extended, inventory=inventory, clicked=clicked_in(inventory, artifact))


def clicked_in(inventory: Inventory, artifact: ModelArtifact) -> dict[str, AdLists]:
    """Returns a model's lists of clicked ads as rows of another inventory."""
    rows = inventory.entities.index.find(artifact.inventory.ads.keys)
    return {side: replace(lists, ads=lists.ads.renumbered(rows)) for side, lists in artifact.clicked.items()}
