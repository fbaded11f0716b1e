"""Commands that look after a server's state folder."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adrank.cli import options as o
from adrank.cli.output import print_json, print_line, print_result

# Within this time the workers write what they still hold.
LOG_SECONDS = 0.5


def backup(
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
    state: o.StateFolder = o.DEFAULT_STATE,
) -> None:
    """Copy the state while the server runs. The copy can be served from."""
    opened = o.open_state(state)
    opened.back_up(output)
    print_line(
        f"Wrote {output}" + (". The ledger is in PostgreSQL: use pg_dump." if opened.marker.ledger else "")
    )


def rotate(
    state: o.StateFolder = o.DEFAULT_STATE,
    revoke: Annotated[bool, Option("--revoke", help="After a leak: bill no earlier token.")] = False,
) -> None:
    """Seal tokens with a new secret."""
    o.open_state(state).rotate(revoke)
    print_line(
        "New tokens have a new secret. Earlier ones " + ("are not billed." if revoke else "stay good.")
    )


def erase(
    user: Annotated[str, Argument(metavar="USER_ID")],
    state: o.StateFolder = o.DEFAULT_STATE,
    json: o.Json = False,
) -> None:
    """Remove a user from the log and the ledger."""
    from adrank.server.operations import erase_user

    opened = o.open_state(state)
    time.sleep(LOG_SECONDS)
    count = erase_user(opened, user.strip())
    print_result({"erased": count}, f"Erased {count:,} requests. Train again to forget them.", json)


def export(
    user: Annotated[str, Argument(metavar="USER_ID")],
    state: o.StateFolder = o.DEFAULT_STATE,
    json: o.Json = False,
) -> None:
    """Print what is held about a user, as JSON."""
    from adrank.server.operations import export_user

    opened = o.open_state(state)
    time.sleep(LOG_SECONDS)
    print_json(export_user(opened, user.strip()))
