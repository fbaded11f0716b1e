"""The first stage: requests in a model's terms, as rows of encoded tables and as filters for ads."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adrank.core.errors import InputError
from adrank.core.keys import KEY, NO_KEY, key_of
from adrank.core.money import floor_to_micros
from adrank.core.ragged import INDEX
from adrank.decision.context import Facts, context_table, facts_of, values_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.pages import ParsedPage
from adrank.decision.request import Request, as_id
from adrank.decision.subject import Product, Subject, find_product, product_subject
from adrank.features.categories import category_columns, category_path
from adrank.features.encoded import EncodedTables
from adrank.features.encoding import plain_query
from adrank.index.eligibility import AdFilter
from adrank.index.keywords import NO_QUERY, query_keys
from adrank.index.rules import target_key
from adrank.io.rows import TableRow
from adrank.io.schema import plain_name

NO_KEYS = np.empty(0, KEY)
_NO_CATEGORIES = np.empty(0, INDEX)
_NO_COUNTS = np.empty(0, np.int64)


class ParsedRequest(NamedTuple):
    """A request that nothing can refuse any more."""

    request: Request
    decision_id: str  # 32 hexadecimal digits. It also seeds pacing, so that a replay paces alike
    page: ParsedPage
    context: Facts
    user: int  # its row in the model's table
    site: int
    product: TableRow | None  # what a server's catalog says of the request's

    @property
    def is_withheld(self) -> bool:
        """Whether it gets no ad, because its page is no place for one."""
        return self.page.is_sensitive and not self.request.allow_sensitive


class RequestBatch(NamedTuple):
    """Requests whose pages are rows of one table, and whose sites share a scorer."""

    parsed: list[ParsedRequest]
    conditions: Conditions
    tables: EncodedTables
    rows: dict[str, np.ndarray]  # for each side but the ads, each request's row
    filters: list[AdFilter]
    subjects: list[Subject | None]
    products: list[Product | None]  # None also for one that is not known


def parse(
    engine: Engine, request: Request, decision_id: str = "", product: TableRow | None = None
) -> ParsedRequest:
    """Reads a request's page and context, or raises InputError."""
    artifact = engine.artifact
    if request.reach_weight and not artifact.predictor.features.friends:
        raise InputError("reach_weight needs a model that was trained with --graph. Leave it out.")
    context = {}
    if request.context and artifact.vocabulary.encoders["context"].fields:
        context = facts_of(request.context, artifact.read_options)
    return ParsedRequest(
        request=request,
        decision_id=decision_id or _new_decision_id(),
        page=engine.pages.read(request.page),
        context=context,
        user=artifact.entities["user"].row_of(key_of(as_id(request.user_id))),
        site=artifact.entities["site"].row_of(key_of(as_id(request.site))),
        product=product,
    )


def _new_decision_id() -> str:
    """An id starts with the time, so that the ledger's indexes grow at their end."""
    return f"{time.time_ns() // 10**6:012x}{os.urandom(10).hex()}"


def alike_requests(engine: Engine, requests: Sequence[ParsedRequest]) -> Iterable[list[int]]:
    """Returns the requests' numbers, in groups that can each be a batch."""
    scorer_of_site = engine.artifact.predictor.scorer_of_site
    groups: dict[tuple[int, int], list[int]] = {}
    for number, parsed in enumerate(requests):
        groups.setdefault((id(parsed.page.table), scorer_of_site.item(parsed.site)), []).append(number)
    return groups.values()


def encode_requests(engine: Engine, requests: list[ParsedRequest], conditions: Conditions) -> RequestBatch:
    vocabulary = engine.artifact.vocabulary
    blank = engine.blank_tables
    queries = [plain_query(as_id(parsed.request.query)) for parsed in requests]
    corrected = [query and engine.inventory.corrector.corrected(query) for query in queries]
    contexts = [parsed.context for parsed in requests]
    has_queries = any(queries)
    has_contexts = any(contexts)
    tables = EncodedTables(
        ad=blank.ad,
        query=vocabulary.encode_queries(queries, corrected) if has_queries else blank.query,
        page=requests[0].page.table,
        user=blank.user,
        site=blank.site,
        context=vocabulary.encode("context", context_table(contexts)) if has_contexts else blank.context,
    )
    # A blank table has one row, which all requests share.
    rows = [
        (number * has_queries, parsed.page.row, parsed.user, parsed.site, number * has_contexts)
        for number, parsed in enumerate(requests)
    ]
    rows_by_side = dict(zip(EncodedTables._fields[1:], np.array(rows, INDEX).T.copy(), strict=True))
    products = [find_product(engine, parsed.request.product_id, parsed.product) for parsed in requests]
    filters = [
        _ad_filter(engine, *parts, conditions) for parts in zip(requests, corrected, products, strict=True)
    ]
    query_texts = tables.query.texts.analyzed
    query_arrays = query_texts.arrays
    subjects = [
        Subject("query", query_arrays, number, query_texts.has_words(number))
        if query
        else _subject(engine, parsed, products[number])
        for number, (query, parsed) in enumerate(zip(queries, requests, strict=True))
    ]
    return RequestBatch(requests, conditions, tables, rows_by_side, filters, subjects, products)


def _subject(engine: Engine, parsed: ParsedRequest, product: Product | None) -> Subject | None:
    """Returns the subject of a request that has no query."""
    if parsed.request.product_id is not None:
        return product_subject(engine, product)
    texts = parsed.page.table.texts.analyzed
    if texts.has_words(parsed.page.row) and engine.inventory.has_words:
        return Subject("page", texts.arrays, parsed.page.row, has_words=True)
    return None


def _ad_filter(
    engine: Engine, parsed: ParsedRequest, corrected: str, product: Product | None, conditions: Conditions
) -> AdFilter:
    request = parsed.request
    categories = _NO_CATEGORIES
    # Without a query, a product's own categories say where to look for its like.
    if wanted := request.categories or (product and not corrected and product.categories):
        names = [" > ".join(category_path(as_id(name))) for name in wanted]
        categories = engine.inventory.with_subcategories(category_columns(names))
    viewed = NO_KEYS
    views = _NO_COUNTS
    if conditions.views and (counts := conditions.views.get(as_id(request.user_id))):
        viewed = np.array(sorted(counts), KEY)
        views = np.array([counts[key] for key in sorted(counts)], np.int64)
    return AdFilter(
        now=float(conditions.now),
        floor=floor_to_micros(request.floor),
        is_priced=engine.is_priced,
        keys=_rule_keys(engine, request, corrected),
        categories=categories,
        excluded=_excluded_keys(request),
        own_product=np.array([product.key], KEY) if product else NO_KEYS,
        viewed=viewed,
        views=views,
        day_elapsed=conditions.day_elapsed,
        seed=key_of(parsed.decision_id) >> 1 | 1,
    )


def _excluded_keys(request: Request) -> np.ndarray:
    if not request.exclude:
        return NO_KEYS
    return np.array(sorted({key_of(as_id(name)) for name in request.exclude} - {NO_KEY}), KEY)


def _rule_keys(engine: Engine, request: Request, corrected: str) -> np.ndarray:
    """Returns the sorted keys by which keywords and targets know a request."""
    inventory = engine.inventory
    keys = set() if corrected else {NO_QUERY}
    if corrected and inventory.longest_keyword:
        grammar = engine.artifact.vocabulary.language.analyzer.grammar
        keys = query_keys({as_id(request.query), corrected}, inventory.longest_keyword, grammar)
    if inventory.has_clauses:
        facts: dict[str, Any] = {plain_name(name): value for name, value in (request.context or {}).items()}
        ids = {"site": request.site, "user_id": request.user_id, "page_id": request.page and request.page.id}
        facts |= {name: value for name, value in ids.items() if value is not None}
        keys.update(target_key(name, text) for name, value in facts.items() for text in values_of(value))
    return np.array(sorted(keys), KEY) if keys else NO_KEYS
