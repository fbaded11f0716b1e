"""One contract for every method, and what each kind of log must give."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import adrank
from adrank.metrics.clicks import log_losses
from adrank.training.methods import METHODS


@pytest.fixture(scope="module", params=METHODS)
def trained(request, split, tables):
    return adrank.train(split[0], **tables, method=request.param)


def test_scores_follow_the_truth(trained, split):
    rows = trained.predict(split[1]).with_columns(truth=pl.col("true_q").log())
    both = pl.col("score", "truth")
    within_requests = rows.select(both - both.mean().over("request_id"))
    assert within_requests.select(pl.corr("score", "truth")).item() > 0.55
    if trained.method != "lr":
        assert rows["ctr"].sum() / rows["true_ctr"].sum() == pytest.approx(1, abs=0.12)


def test_a_saved_model_predicts_the_same(trained, split, tmp_path):
    trained.save(tmp_path / "modèle")
    loaded = adrank.load(tmp_path / "modèle")
    assert loaded.predict(split[1]).equals(trained.predict(split[1]))
    assert loaded.rank(query="dog food", request_id="r") == trained.rank(query="dog food", request_id="r")


def test_unknown_things_are_ordinary(trained):
    row = {"ad_id": ["new"], "user_id": ["new"], "site": ["new"], "query": ["zzz"], "position": [500]}
    assert 0 < trained.predict(pl.DataFrame(row))["ctr"][0] < 0.5
    assert len(trained.rank(user_id="new", site="new").ads) == 3
    assert trained.rank(user_id="new", site="new", page={"id": "new"}).ads == []
    assert trained.rank(candidates=[]).ads == []


@pytest.mark.parametrize(
    "context", [{"query": "Budget dog food", "site": "search"}, {"page_id": "p3", "site": "news"}]
)
def test_rank_and_predict_agree_with_more_candidates_than_slots(trained, context):
    request = {"page": {"id": context.get("page_id")}, "query": context.get("query"), "site": context["site"]}
    ads = trained.rank(request, user_id="u2", slots=5, min_relevance=0).ads
    shared = {"request_id": "r", "user_id": "u2", **context}
    shown = [{**shared, "ad_id": ad.ad_id, "position": ad.position} for ad in ads]
    rows = trained.predict(pl.DataFrame(shown))
    assert rows["ctr"].to_list() == pytest.approx([ad.ctr for ad in ads], rel=1e-9)

    quality = expit(rows["score"].to_numpy())
    value = quality * [ad.bid for ad in ads]
    second_prices = value[1:] / quality[:4]
    assert [ad.price for ad in ads[:4]] == pytest.approx(second_prices, abs=1e-6)


def test_row_order_and_threads_change_nothing(model, split, tables, monkeypatch):
    monkeypatch.setenv("ADRANK_THREADS", "1")
    shuffled = {
        name: table.sample(fraction=1, shuffle=True, seed=1)
        for name, table in {"log": split[0], **tables}.items()
    }
    assert adrank.train(**shuffled).predict(split[1]).equals(model.predict(split[1]))


def true_loss(model, log):
    """Returns the model's expected log loss under the true click rates."""
    return log_losses(log["true_ctr"].to_numpy(), model.predict(log)["ctr"].to_numpy()).mean()


def test_auto_is_closer_to_the_truth_than_the_papers_methods(model, split, tables):
    for method in ("baseline", "pairwise"):
        papers_model = adrank.train(split[0], **tables, method=method)
        assert true_loss(model, split[1]) < true_loss(papers_model, split[1])


def test_trees_find_what_a_linear_model_cannot():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 30_000))
    rate = np.where(x * y > 0, 0.4, 0.05)
    log = pl.DataFrame(
        {"ad_id": rng.integers(9, size=len(x)), "x": x, "y": y, "click": rng.random(len(x)) < rate}
    )
    model = adrank.train(log, features=["x", "y"])
    fresh = log.with_columns(pl.col("x").reverse())
    rates = model.predict(fresh).group_by(pl.col("x") * pl.col("y") > 0).agg(pl.col("ctr").mean())
    assert rates["ctr"].sort().to_list() == pytest.approx([0.05, 0.4], abs=0.025)
    row = pl.DataFrame({"ad_id": [1], "x": 1.0, "y": 1.0})
    (ad,) = model.rank(candidates=[1], context={"X": 1, "y": "1.0"}, explain=True).ads
    assert ad.ctr == pytest.approx(model.predict(row)["ctr"][0])
    assert ad.explanation["features"][0]["name"] in (
        "context x",
        "context y",
        "odds of context x x context y",
    )


@pytest.mark.parametrize("form", ["one slot", "no request id", "counted", "sampled"])
def test_logs_without_pairs_give_probabilities(planted, form):
    log, rates = planted(requests=60_000, slots=1)
    options = {"negative_rate": 0.2} if form == "sampled" else {}
    if form == "counted":
        log = log.group_by("ad_id", day=pl.col("time") // 86_400).agg(
            pl.col("time").min(), pl.col("click").sum(), impressions=pl.len()
        )
    elif form == "sampled":
        log = log.filter((pl.col("click") == 1) | (pl.col("request_id") % 5 == 0))
    elif form == "no request id":
        log = log.select("ad_id", "click")
    model = adrank.train(log, **options)
    ctr = model.predict(pl.DataFrame({"ad_id": range(60)}))["ctr"].to_numpy()
    assert ctr.mean() == pytest.approx(rates.mean(), rel=0.05)
    assert np.abs(ctr - rates).mean() < 0.013
    assert model.summary["validation"]["micro_auc"] is None
    with pytest.raises(adrank.InputError, match="Use the method auto"):
        adrank.train(log, method="pairwise")


def test_on_small_logs_of_noise_auto_stays_at_the_rate_by_position(planted):
    ratios = []
    for seed in range(6):
        log, _ = planted(requests=300, seed=seed)
        log = log.with_columns(pl.col("ad_id").shuffle(seed).over("position"))
        log = log.unique(["request_id", "ad_id"], keep="first", maintain_order=True)
        fresh, _ = planted(requests=3000, seed=99)
        fresh = fresh.with_columns(pl.col("true_ctr").mean().over("position"))
        by_position = log.group_by("position").agg(pl.col("click").mean()).sort("position")
        position_ctr = by_position["click"].to_numpy()[fresh["position"] - 1]
        position_loss = log_losses(fresh["true_ctr"].to_numpy(), position_ctr).mean()
        ratios.append(true_loss(adrank.train(log), fresh) / position_loss)
    assert np.mean(ratios) < 1.002
    assert max(ratios) < 1.01


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("requests", [1, 2, 5])
def test_the_smallest_logs_train(method, requests):
    rows = []
    for request in range(requests):
        rows.append((request, "a", int(request == 0), request))
        rows.append((request, "b", 0, request))
    log = pl.DataFrame(rows, ["request_id", "ad_id", "click", "time"], orient="row")
    assert adrank.train(log, method=method).predict(log)["ctr"].is_between(0.005, 0.9).all()


@pytest.mark.parametrize("method", ["listwise", "auto"])
@pytest.mark.parametrize(("early", "late"), [(0.0, 0.2), (0.1, 0.2), (0.2, 0.1)])
def test_a_change_of_level_in_the_last_quarter_is_followed_once(method, early, late):
    request = np.arange(40_000) // 4
    click = np.random.default_rng(0).random(len(request)) < np.where(request < 7500, early, late)
    log = pl.DataFrame(
        {"request_id": request, "time": request, "ad_id": np.arange(40_000) % 50, "click": click}
    )
    model = adrank.train(log, method=method)
    assert model.predict(log[-1000:])["ctr"].mean() == pytest.approx(late, rel=0.15)


def test_per_site_models_and_the_fall_back(planted):
    log, _ = planted(requests=9000, ads=20)
    site = (
        pl.when(pl.col("request_id") < 50)
        .then(pl.lit("tiny"))
        .otherwise((pl.col("request_id") % 2).cast(pl.String))
    )
    # The best ads of site 0 are the worst of site 1.
    ad_id = pl.when(site="1").then(19 - pl.col("ad_id")).otherwise("ad_id")
    log = log.with_columns(site=site).with_columns(ad_id=ad_id)
    per_site = adrank.train(log, method="pairwise", per_site=True)
    shared = adrank.train(log, method="pairwise", per_site=False)
    assert set(per_site.summary["site_models"]) == {"0", "1"}
    assert per_site.rank(site="0", candidates=[1, 18]).ads[0].ad_id == "18"
    assert per_site.rank(site="1", candidates=[1, 18]).ads[0].ad_id == "1"
    other_sites = pl.DataFrame({"ad_id": [3, 3], "site": ["tiny", "unseen"]})
    assert per_site.predict(other_sites).equals(shared.predict(other_sites))


def test_ads_alone_rank_by_relevance_under_the_prior():
    titles = ["red trail shoes", "shoes polish and brush kit", "garden hose"]
    model = adrank.train(ads=pl.DataFrame({"ad_id": titles, "title": titles}), prior_ctr=0.05)
    ads = model.rank("trail shoes").ads
    assert ads[0].ad_id == "red trail shoes"
    assert "garden hose" not in [ad.ad_id for ad in ads]
    assert 0.01 < ads[0].ctr < 0.05


@pytest.mark.parametrize(("name", "min_auc"), [("ranklens", 0.77), ("yandex", 0.81)])
def test_real_logs(public_data, name, min_auc):
    ads = public_data / name / "ads.parquet"
    model = adrank.train(public_data / name / "train.parquet", ads=ads if ads.exists() else None)
    assert model.evaluate(public_data / name / "test.parquet")["micro_auc"] > min_auc


def test_a_new_length_of_list_without_clicks_does_not_inflate_the_others(planted):
    log = planted(requests=5000, slots=3)[0]
    requests = pl.col("time").rank("dense")
    is_new_placement = (requests > 3800) & (requests % 8 > 0)
    log = log.with_columns(new=is_new_placement).filter(~pl.col("new") | (pl.col("position") == 1))
    log = log.with_columns(click=pl.col("click") * ~pl.col("new"))
    model = adrank.train(log.drop("new"))
    assert model.evaluate(log.filter(~pl.col("new")))["calibration"] == pytest.approx(1, abs=0.35)
