"""Writes a file whole or not at all, and locks a file against other processes."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from adrank.core.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises an error if `path` cannot be written, so that a long job fails before it starts."""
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
    """Opens a file that takes the place of `path` only once it is complete and on disk."""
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
        rename_durably(draft, target)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


def rename_durably(draft: Path, target: Path) -> None:
    """A rename is lost in a power cut unless its folder is written out too."""
    draft.replace(target)
    # Windows and some network disks cannot do that for a folder.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def locked(path: Path, wait: float | None = None) -> Iterator[bool]:
    """Holds a file's lock, and yields whether it got it. The holder may replace the file.

    It gives up after `wait` seconds, or never if that is None.
    """
    import fcntl

    deadline = time.monotonic() + (wait or 0)
    operation = fcntl.LOCK_EX if wait is None else fcntl.LOCK_EX | fcntl.LOCK_NB
    while True:
        with open(path, "ab", buffering=0, opener=_open_private) as file:
            try:
                fcntl.flock(file, operation)
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.05)
                    continue
                yield False
                return
            # If the last holder replaced the file, this lock is on the old one and must be taken again.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield True
                return


def _open_private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
