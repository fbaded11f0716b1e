"""Which models serve. A new one is copied into the state folder, and checked against the old one."""

import os
import secrets
import shutil
from pathlib import Path

import numpy as np

from adrank.api.model import Model, load
from adrank.catalog.store import AdStore
from adrank.core.errors import InputError
from adrank.core.keys import keys_of
from adrank.decision.pipeline import Decider
from adrank.decision.request import MAX_SLOTS, Page, Request
from adrank.events.log import LoggedDecision, log_files, read_records
from adrank.io.state import Models, State
from adrank.metrics.clicks import sigmoid
from adrank.models.deployed import serving_model
from adrank.models.indexing import with_ads

KEPT_MODELS, RECENT_REQUESTS, RECENT_BYTES = 5, 300, 500_000
# A new model's click rates may be this many times the old one's, or that fraction.
GREATEST_CHANGE = 2.0


def take_in(state: State, path: Path) -> Model:
    """Only the copy is mapped, because a file that is overwritten in place ends whoever has mapped it."""
    draft = state.models / f".{secrets.token_hex(8)}.part"
    try:
        shutil.copyfile(path, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        model = load(draft)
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


def check_rates(state: State, new: Model) -> None:
    """A model that only has a prior click rate is no measure for one that has learned."""
    old = serving_model(state)
    if not old or old.name == new.name or (old.method == "relevance" and new.method != "relevance"):
        return
    ads = AdStore(state.database).current()[2]
    requests = _recent_requests(state) or [
        Request(candidates=[*ads.table.ids.some(np.arange(min(len(ads.table), 200)))])
    ]
    rows = np.unique(ads.index.find(keys_of(str(ad) for one in requests for ad in one.candidates or ())))
    rates = []
    for model in (old, new):
        decider, checked = (
            Decider(with_ads(model.artifact, ads.table.take(rows[rows >= 0]), ads.listed), ""),
            [],
        )
        for request in requests:
            try:
                checked.append(decider.check(request))
            except InputError as error:
                raise InputError(f"The model {model.name} refuses a recent request. {error}") from error
        rates.append(sum(float(sigmoid(one.scores).sum()) for _, one in decider.rounds(checked)))
    if rates[0] and not 1 / GREATEST_CHANGE <= rates[1] / rates[0] <= GREATEST_CHANGE:
        raise InputError(
            f"The model {new.name} gives recent requests {rates[1] / rates[0]:.2g} times the click rates of "
            f"{old.name}. Check that clicks were tracked, or install it with `adrank swap --force`."
        )


def _recent_requests(state: State) -> list[Request]:
    """With the ads that they were shown as their candidates."""
    requests: list[Request] = []
    for path in log_files(state.log)[:-17:-1]:
        for one in list(read_records(path, RECENT_BYTES))[::-1]:
            if (
                isinstance(one, LoggedDecision)
                and one.ads
                and not one.bot
                and len(requests) < RECENT_REQUESTS
            ):
                page = (
                    Page(text=". ".join(one.keywords)) if one.page_id.startswith("#") else Page(one.page_id)
                )
                shown = [ad.ad_id for ad in one.ads if ad.position]
                requests.append(
                    Request(
                        one.query, page, list(shown), None, one.user_id, one.site, one.context, MAX_SLOTS, 0
                    )
                )
    return requests


def install(models: Models, name: str, share: float | None = None) -> None:
    """With `share`, beside the model that serves, for that share of users."""
    if share is None:
        models.history = [*(other for other in models.history if other != name), name][-KEPT_MODELS:]
        models.challenger, models.share, models.refused = None, 0.0, ""
    elif not models.history or name == models.history[-1]:
        raise InputError("A share of the traffic needs two models, and this one is the only one.")
    else:
        models.challenger, models.share, models.experiment = name, share, secrets.token_hex(4)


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
        models.challenger, models.share = None, 0.0
    return models
