"""Reports, sheets and partitioned folders are read right, or refused with the cause."""

from datetime import UTC, datetime

import polars as pl
import pytest
import xlsxwriter

import adrank
from adrank.io.entities import read_entities
from adrank.io.frames import read_frame
from adrank.io.schema import ADS, LOG, ReadOptions
from adrank.io.statuses import is_active


@pytest.fixture
def saved(tmp_path):
    """Returns a function that writes text, or rows as a sheet, and gives the file's path."""

    def save(content, encoding="utf-8"):
        if isinstance(content, str):
            (tmp_path / "table.csv").write_bytes(content.encode(encoding))
            return tmp_path / "table.csv"
        with xlsxwriter.Workbook(tmp_path / "table.xlsx") as book:
            sheet = book.add_worksheet()
            for row, cells in enumerate(content):
                for column, cell in enumerate(cells):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row, column, "=A1", None, cell)
                    else:
                        sheet.write(row, column, cell)
        return tmp_path / "table.xlsx"

    return save


def column(source, name, schema=ADS, **options):
    return read_frame(source, schema, ReadOptions(**options)).values[name].to_list()


@pytest.mark.parametrize(
    ("encoding", "title"),
    [("cp1252", "Niño"), ("cp1252", "Bob’s shop"), ("latin2", "Příliš žluťoučký kůň"), ("cp932", "東京")],
)
def test_an_unclear_encoding_is_asked_for(saved, encoding, title):
    path = saved(f"ad_id,title,bid\na,{title},0.5\nb,Red running shoes,1.2\n", encoding)
    with pytest.raises(adrank.InputError, match="--encoding"):
        column(path, "title")
    assert column(path, "title", encoding=encoding)[0] == title


@pytest.mark.parametrize(
    ("encoding", "title"),
    [("latin2", "Zażółć gęślą jaźń śliwki"), ("cp1252", "café crème, thé glacé à la pêche")],
)
def test_a_clear_encoding_is_read(saved, encoding, title):
    assert column(saved(f"ad_id;title\na;{title}\n", encoding), "title") == [title]


@pytest.mark.parametrize(
    ("headers", "cells", "ad_id"),
    [("", "", "report"), (",Campaign,Ad group", ",Garden,Pots", "Garden > Pots")],
)
def test_a_report_trains_and_is_predicted_without_outcomes(saved, headers, cells, ad_id):
    report = f"Search term,Impr.,Clicks{headers}\npots,90,9{cells}\ntins,50,1{cells}\nTotal: all,140,10\n"
    model = adrank.train(saved(report))
    assert model.summary["tables"][0]["rows"] == 2
    assert model.predict(saved(f"Search term{headers}\nclay pots{cells}\n"))["ad_id"].to_list() == [ad_id]


def test_a_log_of_impressions_still_has_to_name_its_ads(saved):
    with pytest.raises(adrank.InputError, match="no column is ad_id"):
        column(saved("banner,campaign,query,click\na,c,pots,1\n"), "ad_id", LOG)


@pytest.mark.parametrize(
    "footer",
    [
        '"©2026 Microsoft Corporation. All rights reserved. "',
        "Copyright 2026, Acme Inc.",
        "Generated on 3 May",
    ],
)
def test_a_footer_is_set_aside(saved, footer):
    path = saved(f"Search term,Campaign,Impr.,Clicks\ncopyright 2026,c,9,1\nTotal,,9,1\n\n{footer}\n")
    frame = read_frame(path, LOG, ReadOptions())
    assert frame.values["query"].to_list() == ["copyright 2026"]
    assert [entry["reason"] for entry in frame.set_aside] == ["blank", "total", "footer"]


def test_a_last_row_about_copyright_is_data(saved):
    assert column(saved("query,ad_id,click\ncopyright 2026,a,1\n"), "ad_id", LOG) == ["a"]
    assert column(saved("ad_id\ncopyright lawyer\n"), "ad_id") == ["copyright lawyer"]


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_cell_may_begin_with_a_quoted_word(saved, delimiter):
    text = 'ad_id~title\na~"Nordic" wall lamp\nb~"two~\n""A"" lines"\nc~5" nail\nd~"A" or "B"\n'
    titles = ['"Nordic" wall lamp', f'two{delimiter}\n"A" lines', '5" nail', '"A" or "B"']
    assert column(saved(text.replace("~", delimiter)), "title") == titles


def test_match_types_in_an_ads_table(saved):
    path = saved(
        "ad_id,Campaign,Ad group,Keyword,Match type,negative_keywords,status\n"
        "a,c,g,red shoes,Exact,used,\n"
        "b,c,h,red shoes|boots,Phrase match,,\n"
        "c,d,g,shoes,Broad,,\n"
        "n,c,g,for free,Negative Phrase,,\n"
        ",c,,cheap,negativeExact,,\n"
        ",c,g,diy,Campaign negative,,\n"
        ",d,g,sale,Negative,,paused\n"
    )
    assert column(path, "keywords") == [["[red shoes]"], ['"red shoes"', '"boots"'], ["shoes"]]
    negatives = [["used", '"for free"', "[cheap]", "diy"], ["[cheap]", "diy"], None]
    assert column(path, "negative_keywords") == negatives


def test_a_negative_row_without_a_group_is_no_ad(saved):
    path = saved("ad_id,keyword,match type\na,shoes,Exact\nn,free,Negative Phrase\n")
    assert column(path, "ad_id") == ["a"]
    with pytest.raises(adrank.InputError, match=r"row 2.*'Genau' is not a match type"):
        column(saved("ad_id,keyword,match type\na,shoes,Genau\n"), "ad_id")


def test_match_types_in_amazons_report(saved):
    path = saved(
        "Campaign Name,Ad Group Name,Targeting,Match Type,Customer Search Term,Impressions,Clicks\n"
        "c,g,red shoes,EXACT,red shoes,90,9\n"
        "c,g,red shoes,PHRASE,big red shoes,50,2\n"
        "c,g,free,NEGATIVE_PHRASE,,,\n"
    )
    model = adrank.train(path)
    assert [ad.ad_id for ad in model.rank("big red shoes").ads] == ['c > g > "red shoes"']
    assert not model.rank("free red shoes").ads


def test_a_report_that_marks_its_keywords_keeps_them(saved):
    path = saved(
        "Search term,Match type,Campaign,Keyword,Impr.,Clicks\n"
        "pots,Exact match,c,pots,9,1\ntin,Exact match,c,[tin],9,1\n"
    )
    assert column(path, "ad_id", LOG) == ["c > pots", "c > [tin]"]


def times_log(times):
    return pl.DataFrame({"time": times.split()}).with_columns(ad_id=pl.lit("a"), click=1)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("15113022", "2015-11-30T22:00"),
        ("20260314", "2026-03-14"),
        ("14032026", "2026-03-14"),
        ("03142026", "2026-03-14"),
        ("2026073", "2026-03-14"),
        ("2026031409", "2026-03-14T09:00"),
        ("2603140915", "2026-03-14T09:15"),
        ("202603140915", "2026-03-14T09:15"),
        ("260314091502", "2026-03-14T09:15:02"),
        ("20260314091502", "2026-03-14T09:15:02"),
        ("20260314091502250", "2026-03-14T09:15:02.250"),
        ("1511302200", "2017-11-21T22:10"),
        ("86400", "1970-01-02"),
    ],
)
def test_compact_times(written, meant):
    seconds = datetime.fromisoformat(meant).replace(tzinfo=UTC).timestamp()
    assert column(times_log(written), "time", LOG) == [seconds]


@pytest.mark.parametrize(
    "written",
    ["260314", "01022026", "20260314 20260231", "20260314T0915", " ".join(f"1511300{h}00" for h in range(5))],
)
def test_doubtful_compact_times_are_refused(written):
    with pytest.raises(adrank.InputError, match="column 'time'"):
        column(times_log(written), "time", LOG)


@pytest.mark.parametrize(
    ("statuses", "active"),
    [
        (["Active", "ON", "Eligible (limited)", "Campaign enabled", "1"], True),
        (["On hold", "ON_HOLD", "Not eligible", "Approved, in review", "Non-serving", "-1"], False),
        (["On vacation", "Live soon", "Was active", "Limited", "#N/A"], None),
    ],
)
def test_statuses(statuses, active):
    assert {is_active(status) for status in statuses} == {active}


def test_a_logs_unknown_status_is_refused_when_its_ads_are_served(saved):
    with pytest.raises(adrank.InputError, match="status 'Live soon' of ad 'b'"):
        adrank.train(saved("ad_id,click,status\na,1,active\nb,0,Live soon\n"))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_partition_folders_are_columns_of_text(tmp_path, scheme):
    for site in ("007", "a%20b", "__HIVE_DEFAULT_PARTITION__"):
        folder = tmp_path / "date=2026-03-14" / f"site={site}"
        folder.mkdir(parents=True)
        pl.DataFrame({"ad_id": ["a"], "click": [1], "blob": [b"\xff"]}).write_parquet(folder / "0.parquet")
    assert column(f"{scheme}{tmp_path}/", "site", LOG) == ["007", None, "a b"]
    assert set(column(f"{scheme}{tmp_path}/", "time", LOG)) == {1773446400}


def test_bytes_are_no_feature_and_no_id():
    ads = pl.DataFrame({"ad_id": [b"a"], "image": [b"\xff"]})
    assert list(read_frame(ads, ADS, ReadOptions()).left_out) == ["image"]
    with pytest.raises(adrank.InputError, match="bytes that are not text"):
        column(ads, "ad_id", columns={"ad_id": "image"})


@pytest.mark.parametrize("number", [123456789012345678, 1234567890123450])
def test_a_long_id_that_a_sheet_stored_as_a_number_is_refused(saved, number):
    with pytest.raises(adrank.InputError, match=r"row 3.*spreadsheet rounded"):
        column(saved([["ad_id"], ["a"], [number]]), "ad_id")
    assert column(saved([["ad_id"], [str(number)], [10**15 - 1]]), "ad_id") == [str(number), "9" * 15]


@pytest.mark.parametrize("name", ["bid", "daily_budget", "total_budget", "campaign_bid"])
@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#VALUE!", "N/A", "NaN", "null", "-", "$"])
def test_money_that_cannot_be_read_is_refused(saved, name, cell):
    for content in (f"ad_id,{name}\na,1\nb,{cell}\n", [["ad_id", name], ["a", 1], ["b", cell]]):
        with pytest.raises(adrank.InputError, match=f"row 3, column '{name}'"):
            read_entities(saved(content), ADS, ReadOptions())


def test_only_blank_money_means_none(saved):
    assert column(saved("ad_id,bid\na,1\nb,\nc, --\n"), "bid") == [1_000_000, None, None]
    with pytest.raises(adrank.InputError, match=r"row 2.*'NaN'"):
        column(pl.DataFrame({"ad_id": ["a", "b"], "bid": [1.0, float("nan")]}), "bid")


def test_a_sheets_error_is_no_title(saved):
    assert column(saved([["ad_id", "title"], ["a", "#REF!"]]), "title") == [None]
