"""A marketplace on loopback: feeds under traffic, many wallets, hard kills, and a seller's report."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from servers import running, wrk

import adrank
from adrank.billing.spending import spending
from adrank.billing.upkeep import sum_up
from adrank.billing.wallets import Transfer, book
from adrank.catalog.editing import put_advertiser
from adrank.io.database import schema
from adrank.io.state import State

SELLERS = 5_000
CAMPAIGNS = 50_000
# One product in this many is advertised.
ADVERTISED = 10
# Eight connections that pause for this long make about 400 requests a second.
PAUSE_MS = 18


def server(folder, state, *more, workers=2):
    return running(["adrank", "serve", "--state", folder / state, "--workers", workers, *more], folder)


def titles(data, count):
    """Returns real titles, each with a model number once they repeat."""
    real = pl.read_parquet(data / "homedepot" / "ads.parquet")["title"]
    numbers = pl.int_range(count, eager=True)
    return real.gather(numbers % len(real)) + " M" + (numbers // len(real)).cast(pl.String)


def write_requests(data, folder):
    queries = pl.read_parquet(data / "homedepot" / "judgments.parquet")["query"].unique().sort().shuffle(0)
    bodies = (
        json.dumps({"query": query, "user_id": str(number % 5_000)}) for number, query in enumerate(queries)
    )
    (folder / "requests").write_text("\n".join(bodies))


def feed_table(data, count):
    """Returns a Google Merchant feed of many sellers."""
    number = pl.int_range(count)
    return pl.DataFrame({"title": titles(data, count)}).with_columns(
        id=pl.format("p{}", number),
        advertiser_id=pl.format("s{}", number * SELLERS // count),
        description=pl.format("<p>{}, <b>new</b> in its box.</p>", "title"),
        link=pl.format("https://shop.example/p{}", number),
        price=pl.format("{}.99 USD", number % 500),
        availability=pl.lit("in_stock"),
    )


def an_hour_later(table):
    """Of the 5% that have changed, three fifths have a new price, and a fifth each a new stock or title."""
    lot = pl.lit(np.random.default_rng(1).random(table.height))
    return table.with_columns(
        price=pl.when(lot < 0.03).then(pl.lit("0.50 USD")).otherwise("price"),
        availability=pl.when(lot.is_between(0.03, 0.04))
        .then(pl.lit("out_of_stock"))
        .otherwise("availability"),
        title=pl.when(lot.is_between(0.04, 0.05)).then("New " + pl.col("title")).otherwise("title"),
    )


def timed_sync(path, state):
    start = time.perf_counter()
    command = [sys.executable, "-m", "adrank", "products", "sync", path, "--state", state, "--json"]
    report = json.loads(subprocess.check_output(command))
    return f"{time.perf_counter() - start:.1f} s", report


def wait_until_indexed(state):
    """Waits until the deployment has stayed the same for longer than it takes to index."""
    while time.time() - (state / "serving.json").stat().st_mtime < 30:
        time.sleep(1)


def feeds(data, folder, _):
    for count in (100_000, 1_000_000):
        table = feed_table(data, count)
        table.write_csv(folder / "first.tsv", separator="\t")
        an_hour_later(table).write_csv(folder / "hourly.tsv", separator="\t")
        state = folder / f"feeds-{count}"
        with server(folder, state.name) as (http, _), ThreadPoolExecutor(1) as pool:
            print(f"{count:,} products, first sync:", *timed_sync(folder / "first.tsv", state))
            start = time.perf_counter()
            for (seller,), advertised in table.gather_every(ADVERTISED).group_by("advertiser_id"):
                http.put(f"/v1/advertisers/{seller}", json={"billing": "postpaid"})
                campaign = {"products": advertised["id"].to_list(), "bid": 0.5, "daily_budget": 100}
                http.put(f"/v1/advertisers/{seller}/campaigns/all", json=campaign).raise_for_status()
            print(f"  {SELLERS:,} sellers make a campaign in {time.perf_counter() - start:.0f} s")
            wait_until_indexed(state)

            def load(http=http):
                return wrk(http, folder / "requests", connections=8, seconds=30, pause_ms=PAUSE_MS)

            print("  traffic alone:", load())
            loaded = pool.submit(load)
            time.sleep(1)
            print("  hourly sync:", *timed_sync(folder / "hourly.tsv", state))
            print("  traffic during it and the new index:", loaded.result())


def wallets(data, folder, _):
    """The same ads of the same sellers, with and without campaigns, budgets and balances."""
    number = pl.int_range(2 * CAMPAIGNS)
    plain = pl.DataFrame({"title": titles(data, 2 * CAMPAIGNS)}).with_columns(
        ad_id=number,
        advertiser_id=number // 20,
        bid=0.1 + number % 97 / 50,
        url=pl.lit("https://shop.example/"),
    )
    funded = plain.with_columns(campaign_id=number // 2, daily_budget=1e4)
    with ExitStack() as stack:
        servers = {}
        for name, ads in (("without", plain), ("with", funded)):
            adrank.train(ads=ads).save(folder / name)
            servers[name], _ = stack.enter_context(server(folder, f"{name}-wallets", folder / name))
        with State(folder / "with-wallets").database.writing() as transaction:
            for seller in map(str, range(SELLERS)):
                put_advertiser(transaction, seller, {"prepaid": True})
                book(transaction, Transfer(seller, "top-up", "first", time.time(), 10**10))
        rates = {name: [] for name in servers}
        for _ in range(6):
            for name, http in servers.items():
                rates[name].append(wrk(http, folder / "requests", seconds=5, click_every=50)["a second"])
    for name, of_turns in rates.items():
        print(f"decisions a second {name} wallets: {np.median(of_turns[1:]):,.0f}", of_turns[1:])


class Shoppers:
    """Clicks, tops up and buys. What a kill left unanswered is sent again."""

    def __init__(self, sellers):
        self.sellers = sellers
        self.unanswered = []
        self.top_ups = Counter()
        self.accepted = Counter()  # by token or order

    def calls(self, http):
        """Returns what one shopper has the backend and the operator send."""
        user = os.urandom(8).hex()
        ads = http.post("/v1/rank", json={"query": "red shoes", "user_id": user}).json()["ads"]
        items = [{"product_id": ad["product_id"], "price": 7} for ad in ads[:1]]
        events = [{"type": "click", "token": ad["token"]} for ad in ads]
        events += [{"type": "purchase", "user_id": user, "order_id": user, "items": items}] * len(items)
        top_up = {"amount": 0.4, "reference": user}
        return [
            ("/v1/events", {"events": events}),
            (f"/v1/advertisers/{random.choice(self.sellers)}/top-ups", top_up),
        ]

    def run(self, http, stop):
        calls = []
        try:
            while calls or not stop.is_set():
                calls = calls or self._next_calls(http)
                path, body = calls[0]
                answer = http.post(path, json=body)
                if answer.status_code != 503:
                    self._note(path, body, answer.raise_for_status().json())
                    calls.pop(0)
        except httpx.TransportError:
            self.unanswered.append(calls)

    def _next_calls(self, http):
        try:
            return self.unanswered.pop() or self.calls(http)
        except IndexError:
            return self.calls(http)

    def _note(self, path, body, answer):
        if "top-ups" in path:
            self.top_ups[answer["advertiser_id"]] += round(body["amount"] * 1e6)
        for event, result in zip(body.get("events", []), answer.get("results", []), strict=True):
            self.accepted[event.get("token") or event["order_id"]] += result["status"] == "accepted"


def kills(_, folder, ledger, count=100):
    """On PostgreSQL, one of two servers is killed while the other serves on."""
    options = ["--ledger", ledger] if ledger else []
    workers = 1 if ledger else 2
    shoppers = Shoppers([f"s{number}" for number in range(10)])
    with ExitStack() as stack:
        others = [stack.enter_context(server(folder, "other", *options, workers=1))[0]] if ledger else []
        for turn in range(count + 1):
            with server(folder, "killed", *options, workers=workers) as (http, process):
                for seller in () if turn else shoppers.sellers:
                    http.put(f"/v1/products/{seller}", json={"advertiser_id": seller, "title": "Red shoes"})
                    http.put(f"/v1/advertisers/{seller}/campaigns/c", json={"products": [seller], "bid": 0.3})
                stop = threading.Event()
                with ThreadPoolExecutor(8) as pool:
                    clients = [
                        pool.submit(shoppers.run, target, stop) for target in ([http, *others] * 8)[:8]
                    ]
                    time.sleep(random.uniform(0.2, 0.8) if turn < count else 3)
                    if turn < count:
                        os.killpg(process.pid, signal.SIGKILL)
                    stop.set()
                for client in clients:
                    client.result()
    print(
        f"{count} kills on {'PostgreSQL' if ledger else 'SQLite'}:", audit(State(folder / "killed"), shoppers)
    )


def audit(state, shoppers):
    """Checks every balance against its entries, and the reports against both."""
    rows = state.database.rows
    expected = Counter()
    for transfer in rows(schema.transfers.select()):
        expected[transfer.advertiser] += transfer.amount
    assert expected == shoppers.top_ups and not any(shoppers.unanswered)
    clicks = rows(schema.entries.select())
    charged = Counter()
    for entry in clicks:
        charged[entry.advertiser] += entry.charged
    expected.subtract(charged)
    balances = {row.advertiser: row.balance for row in rows(schema.advertisers.select())}
    assert balances == dict(expected) and min(balances.values()) >= 0
    assert max(shoppers.accepted.values()) == 1
    report = spending(state.database, ["advertiser"])
    assert {row["advertiser_id"]: round(row["spend"] * 1e6) for row in report} == charged
    assert {row.advertiser: row.spend for row in rows(schema.months.select())} == charged
    # Each shopper buys the product of its first click, which is a sale if that click was billed.
    sales = sum(entry.position == 1 and not entry.note for entry in clicks)
    assert (sum(row["orders"] for row in report), sum(row["sales"] for row in report)) == (sales, 7 * sales)
    refused = sum(entry.note == "over_budget" for entry in clicks)
    return f"{len(clicks):,} clicks, {refused:,} without funds; {sales:,} sales; all balances right"


def reports(_, folder, ledger):
    """Each day, each of 200 sellers has 20 ads with 5 search terms each."""
    today = date.today()
    rows = [
        dict.fromkeys(schema.SUMS, 1)
        | {
            "advertiser": f"s{ad // 20}",
            "campaign": "c",
            "ad": str(ad),
            "product": str(ad),
            "site": "",
            "term": term,
        }
        for ad in range(4_000)
        for term in range(1, 6)
    ]
    with server(folder, "reports", *(["--ledger", ledger] if ledger else [])) as (http, _):
        database = State(folder / "reports").database
        with database.writing() as transaction:
            transaction.insert(schema.terms, [{"term": term, "query": f"q{term}"} for term in range(1, 6)])
        for days in (range(31), range(31, 365)):
            for age in days:
                with database.writing() as transaction:
                    day = {"day": (today - timedelta(age)).isoformat()}
                    transaction.insert(schema.unsummed, [row | day for row in rows])
                sum_up(database)
            times = {by: [] for by in ("campaign,day", "product", "query")}
            for seller in range(100):
                for by, seconds in times.items():
                    answer = http.get("/v1/reports", params={"by": by, "advertiser_id": f"s{seller}"})
                    seconds.append(answer.raise_for_status().elapsed.total_seconds())
            print(
                f"{days.stop} days:",
                {by: f"{1e3 * np.median(seconds):.1f} ms" for by, seconds in times.items()},
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (feeds, wallets, kills, reports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="*", default=list(parts))
    parser.add_argument("--ledger", help="an empty PostgreSQL database, for one of `kills` and `reports`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_requests(args.data, Path(name))
        for part in args.parts:
            parts[part](args.data, Path(name), args.ledger)
