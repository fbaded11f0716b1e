"""Commands that load and export a server's ads and products."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adrank.cli import options as o
from adrank.cli.output import print_change, print_result


def sync_ads(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The whole table of ads.")],
    state: o.StateFolder = o.DEFAULT_STATE,
    force: Annotated[
        bool, Option("--force", help="Even if ads lose their bids or a limit, or get a bad url.")
    ] = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Replace a server's ads at once, but for those that sellers made."""
    from adrank.io.schema import read_options_from
    from adrank.server.operations import sync_file, wait_until_live

    opened = o.open_state(state)
    report = sync_file(opened, files, read_options_from(**o.reading(column, ignore, encoding)), force)
    changes = f"{report.added:,} added, {report.changed:,} changed, {report.removed:,} removed"
    if report.changed_campaigns:
        changes += f"; new terms for {report.changed_campaigns:,} of the campaigns"
    if report.left_alone:
        changes += f"; {report.left_alone:,} rows are sellers' ads, and were left alone"
    print_change(report._asdict(), f"{report.ads:,} ads ({changes})", wait_until_live(opened), json)


def export_ads(output: o.Output, state: o.StateFolder = o.DEFAULT_STATE) -> None:
    """Write a server's ads as a table."""
    from adrank.io.writing import write_table
    from adrank.models.deployed import live_ads

    write_table(live_ads(o.open_state(state), as_written=True), output)


def sync_products(
    feed: Annotated[
        Path, Argument(metavar="FEED", help="From Google Merchant, Shopify or WooCommerce, or a table.")
    ],
    state: o.StateFolder = o.DEFAULT_STATE,
    advertiser: Annotated[str | None, Option(metavar="ID", help="Whose products they are.")] = None,
    name: Annotated[
        str | None, Option(help="What the feed is known by.", show_default="its advertiser")
    ] = None,
    prefix: Annotated[str, Option(help="Put before each id, to keep two shops' ids apart.")] = "",
    url: Annotated[
        str | None,
        Option(help="For products without an address, such as https://shop.example/products/{id}."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Even if the feed has lost most of its products.")] = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Load a feed. Its products that it no longer lists go out of stock."""
    from adrank.catalog.feed_options import FeedOptions
    from adrank.catalog.feeds import sync_feed
    from adrank.io.schema import read_options_from

    options = FeedOptions(advertiser=advertiser, name=name, prefix=prefix, url=url, force=force)
    reading = read_options_from(**o.reading(column, ignore, encoding))
    report = sync_feed(o.open_state(state), feed, reading, options, time.time())
    in_words = (
        f"{report.products:,} products, {report.in_stock:,} in stock "
        f"({report.added:,} added, {report.changed:,} changed, {report.removed:,} no longer listed)."
    )
    print_result(report._asdict(), in_words, json)
