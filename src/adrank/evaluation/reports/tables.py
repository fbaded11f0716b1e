"""Results as tables of text, for the terminal and for HTML reports."""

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
    title: str
    headers: list[str]
    rows: list[list[str]]
    left: int = 1  # columns of text, before those of numbers


def number(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def metrics_table(title: str, results: dict[str, dict[str, Any]]) -> TextTable:
    rows = [[name, *(number(result[metric]) for metric in METRICS)] for name, result in results.items()]
    return TextTable(title, ["", *METRICS.values()], rows)


def evaluation_tables(result: dict[str, Any]) -> list[TextTable]:
    title = f"{result['rows']:,} rows, {result['requests']:,} requests, {result['clicks']:,} clicks"
    if result["all_clicked_requests"]:
        title += f" (microAUC leaves out {result['all_clicked_requests']:,} requests with every ad clicked)"
    return [metrics_table(title, {"model": result, "position only": result["position_only"]})]


def calibration_table(title: str, groups: list[dict[str, Any]]) -> TextTable:
    forms = {
        "impressions": ",.0f",
        "clicks": ",.0f",
        "predicted": ",.0f",
        "calibration": ".3f",
        "sampling_error": ".3f",
    }
    rows = [[group["name"], *(number(group[key], form) for key, form in forms.items())] for group in groups]
    return TextTable(
        title, ["", "impressions", "clicks", "predicted", "predicted/actual", "± by chance"], rows
    )


def data_table(result: dict[str, Any]) -> TextTable:
    forms = {
        "requests": ",",
        "clicked_requests": ",",
        "ads_per_clicked_request": ".2f",
        "clicks_per_clicked_request": ".2f",
    }
    rows = [
        [row["site"], row["part"], *(number(row[key], form) for key, form in forms.items())]
        for row in result["data"]
    ]
    headers = ["site", "part", "requests", "clicked", "ads in a clicked one", "clicks in a clicked one"]
    return TextTable(f"The data, split by {result['split_by']} (Table 1)", headers, rows, 2)


def delta_table(result: dict[str, Any]) -> TextTable:
    def change(method: dict[str, Any], metric: str) -> str:
        interval = method["delta_interval"][metric]
        return number(method["delta"][metric], "+.2f") + (
            " [{:+.2f}, {:+.2f}]".format(*interval) if interval else ""
        )

    metrics = list(result["methods"]["baseline"]["delta"])
    rows = [
        [site, name, *(change(method, metric) for metric in metrics)]
        for site, methods in {"(all)": result["methods"], **result["sites"]}.items()
        for name, method in methods.items()
        if name != "baseline"
    ]
    title = "Change against the baseline in %, with 95% paired bootstrap intervals (Table 3)"
    return TextTable(title, ["site", "method", *(f"Δ {METRICS[metric]}" for metric in metrics)], rows, 2)


def curves_table(result: dict[str, Any]) -> TextTable:
    trained_on = {"lr": "clicked requests", "baseline": "clicked and sampled others"}
    keys = ("micro_auc", "auc_on_clicked_requests", "auc_on_all_requests")
    rows = [
        [trained_on[point["method"]], f"{point['clicked_requests']:,}", *(number(point[key]) for key in keys)]
        for point in result["learning_curves"]
    ]
    headers = ["trained on", "clicked requests", "microAUC", "AUC, clicked requests", "AUC, all requests"]
    return TextTable("Learning curves of logistic regression (Figure 2)", headers, rows)


def settings_tables(details: dict[str, Any]) -> list[TextTable]:
    gains = details.get("gain_by_setting", {})
    rows = [
        [group, *(number(own[group], "+.2f") for own in gains.values())]
        for group in details.get("gain_by_group", ())
    ]
    title = "Rise in log loss when a feature group is shuffled, %, by kind of advertising (Dave's section 5)"
    return [TextTable(title, ["group", *gains], rows)] if gains else []


def judgments_table(result: dict[str, Any]) -> TextTable:
    title = f"{result['queries']:,} queries with an ad of grade {result['relevant_from']:g} or more"
    cells = [
        number(result["recall_at_100"]),
        number(result["ndcg_at_10"]),
        number(result["empty_share"], ".2%"),
    ]
    return TextTable(title, ["recall@100", "NDCG@10", "left empty"], [cells], 0)


def cold_start_table(result: dict[str, Any]) -> TextTable:
    forms = {
        "rmse": ".5f",
        "kl_divergence": ".5f",
        "improvement": "+.2f",
        "p_value": ".3f",
        "log_loss_improvement": "+.2f",
    }
    rows = [
        [name, *(number(own[key], form) for key, form in forms.items())]
        for name, own in result["feature_sets"].items()
    ]
    title = f"{result['held_out_ads']:,} ads held out (Dave's Table 1)"
    return TextTable(
        title, ["features", "RMSE", "KL divergence", "improvement %", "p", "log loss gain %"], rows
    )


def comparison_tables(result: dict[str, Any]) -> list[TextTable]:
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
    return [f"{name} is left out. {reason}" for name, reason in result.get("skipped", {}).items()] + result[
        "notes"
    ]


def what_if_table(result: dict[str, Any]) -> TextTable:
    def cells(own: dict[str, Any], sign: str = "") -> list[str]:
        forms = {"clicks": f"{sign},.1f", "revenue": f"{sign},.2f"}
        return [
            "-"
            if own[name] is None
            else "{:{f}} [{:{f}}, {:{f}}]".format(own[name], *own[f"{name}_interval"], f=form)
            for name, form in forms.items()
        ]

    rows = [
        [
            name,
            estimator.replace("_", " "),
            *cells(own),
            f"{policy['effective_sample_size']:,.0f}",
            f"{policy['unsupported_share']:.1%}",
        ]
        for name, policy in (("what if", result), ("current", result.get("current")))
        if policy
        for estimator, own in policy["estimates"].items()
    ]
    if "change" in result:
        rows.append(["change", rows[0][1], *cells(result["change"], "+"), "", ""])
    title = f"{result['requests']:,} requests that had {result['logged_clicks']:,} clicks, with 95% intervals"
    return TextTable(
        title, ["", "estimate", "clicks", "revenue", "effective rows", "not in the log"], rows, 2
    )


def keyword_systems_table(result: dict[str, Any]) -> TextTable:
    keys = ("p_at_1", "p_at_3", "p_at_5", "f1_at_10")
    rows = [
        [
            name,
            *(number(own[key], ".3f") for key in keys),
            own["against"] or "",
            number(own["p_value"], ".3f"),
        ]
        for name, own in result["systems"].items()
    ]
    headers = ["system", "P@1", "P@3", "P@5", "F1@10", "P@5 against", "p"]
    return TextTable(f"{result['documents']:,} documents, five folds (Dave's Table 3)", headers, rows)
