"""What an operator does to a state folder, whether or not its server runs."""

import re
import time

from adrank.billing.ledger import credit
from adrank.catalog.ads import AdStore
from adrank.catalog.sync import NewAds, sync_ads
from adrank.core.errors import InputError
from adrank.core.money import MICROS
from adrank.core.progress import warn
from adrank.index.rules import check_keywords
from adrank.io.entities import read_entities
from adrank.io.files import Source
from adrank.io.schema import ADS, ReadOptions, check_names_used
from adrank.io.state import Secrets, State
from adrank.models.deployed import serving_model
from adrank.server.settings import is_web_address
from adrank.server.tokens import TokenCodec


def sync_file(state: State, source: Source, options: ReadOptions, force: bool = False) -> int:
    """Reads a file as the model's own ads were read, makes it the server's ads, and returns their number."""
    model = serving_model(state)
    table, frame = read_entities(
        source, ADS, model.artifact.read_options.changed(options) if model else options
    )
    check_names_used(options, frame.headers)
    for keywords in table.only(["keywords", "negative_keywords"]).labels.values():
        check_keywords(keywords.names.tolist())
    if dead_ends := [url for url in table.texts("url") if url and not is_web_address(url)]:
        message = "%s ads have a url such as %r, which is not http(s). Their clicks lead nowhere."
        warn(message, len(dead_ends), dead_ends[0][:80])
    sync_ads(AdStore(state), NewAds(table, frame.values.columns), force, time.time())
    return len(table)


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
    return credit(state.database, decision, position, reason, time.time()) / MICROS
