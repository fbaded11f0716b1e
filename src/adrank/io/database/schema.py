"""The tables of the ledger's current format, for SQLite and PostgreSQL. Money is whole millionths.

`seq` is the number of the transaction that last wrote a row, so that workers can ask what is new.
A change here needs a new FORMAT_VERSION and a step in `migrations.py`.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

FORMAT_VERSION = 2
# The `day` of a campaign's spend over all days.
ALL_TIME = ""
metadata = MetaData()
# Text that both databases sort as Python does.
_ID = Text().with_variant(Text(collation="C"), "postgresql")


def _key(name: str, kind: Any = Text) -> Column:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _needed(name: str, kind: Any = Text, default: str | None = None) -> Column:
    return Column(name, kind, nullable=False, server_default=default)


def _followed(name: str, *columns: Column, by: tuple[str, ...] = ("seq",)) -> Table:
    """Returns a table whose changes the workers follow."""
    seq = _needed("seq", BigInteger)
    return Table(name, metadata, *columns, seq, Index(f"{name}_seq", *by), sqlite_with_rowid=False)


settings = Table("settings", metadata, _key("name"), _needed("value"))
counters = Table(
    "counters",
    metadata,
    _needed("seq", BigInteger),
    _needed("generation", BigInteger),  # of the inventory
    _needed("catalog_seq", BigInteger, "0"),  # the last transaction that changed ads, campaigns or keys
)

# The catalog. Its ads are one whole table, and in `edits` each ad that was added or changed since.
# Its checksum is the setting `ads_checksum`, because SQLite would read all of `ads` to reach a later column.
inventory = Table("inventory", metadata, _key("generation", BigInteger), _needed("ads", LargeBinary))
edits = Table(
    "edits",
    metadata,
    _key("ad", _ID),
    Column("fields", LargeBinary),  # null for an ad that was deleted
    _needed("seq", BigInteger),
    _needed("text_seq", BigInteger, "0"),  # the last edit after which the ad had to be indexed again
    _needed("origin", Text, ""),  # see `catalog.ad_owners.Origin`
    # Copies of four of its fields, to find it by.
    *(Column(name, Text) for name in ("advertiser", "campaign", "product", "review")),
    Index("edits_seq", "seq"),
    Index("edits_advertiser", "advertiser", "ad"),
    Index("edits_campaign", "advertiser", "campaign"),
    Index("edits_product", "product"),
    Index("edits_review", "review", "ad"),
)
# Whose each removed ad was, for ever, because statistics follow ids.
former_ads = Table(
    "former_ads", metadata, _key("ad"), _needed("advertiser"), _needed("origin"), sqlite_with_rowid=False
)
# What an ad said until it was changed or removed. A row is kept for as long as the log reaches back.
ad_versions = Table(
    "ad_versions", metadata, _key("until", Double), _key("ad"), _needed("fields", LargeBinary)
)
# Where the links of removed ads lead.
retired = Table("retired", metadata, _key("ad"), _needed("url"), _needed("expires", Double))
advertisers = _followed(
    "advertisers",
    _key("advertiser"),
    Column("name", Text),
    Column("status", Text),
    _needed("prepaid", Boolean),
    _needed("removed", Boolean),
    _needed("balance", BigInteger, "0"),  # below 0 it is a debt
)
campaigns = _followed(
    "campaigns",
    _key("advertiser"),
    _key("campaign"),
    Column("status", Text),
    Column("start", Double),
    Column("end", Double),
    Column("daily_budget", BigInteger),
    Column("total_budget", BigInteger),
    Column("frequency_cap", BigInteger),
    Column("bid", BigInteger),
    _needed("set_directly", Boolean),
    _needed("is_left_alone", Boolean),
    _needed("removed", Boolean),
    Column("successor_advertiser", Text),
    Column("successor_campaign", Text),
    # Reserved for other ways to sell and to bid, so that they need no new format.
    *(Column(name, Text) for name in ("pricing", "priority", "bidding")),
    *(Column(name, BigInteger) for name in ("impression_goal", "target_cpa", "max_bid")),
    Column("target_roas", Double),
)
products = Table(
    "products",
    metadata,
    _key("product", _ID),
    _needed("advertiser"),  # "" for none
    Column("feed", Text),  # null for a product that no feed has loaded
    Column("digest", BigInteger),  # of its row in that feed; null once the feed no longer lists it
    _needed("fields", LargeBinary),
    Index("products_advertiser", "advertiser", "product"),
    Index("products_feed", "feed", "advertiser", "digest", "product"),
)
variants = Table(
    "variants",
    metadata,
    _key("variant"),
    _key("product", _ID),
    # A variant that its product no longer lists stays, because its purchase may come later.
    _needed("is_listed", Boolean),
    Index("variants_product", "product"),
    sqlite_with_rowid=False,
)
# A hash of what each ad that waits for review said when the operator last read it.
read_ads = Table("read_ads", metadata, _key("ad"), _needed("digest", LargeBinary))
# Products whose ads the operator has not approved, although those had no text of their own.
held_products = Table("held_products", metadata, _key("advertiser"), _key("product"))
api_keys = _followed(
    "api_keys",
    _key("id"),
    _needed("hash", LargeBinary),
    _needed("role"),
    Column("advertiser", Text),
    _needed("created", Double),
    _needed("revoked", Boolean),
)
# Who changed what and when. A row is never changed or removed.
changes = Table(
    "changes",
    metadata,
    _key("seq", BigInteger),
    _needed("time", Double),
    *map(_needed, ("author", "action", "subject")),
    Column("advertiser", Text),
    _needed("fields", LargeBinary),
    Index("changes_advertiser", "advertiser", "seq"),
)
# Reserved for publishers' placements.
placements = _followed("placements", _key("placement"), Column("fields", LargeBinary))

# Money. Entries and transfers are never changed or removed.
entries = Table(
    "entries",
    metadata,
    _key("decision", LargeBinary),
    _key("position", Integer),
    _key("kind"),  # click, credit, or `conversion` and the hash of its order
    _needed("time", Double),
    *map(_needed, ("day", "campaign", "advertiser", "ad", "site")),
    _needed("charged", BigInteger),  # negative for a credit
    _needed("value", BigInteger),  # a click's price, or a conversion's value
    _needed("note"),  # why a click was not billed or was credited, or the order's id
    _needed("from_balance", BigInteger, "0"),  # how much of `charged` a prepaid balance paid
    _needed("product", Text, ""),
    _needed("term", BigInteger, "0"),
)
_IS_CREDIT = entries.c.kind == "credit"
Index("entries_credited", entries.c.time, sqlite_where=_IS_CREDIT, postgresql_where=_IS_CREDIT)
transfers = Table(
    "transfers",
    metadata,
    _key("advertiser"),
    _key("kind"),  # top-up or adjustment
    _key("reference"),
    _needed("time", Double),
    _needed("amount", BigInteger),
    _needed("balance", BigInteger),  # after it
    _needed("reason"),
)
spent = _followed(
    "spent",
    _key("advertiser"),
    _key("campaign"),
    _key("day"),
    _needed("amount", BigInteger),
    _needed("carried", BigInteger),  # added to it for the budget's sake, after a move or a split
    by=("day", "seq"),
)
# For statements, the entries of each month. Credits are taken off `postpaid_spend`.
MONTHLY_SUMS = ("spend", "credits", "postpaid_spend")
months = Table(
    "months",
    metadata,
    _key("advertiser"),
    _key("month"),
    *(_needed(name, BigInteger) for name in MONTHLY_SUMS),
    sqlite_with_rowid=False,
)

# Totals for reports. A `term` is the hash of a query, or 0.
OWNERS = ("day", "campaign", "advertiser", "ad", "site", "product")
REPORTED_SUMS = {
    "impressions": BigInteger,
    "predicted_clicks": Double,
    "clicks": BigInteger,
    "spend": BigInteger,
    "unbilled_clicks": BigInteger,
    "over_budget": BigInteger,
    "credited": BigInteger,
    # These are a report's `orders` and `sales`. They count purchases too.
    "conversions": BigInteger,
    "conversion_value": Double,
    "halo_sales": Double,
}
# Reports leave these out. They count the clicks that passed the limits, and those of them with an impression.
SUMS = REPORTED_SUMS | {"believed_clicks": BigInteger, "viewed_clicks": BigInteger}


def _totals(name: str, *further_keys: Column) -> Table:
    sums = (_needed(measure, kind, "0") for measure, kind in SUMS.items())
    by_advertiser = Index(f"{name}_advertiser", "advertiser", "day")
    return Table(
        name, metadata, *map(_key, OWNERS), *further_keys, *sums, by_advertiser, sqlite_with_rowid=False
    )


totals = _totals("totals")
# The part of the totals that had a query. It has many more rows, so other reports do without it.
term_totals = _totals("term_totals", _key("term", BigInteger))
# What has yet to be added to both. Appending touches one page, and adding touches one for each row.
unsummed = Table("unsummed", metadata, *(Column(column.name, column.type) for column in term_totals.columns))
# The text of the queries that have had a billed click. That of the others is never stored here.
terms = Table("terms", metadata, _key("term", BigInteger), _needed("query"))
traffic = Table(
    "traffic",
    metadata,
    _key("day"),
    _key("site"),
    _needed("requests", BigInteger),
    _needed("filled", BigInteger),
    _needed("predicted_clicks", Double),
)

# Sales. A `viewer` is the keyed hash of a user, which is removed once it can no longer decide a sale.
user_clicks = Table(
    "user_clicks",
    metadata,
    _key("viewer", BigInteger),
    _key("decision", LargeBinary),
    _key("position", Integer),
    _needed("time", Double),
    *map(_needed, OWNERS),
    _needed("term", BigInteger),
    Index("user_clicks_time", "time"),
    sqlite_with_rowid=False,
)
orders = Table(
    "orders",
    metadata,
    _key("order_id"),
    Column("viewer", BigInteger),
    Column("time", Double),  # of its purchase
    _needed("fields", LargeBinary),  # see `billing.orders.Order`
)
_HAS_VIEWER = orders.c.viewer.is_not(None)
Index("orders_viewer", orders.c.viewer, sqlite_where=_HAS_VIEWER, postgresql_where=_HAS_VIEWER)
Index("orders_time", orders.c.time, sqlite_where=_HAS_VIEWER, postgresql_where=_HAS_VIEWER)

# Pruned once they expire. `seen` holds impressions and orders, and `tallies` who clicked which ad lately.
seen = Table(
    "seen",
    metadata,
    _key("key", LargeBinary),
    _needed("expires", Double),
    Index("seen_expires", "expires"),
    sqlite_with_rowid=False,
)
tallies = Table(
    "tallies",
    metadata,
    _key("key", LargeBinary),
    _needed("tally", LargeBinary),
    _needed("expires", Double),
    Index("tallies_expires", "expires"),
    sqlite_with_rowid=False,
)
# What each worker has set aside, for a campaign or an advertiser whose money is running out.
reservations = _followed(
    "reservations",
    _key("kind"),
    _key("subject", BigInteger),
    _key("issuer", BigInteger),
    _needed("amount", Double),
    _needed("time", Double),
)
views = Table(
    "views",
    metadata,
    _key("day"),
    _key("viewer", BigInteger),
    _key("subject", BigInteger),  # the key of an ad or a campaign, as a signed number
    _needed("count", BigInteger),
    _needed("cap", BigInteger),
    _needed("seq", BigInteger),
)
_AT_CAP = views.c.count >= views.c.cap
Index("views_at_cap", views.c.seq, sqlite_where=_AT_CAP, postgresql_where=_AT_CAP)
