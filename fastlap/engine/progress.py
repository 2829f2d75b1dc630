"""A progress bar that costs a short run nothing, not even the import."""

import math
import time
from typing import Any

LONG_RUN_SECONDS = 2.0  # about when a user starts to wonder whether anything is happening


class Progress:
    """`show` is True, False, or None to appear once the run has proved long."""

    def __init__(self, show: bool | None) -> None:
        require_switch(show)
        if show is None:
            self._due = time.monotonic() + LONG_RUN_SECONDS
        else:
            self._due = -math.inf if show else math.inf
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        """Show that this many iterations are done, out of a total that may change."""
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._due:
            from tqdm import tqdm

            class Bar(tqdm):  # type: ignore[misc]
                monitor_interval = 0  # no watchdog thread to outlive the run

            self._bar = Bar(desc="Sampling", total=total, initial=done, unit=" iterations", unit_scale=True, miniters=0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def require_switch(show: bool | None) -> None:
    if show not in (True, False, None):
        raise TypeError(f"progress must be True, False or None, not {show!r}.")
