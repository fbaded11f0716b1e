"""Times `adrank train --method pairwise` and pairwise_script.py, as processes from files to saved model."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(*arguments):
    """Runs Python with these arguments, and returns its seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


# As in the solver's benchmark and the paper's training data, every request has a click.
KEEP_CLICKED = """
import polars as pl, sys
log = pl.read_parquet(sys.argv[1]).filter(pl.col("click").max().over("request_id") > 0)
log.filter(pl.col("request_id").rle_id() < 110_000).write_parquet(sys.argv[1])
"""


def table_options(folder):
    """Returns the options that give `adrank train` a simulated folder's tables."""
    options = []
    for table in ("ads", "users", "pages"):
        options += [f"--{table}", folder / f"{table}.parquet"]
    return options


def fastest_run(*arguments):
    return min(run(*arguments) for _ in range(3))


def compare(title, folder, requests, only_clicked):
    log = folder / "log.parquet"
    model = folder / "model"
    run("-m", "adrank", "simulate", "-o", folder, "--requests", requests, "--n-ads", 50_000, "--seed", 100)
    if only_clicked:
        run("-c", KEEP_CLICKED, log)
    options = [*table_options(folder), "--method", "pairwise", "-o", model]
    seconds, memory = fastest_run("-m", "adrank", "train", log, *options)
    script_seconds, script_memory = fastest_run(Path(__file__).with_name("pairwise_script.py"), folder, model)
    print(
        f"{title}: adrank {seconds:.1f} s, {memory:.0f} MB; script {script_seconds:.1f} s, "
        f"{script_memory:.0f} MB; {script_seconds / seconds:.1f}x"
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        compare("110,000 clicked requests", folder, requests=450_000, only_clicked=True)
        compare("130,000 requests, a quarter clicked", folder, requests=130_000, only_clicked=False)


if __name__ == "__main__":
    main()
