"""Draws the charts of HTML reports, as inline SVG."""

import io
import warnings
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "adrank",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#1f6fb2', '#d1701c', '#3a8f5b', '#8a5fb0', '#7a7a7a'])",
    "font.size": 9,
}
MAX_LABEL_CHARACTERS = 24
# An axis whose labels have more characters than this in all gets them slanted.
MAX_UPRIGHT_CHARACTERS = 45
MAX_CASCADES = 5

type Draw = Callable[[Axes, Any], None]


def svg(draw: Draw, data: Any) -> str:
    """Returns the <svg> element of the chart that `draw` makes of `data`."""
    buffer = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.2, 3.4), layout="constrained")
        draw(figure.subplots(), data)
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def reliability(axes: Axes, groups: list[dict[str, Any]]) -> None:
    predicted = [group["predicted"] / group["impressions"] for group in groups]
    actual = [group["clicks"] / group["impressions"] for group in groups]
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    axes.plot(predicted, actual, "o-")
    axes.set(xlabel="predicted click rate", ylabel="actual click rate")


def calibration(axes: Axes, groups: list[dict[str, Any]]) -> None:
    groups = [group for group in groups if group["calibration"]]
    ticks = range(len(groups))
    axes.axhline(1, color="grey", linewidth=0.8)
    errors = [group["sampling_error"] for group in groups]
    heights = [2 * error for error in errors]
    bottoms = [1 - error for error in errors]
    axes.bar(ticks, heights, width=0.6, bottom=bottoms, color="#e3e7eb")
    axes.plot(ticks, [group["calibration"] for group in groups], "o")
    axes.use_sticky_edges = False
    labels = [group["name"][:MAX_LABEL_CHARACTERS] for group in groups]
    crowded = sum(map(len, labels)) > MAX_UPRIGHT_CHARACTERS
    axes.set_xticks(ticks, labels, rotation=60 if crowded else 0)
    axes.set(ylabel="predicted / actual clicks")


def position_curve(axes: Axes, curve: list[float]) -> None:
    axes.plot(range(1, len(curve) + 1), curve, "o-")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="position", ylabel="odds of a click, against position 1", ylim=(0, None))


def gains(axes: Axes, by_group: dict[str, float]) -> None:
    axes.barh(list(by_group)[::-1], list(by_group.values())[::-1])
    axes.set(xlabel="rise in log loss when the group is shuffled, %")


def learning_curves(axes: Axes, points: list[dict[str, Any]]) -> None:
    for method, trained_on, color in (("lr", "clicked", "C0"), ("baseline", "all", "C1")):
        curve = [point for point in points if point["method"] == method]
        if not curve:
            continue
        sizes = [point["clicked_requests"] for point in curve]
        for tested_on, line in (("clicked", "o--"), ("all", "o-")):
            aucs = [point[f"auc_on_{tested_on}_requests"] for point in curve]
            axes.plot(sizes, aucs, line, color=color, label=f"trained on {trained_on}, tested on {tested_on}")
    axes.set(xlabel="clicked requests in training", ylabel="AUC", xscale="symlog")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False)


def spreads(axes: Axes, choices: dict[str, Any]) -> None:
    for name, choice in choices.items():
        reached = list(accumulate(choice["marginal_gains"], initial=0))
        axes.plot(reached, label=name.replace("_", " "))
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="seeds", ylabel="users reached")
    axes.legend(frameon=False)


def cascades(axes: Axes, largest: list[dict[str, Any]]) -> None:
    lines = []
    labels = []
    for cascade in largest[:MAX_CASCADES]:
        lines += axes.plot(cascade["growth"]["days"], cascade["growth"]["adopters"])
        labels.append(cascade["action_id"][:MAX_LABEL_CHARACTERS])
    axes.set(xlabel="days since the first adopter", ylabel="adopters")
    # Labels are passed here, since a line's own label is left out if it starts with an underscore.
    axes.legend(lines, labels, frameon=False)
