"""Prints results in words and tables, for people to read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from adrank.cli.output import print_line, print_table
from adrank.cli.verdict import verdict_lines
from adrank.evaluation.reports.tables import TextTable, metrics_table, number

if TYPE_CHECKING:
    from adrank.decision.request import Decision, RankedAd

MAX_SHOWN_LOSERS = 10


def show_tables(tables: Iterable[TextTable], notes: Iterable[str] = ()) -> None:
    for table in tables:
        print_table(*table)
    for note in notes:
        print_line(note)


def show_file(summary: dict[str, Any]) -> None:
    """Prints how a file was read and what it holds."""
    delimiter = summary["delimiter"] and f"separated by {summary['delimiter']!r}"
    layout = ", ".join(filter(None, [summary["format"], summary["encoding"], delimiter]))
    print_line(f"{summary['file']}: {summary['kind']}, {summary['rows']:,} rows ({layout})")
    for heading, items in _file_details(summary).items():
        if items:
            print_line(f"  {heading}: {', '.join(items)}")


def _file_details(summary: dict[str, Any]) -> dict[str, list[str]]:
    return {
        "columns": [
            ours if ours == theirs else f"{ours} = {theirs!r}" for ours, theirs in summary["columns"].items()
        ],
        "features": [f"{name} ({kind})" for name, kind in summary["features"].items()],
        "left out": [f"{name} ({reason})" for name, reason in summary["left_out"].items()],
        "set aside": [
            f"{rows['rows']:,} {rows['reason']} from row {rows['first_row']}"
            for rows in summary["set_aside_rows"]
        ],
        "counts": [
            f"{summary[key]:,} {key.replace('_', ' ')}"
            for key in (
                "requests",
                "clicked_requests",
                "impressions",
                "clicks",
                "ads",
                "products",
                "in_stock",
            )
            if key in summary
        ],
        "time": [f"{summary['first_time']} to {summary['last_time']}"] if "first_time" in summary else [],
        "bids": ["{min:g} to {max:g}".format(**summary["bids"])] if "bids" in summary else [],
        "note": summary.get("notes", []),
    }


def show_training(summary: dict[str, Any], details: bool) -> None:
    """Prints what training read and a verdict. With `details`, it also prints what it chose and measured."""
    for table in summary["tables"]:
        show_file(table)
    show_tables([], summary["notes"])
    if summary["language"] != "english":
        print_line(f"The ads are read as {summary['language'].capitalize()}. --language names another.")
    if fit := summary["relevance"]:
        print_line(
            f"Relevance learned from {fit['pairs']:,} graded pairs. On queries that it had not seen, its log "
            f"loss is {fit['log_loss']:.3f}, against {fit['shipped_log_loss']:.3f} for the shipped model."
        )
    if "validation" not in summary:
        print_line(
            f"Without a log, ads rank by relevance, from a prior click rate of {summary['prior_ctr']:g}."
        )
        return
    if details:
        _show_fit(summary)
    show_tables([], verdict_lines(summary))


def _show_fit(summary: dict[str, Any]) -> None:
    settings = summary["settings"]
    print_line(f"Feature groups: {', '.join(summary['feature_groups'])}")
    print_line(f"Chosen: {settings['loss']}, C = {settings['C']:g}, {settings['trees']} trees")
    if summary["site_models"]:
        print_line(f"Sites with a model of their own: {', '.join(summary['site_models'])}")
    if "updated_from" in summary:
        title = "The old model on the new log"
    else:
        split_by = summary["split_by"]
        title = f"On validation data (the last quarter by {split_by}), before the refit on everything"
    print_table(*metrics_table(title, {summary["method"]: summary["validation"]}))


def show_decision(decision: Decision, title: str) -> None:
    """Prints the ads that are shown and, if the request asked, why they are and others are not."""
    rows = [
        [
            ad.position,
            ad.ad_id,
            ad.title or "",
            number(ad.relevance, ".2f"),
            number(ad.ctr),
            _money(ad.bid),
            _money(ad.price),
        ]
        for ad in decision.ads
    ]
    if rows:
        print_table(title, ["#", "ad", "title", "relevance", "ctr", "bid", "price"], rows, 3)
    else:
        print_line(f"{title}: none is suitable.")
    if decision.keywords:
        print_line(f"The page's keywords: {', '.join(decision.keywords)}")
    for ad in decision.ads:
        if ad.explanation:
            _show_explanation(ad, ad.explanation)
    for answer in decision.why or ():
        print_line(f"{answer['ad_id']}: {answer['reason']} ({answer['stage']}: {answer['detail']})")
    if decision.lost:
        _show_losers(decision.lost)


def _money(amount: float | None) -> str:
    return number(amount, ".6f")


def _show_losers(losers: list[dict[str, Any]]) -> None:
    rows = [
        [loser["ad_id"], loser["reason"], number(loser.get("q")), _money(loser.get("bid"))]
        for loser in losers[:MAX_SHOWN_LOSERS]
    ]
    title = f"Not shown: {len(rows)} of {len(losers):,} (--json has all)"
    print_table(title, ["ad", "why", "q", "bid"], rows, 2)


def _show_explanation(ad: RankedAd, explanation: dict[str, Any]) -> None:
    print_line()
    print_line(
        f"{ad.position}. {ad.ad_id}: score {ad.score:+.3f} (log-odds), base {explanation['base']:+.3f}"
    )
    if matched := explanation.get("matched_words"):
        words = [word if word == wanted else f"{word} (for {wanted})" for wanted, word in matched.items()]
        print_line(f"   Matches the words: {', '.join(words)}.")
    if keyword := explanation.get("keyword"):
        print_line(f"   Matches the keyword {keyword!r}, by {explanation['keyword_matched_by']}.")
    print_line("   " + ", ".join(f"{group} {effect:+.3f}" for group, effect in explanation["groups"].items()))
    for feature in explanation["features"]:
        print_line(f"   {feature['effect']:+.3f}  {feature['name']}")
    print_line(f"   {explanation['price']['text']}")
