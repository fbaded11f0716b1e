"""Reach on the Android data, seeds on NetHEPT against pynetim, and generated graphs of the paper's size."""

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
from adrank.social.seeds import choose_seeds


def android(data):
    for window in (None, "30d"):
        result = adrank.Network(
            data / "android" / "graph.csv", data / "android" / "actions.csv", window=window
        ).compare()
        for split, own in result["splits"].items():
            print(
                window,
                split,
                *(
                    {name: round(value, 3) for name, value in own[key].items()}
                    for key in ("mse", "improvement")
                ),
            )
        print(window, json.dumps(result["next_adopter"]))


def nethept(data):
    """Both sets of seeds are judged by pynetim's own simulation."""
    import pynetim

    edges = pl.read_csv(data / "nethept" / "graph.csv")
    theirs = pynetim.IMGraph(
        edges.select("source", "target").rows(), weights=edges["probability"].to_list(), renumber=False
    )
    ours = adrank.Network(data / "nethept" / "graph.csv")
    free = np.zeros(ours.graph.users, np.int64)

    def adranks(seed):
        return ours.user_ids[choose_seeds(ours.graph, 50, free, None, 0.1, np.random.default_rng(seed)).seeds]

    def pynetims(seed):
        return pynetim.IMMAlgorithm(theirs, model="IC", epsilon=0.1, random_seed=seed).run(50)

    ours.seeds(1)
    for name, choose in (
        ("adrank", adranks),
        ("adrank's whole answer", lambda seed: ours.seeds(50, seed=seed)["seeds"]),
        ("pynetim", pynetims),
    ):
        times, spreads = [], []
        for seed in range(5):
            start = time.perf_counter()
            seeds = choose(seed)
            times.append(time.perf_counter() - start)
            model = pynetim.IndependentCascadeModel(theirs, set(map(int, seeds)))
            spreads.append(model.run_monte_carlo_diffusion(10_000, random_seed=seed))
        print(f"{name}: {np.median(times):.3f} s, spread {np.mean(spreads):.1f}", np.round(spreads))


def generate(folder, users):
    """100 edges and 10 actions a user. Half the edges are to near neighbours, whose actions are alike."""
    rng, pieces = np.random.default_rng(0), max(users // 20_000, 1)
    (folder / "graph").mkdir()
    for piece in range(pieces):
        source = (users * rng.random(100 * users // pieces) ** 2).astype(int)
        near = (source + rng.integers(-2_000, 2_000, len(source))) % users
        target = np.where(rng.random(len(source)) < 0.5, near, rng.integers(users, size=len(source)))
        pl.DataFrame({"source": source, "target": target}).write_parquet(
            folder / "graph" / f"{piece}.parquet"
        )
    action = (users // 10 * rng.random(10 * users) ** 2).astype(int)
    user = (action * 7_919 + rng.normal(0, 3_000, len(action)).astype(int)) % users
    times = 1_700_000_000 + rng.integers(10**7, size=len(user))
    pl.DataFrame({"user_id": user, "action_id": action, "time": times}).write_parquet(
        folder / "actions.parquet"
    )


def measured(folder):
    start = time.perf_counter()
    network = adrank.Network(folder / "graph", folder / "actions.parquet")
    reach, reached = network.reach()["reach"].to_numpy(), time.perf_counter()
    rows = out_of_fold(
        network.cascades, np.log1p(reach), np.ones(len(reach), bool), "moment", 2 * len(reach)
    )[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(network, rows.columns.shape, f"{len(network.cascades.passed.edge):,} links")
    print(f"reach {reached - start:.0f} s, with features {time.perf_counter() - start:.0f} s, {peak:.1f} GB")


def scale(_):
    for users in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), users)
            subprocess.run([sys.executable, __file__, "--measure", folder], check=True)


def ranker(_):
    for contagion in (0, 1.5):
        market = simulate(60_000, 2_000, 100, contagion)
        late = market.log["time"] >= market.log["time"][market.log.height * 3 // 4]
        for graph in (None, market.graph):
            model = adrank.train(
                market.log.filter(~late), ads=market.ads, users=market.users, pages=market.pages, graph=graph
            )
            result = model.evaluate(market.log.filter(late), gains=True)
            print(
                f"contagion {contagion}, graph {graph is not None}: "
                f"{result['log_loss']:.5f}, {result['micro_auc']:.4f}"
            )
    print(json.dumps(result["gain_by_setting"]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (android, nethept, scale, ranker)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--parts", nargs="+", default=list(parts))
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measured(args.measure)
    for part in [] if args.measure else args.parts:
        parts[part](args.data)
