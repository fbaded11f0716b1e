"""What a seller may write and read of an ad."""

from collections.abc import Collection

from adrank.catalog.ad_owners import former_owners
from adrank.catalog.ids import check_sellers_id
from adrank.catalog.product_ads import is_reserved_id
from adrank.catalog.products import own_products
from adrank.catalog.review import OWN_TEXT, after_sellers_edit
from adrank.catalog.terms import AD_TERMS, CAMPAIGN_COLUMNS
from adrank.core.errors import Forbidden, InputError, NotFound
from adrank.io.database.connection import Reader
from adrank.io.rows import TableRow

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
    """A seller cannot take an id that another's ad has had, here or in the log that trained the model."""
    former = former_owners(reader, [ad_id]).get(ad_id)
    is_free = not has_statistics if former is None else former.advertiser == seller
    if not is_free:
        raise NotFound(f"{NO_SUCH_AD} To add one, choose another id.")
    if is_reserved_id(ad_id):
        raise InputError("An id with two colons is kept for a campaign's products. Choose another.")
    check_sellers_id(ad_id)


def as_written_by(reader: Reader, seller: str, old: TableRow | None, ad: TableRow) -> TableRow:
    """Returns an ad that a seller has written, with its advertiser, its product's own id, and its review."""
    if old is None and not ad.only([*OWN_TEXT, "product_id"]).labels:
        raise InputError("A new ad needs a title or a product_id. Give one, or check the ad's id.")
    before = old or TableRow()
    product = ad.first("product_id")
    if product and product != before.first("product_id"):
        ad = ad.with_label("product_id", own_products(reader, seller, [product]).pop())
    campaign = ad.first("campaign_id")
    if campaign and campaign != before.first("campaign_id"):
        check_sellers_id(campaign)
    return after_sellers_edit(reader, seller, old, ad.with_label("advertiser_id", seller))
