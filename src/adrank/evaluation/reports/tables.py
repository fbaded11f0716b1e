"""Lays results out as tables of text, for the terminal and for HTML reports."""

from collections.abc import Sequence
from typing import Any, NamedTuple

METRICS = {
    "micro_auc": "microAUC",
    "micro_mse": "microMSE",
    "micro_log_loss": "microLogLoss",
    "auc": "AUC",
    "log_loss": "log loss",
    "normalized_entropy": "norm. entropy",
    "calibration": "predicted/actual",
}


class TextTable(NamedTuple):
    """Holds a table whose cells are already formatted."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    left: int = 1  # columns of text, before those of numbers


class _Column(NamedTuple):
    """Says which number of a result a column shows, and how."""

    key: str
    header: str
    spec: str = ".4f"


def number(value: float | None, spec: str = ".4f") -> str:
    """Formats a number by a format specification, and a missing one as a dash."""
    return "-" if value is None else format(value, spec)


def number_with_interval(value: float | None, interval: Sequence[float] | None, spec: str) -> str:
    """Formats a number and its interval, if it has one, as in "0.25 [0.21, 0.29]"."""
    if not interval:
        return number(value, spec)
    low, high = interval
    return f"{number(value, spec)} [{low:{spec}}, {high:{spec}}]"


def _headers(columns: list[_Column]) -> list[str]:
    return [column.header for column in columns]


def _cells(result: dict[str, Any], columns: list[_Column]) -> list[str]:
    return [number(result[column.key], column.spec) for column in columns]


def metrics_table(title: str, results: dict[str, dict[str, Any]]) -> TextTable:
    """Returns a row of metrics for each named result."""
    columns = [_Column(key, header) for key, header in METRICS.items()]
    rows = [[name, *_cells(result, columns)] for name, result in results.items()]
    return TextTable(title=title, headers=["", *_headers(columns)], rows=rows)


def evaluation_tables(result: dict[str, Any]) -> list[TextTable]:
    title = f"{result['rows']:,} rows, {result['requests']:,} requests, {result['clicks']:,} clicks"
    if result["all_clicked_requests"]:
        title += f" (microAUC leaves out {result['all_clicked_requests']:,} requests with every ad clicked)"
    return [metrics_table(title, {"model": result, "position only": result["position_only"]})]


def calibration_table(title: str, groups: list[dict[str, Any]]) -> TextTable:
    columns = [
        _Column("impressions", "impressions", ",.0f"),
        _Column("clicks", "clicks", ",.0f"),
        _Column("predicted", "predicted", ",.0f"),
        _Column("calibration", "predicted/actual", ".3f"),
        _Column("sampling_error", "± by chance", ".3f"),
    ]
    rows = [[group["name"], *_cells(group, columns)] for group in groups]
    return TextTable(title=title, headers=["", *_headers(columns)], rows=rows)


def data_table(result: dict[str, Any]) -> TextTable:
    columns = [
        _Column("requests", "requests", ","),
        _Column("clicked_requests", "clicked", ","),
        _Column("ads_per_clicked_request", "ads in a clicked one", ".2f"),
        _Column("clicks_per_clicked_request", "clicks in a clicked one", ".2f"),
    ]
    return TextTable(
        title=f"The data, split by {result['split_by']} (Table 1)",
        headers=["site", "part", *_headers(columns)],
        rows=[[row["site"], row["part"], *_cells(row, columns)] for row in result["data"]],
        left=2,
    )


def delta_table(result: dict[str, Any]) -> TextTable:
    metrics = list(result["methods"]["baseline"]["delta"])
    methods_by_site = {"(all)": result["methods"], **result["sites"]}
    rows = []
    for site, methods in methods_by_site.items():
        for name, method in methods.items():
            if name == "baseline":
                continue
            changes = [
                number_with_interval(method["delta"][metric], method["delta_interval"][metric], "+.2f")
                for metric in metrics
            ]
            rows.append([site, name, *changes])
    return TextTable(
        title="Change against the baseline in %, with 95% paired bootstrap intervals (Table 3)",
        headers=["site", "method", *(f"Δ {METRICS[metric]}" for metric in metrics)],
        rows=rows,
        left=2,
    )


def curves_table(result: dict[str, Any]) -> TextTable:
    trained_on = {"lr": "clicked requests", "baseline": "clicked and sampled others"}
    columns = [
        _Column("clicked_requests", "clicked requests", ","),
        _Column("micro_auc", "microAUC"),
        _Column("auc_on_clicked_requests", "AUC, clicked requests"),
        _Column("auc_on_all_requests", "AUC, all requests"),
    ]
    return TextTable(
        title="Learning curves of logistic regression (Figure 2)",
        headers=["trained on", *_headers(columns)],
        rows=[[trained_on[point["method"]], *_cells(point, columns)] for point in result["learning_curves"]],
    )


def settings_tables(details: dict[str, Any]) -> list[TextTable]:
    """Returns the table of gains by kind of advertising, if the log has several kinds."""
    gain_by_setting = details.get("gain_by_setting")
    if not gain_by_setting:
        return []
    rows = []
    for group in details.get("gain_by_group", ()):
        cells = [number(gains[group], "+.2f") for gains in gain_by_setting.values()]
        rows.append([group, *cells])
    title = "Rise in log loss when a feature group is shuffled, %, by kind of advertising (Dave's section 5)"
    return [TextTable(title=title, headers=["group", *gain_by_setting], rows=rows)]


def judgments_table(result: dict[str, Any]) -> TextTable:
    columns = [
        _Column("recall_at_100", "recall@100"),
        _Column("ndcg_at_10", "NDCG@10"),
        _Column("auc", "AUC"),
        _Column("empty_share", "left empty", ".1%"),
        _Column("winner_relevant_share", "winner relevant", ".1%"),
        _Column("filled_without_graded_share", "filled without graded ads", ".1%"),
    ]
    return TextTable(
        title=f"{result['queries']:,} queries with an ad of grade {result['relevant_from']:g} or more",
        headers=_headers(columns),
        rows=[_cells(result, columns)],
        left=0,
    )


def cold_start_table(result: dict[str, Any]) -> TextTable:
    columns = [
        _Column("rmse", "RMSE", ".5f"),
        _Column("kl_divergence", "KL divergence", ".5f"),
        _Column("improvement", "improvement %", "+.2f"),
        _Column("p_value", "p", ".3f"),
        _Column("log_loss_improvement", "log loss gain %", "+.2f"),
    ]
    return TextTable(
        title=f"{result['held_out_ads']:,} ads held out (Dave's Table 1)",
        headers=["features", *_headers(columns)],
        rows=[[name, *_cells(measures, columns)] for name, measures in result["feature_sets"].items()],
    )


def comparison_tables(result: dict[str, Any]) -> list[TextTable]:
    """Returns the tables of a comparison, with the main one last."""
    if "feature_sets" in result:
        return [cold_start_table(result)]
    return [
        data_table(result),
        *settings_tables(result["details"]),
        curves_table(result),
        delta_table(result),
        metrics_table("On the test part", result["methods"]),
    ]


def comparison_notes(result: dict[str, Any]) -> list[str]:
    skipped = [f"{name} is left out. {reason}" for name, reason in result.get("skipped", {}).items()]
    return skipped + result["notes"]


def what_if_table(result: dict[str, Any]) -> TextTable:
    def cells(estimate: dict[str, Any], sign: str = "") -> list[str]:
        return [
            number_with_interval(estimate["clicks"], estimate["clicks_interval"], f"{sign},.1f"),
            number_with_interval(estimate["revenue"], estimate["revenue_interval"], f"{sign},.2f"),
        ]

    policies = {"what if": result}
    if result.get("current"):
        policies["current"] = result["current"]
    rows = []
    for name, policy in policies.items():
        support = [f"{policy['effective_sample_size']:,.0f}", f"{policy['unsupported_share']:.1%}"]
        for estimator, estimate in policy["estimates"].items():
            rows.append([name, estimator.replace("_", " "), *cells(estimate), *support])
    if "change" in result:
        first_estimator = next(iter(result["estimates"]))
        rows.append(["change", first_estimator.replace("_", " "), *cells(result["change"], "+"), "", ""])
    title = f"{result['requests']:,} requests that had {result['logged_clicks']:,} clicks, with 95% intervals"
    headers = ["", "estimate", "clicks", "revenue", "effective rows", "not in the log"]
    return TextTable(title=title, headers=headers, rows=rows, left=2)


def keyword_systems_table(result: dict[str, Any]) -> TextTable:
    columns = [
        _Column("p_at_1", "P@1", ".3f"),
        _Column("p_at_3", "P@3", ".3f"),
        _Column("p_at_5", "P@5", ".3f"),
        _Column("f1_at_10", "F1@10", ".3f"),
    ]
    rows = [
        [name, *_cells(system, columns), system["against"] or "", number(system["p_value"], ".3f")]
        for name, system in result["systems"].items()
    ]
    return TextTable(
        title=f"{result['documents']:,} documents, five folds (Dave's Table 3)",
        headers=["system", *_headers(columns), "P@5 against", "p"],
        rows=rows,
    )
