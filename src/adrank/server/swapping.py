"""Which models serve. A new one is copied into the state folder, and checked against the old one."""

import os
import secrets
import shutil
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from adrank.core.errors import InputError
from adrank.core.keys import keys_of
from adrank.decision.engine import Conditions, Engine
from adrank.decision.parse import parse
from adrank.decision.pipeline import decide
from adrank.decision.request import MAX_SLOTS, Page, Request
from adrank.events.log import LoggedDecision, log_files, read_records
from adrank.io.rows import StoredAds
from adrank.io.state import Models, State
from adrank.metrics.clicks import sigmoid
from adrank.models.deployed import live_table, serving_model
from adrank.models.file import NamedModel, read_model
from adrank.models.indexing import with_ads

KEPT_MODELS = 5
# A new model is tried on this many requests from the ends of the latest log files, or else on the first ads.
RECENT_REQUESTS = 300
RECENT_FILES = 16
RECENT_BYTES = 500_000
SAMPLE_ADS = 200
# Its click rates may be this many times the old one's, or that fraction.
MAX_CHANGE = 2.0


def take_in(state: State, path: Path) -> NamedModel:
    """Only the copy is mapped, because a file that is overwritten in place ends whoever has mapped it."""
    draft = state.models / f".{secrets.token_hex(8)}.part"
    try:
        shutil.copyfile(path, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        model = read_model(draft)
        draft.replace(state.model_file(model.name))
    except OSError as error:
        raise InputError(
            f"{path}: cannot be copied ({error.strerror}). Check the path and the disk."
        ) from error
    except InputError as error:
        raise InputError(str(error).replace(str(draft), str(path))) from error
    finally:
        draft.unlink(missing_ok=True)
    return model


def check_rates(state: State, new: NamedModel) -> None:
    """Refuses a model whose click rates on recent requests are far from those of the model that serves."""
    old = serving_model(state)
    if not old or old.name == new.name:
        return
    # The rates of a model that was built without a click log are only a guess.
    if old.artifact.summary["method"] == "relevance" != new.artifact.summary["method"]:
        return
    ads = live_table(state)
    first_ids = ads.table.ids.some(list(range(min(len(ads.table), SAMPLE_ADS))))
    requests = _recent_requests(state) or [Request(candidates=[*first_ids], floor=0)]
    named = keys_of(str(ad_id) for request in requests for ad_id in request.candidates or ())
    shown = StoredAds(ads.table.take(np.flatnonzero(np.isin(ads.table.keys, named))), ads.listed)
    old_rates, new_rates = (_summed_rates(model, shown, requests) for model in (old, new))
    if old_rates and not 1 / MAX_CHANGE <= new_rates / old_rates <= MAX_CHANGE:
        raise InputError(
            f"The model {new.name} gives recent requests {new_rates / old_rates:.2g} times the click "
            f"rates of {old.name}. Check that clicks were tracked, or install it with `adrank swap --force`."
        )


def _summed_rates(model: NamedModel, ads: StoredAds, requests: list[Request]) -> float:
    engine = Engine(with_ads(model.artifact, ads.table, ads.listed))
    try:
        parsed = [parse(engine, replace(request, slots=MAX_SLOTS)) for request in requests]
    except InputError as error:
        raise InputError(f"The model {model.name} refuses a recent request. {error}") from error
    scores = [ad.score for decision in decide(engine, parsed, Conditions(time.time())) for ad in decision.ads]
    return float(sigmoid(np.array(scores)).sum())


def _recent_requests(state: State) -> list[Request]:
    """Returns the latest requests, with the ads that they were shown as their candidates."""
    requests = []
    for path in reversed(log_files(state.log)[-RECENT_FILES:]):
        for record in reversed(list(read_records(path, RECENT_BYTES))):
            if isinstance(record, LoggedDecision) and record.ads and not record.bot:
                requests.append(_as_request(record))
        if len(requests) >= RECENT_REQUESTS:
            break
    return requests[:RECENT_REQUESTS]


def _as_request(decision: LoggedDecision) -> Request:
    has_no_id = decision.page_id.startswith("#")
    return Request(
        query=decision.query,
        page=Page(text=". ".join(decision.keywords)) if has_no_id else Page(decision.page_id),
        candidates=[ad.ad_id for ad in decision.ads if ad.position],
        user_id=decision.user_id,
        site=decision.site,
        context=decision.context,
        floor=0,
    )


def install(models: Models, name: str, share: float | None = None) -> None:
    """With `share`, the model serves that share of users, beside the one that serves now."""
    if share is None:
        models.history = [*(other for other in models.history if other != name), name][-KEPT_MODELS:]
        models.refused = ""
        _end_split(models)
    elif not models.history or name == models.history[-1]:
        raise InputError("A share of the traffic needs two models, and this one is the only one.")
    else:
        models.challenger = name
        models.share = share
        models.experiment = secrets.token_hex(4)


def _end_split(models: Models) -> None:
    models.challenger = None
    models.share = 0.0


def swap(state: State, path: Path, share: float | None = None, force: bool = False) -> Models:
    if share is not None and not 0 < share < 1:
        raise InputError(f"--share is {share}. Give a share between 0 and 1.")
    model = take_in(state, path)
    if not force:
        check_rates(state, model)
    with state.changing_models() as models:
        install(models, model.name, share)
    return models


def roll_back(state: State) -> Models:
    """Ends a split of the traffic, or else goes back to the model before."""
    with state.changing_models() as models:
        if not models.challenger and len(models.history) < 2:
            raise InputError(f"{state.folder}: no other model has served, so there is none to go back to.")
        if not models.challenger:
            models.history.pop()
        _end_split(models)
    return models
