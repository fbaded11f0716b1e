"""Serves a simulated month from ads alone, retraining daily, and then a day with pacing and without."""

import argparse
import os
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
import uvicorn
from matplotlib.figure import Figure

import adrank
from adrank.core.calendar import DAY
from adrank.core.keys import keys_of
from adrank.decision.auction import run_auctions
from adrank.decision.bid import Bidders
from adrank.io.state import State
from adrank.server.app import application
from adrank.server.settings import Settings
from adrank.server.status import StatusBoard
from adrank.server.supervisor import Supervisor
from adrank.server.worker import Worker
from adrank.simulate.market import DAYS, START, Market
from adrank.simulate.traffic import draw_requests
from adrank.simulate.wording import PRODUCTS, PRODUCTS_A_CATEGORY, SITES

REQUESTS_A_DAY = 3_000
SLOTS = 3
CONCURRENT_REQUESTS = 10
FLOOR = 10_000  # in millionths

rng = np.random.default_rng(11)
market = Market(1_000, 3_000, 300, rng)
traffic = draw_requests(market, DAYS * REQUESTS_A_DAY, rng)
ads = market.ads_table()
users = market.users_table()
pages = market.pages_table()
now = float(START)


@contextmanager
def server(folder, table, pacing=True):
    """Runs the whole server on the simulation's clock, and yields a client and the supervisor."""
    folder.mkdir()
    adrank.train(ads=table, pages=pages).save(folder / "model")
    settings = Settings(str(folder / "state"), clock=lambda: now, pacing=pacing)
    StatusBoard.reset(State.prepare(settings.state, None, None), workers=1)
    supervisor = Supervisor(settings, folder / "model")
    supervisor.start()
    worker = Worker(settings)
    running = uvicorn.Server(uvicorn.Config(application(worker), log_level="error", timeout_keep_alive=3_600))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=running.run, args=([listener],))
    thread.start()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    headers = {"Authorization": "Bearer key"}
    try:
        with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=200) as http:
            yield http, supervisor
    finally:
        running.should_exit = True
        thread.join()


def true_rates(request, rows, positions):
    appeal = market.appeal(traffic, np.full(len(rows), request), rows)
    return market.click_rate(appeal, traffic.site[request], positions)


def oracle_revenue(request):
    """Returns the expected revenue of an auction with the true rates, among the request's category."""
    category = traffic.product[request] // PRODUCTS_A_CATEGORY
    rows = np.flatnonzero(market.product // PRODUCTS_A_CATEGORY == category)
    bidders = Bidders(
        offsets=np.array([0, len(rows)], np.uint32),
        q=true_rates(request, rows, 1),
        bid=np.rint(market.bid[rows] * 1e6).astype(int),
        advertiser=keys_of(map(str, market.advertiser[rows])),
        id_order=rows,
    )
    outcome = run_auctions(bidders, np.array([SLOTS]), FLOOR)
    shown = outcome.position > 0
    return true_rates(request, rows[shown], outcome.position[shown]) @ outcome.price[shown] / 1e6


def rank(http, request):
    """Returns the ads that the server shows for a simulated request."""
    body = {"user_id": f"u{traffic.user[request] + 1}", "site": SITES[traffic.site[request]], "slots": SLOTS}
    page = traffic.page[request]
    if page < 0:
        body["query"] = PRODUCTS[traffic.product[request]]
    else:
        body["page"] = {"id": f"p{page + 1}"}
    return http.post("/v1/rank", json=body).json()["ads"]


def click(http, clicked):
    """Reports clicks on these ads, and returns what was charged for them."""
    events = [{"type": "click", "token": ad["token"]} for ad in clicked]
    results = http.post("/v1/events", json={"events": events}).json()["results"]
    return sum(ad["price"] for ad, result in zip(clicked, results, strict=True) if not result["reason"])


class Step(NamedTuple):
    """Holds the outcome of a few requests that are sent at the same moment."""

    time: float
    expected_revenue: float
    charged: float
    oracle_revenue: float


def play(http, day):
    """Sends a day's requests and clicks to the server, and yields each step."""
    global now
    today = np.flatnonzero((traffic.time - START) // DAY == day)
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        for requests in np.array_split(today, len(today) // CONCURRENT_REQUESTS):
            now = float(traffic.time[requests[-1]])
            clicked = []
            expected_revenue = 0.0
            decisions = pool.map(lambda request: rank(http, request), requests)
            for request, shown in zip(requests, decisions, strict=True):
                rows = np.array([int(ad["ad_id"][1:]) - 1 for ad in shown], int)
                rates = true_rates(request, rows, np.arange(len(rows)) + 1)
                expected_revenue += rates @ [ad["price"] for ad in shown]
                clicked += [ad for ad, rate in zip(shown, rates, strict=True) if rng.random() < rate]
            yield Step(
                time=now,
                expected_revenue=expected_revenue,
                charged=click(http, clicked),
                oracle_revenue=sum(map(oracle_revenue, requests)),
            )


def retrain(folder, supervisor):
    time.sleep(0.3)  # The worker writes out its log.
    adrank.train(folder / "state", users=users, pages=pages).save(folder / "model")
    # A new file is taken in once two steps have seen it unchanged.
    supervisor.step(now)
    supervisor.step(now)
    time.sleep(1)  # The worker loads the model.


def plot_month(axes, folder):
    """Plots each day's expected revenue as a share of the oracle's."""
    shares = []
    with server(folder, ads) as (http, supervisor):
        for day in range(DAYS):
            steps = list(play(http, day))
            expected = sum(step.expected_revenue for step in steps)
            share = 100 * expected / sum(step.oracle_revenue for step in steps)
            shares.append(share)
            model_name = http.get("/health").json()["model"]
            print(f"day {day + 1}: {share:.1f}% of the oracle's revenue", model_name)
            retrain(folder, supervisor)
    axes.axhline(100, color="grey", linewidth=0.8)
    axes.plot(range(1, DAYS + 1), shares, "o-")
    axes.set(title="Retrained daily (simulated)", xlabel="day", ylabel="expected revenue, % of the oracle's")


def plot_pacing(axes, folder):
    """Plots how four small budgets are spent over a day, with pacing and without."""
    # Only ads without an advertiser can share a campaign with any other.
    budgeted_ads = ads.drop("advertiser_id").with_columns(
        campaign_id=pl.int_range(pl.len()) % 4, daily_budget=10.0
    )
    for pacing in (True, False):
        with server(folder / str(pacing), budgeted_ads, pacing=pacing) as (http, _):
            steps = list(play(http, 0))
        hours = np.array([(step.time - START) / 3600 for step in steps])
        charged = np.array([step.charged for step in steps], float)
        axes.plot(hours, charged.cumsum(), label="pacing" if pacing else "no pacing")
        print(f"pacing {pacing}: {charged[hours < 12].sum():.2f} by noon, {charged.sum():.2f} of 40")
    axes.set(title="Four budgets of 10 (simulated)", xlabel="hour", ylabel="spend")
    axes.legend(frameon=False)


def main(folder, picture):
    figure = Figure((9.5, 3.3), layout="constrained")
    month_axes, pacing_axes = figure.subplots(1, 2)
    plot_month(month_axes, folder / "month")
    plot_pacing(pacing_axes, folder)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", default="month.png")
    os.environ["ADRANK_API_KEY"] = "key"
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args().output)
