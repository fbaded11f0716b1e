"""A request's page in the model's terms. Pages that come again are not read again."""

import threading
from collections import OrderedDict
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from adrank.core.keys import KEY, keys_of
from adrank.decision.context import page_table
from adrank.decision.request import Page, as_id
from adrank.features.documents import page_document
from adrank.features.encoding import EncodedTable
from adrank.index.keywords import query_keys
from adrank.models.artifact import ModelArtifact
from adrank.text.pages import PageText, page_texts
from adrank.text.words import Tokeniser

# About 10 kB each.
CACHED_PAGES, KEPT_CHARACTERS = 4_096, 4_000


class SeenPage(NamedTuple):
    encoded: EncodedTable
    row: int
    keywords: list[str]
    digest: str  # of what the request said
    text: PageText | None  # unless it is known by its id; with the start of its body
    bid_keys: np.ndarray  # those of its keywords as queries, to find the ads that bid on them


class PageReader:
    def __init__(self, artifact: ModelArtifact) -> None:
        self.artifact, self.lock = artifact, threading.Lock()
        self.cache: OrderedDict[str, SeenPage] = OrderedDict()
        catalog = artifact.catalogs["page"]
        self.none = SeenPage(catalog.encoded, len(catalog.index), [], "", None, np.empty(0, KEY))

    def see(self, page: Page | None) -> SeenPage:
        if page is None:
            return self.none
        key = xxh3_128_hexdigest(msgspec.msgpack.encode(page))
        with self.lock:
            if seen := self.cache.get(key):
                self.cache.move_to_end(key)
                return seen
        seen = self._read(page, key)
        with self.lock:
            self.cache[key] = seen
            if len(self.cache) > CACHED_PAGES:
                self.cache.popitem(last=False)
        return seen

    def _read(self, page: Page, digest: str) -> SeenPage:
        """A known id uses what training worked out, unless the request brings the page's text."""
        catalog = self.artifact.catalogs["page"]
        encoded, row = catalog.encoded, catalog.rows_of(keys_of([as_id(page.id)])).item()
        text = None
        stored = encoded.texts.terms.tfidf.offsets[row:]
        if page.text or page.html or (stored[0] == stored[1] and (page.url or page.title or page.categories)):
            table, vocabulary = page_table(page), self.artifact.vocabulary
            (text,) = page_texts(table)
            encoded, row = (
                vocabulary.encode("page", table, page_document([text], Tokeniser(), vocabulary.keywords)),
                0,
            )
            text = PageText(text.title, body=text.body[:KEPT_CHARACTERS])
        keywords = encoded.texts.keywords.row(row) if encoded.texts.keywords else []
        longest = self.artifact.inventory.longest_keyword
        keys = query_keys(set(keywords), longest) if longest else ()
        return SeenPage(encoded, row, keywords, digest, text, np.array(sorted(keys), KEY))
