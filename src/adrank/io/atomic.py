"""Writes a file whole or not at all."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from adrank.core.errors import InputError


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
def replacing(path: str | os.PathLike[str], private: bool = False) -> Iterator[BinaryIO]:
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
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            if target.exists() and not private:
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


@contextmanager
def locked(path: Path, wait: float | None = None) -> Iterator[bool]:
    """Holds a file's lock, unless `wait` seconds pass first. The holder may replace the file."""
    import fcntl

    deadline = time.monotonic() + (wait or 0)
    while True:
        with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait is None else fcntl.LOCK_NB))
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.05)
                    continue
                yield False
                return
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield True
                return
