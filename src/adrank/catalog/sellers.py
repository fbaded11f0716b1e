"""What a seller may write and read of an ad, and when its ad has to be reviewed."""

from collections.abc import Collection

from adrank.catalog.ads import former_owner
from adrank.catalog.product_ads import is_reserved_id
from adrank.catalog.products import own_products
from adrank.catalog.terms import AD_TERMS, CAMPAIGN_COLUMNS
from adrank.core.errors import Forbidden, InputError, NotFound
from adrank.io.database.connection import Reader
from adrank.io.rows import TableRow
from adrank.io.statuses import APPROVED, PENDING, is_unapproved

# What visitors see or are led to.
OWN_TEXT = ("title", "description", "url", "image_url")
WRITABLE = (
    *OWN_TEXT,
    *("product_id", "campaign_id", "keywords", "negative_keywords"),
    *AD_TERMS,
    *CAMPAIGN_COLUMNS.values(),
)
# An ad's other columns, such as its features, are the operator's business.
READABLE = (*WRITABLE, "advertiser_id", "review", "approved_url")
NO_SUCH_AD = "There is no such ad."


def check_writable(fields: Collection[str]) -> None:
    for name in fields:
        if name not in WRITABLE:
            raise Forbidden(f"A seller cannot write {name[:80]!r}. It can write {', '.join(WRITABLE)}.")


def check_new_id(reader: Reader, seller: str, ad_id: str, has_statistics: bool) -> None:
    """Statistics follow an ad's id, so a seller cannot take one that another ad has had."""
    former = former_owner(reader, ad_id)
    if former.advertiser != seller if former else has_statistics:
        raise NotFound(f"{NO_SUCH_AD} To add one, choose another id.")
    if is_reserved_id(ad_id):
        raise InputError("An id with two colons is kept for a campaign's products. Choose another.")


def as_written_by(reader: Reader, seller: str, old: TableRow | None, ad: TableRow) -> TableRow:
    """Returns an ad that a seller has written, with its advertiser, its product's own id, and its review."""
    name = ad.first("product_id")
    if name and name != (old and old.first("product_id")):
        ad = ad.with_label("product_id", own_products(reader, seller, [name]).pop())
    return _reviewed(old, ad.with_label("advertiser_id", seller))


def _reviewed(old: TableRow | None, ad: TableRow) -> TableRow:
    shown = (*OWN_TEXT, "product_id")
    if old and old.only(shown) == ad.only(shown):
        return ad
    is_only_product = ad.only(shown).labels.keys() == {"product_id"}
    # Only the operator ends a wait or lifts a rejection.
    needs_review = not is_only_product or is_unapproved(ad.first("review"))
    return ad.with_label("review", PENDING if needs_review else APPROVED)
