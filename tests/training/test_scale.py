"""Long logs, updates and clusters must give what plain training gives."""

import os
import signal
import tempfile
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.features import user_affinity
from adrank.features.exposure import CLICKS
from adrank.io import files
from adrank.io.clicklog import spool, stream
from adrank.learn.remote import RemoteObjective
from adrank.metrics import tally
from adrank.training import folds


@pytest.fixture
def small_shards(monkeypatch, tmp_path):
    """Returns a function that makes every log a long one from then on, and returns the scratch folder."""

    def shrink():
        monkeypatch.setattr(spool, "SHARD_ROWS", 8_000)
        monkeypatch.setattr(spool, "PARTITIONS", 16)
        monkeypatch.setattr(tally, "EXACT_ROWS", 5_000)
        (tmp_path / "scratch").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
        return tmp_path / "scratch"

    return shrink


def scattered(log, folder):
    """Writes a log so that each request's rows lie in different files, of different formats."""
    folder.mkdir()
    log = log.sample(fraction=1, shuffle=True, seed=0)
    log[::3].write_parquet(folder / "a.parquet")
    log[1::3].write_csv(folder / "b.csv")
    log[2::3].write_ndjson(folder / "c.jsonl")
    log.head(0).write_csv(folder / "empty.csv")
    return folder


@pytest.mark.parametrize("dropped", [[], ["time"], ["request_id", "time"]])
def test_a_log_in_shards_trains_the_model_that_it_trains_whole(
    split, tables, small_shards, tmp_path, dropped
):
    log = (
        split[0]
        .head(30_000)
        .drop(dropped)
        .with_columns(hour=pl.int_range(pl.len()) % 7, bid=pl.col("true_q").round(3))
    )
    options = {"users": tables["users"], "features": ["hour"], "method": "combined", "C": 0.01}
    whole = adrank.train(log, **options)
    scratch = small_shards()
    sharded = adrank.train(scattered(log, tmp_path / "logs"), **options)
    assert sharded.summary["rows"] == 30_000
    assert not list(scratch.iterdir())
    assert np.allclose(whole.predict(log[:999])["ctr"], sharded.predict(log[:999])["ctr"], rtol=0.01)
    assert np.array_equal(whole.artifact.inventory.delivery.bids, sharded.artifact.inventory.delivery.bids)


def test_a_sample_with_full_counts_is_nearly_as_good(model, split, tables, small_shards, monkeypatch):
    expected = model.evaluate(split[1])
    small_shards()
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 40_000)
    monkeypatch.setattr(user_affinity, "MAX_SKIPS", 30_000)
    monkeypatch.setattr(folds, "COUNTED_ROWS", 500)
    sampled = adrank.train(split[0], **tables)
    counts = sampled.artifact.predictor.features.exposure.site_counts
    assert counts[:, CLICKS].sum() == split[0]["click"].sum()
    assert sampled.summary["validation"]["rows"] < 12_000
    result = sampled.evaluate(split[1])
    assert result["log_loss"] < 1.01 * expected["log_loss"]
    assert abs(result["calibration"] - expected["calibration"]) < 0.05


def test_predict_and_evaluate_stream(model, split, small_shards, tmp_path):
    log = split[1].sample(fraction=1, shuffle=True, seed=1)
    columns = ["request_id", "ad_id", "ctr"]
    predictions = model.predict(log).select(columns)
    measures = model.evaluate(log)
    small_shards()
    for name, read in (("p.parquet", pl.read_parquet), ("p.csv", pl.read_csv)):
        assert model.write_predictions(log, tmp_path / name) == log.height
        assert read(tmp_path / name).select(columns).equals(predictions)
    for streamed in (model.evaluate(scattered(log, tmp_path / "logs")), adrank.evaluate(tmp_path / "p.csv")):
        for name in ("micro_auc", "auc", "log_loss", "calibration", "rows", "requests", "clicks"):
            assert streamed[name] == pytest.approx(measures[name], rel=1e-5)
            assert streamed["position_only"][name] == pytest.approx(measures["position_only"][name], rel=1e-5)


def test_a_long_file_is_read_as_a_short_one_is(small_shards, tmp_path, monkeypatch, cli):
    queries = ['two\nlines, "quoted"\nthree', "plain", 'a 5" nail'] * 3_000 + ["é"]
    sizes = [*range(9_000), "large"]
    log = pl.DataFrame(
        {"ad_id": "a", "click": [0, 1] * 4_500 + [0], "query": queries, "size": list(map(str, sizes))}
    )
    log = pl.concat([log, log.tail(1).select(pl.all().repeat_by(3_000).explode())])
    log.write_csv("long.csv")
    log.write_parquet("long.parquet")
    small_shards()
    monkeypatch.setattr(files, "BYTES_A_ROW", 5)
    trained = adrank.train("long.csv", features=["size"], method="baseline")
    assert trained.artifact.read_options.kinds == {"log.size": "category"}
    assert trained.summary["tables"][0]["file"] == "long.csv"
    assert trained.predict(f"file://{tmp_path}/*.parquet").height == 12_001
    assert trained.predict("long.csv")["query"].equals(log["query"])
    log.with_columns(click=log["click"].cast(pl.String).scatter(8_500, "maybe")).write_csv("long.csv")
    assert "row 8502" in cli("inspect", "long.csv", code=2)


@pytest.mark.parametrize("method", ["auto", "pairwise"])
def test_an_update_is_nearly_as_good_as_training_again(split, tables, method, tmp_path):
    log, test = split
    recent = log["time"] > log["time"].max() - timedelta(days=3)
    old = adrank.train(log.filter(~recent), **tables, method=method)
    # The whole log is given, and only its last days are new.
    new = adrank.train(log, start=old)
    new.save(tmp_path / "m")
    assert new.summary["rows"] == log.height
    assert new.summary["new_rows"] == recent.sum()
    assert new.artifact.predictor.features.exposure.site_counts[:, CLICKS].sum() == log["click"].sum()
    assert adrank.train(log.filter(recent), start=tmp_path / "m").name == new.name

    retrained = adrank.train(log, **tables, method=method)
    new_loss = new.evaluate(test)["log_loss"]
    allowance = 1.005 if method == "auto" else 1.02
    assert new_loss < old.evaluate(test)["log_loss"]
    assert new_loss < allowance * retrained.evaluate(test)["log_loss"]
    old_keywords = old.rank(page={"id": "p1"}, explain=True).keywords
    assert new.rank(page={"id": "p1"}, explain=True).keywords == old_keywords


def test_an_update_without_times_knows_its_files_and_takes_new_ads_and_sites(planted, cli):
    log, _ = planted(2_000, timed=False)
    log = log.with_columns(site=pl.lit("old"))
    log.write_parquet("first.parquet")
    log.reverse().write_csv("again.csv")
    second = log.with_columns(pl.col("request_id") + 10**6, pl.col("ad_id") + 30, site=pl.lit("new"))
    second.write_csv("second.csv")
    cli("train", "first.parquet", "-o", "m")
    summary = cli("train", "again.csv", "second.csv", "--from", "m", "-o", "m", "--json")
    assert summary["rows"] == 16_000
    assert summary["ads"] == 90
    assert "8,000 rows are left out" in summary["notes"][0]
    assert adrank.load("m").rank(site="new", candidates=["61", "89"]).ads[0].ad_id == "89"
    error = cli("train", "second.csv", "--from", "m", "--method", "lr", "-o", "x", code=2)
    assert "keeps the model's" in error


def test_a_cluster_gives_the_threads_model_even_if_a_worker_dies(split, tables, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    logs = scattered(split[0].head(30_000), tmp_path / "logs")
    options = tables | {"method": "combined", "C": 0.01}
    only_loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **only_loopback) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        run_round = RemoteObjective._lane_sums

        def kill_between_passes(objective, *arguments):
            if objective.cluster.rounds == 3:
                os.kill(victim, signal.SIGKILL)
            return run_round(objective, *arguments)

        monkeypatch.setattr(RemoteObjective, "_lane_sums", kill_between_passes)
        remote = adrank.train(logs, **options, cluster=cluster.scheduler_address)
    assert remote.summary["rounds"] > 5
    assert remote.summary["bytes_sent"] > 0
    local_loss = adrank.train(logs, **options).evaluate(split[1])["log_loss"]
    assert remote.evaluate(split[1])["log_loss"] == pytest.approx(local_loss, rel=1e-4)


def test_an_update_takes_the_rest_of_a_day_that_it_has_begun(planted):
    log, _ = planted(2_000)
    log = log.with_columns(pl.col("time") // 86_400 * 86_400)
    old = adrank.train(log.head(7_600), method="baseline")
    new = adrank.train(log, start=old)
    assert new.summary["new_rows"] == 400
    assert adrank.train(log, start=new) is new
