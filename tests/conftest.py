import json
import logging
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.cli.main import main
from adrank.simulate.traffic import simulate

# Files run in this order, and then the rest. While one process compiles the kernels of training, the other
# has work that needs none of them, and finds them cached afterwards. No long file comes last.
FIRST = (
    *(
        "training/test_methods",
        "keywords/",
        "social/test_seeds",
        "server/test_campaigns",
        "server/test_billing",
    ),
    *("server/", "training/", "test_manual", "features/", "decision/", "cli/", "social/", "evaluation/"),
)


def pytest_collection_modifyitems(items):
    def turn(item):
        return next(
            (number for number, name in enumerate(FIRST) if f"tests/{name}" in item.nodeid), len(FIRST)
        )

    items.sort(key=lambda item: (turn(item), item.path))


@pytest.fixture(scope="session")
def market():
    return simulate(requests=12_000, n_ads=600, seed=7)


@pytest.fixture(scope="session")
def tables(market):
    return {"ads": market.ads, "users": market.users, "pages": market.pages}


@pytest.fixture(scope="session")
def split(market):
    """Returns three weeks to train on and the last week to test on, with their true rates."""
    log = market.log.hstack(market.truth.select("true_ctr", "true_q"))
    late = log["time"] >= log["time"][log.height * 3 // 4]
    return log.filter(~late), log.filter(late)


@pytest.fixture(scope="session")
def model(split, tables):
    return adrank.train(split[0], **tables)


@pytest.fixture
def public_data():
    folder = Path(os.environ.get("ADRANK_DATA", "no folder"))
    if not folder.is_dir():
        pytest.skip("ADRANK_DATA names no folder of public data sets")
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Returns its output, parsed if it is JSON, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, error = capsys.readouterr()
        assert stop.value.code == code, error
        if code:
            assert not out
            return error
        if "--json" not in arguments:
            return out
        lines = list(map(json.loads, out.splitlines()))
        return lines[0] if len(lines) == 1 else lines

    yield run
    logging.getLogger("adrank").handlers.clear()


@pytest.fixture
def planted():
    """Makes a log whose click rate is the ad's planted rate over the square root of the position.

    With a finite `noise`, better ads tend to be shown first.
    """

    def make(requests=6000, ads=60, slots=4, noise=np.inf, timed=True, scale=1.0, seed=0):
        rng = np.random.default_rng(seed)
        rates = scale * np.geomspace(0.02, 0.3, ads)
        shown = rng.random((requests, ads)).argsort(axis=1)[:, :slots]
        if np.isfinite(noise):
            order = (noise * rng.normal(size=shown.shape) - np.log(rates[shown])).argsort(axis=1)
            shown = np.take_along_axis(shown, order, axis=1)
        request, position = np.divmod(np.arange(shown.size), slots)
        true_ctr = rates[shown.ravel()] / np.sqrt(position + 1)
        log = pl.DataFrame(
            {
                "request_id": request,
                "time": 1_700_000_000 + request * 200,
                "ad_id": shown.ravel(),
                "position": position + 1,
                "click": (rng.random(shown.size) < true_ctr).astype(int),
                "true_ctr": true_ctr,
            }
        )
        return log if timed else log.drop("time"), rates

    return make
