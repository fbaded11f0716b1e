"""Defines the `adrank what-if` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json
from adrank.cli.views import show_tables
from adrank.core.errors import InputError
from adrank.evaluation.reports.tables import what_if_table


def what_if(
    logs: o.Logs,
    model: Annotated[Path, Option(help="The model to try.")],
    floor: Annotated[float | None, Option(help="The floor to try.")] = None,
    bid: Annotated[list[str] | None, Option(metavar="AD_ID=AMOUNT", help="A bid to try.")] = None,
    against: Annotated[Path | None, Option(help="The current model, if it is another.")] = None,
    current_floor: Annotated[float, Option(help="The current floor.")] = 0.01,
    clicks: o.Clicks = None,
    negative_rate: o.NegativeRate = 1.0,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Estimate the clicks and revenue that another model, floor or bid would have brought."""
    bids = _parse_bids(bid or [])
    result = adrank.load(model).what_if(
        logs,
        floor=floor,
        bids=bids,
        against=adrank.load(against) if against else None,
        current_floor=current_floor,
        clicks=clicks,
        negative_rate=negative_rate,
        **o.reading(column, ignore, encoding),
    )
    if json:
        print_json(result)
    else:
        show_tables([what_if_table(result)], result["notes"])


def _parse_bids(pairs: list[str]) -> dict[str, float]:
    bids = {}
    for pair in pairs:
        # An ad's id may itself hold an equals sign.
        ad_id, _, amount = pair.rpartition("=")
        try:
            bids[ad_id] = float(amount)
        except ValueError as error:
            raise InputError(f"--bid: {error}. Write it as AD_ID=0.75.") from error
    return bids
