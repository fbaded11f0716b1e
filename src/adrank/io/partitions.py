"""Restores the columns that Hive partitioning keeps in the names of folders, as in `site=007/`."""

from pathlib import Path
from urllib.parse import unquote

import polars as pl

from adrank.io.schema import plain_name

_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    """Adds a text column for each partition that a file lies in, unless the file has that column."""
    partitions = _partitions_of(path)
    if not partitions:
        return frame
    present = set(map(plain_name, frame.columns))
    return frame.with_columns(
        pl.lit(value, pl.String).alias(name)
        for name, value in partitions.items()
        if plain_name(name) not in present
    )


def _partitions_of(path: Path) -> dict[str, str | None]:
    partitions: dict[str, str | None] = {}
    for folder in path.parents:
        name, separator, value = folder.name.partition("=")
        if not (name and separator):
            break
        partitions.setdefault(unquote(name), None if value == _NULL else unquote(value))
    # The day of the month alone would be taken for the time.
    date_parts = [partitions.get(name) or "" for name in ("year", "month", "day")]
    if all(part.isdigit() for part in date_parts):
        partitions.setdefault("date", "-".join(date_parts))
    return partitions


def scan_partitioned(url: str) -> pl.LazyFrame:
    """Scans the Parquet files at an object store's address, with their partitions as text."""
    stored = pl.scan_parquet(url, hive_partitioning=False).collect_schema()
    partitioned = pl.scan_parquet(url, hive_partitioning=True).collect_schema()
    added = {name: pl.String() for name in partitioned if name not in stored}
    return pl.scan_parquet(url, hive_partitioning=bool(added), hive_schema=added or None)
