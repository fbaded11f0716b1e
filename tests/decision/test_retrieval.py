import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

import adrank
from adrank.decision.engine import Conditions
from adrank.decision.parse import encode_requests, parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Request
from adrank.index.delivery import AccountArrays
from adrank.index.eligibility import Eligibility
from adrank.index.lexical import WEIGHT_SCALE, search_words
from adrank.index.nearest import search_vectors
from adrank.index.terms import request_terms
from adrank.text.embeddings import SHIPPED


def model_from_columns(**columns):
    """Returns a model of ads with these columns, whose ids are a0, a1 and so on."""
    count = max(len(values) for values in columns.values() if isinstance(values, list))
    return adrank.train(ads=pl.DataFrame({"ad_id": [f"a{row}" for row in range(count)], **columns}))


def shown(model, query=None, **request):
    """Returns the sorted row numbers of the ads that a request gets."""
    return sorted(int(ad.ad_id[1:]) for ad in model.rank(query=query, **{"slots": 50} | request).ads)


@pytest.fixture(scope="module")
def large_inventory():
    """Returns a model of 20,000 ads, a third of them cheap, and queries. Words follow Zipf's law."""
    rng = np.random.default_rng(0)
    vocabulary = json.loads((SHIPPED / "tokenizer.json").read_text())["model"]["vocab"]
    words = np.array(sorted(filter(str.isalpha, vocabulary))[::40])
    odds = 1 / np.arange(1, len(words) + 1)

    def texts(count, longest):
        picks = words[rng.choice(len(words), (count, longest), p=odds / odds.sum())]
        lengths = rng.integers(1, longest + 1, count)
        return [" ".join(row[:length]) for row, length in zip(picks, lengths, strict=True)]

    model = model_from_columns(title=texts(20_000, 8), bid=rng.choice([0.1, 1, 2], 20_000))
    return model, texts(60, 6)


@pytest.mark.parametrize(("floor", "count"), [(0, 100), (0, 7), (1.5, 100), (1.5, 500)])
def test_the_pruned_search_gives_exactly_an_exhaustive_scans_ads(large_inventory, floor, count):
    model, queries = large_inventory
    inventory = model.artifact.inventory
    index = inventory.by_words
    for query in queries:
        texts, eligibility = search_inputs(model, query, floor)
        words, shares = request_terms(index.terms, texts.arrays, 0)
        scores = np.zeros(len(inventory), np.int64)
        for word, share in zip(words, shares.tolist(), strict=True):
            span = slice(*index.offsets[word : word + 2])
            scores[index.ads[span]] += (int(share * WEIGHT_SCALE) + 1) * index.impacts[span].astype(np.int64)
        scores *= inventory.ads.numbers["bid"] >= floor * 1e6
        expected = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores))]
        assert sorted(search_words(index, words, shares, eligibility, count)) == sorted(expected)


def test_clusters_find_most_of_the_nearest_ads(large_inventory):
    model, queries = large_inventory
    inventory = model.artifact.inventory
    vectors = inventory.entities.encoded.texts.analyzed.vectors.astype(int)
    is_among_nearest = []
    for query in queries:
        texts, eligibility = search_inputs(model, query, floor=0)
        dots = vectors @ texts.vectors[0]
        near = search_vectors(inventory.by_meaning, texts.vectors, 0, 0.01, eligibility, 10)
        is_among_nearest += list(dots[near] >= np.sort(dots)[-10])
    assert len(inventory.by_meaning.centres) > 1
    assert np.mean(is_among_nearest) > 0.8


def search_inputs(model, query, floor):
    engine = model._engine
    batch = encode_requests(engine, [parse(engine, Request(query, floor=floor))], Conditions(0))
    inventory = model.artifact.inventory
    accounts = AccountArrays(engine.accounts.campaigns.records, engine.accounts.advertisers.records)
    eligibility = Eligibility(inventory.rules, inventory.delivery, accounts, *batch.filters)
    return batch.tables.query.texts.analyzed, eligibility


@pytest.fixture(scope="module")
def shop():
    titles = [
        "Leather sofa",
        "Trail running shoes",
        "Cordless nail gun",
        "Garden hose",
        "Cheap mortgage rates",
        "Red wine",
    ]
    return model_from_columns(title=titles, bid=[1, 1, 1, 1, 900, 900])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("couch", [0]),
        ("runing shose", [1]),
        ("nailgun", [2]),
        ("cord less", [2]),
        ("red trail running shoes", [1]),
        ("where can i buy a really good garden hose in boston", [3]),
        ("house", []),
        ("xqzv plorf", []),
        ("the", []),
        ("?!", []),
    ],
)
def test_meaning_spelling_and_the_gate(shop, query, expected):
    assert shown(shop, query) == expected


KEYWORDS = [
    "[tennis shoes]",
    '"tennis shoes"',
    "tennis shoes",
    "[flights from rome to oslo]",
    '[socks]|"wool hats"',
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Tennis Shoes", [0, 1, 2]),
        ("tennis shoe", [0, 1, 2]),
        ("tenis shoes", [0, 1, 2]),
        ("shoes for tennis", [0, 1, 2]),
        ("buy red tennis shoes on sale", [1, 2]),
        ("tennis court shoes", [2]),
        ("flights from rome to oslo", [3]),
        ("flights from oslo to rome", []),
        ("warm wool hats", [4]),
        ("wool socks", []),
        (None, [0, 1, 2, 3, 4]),
    ],
)
def test_match_types(query, expected):
    model = model_from_columns(keywords=KEYWORDS)
    assert shown(model, query) == expected
    assert shown(model, query, candidates=["a0", "a1", "a3", "a4"]) == [ad for ad in expected if ad != 2]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("blue tennis shoes", [0, 1, 2]),
        ("running shoe", [0, 1, 2]),
        ("blue running shoes", [2]),
        ("shoes running", [1, 2]),
        ("Running Shoes", []),
    ],
)
def test_negative_keywords_match_words_as_written(query, expected):
    model = model_from_columns(
        negative_keywords=["running shoes", '"running shoes"', "free|[running shoes]"],
        title="blue tennis running shoes",
    )
    assert shown(model, query) == shown(model, query, candidates=["a0", "a1", "a2"]) == expected


def test_status_dates_targets_and_categories():
    today = datetime.now(UTC).date()
    past = today - timedelta(days=2)
    future = today + timedelta(days=2)
    model = model_from_columns(
        title="shoes",
        status=["Active", "Paused", None, "ENABLED", None, None, "Not eligible"],
        start=[past, None, future, None, None, None, None],
        end=[future, None, None, past, None, None, None],
        target_device=[None, None, None, None, "Phone|tablet", "phone", None],
        target_site=[None, None, None, None, None, "news", None],
        categories=["Shoes|sport", None, None, None, "sport", "sale", None],
    )
    everything = [f"a{row}" for row in range(7)] + [f"product {number}" for number in range(10_000)]
    for request in ({"query": "shoes"}, {"candidates": everything}, {}):
        assert shown(model, **request) == [0]
        assert shown(model, **request, context={"Device": "PHONE"}) == [0, 4]
        assert shown(model, **request, context={"device": "phone"}, site="news") == [0, 4, 5]
        assert shown(
            model, **request, context={"device": "phone"}, site="news", categories=["shoes", "sale"]
        ) == [0, 5]
    lost = model.rank(candidates=everything[1:8], explain=True).lost
    last_words = [loser["reason"].split()[-1] for loser in lost]
    assert last_words == ["active", "started", "ended", "requests", "requests", "active", "ad"]
    with pytest.raises(adrank.InputError, match="'maybe' is not understood"):
        model_from_columns(status=["maybe"])


@pytest.mark.parametrize(
    ("end", "hours"),
    [
        (date(2026, 3, 14), 24),
        ("2026-03-14", 24),
        ("14.03.2026", 24),
        ("20260314", 24),
        ("2026-03-14T00:00:00Z", 0),
        ("2026-03-14 09:00", 9),
        (1773446400, 0),
    ],
)
def test_an_end_date_includes_its_day_and_an_end_time_does_not(end, hours):
    engine = model_from_columns(end=[end])._engine
    last = 1773446400 + 3600 * hours
    decisions = [decide(engine, [parse(engine, Request())], Conditions(now))[0] for now in (last - 1, last)]
    assert [len(decision.ads) for decision in decisions] == [1, 0]


def test_neither_ineligible_ads_nor_one_advertiser_crowd_others_out():
    titles = ["shoes"] * 900 + ["shoes for long walks"] * 2
    mostly_paused = model_from_columns(title=titles, status=["paused"] * 900 + ["active"] * 2)
    assert shown(mostly_paused, "shoes") == [900, 901]
    one_big_advertiser = model_from_columns(title=titles, advertiser_id=["big"] * 900 + ["b", "c"])
    assert shown(one_big_advertiser, "shoes", slots=3) == [0, 900, 901]


def test_ads_clicked_for_this_query_or_a_similar_one_need_no_common_word():
    rows = [
        ("xk9", "a0", 30),
        ("xk9", "a1", 20),
        ("xk9", "a2", 0),
        ("zq4", "a0", 30),
        ("hose", "a2", 30),
        ("wine", "a3", 9),
    ]
    log = pl.DataFrame(rows, ["query", "ad_id", "click"], orient="row").with_columns(impressions=100)
    model = adrank.train(
        log, ads=pl.DataFrame({"ad_id": ["a0", "a1", "a2", "a3"], "title": ["sofa", "lamp", "hose", "wine"]})
    )
    assert shown(model, "XK9") == shown(model, "zq4") == [0, 1]


def test_topics_find_an_ad_through_the_words_that_go_with_the_query():
    titles = ["zork blip"] * 30 + ["blip"] + ["quan drel"] * 30
    ads = pl.DataFrame({"ad_id": [f"a{row}" for row in range(61)], "title": titles})
    assert shown(adrank.train(ads=ads, retrieval=["topics"]), "zork", min_relevance=0.3) == list(range(31))
    assert shown(adrank.train(ads=ads, retrieval=["words"]), "zork", min_relevance=0.3) == list(range(30))


def test_embeddings_from_a_folder(tmp_path):
    Tokenizer(models.WordLevel({"?": 0, "zork": 1, "blip": 2, "quan": 3}, "?")).save(
        str(tmp_path / "tokenizer.json")
    )
    save_file(
        {"embeddings": np.array([[0, 0], [1, 0.1], [1, 0], [0, 1]], np.float32)},
        tmp_path / "model.safetensors",
    )
    ads = pl.DataFrame({"ad_id": ["a0", "a1"], "title": ["blip", "quan"]})
    assert shown(adrank.train(ads=ads, embeddings=str(tmp_path)), "zork") == [0]
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(adrank.InputError, match="cannot be loaded"):
        adrank.train(ads=ads, embeddings=str(tmp_path))


def test_judgments_by_hand(cli):
    model_from_columns(title=["red shoes", "red shoes and a long description", "garden hose"]).save("m")
    rows = [
        ("red shoes", "a0", 1),
        ("red shoes", "a1", 3),
        ("red shoes", "a2", 3),
        ("qqq", "a0", 3),
        ("hose", "a2", 1),
    ]
    pl.DataFrame(rows, ["query", "ad_id", "grade"], orient="row").write_csv("j.csv")
    result = cli("evaluate", "--judgments", "j.csv", "--model", "m", "--relevant-from", 2.5, "--json")
    second = 1 / np.log2(3)
    assert (result["queries"], result["recall_at_100"], result["empty_share"]) == (2, 0.25, 0.5)
    assert result["ndcg_at_10"] == pytest.approx(second / (1 + second) / 2)
    assert cli("inspect", "j.csv", "--json")["kind"] == "judgments"


def test_requests_decided_together_get_the_decisions_that_they_get_alone(model):
    kinds = [
        {"query": "dog food", "user_id": "u1", "explain": True},
        {"query": "zzzzqq"},
        {"page": {"id": "p2"}, "site": "news", "floor": 0.6},
        {"page": {"text": "A review of the espresso machine"}, "explain": True},
        {"candidates": ["a3", "a4", "nothing"], "slots": 1},
        {"user_id": "u2", "categories": ["pets"]},
        {"query": "puppy kibble", "slots": 0},
    ]
    requests = [request | {"request_id": number} for number, request in enumerate(kinds * 10)]
    assert model.rank_all(requests) == list(map(model.rank, requests))
