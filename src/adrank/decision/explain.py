"""Why an ad got its score and its price, or why it lost."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adrank.core.batch import Batch
from adrank.core.money import MICROS, NO_MONEY
from adrank.core.ragged import INDEX
from adrank.decision.auction import LOSSES, Bidders, Outcome
from adrank.features.encoding import EncodedTables, query_table
from adrank.features.features import Columns
from adrank.features.match import MEASURES
from adrank.features.relevance import match_measures
from adrank.models.artifact import ModelArtifact
from adrank.text.terms import Document
from adrank.text.words import Tokeniser

TOP_FEATURES = 8
# Of two keywords that match about as well, the page's better one is named.
RANK_STEP = 0.02


@dataclass
class Explainer:
    artifact: ModelArtifact
    batch: Batch
    tables: EncodedTables
    columns: Columns
    scores: np.ndarray
    bidders: Bidders
    outcome: Outcome
    request: int
    floor: int
    id_of: Callable[[int], str]

    def of_shown(self, row: int) -> dict[str, Any]:
        """`base` and the groups add up to the score, in log-odds."""
        effects = self._effects(row)
        groups: Counter[str] = Counter()
        for (group, _), effect in effects.items():
            groups[group] += effect  # type: ignore[assignment]
        top = sorted(effects.items(), key=lambda item: -abs(item[1]))[:TOP_FEATURES]
        return self._keyword(row) | {
            "q": float(self.bidders.q[row]),
            "base": float(self.scores[row] - sum(effects.values())),
            "groups": dict(sorted(groups.items(), key=lambda item: -abs(item[1]))),
            "features": [{"name": name, "group": group, "effect": effect} for (group, name), effect in top],
            "price": self._price(row),
        }

    def of_lost(self) -> list[dict[str, Any]]:
        q, bid = self.bidders.q, self.bidders.bid
        rows = self.outcome.order[self.batch.offsets[self.request] : self.batch.offsets[self.request + 1]]
        return [
            {
                "ad_id": self.id_of(row),
                "reason": LOSSES[self.outcome.position[row]],
                "q": float(q[row]),
                "bid": None if bid is None or bid[row] == NO_MONEY else int(bid[row]) / MICROS,
            }
            for row in rows[self.outcome.position[rows] <= 0].tolist()
        ]

    def _keyword(self, row: int) -> dict[str, Any]:
        """The page's keyword that the ad shares most words with, or else that is nearest in meaning."""
        of_pages = self.tables.page.texts.keywords
        keywords = of_pages.row(self.batch.page[self.request]) if of_pages else []
        if not keywords:
            return {}
        document = Document.from_fields([keywords], [1.0], Tokeniser())
        tables = self.tables._replace(
            query=self.artifact.vocabulary.encode("query", query_table(keywords), document)
        )
        each = np.arange(len(keywords) + 1, dtype=INDEX)
        measures = match_measures(each, each[:-1], self.batch.ad[[row] * len(keywords)], tables, "query")
        covered, cosine = measures[MEASURES.index("weight covered")], measures[-1]
        best = int(np.argmax(covered + cosine - RANK_STEP * each[:-1]))
        how = "all words" if covered[best] > 0.999 else "some words" if covered[best] else "meaning"
        return {"keyword": keywords[best], "keyword_matched_by": how} if covered[best] or cosine[best] else {}

    def _effects(self, row: int) -> dict[tuple[str, str], float]:
        predictor = self.artifact.predictor
        scorer, layout = predictor.scorer_for(self.batch), predictor.features.layout
        values = self.columns.dense[:, row : row + 1].copy()
        dense = np.zeros(len(values))
        dense[: len(scorer.dense)] = scorer.linear_share * scorer.dense * values[: len(scorer.dense), 0]
        if scorer.trees:
            dense += scorer.tree_share * scorer.trees.contributions(values)[:, 0]
        effects = {("trees", "the trees' correction of the linear score"): dense[-1]}
        for group, dense_span, span in layout:
            effects |= {
                (group.title, name): effect
                for name, effect in zip(group.columns, dense[dense_span], strict=True)
            }
            for block in (block for block, own in self.columns.blocks if own is span):
                owner = self.request if block.per == "request" else row
                _, columns, weights = block.matrix.take(
                    np.array([owner if block.rows is None else block.rows[owner]])
                )
                for column, value in zip(columns.tolist(), weights.tolist(), strict=True):
                    if column < group.width:
                        name = (group.title, group.describe(column, self.artifact.vocabulary))
                        effects[name] = effects.get(name, 0) + scorer.linear_share * value * float(
                            scorer.sparse[span][column]
                        )
        relevance = np.broadcast_to(predictor.relevance_terms(self.batch, self.tables), self.batch.rows)
        effects["relevance", "relevance to the request"] = relevance[row]
        return {name: float(effect) for name, effect in effects.items() if effect}

    def _price(self, row: int) -> dict[str, Any]:
        q, bid, price, below = (
            self.bidders.q,
            self.bidders.bid,
            self.outcome.price[row],
            int(self.outcome.next_row[row]),
        )
        if bid is None:
            return {
                "rule": "no bids",
                "text": "No ad has a bid, so the order is by click rate and nothing is charged.",
            }
        floor = self.floor / MICROS
        if below < 0:
            return {
                "rule": "floor",
                "floor": floor,
                "text": f"No ad ranks below it, so it pays the floor of {floor:g}.",
            }
        next_bid = int(bid[below]) / MICROS
        text = (
            f"The next ad, {self.id_of(below)}, bids {next_bid:g} at a click rate of {q[below]:.4g}. "
            f"At its own {q[row]:.4g} this ad needs {next_bid * q[below] / q[row]:.6f} to stay ahead"
        )
        rule = "floor" if price == self.floor else "next ad"
        text += f", so it pays the floor of {floor:g}." if rule == "floor" else ", and pays that."
        below_fields = {"next_ad_id": self.id_of(below), "next_bid": next_bid, "next_q": float(q[below])}
        return {"rule": rule, "floor": floor, **below_fields, "text": text}
