"""Measures a log shard by shard."""

from typing import Any

import numpy as np
import polars as pl

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX
from adrank.metrics.clicks import micro_sums, summarise

# Past this many rows, those of one site and position whose click rates agree to this share become one.
EXACT_ROWS, PRECISION = 4_000_000, 1e-4


class Tally:
    def __init__(self) -> None:
        self._sums, self._parts = 0.0 * micro_sums(Batch.empty(), np.empty(0)), list[pl.DataFrame]()
        self._most = EXACT_ROWS

    def add(self, batch: Batch, ctr: np.ndarray) -> None:
        self._sums += micro_sums(batch, ctr)
        rows = {"site": batch.spread(batch.site), "position": batch.position, "ctr": ctr.astype(float)}
        self._parts.append(
            pl.DataFrame(rows | {"clicks": batch.clicks, "weight": batch.weight.astype(float)})
        )
        if sum(map(len, self._parts)) > self._most:
            ctr_band = (pl.col("ctr").log() / PRECISION).round().alias("band")
            mean = ((pl.col("ctr") * pl.col("weight")).sum() / pl.col("weight").sum()).alias("ctr")
            # Rounded, or the last digit of a mean would break ties.
            mean = mean.round_sig_figs(9)
            merged = (
                pl.concat(self._parts).filter(pl.col("weight") > 0).group_by("site", "position", ctr_band)
            )
            self._parts = [merged.agg(mean, pl.col("clicks", "weight").sum()).drop("band")]
            self._most = EXACT_ROWS + len(self._parts[0])

    def rows(self) -> tuple[Batch, np.ndarray]:
        """Each as a request of its own, with its click rate."""
        site, position, ctr, clicks, weight = (column.to_numpy() for column in pl.concat(self._parts))
        label = np.divide(clicks, weight, out=np.zeros(len(clicks)), where=weight > 0)
        return Batch.from_columns(
            np.arange(len(ctr) + 1, dtype=INDEX), site=site, position=position, label=label, weight=weight
        ), ctr

    def measures(self) -> dict[str, Any]:
        return summarise(self._sums, *self.rows())
