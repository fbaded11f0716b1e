"""`adrank train --method pairwise` against pairwise_script.py: whole processes, files to saved model."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run(*arguments):
    """Seconds and peak megabytes."""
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


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for title, requests in (
            ("110,000 clicked requests", 450_000),
            ("130,000 requests, a quarter clicked", 130_000),
        ):
            run(
                "-m",
                "adrank",
                "simulate",
                "-o",
                folder,
                "--requests",
                requests,
                "--n-ads",
                50_000,
                "--seed",
                100,
            )
            if requests > 130_000:
                run("-c", KEEP_CLICKED, folder / "log.parquet")
            tables = [
                part
                for table in ("ads", "users", "pages")
                for part in (f"--{table}", folder / f"{table}.parquet")
            ]
            ours = [
                "-m",
                "adrank",
                "train",
                folder / "log.parquet",
                *tables,
                "--method",
                "pairwise",
                "-o",
                folder / "model",
            ]
            theirs = [Path(__file__).with_name("pairwise_script.py"), folder, folder / "model"]
            (seconds, memory), (their_seconds, their_memory) = (
                min(run(*command) for _ in range(3)) for command in (ours, theirs)
            )
            print(
                f"{title}: adrank {seconds:.1f} s, {memory:.0f} MB; script {their_seconds:.1f} s, "
                f"{their_memory:.0f} MB; {their_seconds / seconds:.1f}x"
            )


if __name__ == "__main__":
    main()
