from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rapidfuzz.distance import Levenshtein

import adrank
from adrank.features.features import choose_features
from adrank.index.click_graph import ClickEdges, neighbours
from adrank.io.schema import ReadOptions
from adrank.training.preparation import prepare
from adrank.training.sources import Sources


def test_neighbours_are_the_cosines_of_cf_iqf_vectors():
    rng = np.random.default_rng(0)
    clicks = rng.poisson(0.3, (9, 25)) * rng.integers(1, 9, (9, 25))
    weights = clicks * np.log(9 / np.maximum((clicks > 0).sum(axis=0), 1))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    similar = neighbours(ClickEdges(*np.nonzero(clicks), clicks[clicks > 0].astype(float)), 9, 25)
    cosines = np.eye(9)
    cosines[np.arange(9).repeat(np.diff(similar.offsets)), similar.columns] = similar.values
    assert cosines == pytest.approx(weights @ weights.T, abs=1e-5)


def columns_after_counting(log, **tables):
    prepared = prepare(Sources(log, **tables), ReadOptions())
    batch = prepared.batch
    encoded = prepared.encoded_tables
    features = choose_features(prepared.vocabulary, batch, encoded, True, False)
    dense = features.counted(batch, encoded).columns(batch, encoded).dense
    rows = next(prepared.stream.logs.shards()).source_rows.argsort()
    return pl.DataFrame(dense.T[rows], list(features.kinds), orient="row")


def test_sim_q_and_sim_a_follow_the_neighbours():
    rows = [
        ("good", "a", 400),
        ("like good", "a", 1),
        ("poor", "b", 10),
        ("like poor", "b", 1),
        ("good", "new", 0),
    ]
    log = pl.DataFrame(rows, ["query", "ad_id", "click"], orient="row").with_columns(
        impressions=pl.Series([1000, 2, 1000, 2, 0])
    )
    columns = columns_after_counting(log)
    assert columns["click rate of similar queries"][1] > 0.4
    assert columns["click rate of similar queries"][3] < -0.4
    assert columns["click rate of similar ads"][4] > 0.4


def test_lexical_match_against_rapidfuzz():
    rng = np.random.default_rng(0)

    def random_texts(max_length):
        return ["".join(rng.choice(list("123"), rng.integers(1, max_length + 1))) for _ in range(40)]

    queries = random_texts(8)
    titles = random_texts(13)
    log = pl.DataFrame({"query": queries, "ad_id": range(40), "title": titles, "click": [0, 1] * 20})
    columns = columns_after_counting(log)
    for row, (query, title) in enumerate(zip(queries, titles, strict=True)):
        edits = min(
            Levenshtein.distance(query, title[start:stop])
            for start in range(len(title))
            for stop in range(start, len(title) + 1)
        )
        assert columns["query and title: edit similarity of characters"][row] == pytest.approx(
            1 - edits / len(query)
        )
        pairs = [query[i : i + 2] in title for i in range(len(query) - 1)] or [0]
        assert columns["query and title: overlap of character pairs"][row] == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("level", ["advertiser_id", "campaign_id", "ad_group_id"])
def test_a_new_ad_is_priced_from_its_parents(planted, level, timed):
    log, rates = planted(requests=10_000, ads=240, timed=timed)
    model = adrank.train(log, ads=pl.DataFrame({"ad_id": range(240), level: np.arange(240) // 12}))
    new = pl.DataFrame({"ad_id": ["x", "y"], level: [3, 17]})
    ctr = model.predict(new.select("ad_id"), ads=new)["ctr"].to_list()
    assert ctr == pytest.approx(rates.reshape(20, 12).mean(axis=1)[[3, 17]], rel=0.3)


def test_cold_start_beats_the_smoothed_parent_on_the_simulator(market, tables):
    sets = adrank.compare(market.log, **tables, cold_start=True)["feature_sets"]
    assert {"Sim-Q", "Sim-A", "Campaign", "AdH", "QADL", "Sim-QA + Camp + QADL"} < set(sets)
    assert sets["All features"]["rmse"] < sets["Smoothed parent"]["rmse"]


def test_cold_start_learns_nothing_from_an_ads_own_clicks(cli, planted):
    log, _ = planted(ads=400)
    log = log.with_columns(campaign_id=pl.col("ad_id"), query=pl.col("ad_id"))
    log.drop("request_id", "position").write_csv("log.csv")
    sets = cli("compare", "log.csv", "--cold-start", "--json", "--report", "r.html")["feature_sets"]
    assert max(result["log_loss_improvement"] for result in sets.values()) < 0.5
    assert "Smoothed parent" in Path("r.html").read_text("utf-8")


GOOGLE = '''Search terms report
"1 May 2026 - 30 May 2026"
Search term,Match type,Campaign,Ad group,Keyword,Impr.,Clicks,CTR,Cost
oak shelf,Broad match,Home,Main,shelves,"2,000",100,5.00%,"$1,050.00"
total shelf kit,Phrase match,Home,Main,"""shelf kit""",300,3,1.00%,$2.00
wall shelf,Exact match,Office,Main,[wall shelf],1,2,200.00%,$1.00
glass shelf,Broad match,Home,Main,shelves,0,0, --,$0.00
Total: Account,,,,,"2,301",105,4.56%,"$1,053.00"
'''
AMAZON = """Date,Campaign Name,Ad Group Name,Targeting,Match Type,\
Customer Search Term,Impressions,Clicks ,Spend,7 Day Total Sales
"May 01, 2026",Home,Main,shelves,BROAD,oak shelf,"2,000",100,$50.00,$900.00
"May 02, 2026",Home,Main,shelf kit,PHRASE,total shelf kit,300,3,$2.00,$0.00
"May 02, 2026",Office,Main,wall shelf,EXACT,wall shelf,1,2,$1.00,$0.00
"May 03, 2026",Home,Main,shelves,BROAD,glass shelf,0,0,$0.00,$0.00
"""


@pytest.mark.parametrize(
    "content", [GOOGLE.encode(), GOOGLE.encode("utf-16"), AMAZON.encode()], ids=["Google", "Excel", "Amazon"]
)
def test_a_search_term_report_trains_as_it_is(cli, content):
    Path("report.csv").write_bytes(content)
    summary = cli("inspect", "report.csv", "--json")
    assert (summary["rows"], summary["impressions"], summary["clicks"], summary["ads"]) == (4, 2301, 105, 3)
    assert "reported terms only" in cli("train", "report.csv", "-o", "m")
    cli("predict", "m", "report.csv", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")["ctr"][0] == pytest.approx(0.05, abs=0.01)
    assert cli("rank", "m", "--query", "oak shelf", "--json")["ads"][0]["ad_id"] == "Home > Main > shelves"
