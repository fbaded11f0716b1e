"""A request's page in the model's terms. Pages that come again are not read again."""

import threading
from collections import OrderedDict
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from adrank.data.keys import KEY, keys_of
from adrank.features.encoding import Encoded
from adrank.model.content import Content
from adrank.model.context import page_table
from adrank.model.request import Page, as_id
from adrank.retrieval.keywords import query_keys

# About 6 kB each.
CACHED_PAGES = 4_096


class SeenPage(NamedTuple):
    encoded: Encoded
    row: int
    keywords: list[str]
    bid_keys: np.ndarray  # those of its keywords as queries, to find the ads that bid on them


class PageReader:
    def __init__(self, content: Content) -> None:
        self.content, self.lock = content, threading.Lock()
        self.cache: OrderedDict[str, SeenPage] = OrderedDict()
        catalog = content.catalogs["page"]
        self.none = SeenPage(catalog.encoded, len(catalog.index), [], np.empty(0, KEY))

    def see(self, page: Page | None) -> SeenPage:
        if page is None:
            return self.none
        key = xxh3_128_hexdigest(msgspec.msgpack.encode(page))
        with self.lock:
            if seen := self.cache.get(key):
                self.cache.move_to_end(key)
                return seen
        seen = self._read(page)
        with self.lock:
            self.cache[key] = seen
            if len(self.cache) > CACHED_PAGES:
                self.cache.popitem(last=False)
        return seen

    def _read(self, page: Page) -> SeenPage:
        """A known id uses what training worked out, unless the request brings the page's text."""
        catalog = self.content.catalogs["page"]
        encoded, row = catalog.encoded, catalog.rows_of(keys_of([as_id(page.id)])).item()
        stored = encoded.texts.terms.tfidf.offsets[row:]
        if page.text or page.html or (stored[0] == stored[1] and (page.url or page.title or page.categories)):
            encoded, row = self.content.vocabulary.encode("page", page_table(page)), 0
        keywords = encoded.texts.keywords.row(row) if encoded.texts.keywords else []
        longest = self.content.inventory.longest_keyword
        keys = query_keys(set(keywords), longest) if longest else ()
        return SeenPage(encoded, row, keywords, np.array(sorted(keys), KEY))
