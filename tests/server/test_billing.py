"""The ledger's contract, over SQLite and PostgreSQL."""

import base64
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

from adrank.core.errors import InputError
from adrank.io.database import connection, schema
from adrank.io.schema import ReadOptions
from adrank.server.operations import credit_click, sync_file

DAY = 86_400


@pytest.fixture
def server(start, ledger):
    return start(ledger)


def test_a_click_is_billed_once_at_the_second_price(server, start, ledger):
    first, second, third = server.rank()
    assert [ad["price"] for ad in (first, second, third)] == [0.6, 0.2, 0.01]
    assert server.send("click", first, first, third) == ["accepted", "duplicate", "accepted"]
    assert server.send("impression", first, first, second) == ["accepted", "duplicate", "accepted"]
    assert start(ledger).send("click", first) == ["duplicate"]
    spend = {name: (row["impressions"], row["clicks"], row["spend"]) for name, row in server.spend().items()}
    assert spend == {"first": (1, 1, 0.6), "=second": (1, 0, 0), "c": (0, 1, 0.01)}


def test_a_token_shows_nothing_and_no_changed_one_is_taken(start):
    server = start()
    server.put("long-ad-name", title="Red shoes", bid=900)
    ad = server.rank(site="a-site", user_id="a-user")[0]
    token = ad["token"]
    assert not any(part in base64.urlsafe_b64decode(token) for part in (b"long-ad", b"a-site", b"a-user"))
    changed = [token[:i] + "AB"[token[i] == "A"] + token[i + 1 :] for i in range(len(token))]
    strange = [*changed, "", token[:-4], token + "AAAA", "é", start(folder="other").rank()[0]["token"]]
    assert set(server.send("click", *({"token": text} for text in strange))) == {"forged"}
    assert server.http.get("/v1/click/x").status_code == 404 and not server.spend()


@pytest.mark.parametrize(
    ("method", "headers", "wait", "reason"),
    [
        ("HEAD", {}, 0, "head"),
        ("GET", {"User-Agent": "Mozilla/5.0 (compatible; Googlebot/2.1)"}, 0, "bot"),
        ("GET", {}, DAY + 1, "expired"),
    ],
)
def test_an_unbilled_hit_has_a_reason_and_still_reaches_the_advertiser(start, method, headers, wait, reason):
    server = start()
    ad = server.rank()[0]
    server.now += wait
    response = server.http.request(method, ad["click_url"], headers=headers)
    assert (response.status_code, response.headers["location"]) == (302, "https://a.example/x?y=1")
    assert response.headers["adrank-reason"] == reason and not server.spend()
    assert server.send("click", ad) == ["expired" if wait else "accepted"]


def test_a_prefetch_is_refused_so_that_the_real_click_still_comes(start):
    server = start()
    link = server.rank()[0]["click_url"]
    assert server.http.get(link, headers={"Sec-Purpose": "prefetch;prerender"}).status_code == 403
    assert server.http.get(link).headers["adrank-status"] == "accepted"


def test_redirects_go_to_stored_web_addresses_only(server):
    first, second, third = server.rank()
    assert server.http.get(second["click_url"]).headers["location"].endswith("=" + second["token"])
    assert "location" not in server.http.get(third["click_url"] + "?url=https://x.example").headers
    assert server.http.get(first["impression_url"]).content.startswith(b"GIF89a")
    sync_file(server.state, pl.DataFrame({"ad_id": ["z"], "bid": 1}), ReadOptions())
    server.settle()
    assert server.http.get(first["click_url"]).headers["location"] == "https://a.example/x?y=1"
    assert server.spend()["first"]["spend"] == 0.6


def test_reloading_does_not_drain_a_rival(server):
    def click(user=None, **fields):
        return server.send("click", server.rank(user_id=user)[0], **fields)[0]

    assert [click("u1"), click("u1"), click("u2")] == ["accepted", "repeat", "accepted"]
    addresses = ["2001:db8::1", "2001:db8::2", "2001:db8:1::1", None, None]
    assert [click(ip=ip) for ip in addresses] == ["accepted", "repeat", "accepted", "accepted", "accepted"]
    server.now += 1_801
    assert click("u1") == "accepted" and server.spend()["first"]["unbilled_clicks"] == 2


def test_a_budget_limits_bids_and_is_never_exceeded(server):
    server.put("a", total_budget=1.5)
    in_flight = [server.rank()[0] for _ in range(3)]
    assert server.send("click", *in_flight) == ["accepted", "accepted", "over_budget"]
    assert [server.spend()["first"][key] for key in ("spend", "over_budget")] == [1.2, 0.6]
    server.settle()
    ads = server.rank()
    assert [(ad["ad_id"], ad["bid"], ad["price"]) for ad in ads[:2]] == [("b", 0.6, 0.3), ("a", 0.3, 0.2)]
    assert server.ids(floor=0.31) == ["b"]
    assert credit_click(server.state, in_flight[0]["click_url"], "fraud") == 0.6
    for ad, message in ((in_flight[0], "already"), (in_flight[2], "No such click")):
        with pytest.raises(InputError, match=message):
            credit_click(server.state, ad["token"], "")
    server.settle()
    assert server.rank()[0]["bid"] == 0.9 and server.send("click", in_flight[0]) == ["duplicate"]
    assert [server.spend()["first"][key] for key in ("clicks", "spend", "credited")] == [1, 0.6, 0.6]


def test_a_click_belongs_to_its_decisions_day_even_one_of_25_hours(start, ledger):
    server = start(ledger, "Europe/Berlin", pacing=False)
    server.put("a", daily_budget=1.0)
    server.now = datetime(2026, 10, 24, 22, 30, tzinfo=UTC).timestamp()
    early = server.rank()[0]
    server.now += DAY - 60
    late = server.rank()[0]
    assert server.send("click", early) == ["accepted"]
    server.now += 3_600
    server.settle()
    assert server.send("click", late, server.rank()[0]) == ["over_budget", "accepted"]
    assert {day: row["spend"] for day, row in server.spend("day").items()} == {
        "2026-10-25": 0.6,
        "2026-10-26": 0.6,
    }


@pytest.mark.parametrize(("pacing", "low", "high"), [(True, 0.45, 0.62), (False, 0.98, 1)])
def test_pacing_spreads_a_budget_over_the_day(start, pacing, low, high):
    server = start(pacing=pacing)
    server.put("a", daily_budget=30)
    server.now -= DAY / 2
    for _ in range(120):
        server.send("click", *(ad for ad in server.rank() if ad["ad_id"] == "a"))
        server.now += 360
    assert low <= server.spend()["first"]["spend"] / 30 <= high


def test_a_frequency_cap_counts_a_users_accepted_impressions_of_a_day(server):
    server.put("a", frequency_cap=2)
    for expected in ("a", "a", "b"):
        ad = server.rank(user_id="u")[0]
        server.send("impression", ad, ad)
        server.settle()
        assert ad["ad_id"] == expected
    assert server.ids(user_id="v")[0] == server.ids()[0] == "a"
    server.now += DAY
    server.settle()
    assert server.ids(user_id="u")[0] == "a"


def test_a_conversion_counts_once_within_30_days_of_its_click(server):
    ad, again = server.rank()[0], server.rank()[0]
    assert server.send("conversion", ad, value=9, order_id="1") == ["no_click"]
    server.now += 3_600
    server.send("click", ad, again)
    server.now += 30 * DAY
    server.settle()
    assert server.send("conversion", ad, ad, again, value=9, order_id="1") == [
        "accepted",
        "duplicate",
        "duplicate",
    ]
    assert server.send("conversion", ad, value=3, order_id=2) == ["accepted"]
    server.now += 1
    assert server.send("conversion", ad, value=3, order_id=3) == ["expired"]
    row = server.spend()["first"]
    assert (row["conversions"], row["conversion_value"], row["return_on_spend"]) == (2, 12, 10)


def test_what_is_kept_against_repeats_is_pruned(server):
    server.put("a", frequency_cap=5)
    ad = server.rank(user_id="u")[0]
    server.send("impression", ad)
    server.send("click", ad)
    counts = []
    for days in (1, 2):
        server.now += days * DAY
        server.settle()
        counts.append(
            [len(server.state.database.rows(table.select())) for table in (schema.seen, schema.views)]
        )
    assert counts == [[1, 1], [0, 0]] and server.spend()["first"]["spend"] == 0.6


def test_rotated_and_revoked_secrets(server):
    tokens = []
    for revoke in (True, False):
        tokens.append(server.rank()[0])
        server.state.rotate(revoke)
        server.http.portal.call(server.worker._follow_secrets)
    assert server.send("click", *tokens, server.rank()[0]) == ["revoked", "accepted", "accepted"]
    assert server.http.get(tokens[0]["click_url"]).status_code == 302


def test_spend_as_csv_and_a_live_backup(start, cli):
    server = start()
    ad = server.rank(site="news")[1]
    server.send("click", ad)
    cli("state", "backup", "--state", "state", "-o", "copy")
    assert (
        cli("spend", "--state", "copy", "--by", "campaign,site", "--csv")
        .splitlines()[1]
        .startswith("'=second,news,0,0.0,1,0.2,")
    )
    assert "0.200000" in cli("spend", "--state", "copy")
    assert start(folder="copy").send("click", ad) == ["duplicate"]
    (click,) = cli("spend", "--state", "copy", "--by", "click", "--json")["clicks"]
    assert cli("credit", click["click_id"], "--state", "copy", "--json") == {"credited": 0.2}
    assert cli("spend", "--state", "state", "--from", "2026-03-15", "--json")["campaigns"] == []
    assert "not a server's state" in cli("spend", code=2)
    assert all(not path.stat().st_mode & 0o077 for path in server.state.folder.glob("[sl]e*"))


def test_clicks_are_listed_in_pieces(server, cli, monkeypatch):
    monkeypatch.setattr(connection, "PIECE_ROWS", 2)
    listing = ("spend", "--state", "state", "--by", "click")
    assert cli(*listing, "--json") == {"clicks": [], "time_zone": "UTC", "currency": "USD"}
    ads = server.rank(user_id="u") + server.rank(user_id="u", slots=2)
    server.send("click", *ads)
    reasons = [None] * 3 + ["repeat"] * 2
    assert Counter(row["reason"] for row in cli(*listing, "--json")["clicks"]) == Counter(reasons)
    assert len(cli(*listing, "--csv").splitlines()) == 6
    cli(*listing, "-o", "clicks.parquet")
    assert Counter(pl.read_parquet("clicks.parquet")["reason"]) == Counter(reasons)


def test_a_full_disk_acknowledges_nothing_and_people_still_arrive(start, monkeypatch):
    server = start()
    ads = [ad for user in range(60) for ad in server.rank(user_id=user)]
    database = server.worker.state.database
    monkeypatch.setattr(connection, "_SQLITE_SETTINGS", "PRAGMA max_page_count = 1")
    database.close()
    body = {"events": [{"type": "click", "token": ad["token"]} for ad in ads]}
    response = server.http.post("/v1/events", json=body, headers={"Authorization": "Bearer key"})
    assert response.status_code == 503 and "full" in response.text and not server.spend()
    assert server.health()["failing"] == ["ledger"]
    monkeypatch.undo()
    database.close()
    assert set(server.send("click", *ads)) == {"accepted"}
    server.until(lambda: server.health()["status"] == "ok")


def test_service_resumes_by_itself_after_the_database_was_down(start, postgres):
    server = start(postgres.database())
    ad = server.rank()[0]
    postgres.stop()
    try:
        response = server.http.get(ad["click_url"])
        assert (response.status_code, response.headers["adrank-reason"]) == (302, "unavailable")
        body = {"events": [{"type": "click", "token": ad["token"]}]}
        assert (
            server.http.post("/v1/events", json=body, headers={"Authorization": "Bearer key"}).status_code
            == 503
        )
        assert server.ids() == ["a", "b", "c"]
    finally:
        postgres.start()
    assert server.send("click", ad) == ["accepted"]
