"""The right product is shown, or nothing."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import adrank

HARDWARE = {
    "Elongated 2-Piece Toilet in White": 1,
    "Raised Toilet Seat with Handles": 3,
    "Heavy Duty Plunger for Toilet": 3,
    "Front Load Washer in Slate": 1,
    "Roofing Nails with Rubber Washer": 3,
    "Advanced Formula Window Sealant": 9,
    "Stainless Steel Food Pan": 9,
    "Pool Filter Cartridge XK 2200": 9,
    "Cordless Electric Lawn Mower": 1,
}


@pytest.fixture
def hardware(shop):
    return shop(list(HARDWARE), bid=list(HARDWARE.values()))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("toilet", ["Elongated 2-Piece Toilet in White"]),
        ("toilet seat", ["Raised Toilet Seat with Handles"]),
        ("washer", ["Front Load Washer in Slate"]),
        ("baby formula", []),
        ("dog food", []),
        ("XK-4471-B", []),
        ("", []),
        ("  ", []),
    ],
)
def test_the_product_beats_accessories_that_bid_more(hardware, shown, query, expected):
    assert shown(hardware, query, slots=1) == expected


def test_a_keyword_proves_nothing_unless_it_is_all_that_an_ad_says(shown):
    ads = {
        "ad_id": ["mower", "gummies", "no text"],
        "title": ["Cordless Lawn Mower", "Diet Gummies", None],
        "keywords": [None, "lawn mower", "lawn mower"],
        "bid": [1.0, 50.0, 0.5],
    }
    model = adrank.train(ads=pl.DataFrame(ads))
    assert shown(model, "lawn mower") == ["mower", "no text"]
    assert model.rank("lawn mower", why=["gummies"]).why[0]["reason"] == "not relevant"


@pytest.mark.parametrize("query", ["toilet", "elongated toilet", "white elongated toilet"])
def test_a_high_bid_is_found_among_hundreds_of_near_matches(shop, shown, query):
    kinds = ["White Elongated Toilet", "White Sink", "Elongated Mirror"]
    titles = [f"{kind} {number}" for number in range(400) for kind in kinds]
    titles.append("Comfort Height Dual Flush White Elongated Toilet")
    assert shown(shop(titles, bid=[1] * 1200 + [40]), query, slots=1) == titles[-1:]


def test_min_relevance_replaces_the_gate_and_applies_to_candidates(hardware, shown):
    everything = list(HARDWARE)
    relevance = {
        ad.ad_id: ad.relevance for ad in hardware.rank("toilet", candidates=everything, slots=20).ads
    }
    assert relevance.keys() == HARDWARE.keys()
    for bar in (0.1, 0.5, 1):
        expected = {ad_id for ad_id, value in relevance.items() if value >= bar}
        assert set(shown(hardware, "toilet", slots=20, min_relevance=bar)) == expected
        assert set(shown(hardware, "toilet", slots=20, min_relevance=bar, candidates=everything)) == expected
    with pytest.raises(adrank.InputError, match="min_relevance"):
        hardware.rank("toilet", min_relevance=50)


def test_an_explanation_names_the_words_that_matched(shop):
    (ad,) = shop(["Leather Sofas", "Garden Hose"]).rank("leather couch", explain=True).ads
    assert ad.explanation["matched_words"] == {"leather": "leather", "couch": "sofas"}


def test_ads_for_a_product_are_of_its_kind_and_not_itself(shop, shown):
    titles = [
        "Acme Gas Lawn Mower",
        "Acme Gas Lawn Mower, on sale",
        "Bolt Electric Lawn Mower",
        "Acme Gas Grill",
    ]
    model = shop(titles, product_id=["p1", "p1", "p2", "p3"])
    assert shown(model, product_id="p1") == shown(model, product_id=titles[0]) == [titles[2]]
    assert model.rank(product_id="p1").ads[0].product_id == "p2"
    assert shown(model, product_id="unknown") == []


def test_exclude_takes_ids_of_ads_and_of_products(shop, shown):
    model = shop(["Red sofa", "Blue sofa", "Green sofa"], product_id=["1", "2", "3"])
    assert shown(model, "sofa", exclude=["Red sofa", 2]) == ["Green sofa"]
    assert shown(model, candidates=["Red sofa", "Blue sofa"], exclude=[1]) == ["Blue sofa"]
    assert model.rank("sofa", exclude=[2], why=["Blue sofa"]).why[0]["reason"] == "excluded"


def test_an_excluded_ad_still_sets_the_bar(shop, shown):
    model = shop(["White toilet", "Plunger for toilet"])
    assert shown(model, "toilet", exclude=["White toilet"]) == shown(model, product_id="White toilet") == []


def test_a_product_id_is_not_taken_for_an_ad_id(shop, shown):
    titles = ["Cordless drill", "Hammer drill", "Drill bits", "Hammer drill"]
    categories = ["Drills", "Drills", "Drills", "Toys"]
    model = shop(titles, ad_id=["1", "2", "3", "4"], product_id=["2", "3", "1", "4"], categories=categories)
    assert shown(model, product_id="2") == ["2"]
    (ad,) = model.rank(product_id="2", explain=True).ads
    assert ad.explanation["groups"]["relevance"] == pytest.approx(3 * np.log(ad.relevance))


def test_prices_with_several_ads_an_advertiser_are_those_of_a_plain_auction():
    rng = np.random.default_rng(0)
    titles = rng.choice(["sofa", "leather sofa", "red corner sofa", "sofa with cushions"], 40)
    ads = {
        "title": titles,
        "advertiser_id": rng.choice(list("abcd"), 40),
        "bid": rng.uniform(1, 3, 40).round(3),
    }
    model = adrank.train(ads=pl.DataFrame(ads).with_row_index("ad_id"))
    everything = model.rank("sofa", slots=40, ads_per_advertiser=40, min_relevance=0).ads
    by_value = sorted(everything, key=lambda ad: -ad.bid * expit(ad.score))
    for limit in (1, 2, 3):
        entered = []
        for ad in by_value:
            if sum(other.advertiser_id == ad.advertiser_id for other in entered) < limit:
                entered.append(ad)
        winners = model.rank("sofa", slots=3, ads_per_advertiser=limit, min_relevance=0).ads
        assert [ad.ad_id for ad in winners] == [ad.ad_id for ad in entered[:3]]
        for place, ad in enumerate(winners):
            rival = next(other for other in entered[place:] if other.advertiser_id != ad.advertiser_id)
            assert ad.price == pytest.approx(rival.bid * expit(rival.score) / expit(ad.score), abs=1e-6)


def test_an_advertisers_own_ads_never_raise_its_price():
    ads = {"ad_id": ["a1", "a2", "a3", "b"], "advertiser_id": list("aaab"), "bid": [9, 8, 7, 2]}
    model = adrank.train(ads=pl.DataFrame(ads))

    def prices(**request):
        return [(ad.ad_id, ad.price) for ad in model.rank(slots=4, **request).ads]

    assert prices() == [("a1", 2), ("b", 0.01)]
    assert prices(ads_per_advertiser=2) == [("a1", 2), ("a2", 2), ("b", 0.01)]


def test_a_category_covers_those_below_it(shop, shown):
    categories = ["Tools > Drills > Cordless", "Tools > Saws", "Garden > Tools for kids"]
    model = shop(["drill", "saw", "spade"], categories=categories)
    assert sorted(shown(model, categories=["tools"])) == ["drill", "saw"]
    assert shown(model, categories=["Tools>Drills"]) == ["drill"]


def test_clicks_outweigh_relevance(shop, shown):
    titles = ["White Toilet", "Toilet Seat"]
    assert shown(shop(titles), "toilet", slots=1) == ["White Toilet"]
    log = pl.DataFrame({"query": "toilet", "ad_id": titles, "impressions": 5_000, "click": [20, 900]})
    model = adrank.train(log, ads=pl.DataFrame({"ad_id": titles, "title": titles}))
    assert shown(model, "toilet", slots=1) == ["Toilet Seat"]


def graded_by_colour():
    """Returns ads and grades of a shop whose shoppers forgive anything but the wrong colour."""
    colours = ["red", "blue", "green", "black", "white", "yellow"]
    things = ["sofa", "lamp", "rug", "kettle", "desk", "chair", "mirror", "vase", "towel", "clock"]
    titles = [f"{colour} {thing}" for colour in colours for thing in things]
    rows = [
        (query, title, 1 + 2 * (query.split()[0] == title.split()[0]))
        for query in titles
        for title in titles
        if set(query.split()) & set(title.split())
    ]
    ads = pl.DataFrame({"ad_id": titles, "title": titles})
    return ads, pl.DataFrame(rows, ["query", "ad_id", "grade"], orient="row")


def test_judgments_refit_relevance_and_keep_unstocked_things_out(tmp_path, shown):
    ads, grades = graded_by_colour()
    adrank.train(ads=ads, judgments=grades).save(tmp_path / "m")
    refitted = adrank.load(tmp_path / "m")

    def prefers_colour(model):
        ranked = model.rank("red sofa", candidates=["red lamp", "blue sofa"]).ads
        return max(ranked, key=lambda ad: ad.relevance).ad_id == "red lamp"

    assert prefers_colour(refitted) and not prefers_colour(adrank.train(ads=ads))
    summary = refitted.summary["relevance"]
    assert summary["log_loss"] < summary["shipped_log_loss"]
    assert shown(refitted, "baby formula") == []


def test_too_few_judgments_are_refused():
    ads, grades = graded_by_colour()
    with pytest.raises(adrank.InputError, match="20 are needed"):
        adrank.train(ads=ads, judgments=grades.head(30))


def test_relevance_is_the_same_in_serving_and_in_predict(hardware):
    ads = hardware.rank("toilet", candidates=list(HARDWARE), slots=20).ads
    rows = pl.DataFrame({"request_id": "r", "query": "toilet", "ad_id": [ad.ad_id for ad in ads]})
    assert np.allclose(hardware.predict(rows)["score"], [ad.score for ad in ads])
