"""What more data and each feature group are worth."""

from dataclasses import replace
from typing import Any

import numpy as np

from adrank.data.batch import Batch
from adrank.features.encoding import Scene
from adrank.features.features import Columns
from adrank.metrics.clicks import log_losses, measure, sigmoid
from adrank.model.predictor import Predictor
from adrank.training.calibration import Calibration
from adrank.training.fitting import Material
from adrank.training.linear import fit_linear, fitted_on
from adrank.training.methods import METHODS, POINTWISE

SHARES = (1 / 64, 1 / 16, 1 / 4, 1)
MOST_ROWS = 200_000


def _sample(test: Batch) -> Batch:
    return test.take(np.arange(0, test.requests, -(-test.rows // MOST_ROWS)))


def learning_curves(
    material: Material, test: Batch, scene: Scene, settings: dict[str, Any]
) -> list[dict[str, Any]]:
    """Figure 2: logistic regression on clicked requests, and with non-clicked ones, as training grows."""
    examples, test, points = material.for_refit, _sample(test), []
    columns, clicked = examples.features.columns(test, scene, spare=1), test.clicked()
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


def gain_by_group(predictor: Predictor, test: Batch, scene: Scene) -> dict[str, float]:
    """How much the log loss rises, in percent, when a group's columns are taken from other rows."""
    test, scorer, layout = _sample(test), predictor.scorers[0], predictor.features.layout
    columns, rng = predictor.features.columns(test, scene, spare=1), np.random.default_rng(0)
    other = {"request": rng.permutation(test.requests), "row": rng.permutation(test.rows)}

    def loss_without(title: str) -> float:
        dense, blocks = columns.dense.copy(), []
        for group, dense_span, span in layout:
            if group.title == title:
                dense[dense_span] = dense[dense_span][:, other["row"]]
            for block in (block for block, own in columns.blocks if own is span):
                order = other["request" if block.per == "request" else "row"]
                rows = order.astype(np.uint32) if block.rows is None else block.rows[order]
                blocks.append((block._replace(rows=rows) if group.title == title else block, span))
        ctr = sigmoid(scorer.logits(test, scorer.scores(test, Columns(dense, blocks)), columns.dense))
        return float(test.weight @ log_losses(test.label, ctr))

    whole = loss_without("")
    gains = {
        title: 100 * (loss_without(title) / whole - 1) for title in {group.title for group, _, _ in layout}
    }
    return dict(sorted(gains.items(), key=lambda item: (-item[1], item[0])))
