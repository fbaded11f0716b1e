"""A model with other ads than it was trained with: all new ones, or a few edits over those that it has."""

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.keys import KEY, KeyIndex, keys_of
from adrank.core.ragged import INDEX
from adrank.core.table import Table
from adrank.features.documents import ad_document
from adrank.features.encoding import BLANK, NOBODY, EncodedTables, EntityTable
from adrank.index.ad_lists import AdLists
from adrank.io.rows import TableRow, table_of
from adrank.metrics.clicks import sigmoid
from adrank.models.artifact import ModelArtifact
from adrank.models.inventory import Inventory
from adrank.text.words import Tokeniser

# Edited ads are sorted in among this many of the best.
RESORTED = 2_000


def rates_alone(artifact: ModelArtifact, rows: np.ndarray) -> np.ndarray:
    """These ads' click rates in a request that says nothing."""
    catalogs, count = artifact.catalogs, len(rows)
    blanks = {side: np.full(count, len(catalog.index), INDEX) for side, catalog in catalogs.items()}
    tables = EncodedTables(
        ad=artifact.inventory.catalog.encoded,
        **{side: artifact.vocabulary.encode(side, BLANK) for side in ("query", "context")},
        **{side: catalog.encoded for side, catalog in catalogs.items()},
    )
    alone = Batch.from_columns(np.arange(count + 1, dtype=INDEX), ad=rows.astype(INDEX), **blanks)
    return sigmoid(artifact.predictor.predict(alone, tables)[1])


def in_order_of_merit(artifact: ModelArtifact) -> ModelArtifact:
    inventory = artifact.inventory
    return replace(artifact, inventory=inventory.ordered_by(rates_alone(artifact, np.arange(len(inventory)))))


def _indexed(artifact: ModelArtifact, ads: Table, listed: bool) -> ModelArtifact:
    """Words that the model never met join its language, so that these ads can be found by them."""
    table = ads.stacked(NOBODY)
    document = ad_document(table, Tokeniser())
    vocabulary = replace(
        artifact.vocabulary, language=artifact.vocabulary.language.extended(document.tokeniser)
    )
    inventory = Inventory.build(
        ads, vocabulary.encode("ad", table, document), listed, len(vocabulary.language.lexicon)
    )
    return in_order_of_merit(replace(artifact, vocabulary=vocabulary, inventory=inventory))


def renumbered(clicked: dict[str, AdLists], rows: np.ndarray) -> dict[str, AdLists]:
    return {side: replace(lists, ads=lists.ads.renumbered(rows)) for side, lists in clicked.items()}


def with_ads(artifact: ModelArtifact, ads: Table, listed: bool) -> ModelArtifact:
    """`ads` are in order of id."""
    changed = _indexed(artifact, ads, listed)
    rows = changed.inventory.catalog.index.find(artifact.inventory.ads.keys)
    return replace(changed, clicked=renumbered(artifact.clicked, rows))


def with_edits(artifact: ModelArtifact, edits: dict[str, TableRow | None]) -> ModelArtifact:
    """Only the edited ads are encoded and indexed. They come after the others, whose old rows are closed."""
    if not edits:
        return artifact
    base, count = artifact.inventory, len(artifact.inventory)
    changed = _indexed(artifact, table_of({ad: row for ad, row in edits.items() if row}), True)
    extra, closed = changed.inventory, base.catalog.index.find(keys_of(edits))
    closed, keys = closed[closed >= 0], base.catalog.index.keys.copy()
    # With another key, a closed row is passed over in the index.
    keys[closed] = ~keys[closed] | KEY(1)
    index = KeyIndex(keys, base.catalog.index.slots).extended(extra.ads.keys)[0]
    inventory = replace(
        base,
        ads=base.ads.stacked(extra.ads),
        catalog=EntityTable(index, base.catalog.encoded.head(count).stacked(extra.catalog.encoded)),
        listed=True,
        longest_keyword=max(base.longest_keyword, extra.longest_keyword),
        further_indexes=[extra.indexes_from(count)],
    )
    inventory.rules = base.rules.stacked(count, extra.rules, inventory.catalog.encoded.categories, closed)
    rows = np.arange(count)
    rows[closed] = index.find(base.ads.keys[closed])
    changed = replace(changed, inventory=inventory, clicked=renumbered(artifact.clicked, rows))
    best = np.append(base.popular[:RESORTED], extra.popular + INDEX(count))
    merit = rates_alone(changed, best) * (1 if inventory.bids is None else inventory.bids[best])
    inventory.popular = np.append(best[np.argsort(-merit, kind="stable")], base.popular[RESORTED:])
    return changed
