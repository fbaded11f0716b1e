import json
from pathlib import Path

import polars as pl
import pytest

from adrank.cli import market as market_commands

TABLES = [part for name in ("ads", "users", "pages") for part in (f"--{name}", f"sim/{name}.parquet")]
METRICS = ["micro_auc", "micro_mse", "micro_log_loss", "auc", "log_loss", "normalized_entropy", "calibration"]
NASTY = "<script>alert(1)</script> [bold]$x$\x1b[2J"


@pytest.fixture
def saved(cli, model):
    model.save("m")
    return "m"


def test_from_a_simulated_log_to_measured_predictions(cli):
    cli("simulate", "-o", "sim", "--requests", 1500, "--n-ads", 1000, "--seed", 1)
    log = pl.read_parquet("sim/log.parquet")
    assert (log["query"].is_null() == log["page_id"].is_not_null()).all() and 7 < log.height / 1500 < 9
    seen = cli("inspect", "sim/log.parquet", "sim/ads.parquet", "--json")
    assert [one["kind"] for one in seen] == ["log", "ads"]
    assert (seen[0]["requests"], seen[0]["clicks"], seen[0]["set_aside"]) == (1500, log["click"].sum(), 0)
    trained = cli("train", "sim/log.parquet", *TABLES, "-o", "m", "--json")
    assert (trained["method"], trained["rows"]) == ("auto", log.height) and trained["micro_auc"] > 0.6
    cli("predict", "m", "sim/log.parquet", "-o", "out.csv")
    assert pl.read_csv("out.csv")["ad_id"].equals(log["ad_id"])
    with_model, from_file = (
        cli("evaluate", "sim/log.parquet", "--model", "m", "--json"),
        cli("evaluate", "out.csv", "--json"),
    )
    assert [from_file[name] for name in METRICS] == pytest.approx([with_model[name] for name in METRICS])
    assert "position only" in cli("evaluate", "sim/log.parquet", "--model", "m", "--report", "r.html")
    assert "Gain by feature group" in Path("r.html").read_text("utf-8")
    assert "trained on this log" in cli("what-if", "sim/log.parquet", "--model", "m", "--bid", "a1=2.5")


def test_compare_prints_the_papers_tables_and_text_stays_text(cli, planted):
    log = planted(requests=2400)[0].with_columns(
        site=pl.Series([NASTY] * 4 + ["b"] * 4).gather(pl.int_range(9600, eager=True) % 8)
    )
    log.write_parquet("log.parquet")
    result = cli("compare", "log.parquet", "--json", "--report", "r.html")
    assert [row["requests"] for row in result["data"][:3]] == [1200, 600, 600]
    pairwise, baseline = result["methods"]["pairwise"], result["methods"]["baseline"]
    low, high = pairwise["delta_interval"]["micro_auc"]
    assert (
        low
        <= pairwise["delta"]["micro_auc"]
        == pytest.approx(100 * (pairwise["micro_auc"] / baseline["micro_auc"] - 1))
    )
    assert (
        pairwise["delta"]["micro_auc"] <= high
        and result["methods"]["position only"]["delta_interval"]["micro_auc"][1] < 0
    )
    page = Path("r.html").read_text("utf-8")
    assert (
        page.count("<svg") == 6 and "<script" not in page and "&lt;script&gt;" in page and 'src="' not in page
    )
    text = cli("compare", "log.parquet", "--method", "pairwise")
    assert all(part in text for part in ("Table 1", "Table 3", "Figure 2", "[bold]")) and "\x1b" not in text


def test_compare_says_why_a_log_without_pairs_has_no_ranker(cli, planted):
    planted(slots=1)[0].write_csv("log.csv")
    assert "pairwise is left out. It learns from requests that have both" in cli("compare", "log.csv")


def test_rank_by_query_page_and_requests(cli, saved):
    decision = cli("rank", saved, "--query", "dog food", "--slots", 2, "--floor", 0.3, "--json")
    assert [ad["position"] for ad in decision["ads"]] == [1, 2]
    assert all("dog food" in ad["title"] and 0.3 <= ad["price"] <= ad["bid"] for ad in decision["ads"])
    assert cli("rank", saved, "--query", "qqzzx", "--json")["ads"] == []
    Path("p.html").write_bytes(
        "<meta charset=cp1252><h1>Café: espresso machine</h1><p>Espresso machine notes".encode("cp1252")
    )
    assert "espresso" in cli("rank", saved, "--page", "p.html", "--json")["ads"][0]["title"]
    Path("r.jsonl").write_text('{"candidates": ["a5"], "floor": 0}\n\n{"query": "dog food", "slots": 1}\n')
    first, second = cli("rank", saved, "--requests", "r.jsonl", "--floor", 0.02, "--json")
    assert ([(ad["ad_id"], ad["price"]) for ad in first["ads"]], len(second["ads"])) == ([("a5", 0.02)], 1)


def test_an_explanation_adds_up(cli, saved):
    decision = cli(
        "rank", saved, "--query", "dog food", "--user-id", "u1", "--slots", 1, "--explain", "--json"
    )
    (ad,) = decision["ads"]
    why, price = ad["explanation"], ad["explanation"]["price"]
    assert why["base"] + sum(why["groups"].values()) == pytest.approx(ad["score"])
    other = cli("rank", saved, "--query", "road bike", "--user-id", "u1", "--explain", "--json")["ads"][0]
    assert other["explanation"]["base"] == pytest.approx(why["base"], abs=1e-4)
    assert price["next_bid"] * price["next_q"] / why["q"] == pytest.approx(ad["price"], abs=1e-6)
    assert {one["ad_id"]: one["reason"] for one in decision["lost"]}[
        price["next_ad_id"]
    ] == "ranked below the last slot"
    assert "to stay ahead" in cli("rank", saved, "--query", "dog food", "--explain")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 2"),
        ('{"slots": -1}', "slots"),
        ('{"qeury": "x"}', "qeury"),
        ("[1]", "line 2"),
        (json.dumps({"query": "x" * 10_001}), "10000"),
    ],
    ids=range(5),
)
def test_a_bad_request_exits_2_and_prints_nothing(cli, saved, line, message):
    Path("r.jsonl").write_text("{}\n" + line)
    assert message in cli("rank", saved, "--requests", "r.jsonl", code=2)


def test_bad_input_leaves_earlier_output_untouched(cli):
    Path("log.csv").write_text("ad_id,click\na,maybe\n")
    Path("m").write_text("earlier")
    assert "log.csv, row 2" in cli("train", "log.csv", "-o", "m", code=2)
    assert "also an input" in cli("train", "log.csv", "-o", "log.csv", code=2)
    assert "absent.csv" in cli("train", "absent.csv", "-o", "m", code=2)
    assert Path("m").read_text() == "earlier"


def test_the_demo_ends_on_a_comparison_and_a_priced_decision(cli, monkeypatch):
    monkeypatch.setattr(market_commands, "DEMO_REQUESTS", 2000)
    text = cli("demo", "d")
    assert text.index("pairwise") < text.index("price") and Path("d/demo.adrank").exists()
    Path("d/truth.parquet").unlink()
    assert "would replace" in cli("demo", "d", code=2)
