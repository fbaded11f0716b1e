"""The adrank command. Each command imports what it needs when it runs."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from adrank import __version__
from adrank.cli import catalog, keywords, learning, market, ranking, serving, social, state, what_if
from adrank.cli.output import Progress, inert
from adrank.core.errors import InputError, Unavailable
from adrank.core.progress import logger

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add_commands(group: typer.Typer, *commands: Callable[..., None]) -> None:
    for command in commands:
        # In the group `ads`, `sync_ads` is `sync`.
        group.command(command.__name__.removesuffix(f"_{group.info.name}").replace("_", "-"))(command)


def _add_group(name: str, purpose: str, *commands: Callable[..., None]) -> None:
    group = typer.Typer(name=name, no_args_is_help=True)
    _add_commands(group, *commands)
    app.add_typer(group, name=name, help=purpose)


_add_commands(app, market.demo, market.simulate, learning.inspect, learning.train, learning.predict)
_add_commands(app, learning.evaluate, learning.compare, what_if.what_if, ranking.rank)
_add_commands(app, serving.serve, serving.spend, serving.credit, serving.swap, serving.experiment)
_add_group("social", "Reach, and whom to target.", social.reach, social.compare, social.predict, social.seeds)
_add_group("ads", "A server's inventory.", catalog.sync_ads, catalog.export_ads)
_add_group("products", "A server's products.", catalog.sync_products)
_add_group("state", "Look after a server's state.", state.backup, state.rotate, state.erase, state.export)
_add_group("keywords", "Find what pages are about.", keywords.extract, keywords.train, keywords.compare)
_PROGRESS = Progress()


def _print_version(requested: bool) -> None:
    if requested:
        print(f"adrank {__version__}")
        raise typer.Exit


@app.callback()
def adrank(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Ranked, priced ads from an ad inventory and click logs."""


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. It exits with 2 for bad input, and with 1 if something it needs is unavailable."""
    # Imports make many objects and no garbage, and collecting after each 700 costs a fifth of a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    logger.addHandler(_PROGRESS)
    logger.setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="adrank")
    except (InputError, Unavailable) as error:
        print(f"Error: {inert(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
