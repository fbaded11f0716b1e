"""Tables are read as people save them, and a table that breaks a rule is refused by row."""

import gzip

import pandas as pd
import polars as pl
import pytest

import adrank
from adrank.io.clicklog.shards import ClickLog
from adrank.io.clicklog.spool import Spool
from adrank.io.entities import read_entities
from adrank.io.schema import ADS, ReadOptions
from adrank.io.writing import write_table

HEADER = "request_id,ad_id,position,click,query,time"
ROWS = [
    "r1,007,1,1,café crème,2026-03-01T10:00:00Z",
    "r2,7,1,0,thé glacé à la pêche,2026-03-02T10:00:00Z",
    "r1,18446744073709551615,2,0,café crème,2026-03-01T10:00:00Z",
    "r2,NA,2,1,thé glacé à la pêche,2026-03-02T10:00:00Z",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
EXPECTED = [
    ("007", 1, 1, "café crème", 1772359200),
    ("18446744073709551615", 2, 0, "café crème", 1772359200),
    ("7", 1, 0, "thé glacé à la pêche", 1772445600),
    ("NA", 2, 1, "thé glacé à la pêche", 1772445600),
]


def read_rows(source, **options):
    """Reads a log, and returns each row's ad, position, click, query and time."""
    log = ClickLog(Spool(source, ReadOptions(), **options))
    batch = next(log.shards()).batch
    ad_ids = [log.ads.ids[ad] for ad in batch.ad]
    queries = [log.queries[query] for query in batch.spread(batch.query)]
    times = batch.spread(batch.time)
    return list(zip(ad_ids, batch.position, batch.label, queries, times, strict=True))


def write_csv(folder, content):
    """Writes text or bytes as log.csv, and returns its path."""
    path = folder / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "gzip": gzip.compress(CLEAN.encode()),
    "synonyms": CLEAN.replace(HEADER, "Display ID,Item_ID, Position ,Clicked,Search term,Timestamp"),
    "title, blanks and total": "Click report\n\n" + CLEAN.replace("\nr2", "\n,,,,,\nr2") + "Total,,,2,,\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "yes and no": CLEAN.replace(",1,c", ",Yes,c").replace(",0,", ",no,").replace(",1,t", ",TRUE,t"),
    "positions from 0": CLEAN.replace("7,1,", "7,0,").replace(",2,", ",1,"),
    "milliseconds": CLEAN.replace("2026-03-01T10:00:00Z", "1772359200000").replace(
        "2026-03-02T10:00:00Z", "1772445600000"
    ),
    "offsets": CLEAN.replace("10:00:00Z", "12:00:00+02:00"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it(tmp_path, spelling):
    assert read_rows(write_csv(tmp_path, SPELLINGS[spelling])) == EXPECTED


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.jsonl.gz", "a.xlsx", "a.tsv", "a.csv.gz"])
def test_every_format_is_written_and_read(tmp_path, name):
    write_table(pl.read_csv(CLEAN.encode(), infer_schema=False), tmp_path / name)
    assert read_rows(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("cp1252", "Größere Äpfel für Bäckereien, günstig"),
        ("cp1251", "Купить кроссовки недорого"),
        ("cp932", "東京の格安ホテルを予約する"),
    ],
)
def test_a_spreadsheets_encoding(tmp_path, encoding, title):
    path = write_csv(tmp_path, f"ad_id;title\na;{title}\n".encode(encoding))
    for reading in (ReadOptions(), ReadOptions(encoding=encoding)):
        ads, _ = read_entities(path, ADS, reading)
        assert ads.texts("title") == [title]


def test_data_frames_and_folders(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), infer_schema=False)
    assert read_rows(frame) == EXPECTED
    assert read_rows(frame.to_arrow()) == EXPECTED
    assert read_rows(pd.DataFrame(frame.to_dict(as_series=False))) == EXPECTED
    write_table(frame[:1], tmp_path / "one.csv")
    write_table(frame[1:], tmp_path / "two.parquet")
    assert read_rows(tmp_path) == EXPECTED


def test_clicks_in_their_own_file(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), infer_schema=False).drop("click")
    clicks = write_csv(tmp_path, "request_id,ad_id\nr1,007\nr2,NA\nr2,NA\nr9,007\n")
    assert read_rows(frame, clicks=clicks) == EXPECTED
    assert "'r9' matches no row" in Spool(frame, ReadOptions(), clicks=clicks).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",0,", ",maybe,"), r"row 3, column 'click': 'maybe' is not a click.*2 rows"),
        (CLEAN.replace(",0,t", ",2,t"), "row 3: a click of 2"),
        (CLEAN + ROWS[0], "row 6: ad '007' is twice in request 'r1'"),
        (CLEAN.replace("2026-03-02T10:00:00Z", "1772445600"), "column 'time'.*2 rows"),
        (CLEAN.replace(",1,c", ",0,c").replace(",1,t", ",0,t"), "no clicks"),
        (CLEAN.replace("ad_id", "thing"), "no column is ad_id.*--column ad_id=NAME"),
        (CLEAN.replace("r2,7,", "r2,,"), "row 3, column 'ad_id'"),
        (CLEAN.replace("r2,7,", "r2,1.8E+19,"), "spreadsheet rounded"),
        (CLEAN.replace("2,0,café crème", "2,0,tea"), "more than one query"),
        (HEADER, "no rows"),
        (CLEAN.replace("NA", "N\0A"), "line 5: there is a NUL"),
    ],
)
def test_each_rule_names_the_first_offender(tmp_path, content, message):
    with pytest.raises(adrank.InputError, match=message):
        adrank.train(write_csv(tmp_path, content))


@pytest.mark.parametrize(
    "option", [{"features": ["devise"]}, {"ignore": ["devise"]}, {"columns": {"site": "devise"}}]
)
def test_a_misspelt_column_name_is_an_error(tmp_path, option):
    with pytest.raises(adrank.InputError, match="devise"):
        adrank.train(write_csv(tmp_path, CLEAN), **option)


def test_the_model_remembers_column_names_and_notes_missing_ads(tmp_path):
    path = write_csv(tmp_path, CLEAN.replace("ad_id", "thing"))
    model = adrank.train(path, ads=pl.DataFrame({"ad_id": ["7", "007"]}), columns={"ad_id": "thing"})
    assert model.predict(path)["ad_id"].to_list() == ["007", "7", "18446744073709551615", "NA"]
    note = model.summary["notes"][0]
    assert "not in the ads table" in note
    assert "2 rows" in note


@pytest.mark.parametrize(
    ("rows", "micros"),
    [
        ("a,0.29\nb,1.005", [290_000, 1_005_000]),
        ("a;0,29 €\nb;1.200,50 €", [290_000, 1_200_500_000]),
        ('a,"$1,200.50"\nb,', [1_200_500_000, -1]),
    ],
)
def test_bids_are_exact(tmp_path, rows, micros):
    header = "ad_id;bid\n" if ";" in rows else "ad_id,bid\n"
    ads, _ = read_entities(write_csv(tmp_path, header + rows), ADS, ReadOptions())
    assert ads.numbers["bid"].tolist() == micros


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ad_id,bid\na,-1", "not an amount"),
        ("ad_id;bid\na;1,200", "decimal mark or a thousands mark"),
        ("ad_id,bid\na,$1\nb,€1", "second currency"),
        ("ad_id,bid\na,1\na,2", "appears again"),
        ("ad_id,campaign_id,daily_budget\na,c,1\nb,c,2", "second daily_budget"),
    ],
)
def test_doubtful_money_is_an_error(tmp_path, content, message):
    with pytest.raises(adrank.InputError, match=message):
        adrank.train(ads=write_csv(tmp_path, content))


def test_a_logs_value_for_an_ads_column_must_be_of_its_kind():
    log = pl.DataFrame({"ad_id": ["a", "b"], "click": [0, 1], "price": ["low", "high"]})
    with pytest.raises(adrank.InputError, match="'low' is not a number"):
        adrank.train(log, ads=pl.DataFrame({"ad_id": ["a"], "price": [1.5]}), features=["price"])


def test_outcomes_and_money_are_no_features():
    ads = pl.DataFrame({"ad_id": ["a"], "budget": [9], "Total clicks": [3], "cost": [1.0], "bid": [1]})
    (table,) = adrank.train(ads=ads).summary["tables"]
    assert table["features"] == {"budget": "number"}
    assert list(table["left_out"]) == ["cost", "total_clicks"]


def test_a_formula_stays_text_in_csv_and_reads_back(tmp_path):
    write_table(pl.DataFrame({"ad_id": ["=1+1"], "click": [1]}), tmp_path / "out.csv")
    assert "\n'=1+1" in (tmp_path / "out.csv").read_text()
    assert ClickLog(Spool(tmp_path / "out.csv", ReadOptions())).ads.ids.tolist() == ["=1+1"]


@pytest.mark.parametrize("cell", ["NaN", "n/a", "null"])
def test_a_click_that_is_no_number_is_not_a_skip(tmp_path, cell):
    with pytest.raises(adrank.InputError, match="row 3, column 'click'"):
        Spool(write_csv(tmp_path, f"ad_id,click\na,1\nb,{cell}\n"), ReadOptions())


def test_a_spreadsheet_error_does_not_turn_numbers_into_categories(tmp_path):
    with pytest.raises(adrank.InputError, match="row 3, column 'age'"):
        Spool(write_csv(tmp_path, "ad_id,click,age\na,1,31\nb,0,#DIV/0!\n"), ReadOptions(features=["age"]))
