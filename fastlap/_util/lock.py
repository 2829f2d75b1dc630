"""A lock for what threads cannot share.

It is held while Numba compiles, a function is recorded, a formula is evaluated or a pandas object is read. Each may
swap the process's warning filters and then put back those that it found, so two at once would leave one's behind.
Numba and imports also take locks that a forked child could never get back, so a fork waits.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    with _lock:
        yield
