"""The model of reach against baselines (Dave's Table 6), and the factors behind reach (Tables 4 and 5)."""

from itertools import pairwise
from typing import Any

import numpy as np

from adrank.core.errors import InputError
from adrank.metrics.bootstrap import resampled_sums
from adrank.social.cascades import Cascades
from adrank.social.influence import HOPS, OF_USER, Known
from adrank.social.prediction import MAX_ROWS, Rows, Sight, described, lots, out_of_fold, predicted, thinned

# The first is the headline: under the last, training sees the rest of each cascade.
SPLITS = ("actions", "time", "pairs")
INFLUENTIAL, PRONE = 0.5, 0.03


def _by_lot(cascades: Cascades, log_reach: np.ndarray, split: str) -> tuple[Rows, Rows, Known]:
    events = cascades.events
    tested = (
        lots(events.count, 4, 0) if split == "pairs" else lots(len(events.offsets) - 1, 4, 0)[events.action]
    ) == 0
    sight: Sight = "moment" if split == "pairs" else "user"
    (training, known), rows = out_of_fold(cascades, log_reach, ~tested, sight), thinned(tested, MAX_ROWS)
    return (
        training,
        Rows(rows, described(cascades, known, ~tested, rows, sight), log_reach[rows], rows),
        known,
    )


def _by_time(cascades: Cascades) -> tuple[Rows, Rows, Known]:
    """Each quarter is described by what was known at its start, and labelled as of its end."""
    events, parts = cascades.events, []
    for start, end in pairwise(np.quantile(events.time, [0.25, 0.5, 0.75, 1], method="higher")):
        before = events.time <= start
        known = Known.from_cascades(cascades, before, np.log1p(cascades.reach(until=start)), start)
        rows = thinned(~before & (events.time <= end), MAX_ROWS // 2)
        label, fold = (
            np.log1p(cascades.reach(until=end)[rows]),
            lots(len(events.offsets) - 1, 4, 1)[events.action[rows]],
        )
        parts.append(Rows(rows, described(cascades, known, before, rows, "action"), label, fold))
    return Rows.joined(parts[:-1]), parts[-1], known


def compare_split(cascades: Cascades, log_reach: np.ndarray, split: str) -> dict[str, Any]:
    training, test, known = _by_time(cascades) if split == "time" else _by_lot(cascades, log_reach, split)
    if not (len(training.label) and len(test.label)):
        raise InputError(
            f"There are too few actions or times to split by {split}. Give more, or another --split."
        )
    constant, user, action = (
        training.label.mean(),
        cascades.events.user[test.events],
        cascades.events.action[test.events],
    )

    def means(sums: np.ndarray) -> np.ndarray:
        return np.where(sums[:, 0] > 0, sums[:, 2] / np.maximum(sums[:, 0], 1), constant)

    predictions = {
        "constant": np.full(len(user), constant),
        "user_mean": means(known.of_users[user]),
        "action_mean": means(known.of_actions[action]),
        "model": predicted(training, test.columns) * (cascades.graph.degrees[user] > 0),
    }
    errors = {name: (own - test.label) ** 2 for name, own in predictions.items()}
    mse = {name: float(own.mean()) for name, own in errors.items()}
    # A cascade's events err together, so whole actions are resampled.
    unit = np.unique(action, return_inverse=True)[1]
    *others, ours = resampled_sums(np.array([np.bincount(unit, own) for own in errors.values()]))
    baselines = list(predictions)[:-1]
    return {
        "split": split,
        "tested": len(user),
        "mse": mse,
        "kl_divergence": {name: _divergence(test.label, own) for name, own in predictions.items()},
        "improvement": {
            name: 100 * (1 - mse["model"] / mse[name]) if mse[name] else None for name in baselines
        },
        "p_value": {
            name: float(((ours >= own).sum() + 1) / (len(own) + 1))
            for name, own in zip(baselines, others, strict=True)
        },
    }


def _divergence(observed: np.ndarray, predicted: np.ndarray) -> float:
    """Between how the two spread log reach over the events. A little is added, so that 0 can be predicted."""
    p, q = ((own + 1e-3) / (own + 1e-3).sum() for own in (observed, predicted))
    return float(p @ np.log(p / q))


def factors(cascades: Cascades, log_reach: np.ndarray) -> dict[str, Any]:
    """Mean log reach where exactly the named factors are active, judged by other events than the row's."""
    events = cascades.events
    rows = out_of_fold(cascades, log_reach, np.ones(events.count, bool), "action")[0]

    def cell(wanted: np.ndarray) -> dict[str, Any]:
        return {
            "mean": float(rows.label[wanted].mean()) if wanted.any() else None,
            "events": int(wanted.sum()),
        }

    active = {
        name: rows.columns[:, [OF_USER.index(one) for one in (name, *(f"{name}, hop {hop}" for hop in HOPS))]]
        >= least
        for name, least in (("influence", INFLUENTIAL), ("prone", PRONE))
    }
    table_4 = {
        "+".join(["u", *(f"h{hop}" for hop in HOPS[:depth])]): {
            name: cell((own == (np.arange(len(HOPS) + 1) <= depth)).all(axis=1))
            for name, own in active.items()
        }
        for depth in range(len(HOPS) + 1)
    }
    user, action, hops = (
        active["influence"][:, 0],
        rows.columns[:, len(OF_USER)] >= INFLUENTIAL,
        active["influence"].all(axis=1),
    )
    table_5 = {
        "neither": ~user & ~action,
        "u": user & ~action,
        "a": action & ~user,
        "u+a": user & action,
        "u+a+all hops": action & hops,
    }
    return {
        "by_neighbourhood": table_4,
        "by_user_and_action": {name: cell(wanted) for name, wanted in table_5.items()},
        "coefficient_of_variation": {
            "users": _variation(events.user, log_reach),
            "actions": _variation(events.action, log_reach),
        },
    }


def _variation(owner: np.ndarray, values: np.ndarray) -> float | None:
    count, total, squares = (np.bincount(owner, weights) for weights in (None, values, values**2))
    kept = (count > 1) & (total > 0)
    ratios = np.sqrt(np.maximum(squares[kept] * count[kept] / total[kept] ** 2 - 1, 0))
    return float(ratios.mean()) if kept.any() else None
