"""Boosted trees for log(1 + reach). A row is described by other events only, so none sees its own reach."""

from typing import Literal, NamedTuple

import numpy as np

from adrank.learn.boosting import TreeRows, grow
from adrank.social.cascades import Cascades
from adrank.social.influence import Known, action_columns, moment_columns, user_columns

FOLDS, MAX_ROWS, MIN_ROWS, BAGS = 8, 600_000, 40, 4
_SETTINGS = {"objective": "regression", "num_leaves": 31, "lambda_l2": 10.0, "max_bin": 255}

# What a row may know: its user alone, its action too, or also the moment in the action's life.
Sight = Literal["user", "action", "moment"]


class Rows(NamedTuple):
    events: np.ndarray
    columns: np.ndarray  # (rows, columns)
    label: np.ndarray
    fold: np.ndarray

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def lots(count: int, sides: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count) % sides


def described(
    cascades: Cascades, known: Known, is_known: np.ndarray, rows: np.ndarray, sight: Sight
) -> np.ndarray:
    parts = [user_columns(cascades, known)[cascades.events.user[rows]]]
    if sight != "user":
        parts.append(action_columns(known)[cascades.events.action[rows]])
    if sight == "moment":
        parts.append(moment_columns(cascades, known, is_known, rows))
    return np.hstack(parts)


def thinned(wanted: np.ndarray, most: int) -> np.ndarray:
    rows = np.flatnonzero(wanted)
    return rows[:: max(-(-len(rows) // most), 1)]


def out_of_fold(
    cascades: Cascades, log_reach: np.ndarray, wanted: np.ndarray, sight: Sight, most: int = MAX_ROWS
) -> tuple[Rows, Known]:
    """The wanted events, each described by the other folds; and what all of them say.

    Where the action is not seen, whole actions make a fold, because a cascade's events share their reach.
    """
    events = cascades.events
    fold = (
        lots(len(events.offsets) - 1, FOLDS, 1)[events.action]
        if sight == "user"
        else lots(events.count, FOLDS, 1)
    )
    known, parts = Known.from_cascades(cascades, wanted, log_reach), []
    for number in range(FOLDS):
        own = wanted & (fold == number)
        rows, others = thinned(own, most // FOLDS), known.minus(Known.from_cascades(cascades, own, log_reach))
        parts.append(
            Rows(rows, described(cascades, others, wanted & ~own, rows, sight), log_reach[rows], fold[rows])
        )
    return Rows.joined(parts), known


def predicted(rows: Rows, asked: np.ndarray) -> np.ndarray:
    """The mean of a few fits, each stopped on folds that it did not see. Where none helps, the mean label."""
    mean = float(rows.label.mean()) if len(rows.label) else 0.0
    total = np.full(len(asked), mean)
    for bag in range(BAGS):
        stops = rows.fold % BAGS == bag
        if min(stops.sum(), (~stops).sum()) >= MIN_ROWS / BAGS:
            fitted, stopping = (
                TreeRows(rows.columns[own].T, rows.label[own], np.ones(own.sum()), np.full(own.sum(), mean))
                for own in (~stops, stops)
            )
            if trees := grow(fitted, [False] * rows.columns.shape[1], [], stopping, **_SETTINGS):
                total += trees.predict(np.ascontiguousarray(asked.T)) / BAGS
    return np.maximum(total, 0)


def expected_log_reach(cascades: Cascades, action: int | None) -> np.ndarray:
    """For each user, were it to do a known action or a new one."""
    every = np.ones(cascades.events.count, bool)
    rows, known = out_of_fold(
        cascades, np.log1p(cascades.reach()), every, "user" if action is None else "action"
    )
    asked = user_columns(cascades, known)
    if action is not None:
        asked = np.hstack([asked, np.tile(action_columns(known)[action], (len(asked), 1))])
    return predicted(rows, asked) * (cascades.graph.degrees > 0)
