"""A simulated month from ads alone, retrained daily through the server; and a day with pacing and without."""

import argparse
import os
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import uvicorn
from matplotlib.figure import Figure

import adrank
from adrank.core.calendar import DAY
from adrank.core.keys import keys_of
from adrank.decision.auction import Bidders, run_auctions
from adrank.io.state import State
from adrank.server.routes import application
from adrank.server.settings import Settings
from adrank.server.supervisor import Supervisor
from adrank.server.worker import Worker
from adrank.simulate.market import DAYS, START, Market
from adrank.simulate.traffic import draw_requests
from adrank.simulate.wording import PRODUCTS, PRODUCTS_A_CATEGORY, SITES

REQUESTS_A_DAY, SLOTS, AT_ONCE = 3_000, 3, 10
rng = np.random.default_rng(11)
market = Market(1_000, 3_000, 300, rng)
asked = draw_requests(market, DAYS * REQUESTS_A_DAY, rng)
ads, users, pages = market.ads_table(), market.users_table(), market.pages_table()
now = float(START)


@contextmanager
def server(folder, table, **options):
    """The whole server but for its clock, which is the simulation's."""
    folder.mkdir()
    adrank.train(ads=table, pages=pages).save(folder / "model")
    supervisor = Supervisor(State.prepare(folder / "state", None, None), folder / "model")
    supervisor.start(now)
    worker = Worker(Settings(str(folder / "state"), clock=lambda: now, **options))
    running = uvicorn.Server(uvicorn.Config(application(worker), log_level="error"))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=running.run, args=([listener],))
    thread.start()
    address, key = f"http://127.0.0.1:{listener.getsockname()[1]}", {"Authorization": "Bearer key"}
    try:
        with httpx.Client(base_url=address, headers=key, trust_env=False, timeout=200) as http:
            yield http, supervisor
    finally:
        running.should_exit = True
        thread.join()


def true_rates(request, rows, positions):
    return market.click_rate(
        market.appeal(asked, np.full(len(rows), request), rows), asked.site[request], positions
    )


def oracle(request):
    """The same auction with the true click rates, among the ads of the request's category."""
    rows = np.flatnonzero(
        market.product // PRODUCTS_A_CATEGORY == asked.product[request] // PRODUCTS_A_CATEGORY
    )
    bids, owners = np.rint(market.bid[rows] * 1e6).astype(int), keys_of(map(str, market.advertiser[rows]))
    bidders = Bidders(np.array([0, len(rows)], np.uint32), true_rates(request, rows, 1), bids, owners, rows)
    position, price, *_ = run_auctions(bidders, np.array([SLOTS]), 10_000)
    return true_rates(request, rows[position > 0], position[position > 0]) @ price[position > 0] / 1e6


def play(http, day):
    """For a few requests at a time: when, the expected revenue, the charges, and the oracle's revenue."""
    global now

    def rank(request):
        page = asked.page[request]
        about = {"query": PRODUCTS[asked.product[request]]} if page < 0 else {"page": {"id": f"p{page + 1}"}}
        body = about | {
            "user_id": f"u{asked.user[request] + 1}",
            "site": SITES[asked.site[request]],
            "slots": SLOTS,
        }
        return http.post("/v1/rank", json=body).json()["ads"]

    today = np.flatnonzero((asked.time - START) // DAY == day)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for part in np.array_split(today, len(today) // AT_ONCE):
            now, clicked, expected = float(asked.time[part[-1]]), [], 0.0
            for request, shown in zip(part, pool.map(rank, part), strict=True):
                rows = np.array([int(ad["ad_id"][1:]) - 1 for ad in shown], int)
                rates = true_rates(request, rows, np.arange(len(rows)) + 1)
                expected += rates @ [ad["price"] for ad in shown]
                clicked += [ad for ad, rate in zip(shown, rates, strict=True) if rng.random() < rate]
            events = [{"type": "click", "token": ad["token"]} for ad in clicked]
            results = http.post("/v1/events", json={"events": events}).json()["results"]
            charged = sum(ad["price"] for ad, one in zip(clicked, results, strict=True) if not one["reason"])
            yield now, expected, charged, sum(map(oracle, part))


def main(folder, picture):
    figure = Figure((9.5, 3.3), layout="constrained")
    (month, hours), shares = figure.subplots(1, 2), []
    with server(folder / "month", ads) as (http, supervisor):
        for day in range(DAYS):
            _, expected, _, best = np.sum(list(play(http, day)), axis=0)
            shares.append(100 * expected / best)
            print(
                f"day {day + 1}: {shares[-1]:.1f}% of the oracle's revenue",
                http.get("/health").json()["model"],
            )
            time.sleep(0.3)
            adrank.train(folder / "month" / "state", users=users, pages=pages).save(
                folder / "month" / "model"
            )
            supervisor.step(now), supervisor.step(now)
            time.sleep(1)
    month.axhline(100, color="grey", linewidth=0.8)
    month.plot(range(1, DAYS + 1), shares, "o-")
    month.set(title="Retrained daily (simulated)", xlabel="day", ylabel="expected revenue, % of the oracle's")
    scarce = ads.with_columns(campaign_id=pl.int_range(pl.len()) % 4, daily_budget=10.0)
    for pacing in (True, False):
        with server(folder / str(pacing), scarce, pacing=pacing) as (http, _):
            times, _, charged, _ = np.array(list(play(http, 0))).T
        hours.plot((times - START) / 3600, charged.cumsum(), label="pacing" if pacing else "no pacing")
        print(
            f"pacing {pacing}: "
            f"{charged[times < START + DAY / 2].sum():.2f} by noon, {charged.sum():.2f} of 40"
        )
    hours.set(title="Four budgets of 10 (simulated)", xlabel="hour", ylabel="spend")
    hours.legend(frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="month.png")
    os.environ["ADRANK_API_KEY"] = "key"
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args().output)
