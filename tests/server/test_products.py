import polars as pl
import pytest

import adrank
from adrank.catalog import feeds, product_editing
from adrank.catalog.feed_options import FeedOptions
from adrank.catalog.feeds import sync_feed
from adrank.core.errors import InputError
from adrank.io.schema import ReadOptions
from adrank.server import supervisor
from adrank.server.operations import sync_file

HEADER = "id,item_group_id,title,description,brand,price,availability,link\n"
ROWS = [
    "boot-9,boot,Hiking boots,<p>Dry &amp; warm</p><script>x()</script>,Summit,80,in_stock,https://acme.example/b",
    "boot-10,boot,Hiking boots,,Summit,85,out_of_stock,https://acme.example/b",
    "lamp,,Desk lamp,,,20,in_stock,https://acme.example/l",
    "lamp2,,LED desk lamp,,,20,in_stock,https://acme.example/f",
]
CAMPAIGN = "advertisers/acme/campaigns/All"


def sync(server, rows, advertiser="acme", **options):
    path = server.state.folder.parent / "feed.csv"
    path.write_text(HEADER + "\n".join(rows) + "\n", "utf-8")
    report = sync_feed(server.state, path, ReadOptions(), FeedOptions(advertiser, **options), server.now)
    server.settle()
    return report


def shown(server, query, **request):
    return [ad["product_id"] for ad in server.rank(query=query, **request)]


@pytest.fixture
def shop(start, request):
    """A server without a model, whose one seller advertises boots and a lamp."""
    server = start(
        request.getfixturevalue("ledger") if "ledger" in request.fixturenames else None, model=None
    )
    assert not server.rank()
    sync(server, ROWS)
    server.seller = server.with_key("advertiser", "acme")
    server.call("POST", "advertisers/acme/top-ups", amount=10, reference="r")
    server.seller.call("PUT", CAMPAIGN, products=["boot-10", "lamp"], bid=0.5, daily_budget=5)
    server.settle()
    return server


def test_day_one_and_an_hourly_sync(shop, ledger):
    (ad,) = shop.rank(query="summit boots")
    assert [ad[name] for name in ("ad_id", "product_id", "description")] == [
        "acme:All:boot",
        "boot",
        "Dry & warm",
    ]
    assert shop.http.get(ad["click_url"]).headers["location"] == "https://acme.example/b"
    assert shop.seller.call("GET", "advertisers/acme")["balance"] == 9.99
    shop.seller.put("acme:All:boot", bid=0.7)
    shop.seller.put("acme:All:lamp", status="paused")

    shop.now += 3_600
    report = sync(shop, [ROWS[0].replace("Hiking", "Walking").replace("80", "70"), *ROWS[1:]])
    assert (report.added, report.changed, report.removed) == (0, 1, 0)
    (ad,) = shop.rank(query="boots")
    assert (ad["title"], ad["bid"], shown(shop, "lamp")) == ("Walking boots", 0.7, [])
    assert shop.seller.call("GET", "products/boot-9")["price"] == 70
    campaign = shop.seller.call("GET", CAMPAIGN)
    assert (campaign["products"], campaign["daily_budget"]) == (["boot", "lamp"], 5)
    # The click trains on the title that it saw.
    assert shop.training_rows().filter(click=1)["title"].to_list() == ["Hiking boots"]

    assert sync(shop, ROWS[2:]).removed == 1
    assert shop.why("acme:All:boot", query="boots") == "out of stock"
    sync(shop, ROWS)
    assert shown(shop, "boots") == ["boot"]
    shop.seller.call("PUT", CAMPAIGN, products=["lamp", "lamp2"])
    assert (shown(shop, "boots"), shown(shop, "lamp")) == ([], ["lamp2"])


def test_a_seller_is_never_served_for_free(shop):
    shop.seller.call("PUT", CAMPAIGN, bid=None)
    shop.seller.call("PUT", CAMPAIGN, products=["boot", "lamp2"])
    shop.settle()
    assert shop.why("acme:All:boot", query="boots") == "no bid"


def test_many_new_titles_are_indexed_by_the_supervisor(shop, monkeypatch):
    monkeypatch.setattr(product_editing, "MAX_LIVE_REWORDINGS", 0)
    sync(shop, [row.replace("Desk", "Reading") for row in ROWS])
    assert shop.rank(query="lamp")[0]["title"] == "Reading lamp"


def test_what_an_interrupted_sync_wrote_is_served(shop, monkeypatch):
    monkeypatch.setattr(feeds, "PRODUCTS_A_TRANSACTION", 1)
    monkeypatch.setattr(feeds, "record_change", None)
    with pytest.raises(TypeError):
        sync(shop, [row.replace("boots", "shoes").replace("lamp,,,", "light,,,") for row in ROWS])
    shop.settle()
    shop.now += supervisor.SYNC_SECONDS + 1
    shop.settle()
    assert shop.rank(query="light")[0]["title"] == "Desk light"


def test_a_request_may_name_a_variant_or_a_product_without_an_ad(shop):
    assert shown(shop, "boots", exclude=["boot-9"]) == []
    assert shown(shop, None, product_id="lamp2") == ["lamp"]
    assert shown(shop, None, product_id="boot-9") == []


def test_a_feed_touches_only_its_own_products(shop, ledger):
    for rows in (ROWS[2:], ["boot-9,,Boots,,,1,in_stock,"], ["boot,x,Boots,,,1,in_stock,"]):
        with pytest.raises(InputError, match=r"row 2: the id .* belongs to another advertiser"):
            sync(shop, rows, "bolt")
    assert "another advertiser" in shop.call("PUT", "products/lamp", 400, advertiser_id="bolt")
    assert sync(shop, ROWS, "bolt", prefix="b-").added == 3
    assert shop.call("GET", "products/b-boot-9")["advertiser_id"] == "bolt"
    assert shop.call("GET", "advertisers/bolt")["billing"] == "prepaid"

    shop.call("PUT", "products/own", advertiser_id="acme", title="Mine")
    report = sync(shop, ["lamp,,Other,,,1,out_of_stock,", "new,,New,,,1,in_stock,"], name="outlet")
    assert (report.added, report.left_alone, report.removed) == (1, 1, 0)
    assert sync(shop, ROWS).removed == 0
    products = shop.seller.call("GET", "products")["products"]
    assert [product["availability"] for product in products] == ["in_stock"] * 5

    shop.call("PUT", "products", products=[{"product_id": "lamp", "availability": "out_of_stock"}])
    assert (shown(shop, "lamp"), shop.call("GET", "products/lamp")["title"]) == ([], "Desk lamp")
    assert sync(shop, ROWS).changed == 1
    shop.call("DELETE", "products/lamp", 204)
    assert shop.seller.call("GET", CAMPAIGN)["products"] == ["boot"]


def test_a_feed_of_several_advertisers_is_known_by_its_products(shop, tmp_path):
    def load(*rows):
        (tmp_path / "all.csv").write_text("\n".join(["product_id,advertiser_id,title", *rows]))
        report = sync_feed(shop.state, tmp_path / "all.csv", ReadOptions(), FeedOptions(), shop.now)
        return report.changed, report.removed

    assert load("x1,x,Hat", "y1,y,Hat") == load("v1,v,Hat", "w1,w,Hat") == (0, 0)
    assert load("x1,x,Cap") == (1, 1)
    assert shop.call("GET", "products/y1")["availability"] == "out_of_stock"


def test_a_feed_that_is_far_smaller_changes_nothing(shop):
    sync(shop, [*ROWS, *(f"p{number},,Thing,,,1,in_stock," for number in range(9))])
    smaller = [ROWS[2].replace("Desk", "Other")]
    with pytest.raises(InputError, match="row 2: the feed ends here, and lacks 11 of its 12"):
        sync(shop, smaller)
    assert (shown(shop, "boots"), shop.rank(query="lamp")[0]["title"]) == (["boot"], "Desk lamp")
    assert sync(shop, smaller, force=True).removed == 11


def test_a_table_of_ads_leaves_sellers_ads_alone_and_follows_the_feed(shop, cli, tmp_path):
    shop.seller.put("own", campaign_id="Own", title="Red shoes", bid=1, daily_budget=3)
    shop.put("own", review="approved")
    cli("ads", "export", "--state", shop.state.folder, "-o", "ads.parquet")
    exported = pl.read_parquet(tmp_path / "ads.parquet").with_columns(bid=9.0, daily_budget=99.0)
    new = pl.DataFrame({"ad_id": ["t"], "product_id": ["lamp2"], "bid": [2.0]})
    report = sync_file(shop.state, pl.concat([exported, new], how="diagonal"), ReadOptions())
    assert (report.ads, report.left_alone) == (1, 3)
    sync_file(shop.state, new, ReadOptions())
    shop.settle()
    assert [(ad["bid"], ad["title"]) for ad in shop.rank(query="lamp")] == [
        (2, "LED desk lamp"),
        (0.5, "Desk lamp"),
    ]
    assert (shop.ids(), shop.put("own")["daily_budget"]) == (["own"], 3)
    sync(shop, ROWS[:3])
    assert shown(shop, "lamp") == ["lamp"]
    with pytest.raises(InputError, match="belongs to an ad of 'acme'"):
        sync_file(shop.state, new.with_columns(ad_id=pl.lit("own")), ReadOptions())


@pytest.mark.parametrize(
    "column",
    [
        {"availability": ["in stock", "out_of_stock"]},
        {"In stock?": [True, False]},
        {"stock": [3, 0]},
        {"sold_out": ["no", "yes"]},
        {"status": ["In stock", "Sold out"]},
        {"review": [None, "Pending"]},
    ],
    ids=lambda column: next(iter(column)),
)
def test_any_table_can_say_that_an_ad_is_not_to_be_shown(column):
    model = adrank.train(ads=pl.DataFrame({"ad_id": ["a", "b"], "title": "Red shoes", **column}))
    assert [ad.ad_id for ad in model.rank(query="red shoes").ads] == ["a"]
