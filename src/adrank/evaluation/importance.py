"""Reports what a model has learned about position, and what each feature group is worth to it."""

from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.features.encoded import EncodedTables
from adrank.features.features import Columns
from adrank.features.group import Block
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.models.predictor import Predictor

MAX_ROWS = 200_000
SHOWN_POSITIONS = 50


def describe_model(
    predictor: Predictor, batch: Batch, encoded_tables: EncodedTables, gains: bool
) -> dict[str, Any]:
    """Describes the scorer that sites share: its position curve and, with `gains`, its feature groups.

    The curve is the odds of a click against position 1, averaged over the batch's sites.
    """
    scorer = predictor.scorers[0]
    log_odds = scorer.curve[1 : SHOWN_POSITIONS + 1]
    positions = np.arange(1, len(log_odds) + 1)
    log_odds = log_odds + scorer.site_slopes[batch.site].mean() * np.log(positions)
    description: dict[str, Any] = {"position_curve": np.exp(log_odds).tolist()}
    if gains:
        description["gain_by_group"] = gain_by_group(predictor, batch, encoded_tables)
        description["gain_by_setting"] = _gain_by_setting(predictor, batch, encoded_tables)
    return description


def _gain_by_setting(
    predictor: Predictor, batch: Batch, encoded_tables: EncodedTables
) -> dict[str, dict[str, float]]:
    """Returns the groups' gains for each kind of advertising that some requests are, but not all."""
    settings = {
        "search": encoded_tables.query.keys[batch.query] > 0,
        "page": encoded_tables.page.keys[batch.page] > 0,
    }
    if friends := predictor.features.friends:
        settings["social"] = friends.knows_clicks(batch, encoded_tables)
    gains = {}
    for name, in_setting in settings.items():
        if in_setting.any() and not in_setting.all():
            gains[name] = gain_by_group(predictor, batch.take(np.flatnonzero(in_setting)), encoded_tables)
    return gains


def gain_by_group(predictor: Predictor, test: Batch, encoded_tables: EncodedTables) -> dict[str, float]:
    """Returns how much the log loss rises, in percent, when each group's columns are shuffled."""
    test = test.thinned(MAX_ROWS)
    scorer = predictor.scorers[0]
    layout = predictor.features.layout
    columns = predictor.features.columns(test, encoded_tables, spare=1)
    rng = np.random.default_rng(0)
    request_order = rng.permutation(test.requests)
    row_order = rng.permutation(test.rows)

    def shuffled(block: Block) -> Block:
        order = request_order if block.per == "request" else row_order
        return block._replace(rows=order.astype(np.uint32) if block.rows is None else block.rows[order])

    def log_loss(shuffled_title: str | None) -> float:
        dense = columns.dense.copy()
        blocks = []
        for group, dense_span, sparse_span in layout:
            is_shuffled = group.title == shuffled_title
            if is_shuffled:
                dense[dense_span] = dense[dense_span][:, row_order]
            for block, span in columns.blocks:
                if span is sparse_span:
                    blocks.append((shuffled(block) if is_shuffled else block, span))
        scores = scorer.scores(test, Columns(dense=dense, blocks=blocks))
        ctr = sigmoid(scorer.logits(test, scores, columns.dense))
        return float(test.weight @ log_losses(test.label, ctr))

    unshuffled_loss = log_loss(None)
    titles = sorted({group.title for group, _, _ in layout})
    gains = {title: 100 * (log_loss(title) / unshuffled_loss - 1) for title in titles}
    return {title: gains[title] for title in sorted(titles, key=lambda title: -gains[title])}
