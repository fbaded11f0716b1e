"""A small file that would expand to gigabytes is refused before it does."""

import gzip
import json

import polars as pl
import pytest
import xlsxwriter

import adrank
from adrank.io import limits
from adrank.io.frames import read_frame
from adrank.io.schema import ADS, ReadOptions


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 10_000)
    monkeypatch.setattr(limits, "CELL_ALLOWANCE", 10_000)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 500_000)


def read(path):
    return read_frame(path, ADS, ReadOptions())


OVERSIZED = {
    "blank.csv.gz": (gzip.compress(b"ad_id\n" + b"\n" * 2_000_000), "unpacks to over"),
    "line.csv.gz": (gzip.compress(b"a" * 2_000_000), "unpacks to over"),
    "line.csv": (b"a" * 2_000_000, "a line is over"),
    "blank.csv": (b"ad_id,title\n" + b"\n" * 20_000, "are empty"),
    "wide.csv": (b"ad_id" + b"," * 20_000, "16,384 columns"),
    "deep.jsonl": (b'{"ad_id":"a","x":' + b"[" * 900 + b"]" * 900 + b"}", "nested over"),
    "keys.jsonl": (b"".join(b'{"ad_id":"a","x":{"k%d":1}}\n' % key for key in range(300)), "are empty"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_text_past_a_limit(tmp_path, name):
    content, message = OVERSIZED[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(adrank.InputError, match=message):
        read(tmp_path / name)


def test_brackets_in_json_text_are_not_nesting(tmp_path):
    title = '\\"' + "[{" * 100 + "\\"
    (tmp_path / "ads.jsonl").write_text(json.dumps({"ad_id": "a", "title": title, "url": "[" * 99}))
    assert read(tmp_path / "ads.jsonl").values["title"].to_list() == [title]


def test_a_stray_cell_is_refused_but_an_empty_formatted_one_is_not(tmp_path):
    for name, value in (("stray.xlsx", "x"), ("formatted.xlsx", None)):
        with xlsxwriter.Workbook(tmp_path / name) as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["ad_id", "a"])
            sheet.write("XFD1048576", value, book.add_format({"bold": True}))
    with pytest.raises(adrank.InputError, match="reaches to XFD1048576"):
        read(tmp_path / "stray.xlsx")
    assert read(tmp_path / "formatted.xlsx").rows == 1


def test_a_sheet_that_repeats_a_long_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "ads.xlsx") as book:
        book.add_worksheet().write_column("A1", ["ad_id", *["a" * 30_000] * 100])
    with pytest.raises(adrank.InputError, match="unpacks to over"):
        read(tmp_path / "ads.xlsx")


def test_parquet_that_repeats_a_row(tmp_path):
    pl.select(ad_id=pl.repeat(1, 1_000_000)).write_parquet(tmp_path / "ads.parquet")
    with pytest.raises(adrank.InputError, match="unpacks to over"):
        read(tmp_path / "ads.parquet")
