"""A server's part of a decision's last stage: tokens, reservations, the log and the traffic counts."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, NamedTuple, cast

import numpy as np
from msgspec import Meta

from adrank.billing.events import Ticket
from adrank.billing.upkeep import Traffic
from adrank.catalog.ids import STAND_IN
from adrank.core.calendar import HOUR
from adrank.core.money import MAX_MONEY
from adrank.decision.parse import ParsedRequest
from adrank.decision.request import DEFAULT_SLOTS, Decision, Id, Page, Request, as_id
from adrank.decision.trace import Trace
from adrank.events.log import LoggedAd, LoggedDecision, LoggedPage, Record
from adrank.features.encoding import plain_query
from adrank.io.limits import MAX_ID_BYTES
from adrank.server.screening import is_bot
from adrank.server.settings import MAX_REPORTED_QUERY, MAX_SERVED_CANDIDATES, MAX_SERVED_SLOTS

if TYPE_CHECKING:
    from adrank.server.worker import Worker


class ServedRequest(Request, forbid_unknown_fields=True):
    """A request for ads. A field that is null has its default."""

    candidates: Annotated[list[Id], Meta(max_length=MAX_SERVED_CANDIDATES)] | None = None
    slots: Annotated[int, Meta(ge=0, le=MAX_SERVED_SLOTS)] = DEFAULT_SLOTS
    floor: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="It can only raise the server's.")] = 0.0
    log_user: Annotated[bool, Meta(description="False keeps user_id out of the log and of attribution.")] = (
        True
    )
    user_agent: Annotated[str, Meta(description="The visitor's. A known bot's request is never billed.")] = ""


class Arm(NamedTuple):
    """Which side of an experiment a decision belongs to."""

    experiment: str
    is_challenger: bool


class AnonymousForecast:
    """Each ad's clicks that a worker has predicted this hour, on requests without a user or an address."""

    def __init__(self) -> None:
        self._hour = 0.0
        self._clicks: dict[str, float] = defaultdict(float)

    def add(self, ad_id: str, ctr: float, now: float) -> float:
        """Returns the ad's sum so far."""
        if now // HOUR != self._hour:
            self._hour = now // HOUR
            self._clicks.clear()
        self._clicks[ad_id] += ctr
        return self._clicks[ad_id]


class _Terms(NamedTuple):
    """What a token takes from its row of a batch."""

    row: int
    price: int
    cap: int
    daily_budget: int
    total_budget: int


class BatchJournal:
    """It logs and reserves nothing until `commit`, so a batch that fails can be decided again."""

    def __init__(self, worker: Worker, arm: Arm, forecast: AnonymousForecast) -> None:
        self._worker = worker
        self._links = f"{worker.settings.public_url.rstrip('/')}/v1"
        self._arm = arm
        self._forecast = forecast
        self._records: list[Record] = []
        self._pages: set[str] = set()
        self._reservations: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)  # by site

    def enter(self, trace: Trace, decisions: list[Decision]) -> None:
        shown = trace.outcome.shown
        prices = np.maximum(trace.outcome.price.take(shown), 0)
        caps, campaigns, advertisers = trace.engine.inventory.delivery_columns(
            ("caps", "campaigns", "advertisers"), trace.candidates.rows.take(shown)
        )
        budgets = trace.engine.accounts.campaigns.get(campaigns, ["daily_budget", "total_budget"]).tolist()
        columns = zip(shown.tolist(), prices.tolist(), caps.tolist(), budgets, strict=True)
        terms = (_Terms(row, price, cap, *limits) for row, price, cap, limits in columns)
        click_chances = []
        for number, decision in enumerate(decisions):
            click_chances += self._enter(trace, number, decision, [next(terms) for _ in decision.ads])
        self._reservations.append(
            (campaigns, advertisers, prices * click_chances, trace.requests.conditions.now)
        )

    def _enter(self, trace: Trace, number: int, decision: Decision, terms: list[_Terms]) -> list[float]:
        """Returns the chance of a billable click on each of the decision's ads."""
        parsed = trace.requests.parsed[number]
        request = cast(ServedRequest, parsed.request)
        user_id = as_id(request.user_id)
        codec = self._worker.codec
        record = LoggedDecision(
            id=parsed.decision_id,
            time=trace.requests.conditions.now,
            model=decision.model,
            ads=_logged_ads(trace, number, decision, terms),
            slots=request.slots,
            floor=request.floor,
            request_id=as_id(request.request_id),
            query=as_id(request.query),
            page_id=(as_id(request.page.id) or f"#{parsed.page.digest}") if request.page else "",
            keywords=parsed.page.keywords,
            user_id=user_id if request.log_user else "",
            address=self._worker.address_pseudonym(request.ip),
            site=as_id(request.site),
            context=request.context or {},
            categories=list(map(as_id, request.categories or ())),
            bot=is_bot(request.user_agent),
            experiment=self._arm.experiment,
            challenger=self._arm.is_challenger,
        )
        viewer = codec.pseudonym("user", user_id)
        self._issue_tokens(decision, record, terms, viewer, request.log_user)
        if (
            request.page
            # A page without text or ads must not become one that a later model knows.
            and (parsed.page.text or decision.ads)
            and record.page_id not in self._worker.log.pages
            and record.page_id not in self._pages
        ):
            self._pages.add(record.page_id)
            self._records.append(_logged_page(trace, parsed, request.page, record.page_id))
        self._records.append(record)
        if record.bot:
            return [0.0] * len(terms)
        self.traffic[record.site].add(1, bool(terms), sum([ad.ctr for ad in decision.ads]))
        chance_of = self._worker.chances.of_token
        return [chance_of(ad.ad_id, ad.ctr, viewer, record.address, record.time) for ad in decision.ads]

    def _issue_tokens(
        self, decision: Decision, record: LoggedDecision, terms: list[_Terms], viewer: int, log_user: bool
    ) -> None:
        decision_id = bytes.fromhex(record.id)
        is_anonymous = not (viewer or record.address or record.bot)
        query = plain_query(record.query.replace("\0", " "))
        for ad, of_ad in zip(decision.ads, terms, strict=True):
            product = ad.product_id or ""
            ticket = Ticket(
                decision=decision_id,
                position=ad.position,
                time=record.time,
                price=of_ad.price,
                ctr=ad.ctr,
                viewer=viewer,
                cap=of_ad.cap,
                from_bot=record.bot,
                campaign=ad.campaign_id or STAND_IN + ad.ad_id,
                advertiser=ad.advertiser_id or STAND_IN + ad.ad_id,
                ad=ad.ad_id,
                site=record.site,
                address=record.address,
                daily_budget=of_ad.daily_budget,
                total_budget=of_ad.total_budget,
                issuer=self._worker.issuer,
                expected_clicks=self._forecast.add(ad.ad_id, ad.ctr, record.time) if is_anonymous else 0.0,
                product=product if len(product.encode()) <= MAX_ID_BYTES else "",
                query=query if len(query) <= MAX_REPORTED_QUERY else "",
                log_user=log_user,
            )
            ad.token = self._worker.codec.seal(ticket)
            ad.click_url = f"{self._links}/click/{ad.token}"
            ad.impression_url = f"{self._links}/impression/{ad.token}"

    def commit(self) -> bool:
        """Reserves for the tokens, and hands the records to the log. Returns False if it has no room."""
        for reservation in self._reservations:
            self._worker.reservations.add(*reservation)
        if is_logged := self._worker.log.add(self._records):
            self._worker.log.pages |= self._pages
        return is_logged


def _logged_ads(trace: Trace, number: int, decision: Decision, terms: list[_Terms]) -> list[LoggedAd]:
    """Returns the ads that are shown, and then the best rivals."""
    q = trace.predictions.q
    shown = [
        LoggedAd(
            ad_id=ad.ad_id,
            bid=ad.bid,
            q=q.item(of_ad.row),
            position=ad.position,
            ctr=ad.ctr,
            price=ad.price,
            propensity=ad.propensity,
            explored=ad.explored,
        )
        for ad, of_ad in zip(decision.ads, terms, strict=True)
    ]
    rivals = [row for row in trace.outcome.rivals[number].tolist() if row >= 0]
    rates = [int(q.item(row) * 1e6 + 0.5) / 1e6 for row in rivals]
    return [*shown, *map(LoggedAd, trace.ad_ids(number, rivals), trace.bids_of(rivals), rates, strict=True)]


def _logged_page(trace: Trace, parsed: ParsedRequest, given: Page, page_id: str) -> LoggedPage:
    page = parsed.page
    categories = list(map(as_id, given.categories or ()))
    if page.text:
        return LoggedPage(
            page_id, url=given.url or "", title=page.text.title, text=page.text.body, categories=categories
        )
    lexicon = trace.engine.artifact.vocabulary.language.lexicon
    terms = page.table.texts.terms.tfidf.take(np.array([page.row])).columns
    words = [*page.keywords, *map(lexicon.spelling, terms.tolist())]
    return LoggedPage(page_id, text=". ".join(words), categories=categories)
