"""Nobody drains a rival's budget for free, and nobody gets clicks for nothing."""

import asyncio
from collections import Counter

import pytest

from adrank.server.journal import ServedRequest
from adrank.server.tokens import TokenCodec


@pytest.fixture
def server(start, ledger):
    return start(ledger, pacing=False)


def clicks(server, addresses, first_user=0):
    ads = [server.rank(user_id=user)[0] for user in range(first_user, first_user + len(addresses))]
    return Counter(server.send("click", ad, ip=ip)[0] for ad, ip in zip(ads, addresses, strict=True))


def test_one_address_is_billed_ten_times_for_an_ad_however_it_is_spelt(server):
    spellings = ["10.0.0.7", "10.0.0.7:5001", "::ffff:10.0.0.7", "[::ffff:10.0.0.7]:80"]
    assert clicks(server, spellings * 3) == {"accepted": 10, "address_limit": 2}
    server.now += 1_801
    assert clicks(server, ["10.0.0.7"], first_user=50) == {"accepted": 1}


def test_an_event_without_an_address_does_not_take_its_senders(start):
    assert clicks(start(), [None, "unknown"] * 12) == {"accepted": 24}


def test_the_address_of_the_request_counts_too(start):
    server = start(address_clicks=2)
    ads = [server.rank(user_id=user, ip="203.0.113.1")[0] for user in range(3)]
    assert server.send("click", *ads) == ["accepted", "accepted", "address_limit"]


def test_anonymous_clicks_are_billed_as_far_as_they_are_plausible(server):
    ads = [server.rank(slots=1)[0] for _ in range(100)]
    expected = sum(ad["ctr"] for ad in ads)
    results = Counter(server.send("click", *ads))
    assert 2 * expected < results["accepted"] < 3 * expected + 13
    assert results["accepted"] + results["implausible"] == 100


def test_a_budget_wins_no_more_auctions_than_it_can_expect_to_pay_for(start, ledger):
    server, other = start(ledger, pacing=False), start(ledger, pacing=False)
    server.put("a", total_budget=0.6)
    won = [
        ad
        for user in range(120)
        for ad in server.rank(user_id=user, slots=1, floor=0.6)
        if ad["ad_id"] == "a"
    ]
    assert len(won) == pytest.approx(1 / won[0]["ctr"], abs=1)
    assert server.why("a") == "reserved"
    server.until(lambda: other.why("a") == "reserved")
    server.now += 180
    assert "a" in server.ids()


@pytest.mark.parametrize("rival", [{"user_id": "rival"}, {"ip": "203.0.113.1"}])
def test_one_visitors_requests_cannot_reserve_a_whole_budget(start, rival):
    server = start()
    server.put("a", total_budget=1.2)
    assert all(server.ids(**rival)[0] == "a" for _ in range(120))


def test_a_click_may_spend_up_to_the_higher_of_the_budgets_then_and_now(server):
    server.put("a", total_budget=1.2)
    ads = [server.rank(user_id=user)[0] for user in range(4)]
    server.put("a", total_budget=0)
    assert server.send("click", *ads[:3]) == ["accepted", "accepted", "over_budget"]
    server.put("a", total_budget=1.8)
    assert server.send("click", ads[3]) == ["accepted"]


@pytest.mark.parametrize(
    "field", [{"user_id": "x" * 257}, {"request_id": "x" * 257}, {"page": {"id": "x" * 257}}]
)
def test_long_ids_are_refused(start, field):
    assert "256" in start().call("POST", "rank", 400, **field)


def test_a_batch_that_is_decided_again_is_logged_once(start, monkeypatch):
    server = start()
    seal = TokenCodec.seal
    failures = [RuntimeError("once")]

    def failing_seal(codec, ticket):
        if ticket.site == "second" and failures:
            raise failures.pop()
        return seal(codec, ticket)

    async def together():
        requests = (ServedRequest(query="red shoes", site=site) for site in ("first", "second"))
        await asyncio.gather(*map(server.worker.decisions.rank, requests))

    monkeypatch.setattr(TokenCodec, "seal", failing_seal)
    server.http.portal.call(together)
    assert sorted(server.training_rows()["site"]) == ["first"] * 3 + ["second"] * 3 and not failures
