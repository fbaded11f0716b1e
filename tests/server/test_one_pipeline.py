"""The preview and `what-if` withhold what the server withholds."""

import pytest

import adrank


def test_the_preview_follows_budgets_and_pacing(start):
    server = start()
    server.now -= 43_000
    server.put("a", daily_budget=1.5)
    server.send("click", server.rank()[0])
    assert server.why("a") == "paced"
    server.now += 80_000
    assert server.why("a", slots=1) == "shown"
    server.send("click", server.rank()[0])
    assert server.why("a", slots=1) == "bid limited by budget"
    assert server.why("a", floor=0.5) == "budget spent"


def test_what_if_with_no_change_gives_what_the_server_did(start, shoes):
    server = start(repeat_minutes=0)
    server.put("a", daily_budget=20)
    server.put("b", total_budget=3)
    server.put("c", frequency_cap=2)
    server.call("PUT", "advertisers/acme")
    server.put("d", title="Red shoes", bid=3, advertiser_id="acme")
    for number in range(150):
        if number == 100:
            server.now += 1
            server.call("POST", "advertisers/acme/top-ups", amount=4, reference="r")
        server.now += 60
        ads = server.rank(slots=1, user_id=number % 7)
        server.send("impression", *ads)
        server.send("click", *ads[: number % 2])
    server.settle()
    result = adrank.load(shoes).what_if(server.state.folder)
    served = server.spend("ad")
    assert min(row["impressions"] for row in served.values()) > 5
    assert result["impressions"] == sum(row["impressions"] for row in served.values())
    assert result["revenue"] == pytest.approx(sum(row["spend"] for row in served.values()))
