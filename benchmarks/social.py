"""Measures reach on the Android data, seeds on NetHEPT against pynetim, and graphs of the paper's size."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import adrank
from adrank.simulate.traffic import simulate
from adrank.social.prediction import out_of_fold
from adrank.social.seeds import SeedLimits, choose_seeds

SEEDS = 50
EPSILON = 0.1
EDGES_PER_USER = 100
ACTIONS_PER_USER = 10


def rounded(values):
    return {name: round(value, 3) for name, value in values.items()}


def android(data):
    """Prints how well reach and the next adopter are predicted on real cascades."""
    folder = data / "android"
    for window in (None, "30d"):
        result = adrank.Network(folder / "graph.csv", folder / "actions.csv", window=window).compare()
        for split, scores in result["splits"].items():
            print(window, split, rounded(scores["mse"]), rounded(scores["improvement"]))
        print(window, json.dumps(result["next_adopter"]))


def nethept(data):
    """Times our choice of seeds and pynetim's. Both are judged by pynetim's simulation."""
    import pynetim

    path = data / "nethept" / "graph.csv"
    edges = pl.read_csv(path)
    peer_graph = pynetim.IMGraph(
        edges.select("source", "target").rows(), weights=edges["probability"].to_list(), renumber=False
    )
    network = adrank.Network(path)
    limits = SeedLimits(k=SEEDS, costs=np.zeros(network.graph.users, np.int64))

    def seeds_only(seed):
        selection = choose_seeds(network.graph, limits, EPSILON, np.random.default_rng(seed))
        return network.user_ids[selection.seeds]

    def whole_answer(seed):
        return network.seeds(SEEDS, epsilon=EPSILON, seed=seed)["seeds"]

    def peer_seeds(seed):
        return pynetim.IMMAlgorithm(peer_graph, model="IC", epsilon=EPSILON, random_seed=seed).run(SEEDS)

    # This loads the kernels before anything is timed.
    network.seeds(1)
    choosers = {"adrank": seeds_only, "adrank's whole answer": whole_answer, "pynetim": peer_seeds}
    for name, choose in choosers.items():
        seconds = []
        spreads = []
        for seed in range(5):
            start = time.perf_counter()
            seeds = choose(seed)
            seconds.append(time.perf_counter() - start)
            model = pynetim.IndependentCascadeModel(peer_graph, set(map(int, seeds)))
            spreads.append(model.run_monte_carlo_diffusion(10_000, random_seed=seed))
        print(f"{name}: {np.median(seconds):.3f} s, spread {np.mean(spreads):.1f}", np.round(spreads))


def generate_network(folder, users):
    """Writes a graph and its actions. Half the edges are to near neighbours, whose actions are alike."""
    rng = np.random.default_rng(0)
    files = max(users // 20_000, 1)
    edges_per_file = EDGES_PER_USER * users // files
    (folder / "graph").mkdir()
    for number in range(files):
        source = (users * rng.random(edges_per_file) ** 2).astype(int)
        neighbour = (source + rng.integers(-2_000, 2_000, edges_per_file)) % users
        is_near = rng.random(edges_per_file) < 0.5
        target = np.where(is_near, neighbour, rng.integers(users, size=edges_per_file))
        edges = pl.DataFrame({"source": source, "target": target})
        edges.write_parquet(folder / "graph" / f"{number}.parquet")

    rows = ACTIONS_PER_USER * users
    action = (users // 10 * rng.random(rows) ** 2).astype(int)
    user = (action * 7_919 + rng.normal(0, 3_000, rows).astype(int)) % users
    times = 1_700_000_000 + rng.integers(10**7, size=rows)
    actions = pl.DataFrame({"user_id": user, "action_id": action, "time": times})
    actions.write_parquet(folder / "actions.parquet")


def measure_network(folder):
    """Prints the time and memory that reach and its features take on a generated network."""
    start = time.perf_counter()
    network = adrank.Network(folder / "graph", folder / "actions.parquet")
    reach = network.reach()["reach"].to_numpy()
    reach_seconds = time.perf_counter() - start
    dataset, _ = out_of_fold(
        network.cascades,
        log_reach=np.log1p(reach),
        included=np.ones(len(reach), bool),
        feature_set="moment",
        max_rows=2 * len(reach),
    )
    total_seconds = time.perf_counter() - start
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(network, dataset.columns.shape, f"{len(network.cascades.passed.edge):,} links")
    print(f"reach {reach_seconds:.0f} s, with features {total_seconds:.0f} s, {peak_gigabytes:.1f} GB")


def scale(_data):
    """Measures each size in a new process, so that its peak memory leaves out the generator's."""
    for users in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            generate_network(Path(folder), users)
            subprocess.run([sys.executable, __file__, "--measure", folder], check=True)


def ranker(_data):
    """Prints what a graph adds to the ad ranker, in markets with and without contagion."""
    for contagion in (0, 1.5):
        market = simulate(requests=60_000, n_ads=2_000, seed=100, contagion=contagion)
        is_test = market.log["time"] >= market.log["time"][market.log.height * 3 // 4]
        training = market.log.filter(~is_test)
        for graph in (None, market.graph):
            model = adrank.train(
                training, ads=market.ads, users=market.users, pages=market.pages, graph=graph
            )
            result = model.evaluate(market.log.filter(is_test), gains=True)
            print(
                f"contagion {contagion}, graph {graph is not None}: "
                f"{result['log_loss']:.5f}, {result['micro_auc']:.4f}"
            )
    print(json.dumps(result["gain_by_setting"]))


def main():
    parts = {part.__name__: part for part in (android, nethept, scale, ranker)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=list(parts))
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure_network(args.measure)
        return
    for name in args.parts:
        parts[name](args.data)


if __name__ == "__main__":
    main()
