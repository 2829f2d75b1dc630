"""A progress bar that costs a short run nothing, not even the import."""

import time
from typing import Any

LONG_RUN_SECONDS = 2.0


class Progress:
    """`show` is True, False, or None to appear once the run has proved long."""

    def __init__(self, show: bool | None) -> None:
        require_switch(show)
        self._due = time.monotonic() + {True: 0, None: LONG_RUN_SECONDS, False: float("inf")}[show]
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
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
