"""From a request to a decision: candidates, scores, the auction, and the click rates of what is shown."""

import os
import time
from decimal import ROUND_CEILING, Decimal
from functools import cached_property, lru_cache

import numpy as np

from adrank.auction.second_price import Bidders, run_auctions
from adrank.data.batch import Batch
from adrank.data.keys import keys_of
from adrank.data.ragged import INDEX
from adrank.data.table import MICROS
from adrank.features.encoding import BLANK, Encoded, Scene, query_table
from adrank.metrics.clicks import sigmoid
from adrank.model.candidates import Finder, ask_of
from adrank.model.content import Content
from adrank.model.context import context_table, page_table
from adrank.model.explaining import Explainer
from adrank.model.inventory import advertisers_of
from adrank.model.request import Decision, RankedAd, Request, as_id
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

_FIRST = np.zeros(1, INDEX)


@lru_cache(256)
def micros_at_least(amount: float) -> int:
    """A floor is never rounded down. Noise beyond the ninth decimal, as in 0.1 + 0.2, is not an amount."""
    return int((Decimal(f"{amount:.9f}") * MICROS).to_integral_value(ROUND_CEILING))


class Decider:
    def __init__(self, content: Content, name: str) -> None:
        self.content, self.name = content, name

    @cached_property
    def blanks(self) -> dict[str, Encoded]:
        return {side: self.content.vocabulary.encode(side, BLANK) for side in ("query", "context")}

    def finder(self, request: Request, now: float | None = None) -> Finder:
        content, page = self.content, request.page
        sides, rows = {"ad": content.inventory.catalog.encoded, **self.blanks}, {"query": _FIRST}
        ids = {"user": request.user_id, "site": request.site, "page": page.id if page else None}
        for side, given in ids.items():
            catalog = content.catalogs[side]
            sides[side], rows[side] = catalog.encoded, catalog.rows_of(keys_of([as_id(given)]))
        corrected = ""
        if query := as_id(request.query):
            (corrected,) = content.vocabulary.language.corrected([query.casefold()])
            document = Document.of([[" ".join(corrected.split())]], [1.0], Tokeniser())
            sides["query"] = content.vocabulary.encode("query", query_table([query]), document)
        if page and (page.url or page.title or page.text or page.html or page.categories):
            stored = sides["page"].texts.terms.tfidf.offsets[rows["page"][0] :]
            if stored[0] == stored[1] or page.text or page.html:
                sides["page"], rows["page"] = content.vocabulary.encode("page", page_table(page)), _FIRST
        if request.context and content.vocabulary.encoders["context"].fields:
            sides["context"] = content.vocabulary.encode(
                "context", context_table(request.context, content.reading)
            )
        ask = ask_of(
            content, request, corrected, micros_at_least(request.floor), time.time() if now is None else now
        )
        return Finder(content, Scene(**sides), rows, ask)

    def decide(self, request: Request, now: float | None = None) -> Decision:
        inventory, predictor = self.content.inventory, self.content.predictor
        decision = Decision(as_id(request.request_id) or os.urandom(16).hex(), self.name, [])
        finder = self.finder(request, now)
        scene, asker, floor, candidates = (
            finder.scene,
            finder.asker,
            finder.ask.floor,
            finder.candidates(request),
        )
        ad = candidates.rows
        if request.explain:
            decision.lost = [{"ad_id": ad_id, "reason": reason} for ad_id, reason in candidates.refused]
        if not len(ad):
            return decision
        batch = Batch.of(np.array([0, len(ad)], INDEX), ad=ad, **asker)
        scores, columns = predictor.scores(batch, scene)
        bids = None if inventory.bids is None else inventory.bids[ad]
        # Candidates come in order of id.
        bidders = Bidders(
            batch.offsets,
            sigmoid(scores),
            bids,
            advertisers_of(scene.ad, ad, candidates.keys),
            np.arange(len(ad)),
        )
        outcome = run_auctions(bidders, np.array([request.slots]), floor)

        shown = np.flatnonzero(outcome.position > 0)
        shown = shown[outcome.position[shown].argsort()]
        batch_shown = batch.select(slice(None), np.array([0, len(shown)], INDEX), shown)
        batch_shown.position, batch_shown.depth = (
            np.arange(1, len(shown) + 1, dtype=np.int32),
            np.array([len(shown)], np.int32),
        )
        ctr = sigmoid(
            predictor.scorer_for(batch).logits(batch_shown, scores[shown], columns.dense.take(shown, axis=1))
        )

        def id_of(row: int) -> str:
            return candidates.ids[row] if candidates.ids else inventory.ads.ids[ad[row]]

        for place, row in enumerate(shown.tolist()):
            price = None if bids is None else int(outcome.price[row]) / MICROS
            fields = inventory.shown_fields(int(ad[row]))
            decision.ads.append(
                RankedAd(
                    place + 1,
                    id_of(row),
                    ctr=float(ctr[place]),
                    score=float(scores[row]),
                    price=price,
                    **fields,
                )
            )
        if decision.lost is not None:
            explainer = Explainer(self.content, batch, scene, columns, scores, bidders, outcome, floor, id_of)
            for ranked, row in zip(decision.ads, shown.tolist(), strict=True):
                ranked.explanation = explainer.of_shown(row)
            decision.lost[:0] = explainer.of_lost()
        return decision
