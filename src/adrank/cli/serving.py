"""Commands that run a server, and look after its money and its models."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adrank.cli import options as o
from adrank.cli.output import print_change, print_json, print_json_list, print_result, print_table
from adrank.core.errors import InputError
from adrank.evaluation.reports.serving import experiment_table, spend_schema, spend_table

MAX_DEFAULT_WORKERS = 4


def serve(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="It is watched, and a new file takes over. A new state needs none."),
    ] = None,
    state: o.StateFolder = o.DEFAULT_STATE,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes a free one.")] = 8080,
    workers: Annotated[int | None, Option(min=1, max=256, show_default="the cores, up to 4")] = None,
    public_url: Annotated[str | None, Option(help="Where visitors reach the server, for its links.")] = None,
    floor: Annotated[float, Option(help="The lowest price of a click.")] = 0.01,
    explore: Annotated[float, Option(help="The share of requests whose last ad is explored.")] = 0.02,
    repeat_minutes: Annotated[
        float, Option(help="One person's clicks on an ad are billed once in this time.")
    ] = 30,
    address_clicks: Annotated[
        int, Option(min=0, help="The most clicks on one ad that one address is billed for in 30 minutes.")
    ] = 10,
    keep_days: Annotated[
        int | None, Option(min=1, max=36_500, help="Remove older logs of decisions.", show_default="for ever")
    ] = None,
    pacing: Annotated[bool, Option(help="Spread daily budgets over the day.")] = True,
    time_zone: Annotated[
        str | None, Option(help="Of budgets' days, set at the first start.", show_default="UTC")
    ] = None,
    currency: Annotated[
        str | None, Option(help="Of all money, set at the first start.", show_default="USD")
    ] = None,
    attribution_days: Annotated[
        int, Option(min=1, max=30, help="A purchase is credited to a click of this many days before it.")
    ] = 7,
    trusted_proxy: Annotated[
        list[str] | None,
        Option(help="An address or network whose X-Forwarded-For counts, beside loopback."),
    ] = None,
    ledger: Annotated[
        str | None, Option(envvar="ADRANK_LEDGER", help="postgresql://…, for servers that share one ledger.")
    ] = None,
) -> None:
    """Serve ads over HTTP, bill their clicks, and log what the next model learns from."""
    import ipaddress

    # Each worker has a core, so BLAS's own threads would only compete. numpy reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from adrank.core.threads import worker_count
    from adrank.io.container import MODEL
    from adrank.io.state import State, is_state
    from adrank.server import process
    from adrank.server.listening import Address
    from adrank.server.settings import Settings

    try:
        proxies = tuple(str(ipaddress.ip_network(proxy, strict=False)) for proxy in trusted_proxy or ())
    except ValueError as error:
        raise InputError(f"--trusted-proxy: {error}. Give one such as 10.0.0.0/8.") from error
    settings = Settings(
        state=str(state),
        public_url=public_url or "",
        floor=floor,
        explore=explore,
        repeat_minutes=repeat_minutes,
        pacing=pacing,
        proxies=proxies,
        address_clicks=address_clicks,
        keep_days=keep_days,
        attribution_days=attribution_days,
    )
    if model and not is_state(state):
        MODEL.check(model)
    # A connection must not be open when the server forks.
    State.prepare(state, ledger, time_zone, currency).database.close()
    process.serve(model, settings, Address(host, port), workers or min(worker_count(), MAX_DEFAULT_WORKERS))


def spend(
    state: o.StateFolder = o.DEFAULT_STATE,
    by: Annotated[
        list[str] | None,
        Option(
            help="campaign, advertiser, ad, product, query, site, day, or several; or click.",
            show_default="campaign",
        ),
    ] = None,
    first: Annotated[str | None, Option("--from", metavar="DAY", help="The first day.")] = None,
    last: Annotated[str | None, Option("--to", metavar="DAY", help="The last day.")] = None,
    advertiser: Annotated[str | None, Option(metavar="ID", help="Only this advertiser's.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write a table, such as spend.csv.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    json: o.Json = False,
) -> None:
    """Show what was charged, and what it brought."""
    from adrank.billing.spending import CLICK_COLUMNS, Scope, all_columns, clicks, groups_in, spending

    opened = o.open_state(state)
    groups = groups_in(by or ["campaign"])
    scope = Scope(first, last, advertiser)
    zone = opened.calendar.zone.key
    pieces: Callable[[], Iterator[list[dict[str, Any]]]]
    if groups == ["click"]:
        pieces = partial(clicks, opened.database, scope)
        columns = CLICK_COLUMNS
    else:
        pieces = partial(iter, [spending(opened.database, groups, scope)])
        columns = all_columns(groups)
    if output or csv:
        from adrank.io.writing import write_records

        write_records(pieces(), spend_schema(columns), output)
    if json and not csv:
        print_json_list(
            f"{groups[0]}s".replace("querys", "queries"),
            pieces(),
            {"time_zone": zone, "currency": opened.currency.code},
        )
    elif not (output or csv):
        for rows in pieces():
            print_table(*spend_table(rows, columns, zone))


def credit(
    click: Annotated[str, Argument(metavar="CLICK", help="Its token, or its id from `spend --by click`.")],
    state: o.StateFolder = o.DEFAULT_STATE,
    reason: Annotated[str, Option(help="Kept with the entry.")] = "",
    json: o.Json = False,
) -> None:
    """Give a click's charge back, by a reversing entry."""
    from adrank.server.operations import credit_click

    amount = credit_click(o.open_state(state), click, reason)
    print_result({"credited": amount}, f"Credited {amount:.6f}", json)


def swap(
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help="The model to serve.")] = None,
    state: o.StateFolder = o.DEFAULT_STATE,
    share: Annotated[float | None, Option(help="Serve it to this share of users only.")] = None,
    force: Annotated[
        bool, Option("--force", help="Even if its click rates are far from the observed ones.")
    ] = False,
    rollback: Annotated[bool, Option("--rollback", help="End a split, or go back one model.")] = False,
    json: o.Json = False,
) -> None:
    """Change the model that serves, or split the traffic between two."""
    from adrank.server import swapping
    from adrank.server.operations import wait_until_live

    if bool(model) == rollback:
        raise InputError("Give a model, or else --rollback.")
    opened = o.open_state(state)
    models = swapping.swap(opened, model, share, force) if model else swapping.roll_back(opened)
    result = {"model": models.history[-1], "challenger": models.challenger, "share": models.share}
    split = f", and {models.challenger} for {models.share:.0%} of users" if models.challenger else ""
    print_change(result, f"{models.history[-1]}{split}", wait_until_live(opened), json)


def experiment(
    state: Annotated[list[Path] | None, Option(metavar="DIR", help="Each server's state folder.")] = None,
    json: o.Json = False,
) -> None:
    """Compare the two models that split the traffic."""
    from adrank.evaluation.experiment import compare_arms

    result = compare_arms(list(map(o.open_state, state or [o.DEFAULT_STATE])))
    if json:
        print_json(result)
    else:
        print_table(*experiment_table(result))
