"""Tells the user what a long run is doing. It costs a short run nothing, not even the import of a bar.

A public call runs within `Progress`. Any code beneath it names its `phase`, and may `advance` a count. Those functions
find the call's `Progress` in a context variable, and do nothing if there is none. The clock decides only what is shown.
"""

import math
import sys
import threading
import time
from contextvars import ContextVar
from typing import Any

from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import RunsUserCode

LONG_RUN_SECONDS = 2.0  # about when a user starts to wonder whether anything is happening
REDRAW_SECONDS = 0.25  # often enough for a clock that shows seconds
# A function that is known to take less than this leaves no long silence between one phase or count and the next.
QUICK_NANOSECONDS = 2e4

_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


class Progress:
    """The display of one public call, as a `with` block. `show` is True, False, or None to appear in a long run.

    A user's function may hold one step of an algorithm for minutes. So unless it is known to be quick, a thread keeps
    the display going. A call made within another one shares the outer call's display.
    """

    def __init__(self, show: bool | None, model: Model) -> None:
        require_switch(show)
        self._show, self._model = show, model
        self._started = self._phase_started = time.monotonic()
        self._phase, self._unit, self._done, self._total = "Preparing the model", "", 0, 0
        self._remark: str | None = None
        self._bar: Any = None
        self._lock = threading.Lock()
        self._watcher: tuple[threading.Thread, threading.Event] | None = None

    def __enter__(self) -> None:
        is_outermost = _current.get() is None
        self._token = _current.set(self) if is_outermost else None
        model = self._model
        if not is_outermost or self._show is False or not isinstance(model, RunsUserCode):
            return
        if not 0 < model.traits.nanoseconds < QUICK_NANOSECONDS:
            try:
                self._start_watcher()
                self.tell(model.obstacle)
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        if self._token is not None:
            _current.reset(self._token)
        if self._watcher is not None:
            thread, finished = self._watcher
            finished.set()
            thread.join()
        self._close_bar()

    def begin(self, phase: str, unit: str) -> None:
        if phase == self._phase:
            return
        with self._lock:
            self._close_bar()
            self._phase, self._unit, self._done, self._total = phase, unit, 0, 0
            self._phase_started = time.monotonic()
        self._draw()

    def advance(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        self._draw()

    def tell(self, remark: str | None) -> None:
        self._remark = remark

    def _start_watcher(self) -> None:
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(REDRAW_SECONDS):
                self._draw()

        thread = threading.Thread(target=watch, name="fastlap progress", daemon=True)
        thread.start()
        self._watcher = thread, finished

    def _draw(self) -> None:
        is_long = time.monotonic() - self._started >= LONG_RUN_SECONDS
        if not (is_long if self._show is None else self._show):
            return
        with self._lock:
            if is_long and self._remark is not None:
                self._close_bar()
                print(self._remark, file=sys.stderr)
                self._remark = None
            if self._bar is None:
                self._bar = _new_bar(self._phase, self._unit, self._done)
            bar = self._bar
            # A phase without a count shows only its time, and leaves no line behind.
            bar.total, bar.leave = self._total or None, self._total > 0
            seconds = math.floor(time.monotonic() - self._phase_started)
            bar.bar_format = None if self._total else f"{{desc}}: {bar.format_interval(seconds)}"
            bar.update(self._done - bar.n)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def phase(name: str, unit: str = "") -> None:
    """Say what the run does from now on, and what `advance` will count."""
    if (progress := _current.get()) is not None:
        progress.begin(name, unit)


def advance(done: int, total: int) -> None:
    """Say how much of the phase is done, out of a total that may change."""
    if (progress := _current.get()) is not None:
        progress.advance(done, total)


def tell(remark: str | None) -> None:
    """Have this printed once, above the bar, if the run proves long. It replaces a remark that is still waiting."""
    if (progress := _current.get()) is not None:
        progress.tell(remark)


def require_switch(show: bool | None) -> None:
    if show not in (True, False, None):
        raise TypeError(f"progress must be True, False or None, not {show!r}.")


def _new_bar(name: str, unit: str, done: int) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # no watchdog thread to outlive the run

    return Bar(desc=name, initial=done, unit=f" {unit}", unit_scale=True, miniters=0, bar_format="{desc}")
