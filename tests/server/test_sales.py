import csv
import random
from collections import defaultdict

import pytest
from sqlalchemy import select

from adrank.billing.events import Event, Purchase, PurchasedItem, Refund, RefundedItem, Ticket
from adrank.billing.ledger import LedgerRules, record
from adrank.billing.limits import ClickLimits
from adrank.billing.spending import spending
from adrank.billing.upkeep import sum_up
from adrank.catalog.ad_store import AdStore
from adrank.catalog.product_editing import put_products
from adrank.core.calendar import DAY
from adrank.io.database import schema
from adrank.io.state import State
from adrank.server.operations import credit_click, erase_user, export_user

SALES = ("orders", "sales", "halo_sales")


@pytest.fixture
def market(start, request):
    """acme advertises a1 and a2, and also sells a3. bolt advertises b1. Each click costs the floor of 1."""
    ledger = request.getfixturevalue("ledger") if "ledger" in request.fixturenames else None
    server = start(ledger, model=None, floor=1, repeat_minutes=0, pacing=False)
    server.acme = server.add_seller("acme", "a1", "a2", "a3")
    server.acme.call("PUT", "advertisers/acme/campaigns/c", products=["a1", "a2"], bid=1)
    server.add_seller("bolt", "b1").call("PUT", "advertisers/bolt/campaigns/c", products=["b1"], bid=1)
    server.call("PUT", "products/a1", variants=["a1-small", "a1-large"])
    server.settle()
    return server


def ad_for(server, product, **request):
    ads = server.rank(**{"user_id": "u1", "ads_per_advertiser": 2, "min_relevance": 0} | request)
    return next(ad for ad in ads if ad["product_id"] == product)


def click(server, product, **request):
    ad = ad_for(server, product, **request)
    assert server.send("click", ad) == ["accepted"]
    server.now += 10
    return ad


def purchase(order, prices, **fields):
    items = [{"product_id": name, "quantity": 2, "price": price} for name, price in prices.items()]
    return {"type": "purchase", "user_id": "u1", "order_id": order, "items": items} | fields


def test_items_go_to_their_own_clicks_and_to_the_clicks_day(market, ledger):
    click(market, "a1")
    click(market, "a2")
    market.now += 2 * DAY
    # A variant that has sold out may leave the feed before its purchase is sent.
    market.call("PUT", "products/a1", variants=["a1-large"])
    order = purchase("o1", {"a1-small": 10, "a1-large": 15, "a3": 4, "b1": 7})
    assert market.send_events(order, order) == ["accepted", "duplicate"]
    assert market.report("product", *SALES, "roas") == {"a1": [1, 50, 0, 50], "a2": [0, 0, 8, 0]}
    refund = {"type": "refund", "order_id": "o1", "refund_id": "r1", "items": [{"product_id": "a1-large"}]}
    market.now += 20 * DAY
    market.settle()
    assert market.send_events(refund, refund) == ["accepted", "duplicate"]
    assert market.report("day", *SALES) == {"2026-03-14": [1, 35, 8]}
    market.send_events({"type": "refund", "order_id": "o1", "refund_id": "r2"})
    assert market.report("advertiser", *SALES) == {"acme": [1, 0, 0]}


def test_the_window_and_how_late_a_purchase_may_be(market):
    clicked = market.now
    click(market, "a1")
    market.now = clicked + 13.5 * DAY
    market.settle()
    days = {"inside": 7, "outside": 7.001, "late": 6, "ahead": 14}
    orders = [purchase(name, {"a1": 1}, time=clicked + day * DAY) for name, day in days.items()]
    assert market.send_events(*orders) == ["accepted", "accepted", "expired", "future"]
    assert market.report("product", *SALES) == {"a1": [1, 2, 0]}

    market.now += 8 * DAY
    market.settle()
    database = market.state.database
    assert not database.rows(select(schema.user_clicks))
    assert [order.viewer for order in database.rows(select(schema.orders))] == [None, None]


def test_a_purchase_replaces_only_the_conversion_of_an_advertiser_that_it_credits(market):
    for product in ("a1", "b1"):
        assert market.send("conversion", click(market, product), order_id="o1", value=100) == ["accepted"]
    assert market.report("advertiser", *SALES) == {"acme": [1, 100, 0], "bolt": [1, 100, 0]}
    market.send_events(purchase("o1", {"a1": 10}))
    assert market.report("advertiser", *SALES) == {"acme": [1, 20, 0], "bolt": [1, 100, 0]}


def test_an_ad_that_only_shares_a_products_id_gets_none_of_its_sales(market):
    market.put("a1", advertiser_id="bolt", title="Hat", bid=1)
    market.put("own", advertiser_id="bolt", title="Scarf", bid=1)
    click(market, "a1")
    market.send("click", *market.rank(query="hat", user_id="u1"), *market.rank(query="scarf", user_id="u1"))
    market.send_events(purchase("o1", {"a1": 10, "own": 1}))
    assert market.report("ad", "sales") == {"a1": [0], "acme:c:a1": [20], "own": [2]}


def test_a_credited_click_loses_its_sales(market):
    click(market, "a2")
    credited = click(market, "a1")
    market.send_events(purchase("o1", {"a1": 10}))
    credit_click(market.state, credited["token"], "")
    assert market.report("product", "clicks", *SALES) == {"a1": [0, 0, 0, 0], "a2": [1, 0, 0, 20]}


def test_opting_out_exporting_and_erasing(market):
    click(market, "a1", log_user=False)
    click(market, "b1")
    market.send_events(purchase("o1", {"a1": 1, "b1": 1}), purchase("o2", {"b1": 5}, log_user=False))
    assert market.report("product", "sales") == {"a1": [0], "b1": [2]}
    market.settle()
    held = export_user(market.state, "u1")
    assert [click["product_id"] for click in held["clicks"]] == ["b1"]
    assert [order["order_id"] for order in held["purchases"]] == ["o1"]
    assert [event["ad_id"] for request in held["requests"] for event in request["events"]] == ["bolt:c:b1"]
    erase_user(market.state, "u1")
    assert export_user(market.state, "u1") == {"user_id": "u1", "requests": [], "clicks": [], "purchases": []}
    market.send_events(purchase("o3", {"b1": 1}))
    assert market.report("product", "sales") == {"a1": [0], "b1": [2]}


def test_the_search_term_report_names_only_terms_with_a_billed_click(market, ledger, cli):
    for query in ("=Red  Shoes", "shoes for my secret", "red shoe"):
        market.send("impression", ad_for(market, "a1", query=query))
    click(market, "a1", query="=red shoes")
    click(market, "b1", query="red shoe")
    market.send_events(purchase("o1", {"a1": 3}))
    expected = {None: [2, 0, 0], "=red shoes": [1, 1, 6]}
    assert market.acme.report("query", "impressions", "clicks", "sales") == expected
    market.settle()
    assert market.acme.report("query,campaign,day", "impressions", "clicks", "sales") == expected
    assert {row.query for row in market.state.database.rows(select(schema.terms))} == {
        "=red shoes",
        "red shoe",
    }

    over_http = market.http.get("/v1/reports?by=query", headers=market.acme.key | {"Accept": "text/csv"}).text
    printed = cli("spend", "--state", market.state.folder, "--by", "query", "--advertiser", "acme", "--csv")
    rows, all_columns = (list(csv.DictReader(text.splitlines())) for text in (over_http, printed))
    assert [row["query"] for row in rows] == ["", "'=red shoes"]
    assert all(row.items() <= other.items() for row, other in zip(rows, all_columns, strict=True))


def test_statements_add_up_in_whole_minor_units(start, ledger):
    """In yen, each click costs 0.4. Running totals of 0.8, 1.2 and 1.6 round to 1, 1 and 2."""
    server = start(ledger, zone="Asia/Tokyo", model=None, currency="JPY", floor=0.4, repeat_minutes=0)
    acme = server.add_seller("acme", "a1", balance=10)
    acme.call("PUT", "advertisers/acme/campaigns/c", products=["a1"], bid=1)

    def adjust(amount, reason, status=200):
        return server.call(
            "POST", "advertisers/acme/adjustments", status, amount=amount, reference=reason, reason=reason
        )

    def statement(month):
        names = ("opening_balance", "top_ups", "spend", "credits", "adjustments", "closing_balance", "debt")
        return list(map(acme.call("GET", f"advertisers/acme/statements/2026-{month}").get, names))

    click(server, "a1")
    click(server, "a1")
    # It is April in Tokyo, and still March in UTC.
    server.now += 17.2 * DAY
    click(server, "a1")
    assert "only 8.8" in adjust(-9, "refund", 400)
    adjust(-2, "refund")
    server.now += 30 * DAY
    click(server, "a1")
    assert adjust(-10, "chargeback")["debt"] == 3.6
    assert not server.rank()
    assert statement("03") == [0, 10, 1, 0, 0, 9, 0]
    assert statement("04") == [9, 0, 0, 0, -2, 7, 0]
    assert statement("05") == [7, 0, 1, 0, -10, -4, 4]
    assert server.call("POST", "advertisers/acme/top-ups", amount=5, reference="r")["balance"] == 1.4
    assert server.rank()
    acme.call("GET", "advertisers/acme/statements/2026-06", 404)


# Each product's advertiser, and the product of each name that an item may have.
OWNERS = {"a1": "acme", "a2": "acme", "a3": "acme", "b1": "bolt", "b2": "bolt"}
PRODUCTS = {name: name for name in [*OWNERS, "unknown"]} | {"a1-small": "a1", "a1-large": "a1"}


def random_events(rng):
    clicks, purchases, refunds, conversions = [], [], [], []
    for number in range(40):
        product = rng.choice(["a1", "a2", "b1"])
        time = rng.randrange(20) * DAY / 2 + rng.choice([0, 0.25, 2])
        names = {"campaign": "c", "advertiser": OWNERS[product], "ad": f"ad{number}", "site": ""}
        ticket = Ticket(rng.randbytes(16), 1, time, 1, 0.1, rng.randint(1, 6), 0, False, **names)
        ticket.product = product
        ticket.log_user = rng.random() < 0.9
        clicks.append(Event("click", ticket, time, f"2026-03-{int(time // DAY) + 1:02}"))
    for number in range(30):
        names = rng.choices(list(PRODUCTS), k=rng.randint(1, 4))
        items = [PurchasedItem(name, rng.randint(1, 3), rng.randint(1, 99) * 10**6) for name in names]
        time = rng.randrange(36) * DAY / 2 + 0.5
        purchases.append(
            Purchase(f"o{number}", rng.randint(1, 6), time, time + rng.random() * 7 * DAY, items)
        )
        for refund_id in range(rng.choice([0, 0, 1, 2])):
            returned = [RefundedItem(rng.choice([*names, "a1"]), rng.randint(1, 2))]
            refunds.append(Refund(f"o{number}", str(refund_id), returned if rng.random() < 0.9 else None))
        if rng.random() < 0.4:
            source = rng.choice(clicks)
            conversions.append(
                Event("conversion", source.ticket, source.time, source.day, 0, 10**9, f"o{number}")
            )
    return clicks, purchases, refunds, conversions


def slow_attribution(clicks, purchases, refunds, conversions):
    """Returns orders, sales and halo sales by ad and day. It takes an order apart into single units."""
    sums = defaultdict(lambda: [0, 0, 0])
    for order in purchases:
        units = [item for item in order.items for _ in range(item.quantity)]
        of_order = sorted((refund for refund in refunds if refund.order == order.order), key=lambda r: r.id)
        returned = [
            item.item for refund in of_order for item in refund.items or () for _ in range(item.quantity)
        ]
        bought = {item.item for item in order.items}
        for name in sorted(returned, key=lambda name: name not in bought):
            names = (
                [name] if name in bought else [other for other in bought if PRODUCTS[other] == PRODUCTS[name]]
            )
            if unit := next((unit for unit in units if unit.item in names), None):
                units.remove(unit)
        if is_undone := any(refund.items is None for refund in of_order):
            units = []
        valid = [c for c in clicks if c.ticket.viewer == order.viewer and c.ticket.log_user]
        valid = [c for c in valid if 0 <= order.time - c.time <= 7 * DAY]
        valid.sort(key=lambda c: (c.time, c.ticket.decision))
        ordering, credited = set(), set()
        for name in {item.item for item in order.items}:
            direct = [c for c in valid if c.ticket.product == PRODUCTS[name]]
            halo = [c for c in valid if c.ticket.advertiser == OWNERS.get(PRODUCTS[name])]
            if direct or halo:
                last = (direct or halo)[-1]
                amount = sum(unit.price for unit in units if unit.item == name) / 10**6
                sums[last.ticket.ad, last.day][1 if direct else 2] += amount
                credited.add(last.ticket.advertiser)
                ordering |= {(last.ticket.ad, last.day)} if direct else set()
        for key in ordering:
            sums[key][0] += 1
        for conversion in conversions:
            if conversion.order == order.order and conversion.ticket.advertiser not in credited:
                sums[conversion.ticket.ad, conversion.day][0] += 1
                sums[conversion.ticket.ad, conversion.day][1] += 0 if is_undone else conversion.value / 10**6
    return {key: values for key, values in sums.items() if any(values)}


@pytest.mark.parametrize("seed", range(3))
def test_attribution_equals_a_slow_version_on_shuffled_repeated_events(seed, ledger, tmp_path):
    rng = random.Random(seed)
    state = State.prepare(tmp_path / "state", ledger, None)
    catalog = {name: {"advertiser": owner} for name, owner in OWNERS.items()}
    catalog["a1"]["variants"] = ["a1-small", "a1-large"]
    with state.database.writing() as transaction:
        put_products(transaction, AdStore(state), catalog, 0)
        transaction.run(schema.advertisers.update(), prepaid=False)
    by_kind = random_events(rng)
    events = [event for of_kind in by_kind for event in of_kind for _ in range(rng.randint(1, 3))]
    rng.shuffle(events)
    # A conversion that comes before its click is refused, and has to be sent again.
    events += by_kind[-1]
    rules = LedgerRules(ClickLimits(0, 0), 7, state.calendar)
    while events:
        count = rng.randint(1, 20)
        record(state.database, events[:count], rules)
        del events[:count]
        if rng.random() < 0.2:
            sum_up(state.database)
    rows = spending(state.database, ["ad", "day"])
    booked = {(row["ad_id"], row["day"]): [row[name] for name in SALES] for row in rows}
    expected = slow_attribution(*by_kind)
    assert len(expected) > 10
    assert {key: values for key, values in booked.items() if any(values)} == expected
