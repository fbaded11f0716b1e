"""How a shown ad got its score and its price."""

from collections import defaultdict
from typing import Any

import numpy as np
from msgspec.structs import replace

from adrank.core.batch import Batch
from adrank.core.money import from_micros
from adrank.core.ragged import INDEX
from adrank.decision.trace import Trace
from adrank.features.encoded import EncodedTables
from adrank.features.match import MEANING, WEIGHT_COVERED, match_measures
from adrank.models.artifact import ModelArtifact
from adrank.relevance.likeness import matched_words
from adrank.text.analysis import spelling_of

TOP_FEATURES = 8
# Of two keywords that match about as well, the page's better one is named.
RANK_STEP = 0.02


def explain_shown(trace: Trace, number: int, row: int) -> dict[str, Any]:
    """`base` and the groups add up to the score, in log-odds."""
    segment, ad = trace.locate(row)
    tables = trace.requests.tables._replace(ad=segment.encoded)
    alone = trace.predictions.batch.select(
        slice(number, number + 1), np.array([0, 1], INDEX), np.array([row])
    )
    alone = replace(alone, ad=np.array([ad], INDEX))
    effects = _effects(trace.engine.artifact, alone, tables)
    if from_product := trace.predictions.from_product.item(row):
        effects["relevance", "relevance to the product"] = from_product
    groups: dict[str, float] = defaultdict(float)
    for (group, _), effect in effects.items():
        groups[group] += effect
    top = sorted(effects.items(), key=lambda pair: -abs(pair[1]))[:TOP_FEATURES]
    return _keyword(trace.engine.artifact, trace.requests.parsed[number].page.keywords, ad, tables) | {
        "matched_words": _matched_words(trace, number, row),
        "q": trace.bids.bidders.q.item(row),
        "base": trace.predictions.scores.item(row) - sum(effects.values()),
        "groups": dict(sorted(groups.items(), key=lambda pair: -abs(pair[1]))),
        "features": [{"name": name, "group": group, "effect": effect} for (group, name), effect in top],
        "price": _price(trace, number, row),
    }


def _matched_words(trace: Trace, number: int, row: int) -> dict[str, str]:
    """Returns the words of the request's subject that the ad matches, each with the ad's own word."""
    subject = trace.requests.subjects[number]
    if not (subject and subject.has_words):
        return {}
    segment, ad = trace.locate(row)
    offsets, words, _, _, records, _ = subject.texts
    wanted = records[words[offsets[subject.row] : offsets[subject.row + 1]]]
    ads = segment.encoded.texts.analyzed
    matches = matched_words(subject.texts, subject.row, ads.arrays, ad)
    return {
        spelling_of(record): spelling_of(ads.records[match])
        for record, match in zip(wanted, matches, strict=True)
        if match >= 0
    }


def _keyword(artifact: ModelArtifact, keywords: list[str], ad: int, tables: EncodedTables) -> dict[str, Any]:
    """Names the page's keyword that the ad shares most words with, or else that is nearest in meaning."""
    if not keywords:
        return {}
    numbers = np.arange(len(keywords), dtype=INDEX)
    pairs = Batch.from_columns(np.arange(len(keywords) + 1, dtype=INDEX), query=numbers)
    pairs.ad[:] = ad
    as_queries = artifact.vocabulary.encode_queries(keywords, keywords)
    measures = match_measures(pairs, tables._replace(query=as_queries), "query")
    best = int(np.argmax(measures[WEIGHT_COVERED] + measures[MEANING] - RANK_STEP * numbers))
    covered = measures[WEIGHT_COVERED, best]
    if covered:
        return {
            "keyword": keywords[best],
            "keyword_matched_by": "all words" if covered > 0.999 else "some words",
        }
    return {"keyword": keywords[best], "keyword_matched_by": "meaning"} if measures[MEANING, best] else {}


def _effects(artifact: ModelArtifact, alone: Batch, tables: EncodedTables) -> dict[tuple[str, str], float]:
    """Returns what each feature adds to the score of a batch's one row, by its group and its name."""
    predictor = artifact.predictor
    scorer = predictor.scorer_for(alone)
    columns = predictor.scores(alone, tables)[1]
    dense = np.zeros(len(columns.dense))
    dense[: len(scorer.dense)] = scorer.linear_share * scorer.dense * columns.dense[: len(scorer.dense), 0]
    if scorer.trees:
        dense += scorer.tree_share * scorer.trees.contributions(columns.dense)[:, 0]
    effects: dict[tuple[str, str], float] = defaultdict(float)
    effects["trees", "the trees' correction of the linear score"] = dense[-1]
    for group, dense_span, sparse_span in predictor.features.layout:
        for name, effect in zip(group.columns, dense[dense_span], strict=True):
            effects[group.title, name] = effect
        weights = scorer.sparse[sparse_span]
        for block in (block for block, span in columns.blocks if span is sparse_span):
            _, features, values = block.matrix if block.rows is None else block.matrix.take(block.rows)
            for column, value in zip(features.tolist(), values.tolist(), strict=True):
                if column < group.width:
                    name = group.describe(column, artifact.vocabulary)
                    effects[group.title, name] += scorer.linear_share * value * weights.item(column)
    relevance = np.zeros(1)
    predictor.add_relevance(alone, tables, relevance)
    effects["relevance", "relevance to the request"] = relevance.item()
    return {name: float(effect) for name, effect in effects.items() if effect}


def _price(trace: Trace, number: int, row: int) -> dict[str, Any]:
    outcome = trace.outcome
    if outcome.explored[number] and outcome.position[row] == outcome.depth[number]:
        return {"rule": "explored", "text": "It is being explored, and pays the floor."}
    if trace.bids.bidders.bid is None:
        text = "No ad has a bid, so the order is by click rate and nothing is charged."
        return {"rule": "no bids", "text": text}
    floor = from_micros(trace.requests.filters[number].floor)
    below = outcome.next_row.item(row)
    if below < 0:
        return {
            "rule": "floor",
            "floor": floor,
            "text": f"No ad ranks below it, so it pays the floor of {floor:g}.",
        }
    q = trace.bids.bidders.q.item(row)
    next_q = trace.bids.bidders.q.item(below)
    next_id = trace.ad_id(number, below)
    next_bid = trace.bid(below) or 0.0
    pays_floor = from_micros(outcome.price.item(row)) == floor
    text = (
        f"The next ad, {next_id}, bids {next_bid:g} at a click rate of {next_q:.4g}. "
        f"At its own {q:.4g} this ad needs {next_bid * next_q / q:.6f} to stay ahead"
    )
    return {
        "rule": "floor" if pays_floor else "next ad",
        "floor": floor,
        "next_ad_id": next_id,
        "next_bid": next_bid,
        "next_q": next_q,
        "text": text + (f", so it pays the floor of {floor:g}." if pays_floor else ", and pays that."),
    }
