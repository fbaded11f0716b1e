"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from adrank.runtime.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Lets a long job fail before it starts."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Give the name of the file to write.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not path.exists() and (not nearest.is_dir() or not os.access(nearest, os.W_OK)):
        raise InputError(
            f"{path}: cannot be written, because {nearest} is no writable folder. Choose another place."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device is written to, never replaced.
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".adrank-{secrets.token_hex(8)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
