"""The rank command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json
from adrank.cli.views import show_decision
from adrank.core.errors import InputError


def rank(
    model: o.ModelFile,
    query: Annotated[str | None, Option(help="A search query.")] = None,
    page: Annotated[Path | None, Option(help="A page, as an HTML or a text file.")] = None,
    requests: Annotated[Path | None, Option(help="Requests, one JSON object a line.")] = None,
    product_id: Annotated[str | None, Option(help="Find ads for products like this one.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="ID", help="Leave out this ad or product.")] = None,
    min_relevance: Annotated[float | None, Option(help="From 0 to 1, in place of the default gate.")] = None,
    ads_per_advertiser: Annotated[
        int | None, Option(help="The most ads of one advertiser.", show_default="1")
    ] = None,
    allow_sensitive: Annotated[
        bool, Option("--allow-sensitive", help="Show ads beside a story of death, violence or disaster.")
    ] = False,
    candidate: Annotated[list[str] | None, Option(metavar="AD_ID", help="Rank these ads only.")] = None,
    category: Annotated[list[str] | None, Option(help="Only ads of these categories.")] = None,
    user_id: Annotated[str | None, Option(help="Who is asking.")] = None,
    site: Annotated[str | None, Option(help="Where the ads will be shown.")] = None,
    context: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A feature, or what ads target.")
    ] = None,
    slots: Annotated[int | None, Option(help="How many ads to show.", show_default="3")] = None,
    floor: Annotated[float | None, Option(help="The lowest price of a click.", show_default="0.01")] = None,
    reach_weight: Annotated[
        float | None, Option(help="What a click that follows from this one is worth, against this one.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Say why each ad won or lost, and how its price arose.")
    ] = False,
    why: Annotated[
        list[str] | None, Option(metavar="AD_ID", help="Say why this ad is shown, or why it is not.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Find, score and price ads for a query, a page or a user."""
    from adrank.io.decoding import read_page
    from adrank.io.request_files import read_requests

    if requests and (query is not None or page):
        raise InputError("--requests holds whole requests. Give it without --query and --page.")
    loaded = adrank.load(model)
    fields: dict[str, Any] = {
        "query": query,
        "page": read_page(page) if page else None,
        "product_id": product_id,
        "exclude": exclude,
        "min_relevance": min_relevance,
        "ads_per_advertiser": ads_per_advertiser,
        "allow_sensitive": allow_sensitive,
        "candidates": candidate,
        "categories": category,
        "user_id": user_id,
        "site": site,
        "context": o.pairs("--context", context) or None,
        "slots": slots,
        "floor": floor,
        "explain": explain,
        "why": why,
        "reach_weight": reach_weight,
    }
    # All are decided before any is printed, so that a bad line leaves no half answer.
    placed = dict(read_requests(requests, fields) if requests else [("", fields)])
    try:
        decisions = loaded.rank_all(placed.values())
    except InputError as error:
        raise InputError(f"{list(placed)[error.number or 0]}: {error}" if requests else str(error)) from error
    for place, decision in zip(placed, decisions, strict=True):
        if json:
            print_json(decision)
        else:
            show_decision(
                decision, f"Ads for {place or repr(query or str(page or product_id or 'this request'))}"
            )
