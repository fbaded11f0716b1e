"""Tests reading a network, and measuring its users' reach and influence."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank
from adrank.io.durations import seconds_of
from adrank.social.influence import USER_FEATURES, AdoptionTotals, user_columns


def network_of(edges, actions, **options):
    return adrank.Network(
        pl.DataFrame(edges, ["source", "target"], orient="row"),
        pl.DataFrame(actions, ["user_id", "action_id", "time"], orient="row"),
        **options,
    )


def test_the_papers_figure_2():
    edges = [("u7", "u8"), ("u7", "u9"), ("u7", "u10"), ("u9", "u11"), ("u10", "u12")]
    actions = [(f"u{user}", "a", user) for user in range(7, 13)]
    reach = dict(network_of(edges, actions).reach().select("user_id", "reach").rows())
    assert reach == {"u7": 4, "u8": 0, "u9": 1, "u10": 1, "u11": 0, "u12": 0}


@pytest.mark.parametrize(("seed", "window", "undirected"), [(0, None, False), (1, 3, False), (2, "2s", True)])
def test_reach_equals_a_plain_recursion(seed, window, undirected):
    rng = np.random.default_rng(seed)
    users = range(30)
    edges = rng.integers(25, size=(200, 2)).tolist()
    actions = rng.integers([len(users), 6, 12], size=(150, 3)).tolist()
    rows = network_of(edges, actions, window=window, undirected=undirected).reach()

    edge_set = {(source, target) for source, target in edges}
    if undirected:
        edge_set |= {(target, source) for source, target in edges}
    first_time = {(user, action): time for user, action, time in sorted(actions, reverse=True)}

    def passes(source, target, action):
        if (source, action) not in first_time or (target, action) not in first_time:
            return False
        delay = first_time[target, action] - first_time[source, action]
        return (source, target) in edge_set and 0 < delay <= seconds_of(window)

    @cache
    def plain_reach(user, action, credited):
        total = 0
        for child in users:
            if passes(user, child, action):
                parents = sum(passes(parent, child, action) for parent in users)
                share = 1 / parents if credited else 1
                total += share * (1 + plain_reach(child, action, credited) / 2)
        return total

    assert rows.height == len(first_time)
    assert rows["reach"].max() > 2
    for row in rows.iter_rows(named=True):
        user = int(row["user_id"])
        action = int(row["action_id"])
        assert row["reach"] == pytest.approx(plain_reach(user, action, credited=False))
        assert row["credited_reach"] == pytest.approx(plain_reach(user, action, credited=True))


def test_a_deep_cascade_does_not_overflow():
    edges = [(user, user + 1) for user in range(50_000)]
    actions = [(user, "a", 10**9 + user) for user in range(50_001)]
    assert network_of(edges, actions).reach()["reach"].max() == pytest.approx(2)


def test_a_dense_cascade_does_not_overflow():
    users = pl.DataFrame({"user_id": range(1_800)})
    graph = users.select(source="user_id").join(users.select(target="user_id"), how="cross")
    rows = adrank.Network(graph, users.with_columns(action_id=1, time="user_id")).reach()
    assert rows["reach"].max() == 1e300
    assert rows["credited_reach"].max() < 1_800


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
    reach = pl.read_parquet("out.parquet").select("user_id", "reach")
    assert reach.rows() == [("7", 0), ("007", 1), ("8", 0)]


def test_bad_social_input_is_named(cli):
    Path("g.csv").write_text("who,whom\n1,2\n")
    Path("a.csv").write_text("user_id,action_id,time\n1,a,1\n")
    command = ["social", "seeds", "--graph", "g.csv", "-k", 1]
    assert "--column source=" in cli(*command, code=2)
    command += ["--column", "source=who", "--column", "target=whom"]
    assert cli(*command, "--json")["seeds"] == ["1"]
    assert "not among" in cli(*command, "--actions", "a.csv", "--action", "b", code=2)
    assert "needs --costs" in cli(*command, "--budget", 3, code=2)
    for window in ("1M", "-1d", "3 4", "1,5h", ""):
        assert "length of time" in cli(*command, "--window", window, code=2)


@pytest.mark.parametrize(
    ("window", "seconds"), [("30 Days", 2_592_000), ("1d 1.5h", 91_800), ("90", 90), (0.5, 0.5)]
)
def test_a_window_is_read_as_seconds(window, seconds):
    assert seconds_of(window) == seconds


def test_influence_and_proneness_by_hand():
    edges = [("a", "b"), ("b", "c"), ("a", "c")]
    actions = [("a", 1, 1), ("b", 1, 2), ("b", 2, 1), ("a", 2, 2), ("a", 3, 1), ("c", 2, 3)]
    cascades = network_of(edges, actions).cascades
    totals = AdoptionTotals.from_cascades(cascades, np.ones(len(actions), bool), np.log1p(cascades.reach()))
    features = dict(zip(USER_FEATURES, user_columns(cascades, totals).T.tolist(), strict=True))
    assert features["influence"] == pytest.approx([2 / 3, 1 / 2, 0])
    assert features["prone"] == pytest.approx([0, 1 / 2, 2 / 5])
    assert features["prone, hop 1"] == pytest.approx([0.45, 0.4, 0])
    assert features["prone, hop 2"] == pytest.approx([0.2, 0, 0])
