"""Which ads a request considers."""

from typing import NamedTuple

import numpy as np

from adrank.data.keys import keys_of
from adrank.data.ragged import INDEX
from adrank.features.encoding import Scene
from adrank.model.content import Content
from adrank.model.request import Request, as_id

RETRIEVED = 100


class Candidates(NamedTuple):
    rows: np.ndarray  # of the inventory's catalog
    keys: np.ndarray
    ids: list[str] | None = None  # where some may be unknown to the inventory
    refused: tuple[tuple[str, str], ...] = ()  # given ids and why they cannot be served


def find_candidates(
    content: Content, request: Request, scene: Scene, asker: dict[str, np.ndarray], floor: int
) -> Candidates:
    inventory = content.inventory
    if request.candidates is not None:
        ids = sorted(set(filter(None, map(as_id, request.candidates))))
        keys = keys_of(ids)
        rows = inventory.catalog.rows_of(keys)
        kept = np.flatnonzero((rows < len(inventory)) | (not inventory.listed))
        return Candidates(rows[kept], keys[kept], [ids[at] for at in kept])
    side = "query" if scene.query.keys[0] else "page"
    encoded, row = getattr(scene, side), asker[side][0]
    span = slice(*encoded.terms.tfidf.offsets[row : row + 2])
    found = content.clicked[side].of_asker(encoded.keys[asker[side]])
    if side == "query" or span.stop > span.start:
        allowed = np.ones(len(inventory) + 2, bool) if inventory.bids is None else inventory.bids >= floor
        found = np.append(
            found,
            inventory.lexical.search(
                encoded.terms.tfidf.columns[span],
                encoded.terms.impacts[span],
                allowed,
                max(RETRIEVED, request.slots),
            ),
        )
    else:
        found = np.append(found, content.popular[:2000])
    rows = np.unique(found).astype(INDEX)
    return Candidates(rows, inventory.ads.keys[rows])
