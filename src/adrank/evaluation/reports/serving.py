"""Lays a server's spend and experiments out as tables of text."""

from typing import Any

from adrank.evaluation.reports.tables import TextTable, number, number_with_interval

# The format of each column of numbers. Any other column is text.
_NUMBER_SPECS = {
    "impressions": ",",
    "clicks": ",",
    "unbilled_clicks": ",",
    "conversions": ",",
    "orders": ",",
    "sales": ",.2f",
    "halo_sales": ",.2f",
    "roas": ",.2f",
    "spend": ",.6f",
    "price": ",.6f",
    "over_budget": ",.2f",
    "credited": ",.2f",
    "conversion_value": ",.2f",
    "return_on_spend": ",.2f",
    "predicted_clicks": ",.1f",
}
# Files and JSON also have these other names for `orders`, `sales` and `roas`.
_SYNONYMS = ("conversions", "conversion_value", "return_on_spend")


def spend_schema(columns: list[str]) -> dict[str, type]:
    """Returns the type of each column's values."""
    numbers = {column: int if spec == "," else float for column, spec in _NUMBER_SPECS.items()}
    return {column: numbers.get(column, str) for column in columns}


def spend_table(rows: list[dict[str, Any]], columns: list[str], zone: str) -> TextTable:
    def cell(row: dict[str, Any], column: str) -> str:
        if column in _NUMBER_SPECS:
            return number(row[column], _NUMBER_SPECS[column])
        return row[column] or ("(the rest)" if column == "query" else "")

    # Names come before numbers.
    columns = sorted(
        (name for name in columns if name not in _SYNONYMS), key=lambda column: column in _NUMBER_SPECS
    )
    return TextTable(
        title=f"Spend, in days of {zone}",
        headers=[column.replace("_", " ") for column in columns],
        rows=[[cell(row, column) for column in columns] for row in rows],
        left=sum(column not in _NUMBER_SPECS for column in columns),
    )


def experiment_table(result: dict[str, Any]) -> TextTable:
    measures = ("clicks", "revenue")
    rows = []
    for arm in result["models"]:
        cells = [
            number_with_interval(arm[f"{measure}_per_request"], arm[f"{measure}_interval"], ".4f")
            for measure in measures
        ]
        rows.append([arm["model"], f"{arm['users']:,}", f"{arm['requests']:,}", *cells])
    if change := result["change"]:
        cells = [
            number_with_interval(change[measure], change[f"{measure}_interval"], "+.1%")
            for measure in measures
        ]
        rows.append(["change", "", "", *cells])
    headers = ["model", "users", "requests", *measures]
    return TextTable(title="Per request, with 95% intervals", headers=headers, rows=rows)
