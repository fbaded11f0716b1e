"""What a sync of the ads says and refuses, and how it reads addresses and dates."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import adrank
from adrank.io.entities import read_entities
from adrank.io.local_times import in_zone
from adrank.io.schema import ADS, ReadOptions


@pytest.fixture
def sync(cli, tmp_path):
    def run(text, *options, code=0):
        (tmp_path / "ads.csv").write_text(text)
        return cli("ads", "sync", "ads.csv", "--state", "state", *options, code=code)

    return run


def test_a_nightly_sync_says_what_it_changed_and_keeps_pauses(start, sync):
    server = start()
    header = "ad_id,title,bid,total_budget,keywords\n"
    sync(
        header + "a,Red shoes,1,5,x|y\nb,Red shoes,1,5,\nc,Red shoes,1,5,\nd,Red shoes,1,5,\ne,Hat,1,5,x|y\n"
    )
    server.put("b", status="paused")
    tonight = (
        header + "a,Red shoes,2,5,x|y\nb,Red shoes,1,5,\nd,Red shoes,1,6,\ne,Hat,1,5,x\nf,Red shoes,1,5,\n"
    )
    assert "5 ads (1 added, 2 changed, 1 removed; new terms for 1 of" in sync(tonight)
    assert sync(tonight, "--json") == {
        "ads": 5,
        "left_alone": 0,
        "added": 0,
        "changed": 0,
        "removed": 0,
        "changed_campaigns": 0,
        "live": False,
    }
    assert server.call("GET", "ads/b")["status"] == "paused"
    assert server.call("GET", "ads/a")["url"] == "https://a.example/x?y=1"


def test_money_never_vanishes_silently(start, sync):
    server = start()
    sync("ad_id,bid,total_budget\na,1,5\n")
    assert "no bid and no total_budget" in sync("ad_id,Cost cap,Pot\na,1,5\n", code=2)
    assert "no total_budget" in sync("ad_id,bid,Pot\nnew,1,5\n", code=2)
    assert "lifetime_budget is read as a feature" in sync("ad_id,bid,Lifetime budget\na,1,5\n", code=2)
    assert "#N/A" in sync("ad_id,bid,total_budget\na,1,#N/A\n", "--force", code=2)
    assert server.call("GET", "ads/a")["total_budget"] == 5


@pytest.mark.parametrize("url", ["www.shop.example/sale", "//www.shop.example/sale"])
def test_an_address_without_its_scheme_is_completed(start, sync, url):
    server = start()
    sync(f"ad_id,title,bid,url\na,Red shoes,1,{url}\n")
    server.put("b", title="Red shoes", bid=1, url=url)
    server.settle()
    locations = [server.http.get(ad["click_url"]).headers["location"] for ad in server.rank()]
    assert locations == ["https://www.shop.example/sale"] * 2


def test_an_address_that_leads_nowhere_is_refused_and_never_billed(start, sync):
    server = start()
    assert "mailto" in sync("ad_id,bid,url\na,1,mailto:x@shop.example\n", code=2)
    for url in ("mailto:x@shop.example", "http://http://shop.example"):
        assert "http" in server.call("PUT", "ads/a", 400, url=url)
    for link in (server.rank()[2]["click_url"], "/v1/click/torn", "/v1/click/"):
        response = server.http.get(link)
        assert response.status_code == 404 and response.headers["content-type"].startswith("text/html")
    assert not server.spend()


@pytest.mark.parametrize(
    ("written", "hour"),
    [
        ("2026-03-20 09:00", 0),
        ("202603200900", 0),
        ("2026032009", 0),
        ("2026-03-20 09:00+01:00", 8),
        ("1773997200", 9),
        ("1773997200000", 9),
    ],
)
def test_only_a_date_without_a_zone_is_moved(written, hour):
    ads, _ = read_entities(pl.DataFrame({"ad_id": ["a"], "start": written}), ADS, ReadOptions())
    (start,) = in_zone(ads, ZoneInfo("Asia/Tokyo")).numbers["start"]
    assert start == datetime(2026, 3, 20, hour, tzinfo=UTC).timestamp()


def test_dates_without_a_zone_are_in_the_servers(start, sync, tmp_path):
    def served_at(*time):
        server.now = datetime(2026, 3, *time, tzinfo=UTC).timestamp()
        server.settle()
        return sorted(server.ids(slots=9))

    ads = pl.DataFrame(
        {"ad_id": ["day"], "title": "Red shoes", "bid": 1.0, "start": "2026-03-15", "end": "2026-03-15"}
    )
    adrank.train(ads=ads).save(tmp_path / "model")
    server = start(zone="Asia/Tokyo")
    assert [served_at(14, 14, 59), served_at(14, 15), served_at(15, 14, 59), served_at(15, 15)] == [
        [],
        ["day"],
        ["day"],
        [],
    ]
    sync("ad_id,title,bid,start,end\nfile,Red shoes,1,2026-03-20 09:00,2026-03-20T01:00:00Z\n")
    server.put("put", title="Red shoes", bid=1, start="2026-03-20T09:30:00")
    assert [served_at(19, 23, 59), served_at(20, 0), served_at(20, 0, 30), served_at(20, 1)] == [
        [],
        ["file"],
        ["file", "put"],
        ["put"],
    ]
