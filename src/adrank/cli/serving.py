"""Commands that run a server or work on its state folder."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adrank.cli import options as o
from adrank.cli.output import print_json, print_json_list, print_line, print_table
from adrank.core.errors import InputError
from adrank.evaluation.reports.serving import experiment_table, spend_schema, spend_table

DEFAULT_STATE = Path("adrank-state")
MAX_DEFAULT_WORKERS = 4
StateFolder = Annotated[Path, Option("--state", metavar="DIR", help="The server's state folder.")]


def _opened(folder: Path) -> Any:
    from adrank.io.state import State

    return State(folder)


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help="It is watched, and a new file takes over.")],
    state: StateFolder = DEFAULT_STATE,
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
    )
    if not is_state(state):
        MODEL.check(model)
    # A connection must not be open when the server forks.
    State.prepare(state, ledger, time_zone).database.close()
    process.serve(model, settings, Address(host, port), workers or min(worker_count(), MAX_DEFAULT_WORKERS))


def spend(
    state: StateFolder = DEFAULT_STATE,
    by: Annotated[
        list[str] | None,
        Option(help="campaign, advertiser, ad, site, day, or several; or click.", show_default="campaign"),
    ] = None,
    first: Annotated[str | None, Option("--from", metavar="DAY", help="The first day.")] = None,
    last: Annotated[str | None, Option("--to", metavar="DAY", help="The last day.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write a table, such as spend.csv.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    json: o.Json = False,
) -> None:
    """Show what was charged, and what it brought."""
    from adrank.billing.spending import CLICK_COLUMNS, clicks, columns_of, spending

    opened = _opened(state)
    groups = list(dict.fromkeys(",".join(by or ["campaign"]).lower().split(",")))
    zone = opened.calendar.zone.key
    pieces: Callable[[], Iterator[list[dict[str, Any]]]]
    if groups == ["click"]:
        pieces = partial(clicks, opened.database, first, last)
        columns = CLICK_COLUMNS
    else:
        pieces = partial(iter, [spending(opened.database, groups, first, last)])
        columns = columns_of(groups)
    if output or csv:
        from adrank.io.writing import write_records

        write_records(pieces(), spend_schema(columns), output)
    if json and not csv:
        print_json_list(f"{groups[0]}s", pieces(), {"time_zone": zone})
    elif not (output or csv):
        for rows in pieces():
            print_table(*spend_table(rows, columns, zone))


def credit(
    click: Annotated[str, Argument(metavar="CLICK", help="Its token, or its id from `spend --by click`.")],
    state: StateFolder = DEFAULT_STATE,
    reason: Annotated[str, Option(help="Kept with the entry.")] = "",
    json: o.Json = False,
) -> None:
    """Give a click's charge back, by a reversing entry."""
    from adrank.server.operations import credit_click

    amount = credit_click(_opened(state), click, reason)
    _print({"credited": amount}, f"Credited {amount:.6f}", json)


def swap(
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help="The model to serve.")] = None,
    state: StateFolder = DEFAULT_STATE,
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
    opened = _opened(state)
    models = swapping.swap(opened, model, share, force) if model else swapping.roll_back(opened)
    result = {"model": models.history[-1], "challenger": models.challenger, "share": models.share}
    split = f", and {models.challenger} for {models.share:.0%} of users" if models.challenger else ""
    _report(result, f"{models.history[-1]}{split}", wait_until_live(opened), json)


def sync(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The whole table of ads.")],
    state: StateFolder = DEFAULT_STATE,
    force: Annotated[
        bool, Option("--force", help="Even if ads lose their bids or a limit, or get a bad url.")
    ] = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Replace all of a server's ads at once."""
    from adrank.io.schema import read_options_from
    from adrank.server.operations import sync_file, wait_until_live

    opened = _opened(state)
    report = sync_file(opened, files, read_options_from(**o.reading(column, ignore, encoding)), force)
    changes = f"{report.added:,} added, {report.changed:,} changed, {report.removed:,} removed"
    if report.changed_campaigns:
        changes += f"; new terms for {report.changed_campaigns:,} of the campaigns"
    _report(report._asdict(), f"{report.ads:,} ads ({changes})", wait_until_live(opened), json)


def _report(result: dict[str, Any], what: str, live: bool, json: bool) -> None:
    _print(
        result | {"live": live}, f"Serving {what}." if live else f"The next start will serve {what}.", json
    )


def _print(result: dict[str, Any], in_words: str, json: bool) -> None:
    if json:
        print_json(result)
    else:
        print_line(in_words)


def export(output: o.Output, state: StateFolder = DEFAULT_STATE) -> None:
    """Write a server's ads as a table."""
    from adrank.io.writing import write_table
    from adrank.models.deployed import live_ads

    write_table(live_ads(_opened(state)), output)


def experiment(
    state: Annotated[list[Path] | None, Option(metavar="DIR", help="Each server's state folder.")] = None,
    json: o.Json = False,
) -> None:
    """Compare the two models that split the traffic."""
    from adrank.evaluation.experiment import compare_arms

    result = compare_arms(list(map(_opened, state or [DEFAULT_STATE])))
    if json:
        print_json(result)
    else:
        print_table(*experiment_table(result))


def backup(
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    state: StateFolder = DEFAULT_STATE,
) -> None:
    """Copy the state while the server runs. The copy can be served from."""
    opened = _opened(state)
    opened.back_up(output)
    print_line(
        f"Wrote {output}" + (". The ledger is in PostgreSQL: use pg_dump." if opened.marker.ledger else "")
    )


def rotate(
    state: StateFolder = DEFAULT_STATE,
    revoke: Annotated[bool, Option("--revoke", help="After a leak: bill no earlier token.")] = False,
) -> None:
    """Seal tokens with a new secret."""
    _opened(state).rotate(revoke)
    print_line(
        "New tokens have a new secret. Earlier ones " + ("are not billed." if revoke else "stay good.")
    )


def erase(
    user: Annotated[str, Argument(metavar="USER_ID")],
    state: StateFolder = DEFAULT_STATE,
    json: o.Json = False,
) -> None:
    """Remove a user's requests from the log."""
    from adrank.events import log as event_log

    opened = _opened(state)
    time.sleep(0.5)  # The workers write what they still hold.
    count = event_log.erase(opened.log, user.strip())
    _print({"erased": count}, f"Erased {count:,} requests. Train again to forget them.", json)
