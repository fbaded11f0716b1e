"""Measures a log shard by shard, so that it need not fit in memory."""

from typing import Any

import numpy as np
import polars as pl

from adrank.core.batch import Batch
from adrank.core.ragged import INDEX
from adrank.metrics.clicks import micro_sums, summarise

# Past EXACT_ROWS, rows of one site and position whose click rates agree to the share PRECISION become one.
EXACT_ROWS = 4_000_000
PRECISION = 1e-4


class Tally:
    """Collects predictions and their outcomes, and measures all that it has been given."""

    def __init__(self) -> None:
        self._sums = np.zeros_like(micro_sums(Batch.empty(), np.empty(0)))
        self._parts: list[pl.DataFrame] = []
        self._max_rows = EXACT_ROWS

    def add(self, batch: Batch, ctr: np.ndarray) -> None:
        self._sums += micro_sums(batch, ctr)
        columns = {
            "site": batch.spread(batch.site),
            "position": batch.position,
            "ctr": ctr.astype(float),
            "clicks": batch.clicks,
            "weight": batch.weight.astype(float),
        }
        self._parts.append(pl.DataFrame(columns))
        if sum(map(len, self._parts)) > self._max_rows:
            self._merge_similar_rows()

    def _merge_similar_rows(self) -> None:
        ctr_band = (pl.col("ctr").log() / PRECISION).round().alias("band")
        mean_ctr = (pl.col("ctr") * pl.col("weight")).sum() / pl.col("weight").sum()
        merged = (
            pl.concat(self._parts)
            .filter(pl.col("weight") > 0)
            .group_by("site", "position", ctr_band)
            # Rounded, or the last digit of a mean would break ties.
            .agg(mean_ctr.round_sig_figs(9).alias("ctr"), pl.col("clicks", "weight").sum())
            .drop("band")
        )
        self._parts = [merged]
        self._max_rows = EXACT_ROWS + len(merged)

    def rows(self) -> tuple[Batch, np.ndarray]:
        """Returns the rows, each as a request of its own, and their predicted click rates."""
        table = pl.concat(self._parts)
        clicks = table["clicks"].to_numpy()
        weight = table["weight"].to_numpy()
        batch = Batch.from_columns(
            np.arange(table.height + 1, dtype=INDEX),
            site=table["site"].to_numpy(),
            position=table["position"].to_numpy(),
            label=np.divide(clicks, weight, out=np.zeros(table.height), where=weight > 0),
            weight=weight,
        )
        return batch, table["ctr"].to_numpy()

    def measures(self) -> dict[str, Any]:
        batch, ctr = self.rows()
        return summarise(self._sums, batch, ctr)
