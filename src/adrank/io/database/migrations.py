"""Brings a ledger from each format to the next, in one transaction.

A step may use the tables of `schema.py` only while they are still as its format has them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sql
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Connection

from adrank.core.calendar import Calendar
from adrank.core.keys import as_signed, key_of
from adrank.core.table import Table
from adrank.io import container
from adrank.io.database import schema
from adrank.io.database.connection import Database, Reader
from adrank.io.rows import StoredAds, TableRow
from adrank.io.schema import free_name

_STAND_IN = "\x1f"
_BUDGETS_1 = sql.table("budgets", *map(sql.column, ("campaign", "daily", "total")))
_VIEWS_1 = sql.table("views", *map(sql.column, ("viewer", "ad", "day", "count", "cap", "seq")))
_OWNERS_1 = ("day", "campaign", "advertiser", "ad", "site")
_SUMS_1 = (
    *("impressions", "predicted_clicks", "clicks", "spend", "unbilled_clicks", "over_budget", "credited"),
    *("conversions", "conversion_value"),
)
# A token lasts a day, so it may still be billed against either of this many days.
_OPEN_DAYS = 2


def migrate(database: Database) -> None:
    stored_format = schema.settings.c.name == "format"
    with database.exclusive(idle_seconds=0) as connection:
        version = int(
            connection.execute(sql.select(schema.settings.c.value).where(stored_format)).scalar_one()
        )
        for step in range(version, schema.FORMAT_VERSION):
            _STEPS[step](connection, Operations(MigrationContext.configure(connection)))
        connection.execute(
            schema.settings.update().where(stored_format), {"value": str(schema.FORMAT_VERSION)}
        )


def _to_format_2(connection: Connection, operations: Operations) -> None:
    """Advertisers and campaigns become records, and a campaign's id is now unique within its advertiser."""
    budgets = {row.campaign: row for row in connection.execute(sql.select(_BUDGETS_1))}
    views = [row._asdict() for row in connection.execute(sql.select(_VIEWS_1))]
    edits = connection.execute(sql.text("SELECT ad, fields, seq FROM edits")).all()
    connection.execute(
        sql.text("CREATE TABLE totals_1 AS SELECT * FROM totals UNION ALL SELECT * FROM unsummed")
    )
    for name in ("budgets", "spent", "views", "edits", "totals", "unsummed"):
        operations.drop_table(name)
    for table, name, kind, default in (
        ("counters", "catalog_seq", sql.BigInteger, "0"),
        ("entries", "from_balance", sql.BigInteger, "0"),
        ("entries", "product", sql.Text, ""),
        ("entries", "term", sql.BigInteger, "0"),
    ):
        operations.add_column(table, sql.Column(name, kind, nullable=False, server_default=default))
    schema.metadata.create_all(connection)
    _copy_totals(connection)
    operations.drop_table("totals_1")
    _count_months(connection)
    _make_orders(connection)
    for index in schema.entries.indexes:
        index.create(connection)
    _move_repeat_windows(connection)
    connection.execute(schema.counters.update().values(catalog_seq=schema.counters.c.seq))
    for view in views:
        view["subject"] = as_signed(key_of(view.pop("ad")))
    _insert(connection, schema.views, views)
    _recount_spend(connection)
    _make_records(connection, _convert_ads(connection, edits), budgets)


def _insert(connection: Connection, table: sql.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def _copy_totals(connection: Connection) -> None:
    """Fills the new totals, and notes from them whose each ad has been."""
    old = sql.table("totals_1", *map(sql.column, _OWNERS_1 + _SUMS_1))
    owners = [old.c[name] for name in _OWNERS_1]
    sums = sql.select(*owners, sql.literal(""), *(sql.func.sum(old.c[name]) for name in _SUMS_1))
    columns = [*_OWNERS_1, "product", *_SUMS_1]
    connection.execute(schema.totals.insert().from_select(columns, sums.group_by(*owners)))
    ads = sql.select(old.c.ad, sql.func.max(old.c.advertiser), sql.literal("")).group_by(old.c.ad)
    connection.execute(schema.former_ads.insert().from_select(["ad", "advertiser", "origin"], ads))


def _count_months(connection: Connection) -> None:
    """Every advertiser of format 1 is postpaid."""
    zone = connection.scalars(sql.select(schema.settings.c.value).filter_by(name="time_zone")).one()
    calendar = Calendar(zone)
    entries = schema.entries.c
    charges = sql.select(entries.advertiser, entries.time, entries.charged).where(entries.charged != 0)
    spend: Counter[tuple[str, str]] = Counter()
    for piece in Reader(connection).pieces(charges):
        for advertiser, time, charged in piece:
            spend[advertiser, calendar.month(time)] += charged
    rows = [
        {"advertiser": advertiser, "month": month, "spend": 0, "credits": 0, "postpaid_spend": amount}
        for (advertiser, month), amount in spend.items()
    ]
    _insert(connection, schema.months, rows)


def _make_orders(connection: Connection) -> None:
    """A conversion that names its order can still be replaced by that order's purchase."""
    entries = schema.entries.c
    conversions = defaultdict(list)
    for entry in connection.execute(
        sql.select(schema.entries).where(entries.kind.startswith("conversion"), entries.note != "")
    ):
        owners = [getattr(entry, name) for name in (*_OWNERS_1, "product", "term")]
        conversions[entry.note].append({"owners": owners, "value": entry.value})
    rows = [
        {"order_id": order_id, "fields": msgspec.json.encode({"conversions": of_order})}
        for order_id, of_order in conversions.items()
    ]
    _insert(connection, schema.orders, rows)


def _move_repeat_windows(connection: Connection) -> None:
    """Format 1 kept who had clicked which ad in `seen`, under a "c" and a hash of 16 bytes."""
    seen = schema.seen
    is_click = (seen.c.key >= b"c") & (seen.c.key < b"d") & (sql.func.length(seen.c.key) == 17)
    rows = [
        {"key": key, "tally": msgspec.msgpack.encode({"expiries": [expires]}), "expires": expires}
        for key, expires in connection.execute(sql.select(seen).where(is_click))
    ]
    _insert(connection, schema.tallies, rows)
    connection.execute(seen.delete().where(is_click))


def _recount_spend(connection: Connection) -> None:
    """Format 1 had spend by campaign id alone, but its totals also name the advertiser."""
    totals = schema.totals
    is_stand_in = totals.c.advertiser.startswith(_STAND_IN) | totals.c.campaign.startswith(_STAND_IN)
    advertiser = sql.case((is_stand_in, ""), else_=totals.c.advertiser).label("advertiser")
    for day in (totals.c.day, sql.literal(schema.ALL_TIME)):
        rows = sql.select(advertiser, totals.c.campaign, day.label("day"), totals.c.spend).subquery()
        owner = (rows.c.advertiser, rows.c.campaign, rows.c.day)
        sums = sql.select(*owner, sql.func.sum(rows.c.spend), sql.literal(0), sql.literal(0)).group_by(*owner)
        connection.execute(schema.spent.insert().from_select(schema.spent.columns.keys(), sums))


def _convert_ads(connection: Connection, old_edits: Sequence[Any]) -> dict[str, tuple[str, str]]:
    """Takes budgets out of the stored ads, and returns each live ad's advertiser and campaign."""
    owners = {}
    for data in connection.scalars(sql.select(schema.inventory.c.ads)).all():
        stored = container.from_bytes(bytearray(data), StoredAds, container.ADS, "The ledger")[0]
        ads = stored.table
        names = zip(ads.texts("advertiser_id"), ads.texts("campaign_id"), strict=True)
        owners = dict(zip(ads.ids.tolist(), names, strict=True))
        stored.table = Table(ads.ids, ads.keys, _columns_2(ads.labels), _columns_2(ads.numbers))
        connection.execute(schema.inventory.update(), {"ads": container.to_bytes(stored, container.ADS)})
        _insert(connection, schema.settings, [{"name": "ads_checksum", "value": stored.checksum()}])
    edits = []
    for ad_id, fields, seq in old_edits:
        owners.pop(ad_id, None)
        ad = msgspec.json.decode(fields, type=TableRow) if fields else TableRow()
        if fields:
            owners[ad_id] = (ad.first("advertiser_id") or "", ad.first("campaign_id") or "")
            fields = msgspec.json.encode(TableRow(*map(_columns_2, msgspec.structs.astuple(ad))))
        copies = {name: ad.first(f"{name}_id") for name in ("advertiser", "campaign", "product")}
        edits.append({"ad": ad_id, "fields": fields, "seq": seq, "text_seq": seq, **copies})
    _insert(connection, schema.edits, edits)
    return owners


def _columns_2(columns: dict[str, Any]) -> dict[str, Any]:
    return {
        free_name(name): column
        for name, column in columns.items()
        if name not in ("daily_budget", "total_budget")
    }


def _make_records(
    connection: Connection, owners: dict[str, tuple[str, str]], budgets: dict[str, Any]
) -> None:
    spent = schema.spent
    last_days = sql.select(spent.c.day).distinct().order_by(spent.c.day.desc()).limit(_OPEN_DAYS)
    days = {schema.ALL_TIME, *connection.scalars(last_days)}
    # By campaign id, day and advertiser.
    spend: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for row in connection.execute(sql.select(spent).where(spent.c.day.in_(days))):
        spend[row.campaign][row.day][row.advertiser] = row.amount
    live = defaultdict(set)
    for advertiser, campaign in owners.values():
        if campaign:
            live[campaign].add(advertiser)

    campaigns = []
    for campaign in live.keys() | budgets.keys():
        heirs = sorted(live.get(campaign) or spend[campaign][schema.ALL_TIME] or [""])
        records = _split(campaign, heirs, budgets.get(campaign), spend[campaign][schema.ALL_TIME])
        if campaign in budgets:
            _share_what_is_left(connection, records[: len(heirs)], budgets[campaign], spend[campaign])
        campaigns += records
    _insert(connection, schema.campaigns, campaigns)
    names = {advertiser for advertiser, _ in owners.values()} | {row["advertiser"] for row in campaigns}
    postpaid = {"prepaid": False, "removed": False, "seq": 0}
    _insert(connection, schema.advertisers, [{"advertiser": name, **postpaid} for name in names if name])


def _share(amount: int, number: int, count: int) -> int:
    """Returns one of `count` parts that differ by a millionth at most, and add up exactly."""
    return (max(amount, 0) + count - 1 - number) // count


def _split(campaign: str, heirs: list[str], budget: Any, spend: dict[str, int]) -> list[dict[str, Any]]:
    """Returns a campaign for each advertiser, with its own spend and an equal share of what is left."""
    blank = dict.fromkeys(["daily_budget", "total_budget", "successor_advertiser", "successor_campaign"])
    common = blank | {
        "campaign": campaign,
        "set_directly": False,
        "is_left_alone": False,
        "removed": False,
        "seq": 0,
    }
    records = [common | {"advertiser": heir} for heir in heirs]
    if budget is None:
        return records
    for number, record in enumerate(records):
        if budget.daily is not None:
            record["daily_budget"] = _share(budget.daily, number, len(heirs))
        if budget.total is not None:
            left = _share(budget.total - sum(spend.values()), number, len(heirs))
            record["total_budget"] = spend.get(heirs[number], 0) + left if len(heirs) > 1 else budget.total
    if "" not in heirs:
        # The ledger turns to this record for the tokens of an advertiser whose ads have left the campaign.
        successor = {"successor_advertiser": heirs[0], "successor_campaign": campaign}
        records.append(common | successor | {"advertiser": "", "removed": True})
    return records


def _share_what_is_left(
    connection: Connection, heirs: list[dict[str, Any]], budget: Any, spend: dict[str, dict[str, int]]
) -> None:
    """Sets `carried` so that each heir has an equal share of what was left, in all and on each open day."""
    spent = schema.spent
    for day, by_advertiser in spend.items():
        old_limit, field = (
            (budget.total, "total_budget") if day == schema.ALL_TIME else (budget.daily, "daily_budget")
        )
        if old_limit is None:
            continue
        for number, heir in enumerate(heirs):
            left = _share(old_limit - sum(by_advertiser.values()), number, len(heirs))
            amount = by_advertiser.get(heir["advertiser"], 0)
            # A lone heir takes over all that was spent, even beyond the budget.
            counted = sum(by_advertiser.values()) if len(heirs) == 1 else heir[field] - left
            if counted != amount:
                owner = {"advertiser": heir["advertiser"], "campaign": heir["campaign"], "day": day}
                connection.execute(spent.delete().filter_by(**owner))
                _insert(
                    connection, spent, [owner | {"amount": amount, "carried": counted - amount, "seq": 0}]
                )


# By the format that each step starts from.
_STEPS: dict[int, Callable[[Connection, Operations], None]] = {1: _to_format_2}
