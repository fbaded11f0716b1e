"""A request's page in the model's terms. Pages that come again are not read again."""

import threading
from collections import OrderedDict
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from adrank.core.keys import KEY, key_of
from adrank.decision.context import page_table
from adrank.decision.request import Page, as_id
from adrank.features.documents import page_document
from adrank.features.encoded import EncodedTable
from adrank.index.keywords import query_keys
from adrank.models.artifact import ModelArtifact
from adrank.models.live import LiveInventory
from adrank.text.pages import PageText, page_texts
from adrank.text.words import Tokeniser

# A page takes about 10 kB.
CACHED_PAGES = 4_096
KEPT_CHARACTERS = 4_000


class ParsedPage(NamedTuple):
    table: EncodedTable
    row: int
    keywords: list[str]
    keyword_keys: np.ndarray  # the keys that its keywords would have as queries
    digest: str  # of what the request said
    text: PageText | None  # with the start of its body; None for a page that is known by its id
    is_known: bool  # whether the model has a page with its id

    @property
    def is_sensitive(self) -> bool:
        return self.table.texts.is_sensitive.item(self.row)


class PageReader:
    def __init__(self, artifact: ModelArtifact, inventory: LiveInventory) -> None:
        self._vocabulary = artifact.vocabulary
        self._known = artifact.entities["page"]
        self._inventory = inventory
        self._lock = threading.Lock()
        self._cache: OrderedDict[tuple[str, int], ParsedPage] = OrderedDict()
        self._no_page = ParsedPage(
            self._known.encoded, self._known.row_of(0), [], np.empty(0, KEY), "", None, False
        )

    def read(self, page: Page | None) -> ParsedPage:
        if page is None:
            return self._no_page
        digest = xxh3_128_hexdigest(msgspec.msgpack.encode(page))
        # Edited ads may bring longer keywords, by which a page is then read.
        key = (digest, self._inventory.longest_keyword)
        with self._lock:
            if parsed := self._cache.get(key):
                self._cache.move_to_end(key)
                return parsed
        parsed = self._parse(page, digest)
        with self._lock:
            self._cache[key] = parsed
            if len(self._cache) > CACHED_PAGES:
                self._cache.popitem(last=False)
        return parsed

    def _parse(self, page: Page, digest: str) -> ParsedPage:
        """A known id uses what training worked out, unless the request brings the page's text."""
        encoded = self._known.encoded
        row = self._known.row_of(key_of(as_id(page.id)))
        is_known = row < len(self._known.index)
        text = None
        has_outline = page.url or page.title or page.categories
        if page.text or page.html or (has_outline and not encoded.has_terms(row)):
            table = page_table(page)
            (text,) = page_texts(table)
            document = page_document([text], Tokeniser(), self._vocabulary.keywords)
            encoded = self._vocabulary.encode("page", table, document)
            row = 0
            text = PageText(text.title, body=text.body[:KEPT_CHARACTERS])
        keywords = encoded.texts.keywords.row(row) if encoded.texts.keywords else []
        longest = self._inventory.longest_keyword
        keys = (
            query_keys(set(keywords), longest, self._vocabulary.language.analyzer.grammar) if longest else ()
        )
        return ParsedPage(encoded, row, keywords, np.array(sorted(keys), KEY), digest, text, is_known)
