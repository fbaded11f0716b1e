"""Decides the requests that are waiting, together. Nothing here writes to disk."""

import os
from collections import defaultdict
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from adrank.billing.ledger import Ticket
from adrank.catalog.store import owner_of
from adrank.core.errors import InputError
from adrank.core.keys import keys_of
from adrank.core.money import MAX_MONEY, MICROS, NO_MONEY
from adrank.decision.auction import OUTBID
from adrank.decision.exploration import explore
from adrank.decision.parse import Checked
from adrank.decision.pipeline import Round
from adrank.decision.request import DEFAULT_SLOTS, Decision, Id, Request, as_id, parse_request
from adrank.events.log import LoggedAd, LoggedDecision, LoggedPage, LogWriter, Record
from adrank.server.budgets import Purses
from adrank.server.deployment import Arm, Arms
from adrank.server.screening import is_bot
from adrank.server.settings import MAX_CANDIDATES, MAX_ID_LENGTH, MAX_SLOTS, Settings
from adrank.server.tokens import TokenCodec

# The best of the ads that were not shown are logged too.
LOGGED_RIVALS = 10


class ServedRequest(Request, forbid_unknown_fields=True):
    candidates: Annotated[list[Id], Meta(max_length=MAX_CANDIDATES)] | None = None
    slots: Annotated[int, Meta(ge=0, le=MAX_SLOTS)] = DEFAULT_SLOTS
    floor: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="It can only raise the server's.")] = 0.0
    log_user: Annotated[bool, Meta(description="False keeps user_id out of the log.")] = True
    user_agent: Annotated[str, Meta(description="The visitor's. A known bot's request is never billed.")] = ""


class Ranker:
    def __init__(self, settings: Settings, purses: Purses, log: LogWriter) -> None:
        self.settings, self.purses, self.log, self.rng = settings, purses, log, np.random.default_rng()
        self.base_url = settings.public_url.rstrip("/")
        self.chances: np.ndarray | None = None
        self.traffic: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0, 0.0])
        self.dropped = 0  # decisions that the log had no room for

    def parse(self, fields: Any) -> ServedRequest:
        request = parse_request(fields, ServedRequest)
        request.floor, site = max(request.floor, self.settings.floor), as_id(request.site)
        if len(site) > MAX_ID_LENGTH or "\0" in site:
            raise InputError(f"The site is not valid. Give a name of {MAX_ID_LENGTH} characters at most.")
        return request

    def arm_for(self, request: ServedRequest, arms: Arms, codec: TokenCodec) -> Arm:
        """A user stays with one model for as long as an experiment lasts."""
        if len(arms.arms) == 1:
            return arms.arms[0]
        lot = codec.pseudonym(arms.lineup.experiment, as_id(request.user_id)) / 2**63 or self.rng.random()
        return arms.arms[lot < arms.lineup.share]

    def follow_purses(self, arm: Arm, now: float) -> None:
        purses, moment = self.purses, (self.purses.version, int(now))
        if not purses.limited:
            arm.bidding, self.chances = arm.decider, None
        elif moment != arm.limited_at:
            chances = purses.chances(now) if self.settings.pacing else None
            arm.limit_bids(purses.campaigns, purses.limits(chances))
            arm.limited_at, self.chances = moment, None if chances is None or chances.min() == 1 else chances

    def decide(self, arm: Arm, checked: list[Checked], codec: TokenCodec, now: float) -> list[Decision]:
        decided: dict[int, Decision] = {}
        admit = (
            partial(self._admitted, arm, codec) if self.chances is not None or self.purses.capped else None
        )
        for numbers, one in arm.bidding.rounds(checked, now, admit):
            draws, weights = self.rng.random(len(numbers)), arm.novelty[one.batch.ad]
            propensity, explored = explore(
                one.bidders, one.outcome, one.floors, weights, self.settings.explore, draws
            )
            decisions, shown = one.decisions(), iter(one.shown.tolist())
            records: list[Record] = []
            for place, decision in enumerate(decisions):
                rows = [next(shown) for _ in decision.ads]
                for ad, row in zip(decision.ads, rows, strict=True):
                    ad.propensity, ad.explored = propensity.item(row), explored.item(row)
                    if ad.explored and ad.explanation:
                        ad.explanation["price"] = {
                            "rule": "explored",
                            "text": "It is being explored, and pays the floor.",
                        }
                records += self._issue(one, place, rows, decision, codec, arm, now)
            self.dropped += 0 if self.log.add(records) else len(decisions)
            decided.update(zip(numbers, decisions, strict=True))
        return [decided[number] for number in range(len(checked))]

    def _admitted(self, arm: Arm, codec: TokenCodec, request: Request, rows: np.ndarray) -> np.ndarray | None:
        wanted, inventory = None, arm.decider.artifact.inventory
        if self.chances is not None:
            # One draw for a campaign, or a campaign with many ads would nearly always have one in.
            purses = arm.purse_of[rows]
            wanted = (purses * self.rng.random() + self.rng.random()) % 1 < self.chances[purses]
        counts = (
            self.purses.capped.get(codec.pseudonym("user", as_id(request.user_id)))
            if self.purses.capped
            else None
        )
        if counts and (caps := inventory.ads.numbers.get("frequency_cap")) is not None:
            seen = inventory.catalog.index.find(keys_of(counts))
            reached = seen[seen >= 0][np.array(list(counts.values()))[seen >= 0] >= caps[seen[seen >= 0]]]
            wanted = ~np.isin(rows, reached) & (wanted is None or wanted)
        return wanted

    def _issue(
        self,
        one: Round,
        place: int,
        rows: list[int],
        decision: Decision,
        codec: TokenCodec,
        arm: Arm,
        now: float,
    ) -> list[Record]:
        """Gives a decision its id and its tokens, and returns what the log gets."""
        request: Any = one.asked.checked[place].request
        page, ads, caps = (
            one.asked.checked[place].page,
            one.artifact.inventory.ads,
            one.artifact.inventory.ads.numbers.get("frequency_cap"),
        )
        # It starts with the time, so that the ledger's indexes grow at their end.
        number = int(now * 1000).to_bytes(6) + os.urandom(10)
        user, site, given_id = as_id(request.user_id), as_id(request.site), as_id(request.request_id)
        viewer, bot, logged = codec.pseudonym("user", user), is_bot(request.user_agent), []
        decision.request_id, q = given_id or number.hex(), one.q
        for ad, row in zip(decision.ads, rows, strict=True):
            own = one.batch.ad.item(row)
            listed = own < len(ads)
            cap = min(caps.item(own), 2**31) if listed and caps is not None and caps.item(own) > 0 else 0
            owners = [
                owner_of(ads.text(name, own) if listed else None, ad.ad_id)
                for name in ("campaign_id", "advertiser_id")
            ]
            price = max(one.outcome.price.item(row), 0)
            token = codec.seal(
                Ticket(
                    number,
                    ad.position,
                    now,
                    price,
                    ad.ctr,
                    viewer,
                    int(cap),
                    bot,
                    owners[0],
                    owners[1],
                    ad.ad_id,
                    site,
                )
            )
            ad.token, ad.click_url = token, f"{self.base_url}/v1/click/{token}"
            ad.impression_url = f"{self.base_url}/v1/impression/{token}"
            logged.append(
                LoggedAd(
                    ad.ad_id, ad.bid, q.item(row), ad.position, ad.ctr, ad.price, ad.propensity, ad.explored
                )
            )
        page_id = (as_id(request.page.id) or f"#{page.digest}") if request.page else ""
        record = LoggedDecision(
            *(number.hex(), now, decision.model, logged + _rivals(one, place), request.slots, request.floor),
            request_id=given_id,
            query=as_id(request.query),
            page_id=page_id,
            keywords=page.keywords,
            user_id=user if request.log_user else "",
            site=site,
            context=request.context or {},
            categories=list(map(as_id, request.categories or ())),
            bot=bot,
            experiment=arm.experiment,
            challenger=arm.is_challenger,
        )
        if not bot:
            counts = self.traffic[self.purses.calendar.day(now).name, site]
            counts[:] = counts[0] + 1, counts[1] + bool(rows), counts[2] + sum(ad.ctr for ad in decision.ads)
        if not page_id or page_id in self.log.pages:
            return [record]
        self.log.pages.add(page_id)
        return [_logged_page(one, place, page_id), record]


def _rivals(one: Round, place: int) -> list[LoggedAd]:
    """The next in the auction's order, one for each advertiser."""
    offsets, q, bids, outcome = one.batch.offsets, one.q, one.bidders.bid, one.outcome
    rows = outcome.order[offsets[place] : offsets[place + 1]]
    rows = rows[outcome.position[rows] == OUTBID][:LOGGED_RIVALS]
    offers = [NO_MONEY] * len(rows) if bids is None else bids[rows].tolist()
    return [
        LoggedAd(ad_id, None if bid == NO_MONEY else bid / MICROS, round(rate, 6))
        for ad_id, bid, rate in zip(one.ids_of(place, rows), offers, q[rows].tolist(), strict=True)
    ]


def _logged_page(one: Round, place: int, page_id: str) -> LoggedPage:
    request, page, _ = one.asked.checked[place]
    given: Any = request.page
    categories = list(map(as_id, given.categories or ()))
    if page.text:
        return LoggedPage(page_id, given.url or "", page.text.title, page.text.body, categories)
    spellings, terms = one.artifact.vocabulary.language.lexicon.spellings, page.encoded.texts.terms.tfidf
    words = [spellings[word] for word in terms.take(np.array([page.row])).columns.tolist()]
    return LoggedPage(page_id, text=". ".join(page.keywords + words), categories=categories)
