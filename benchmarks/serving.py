"""The server on loopback: decisions and durable clicks a second, hard kills, and ten minutes of swaps."""

import argparse
import hmac
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import lightgbm
import numpy as np
import polars as pl
from retrieval import click_log

import adrank
from adrank.billing.ledger import Ticket
from adrank.billing.spending import OWN, TOTALS, spending
from adrank.io.state import Secrets, State
from adrank.server.tokens import TokenCodec

HERE, KEY, SECONDS, CLICKS = Path(__file__).parent, {"Authorization": "Bearer key"}, 10, 400_000


@contextmanager
def running(command, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = os.environ | {"ADRANK_API_KEY": "key", "GLUE_FOLDER": str(folder), "OMP_NUM_THREADS": "1"}
    arguments = list(map(str, [sys.executable, "-m", *command, "--port", port]))
    process = subprocess.Popen(
        arguments, env=environment, cwd=HERE, start_new_session=True, stderr=subprocess.DEVNULL
    )
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=KEY, trust_env=False, timeout=200
        ) as http:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    http.get("/health")
                    break
                time.sleep(0.1)
            yield http, process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def ours(folder, workers, state="state", model="model", *more):
    return running(
        ["adrank", "serve", folder / model, "--state", folder / state, "--workers", workers, *more], folder
    )


def theirs(folder, workers):
    return running(["uvicorn", "glue_service:app", "--workers", workers, "--no-access-log"], folder)


def wrk(http, lines, connections=64, seconds=SECONDS):
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "10s",
        "-s",
        HERE / "load.lua",
        str(http.base_url),
        "--",
        lines,
    ]
    requests, took, p99, failed = map(
        float, subprocess.check_output(command, text=True).splitlines()[-1].split()
    )
    return {
        "a second": round(requests / took),
        "p99 ms": round(p99, 1),
        "failed": int(failed),
        "requests": int(requests),
    }


def prepare(data, folder):
    ads, judgments = (
        pl.read_parquet(data / "homedepot" / f"{name}.parquet") for name in ("ads", "judgments")
    )
    rng = np.random.default_rng(0)
    ads = ads.with_columns(
        bid=rng.uniform(0.1, 2, len(ads)).round(2), url="https://shop.example/" + pl.col("ad_id")
    )
    ads = ads.with_columns(campaign_id=pl.int_range(pl.len()) // 50, total_budget=1e6)
    ads.write_parquet(folder / "ads.parquet")
    adrank.train(click_log(judgments), ads=ads).save(folder / "model")
    adrank.train(click_log(judgments), ads=ads, method="boosted", C=0.004).save(folder / "other")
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


def click_paths(folder, state, tag):
    codec, ads = (
        TokenCodec(State(folder / state).read("secrets.json", Secrets)),
        pl.read_parquet(folder / "ads.parquet"),
    )
    rows, now = ads.select("ad_id", "campaign_id").sample(CLICKS, with_replacement=True).rows(), time.time()
    tickets = (
        Ticket(
            f"{tag}{number:015}".encode(), 1, now, 500_000, 0.1, 0, 0, False, str(campaign), OWN + ad, ad, ""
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
    accepted, acknowledged, unanswered, rng = Counter(), {}, [], np.random.default_rng(0)

    def client(http):
        while True:
            sent = []
            try:
                with suppress(IndexError):
                    sent = unanswered.pop()
                sent = sent or http.post("/v1/rank", json={"query": "red shoes"}).json()["ads"] * 2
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
            [thread.start() for thread in threads]
            time.sleep(rng.uniform(0.2, 0.8))
            os.killpg(process.pid, signal.SIGKILL)
            [thread.join() for thread in threads]
    state = State(folder / "killed")
    run, codec = state.database.run, TokenCodec(state.read("secrets.json", Secrets))
    entries = {tuple(row[:2]): row[2] for row in run("SELECT decision, position, charged FROM entries")}
    tickets = {token: codec.open(token)[0] for token in acknowledged}
    assert all(entries[one.decision, one.position] == acknowledged[token] for token, one in tickets.items())
    assert max(accepted.values()) == 1
    sums = [
        sorted(run(f"SELECT campaign, SUM({column}) FROM {table} GROUP BY 1 HAVING SUM({column}) > 0"))
        for table, column in (("entries", "charged"), (TOTALS, "spend"), ("spent WHERE day = ''", "amount"))
    ]
    left = [
        row[0] for row in run("SELECT total - amount FROM budgets JOIN spent USING (campaign) WHERE day = ''")
    ]
    assert sums[0] == sums[1] == sums[2] and min(left) >= 0
    print(
        f"{count} kills: {len(acknowledged):,} acknowledged clicks billed once, "
        f"{sum(one < 200_000 for one in left)} budgets used up, none exceeded"
    )


def soak(folder, seconds=600):
    shutil.copy(folder / "model", folder / "watched")
    with ours(folder, 2, "soaked", "watched") as (http, process), ThreadPoolExecutor(1) as pool:
        load, memory, models = pool.submit(wrk, http, folder / "requests", 16, seconds), [], set()
        for turn in range(seconds // 20):
            shutil.copy(folder / ("model" if turn % 2 else "other"), folder / "watched")
            http.put(f"/v1/ads/new{turn}", json={"title": "Claw hammer", "bid": 1})
            time.sleep(19)
            models.add((turn, http.get("/health").json()["model"]))
            sizes = subprocess.check_output(["ps", "-o", "rss=", "-s", str(process.pid)]).split()
            memory.append(sum(map(int, sizes)) // 1024)
        names = [name for _, name in sorted(models)]
        print("soak", load.result(), "swaps", sum(np.array(names[1:]) != names[:-1]) + 1, "MB", memory)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decisions, clicks, kills, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="*", default=list(parts))
    parser.add_argument("--ledger", help="an empty PostgreSQL database, to measure two servers on it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        prepare(args.data, Path(name))
        for part in args.parts:
            parts[part](Path(name))
        if args.ledger:
            shared_clicks(Path(name), args.ledger)
