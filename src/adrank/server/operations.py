"""What an operator does to a state folder, whether or not its server runs."""

import re
import time

from adrank.billing.ledger import credit
from adrank.catalog.store import AdStore, StoredAds
from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.core.progress import warn
from adrank.index.eligibility import keyword_clauses
from adrank.io.entities import read_entities
from adrank.io.files import Source
from adrank.io.schema import ADS, ReadOptions, check_names_used
from adrank.io.state import Secrets, State
from adrank.models.deployed import serving_model
from adrank.server.settings import is_web_address
from adrank.server.tokens import TokenCodec


def sync_ads(state: State, source: Source, changes: ReadOptions) -> int:
    """The file is read as the model's own ads were."""
    model = serving_model(state)
    table, frame = read_entities(source, ADS, model.artifact.reading.changed(changes) if model else changes)
    check_names_used(changes, frame.headers)
    keyword_clauses(table)
    if strange := [url for url in table.texts("url") if url and not is_web_address(url)]:
        warn(
            "%s ads have a url such as %r, which is not http(s). Their clicks lead nowhere.",
            len(strange),
            strange[0][:80],
        )
    AdStore(state.database).replace(StoredAds(table, True), time.time())
    return len(table)


def credit_click(state: State, click: str, reason: str) -> float:
    """`click` is an id, a token or a click URL."""
    if found := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,4})", click.strip()):
        decision, position = bytes.fromhex(found[1]), int(found[2])
    elif opened := TokenCodec(state.read("secrets.json", Secrets)).open(click.strip().rpartition("/")[2]):
        decision, position = opened[0].decision, opened[0].position
    else:
        raise InputError("This is no token of this server, nor an id from `adrank spend --by click`.")
    return credit(state.database, decision, position, reason, time.time()) / MICROS
