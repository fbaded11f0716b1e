"""Times each command and its Python and HTTP twins on tiny, usual and ten-times inputs, and on odd shapes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from training import run

SIZES = {"tiny": (300, 50), "usual": (10_000, 2_000), "ten times": (100_000, 20_000)}
COMMANDS = {
    "simulate": "simulate -o . --requests {requests} --n-ads {ads} --seed 5",
    "inspect": "inspect log.parquet",
    "train": "train log.parquet --ads ads.parquet --users users.parquet --pages pages.parquet -o m",
    "predict": "predict m log.parquet -o p.parquet",
    "evaluate": "evaluate log.parquet --model m",
    "compare": "compare log.parquet --ads ads.parquet --method pairwise",
    "what-if": "what-if log.parquet --model m --floor 0.2",
    "rank": "rank m --query skillet",
    "keywords extract": "keywords extract pages.parquet",
    "social reach": "social reach --graph graph.parquet --actions log.parquet -o r.parquet",
    "social compare": "social compare --graph graph.parquet --actions log.parquet",
    "social seeds": "social seeds --graph graph.parquet --actions log.parquet -k 10",
}


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def twins():
    """In a process that is already running. `rank` is the mean of 200."""
    from serving import ours

    import adrank

    model, log = adrank.load("m"), "log.parquet"
    requests = [{"query": "budget skillet", "user_id": f"u{number}"} for number in range(200)]
    jobs = {
        "predict": lambda: model.predict(log),
        "evaluate": lambda: model.evaluate(log),
        "rank": lambda: list(map(model.rank, requests)),
        "keywords extract": lambda: adrank.extract_keywords("pages.parquet"),
        "social reach": lambda: adrank.Network("graph.parquet", log).reach(),
    }
    times = {name: min(timed(job), timed(job)) for name, job in jobs.items()}
    with ours(Path.cwd(), 1, "state", "m") as (http, _):
        times["http"] = timed(lambda: [http.post("/v1/rank", json=one) for one in requests]) / len(requests)
    print(json.dumps(times | {"rank": times["rank"] / len(requests)}))


def odd_shapes():
    import numpy as np
    import polars as pl

    rng, rows = np.random.default_rng(0), 1_000_000
    log = pl.DataFrame(
        {"ad_id": rng.integers(500, size=rows), "click": rng.random(rows) < 0.03}
    ).with_row_index("time", 10**9)
    place, some = pl.int_range(pl.len()), log.head(200_000)
    words = np.array(
        [f"{a}{b}{c}x" for a in "bcdfghklmnprst" for b in ("a", "e", "io", "ou") for c in "bcdfghklmnprst"]
    )
    tables = {
        "texts": pl.DataFrame(
            {"title": [" ".join(rng.choice(words, 2_000)) for _ in range(500)]}
        ).with_row_index("ad_id"),
        "plain": some.with_columns(
            request_id=place // 5, query=pl.Series(rng.choice(words, 40_000).repeat(5))
        ).unique(["request_id", "ad_id"]),
        "ones": some.with_columns(request_id=place),
        "long": some.with_columns(request_id=place // 500, ad_id=place % 500, position=place % 500),
        "users": log.with_columns(user_id=place),
        "same": some.with_columns(
            request_id=place // 2, ad_id=(pl.col("ad_id") + 1) * (place % 2), query=place // 2 % 20_000
        ),
        "hub": pl.DataFrame({"source": 0, "target": range(1, 100_001)}),
        "acts": log.select("time", action_id="ad_id", user_id=(place % 100_001) * (place % 50 > 0)),
    }
    for name, table in tables.items():
        table.write_parquet(f"{name}.parquet")


ODD = {
    "train, 200,000 rows, ads of 2,000 words": "train plain.parquet --ads texts.parquet -o o",
    "train, 200,000 rows in lists of 1": "train ones.parquet -o o",
    "train, 200,000 rows in lists of 500": "train long.parquet -o o",
    "train, 200,000 rows, one ad in every request": "train same.parquet -o o",
    "train, a million rows and users": "train users.parquet -o o",
    "social seeds, a hub with 100,000 friends": "social seeds --graph hub.parquet --actions acts.parquet "
    "-k 10 --undirected",
}


def command(text):
    seconds, memory = run("-m", "adrank", *text.split())
    return f"{seconds:.1f} s, {memory / 1024:.1f} GB"


def main(folder, parts):
    cells = {name: [] for name in [*COMMANDS, "`POST /v1/rank`"]}
    for size, (requests, ads) in SIZES.items() if "sizes" in parts else ():
        (folder / size).mkdir()
        os.chdir(folder / size)
        lines = {name: command(text.format(requests=requests, ads=ads)) for name, text in COMMANDS.items()}
        python = json.loads(subprocess.check_output([sys.executable, __file__, "--step", "twins"]))
        for name, line in lines.items():
            cells[name].append(line + (f"; {1e3 * python[name]:,.1f} ms" if name in python else ""))
        cells["`POST /v1/rank`"].append(f"{1e3 * python['http']:.1f} ms")
    for name, own in cells.items() if "sizes" in parts else ():
        print(f"| {name} | {' | '.join(own)} |")
    if "sizes" in parts:
        for own, floor in (("--help", "pass"), ("rank m --query skillet", "import numba")):
            seconds, least = (
                min(run(*one)[0] for _ in range(5)) for one in (["-m", "adrank", *own.split()], ["-c", floor])
            )
            print(f"{own}: {seconds:.3f} s, {seconds / least:.1f}x `{floor}`")
    os.chdir(folder)
    run(__file__, "--step", "odd_shapes")
    for name, text in ODD.items() if "odd" in parts else ():
        print(f"| {name} | | {command(text)} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["sizes", "odd"])
    parser.add_argument("--step", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        {"twins": twins, "odd_shapes": odd_shapes}[args.step]() if args.step else main(Path(name), args.parts)
