"""The commands work from end to end, as a user types them."""

import json
from pathlib import Path

import polars as pl
import pytest

from adrank.cli import market as market_commands

TABLES = ["--ads", "sim/ads.parquet", "--users", "sim/users.parquet", "--pages", "sim/pages.parquet"]
METRICS = ["micro_auc", "micro_mse", "micro_log_loss", "auc", "log_loss", "normalized_entropy", "calibration"]
MARKUP = "<script>alert(1)</script> [bold]$x$\x1b[2J"


@pytest.fixture
def model_file(cli, model):
    """Saves the shared model in the folder that commands run in, and returns its name."""
    model.save("m")
    return "m"


def test_from_a_simulated_log_to_measured_predictions(cli):
    cli("simulate", "-o", "sim", "--requests", 1500, "--n-ads", 1000, "--seed", 1)
    log = pl.read_parquet("sim/log.parquet")
    assert (log["query"].is_null() == log["page_id"].is_not_null()).all()
    assert 7 < log.height / 1500 < 9

    log_summary, ads_summary = cli("inspect", "sim/log.parquet", "sim/ads.parquet", "--json")
    assert ads_summary["kind"] == "ads"
    assert log_summary["kind"] == "log"
    assert log_summary["requests"] == 1500
    assert log_summary["clicks"] == log["click"].sum()
    assert log_summary["set_aside"] == 0

    trained = cli("train", "sim/log.parquet", *TABLES, "-o", "m", "--json")
    assert trained["method"] == "auto"
    assert trained["rows"] == log.height
    assert trained["micro_auc"] > 0.6

    cli("predict", "m", "sim/log.parquet", "-o", "out.csv")
    assert pl.read_csv("out.csv")["ad_id"].equals(log["ad_id"])

    with_model = cli("evaluate", "sim/log.parquet", "--model", "m", "--json")
    from_file = cli("evaluate", "out.csv", "--json")
    assert [from_file[name] for name in METRICS] == pytest.approx([with_model[name] for name in METRICS])
    assert "position only" in cli("evaluate", "sim/log.parquet", "--model", "m", "--report", "r.html")
    assert "Gain by feature group" in Path("r.html").read_text("utf-8")
    assert "trained on this log" in cli("what-if", "sim/log.parquet", "--model", "m", "--bid", "a1=2.5")


def test_compare_prints_the_papers_tables_and_text_stays_text(cli, planted):
    log, _ = planted(requests=2400)
    site = pl.when(pl.col("request_id") % 2 == 0).then(pl.lit(MARKUP)).otherwise(pl.lit("b"))
    log.with_columns(site=site).write_parquet("log.parquet")
    result = cli("compare", "log.parquet", "--json", "--report", "r.html")
    assert [row["requests"] for row in result["data"][:3]] == [1200, 600, 600]
    methods = result["methods"]
    gain = methods["pairwise"]["delta"]["micro_auc"]
    ratio = methods["pairwise"]["micro_auc"] / methods["baseline"]["micro_auc"]
    assert gain == pytest.approx(100 * (ratio - 1))
    low, high = methods["pairwise"]["delta_interval"]["micro_auc"]
    assert low <= gain <= high
    _, position_only_high = methods["position only"]["delta_interval"]["micro_auc"]
    assert position_only_high < 0

    page = Path("r.html").read_text("utf-8")
    assert page.count("<svg") == 6
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert 'src="' not in page

    text = cli("compare", "log.parquet", "--method", "pairwise")
    for part in ("Table 1", "Table 3", "Figure 2", "[bold]"):
        assert part in text
    assert "\x1b" not in text


def test_compare_says_why_a_log_without_pairs_has_no_ranker(cli, planted):
    log, _ = planted(slots=1)
    log.write_csv("log.csv")
    assert "pairwise is left out. It learns from requests that have both" in cli("compare", "log.csv")


def test_rank_by_query_page_and_requests(cli, model_file):
    decision = cli("rank", model_file, "--query", "dog food", "--slots", 2, "--floor", 0.3, "--json")
    assert [ad["position"] for ad in decision["ads"]] == [1, 2]
    for ad in decision["ads"]:
        assert "dog food" in ad["title"]
        assert 0.3 <= ad["price"] <= ad["bid"]
    assert cli("rank", model_file, "--query", "qqzzx", "--json")["ads"] == []

    html = "<meta charset=cp1252><h1>Café: espresso machine</h1><p>Espresso machine notes"
    Path("p.html").write_bytes(html.encode("cp1252"))
    assert "espresso" in cli("rank", model_file, "--page", "p.html", "--json")["ads"][0]["title"]

    Path("r.jsonl").write_text('{"candidates": ["a5"], "floor": 0}\n\n{"query": "dog food", "slots": 1}\n')
    first, second = cli("rank", model_file, "--requests", "r.jsonl", "--floor", 0.02, "--json")
    assert [(ad["ad_id"], ad["price"]) for ad in first["ads"]] == [("a5", 0.02)]
    assert len(second["ads"]) == 1


def test_an_explanation_adds_up(cli, model_file):
    decision = cli(
        "rank", model_file, "--query", "dog food", "--user-id", "u1", "--slots", 1, "--explain", "--json"
    )
    (ad,) = decision["ads"]
    explanation = ad["explanation"]
    assert explanation["base"] + sum(explanation["groups"].values()) == pytest.approx(ad["score"])
    other_decision = cli("rank", model_file, "--query", "road bike", "--user-id", "u1", "--explain", "--json")
    other_explanation = other_decision["ads"][0]["explanation"]
    assert other_explanation["base"] == pytest.approx(explanation["base"], abs=1e-4)

    price = explanation["price"]
    assert price["next_bid"] * price["next_q"] / explanation["q"] == pytest.approx(ad["price"], abs=1e-6)
    loss_reasons = {loser["ad_id"]: loser["reason"] for loser in decision["lost"]}
    assert loss_reasons[price["next_ad_id"]] == "ranked below the last slot"
    assert "to stay ahead" in cli("rank", model_file, "--query", "dog food", "--explain")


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
def test_a_bad_request_exits_2_and_prints_nothing(cli, model_file, line, message):
    Path("r.jsonl").write_text("{}\n" + line)
    assert message in cli("rank", model_file, "--requests", "r.jsonl", code=2)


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
    assert text.index("pairwise") < text.index("price")
    assert Path("d/demo.adrank").exists()
    Path("d/truth.parquet").unlink()
    assert "would replace" in cli("demo", "d", code=2)
