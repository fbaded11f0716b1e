"""Tests that the social models find the contagion that was planted in simulated data."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.simulate.traffic import simulate
from adrank.social.contagion import learn_contagion
from adrank.social.prediction import out_of_fold

USERS = 100
INFLUENCERS = 10


class PlantedNetwork(NamedTuple):
    network: adrank.Network
    probabilities: np.ndarray  # by edge


def true_probability(source, target):
    """The first few users pass on half of what they do, and the others little."""
    if source < INFLUENCERS:
        return 0.5
    return 0.21 if target % 4 == 0 else 0.01


def draw_cascade(edges, start_time, rng):
    """Returns the time of each adopter, in a cascade that starts from a random user."""
    times = {int(rng.integers(USERS)): start_time}
    queue = list(times)
    for user in queue:
        friends = [target for source, target in edges if source == user and target not in times]
        followers = [friend for friend in friends if rng.random() < true_probability(user, friend)]
        for follower in followers:
            times[follower] = times[user] + 1 + rng.random() / 99
            queue.append(follower)
    return times


@pytest.fixture(scope="module")
def planted_network():
    rng = np.random.default_rng(0)
    pairs = rng.integers(USERS, size=(500, 2)).tolist()
    edges = sorted({(source, target) for source, target in pairs if source != target})
    actions = []
    for action in range(1_500):
        for user, time in draw_cascade(edges, 100.0 * action, rng).items():
            actions.append({"user_id": f"{user:02}", "action_id": action, "time": 10**9 + time})
    # With two digits, the ids sort as their numbers do, and so the edges keep their order.
    graph = [{"source": f"{source:02}", "target": f"{target:02}"} for source, target in edges]
    return PlantedNetwork(
        network=adrank.Network(pl.DataFrame(graph), pl.DataFrame(actions)),
        probabilities=np.array([true_probability(*edge) for edge in edges]),
    )


def test_planted_probabilities_are_learned(planted_network):
    learned = learn_contagion(planted_network.network.cascades).probabilities()
    assert np.corrcoef(learned, planted_network.probabilities)[0, 1] > 0.9
    assert learned.mean() == pytest.approx(planted_network.probabilities.mean(), rel=0.2)


@pytest.mark.parametrize("action", [None, "3"])
def test_planted_influencers_are_predicted_to_reach_furthest(planted_network, action):
    top_users = planted_network.network.predict(action)["user_id"][:6]
    assert sum(int(user) < INFLUENCERS for user in top_users) >= 5


def test_seeds_from_learned_probabilities_beat_the_top_degrees(planted_network):
    result = planted_network.network.seeds(3)
    assert result["probabilities"] == "learned"
    assert result["spread"] > result["baselines"]["top_degree"]["spread"]


def test_compare_beats_the_baselines(planted_network):
    result = planted_network.network.compare()
    assert result["mse"] == result["splits"]["actions"]["mse"]
    for scores in result["splits"].values():
        assert scores["mse"]["model"] < 0.8 * scores["mse"]["constant"]
    mrr = {name: scores["mean_reciprocal_rank"] for name, scores in result["next_adopter"].items()}
    assert mrr["learned"] > 1.3 * max(mrr["constant"], mrr["weighted_cascade"])
    assert result["by_user_and_action"]["u"]["mean"] > result["by_user_and_action"]["neither"]["mean"]


def test_no_row_is_described_by_its_own_reach(planted_network):
    cascades = planted_network.network.cascades
    log_reach = np.log1p(cascades.reach())
    included = np.ones(len(log_reach), bool)
    before, _ = out_of_fold(cascades, log_reach, included, "moment")
    log_reach[before.adoptions[0]] += 50
    after, _ = out_of_fold(cascades, log_reach, included, "moment")
    assert np.allclose(before.columns[0], after.columns[0])
    assert not np.allclose(before.columns, after.columns)


@pytest.mark.parametrize("contagion", [0, 3])
def test_a_graph_helps_the_ad_ranker_only_where_there_is_contagion(contagion, tmp_path):
    market = simulate(requests=8_000, n_ads=400, seed=3, contagion=contagion)
    is_test = market.log["time"] >= market.log["time"][market.log.height * 3 // 4]
    training = market.log.filter(~is_test)
    test = market.log.filter(is_test)
    plain_model = adrank.train(training, ads=market.ads, method="combined")
    adrank.train(training, ads=market.ads, method="combined", graph=market.graph).save(tmp_path / "m")
    social_model = adrank.load(tmp_path / "m")

    plain_result = plain_model.evaluate(test)
    social_result = social_model.evaluate(test, gains=True)
    gain = 1 - social_result["log_loss"] / plain_result["log_loss"]
    if contagion:
        assert gain > 0.01
    else:
        assert abs(gain) < 0.002
    assert list(social_result["gain_by_setting"]) == ["search", "page", "social"]

    def value_per_bid(ad):
        return (1 + 2 * ad.reach) / (1 + np.exp(-ad.score))

    first, second = social_model.rank("dog food", user_id="u1", reach_weight=2).ads[:2]
    assert first.reach > 0
    assert first.price == pytest.approx(second.bid * value_per_bid(second) / value_per_bid(first), abs=1e-6)
    with pytest.raises(adrank.InputError, match="--graph"):
        plain_model.rank(reach_weight=1)
