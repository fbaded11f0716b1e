"""State folders that earlier releases wrote, on SQLite and as the same tables in PostgreSQL."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect

from adrank.billing.spending import spending
from adrank.core.errors import InputError
from adrank.events.outcomes import CLICK_TIME, ServedLog
from adrank.io.atomic import locked
from adrank.io.state import State

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def restore(tmp_path):
    def copy(name, ledger=None):
        folder = shutil.copytree(SAMPLES / name, tmp_path / "state")
        shutil.copy(next(folder.glob("models/*")), tmp_path / "model")
        if ledger:
            move_to_postgres(folder, ledger)
        return json.loads((folder / "answers.json").read_text("utf-8"))

    return copy


def move_to_postgres(folder, address):
    """Format 1 made its tables with the same statements in both databases."""
    import psycopg

    with closing(sqlite3.connect(folder / "ledger.sqlite")) as source, psycopg.connect(address) as target:
        for kind, name, statement in source.execute(
            "SELECT type, name, sql FROM sqlite_master WHERE sql > ''"
        ):
            is_copy = name == "unsummed"
            target.execute(
                "CREATE TABLE unsummed AS TABLE totals LIMIT 0"
                if is_copy
                else statement.replace("WITHOUT ROWID", "")
            )
            for row in source.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                target.execute(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(row))})", row)
        target.execute("INSERT INTO settings VALUES ('secrets', %s)", [(folder / "secrets.json").read_text()])
    (folder / "ledger.sqlite").unlink()
    (folder / "state.json").write_text(json.dumps({"format": 1, "ledger": address}))


def only_like(old_rows, rows):
    """Returns the rows with only the columns that an earlier release had."""
    return [{name: row[name] for name in old_rows[0]} for row in rows]


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("ledger-*")))
def test_a_state_of_every_format_opens_whole(name, restore, start):
    answers = restore(name)
    server = start()
    ads = [{"token": token} for token in answers["tokens"]]
    totals = spending(server.state.database, ["day", "campaign"])
    assert only_like(answers["spend"], totals) == answers["spend"]
    assert [row["sales"] for row in totals] == [row["conversion_value"] for row in answers["spend"]]
    log = ServedLog([server.state])
    (rows,) = log.parts()
    assert (rows.height, rows[CLICK_TIME].count(), len(log.pages)) == (6, 3, 1)
    assert server.send("click", ads[0], ads[4]) == ["duplicate", "accepted"]
    assert server.send("conversion", ads[0], order_id="o1") == ["duplicate"]
    assert server.ids() == ["a", "b", "c"]
    assert server.ids(user_id="u1") == ["a", "b"]
    assert server.put("a")["total_budget"] == 5


def test_a_purchase_replaces_a_conversion_of_format_1(restore, start, ledger):
    restore("ledger-1-log-1", ledger)
    server = start(ledger, currency="EUR")
    assert server.report("ad", "sales")["a"] == [12.5]
    assert server.send("click", server.rank(user_id="u2")[0]) == ["accepted"]
    items = [{"product_id": "a", "price": 3}]
    server.send_events({"type": "purchase", "user_id": "u2", "order_id": "o1", "items": items})
    assert server.report("ad", "orders", "sales")["a"] == [1, 3]
    assert server.call("GET", "reports")["currency"] == "EUR"


def test_orders_and_products_of_format_2_open_whole(restore, start):
    restore("ledger-2-log-1")
    server = start()
    assert server.report("ad", "sales")["a"] == [12.5 + 2 * 2]
    server.send_events(
        {"type": "refund", "order_id": "o2", "refund_id": "r2", "items": [{"product_id": "a"}]}
    )
    assert server.report("ad", "sales")["a"] == [12.5 + 2]
    assert server.call("GET", "products/hat-s")["price"] == 9.5


def test_a_campaign_that_spanned_advertisers_becomes_one_for_each(restore, start, ledger):
    """Of a total of 10 and a daily 4, acme spent 1.2, bolt 0.4 and cove 0.2. Cove and dune have no ads."""
    answers = restore("shared-campaign", ledger)
    server = start(ledger, pacing=False)
    assert (
        only_like(answers["spend"], spending(server.state.database, ["advertiser", "day"]))
        == answers["spend"]
    )
    assert server.call("GET", "advertisers/acme/statements/2026-03")["postpaid_spend"] == 1.2
    # An ad that was removed under format 1 keeps its id from other sellers.
    server.with_key("advertiser", "acme").call("PUT", "ads/c", 404, title="Red shoes")
    acme, bolt = (server.call("GET", f"advertisers/{name}/campaigns/Brand") for name in ("acme", "bolt"))
    fields = ("spend", "total_budget", "daily_budget", "budget_left")
    assert [acme[field] for field in fields] == [1.2, 5.3, 2, 1.1]
    assert [bolt[field] for field in fields] == [0.4, 4.5, 2, 1.1]
    assert server.call("GET", "advertisers/acme")["billing"] == "postpaid"
    # A feature that had the name of a campaign's term is kept under another.
    assert server.call("GET", "ads/a")["campaign_status_other"] == "x"

    def billed(ad_id):
        return server.send("click", *({"token": token} for token in answers["tokens"][ad_id])).count(
            "accepted"
        )

    # Their prices are 0.4, 0.2, 0.6 and 0.01. Those without an ad draw on acme's share.
    assert list(map(billed, "bcad")) == [2, 5, 0, 6]


def test_a_converted_ledger_has_the_tables_of_a_new_one(restore, request, tmp_path, ledger):
    restore("ledger-1-log-1", ledger)
    new_ledger = ledger and request.getfixturevalue("postgres").database()
    converted = tables_of(State(tmp_path / "state"))
    new = tables_of(State.prepare(tmp_path / "new", new_ledger, None))
    assert converted == new


def tables_of(state):
    with state.database.reading() as reader:
        inspector = inspect(reader.connection)
        return {
            table: (
                [column["name"] for column in inspector.get_columns(table)],
                inspector.get_pk_constraint(table)["constrained_columns"],
                [index["column_names"] for index in inspector.get_indexes(table)],
            )
            for table in inspector.get_table_names()
        }


def test_a_ledger_is_not_converted_under_a_running_server(restore, tmp_path):
    restore("ledger-1-log-1")
    with locked(tmp_path / "state" / ".running"), pytest.raises(InputError, match="Stop that first"):
        State(tmp_path / "state").database.counters()
