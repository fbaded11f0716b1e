"""Defines and checks the arguments that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adrank.core.errors import InputError

# Typer does not look inside a `type` alias, so these are plain assignments.
# Logs are text, because a Path would lose the second slash of s3://.
Logs = Annotated[list[str], Argument(metavar="LOG...", help="Click logs: files or folders.")]
OptionalLogs = Annotated[list[str] | None, Argument(metavar="[LOG...]", help="Click logs: files or folders.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `adrank train` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Report = Annotated[Path | None, Option(help="Also write an HTML report here.")]
Ads = Annotated[list[Path] | None, Option(help="The ads table.")]
Users = Annotated[list[Path] | None, Option(help="The users table.")]
Pages = Annotated[list[Path] | None, Option(help="The pages table.")]
Clicks = Annotated[list[Path] | None, Option(help="Clicks in a file of their own, by request_id and ad_id.")]
RelevantFrom = Annotated[float | None, Option(help="The lowest relevant grade.", show_default="the middle")]
Taxonomy = Annotated[Path | None, Option(help="Categories for the ads, pages and queries that have none.")]
Graph = Annotated[list[Path] | None, Option(help="Who can influence whom, to learn from friends' clicks.")]
Undirected = Annotated[bool, Option("--undirected", help="The graph's edges go both ways.")]
Features = Annotated[
    list[str] | None, Option(metavar="COL", help="A further column of the log to learn from.")
]
Columns = Annotated[list[str] | None, Option(metavar="NAME=THEIRS", help="Which of your columns is ours.")]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out.")]
Encoding = Annotated[str | None, Option(help="The text files' encoding, where it is not detected.")]
PerSite = Annotated[bool, Option("--per-site", help="A model for each site that has enough clicks.")]
NegativeRate = Annotated[float, Option(help="The share of non-clicks that the log kept.")]
StateFolder = Annotated[Path, Option("--state", metavar="DIR", help="The server's state folder.")]
DEFAULT_STATE = Path("adrank-state")
METHOD_NAMES = "auto, pairwise, svm, lr, baseline, listwise, combined or boosted"


def open_state(folder: Path) -> Any:
    from adrank.io.state import State

    return State(folder)


def pairs(option: str, arguments: list[str] | None) -> dict[str, str]:
    """Parses the NAME=VALUE arguments of a repeated option."""
    values = {}
    for pair in arguments or []:
        name, equals, value = pair.partition("=")
        if not (name and equals and value):
            raise InputError(f"{option} {pair}: this is no pair. Write it as NAME=VALUE.")
        values[name.strip()] = value
    return values


def reading(column: list[str] | None, ignore: list[str] | None, encoding: str | None) -> dict[str, Any]:
    """Turns the options on how to read tables into the Python API's keywords."""
    return {"columns": pairs("--column", column), "ignore": ignore or [], "encoding": encoding}


def check_output(output: Path | None, *inputs: Sequence[str | Path] | Path | None) -> None:
    """Fails before a long job, and never lets a result replace an input."""
    from adrank.io.atomic import check_writable

    if output is None:
        return
    check_writable(output)
    for argument in inputs:
        paths = argument if isinstance(argument, Sequence) else [argument]
        for path in paths:
            if path and Path(path).is_file() and output.exists() and output.samefile(path):
                raise InputError(
                    f"{output}: this is also an input, which would be lost. Choose another name."
                )


def check_table_output(output: Path | None, *inputs: Sequence[str | Path] | Path | None) -> None:
    """Does what `check_output` does, and also checks that the name is that of a table format."""
    from adrank.io.writing import output_format

    check_output(output, *inputs)
    if output:
        output_format(output)
