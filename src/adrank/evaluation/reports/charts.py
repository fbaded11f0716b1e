"""Charts as inline SVG."""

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
LABEL_CHARACTERS = 24


def svg(draw: Callable[[Axes, Any], None], data: Any) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, out = Figure((5.2, 3.4), layout="constrained"), io.StringIO()
        draw(figure.subplots(), data)
        figure.savefig(out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return out.getvalue()[out.getvalue().index("<svg") :]


def reliability(axes: Axes, bins: list[dict[str, Any]]) -> None:
    predicted, actual = ([one[key] / one["impressions"] for one in bins] for key in ("predicted", "clicks"))
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    axes.plot(predicted, actual, "o-")
    axes.set(xlabel="predicted click rate", ylabel="actual click rate")


def calibration(axes: Axes, groups: list[dict[str, Any]]) -> None:
    groups = [group for group in groups if group["calibration"]]
    places = range(len(groups))
    axes.axhline(1, color="grey", linewidth=0.8)
    errors = [group["sampling_error"] for group in groups]
    axes.bar(places, [2 * error for error in errors], 0.6, [1 - error for error in errors], color="#e3e7eb")
    axes.plot(places, [group["calibration"] for group in groups], "o")
    axes.use_sticky_edges = False
    labels = [group["name"][:LABEL_CHARACTERS] for group in groups]
    axes.set_xticks(places, labels, rotation=60 if sum(map(len, labels)) > 45 else 0)
    axes.set(ylabel="predicted / actual clicks")


def position_curve(axes: Axes, curve: list[float]) -> None:
    axes.plot(range(1, len(curve) + 1), curve, "o-")
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="position", ylabel="odds of a click, against position 1", ylim=(0, None))


def gains(axes: Axes, by_group: dict[str, float]) -> None:
    axes.barh(list(by_group)[::-1], list(by_group.values())[::-1])
    axes.set(xlabel="rise in log loss when the group is shuffled, %")


def learning_curves(axes: Axes, points: list[dict[str, Any]]) -> None:
    for color, (method, trained_on) in enumerate({"lr": "clicked", "baseline": "all"}.items()):
        own = [point for point in points if point["method"] == method]
        for tested_on, line in (("clicked", "o--"), ("all", "o-")) if own else ():
            sizes, aucs = (
                [point[key] for point in own] for key in ("clicked_requests", f"auc_on_{tested_on}_requests")
            )
            axes.plot(
                sizes, aucs, line, color=f"C{color}", label=f"trained on {trained_on}, tested on {tested_on}"
            )
    axes.set(xlabel="clicked requests in training", ylabel="AUC", xscale="symlog")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False)


def spreads(axes: Axes, choices: dict[str, Any]) -> None:
    for name, own in choices.items():
        axes.plot(list(accumulate(own["marginal_gains"], initial=0)), label=name.replace("_", " "))
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="seeds", ylabel="users reached")
    axes.legend(frameon=False)


def cascades(axes: Axes, largest: list[dict[str, Any]]) -> None:
    lines = [axes.plot(one["growth"]["days"], one["growth"]["adopters"])[0] for one in largest[:5]]
    axes.set(xlabel="days since the first adopter", ylabel="adopters")
    axes.legend(lines, [one["action_id"][:LABEL_CHARACTERS] for one in largest[:5]], frameon=False)
