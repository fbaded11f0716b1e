"""Writes a report as one HTML file that needs no network and runs no script."""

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

# For each key of a result that has a chart, the caption and the function that draws it.
_CHARTS: dict[str, tuple[str, charts.Draw]] = {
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
    tables = evaluation_tables(result) + settings_tables(result)
    _write(path, title="Evaluation", tables=tables, notes=[], details=result)


def write_comparison(result: dict[str, Any], path: Path) -> None:
    details = result["details"] | {"learning_curves": result.get("learning_curves")}
    notes = [
        *comparison_notes(result),
        f"Calibration, the position curve and gains are those of {details['method']}.",
    ]
    # A terminal shows the main table last, and a page shows it first.
    tables = comparison_tables(result)[::-1]
    _write(path, title="Comparison of methods", tables=tables, notes=notes, details=details)


def write_seeds(result: dict[str, Any], path: Path) -> None:
    tables = seed_tables(result)[::-1]
    cascades = result["largest_cascades"]
    if cascades:
        tables.append(cascades_table(cascades))
    details = {"spreads": {"seeds": result, **result["baselines"]}, "largest_cascades": cascades}
    _write(path, title="Whom to target", tables=tables, notes=seed_notes(result), details=details)


def _write(
    path: Path, *, title: str, tables: list[TextTable], notes: list[str], details: dict[str, Any]
) -> None:
    """Writes the page, with every chart and calibration table that `details` has the data for."""
    figures = []
    for key, (caption, draw) in _CHARTS.items():
        if details.get(key):
            figures.append((caption, charts.svg(draw, details[key])))
    calibration_tables = [
        calibration_table(f"Calibration by {name}", details[f"by_{name}"])
        for name in ("position", "site")
        if f"by_{name}" in details
    ]
    source = files("adrank.evaluation.reports").joinpath("page.html").read_text("utf-8")
    template = Template(source, autoescape=True)
    html = template.render(title=title, tables=tables + calibration_tables, notes=notes, figures=figures)
    with replacing(path) as file:
        file.write(html.encode())
