"""One HTML file that needs no network and runs no script."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from adrank.evaluation.reports import charts
from adrank.evaluation.reports.social import cascades_table, seed_notes, seed_tables
from adrank.evaluation.reports.tables import (
    TextTable,
    calibration_table,
    comparison_notes,
    comparison_tables,
    evaluation_tables,
    settings_tables,
)
from adrank.io.atomic import replacing

_CHARTS: dict[str, tuple[str, Any]] = {
    "reliability": ("Reliability", charts.reliability),
    "by_position": ("Calibration by position, with the 95% range of chance", charts.calibration),
    "by_site": ("Calibration by site, with the 95% range of chance", charts.calibration),
    "position_curve": ("The position curve", charts.position_curve),
    "gain_by_group": ("Gain by feature group", charts.gains),
    "learning_curves": ("Learning curves of logistic regression", charts.learning_curves),
    "spreads": ("Spread against the number of seeds", charts.spreads),
    "largest_cascades": ("How the largest cascades grew", charts.cascades),
}


def write_evaluation(result: dict[str, Any], path: Path) -> None:
    _write(path, "Evaluation", evaluation_tables(result) + settings_tables(result), [], result)


def write_comparison(result: dict[str, Any], path: Path) -> None:
    details = result["details"] | {"learning_curves": result.get("learning_curves")}
    notes = [
        *comparison_notes(result),
        f"Calibration, the position curve and gains are those of {details['method']}.",
    ]
    _write(path, "Comparison of methods", comparison_tables(result)[::-1], notes, details)


def write_seeds(result: dict[str, Any], path: Path) -> None:
    tables, cascades = seed_tables(result)[::-1], result["largest_cascades"]
    details = {"spreads": {"seeds": result, **result["baselines"]}, "largest_cascades": cascades}
    _write(
        path,
        "Whom to target",
        tables + [cascades_table(cascades)] * bool(cascades),
        seed_notes(result),
        details,
    )


def _write(
    path: Path, title: str, tables: list[TextTable], notes: list[str], details: dict[str, Any]
) -> None:
    figures = [
        (caption, charts.svg(draw, details[key]))
        for key, (caption, draw) in _CHARTS.items()
        if details.get(key)
    ]
    tables += [
        calibration_table(f"Calibration by {name}", details[f"by_{name}"])
        for name in ("position", "site")
        if f"by_{name}" in details
    ]
    template = Template(
        files("adrank.evaluation.reports").joinpath("page.html").read_text("utf-8"), autoescape=True
    )
    with replacing(path) as file:
        file.write(template.render(title=title, tables=tables, notes=notes, figures=figures).encode())
