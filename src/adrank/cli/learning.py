"""Defines the commands that read tables: inspect, train, predict, evaluate and compare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json, print_line
from adrank.cli.views import show_file, show_tables, show_training
from adrank.core.errors import InputError
from adrank.core.progress import say
from adrank.evaluation.reports.tables import (
    calibration_table,
    comparison_notes,
    comparison_tables,
    evaluation_tables,
    judgments_table,
)


def inspect(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Tables: files or folders.")],
    clicks: o.Clicks = None,
    feature: o.Features = None,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Say how a file is understood."""
    from adrank.events.history import with_served
    from adrank.io.inspection import inspect_each
    from adrank.io.schema import read_options_from

    reading = read_options_from(**o.reading(column, ignore, encoding), features=feature or [])
    sources = [with_served(path, reading.features).log for path in files]
    for summary in inspect_each(sources, reading, clicks):
        if json:
            print_json(summary)
        else:
            show_file(summary)


def train(
    output: o.Output,
    logs: o.OptionalLogs = None,
    ads: o.Ads = None,
    users: o.Users = None,
    pages: o.Pages = None,
    clicks: o.Clicks = None,
    feature: o.Features = None,
    method: Annotated[str, Option(help=f"One of {o.METHOD_NAMES}.")] = "auto",
    per_site: o.PerSite = False,
    negative_rate: o.NegativeRate = 1.0,
    loss: Annotated[str | None, Option(help="Of pairwise: squared_hinge, logistic or smooth_hinge.")] = None,
    c: Annotated[float | None, Option("--C", help="Fix C instead of choosing it on validation data.")] = None,
    retrieval: Annotated[
        str, Option(help="How ads are found. topics (LDA) may stand in place of meaning.")
    ] = "words,meaning,keywords,categories,clicks",
    language: Annotated[
        str | None, Option(help="The ads' language, such as german.", show_default="detected")
    ] = None,
    judgments: Annotated[Path | None, Option(help="Fit relevance to these graded queries and ads.")] = None,
    relevant_from: o.RelevantFrom = None,
    taxonomy: o.Taxonomy = None,
    graph: o.Graph = None,
    undirected: o.Undirected = False,
    extractor: Annotated[Path | None, Option(help="For pages: what `adrank keywords train` wrote.")] = None,
    embeddings: Annotated[
        str | None, Option(help="Other word vectors: a Model2Vec folder or hub name.")
    ] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Carry this model forward over the new log.")
    ] = None,
    cluster: Annotated[str | None, Option(help="Work on Dask: local, or tcp://HOST:PORT.")] = None,
    prior_ctr: Annotated[float, Option(help="Without a log: the click rate of a perfect match.")] = 0.02,
    details: Annotated[
        bool, Option("--details", help="Also print the features, settings and metrics.")
    ] = False,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Fit a model to a click log, a table of ads, or both."""
    o.check_output(output, logs, ads, users, pages, clicks, taxonomy, extractor, graph, judgments)
    old = adrank.load(start) if start else None
    model = adrank.train(
        logs or None,
        ads=ads,
        users=users,
        pages=pages,
        clicks=clicks,
        features=feature or [],
        method=method,
        per_site=per_site,
        negative_rate=negative_rate,
        loss=loss,
        C=c,
        prior_ctr=prior_ctr,
        start=old,
        cluster=cluster,
        retrieval=retrieval.replace(",", " ").split(),
        embeddings=embeddings,
        language=language,
        judgments=judgments,
        relevant_from=relevant_from,
        taxonomy=taxonomy,
        graph=graph or None,
        undirected=undirected,
        extractor=extractor,
        **o.reading(column, ignore, encoding),
    )
    model.save(output)
    say("Saved %s", output)
    if json:
        print_json(model.summary.get("validation", {}) | model.summary)
    elif model is not old:
        show_training(model.summary, details)


def predict(
    model: o.ModelFile,
    logs: o.Logs,
    output: o.Output,
    ads: o.Ads = None,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Write a log's rows with their click rate (ctr) and their score free of position."""
    o.check_table_output(output, model, logs, ads)
    rows = adrank.load(model).write_predictions(logs, output, ads=ads, **o.reading(column, ignore, encoding))
    if json:
        print_json({"rows": rows, "output": str(output)})
    else:
        print_line(f"Wrote {rows:,} rows to {output}")


def evaluate(
    logs: o.OptionalLogs = None,
    model: Annotated[Path | None, Option(help="Without one, the log's own ctr column is measured.")] = None,
    judgments: Annotated[Path | None, Option(help="Measure retrieval on graded queries and ads.")] = None,
    relevant_from: o.RelevantFrom = None,
    report: o.Report = None,
    ads: o.Ads = None,
    clicks: o.Clicks = None,
    negative_rate: o.NegativeRate = 1.0,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Measure a model on a log, or its retrieval on judgments."""
    if judgments and model and not (logs or report):
        result = adrank.load(model).evaluate_judgments(
            judgments, relevant_from=relevant_from, **o.reading(column, ignore, encoding)
        )
        if json:
            print_json(result)
        else:
            show_tables([judgments_table(result)])
        return
    if judgments or not logs:
        raise InputError("Give a log to measure, or else --judgments with --model and without --report.")
    o.check_output(report, logs, model, ads, clicks)
    log_options = {"clicks": clicks, "negative_rate": negative_rate, **o.reading(column, ignore, encoding)}
    if model:
        result = adrank.load(model).evaluate(logs, ads=ads, gains=bool(report), **log_options)
    else:
        result = adrank.evaluate(logs, **log_options)
    if report:
        from adrank.evaluation.reports.page import write_evaluation

        write_evaluation(result, report)
    if json:
        print_json(result)
        return
    tables = evaluation_tables(result)
    for title, groups in (("By position", result["by_position"]), ("By site", result["by_site"])):
        if len(groups) > 1:
            tables.append(calibration_table(title, groups))
    show_tables(tables)


def compare(
    logs: o.Logs,
    ads: o.Ads = None,
    users: o.Users = None,
    pages: o.Pages = None,
    clicks: o.Clicks = None,
    feature: o.Features = None,
    taxonomy: o.Taxonomy = None,
    graph: o.Graph = None,
    undirected: o.Undirected = False,
    method: Annotated[list[str] | None, Option(help=f"Only these, of {o.METHOD_NAMES}.")] = None,
    per_site: o.PerSite = False,
    cold_start: Annotated[
        bool, Option("--cold-start", help="Hold out whole ads, and compare feature sets.")
    ] = False,
    negative_rate: o.NegativeRate = 1.0,
    report: o.Report = None,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Test every method against the baseline on your own log."""
    o.check_output(report, logs, ads, users, pages, clicks)
    result = adrank.compare(
        logs,
        ads=ads,
        users=users,
        pages=pages,
        clicks=clicks,
        features=feature or [],
        taxonomy=taxonomy,
        graph=graph or None,
        undirected=undirected,
        methods=method or [],
        cold_start=cold_start,
        per_site=per_site,
        negative_rate=negative_rate,
        **o.reading(column, ignore, encoding),
    )
    if report:
        from adrank.evaluation.reports.page import write_comparison

        write_comparison(result, report)
    if json:
        print_json(result)
    else:
        show_tables(comparison_tables(result), comparison_notes(result))
