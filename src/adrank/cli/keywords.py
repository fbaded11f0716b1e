"""Defines the `adrank keywords` commands: extract, train and compare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import adrank
from adrank.cli import options as o
from adrank.cli.output import print_json, print_line, print_table
from adrank.evaluation.reports.tables import keyword_systems_table

Labelled = Annotated[list[Path], Argument(metavar="DOCS", help="A table with text or html, and keywords.")]


def extract(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="HTML, text, or tables of documents.")],
    top: Annotated[int, Option(help="How many keywords.")] = 10,
    model: Annotated[
        list[Path] | None, Option(help="Your own extractor, or an ad model whose keywords and queries count.")
    ] = None,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Find the phrases that each document is about."""
    reading = o.reading(column, ignore, encoding)
    for document in adrank.extract_keywords(files, top=top, model=model, **reading):
        if json:
            print_json(document)
            continue
        print_line(document["id"])
        for keyword in document["keywords"]:
            print_line(f"  {keyword['score']:.3f}  {keyword['text']}")


def train(
    documents: Labelled,
    output: o.Output,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Fit an extractor to your own labelled documents."""
    o.check_output(output, documents)
    extractor = adrank.train_keywords(documents, **o.reading(column, ignore, encoding))
    extractor.save(output)
    if json:
        print_json(extractor.summary)
    else:
        counts = (f"{count:,} {name.replace('_', ' ')}" for name, count in extractor.summary.items())
        print_line(f"Saved {output}: {', '.join(counts)}")


def compare(
    documents: Labelled,
    model: Annotated[Path | None, Option(help="An ad model, whose queries are the query log.")] = None,
    column: o.Columns = None,
    ignore: o.Ignore = None,
    encoding: o.Encoding = None,
    json: o.Json = False,
) -> None:
    """Cross-validate the paper's four systems and the default extractor."""
    result = adrank.compare_keywords(documents, model=model, **o.reading(column, ignore, encoding))
    if json:
        print_json(result)
        return
    print_table(*keyword_systems_table(result))
    candidates = result["candidates"]
    print_line(
        f"Patterns leave {candidates['POS']:,.0f} candidates a document "
        f"of {candidates['NGram']:,.0f} n-grams: {result['candidate_reduction']:.0%} fewer."
    )
