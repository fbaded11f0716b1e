"""Tries a new model on recent requests, and compares its click rates with the clicks that they got."""

import math
import time
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from adrank.core.errors import InputError
from adrank.core.keys import keys_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import Page, Request
from adrank.events.labels import LabelledLog
from adrank.events.log import LoggedDecision, log_files, read_records
from adrank.events.outcomes import ServedLog
from adrank.io.rows import StoredAds
from adrank.io.state import State
from adrank.models.deployed import live_table, serving_model
from adrank.models.file import NamedModel
from adrank.models.indexing import with_ads

# Clicks are counted in a sample of the log's latest hours, and some of its requests are ranked again.
MIN_HOURS = 2
MAX_HOURS = 48
SAMPLE_BYTES = 32 * 2**20
SAMPLE_REQUESTS = 500
# A model's clicks may be this many times the observed ones, or that fraction, and off by chance too.
MAX_FACTOR = 2.0
STANDARD_DEVIATIONS = 3
# A model is never refused unless it is this much farther off than the one that serves.
MAX_WORSENING = 1.25


def check_rates(state: State, new: NamedModel) -> None:
    """Refuses a model that cannot answer recent requests, or whose click rates on them are far off."""
    old = serving_model(state)
    files = _recent_files(state)
    if not (old and files) or old.name == new.name:
        return
    share = min(SAMPLE_BYTES / (_size(files) + 1), 1)
    log = ServedLog([state], files=files, share=share)
    rows = pl.concat(LabelledLog(log, time.time()).parts())
    sample = (
        rows.group_by("request_id").agg("ad_id").bottom_k(SAMPLE_REQUESTS, by=pl.col("request_id").hash())
    )
    candidates = dict(sample.rows())
    requests = [
        _as_request(record, candidates[record.id])
        for path in files
        for record in read_records(path, share)
        if isinstance(record, LoggedDecision) and record.id in candidates
    ]
    ads = live_table(state)
    named = keys_of(str(ad_id) for request in requests for ad_id in request.candidates or ())
    shown = StoredAds(ads.table.take(np.flatnonzero(np.isin(ads.table.keys, named))), ads.listed)
    observed = int(rows["click"].sum())
    predicted = rows.height * _mean_rate(new, shown, requests)
    # Without any click there is no truth to compare with.
    if not (observed and predicted and _is_far(predicted, observed)):
        return
    before = rows.height * _mean_rate(old, shown, requests)
    if not before or _factor(predicted, observed) > MAX_WORSENING * _factor(before, observed):
        raise InputError(
            f"The model {new.name} predicts {predicted:,.0f} clicks where recent requests got "
            f"{observed:,}. Check that clicks were tracked, or install it with `adrank swap --force`."
        )


def _recent_files(state: State) -> list[Path]:
    """Returns whole hours, so that each decision comes with all its clicks, whichever worker logged them."""
    files: list[Path] = []
    hours = groupby(reversed(log_files(state.log)), key=lambda path: path.name.rpartition("-")[0])
    for number, (_, of_hour) in enumerate(islice(hours, MAX_HOURS)):
        if number >= MIN_HOURS and _size(files) > SAMPLE_BYTES:
            break
        files += of_hour
    return files


def _size(files: list[Path]) -> int:
    return sum(path.stat().st_size for path in files)


def _factor(predicted: float, observed: int) -> float:
    return max(predicted / observed, observed / predicted)


def _is_far(predicted: float, observed: int) -> bool:
    # The square root of a count has a standard deviation of a half.
    chance = STANDARD_DEVIATIONS / 2
    lowest = math.sqrt(predicted / MAX_FACTOR) - chance
    highest = math.sqrt(predicted * MAX_FACTOR) + chance
    return not lowest <= math.sqrt(observed) <= highest


def _mean_rate(model: NamedModel, ads: StoredAds, requests: list[Request]) -> float:
    """Returns 0 if no ad is shown."""
    if not len(ads.table):
        return 0.0
    engine = Engine(with_ads(model.artifact, ads.table, ads.listed))
    try:
        parsed = [parse(engine, request) for request in requests]
    except InputError as error:
        raise InputError(f"The model {model.name} refuses a recent request. {error}") from error
    rates = [ad.ctr for decision in decide(engine, parsed, Conditions(time.time())) for ad in decision.ads]
    return float(np.mean(rates or [0]))


def _as_request(decision: LoggedDecision, candidates: list[Any]) -> Request:
    has_no_id = decision.page_id.startswith("#")
    return Request(
        query=decision.query,
        page=Page(text=". ".join(decision.keywords)) if has_no_id else Page(decision.page_id),
        candidates=candidates,
        user_id=decision.user_id,
        site=decision.site,
        context=decision.context,
        slots=len(candidates),
        floor=0,
    )
