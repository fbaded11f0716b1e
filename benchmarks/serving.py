"""The server on loopback: decisions and durable clicks a second, edits, hard kills, and model swaps."""

import argparse
import hmac
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

import httpx
import lightgbm
import numpy as np
import polars as pl
import psutil
from retrieval import click_log, grown
from servers import running, wrk

import adrank
from adrank.billing.events import Ticket
from adrank.billing.spending import spending
from adrank.catalog.ids import STAND_IN
from adrank.io.database import schema
from adrank.io.state import Secrets, State
from adrank.server.tokens import TokenCodec

CLICKS = 400_000
DECISIONS_A_CLICK = 50
EDITS = 10_000


def ours(folder, workers, state="state", model="model", *more):
    return running(
        ["adrank", "serve", folder / model, "--state", folder / state, "--workers", workers, *more], folder
    )


def theirs(folder, workers):
    return running(["uvicorn", "glue_service:app", "--workers", workers, "--no-access-log"], folder)


def prepare(data, folder):
    ads, judgments = (
        pl.read_parquet(data / "homedepot" / f"{name}.parquet") for name in ("ads", "judgments")
    )
    rng = np.random.default_rng(0)
    ads = ads.with_columns(
        bid=rng.uniform(0.1, 2, len(ads)).round(2), url="https://shop.example/" + pl.col("ad_id")
    )
    ads = ads.with_columns(campaign_id=pl.int_range(pl.len()) // 50, daily_budget=1e6, total_budget=1e7)
    ads.write_parquet(folder / "ads.parquet")
    log = click_log(judgments)
    log.write_parquet(folder / "log.parquet")
    adrank.train(log, ads=ads).save(folder / "model")
    adrank.train(log, ads=ads, method="boosted", C=0.004).save(folder / "other")
    X = rng.normal(size=(20_000, 30)).astype(np.float32)
    labelled = lightgbm.Dataset(X, X[:, :9].sum(axis=1) > rng.normal(size=len(X)))
    lightgbm.train({"objective": "binary", "verbosity": -1}, labelled).save_model(folder / "booster.txt")
    queries = judgments["query"].unique().sort().shuffle(0)
    bodies = (json.dumps({"query": query, "user_id": str(rng.integers(5_000))}) for query in queries)
    (folder / "requests").write_text("\n".join(bodies))


def decisions(folder):
    for name, server in (("adrank", ours), ("glue", theirs)):
        with server(folder, 2) as (http, _):
            # The glue compiles on its first requests.
            for _ in range(1 if name == "adrank" else 5):
                wrk(http, folder / "requests", seconds=5)
            for connections in (64, 4):
                print(
                    f"decisions, {name}, {connections} connections",
                    wrk(http, folder / "requests", connections),
                )


def against_release(folder, python):
    """Each version serves a model that it trained itself, with budgets on and 2% of decisions clicked."""
    tables = [folder / "log.parquet", "--ads", folder / "ads.parquet"]
    subprocess.run(
        [python, "-m", "adrank", "train", *tables, "-o", folder / "released"],
        check=True,
        stdout=subprocess.DEVNULL,
        # On threads, 0.1.0 can deadlock while it imports SciPy.
        env=os.environ | {"ADRANK_THREADS": "1"},
    )
    for turn in range(3):
        for model, interpreter in (("released", python), ("model", sys.executable)):
            command = [
                "adrank",
                "serve",
                folder / model,
                "--state",
                folder / f"{model}-{turn}",
                "--workers",
                2,
            ]
            with running(command, folder, interpreter) as (http, _):
                wrk(http, folder / "requests", seconds=3, click_every=DECISIONS_A_CLICK)
                print(
                    f"decisions and clicks, {model}",
                    wrk(http, folder / "requests", click_every=DECISIONS_A_CLICK),
                )


def edits(folder):
    """Times edits of bids, statuses and budgets, and then weighs the memory that is a worker's alone."""
    ads = pl.read_parquet(folder / "ads.parquet")
    for count in (1_000, 1_000_000):
        table = grown(ads.select("ad_id", "title"), max(count, len(ads))).head(count)
        table = table.with_columns(bid=1.0, campaign_id=pl.int_range(pl.len()) // 50, total_budget=1e6)
        adrank.train(folder / "log.parquet", ads=table).save(folder / "edited")
        changes = {
            "bid": lambda number: 1 + number / EDITS,
            "status": lambda number: ("paused", "active")[number % 2],
            "total_budget": lambda number: 1e6 + number,
        }
        with ours(folder, 2, f"edited-{count}", "edited") as (http, process):
            times = {field: [] for field in changes}
            ad_ids = table["ad_id"].sample(EDITS, with_replacement=True, seed=0)
            for number, (ad_id, field) in enumerate(zip(ad_ids, cycle(changes), strict=False)):
                start = time.perf_counter()
                http.put(f"/v1/ads/{ad_id}", json={field: changes[field](number)}).raise_for_status()
                times[field].append(1e3 * (time.perf_counter() - start))
            load = wrk(http, folder / "requests", seconds=5)
            _, *workers = psutil.Process(process.pid).children()
            private = [worker.memory_full_info().uss >> 20 for worker in workers]
        medians = {field: f"{np.median(milliseconds):.2f} ms" for field, milliseconds in times.items()}
        size = (folder / "edited").stat().st_size >> 20
        print(f"{count:,} ads: edits {medians}; private MB of workers {private}, model {size} MB; then", load)


def click_paths(folder, state, tag):
    codec = TokenCodec(State(folder / state).read("secrets.json", Secrets))
    ads = pl.read_parquet(folder / "ads.parquet")
    rows = ads.select("ad_id", "campaign_id").sample(CLICKS, with_replacement=True).rows()
    now = time.time()
    tickets = (
        Ticket(
            decision=f"{tag}{number:015}".encode(),
            position=1,
            time=now,
            price=500_000,
            ctr=0.1,
            viewer=number + 1,
            cap=0,
            from_bot=False,
            campaign=str(campaign),
            advertiser=STAND_IN + ad,
            ad=ad,
            site="",
        )
        for number, (ad, campaign) in enumerate(rows)
    )
    (folder / f"clicks-{tag}").write_text("\n".join(f"/v1/click/{codec.seal(ticket)}" for ticket in tickets))
    return folder / f"clicks-{tag}"


def clicks(folder):
    for workers in (1, 2):
        with ours(folder, workers, f"clicked-{workers}") as (http, _):
            time.sleep(2)
            result = wrk(http, click_paths(folder, f"clicked-{workers}", "a"))
        billed = sum(
            row["clicks"] for row in spending(State(folder / f"clicked-{workers}").database, ["day"])
        )
        print(f"clicks, adrank, {workers} workers", result, "billed", billed)
        for path in folder.glob("glue.sqlite*"):
            path.unlink()
        with sqlite3.connect(folder / "glue.sqlite") as ledger:
            ledger.executescript(
                "CREATE TABLE clicks (id TEXT PRIMARY KEY, ad, price);"
                "CREATE TABLE budgets (ad INTEGER PRIMARY KEY, remaining)"
            )
            ledger.executemany("INSERT INTO budgets VALUES (?, 1e12)", [(row,) for row in range(54_000)])
        texts = (f"{number:032x}-1-{number * 7919 % 54_000}-500000" for number in range(CLICKS))
        paths = (
            f"/v1/click/{text}.{hmac.digest(b'secret', text.encode(), 'sha256').hex()[:32]}" for text in texts
        )
        (folder / "clicks").write_text("\n".join(paths))
        with theirs(folder, workers) as (http, _):
            time.sleep(5)
            print(f"clicks, a commit each, {workers} workers", wrk(http, folder / "clicks"))


def shared_clicks(folder, ledger):
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        servers = [
            stack.enter_context(ours(folder, 1, name, "model", "--ledger", ledger))[0] for name in "ab"
        ]
        results = list(pool.map(wrk, servers, [click_paths(folder, name, name) for name in "ab"], [32, 32]))
    (total,) = spending(State(folder / "a").database, ["day"])
    print("clicks, two servers on PostgreSQL", results, total)


def kills(folder, count=100):
    """Eight clients click until the server dies. What was not answered is sent again after the restart."""
    ads = pl.DataFrame({"ad_id": range(40), "title": "Red shoes", "bid": np.linspace(0.2, 1, 40)})
    adrank.train(ads=ads.with_columns(total_budget=pl.col("ad_id") * 40)).save(folder / "small")
    accepted = Counter()
    acknowledged = {}
    unanswered = []
    rng = np.random.default_rng(0)

    def client(http):
        while True:
            sent = []
            request = {"query": "red shoes", "user_id": os.urandom(8).hex()}
            try:
                with suppress(IndexError):
                    sent = unanswered.pop()
                sent = sent or http.post("/v1/rank", json=request).json()["ads"] * 2
                events = [{"type": "click", "token": ad["token"]} for ad in sent]
                for ad, result in zip(
                    sent, http.post("/v1/events", json={"events": events}).json()["results"], strict=True
                ):
                    if result["status"] == "accepted":
                        accepted[ad["token"]] += 1
                        acknowledged[ad["token"]] = round(ad["price"] * 1e6)
            except httpx.TransportError:
                return unanswered.append(sent)

    for _ in range(count):
        with ours(folder, 2, "killed", "small") as (http, process):
            threads = [threading.Thread(target=client, args=(http,)) for _ in range(8)]
            for thread in threads:
                thread.start()
            time.sleep(rng.uniform(0.2, 0.8))
            os.killpg(process.pid, signal.SIGKILL)
            for thread in threads:
                thread.join()
    state = State(folder / "killed")
    codec = TokenCodec(state.read("secrets.json", Secrets))
    entries = state.database.rows(schema.entries.select())
    charges = {(entry.decision, entry.position): entry.charged for entry in entries}
    for token, price in acknowledged.items():
        ticket = codec.open(token).ticket
        assert charges[ticket.decision, ticket.position] == price
    assert max(accepted.values()) == 1
    charged = Counter()
    for entry in entries:
        charged[entry.ad] += entry.charged
    reported = {row["ad_id"]: round(row["spend"] * 1e6) for row in spending(state.database, ["ad"])}
    spent = state.database.rows(schema.spent.select().filter_by(day=schema.ALL_TIME))
    assert (
        charged
        == Counter(reported)
        == Counter({row.campaign.removeprefix(STAND_IN): row.amount for row in spent})
    )
    left = [int(ad_id) * 40_000_000 - amount for ad_id, amount in charged.items()]
    assert min(left) >= 0
    print(
        f"{count} kills: {len(acknowledged):,} acknowledged clicks billed once, "
        f"{sum(amount < 200_000 for amount in left)} budgets used up, none exceeded"
    )


def soak(folder, seconds=600):
    shutil.copy(folder / "model", folder / "watched")
    with ours(folder, 2, "soaked", "watched") as (http, process), ThreadPoolExecutor(1) as pool:
        load = pool.submit(wrk, http, folder / "requests", 16, seconds)
        memory = []
        models = set()
        for turn in range(seconds // 20):
            shutil.copy(folder / ("model" if turn % 2 else "other"), folder / "watched")
            http.put(f"/v1/ads/new{turn}", json={"title": "Claw hammer", "bid": 1})
            time.sleep(19)
            models.add((turn, http.get("/health").json()["model"]))
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            memory.append(sum(member.memory_full_info().pss for member in family) >> 20)
        names = [name for _, name in sorted(models)]
        print("soak", load.result(), "swaps", sum(np.array(names[1:]) != names[:-1]) + 1, "MB", memory)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decisions, clicks, edits, kills, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="*", default=list(parts))
    parser.add_argument("--ledger", help="an empty PostgreSQL database, to measure two servers on it")
    parser.add_argument("--release", help="a Python that has an earlier adrank, to compare decisions with")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        prepare(args.data, Path(name))
        for part in args.parts:
            parts[part](Path(name))
        if args.release:
            against_release(Path(name), args.release)
        if args.ledger:
            shared_clicks(Path(name), args.ledger)
