"""What an operator does to a state folder, whether or not its server runs."""

import re
import time
from typing import Any

from adrank.billing import users
from adrank.billing.ledger import credit, stored_rules
from adrank.catalog.ad_store import AdStore
from adrank.catalog.changes import COMMAND_LINE, Change, record_change
from adrank.catalog.sync import NewAds, SyncReport, sync_ads
from adrank.core.errors import InputError, Unavailable
from adrank.core.money import MICROS
from adrank.core.progress import warn
from adrank.events import log as event_log
from adrank.index.rules import check_keywords
from adrank.io.atomic import locked
from adrank.io.entities import read_entities
from adrank.io.files import Source
from adrank.io.local_times import in_zone
from adrank.io.schema import ADS, ReadOptions, check_names_used
from adrank.io.state import Models, Secrets, State
from adrank.models.deployed import serving_model
from adrank.server.status import SUPERVISOR, StatusBoard
from adrank.server.tokens import TokenCodec

# A server that fails to take up a change for this long is given up on.
TROUBLE_SECONDS = 5
_LIKE_MONEY = re.compile(r"(^|_)(bid|budget|cpc)(_|$)")


def sync_file(state: State, source: Source, options: ReadOptions, force: bool = False) -> SyncReport:
    """Reads a file as the model's own ads were read, and makes it the server's ads."""
    model = serving_model(state)
    table, frame = read_entities(
        source, ADS, model.artifact.read_options.changed(options) if model else options
    )
    check_names_used(options, frame.headers)
    for keywords in table.only(["keywords", "negative_keywords"]).labels.values():
        check_keywords(keywords.names.tolist())
    for name in filter(_LIKE_MONEY.search, frame.features):
        warn("The column %s is read as a feature. If it is a bid or a budget, name it with --column.", name)
    ads = NewAds(in_zone(table, state.calendar.zone), frame.values.columns)
    return sync_ads(AdStore(state), ads, force, time.time())


def credit_click(state: State, click: str, reason: str) -> float:
    """`click` is an id, a token or a click URL."""
    click = click.strip()
    if click_id := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,4})", click):
        decision = bytes.fromhex(click_id[1])
        position = int(click_id[2])
    elif token := TokenCodec(state.read("secrets.json", Secrets)).open(click.rpartition("/")[2]):
        decision = token.ticket.decision
        position = token.ticket.position
    else:
        raise InputError("This is no token of this server, nor an id from `adrank spend --by click`.")
    rules = stored_rules(state.database)
    now = time.time()
    with state.database.writing() as transaction:
        entry = credit(transaction, (decision, position), reason, rules, now)
        fields = {"amount": entry.charged / MICROS, "reason": reason}
        subject = f"click {decision.hex()}-{position}"
        record_change(transaction, Change(now, COMMAND_LINE, "credit", subject, fields, entry.advertiser))
    return entry.charged / MICROS


def erase_user(state: State, user_id: str) -> int:
    """Removes a user from the ledger and the log. Returns how many requests the log had."""
    with state.database.writing() as transaction:
        users.forget(transaction, _viewer(state, user_id))
        record_change(transaction, Change(time.time(), COMMAND_LINE, "erase", "a user"))
    return event_log.erase(state.log, user_id)


def export_user(state: State, user_id: str) -> dict[str, Any]:
    """Returns what the log and the ledger hold about a user, without the bids and rates of ads."""
    with state.database.reading() as reader:
        in_ledger = users.data_of(reader, _viewer(state, user_id))
    return {"user_id": user_id, "requests": event_log.requests_of(state.log, user_id)} | in_ledger


def _viewer(state: State, user_id: str) -> int:
    return TokenCodec(state.read("secrets.json", Secrets)).pseudonym("user", user_id)


def wait_until_live(state: State, seconds: float = 600) -> bool:
    """Waits until every worker serves the ads and models that the state names. False if no server runs."""
    models = state.read("models.json", Models)
    generation = state.database.counters().generation
    deadline = time.monotonic() + seconds
    untroubled_at = time.monotonic()
    cause = "See what it prints."
    while time.monotonic() < min(deadline, untroubled_at + TROUBLE_SECONDS):
        with locked(state.folder / ".running", wait=0) as is_free:
            if is_free:
                return False
        board = StatusBoard(state)
        is_overtaken = state.read("models.json", Models).serving != models.serving
        if all(
            worker.generation >= generation
            and (is_overtaken or (worker.models, worker.share) == (models.serving, models.share))
            for worker in board.statuses()[SUPERVISOR + 1 :]
        ):
            return True
        troubles = board.troubles()
        if trouble := troubles.get("index") or troubles.get("models"):
            cause = trouble
        else:
            untroubled_at = time.monotonic()
        time.sleep(0.05)
    raise Unavailable(f"The change is stored, but the server has not taken it up. {cause}")
