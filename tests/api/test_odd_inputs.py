"""Inputs that have broken other rankers, by their users' reports, get the right answer here."""

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank

QUICK = {"method": "combined", "C": 0.1}


def ranks_the_planted_rates(model, rates):
    """Says whether a model's scores follow the click rates that the log was drawn with."""
    scores = model.predict(pl.DataFrame({"ad_id": range(len(rates))}))["score"]
    return np.corrcoef(scores, np.log(rates))[0, 1] > 0.8


@pytest.mark.parametrize("method", ["auto", "pairwise"])
def test_requests_of_one_ad_of_all_clicks_and_of_20000_rows_among_interleaved_ones(planted, method):
    log, rates = planted(3_000)
    odd_requests = [
        log.head(1).with_columns(request_id=-1),
        log.head(4).with_columns(request_id=-2, click=1),
        log[[0] * 20_000].with_columns(
            request_id=-3,
            ad_id=pl.int_range(100, 20_100),
            position=pl.int_range(1, 20_001),
            click=pl.int_range(20_000) == 0,
        ),
    ]
    log = pl.concat([log, *odd_requests], how="vertical_relaxed").sample(fraction=1, shuffle=True, seed=0)
    model = adrank.train(log, method=method)
    assert ranks_the_planted_rates(model, rates)
    assert model.evaluate(log)["all_clicked_requests"] >= 1


@pytest.mark.parametrize("change", ["no click in validation", "equal times", "weights of zero"])
def test_a_degenerate_split_or_weight_still_trains(planted, change):
    log, rates = planted(3_000)
    weightless = log.with_columns(ad_id=59 - pl.col("ad_id"), impressions=0)
    changed_logs = {
        "no click in validation": log.with_columns(pl.col("click") * (pl.col("request_id") < 2_200)),
        "equal times": log.with_columns(time=1_700_000_000),
        "weights of zero": pl.concat([log.with_columns(impressions=1), weightless]).drop("request_id"),
    }
    assert ranks_the_planted_rates(adrank.train(changed_logs[change]), rates)


def test_ids_stay_as_written_across_files_of_different_types(cli):
    ids = ["18446744073709551615", "18446744073709551614", "NA", "null", "007", "7"]
    rows = [f"{ad_id},{number % 2}\n" for number, ad_id in enumerate(ids)]
    Path("a.csv").write_text("ad_id,click\n" + "".join(rows))
    pl.DataFrame({"ad_id": pl.Series([2**64 - 1, 7], dtype=pl.UInt64), "click": 1}).write_parquet("b.parquet")
    pl.DataFrame({"click": [0], "ad_id": [7.0]}).write_parquet("c.parquet")
    cli("train", "a.csv", "b.parquet", "c.parquet", "-o", "m")
    assert adrank.load("m").artifact.inventory.ads.ids.tolist() == sorted(ids)


def test_predictions_do_not_depend_on_coding_or_on_the_order_of_columns(planted):
    log, _ = planted(2_000)
    log = log.with_columns(device=pl.when(pl.col("click") > 0).then(pl.lit("b")).otherwise(pl.lit("a")))
    training_log = log.with_columns(pl.col("device").cast(pl.Enum(["a", "b"])))
    model = adrank.train(training_log, features=["device"], **QUICK)
    expected = model.predict(log)["ctr"]
    recoded = log.with_columns(pl.col("device").cast(pl.Enum(["z", "b", "a"])), extra=1).drop("click")
    reordered = recoded.select(recoded.columns[::-1])
    assert model.predict(reordered)["ctr"].equals(expected)
    assert model.predict(log.drop("device"))["ctr"].is_between(expected.min(), expected.max()).all()


def test_wild_constant_and_empty_features(planted):
    log, rates = planted(3_000)
    wild = np.resize([np.nan, np.inf, -np.inf, 1e30, -1e300, 0.5], log.height)
    ads = pl.DataFrame({"ad_id": range(60), "size": wild[:60], "same": 1.0, "empty": None})
    model = adrank.train(log.with_columns(wild=wild, flat=3), ads=ads, features=["wild", "flat"])
    assert ranks_the_planted_rates(model, rates)
    assert model.rank(context={"wild": 1e308}).ads[0].ctr < 1


def test_zero_empty_and_negative_bids():
    ads = pl.DataFrame({"ad_id": ["zero", "empty", "one"], "bid": [0.0, None, 1.0]})
    model = adrank.train(ads=ads)
    decision = model.rank(candidates=["one", "zero", "empty", "one"])
    assert [(ad.ad_id, ad.price) for ad in decision.ads] == [("one", 0.01)]
    assert [(ad.ad_id, ad.price) for ad in model.rank(floor=0).ads] == [("one", 0), ("zero", 0)]
    with pytest.raises(adrank.InputError, match="row 3"):
        adrank.train(ads=ads.with_columns(-pl.col("bid")))


def test_seconds_milliseconds_and_offsets_are_one_time(cli):
    for name, time in {"a": 1_767_225_600, "b": 1_767_225_600_000, "c": "2026-01-01T09:00:00+09:00"}.items():
        Path(f"{name}.csv").write_text(f"ad_id,click,time\na,1,{time}\n")
    summary = cli("inspect", ".", "--json")
    assert summary["first_time"] == summary["last_time"] == "2026-01-01T00:00:00Z"
    assert summary["rows"] == 3


def test_the_same_decision_in_another_process_and_locale_and_after_a_fork(model, split, tmp_path):
    path = tmp_path / "modèle 模型.adrank"
    model.save(path)
    request = {"query": "dog food", "user_id": "u1", "request_id": "r"}
    expected = model.rank(request).to_dict()
    _, test_log = split
    expected_rates = model.predict(test_log)["ctr"]

    script = (
        f"import adrank, json, sys; print(json.dumps(adrank.load(sys.argv[1]).rank({request}).to_dict()))"
    )
    environment = os.environ | {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "ADRANK_THREADS": "1",
        "PYTHONHASHSEED": "5",
    }
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert json.loads(output) == expected

    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(model.rank(request).to_dict() != expected)
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert adrank.load(path).predict(test_log)["ctr"].equals(expected_rates)


def test_an_ads_text_stays_text_in_the_terminal_and_in_a_sheet(cli):
    title = "=cmd() [bold red]shoes[/] \x1b[2J"
    pl.DataFrame({"ad_id": ["a"], "title": [title]}).write_parquet("ads.parquet")
    pl.DataFrame({"ad_id": ["a"], "title": [title]}).write_parquet("log.parquet")
    cli("train", "--ads", "ads.parquet", "-o", "m")
    assert "[bold red]shoes[/] \\x1b[2J" in cli("rank", "m", "--query", "red shoes")
    cli("predict", "m", "log.parquet", "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines()[1].startswith("a,'=cmd()")
