"""Trees on top of the linear model. They are grown on linear scores that were fitted without those rows."""

import numpy as np

from adrank.core.mapped import release_mapped
from adrank.core.progress import say
from adrank.learn.boosting import TreeRows, grow
from adrank.learn.forest import Trees
from adrank.metrics.clicks import log_losses, sigmoid
from adrank.training.examples import Examples
from adrank.training.linear import Linear, fit_linear

# Skips are sampled, with weights, down to this many for each click, but to no fewer than LEAST_ROWS.
SKIPS_A_CLICK, MIN_ROWS, MAX_ROWS = 6, 200_000, 2_000_000
MIN_CLICKS, STANDARD_ERRORS = 1_500, 1.2


def tree_rows(examples: Examples, linear: Linear, thinned: bool = True) -> TreeRows:
    batch, logits = examples.batch(), linear.logits(examples)
    scores = logits - linear.placement_terms(examples)
    rates = np.ones(batch.rows)
    if thinned:
        clicked, share = batch.label > 0, len(examples.pieces) / examples.piece_count
        skips = max(SKIPS_A_CLICK * clicked.sum(), MIN_ROWS * share)
        rates[~clicked] = min(1, skips / max((~clicked).sum(), 1))
        rates *= min(1, MAX_ROWS * share / rates.sum())
    kept = np.random.default_rng(batch.rows).random(batch.rows) < rates
    ends = np.cumsum([piece.batch.rows for piece in examples.pieces])
    masks = np.split(kept, ends[:-1])
    columns, start = np.empty((len(examples.pieces[0].dense), kept.sum()), np.float32), 0
    for piece, mask in zip(examples.pieces, masks, strict=True):
        columns[:, start : start + mask.sum()] = piece.dense.compress(mask, axis=1)
        start += mask.sum()
        release_mapped()
    columns[-1] = scores[kept]
    return TreeRows(columns, batch.label[kept], (batch.weight / rates)[kept], logits[kept])


def held_out_rows(examples: Examples, chosen: Linear, folds: int, timed: bool) -> list[TreeRows]:
    """With time, each stretch is scored by a fit on what came before it; without, by a fit on the rest."""
    parts, start = [], None
    for first, last in ((1, 2), (2, 4), (4, 6), (6, 8)) if timed else ((0, 2), (2, 4), (4, 6), (6, 8)):
        scored = examples.of_folds(range(first, min(last, folds)))
        others = examples.of_folds([*range(first), *range(last, 0 if timed else folds)])
        if scored.pieces and others.pieces:
            linear = fit_linear(others, chosen.loss, chosen.C, start)
            # A warm start would carry labels over, unless they all lie earlier.
            start = linear.weights if timed else None
            parts.append(tree_rows(scored, linear))
    return parts


def beat_chance(trees: Trees, rows: TreeRows) -> bool:
    """Their number was chosen on these rows, so a small gain there is no gain."""
    before, after = (
        log_losses(rows.label, sigmoid(rows.start + added)) for added in (0, trees.predict(rows.columns))
    )
    gains = rows.weight * (before - after)
    return bool(gains.sum() > STANDARD_ERRORS * np.sqrt(np.square(gains).sum()))


def grow_trees(examples: Examples, parts: list[TreeRows], stop: TreeRows | int) -> Trees | None:
    if sum((part.label * part.weight).sum() for part in parts) < MIN_CLICKS:
        return None
    say("Growing trees")
    kinds = list(examples.features.kinds.values())
    categories = [at for at, kind in enumerate(kinds) if kind == "category"]
    return grow(TreeRows.joined(parts), [kind == "rate" for kind in kinds] + [False], categories, stop)
