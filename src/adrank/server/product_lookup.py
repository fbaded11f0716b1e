"""Looks up the products that a request names. They may be variants, or products that have no ad."""

import asyncio
from contextlib import suppress

from adrank.catalog.products import find_products, products_of_variants
from adrank.core.errors import Unavailable
from adrank.decision.request import Request, as_id
from adrank.io.database.connection import KEYS_A_STATEMENT, Database
from adrank.io.database.schema import products, variants
from adrank.io.rows import TableRow

# A request that would wait longer for the ledger is decided without it.
WAIT_SECONDS = 0.25


class ProductLookup:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_products = False
        self._has_variants = False
        self._is_stalled = False

    def follow_catalog(self) -> None:
        """Notes whether there is anything to look up. It runs on any thread."""
        with self._database.reading() as reader:
            self._has_products = reader.has_rows(products)
            self._has_variants = reader.has_rows(variants)
        self._is_stalled = False

    async def resolve(self, request: Request) -> TableRow | None:
        """Gives a request the products of the variants that it names. Returns the text of its own product."""
        name = as_id(request.product_id) if self._has_products else ""
        excluded = set(map(as_id, request.exclude or ())) if self._has_variants else set()
        if not (name or excluded) or self._is_stalled:
            return None
        with suppress(Unavailable):
            parents, product = await self._look_up(name, excluded)
            if parents:
                request.exclude = [*excluded, *parents]
            if product:
                request.product_id = product.first("product_id")
            return product
        return None

    async def _look_up(self, name: str, excluded: set[str]) -> tuple[list[str], TableRow | None]:
        # SQLite answers a short question sooner than a thread would start.
        if not self._database.shared and len(excluded) <= KEYS_A_STATEMENT:
            return self._read(name, excluded)
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._read, name, excluded), WAIT_SECONDS)
        except TimeoutError:
            self._is_stalled = True
            raise Unavailable("The ledger does not answer.") from None

    def _read(self, name: str, excluded: set[str]) -> tuple[list[str], TableRow | None]:
        # PostgreSQL refuses a NUL, which no id has.
        names = [name] if name and "\0" not in name else []
        with self._database.reading() as reader:
            parents = products_of_variants(reader, [variant for variant in excluded if "\0" not in variant])
            product = find_products(reader, names).get(name)
        text = product.details.for_ads().with_label("product_id", product.id) if product else None
        return list(parents.values()), text
