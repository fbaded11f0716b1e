"""A server's results as tables of text."""

from typing import Any

from adrank.evaluation.reports.tables import TextTable, number

_FORMS = {
    **dict.fromkeys(["impressions", "clicks", "unbilled_clicks", "conversions"], ","),
    **dict.fromkeys(["spend", "price"], ",.6f"),
    **dict.fromkeys(["over_budget", "credited", "conversion_value", "return_on_spend"], ",.2f"),
    "predicted_clicks": ",.1f",
}


def spend_table(rows: list[dict[str, Any]], columns: list[str], zone: str) -> TextTable:
    cells = [
        [number(row[name], _FORMS[name]) if name in _FORMS else row[name] or "" for name in columns]
        for row in rows
    ]
    headers = [name.replace("_", " ") for name in columns]
    return TextTable(f"Spend, in days of {zone}", headers, cells, sum(name not in _FORMS for name in columns))


def experiment_table(result: dict[str, Any]) -> TextTable:
    def cell(value: float | None, interval: list[float] | None, form: str) -> str:
        return number(value, form) + (" [{:{f}}, {:{f}}]".format(*interval, f=form) if interval else "")

    names, change = ("clicks", "revenue"), result["change"]
    rows = [
        [arm["model"], f"{arm['users']:,}", f"{arm['requests']:,}"]
        + [cell(arm[f"{name}_per_request"], arm[f"{name}_interval"], ".4f") for name in names]
        for arm in result["models"]
    ]
    if change:
        rows.append(
            ["change", "", "", *(cell(change[name], change[f"{name}_interval"], "+.1%") for name in names)]
        )
    return TextTable("Per request, with 95% intervals", ["model", "users", "requests", *names], rows)
