"""What a model has learned about position, and what each feature group is worth to it."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.features.encoding import EncodedTables
from adrank.features.features import Columns
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.predictor import Predictor

MAX_ROWS, SHOWN_POSITIONS = 200_000, 50


def describe_model(
    predictor: Predictor, batch: Batch, encoded_tables: EncodedTables, gains: bool
) -> dict[str, Any]:
    """Of the shared model. The curve is the odds of a click against position 1, over the batch's sites."""
    scorer = predictor.scorers[0]
    curve = scorer.curve[1 : SHOWN_POSITIONS + 1]
    curve = curve + scorer.site_slopes[batch.site].mean() * np.log(np.arange(len(curve)) + 1)
    described: dict[str, Any] = {"position_curve": np.exp(curve).tolist()}
    if gains:
        described["gain_by_group"] = gain_by_group(predictor, batch, encoded_tables)
        settings = {
            "search": encoded_tables.query.keys[batch.query] > 0,
            "page": encoded_tables.page.keys[batch.page] > 0,
        }
        if friends := predictor.features.friends:
            settings["social"] = friends.knows_clicks(batch, encoded_tables)
        described["gain_by_setting"] = {
            name: gain_by_group(predictor, batch.take(np.flatnonzero(own)), encoded_tables)
            for name, own in settings.items()
            if own.any() and not own.all()
        }
    return described


def gain_by_group(predictor: Predictor, test: Batch, encoded_tables: EncodedTables) -> dict[str, float]:
    """How much the log loss rises, in percent, when a group's columns are taken from other rows."""
    test, scorer, layout = test.thinned(MAX_ROWS), predictor.scorers[0], predictor.features.layout
    columns, rng = predictor.features.columns(test, encoded_tables, spare=1), np.random.default_rng(0)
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
