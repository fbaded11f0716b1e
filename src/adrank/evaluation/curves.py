"""What more data is worth."""

from dataclasses import replace
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.features.encoding import EncodedTables
from adrank.metrics.clicks import measure, sigmoid
from adrank.training.calibration import Calibration
from adrank.training.fitting import TrainingSplits
from adrank.training.linear import fit_linear, fitted_on
from adrank.training.methods import METHODS, POINTWISE

SHARES = (1 / 64, 1 / 16, 1 / 4, 1)
MAX_ROWS = 200_000


def learning_curves(
    splits: TrainingSplits, test: Batch, encoded_tables: EncodedTables, settings: dict[str, Any]
) -> list[dict[str, Any]]:
    """Figure 2: logistic regression on clicked requests, and with non-clicked ones, as training grows."""
    examples, test, points = splits.for_refit, test.thinned(MAX_ROWS), []
    columns, clicked = examples.features.columns(test, encoded_tables, spare=1), test.clicked()
    for name in (name for name in ("lr", "baseline") if name in settings):
        start = None
        for share in SHARES:
            pieces = [
                piece.where(np.arange(piece.batch.requests) % round(1 / share) == 0)
                for piece in examples.pieces
            ]
            part = fitted_on(replace(examples, pieces=pieces), METHODS[name])
            linear = fit_linear(part, POINTWISE, settings[name]["C"], start)
            scorer, start = Calibration().scorer(examples, linear), linear.weights
            ctr = sigmoid(scorer.logits(test, scorer.scores(test, columns), columns.dense))
            on_all, on_clicked = (
                measure(test, ctr),
                measure(test.take(np.flatnonzero(clicked)), ctr[test.spread(clicked)]),
            )
            points.append(
                {
                    "method": name,
                    "clicked_requests": int(part.batch().clicked().sum()),
                    "micro_auc": on_all["micro_auc"],
                    "auc_on_clicked_requests": on_clicked["auc"],
                    "auc_on_all_requests": on_all["auc"],
                }
            )
    return points
