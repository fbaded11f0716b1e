"""Which models serve. A new one is copied into the state folder, and checked."""

import os
import secrets
import shutil
from pathlib import Path

from adrank.core.errors import InputError
from adrank.io.atomic import rename_durably
from adrank.io.state import Models, State
from adrank.models.file import NamedModel, read_model
from adrank.server.vetting import check_rates

KEPT_MODELS = 5


def take_in(state: State, path: Path) -> NamedModel:
    """Only the copy is mapped, because a file that is overwritten in place ends whoever has mapped it."""
    draft = state.models / f".{secrets.token_hex(8)}.part"
    try:
        draft.touch(0o600)
        shutil.copyfile(path, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        model = read_model(draft)
        rename_durably(draft, state.model_file(model.name))
    except OSError as error:
        raise InputError(
            f"{path}: cannot be copied ({error.strerror}). Check the path and the disk."
        ) from error
    except InputError as error:
        raise InputError(str(error).replace(str(draft), str(path))) from error
    finally:
        draft.unlink(missing_ok=True)
    return model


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
