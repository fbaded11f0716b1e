"""Measures what more training data is worth: the first paper's Figure 2."""

from dataclasses import replace
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.features.encoded import EncodedTables
from adrank.metrics.clicks import measure, sigmoid
from adrank.training.calibration import Calibration
from adrank.training.examples import Examples
from adrank.training.fitting import TrainingSplits
from adrank.training.linear import fit_linear, select_requests
from adrank.training.methods import METHODS, POINTWISE

# A curve's points train on every 64th request, on every 16th, and so on.
STRIDES = (64, 16, 4, 1)
MAX_TEST_ROWS = 200_000


def learning_curves(
    splits: TrainingSplits, test: Batch, encoded_tables: EncodedTables, settings: dict[str, Any]
) -> list[dict[str, Any]]:
    """Measures logistic regression as training grows, on clicked requests alone and with others too.

    `settings` holds, by method, what validation chose.
    """
    examples = splits.for_refit
    test = test.thinned(MAX_TEST_ROWS)
    columns = examples.features.columns(test, encoded_tables, spare=1)
    clicked = test.clicked()
    clicked_test = test.take(np.flatnonzero(clicked))
    points = []
    for name in ("lr", "baseline"):
        if name not in settings:
            continue
        start = None
        for stride in STRIDES:
            training = select_requests(_every_nth_request(examples, stride), METHODS[name])
            linear = fit_linear(training, POINTWISE, settings[name]["C"], start)
            start = linear.weights
            scorer = Calibration().scorer(examples, linear)
            scores = scorer.scores(test, columns)
            ctr = sigmoid(scorer.logits(test, scores, columns.dense))
            on_all = measure(test, ctr)
            on_clicked = measure(clicked_test, ctr[test.spread(clicked)])
            points.append(
                {
                    "method": name,
                    "clicked_requests": int(training.batch().clicked().sum()),
                    "micro_auc": on_all["micro_auc"],
                    "auc_on_clicked_requests": on_clicked["auc"],
                    "auc_on_all_requests": on_all["auc"],
                }
            )
    return points


def _every_nth_request(examples: Examples, stride: int) -> Examples:
    pieces = [piece.where(np.arange(piece.batch.requests) % stride == 0) for piece in examples.pieces]
    return replace(examples, pieces=pieces)
