"""Runs kernels on threads. Work is divided by the data, so the thread count never changes a result."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from adrank.core.errors import InputError

_THREAD_NAME = "adrank-worker"


def worker_count() -> int:
    """Returns `ADRANK_THREADS`, or else the number of cores that this process may use."""
    setting = os.environ.get("ADRANK_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"ADRANK_THREADS is {setting!r}. Set it to a whole number of at least 1.")
    return int(setting)


@cache
def _pool(workers: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a fork keeps the pool and loses its threads.
    return ThreadPoolExecutor(workers, thread_name_prefix=_THREAD_NAME)


_libraries = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limits BLAS to one thread. More would spin against ours, and change the order of sums."""
    return _libraries().limit(limits=1, user_api="blas")


def ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item on another thread while the caller works on this one. No item may be None."""
    if worker_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as helper:
        next_item = partial(copy_context().run, lambda: next(items, None))
        future = helper.submit(next_item)
        while (item := future.result()) is not None:
            future = helper.submit(next_item)
            yield item


def both[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Runs two jobs at once and returns both results. Each may still use the pool."""
    if worker_count() == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as helper:
        future = helper.submit(copy_context().run, second)
        return first(), future.result()


def thread_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Maps on the thread pool, and returns the results in the order of `items`.

    A call from inside a worker runs there, so nesting cannot deadlock.
    """
    items = list(items)
    if len(items) < 2 or worker_count() == 1 or _in_worker():
        return [function(item) for item in items]
    context = copy_context()
    pool = _pool(worker_count(), os.getpid())
    return list(pool.map(lambda item: context.copy().run(function, item), items))


def _in_worker() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)
