"""How many threads to use, and the guard that keeps BLAS to one of them."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

from fastlap._core.util import cores
from fastlap._util import checks

MAX_THREADS = 32  # OpenBLAS aborts the process when too many threads call it at once

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


def thread_count(threads: int | None) -> int:
    """What was asked for, or else the cores available, within OMP_NUM_THREADS."""
    if threads is not None:
        return min(checks.count("threads", threads, 1), MAX_THREADS)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return max(1, min(count, int(limit) if limit.isdigit() else count, MAX_THREADS))


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """For one job: a pool that outlived it would hang after a fork."""
    taken: set[int] = set()

    def spread() -> None:
        """Linux often queues new threads on one core for milliseconds, beside an idle one."""
        if cores.here() in taken - {-1} and (allowed := os.sched_getaffinity(0)) - taken:
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(0, allowed - taken)
                os.sched_setaffinity(0, allowed)
        taken.add(cores.here())

    return ThreadPoolExecutor(threads, "fastlap", spread)


def in_parallel(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """In order. It pays only if the function spends milliseconds at a stretch without the GIL."""
    if min(threads, len(items)) < 2:
        return list(map(function, items))
    with thread_pool(min(threads, len(items))) as pool:
        return list(pool.map(function, items))


@functools.cache
def blas_libraries() -> list[Any]:
    """NumPy's and SciPy's. The search resolves the path of every library so far, so it is best made at import."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


def blas_threads() -> int:
    """As many threads as BLAS may use at present: one inside a fit, a worker of joblib or `threadpool_limits(1)`."""
    return min([thread_count(None), *(library.get_num_threads() for library in blas_libraries())])


def _set_blas_threads(counts: list[int]) -> None:
    """Set each BLAS library's limit, whichever thread this is.

    From threadpoolctl 3.8, the first thread to set OpenBLAS's limit controls it for as long as it lives, and others are
    ignored in silence. Fits come and go on any thread, so they use the private setter beneath that rule, which
    tests/util/test_threads.py pins. The public way is to seize the control, which would take it from the user's own
    thread and add 8 microseconds to every call.
    """
    for library, count in zip(blas_libraries(), counts, strict=True):
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


class _SerialBlas:
    """A decorator. Threaded BLAS changes the last bits of a result, and fights our own threads for the cores.

    The limit is process-wide, so the first thread in sets it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[int] = set()
        self._before: list[int] = []  # each library's threads, while they are limited
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._forget_other_threads
        )

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            if (thread := threading.get_ident()) in self._holders:
                return function(*args, **kwargs)
            try:
                self._hold(thread)
                return function(*args, **kwargs)
            finally:
                try:
                    self._release(thread)
                except BaseException:  # Ctrl-C can land here too
                    self._release(thread)
                    raise

        return guarded

    def _hold(self, thread: int) -> None:
        with self._lock:
            if not self._holders:  # `limit` would take a tenth as long as a small fit does
                counts = self._before or [library.get_num_threads() for library in blas_libraries()]
                if max(counts, default=1) > 1:
                    self._before = counts
                    _set_blas_threads([1] * len(counts))
            self._holders.add(thread)

    def _release(self, thread: int) -> None:
        with self._lock:
            self._holders.discard(thread)
            if self._before and not self._holders:
                _set_blas_threads(self._before)
                self._before = []

    def _forget_other_threads(self) -> None:
        """After a fork they are gone, and will never release the limit."""
        self._holders &= {threading.get_ident()}
        self._lock.release()


serial_blas = _SerialBlas()
