import re

import polars as pl
import pytest

from adrank.core.errors import InputError
from adrank.io.schema import ReadOptions
from adrank.io.state import State
from adrank.server.operations import sync_file

PUBLIC = {"GET /health", "GET /v1/click/{token}", "GET /v1/impression/{token}"}
CAMPAIGN = "/v1/advertisers/{advertiser_id}/campaigns/{campaign_id}"
# Any route that is not listed here must be the admin's alone.
ALLOWED = {
    "backend": {"POST /v1/rank", "POST /v1/preview", "POST /v1/events"},
    "advertiser": {
        *(f"{method} {path}" for method in ("GET", "PUT", "DELETE") for path in ("/v1/ads/{id}", CAMPAIGN)),
        *(f"GET /v1/{path}" for path in ("ads", "products", "products/{id}", "reports")),
        *(f"GET /v1/advertisers/{{advertiser_id}}{end}" for end in ("", "/campaigns", "/statements/{month}")),
    },
}


@pytest.fixture
def market(start, request):
    """Two sellers. All that is bolt's has `bolt` in its name."""
    server = start(
        request.getfixturevalue("ledger") if "ledger" in request.fixturenames else None, model=None
    )
    for name in ("acme", "bolt"):
        seller = server.add_seller(name, f"{name}-1")
        seller.put(f"{name}-1", campaign_id=f"{name}-1", product_id=f"{name}-1", bid=1)
        setattr(server, name, seller)
    assert server.send("click", *server.rank()) == ["accepted"] * 2
    return server


def test_every_route_against_every_role_and_another_sellers_ids(market, ledger):
    paths = market.http.get("/openapi.json", headers=market.key).json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes > PUBLIC.union(*ALLOWED.values())
    revoked = market.with_key("advertiser", "bolt")
    market.call("DELETE", f"keys/{revoked.key_id}", 204)
    keys = {"backend": market.with_key("backend").key, "advertiser": market.acme.key}
    changes = market.call("GET", "changes")

    def call(route, headers, owner, query=""):
        names = {"advertiser_id": owner, "month": "2026-03"}
        method, path = re.sub(r"{(\w+)}", lambda name: names.get(name[1], f"{owner}-1"), route).split()
        return market.http.request(
            method, path + query, headers=headers, json={} if method != "GET" else None
        )

    for route in routes - PUBLIC:
        assert [call(route, key, "bolt").status_code for key in ({}, revoked.key)] == [401, 401], route
        for role, key in keys.items():
            if route not in ALLOWED[role]:
                assert {call(route, key, owner).status_code for owner in ("acme", "bolt")} == {403}, route
        if route in ALLOWED["advertiser"]:
            named = call(route, keys["advertiser"], "bolt", "" if "{" in route else "?advertiser_id=bolt")
            assert named.status_code == 404, route
            if route.startswith("GET"):
                own = call(route, keys["advertiser"], "acme")
                assert (own.status_code, "acme" in own.text, "bolt" in own.text) == (200, True, False), route
    assert market.call("GET", "changes") == changes
    assert {call(route, keys["backend"], "acme").status_code for route in ALLOWED["backend"]} <= {200, 400}


def test_a_seller_writes_only_its_own_fields_and_products(market):
    acme = market.acme
    market.put("acme-1", target_site="search")
    refused = {
        "review": "approved",
        "advertiser_id": "bolt",
        "approved_url": "https://x.example",
        "quality": 1,
    }
    for name, value in (refused | {"availability": "in_stock", "categories": ["x"]}).items():
        assert f"cannot write {name!r}" in acme.call("PUT", "ads/acme-1", 403, **{name: value})
    assert "target_site" not in acme.put("acme-1", advertiser_id="acme", keywords=["shoes"])
    acme.call("PUT", "advertisers/acme/campaigns/c", 403, priority="house")
    acme.call("PUT", "advertisers/acme/campaigns/c", 404, products=["acme-1", "bolt-1"])
    acme.call("GET", "advertisers/acme/campaigns/c", 404)
    acme.call("PUT", "ads/new", 404, product_id="bolt-1")
    acme.call("PUT", "ads/bolt:c:bolt-1", 400, title="Taken first")
    acme.call("PUT", "advertisers/acme/campaigns/" + "😀" * 65, 400)


def test_an_id_never_passes_to_another_seller(market):
    market.bolt.call("DELETE", "ads/bolt-1", 204)
    market.put("house", title="Lamp")
    market.call("DELETE", "ads/house", 204)
    for ad_id in ("bolt-1", "house"):
        market.acme.call("PUT", f"ads/{ad_id}", 404, title="Red shoes")
    market.call("PUT", "ads/bolt-1", 400, advertiser_id="acme")
    market.call("PUT", "ads/acme-1", 400, advertiser_id="bolt")
    assert market.bolt.put("bolt-1", product_id="bolt-1")["review"] == "approved"


def test_a_sellers_own_text_waits_for_approval(market):
    acme = market.acme

    def link_leads_to():
        market.settle()
        return market.http.get(link).headers["location"]

    link = market.rank()[0]["click_url"]
    assert acme.put("acme-1", url="https://first.example/")["review"] == "pending"
    assert (market.why("acme-1"), link_leads_to()) == ("not approved", "https://acme.example/")
    assert [ad["ad_id"] for ad in market.call("GET", "ads?review=pending")["ads"]] == ["acme-1"]
    market.put("acme-1", review="approved")
    assert acme.put("acme-1", bid=2, url="https://first.example/", keywords=["shoes"])["review"] == "approved"
    assert (market.why("acme-1"), link_leads_to()) == ("shown", "https://first.example/")
    for url in ("https://second.example/", "https://third.example/"):
        acme.put("acme-1", url=url)
        assert (market.why("acme-1"), link_leads_to()) == ("not approved", "https://first.example/")
    market.put("acme-1", review="rejected")
    assert acme.put("acme-1", url=None)["review"] == "pending"
    acme.put("acme-1", url="https://fourth.example/")
    acme.call("DELETE", "ads/acme-1", 204)
    assert link_leads_to() == "https://first.example/"


def test_keys_are_hashed_and_changes_are_recorded(market):
    market.acme.put("acme-1", bid=2)
    market.call("POST", "advertisers/acme/top-ups", amount=100, reference="first")
    last, *earlier = market.call("GET", "changes?advertiser_id=acme")["changes"]
    assert last == {
        "time": "2026-03-14T12:00:00+00:00",
        "author": market.acme.key_id,
        "action": "PUT",
        "subject": "/v1/ads/acme-1",
        "advertiser_id": "acme",
        "fields": {"bid": 2},
    }
    assert [change["subject"].split("/")[-1] for change in earlier] == [
        "acme-1",
        "products",
        "top-ups",
        "keys",
    ]
    secret = market.acme.key["Authorization"].split()[1].encode()
    assert not any(secret in path.read_bytes() for path in market.state.folder.rglob("*") if path.is_file())

    balance = market.call("GET", "advertisers/acme")["balance"]
    market.call("POST", "advertisers/acme/adjustments", amount=-balance, reference="r", reason="refund")
    market.call("DELETE", "advertisers/acme", 204)
    market.acme.call("GET", "ads", 401)
    market.call("GET", "products/acme-1", 404)


def test_the_currency_is_set_once(tmp_path):
    assert State.prepare(tmp_path / "a", None, None, "jpy").currency.decimals == 0
    assert State.prepare(tmp_path / "a", None, None).currency.code == "JPY"
    for folder, code, message in (("a", "USD", "is in JPY"), ("b", "dollars", "not known")):
        with pytest.raises(InputError, match=message):
            State.prepare(tmp_path / folder, None, None, code)


def test_a_new_ad_cannot_get_round_the_rejection_of_its_product(market):
    market.put("acme-1", review="rejected")
    market.acme.call("DELETE", "ads/acme-1", 204)
    assert market.acme.put("again", product_id="acme-1")["review"] == "pending"
    market.acme.call("PUT", "advertisers/acme/campaigns/c", products=["acme-1"], bid=1)
    assert market.why("acme:c:acme-1") == "not approved"
    market.put("again", review="approved")
    assert market.acme.put("third", product_id="acme-1")["review"] == "approved"


def test_a_table_neither_approves_a_sellers_address_nor_undoes_its_deletion(market):
    table = pl.DataFrame({"ad_id": ["t", "u"], "advertiser_id": "acme", "title": "Hat", "bid": 1.0})
    sync_file(market.state, table, ReadOptions())
    market.acme.put("t", url="https://unseen.example/")
    market.acme.call("DELETE", "ads/u", 204)
    with pytest.raises(InputError, match="without giving its url"):
        sync_file(market.state, table.with_columns(review=pl.lit("approved")), ReadOptions())
    with pytest.raises(InputError, match="'u' belongs to an ad of 'acme'"):
        sync_file(market.state, table.with_columns(advertiser_id=pl.lit("bolt")), ReadOptions())
    assert sync_file(market.state, table, ReadOptions()).left_alone == 1
    market.settle()
    assert not market.ids(query="hat")


def test_an_approval_is_of_the_text_that_was_read(market, ledger):
    market.acme.put("acme-1", url="https://first.example/")
    market.call("GET", "ads?review=pending")
    market.acme.put("acme-1", url="https://second.example/")
    for _ in range(2):
        assert "edited since you read it" in market.call("PUT", "ads/acme-1", 409, review="approved")
    market.call("GET", "ads/acme-1")
    market.put("acme-1", review="approved")
    assert market.why("acme-1") == "shown"
