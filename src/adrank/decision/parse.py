"""Requests in a model's terms: rows of encoded tables, and what decides an ad's eligibility."""

from decimal import ROUND_CEILING, Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from adrank.core.keys import KEY, keys_of
from adrank.core.money import MICROS
from adrank.core.ragged import INDEX
from adrank.decision.context import Facts, context_table, values_of
from adrank.decision.pages import SeenPage
from adrank.decision.request import Request, as_id
from adrank.features.encoding import EncodedTable, EncodedTables, category_columns, query_table
from adrank.index.eligibility import Ask, target_key
from adrank.index.keywords import NO_QUERY, query_keys
from adrank.io.schema import plain_name
from adrank.models.artifact import ModelArtifact
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

_NO_CATEGORIES, _NO_KEYS = np.empty(0, INDEX), np.empty(0, KEY)


class Checked(NamedTuple):
    """A request with the parts that could have been refused."""

    request: Request
    page: SeenPage
    context: Facts


class Asked(NamedTuple):
    """Requests whose pages are rows of one table."""

    checked: list[Checked]
    tables: EncodedTables
    rows: dict[str, np.ndarray]  # for each side but the ads, each request's row
    asks: list[Ask]


@lru_cache(256)
def micros_at_least(amount: float) -> int:
    """A floor is never rounded down. Noise beyond the ninth decimal, as in 0.1 + 0.2, is not an amount."""
    return int((Decimal(f"{amount:.9f}") * MICROS).to_integral_value(ROUND_CEILING))


def encode_requests(
    artifact: ModelArtifact, blanks: dict[str, EncodedTable], checked: list[Checked], now: float
) -> Asked:
    requests, vocabulary = [one.request for one in checked], artifact.vocabulary
    own_rows, first = np.arange(len(checked), dtype=INDEX), np.zeros(len(checked), INDEX)
    sides = {"ad": artifact.inventory.catalog.encoded, "page": checked[0].page.encoded, **blanks}
    rows = {"query": first, "context": first, "page": np.array([one.page.row for one in checked], INDEX)}
    for side, field in (("user", "user_id"), ("site", "site")):
        catalog, ids = artifact.catalogs[side], (as_id(getattr(request, field)) for request in requests)
        sides[side], rows[side] = catalog.encoded, catalog.rows_of(keys_of(ids))
    corrected = queries = [as_id(request.query) for request in requests]
    if any(queries):
        corrected = vocabulary.language.corrected([query.casefold() for query in queries])
        document = Document.from_fields(
            [[" ".join(query.split()) for query in corrected]], [1.0], Tokeniser()
        )
        sides["query"], rows["query"] = vocabulary.encode("query", query_table(queries), document), own_rows
    if any(one.context for one in checked):
        table = context_table([one.context for one in checked])
        sides["context"], rows["context"] = vocabulary.encode("context", table), own_rows
    asks = [_ask_of(artifact, *pair, now) for pair in zip(requests, corrected, strict=True)]
    return Asked(checked, EncodedTables(**sides), rows, asks)


def _ask_of(artifact: ModelArtifact, request: Request, corrected: str, now: float) -> Ask:
    inventory, keys = artifact.inventory, set() if corrected else {NO_QUERY}
    if corrected and inventory.longest_keyword:
        keys = query_keys({as_id(request.query), corrected}, inventory.longest_keyword)
    if len(inventory.rules.keys):
        facts = {plain_name(name): value for name, value in (request.context or {}).items()}
        own: dict[str, Any] = {
            "site": request.site,
            "user_id": request.user_id,
            "page_id": request.page and request.page.id,
        }
        facts |= {name: value for name, value in own.items() if value is not None}
        keys.update(target_key(name, one) for name, value in facts.items() for one in values_of(value))
    categories = _NO_CATEGORIES
    if request.categories:
        categories = np.sort(category_columns(list(map(as_id, request.categories))))
    return Ask(
        now, micros_at_least(request.floor), np.array(sorted(keys), KEY) if keys else _NO_KEYS, categories
    )
