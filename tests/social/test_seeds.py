"""Tests the choice of whom to target, on graphs whose spread can be worked out exactly."""

from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adrank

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


def graph_table(edges):
    return pl.DataFrame(edges, ["source", "target", "probability"], orient="row")


def exact_spread(seeds):
    """Returns the expected number of users reached, over every way that the EDGES can pass or fail."""
    total = 0
    for outcomes in product((False, True), repeat=len(EDGES)):
        chance = 1
        live_edges = []
        for (source, target, probability), is_live in zip(EDGES, outcomes, strict=True):
            chance *= probability if is_live else 1 - probability
            if is_live:
                live_edges.append((source, target))
        reached = set(map(int, seeds))
        for _ in live_edges:
            reached |= {target for source, target in live_edges if source in reached}
        total += chance * len(reached)
    return total


def test_seeds_are_the_best_and_their_spread_is_the_exact_one():
    result = adrank.Network(graph_table(EDGES)).seeds(2)
    best_pair = max(combinations(range(7), 2), key=exact_spread)
    assert sorted(map(int, result["seeds"])) == list(best_pair)
    low, high = result["spread_interval"]
    assert low - 0.02 < exact_spread(result["seeds"]) < high + 0.02
    assert high - low < 0.1
    assert result["marginal_gains"][0] == pytest.approx(exact_spread(result["seeds"][:1]), abs=0.05)
    assert result["probabilities"] == "given"
    assert 1 - 1 / np.e - 0.1 <= result["guarantee"] < 1


def test_a_hub_with_unequal_probabilities_spreads_as_their_sum():
    edges = [(0, target, 0.09 if target % 2 else 0.01) for target in range(1, 4_001)]
    result = adrank.Network(graph_table(edges)).seeds(1)
    assert result["seeds"] == ["0"]
    assert result["spread"] == pytest.approx(201, rel=0.015)


def test_costs_exclusions_and_the_report(cli):
    graph_table(EDGES).write_csv("g.csv")
    command = ["social", "seeds", "--graph", "g.csv", "-k", 2]

    Path("costs.csv").write_text("user_id,cost\n0,10\n1,1\n2,1\n4,1.5\n5,1\n")
    result = cli(*command, "--costs", "costs.csv", "--budget", 3, "--json")
    assert sorted(result["seeds"]) == ["1", "4"]
    assert result["cost"] == 2.5

    Path("out.csv").write_text("user_id\n4\n")
    result = cli(*command, "--exclude", 0, "--exclude", "out.csv", "--json")
    assert sorted(result["seeds"]) == ["1", "5"]

    Path("a.csv").write_text("user_id,action_id,time\n0,<b>,1\n1,<b>,2\n")
    assert "top predicted reach" in cli(*command, "--actions", "a.csv", "--report", "r.html")
    report = Path("r.html").read_text("utf-8")
    assert report.count("<svg") == 2
    assert "<b>" not in report
