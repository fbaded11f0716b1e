"""`train` ends by saying whether its model can be trusted."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit


@pytest.fixture
def hotels(tmp_path):
    """Writes a log in which position and price matter, and some columns come after the click."""
    rng = np.random.default_rng(0)
    rows = 15_000
    position = np.arange(rows) % 5 + 1
    price = rng.lognormal(4.5, 0.5, rows).round(2)
    click = rng.random(rows) < expit(4 - np.log(position) - 1.2 * np.log(price))
    log = {
        "request_id": np.arange(rows) // 5,
        "ad_id": (np.repeat(rng.integers(50, size=rows // 5), 5) + position) % 50,
        "position": position,
        "click": click.astype(int),
        "price": price,
        "weather": rng.choice(["sun", "rain"], rows),
        "seconds_on_page": click * rng.integers(1, 300, rows),
        "nights": (click & (rng.random(rows) < 0.1)) * rng.integers(1, 5, rows),
    }
    pl.DataFrame(log).write_csv(tmp_path / "log.csv")
    return "log.csv"


def test_a_model_that_only_knows_position_says_so_and_names_what_would_help(cli, hotels):
    text = " ".join(cli("train", hotels, "-o", "m").split())
    assert "is no better than position alone" in text and "level is right" in text.replace(
        "within chance of ", ""
    )
    assert "add --feature price On" in text
    for name in ("seconds_on_page", "nights"):
        assert f"The column {name} is so good that it probably comes after the click" in text
    assert "C =" not in text


def test_a_better_model_says_how_much_and_research_figures_are_behind_a_flag(cli, hotels):
    summary = cli("train", hotels, "--feature", "price", "-o", "m", "--json")
    verdict = summary["verdict"]
    assert verdict["gain"] == pytest.approx(1 - summary["log_loss"] / verdict["baseline"]["log_loss"])
    assert [column["column"] for column in summary["screened_columns"]] == ["seconds_on_page", "nights"]
    text = " ".join(cli("train", hotels, "--feature", "price", "-o", "m", "--details").split())
    assert f"is better than position alone: its error (log loss) is {verdict['gain']:.1%} lower" in text
    assert "C =" in text


def test_a_named_column_that_comes_after_the_click_is_flagged(cli, hotels):
    assert "train without it" in " ".join(cli("train", hotels, "--feature", "nights", "-o", "m").split())


def test_a_tiny_log_is_too_small(cli):
    pl.DataFrame({"ad_id": list("abc") * 6, "click": [1] + [0] * 17}).write_csv("tiny.csv")
    assert "too small to learn from: it has 18 rows and 1 click." in " ".join(
        cli("train", "tiny.csv", "-o", "m").split()
    )


def test_an_update_without_new_clicks_says_that(cli, hotels, caplog):
    cli("train", hotels, "-o", "m")
    pl.DataFrame({"ad_id": list("abc"), "click": 0}).write_csv("new.csv")
    text = cli("train", "new.csv", "--from", "m", "-o", "m2")
    assert "click column" not in text and "held out" not in text
    assert Path("m2").read_bytes() == Path("m").read_bytes()
    assert "no new clicks in the 3 new rows" in caplog.text


def test_a_log_whose_latest_clicks_are_missing_is_not_called_small(cli, hotels):
    log = pl.read_csv(hotels).with_columns(time=1_700_000_000 + 60 * pl.col("request_id"))
    log = log.with_columns(
        click=pl.col("click") * (pl.col("request_id") < 2_000), dwell=pl.duration(seconds="nights")
    )
    log.write_parquet("log.parquet")
    assert "check that its latest clicks were recorded" in " ".join(
        cli("train", "log.parquet", "-o", "m").split()
    )


def test_an_old_model_that_is_wrong_about_a_new_log_is_called_worse_and_too_high(cli, hotels):
    cli("train", hotels, "--feature", "price", "-o", "m")
    log = pl.read_csv(hotels)
    log.with_columns(request_id=pl.col("request_id") + 10**6, price=pl.col("price").reverse() / 2).write_csv(
        "new.csv"
    )
    text = " ".join(cli("train", "new.csv", "--from", "m", "-o", "m2").split())
    assert "is worse than position alone" in text and "Its level is too high" in text


def test_screening_does_not_depend_on_the_order_of_rows(cli, hotels):
    pl.read_csv(hotels).drop("request_id").write_csv("a.csv")
    pl.read_csv("a.csv").reverse().write_csv("b.csv")
    first, second = (
        cli("train", name, "-o", "m", "--json")["screened_columns"] for name in ("a.csv", "b.csv")
    )
    assert first == second != []
