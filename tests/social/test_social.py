import gzip
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.io.durations import seconds_of
from adrank.simulate.traffic import simulate
from adrank.social import influence, prediction
from adrank.social.contagion import learn_contagion


def graph_of(edges):
    return pl.DataFrame(edges, ["source", "target", "probability"][: len(edges[0])], orient="row")


def network(edges, acts, **options):
    return adrank.Network(
        graph_of(edges), pl.DataFrame(acts, ["user_id", "action_id", "time"], orient="row"), **options
    )


def test_the_papers_figure_2():
    edges = [("u7", "u8"), ("u7", "u9"), ("u7", "u10"), ("u9", "u11"), ("u10", "u12")]
    rows = network(edges, [(f"u{user}", "a", user) for user in range(7, 13)]).reach()
    assert dict(rows.select("user_id", "reach").rows()) == {
        "u7": 4,
        "u8": 0,
        "u9": 1,
        "u10": 1,
        "u11": 0,
        "u12": 0,
    }


@pytest.mark.parametrize(("seed", "window", "undirected"), [(0, None, False), (1, 3, False), (2, "2s", True)])
def test_reach_equals_a_plain_recursion(seed, window, undirected):
    rng = np.random.default_rng(seed)
    edges, acts = rng.integers(25, size=(200, 2)).tolist(), rng.integers([30, 6, 12], size=(150, 3)).tolist()
    rows = network(edges, acts, window=window, undirected=undirected).reach()
    edges = {*map(tuple, edges), *((v, u) for u, v in edges if undirected)}
    first = {(user, action): time for user, action, time in sorted(acts, reverse=True)}

    def passes(u, v, action):
        return (u, v) in edges and 0 < first.get((v, action), -1) - first.get((u, action), 99) <= seconds_of(
            window
        )

    @cache
    def reach(u, action, credited):
        return sum(
            (1 + reach(v, action, credited) / 2)
            / (sum(passes(w, v, action) for w in range(30)) if credited else 1)
            for v in range(30)
            if passes(u, v, action)
        )

    assert rows.height == len(first) and rows["reach"].max() > 2
    for user, action, *found in rows.rows():
        assert found == pytest.approx([reach(int(user), int(action), credited) for credited in (False, True)])


def test_neither_depth_nor_density_overflows():
    chain = network([(n, n + 1) for n in range(50_000)], [(n, "a", 10**9 + n) for n in range(50_001)]).reach()
    assert chain["reach"].max() == pytest.approx(2)
    users = pl.DataFrame({"user_id": range(1_800)})
    graph = users.select(source="user_id").join(users.select(target="user_id"), how="cross")
    dense = adrank.Network(graph, users.with_columns(action_id=1, time="user_id")).reach()
    assert dense["reach"].max() == 1e300 and dense["credited_reach"].max() < 1_800


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.txt", "# Directed graph\n# FromNodeId\tToNodeId\n007\t8\n8\t9\n"),
        ("g.txt.gz", "007 8\n\n 8   9 \n"),
        ("g.edges", "% a comment\n007 8 1217567877\n8 9 1217573801"),
        ("g.csv", "007,8,\r\n8,9,\r\n"),
        ("g.txt", "source target\n007 8\n8 9\n"),
        ("g.csv", "Friends, 2026\n\nTo;From\n8;007\n9;8\n"),
    ],
)
def test_edge_lists_as_they_are_published_and_a_click_log_as_actions(cli, name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    Path("log.csv").write_text("ad_id,user_id,time,click\na,007,1,1\na,8,2,1\na,9,3,0\na,,4,1\na,7,0,1")
    cli("social", "reach", "--graph", name, "--actions", "log.csv", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").select("user_id", "reach").rows() == [
        ("7", 0),
        ("007", 1),
        ("8", 0),
    ]


def test_bad_social_input_is_named(cli):
    Path("g.csv").write_text("who,whom\n1,2\n")
    Path("a.csv").write_text("user_id,action_id,time\n1,a,1\n")
    seeds = ["social", "seeds", "--graph", "g.csv", "-k", 1]
    assert "--column source=" in cli(*seeds, code=2)
    seeds += ["--column", "source=who", "--column", "target=whom"]
    assert cli(*seeds, "--json")["seeds"] == ["1"]
    assert "not among" in cli(*seeds, "--actions", "a.csv", "--action", "b", code=2)
    assert "needs --costs" in cli(*seeds, "--budget", 3, code=2)
    for window in ("1M", "-1d", "3 4", "1,5h", ""):
        assert "length of time" in cli(*seeds, "--window", window, code=2)
    assert [seconds_of(one) for one in ("30 Days", "1d 1.5h", "90", 0.5)] == [2_592_000, 91_800, 90, 0.5]


def test_influence_and_proneness_by_hand():
    acts = [("a", 1, 1), ("b", 1, 2), ("b", 2, 1), ("a", 2, 2), ("a", 3, 1), ("c", 2, 3)]
    cascades = network([("a", "b"), ("b", "c"), ("a", "c")], acts).cascades
    known = influence.Known.from_cascades(cascades, np.ones(6, bool), np.log1p(cascades.reach()))
    columns = dict(zip(influence.OF_USER, influence.user_columns(cascades, known).T.tolist(), strict=True))
    assert columns["influence"] == pytest.approx([2 / 3, 1 / 2, 0])
    assert columns["prone"] == pytest.approx([0, 1 / 2, 2 / 5])
    assert columns["prone, hop 1"] == pytest.approx([0.45, 0.4, 0]) and columns[
        "prone, hop 2"
    ] == pytest.approx([0.2, 0, 0])


@pytest.fixture(scope="module")
def planted_cascades():
    """Cascades in which the first ten users pass on half of what they do, and the others little."""
    rng, acts = np.random.default_rng(0), []
    edges = sorted({(u, v) for u, v in rng.integers(100, size=(500, 2)).tolist() if u != v})
    chance = {(u, v): 0.5 if u < 10 else 0.2 * (v % 4 == 0) + 0.01 for u, v in edges}
    for action in range(1_500):
        times = {int(rng.integers(100)): 100.0 * action}
        for u in (queue := list(times)):
            for v in [v for w, v in edges if w == u and v not in times and rng.random() < chance[u, v]]:
                times[v] = times[u] + 1 + rng.random() / 99
                queue.append(v)
        acts += [(f"{user:02}", action, 10**9 + time) for user, time in times.items()]
    return network([(f"{u:02}", f"{v:02}") for u, v in edges], acts), np.array(list(chance.values()))


def test_planted_probabilities_and_influencers_are_found(planted_cascades):
    planted, truth = planted_cascades
    learned = learn_contagion(planted.cascades).probabilities()
    assert np.corrcoef(learned, truth)[0, 1] > 0.9 and learned.mean() == pytest.approx(truth.mean(), rel=0.2)
    for action in (None, "3"):
        assert sum(int(user) < 10 for user in planted.predict(action)["user_id"][:6]) >= 5
    chosen = planted.seeds(3)
    assert (
        chosen["probabilities"] == "learned"
        and chosen["spread"] > chosen["baselines"]["top_degree"]["spread"]
    )


def test_compare_beats_the_baselines(planted_cascades):
    result = planted_cascades[0].compare()
    assert result["mse"] == result["splits"]["actions"]["mse"]
    assert all(own["mse"]["model"] < 0.8 * own["mse"]["constant"] for own in result["splits"].values())
    ranks = {name: own["mean_reciprocal_rank"] for name, own in result["next_adopter"].items()}
    assert ranks["learned"] > 1.3 * max(ranks["constant"], ranks["weighted_cascade"])
    assert result["by_user_and_action"]["u"]["mean"] > result["by_user_and_action"]["neither"]["mean"]


def test_no_row_is_described_by_its_own_reach(planted_cascades):
    cascades = planted_cascades[0].cascades
    labels, every = np.log1p(cascades.reach()), np.ones(cascades.events.count, bool)
    before = prediction.out_of_fold(cascades, labels, every, "moment")[0]
    labels[before.events[0]] += 50
    after = prediction.out_of_fold(cascades, labels, every, "moment")[0]
    assert np.allclose(before.columns[0], after.columns[0]) and not np.allclose(before.columns, after.columns)


EDGES = [
    (0, 1, 0.9),
    (0, 2, 0.5),
    (1, 2, 0.5),
    (2, 3, 0.7),
    (4, 3, 0.4),
    (4, 5, 0.8),
    (5, 6, 0.6),
    (6, 4, 0.1),
]


def exact_spread(seeds):
    total = 0
    for lives in product((False, True), repeat=len(EDGES)):
        reached = set(map(int, seeds))
        for _ in EDGES:
            reached |= {v for (u, v, _), live in zip(EDGES, lives, strict=True) if live and u in reached}
        total += len(reached) * np.prod(
            [p if live else 1 - p for (*_, p), live in zip(EDGES, lives, strict=True)]
        )
    return total


def test_seeds_are_the_best_and_their_spread_is_the_exact_one():
    chosen = adrank.Network(graph_of(EDGES)).seeds(2)
    assert sorted(map(int, chosen["seeds"])) == list(max(combinations(range(7), 2), key=exact_spread))
    low, high = chosen["spread_interval"]
    assert low - 0.02 < exact_spread(chosen["seeds"]) < high + 0.02 and high - low < 0.1
    assert chosen["marginal_gains"][0] == pytest.approx(exact_spread(chosen["seeds"][:1]), abs=0.05)
    assert chosen["probabilities"] == "given" and 1 - 1 / np.e - 0.1 <= chosen["guarantee"] < 1


def test_a_hub_with_unequal_probabilities_spreads_as_their_sum():
    chosen = adrank.Network(graph_of([(0, n, 0.01 + 0.08 * (n % 2)) for n in range(1, 4_001)])).seeds(1)
    assert chosen["seeds"] == ["0"] and chosen["spread"] == pytest.approx(201, rel=0.015)


def test_costs_exclusions_and_the_report(cli):
    graph_of(EDGES).write_csv("g.csv")
    Path("costs.csv").write_text("user_id,cost\n0,10\n1,1\n2,1\n4,1.5\n5,1\n")
    Path("out.csv").write_text("user_id\n4\n")
    seeds = ["social", "seeds", "--graph", "g.csv", "-k", 2]
    chosen = cli(*seeds, "--costs", "costs.csv", "--budget", 3, "--json")
    assert (sorted(chosen["seeds"]), chosen["cost"]) == (["1", "4"], 2.5)
    assert sorted(cli(*seeds, "--exclude", 0, "--exclude", "out.csv", "--json")["seeds"]) == ["1", "5"]
    Path("a.csv").write_text("user_id,action_id,time\n0,<b>,1\n1,<b>,2\n")
    assert "top predicted reach" in cli(*seeds, "--actions", "a.csv", "--report", "r.html")
    page = Path("r.html").read_text("utf-8")
    assert page.count("<svg") == 2 and "<b>" not in page


@pytest.mark.parametrize("contagion", [0, 3])
def test_a_graph_helps_the_ad_ranker_only_where_there_is_contagion(contagion, tmp_path):
    market = simulate(8_000, 400, 3, contagion)
    late = market.log["time"] >= market.log["time"][market.log.height * 3 // 4]
    plain, social = (
        adrank.train(market.log.filter(~late), ads=market.ads, method="combined", graph=graph)
        for graph in (None, market.graph)
    )
    social.save(tmp_path / "m")
    social = adrank.load(tmp_path / "m")
    before, after = (
        plain.evaluate(market.log.filter(late)),
        social.evaluate(market.log.filter(late), gains=True),
    )
    gain = 1 - after["log_loss"] / before["log_loss"]
    assert gain > 0.01 if contagion else abs(gain) < 0.002
    assert list(after["gain_by_setting"]) == ["search", "page", "social"]
    first, second = social.rank("dog food", user_id="u1", reach_weight=2).ads[:2]
    worth = [(1 + 2 * ad.reach) / (1 + np.exp(-ad.score)) for ad in (first, second)]
    assert first.reach > 0 and first.price == pytest.approx(second.bid * worth[1] / worth[0], abs=1e-6)
    with pytest.raises(adrank.InputError, match="--graph"):
        plain.rank(reach_weight=1)
