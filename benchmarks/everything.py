"""Times each command, and the same job from Python and HTTP, on inputs of three sizes and of odd shapes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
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


def time_calls():
    """Prints the seconds that each job takes in a running process, as JSON. Ranking is timed per request."""
    from serving import ours

    import adrank

    model = adrank.load("m")
    log = "log.parquet"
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
        times["http"] = timed(lambda: [http.post("/v1/rank", json=request) for request in requests])
    times["rank"] /= len(requests)
    times["http"] /= len(requests)
    print(json.dumps(times))


def write_odd_tables():
    """Writes the inputs of ODD_COMMANDS to the current folder."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    rows = 1_000_000
    log = pl.DataFrame(
        {"ad_id": rng.integers(500, size=rows), "click": rng.random(rows) < 0.03}
    ).with_row_index("time", 10**9)
    row = pl.int_range(pl.len())
    short_log = log.head(200_000)
    consonants = "bcdfghklmnprst"
    syllables = product(consonants, ("a", "e", "io", "ou"), consonants)
    words = np.array(["".join(letters) + "x" for letters in syllables])
    tables = {
        "texts": pl.DataFrame(
            {"title": [" ".join(rng.choice(words, 2_000)) for _ in range(500)]}
        ).with_row_index("ad_id"),
        "plain": short_log.with_columns(
            request_id=row // 5, query=pl.Series(rng.choice(words, 40_000).repeat(5))
        ).unique(["request_id", "ad_id"]),
        "ones": short_log.with_columns(request_id=row),
        "long": short_log.with_columns(request_id=row // 500, ad_id=row % 500, position=row % 500),
        "users": log.with_columns(user_id=row),
        "same": short_log.with_columns(
            request_id=row // 2, ad_id=(pl.col("ad_id") + 1) * (row % 2), query=row // 2 % 20_000
        ),
        "hub": pl.DataFrame({"source": 0, "target": range(1, 100_001)}),
        "acts": log.select("time", action_id="ad_id", user_id=(row % 100_001) * (row % 50 > 0)),
    }
    for name, table in tables.items():
        table.write_parquet(f"{name}.parquet")


ODD_COMMANDS = {
    "train, 200,000 rows, ads of 2,000 words": "train plain.parquet --ads texts.parquet -o o",
    "train, 200,000 rows in lists of 1": "train ones.parquet -o o",
    "train, 200,000 rows in lists of 500": "train long.parquet -o o",
    "train, 200,000 rows, one ad in every request": "train same.parquet -o o",
    "train, a million rows and users": "train users.parquet -o o",
    "social seeds, a hub with 100,000 friends": "social seeds --graph hub.parquet --actions acts.parquet "
    "-k 10 --undirected",
}


def time_command(text):
    seconds, megabytes = run("-m", "adrank", *text.split())
    return f"{seconds:.1f} s, {megabytes / 1024:.1f} GB"


def time_size(folder, requests, ads):
    """Returns the table's cell for each command, on simulated inputs of one size."""
    folder.mkdir()
    os.chdir(folder)
    cells = {name: time_command(text.format(requests=requests, ads=ads)) for name, text in COMMANDS.items()}
    calls = json.loads(subprocess.check_output([sys.executable, __file__, "--step", "time_calls"]))
    for name in cells.keys() & calls.keys():
        cells[name] += f"; {1e3 * calls[name]:,.1f} ms"
    cells["`POST /v1/rank`"] = f"{1e3 * calls['http']:.1f} ms"
    return cells


def print_sizes(folder):
    columns = [time_size(folder / size, requests, ads) for size, (requests, ads) in SIZES.items()]
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


def best_seconds(*arguments):
    return min(run(*arguments)[0] for _ in range(5))


def print_start_times():
    """Prints the time of short commands, against the least that Python needs to start them."""
    for command, baseline in (("--help", "pass"), ("rank m --query skillet", "import numba")):
        seconds = best_seconds("-m", "adrank", *command.split())
        ratio = seconds / best_seconds("-c", baseline)
        print(f"{command}: {seconds:.3f} s, {ratio:.1f}x `{baseline}`")


def print_odd_shapes(folder):
    os.chdir(folder)
    run(__file__, "--step", "write_odd_tables")
    for name, text in ODD_COMMANDS.items():
        print(f"| {name} | | {time_command(text)} | |")


def main():
    # Steps run in processes of their own, so that this one stays small and adds to no peak of memory.
    steps = {"time_calls": time_calls, "write_odd_tables": write_odd_tables}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["sizes", "odd"])
    parser.add_argument("--step", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        steps[args.step]()
        return
    with tempfile.TemporaryDirectory() as folder:
        if "sizes" in args.parts:
            print_sizes(Path(folder))
            print_start_times()
        if "odd" in args.parts:
            print_odd_shapes(Path(folder))


if __name__ == "__main__":
    main()
