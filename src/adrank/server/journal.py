"""A server's part of a decision's last stage: its tokens, and what the log and the traffic counts get."""

from collections import defaultdict
from typing import Annotated, NamedTuple, cast

import numpy as np
from msgspec import Meta

from adrank.billing.events import Ticket
from adrank.billing.upkeep import Traffic
from adrank.catalog.ids import STAND_IN
from adrank.core.money import MAX_MONEY
from adrank.decision.parse import ParsedRequest
from adrank.decision.request import DEFAULT_SLOTS, Decision, Id, Page, Request, as_id
from adrank.decision.trace import Trace
from adrank.events.log import LoggedAd, LoggedDecision, LoggedPage, LogWriter, Record
from adrank.server.screening import is_bot
from adrank.server.settings import MAX_SERVED_CANDIDATES, MAX_SERVED_SLOTS
from adrank.server.tokens import TokenCodec


class ServedRequest(Request, forbid_unknown_fields=True):
    """A request for ads. A field that is null has its default."""

    candidates: Annotated[list[Id], Meta(max_length=MAX_SERVED_CANDIDATES)] | None = None
    slots: Annotated[int, Meta(ge=0, le=MAX_SERVED_SLOTS)] = DEFAULT_SLOTS
    floor: Annotated[float, Meta(ge=0, le=MAX_MONEY, description="It can only raise the server's.")] = 0.0
    log_user: Annotated[bool, Meta(description="False keeps user_id out of the log.")] = True
    user_agent: Annotated[str, Meta(description="The visitor's. A known bot's request is never billed.")] = ""


class Arm(NamedTuple):
    """Which side of an experiment a decision belongs to."""

    experiment: str
    is_challenger: bool


class BatchJournal:
    """Collects the records of one batch, so that a batch that fails leaves none."""

    def __init__(self, codec: TokenCodec, public_url: str, arm: Arm, log: LogWriter) -> None:
        self._codec = codec
        self._links = f"{public_url.rstrip('/')}/v1"
        self._arm = arm
        self._log = log
        self._records: list[Record] = []
        self._pages: set[str] = set()
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)  # by site

    def enter(self, trace: Trace, number: int, rows: list[int], decision: Decision) -> None:
        parsed = trace.requests.parsed[number]
        request = cast(ServedRequest, parsed.request)
        record = LoggedDecision(
            id=parsed.decision_id,
            time=trace.requests.conditions.now,
            model=decision.model,
            ads=_logged_ads(trace, number, rows, decision),
            slots=request.slots,
            floor=request.floor,
            request_id=as_id(request.request_id),
            query=as_id(request.query),
            page_id=(as_id(request.page.id) or f"#{parsed.page.digest}") if request.page else "",
            keywords=parsed.page.keywords,
            user_id=as_id(request.user_id) if request.log_user else "",
            site=as_id(request.site),
            context=request.context or {},
            categories=list(map(as_id, request.categories or ())),
            bot=is_bot(request.user_agent),
            experiment=self._arm.experiment,
            challenger=self._arm.is_challenger,
        )
        self._issue_tokens(
            trace, rows, decision, record, self._codec.pseudonym("user", as_id(request.user_id))
        )
        if request.page and record.page_id not in self._log.pages and record.page_id not in self._pages:
            self._pages.add(record.page_id)
            self._records.append(_logged_page(trace, parsed, request.page, record.page_id))
        self._records.append(record)
        if not record.bot:
            self.traffic[record.site].add(1, bool(rows), sum(ad.ctr for ad in decision.ads))

    def _issue_tokens(
        self, trace: Trace, rows: list[int], decision: Decision, record: LoggedDecision, viewer: int
    ) -> None:
        for ad, row in zip(decision.ads, rows, strict=True):
            segment, ad_row = trace.locate(row)
            ticket = Ticket(
                decision=bytes.fromhex(record.id),
                position=ad.position,
                time=record.time,
                price=max(trace.outcome.price.item(row), 0),
                ctr=ad.ctr,
                viewer=viewer,
                cap=segment.delivery.caps.item(ad_row),
                from_bot=record.bot,
                campaign=ad.campaign_id or STAND_IN + ad.ad_id,
                advertiser=ad.advertiser_id or STAND_IN + ad.ad_id,
                ad=ad.ad_id,
                site=record.site,
            )
            ad.token = self._codec.seal(ticket)
            ad.click_url = f"{self._links}/click/{ad.token}"
            ad.impression_url = f"{self._links}/impression/{ad.token}"

    def commit(self) -> bool:
        """Hands the records to the log. Returns False if it has no room for them."""
        if is_logged := self._log.add(self._records):
            self._log.pages |= self._pages
        return is_logged


def _logged_ads(trace: Trace, number: int, rows: list[int], decision: Decision) -> list[LoggedAd]:
    """Returns the ads that are shown, and then the best rivals."""
    q = trace.predictions.q
    shown = [
        LoggedAd(
            ad_id=ad.ad_id,
            bid=ad.bid,
            q=q.item(row),
            position=ad.position,
            ctr=ad.ctr,
            price=ad.price,
            propensity=ad.propensity,
            explored=ad.explored,
        )
        for ad, row in zip(decision.ads, rows, strict=True)
    ]
    rivals = trace.outcome.rivals[number]
    rivals = rivals[rivals >= 0]
    columns = (trace.ad_ids(number, rivals), trace.bids_of(rivals), q.take(rivals).round(6).tolist())
    return [*shown, *map(LoggedAd, *columns, strict=True)]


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
