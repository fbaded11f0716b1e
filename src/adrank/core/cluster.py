"""Runs a job's work on a Dask cluster. Workers hold only tasks' results, which can be rebuilt."""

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
from typing import Any

from adrank.core.errors import InputError
from adrank.core.threads import worker_count


@dataclass
class Cluster:
    """Submits tasks to Dask, and counts the solver's traffic."""

    client: Any
    rounds: int = 0  # of the solver
    bytes_sent: int = 0  # in those rounds, both ways

    @property
    def workers(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Submits a call and returns its future. An argument may be the future of another task."""
        from distributed import Future

        futures = {
            index: argument for index, argument in enumerate(arguments) if isinstance(argument, Future)
        }
        plain_arguments = [None if index in futures else argument for index, argument in enumerate(arguments)]
        call = _Call(function, plain_arguments, future_indices=list(futures))
        return self.client.submit(call, *futures.values(), pure=False, key=f"adrank-{os.urandom(8).hex()}")

    def held(self, value: Any) -> Any:
        """Puts a value on the cluster as a task, which is run again where scattered data would be lost."""
        return self.task(_identity, value)


class _Call:
    """Hides plain arguments from Dask, which would search them for futures and make named tuples tasks."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any], future_indices: list[int]) -> None:
        self.function = function
        self.arguments = _Box(arguments)
        self.future_indices = future_indices

    def __call__(self, *results: _Box) -> _Box:
        arguments = list(self.arguments.value)
        for index, result in zip(self.future_indices, results, strict=True):
            arguments[index] = result.value
        return _Box(self.function(*arguments))


class _Box:
    """Carries a value as one pickle, so that its arrays arrive writable, as kernels need them."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _unboxed, (pickle.dumps(self.value, protocol=4),)


def _unboxed(data: bytes) -> _Box:
    return _Box(pickle.loads(data))


def _identity(value: Any) -> Any:
    return value


def fetched(future: Any) -> Any:
    """Waits for a task and returns its result."""
    return future.result().value


current: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def using(address: str | None) -> Iterator[Cluster | None]:
    """Makes the cluster at `address` the current one for the length of a job.

    `local` starts a worker process for each core, on loopback. None leaves the work to this process.
    """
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
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="adrank-"))
            target = stack.enter_context(
                LocalCluster(
                    n_workers=worker_count(),
                    threads_per_worker=1,
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                    local_directory=scratch,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                )
            )
        try:
            client = stack.enter_context(Client(target, timeout=10, set_as_default=False))
            client.wait_for_workers(1, timeout=60)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{address}: there is no Dask scheduler with a worker ({error}). Start one."
            ) from error
        cluster = Cluster(client)
        with current.set(cluster):
            yield cluster


def remote_map[Result](function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result] | None:
    """Maps on the current cluster, in order and only a few items ahead. Returns None without a cluster."""
    cluster = current.get()
    return _results_in_order(cluster, function, items) if cluster else None


def _results_in_order[Result](
    cluster: Cluster, function: Callable[[Any], Result], items: Iterable[Any]
) -> Iterator[Result]:
    pending = deque[Any]()
    max_pending = cluster.workers
    for item in items:
        pending.append(cluster.task(function, item))
        if len(pending) > max_pending:
            yield fetched(pending.popleft())
    yield from map(fetched, pending)
