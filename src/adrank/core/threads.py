"""A thread pool for kernels. Work is divided by the data, so the thread count never changes a result."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from adrank.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_NAME = "adrank-worker"


def worker_count() -> int:
    """`ADRANK_THREADS`, or else the cores that this process may use."""
    setting = os.environ.get("ADRANK_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"ADRANK_THREADS is {setting!r}. Set it to a whole number of at least 1.")
    return int(setting)


@cache
def _pool(workers: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a fork keeps the pool and loses its threads.
    return ThreadPoolExecutor(workers, thread_name_prefix=_NAME)


_libraries = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """BLAS threads spin against ours, and their number would change the order of sums."""
    return _libraries().limit(limits=1, user_api="blas")


def ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Makes the next item on another thread while the caller works on this one. No item may be None."""
    if worker_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as helper:
        following = partial(copy_context().run, lambda: next(items, None))
        coming = helper.submit(following)
        while (item := coming.result()) is not None:
            coming = helper.submit(following)
            yield item


def both[Item, Result](first: Callable[[], Item], second: Callable[[], Result]) -> tuple[Item, Result]:
    """Two jobs at once. Each may still use the pool."""
    if worker_count() == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as helper:
        later = helper.submit(copy_context().run, second)
        return first(), later.result()


def thread_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Results in the order of `items`. A call from inside a worker runs there, so nesting cannot deadlock."""
    items = list(items)
    if len(items) < 2 or worker_count() == 1 or threading.current_thread().name.startswith(_NAME):
        return [function(item) for item in items]
    context = copy_context()
    return list(
        _pool(worker_count(), os.getpid()).map(lambda item: context.copy().run(function, item), items)
    )
