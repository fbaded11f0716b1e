"""A Dask cluster, for as long as a job has one. Workers hold only tasks' results, which can be rebuilt."""

import logging
import os
import pickle
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from adrank.core.errors import InputError
from adrank.core.threads import worker_count

Result = TypeVar("Result")


@dataclass
class Cluster:
    client: Any
    rounds: int = 0  # of the solver
    bytes_sent: int = 0  # in those rounds, both ways

    @property
    def workers(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A future. Dask would search plain arguments for futures, and turn named tuples into tasks."""
        from distributed import Future

        futures = {at: one for at, one in enumerate(arguments) if isinstance(one, Future)}
        call = _Call(
            function, [None if at in futures else one for at, one in enumerate(arguments)], list(futures)
        )
        return self.client.submit(call, *futures.values(), pure=False, key=f"adrank-{os.urandom(8).hex()}")

    def held(self, value: Any) -> Any:
        """Scattered data is lost with its worker. A task is run again."""
        return self.task(_same, value)


class _Call:
    def __init__(self, function: Callable[..., Any], arguments: list[Any], places: list[int]) -> None:
        self.function, self.arguments, self.places = function, _Box(arguments), places

    def __call__(self, *results: Any) -> _Box:
        given = dict(zip(self.places, results, strict=True))
        return _Box(
            self.function(
                *(given[at].value if at in given else one for at, one in enumerate(self.arguments.value))
            )
        )


class _Box:
    """Travels as one pickle, so that arrays arrive writable, as kernels need them."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _unboxed, (pickle.dumps(self.value, 4),)


def _unboxed(data: bytes) -> _Box:
    return _Box(pickle.loads(data))


def _same(value: Any) -> Any:
    return value


def fetched(future: Any) -> Any:
    return future.result().value


current: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def using(address: str | None) -> Iterator[Cluster | None]:
    """`local` starts a worker process for each core, on loopback. None is this process's threads."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise InputError("A cluster needs the extra cluster: pip install '.[cluster]'.") from error
    if address != "local" and not address.startswith(("tcp://", "tls://")):
        raise InputError(f"The cluster is {address!r}. Give local, or its scheduler as tcp://HOST:PORT.")
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        target: Any = address
        if address == "local":
            options = {
                "host": "127.0.0.1",
                "dashboard_address": None,
                "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
            }
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="adrank-"))
            target = stack.enter_context(
                LocalCluster(
                    n_workers=worker_count(),
                    threads_per_worker=1,
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                    local_directory=scratch,
                    **options,
                )
            )
        try:
            client = stack.enter_context(Client(target, timeout=10, set_as_default=False))
            client.wait_for_workers(1, timeout=60)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{address}: there is no Dask scheduler with a worker ({error}). Start one."
            ) from error
        stack.callback(current.reset, current.set(cluster := Cluster(client)))
        yield cluster


def remote_map[Result](function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result] | None:
    """In order, and only a few ahead. None without a cluster."""
    cluster = current.get()

    def results(cluster: Cluster) -> Iterator[Result]:
        waiting, most = deque[Any](), cluster.workers
        for item in items:
            waiting.append(cluster.task(function, item))
            if len(waiting) > most:
                yield fetched(waiting.popleft())
        yield from map(fetched, waiting)

    return results(cluster) if cluster else None
