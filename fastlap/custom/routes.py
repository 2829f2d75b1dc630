"""The ways to run a user's functions, and the `Runner` that takes the fastest one that gives Python's answer."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlap._core.targets.differences import ValuesOnly
from fastlap._core.targets.target import Target
from fastlap._util.lock import exclusive
from fastlap._util.portable import Portable
from fastlap._util.types import Array
from fastlap.custom.comparison import Comparison
from fastlap.custom.exceptions import ExceptionLog
from fastlap.custom.functions import OnException, UserFunctions
from fastlap.custom.hidden_slopes import hides_slope
from fastlap.custom.recording.library_rounding import library_rounding
from fastlap.custom.recording.path import Source, path_at
from fastlap.custom.recording.record import NotRecordable, Record
from fastlap.custom.snapshot import NotCompiled, calls_jitted, is_jitted, require_plausible
from fastlap.engine.progress import phase

if TYPE_CHECKING:
    from fastlap.custom.bridge import Translation

# A record is held to Python at as many points as take this long, which is a tenth of a small fit,
SPOT_CHECK_SECONDS = 5e-4
# or as long as this many replays, which is a like share of a larger one.
SPOT_CHECK_REPLAYS = 300
FEWEST_SPOT_CHECKS = 2  # the mode and the most extreme draw, however slow the function
MOST_SPOT_CHECKS = 16  # a record that is wrong is so nearly everywhere, so more would add little
# Two solvers may differ at a point whose density is this many nats below that of nearly every draw.
DISPUTE_MARGIN = 10
DISPUTE_DRAWS = 100


class Route(ABC):
    """One way to run the `functions`. `python` has them as Python runs them, which is what defines the model."""

    summary: str  # for a printout
    nanoseconds = 0.0  # about how long one value takes, if that is known
    is_rough = False  # whether a solver with a loose tolerance is known to put small jumps in the function
    is_exact_in_hypers = False  # whether a gradient has their entries too

    def __init__(self, functions: UserFunctions, python: UserFunctions, tolerant: bool) -> None:
        self.functions, self.python = functions, python
        self.exceptions = ExceptionLog(python.in_python(), python.start)
        self._tolerant = tolerant

    @abstractmethod
    def target(self, threads: int, fixed: tuple[float, ...]) -> Target:
        """The target on the user's scale: of v alone if the Hypers' values are `fixed`, and else of v and those."""

    def fault_at(self, points: Array) -> str | None:
        """How the target differs from Python at or around these points, if it does."""
        return None

    def drops_gradient_at(self, points: Array) -> bool:
        """Whether its own gradient proves misleading at these points, so that it now leaves that to differences."""
        return False

    def _on_exception(self, fixed: tuple[float, ...] = ()) -> OnException | None:
        log = self.exceptions  # a record that held this route would form a cycle, and outlive the call
        return (lambda error, point, order: log.add(error, np.append(point, fixed), order)) if self._tolerant else None


def _given(functions: UserFunctions, fixed: tuple[float, ...]) -> UserFunctions:
    return functions.given(dict(zip(functions.hypers, fixed, strict=True))) if fixed else functions


class InPython(Route):
    """The functions as they are, on one thread."""

    summary = "Not compiled, so run on one thread"

    def __init__(self, functions: UserFunctions, tolerant: bool) -> None:
        super().__init__(functions, as_python_runs(functions), tolerant)

    def target(self, threads: int, fixed: tuple[float, ...]) -> Target:
        return _given(self.python, fixed).in_python(self._on_exception(fixed))


class Recorded(Route):
    """The log density, recorded and replayed with its exact gradient. The user's own derivatives are not needed."""

    summary = "Compiled from a record of your function, with its exact gradient"
    is_exact_in_hypers = True
    smooths = False
    _has_gradient = True

    def __init__(self, functions: UserFunctions, tolerant: bool) -> None:
        if fault := functions.verdicts.get("record"):
            raise NotRecordable(fault)
        super().__init__(functions, functions, tolerant)
        logp, args, python = functions.used_functions[0], functions.current_args, functions.values_in_python()
        self._record = Record(
            logp, args, functions.start, len(functions.x0), python, self.smooths, self._on_exception()
        )
        self.nanoseconds, self.is_rough = self._record.nanoseconds, self._record.is_rough

    def target(self, threads: int, fixed: tuple[float, ...]) -> Target:
        target = self._record.target(threads, fixed)
        return target if self._has_gradient else ValuesOnly(target)

    def drops_gradient_at(self, points: Array) -> bool:
        functions, record = self.functions, self._record
        error = max(functions.relative_error, record.relative_error)  # a solver's values jump as it changes its steps
        start, bounds = functions.start, functions.joint_bounds
        if not (self._has_gradient and hides_slope(record.target(), points, start, bounds, error)):
            return False
        self._has_gradient = False
        self.summary = (
            "Compiled from a record of your function. Its gradient comes from differences, since its own is NaN or "
            "misses a slope, as at `if x == 0` or in the steps of `np.round`"
        )
        return True

    def fault_at(self, points: Array) -> str | None:
        functions, record = self.functions, self._record
        seconds = max(SPOT_CHECK_SECONDS, SPOT_CHECK_REPLAYS * 1e-9 * record.nanoseconds)
        affordable = seconds / record.python_seconds if record.python_seconds else MOST_SPOT_CHECKS
        count = int(min(max(affordable, FEWEST_SPOT_CHECKS), MOST_SPOT_CHECKS))
        python = functions.values_in_python()
        comparison = Comparison(record.target(), python, functions.joint_bounds, functions.relative_error, None)
        fault = comparison.spot_difference(points, count, record.relative_error > 0, self._pythons_error)
        return fault or self._dispute_near(points)

    def _pythons_error(self, point: Array) -> float:
        source = Source(self.functions.used_functions[0], self.functions.current_args, len(self.functions.x0))
        return library_rounding(partial(path_at, source, point, is_zero=False))

    def _dispute_near(self, points: Array) -> str | None:
        if not self._record.disputes:
            return None
        values = self._record.target().values(points[:DISPUTE_DRAWS])
        value, account = max(self._record.disputes)
        return account if value > np.min(values, initial=np.inf, where=np.isfinite(values)) - DISPUTE_MARGIN else None


class Smoothed(Recorded):
    """A record in which differential equations are solved accurately. It guides a search, and gives no answer."""

    smooths = True


class ByNumba(Route):
    """The functions compiled by Numba. Each new version is first compared with Python around the start."""

    summary = "Compiled by Numba"

    def __init__(self, functions: UserFunctions, tolerant: bool) -> None:
        require_plausible(functions.used_functions, functions.current_args)
        phase("Compiling with Numba")
        self._translation = _translate(functions)
        super().__init__(functions, _with(functions, self._translation.as_written), tolerant)
        if self._translation.version not in functions.verdicts:
            self.fault_at(functions.start[None])
        if fault := functions.verdicts[self._translation.version]:
            raise NotCompiled(fault)

    def target(self, threads: int, fixed: tuple[float, ...]) -> Target:
        return self._compiled(fixed, self._on_exception(fixed))

    def _compiled(self, fixed: tuple[float, ...], on_exception: OnException | None) -> Target:
        """With Hypers the user's Hessian has not been compared, so it is left out even if they are fixed."""
        python, count = _given(self.python, fixed), len(self._translation.as_written)
        bound = [python.bind(function, order) for order, function in enumerate(python.used_functions[:count])]
        translation = _translate(_given(self.functions, fixed), count) if fixed else self._translation
        return translation.target(bound, on_exception)

    def fault_at(self, points: Array) -> str | None:
        functions, python = self.functions, self.python.in_python()
        comparison = Comparison(
            self._compiled((), None), python, functions.joint_bounds, functions.relative_error, self._on_exception()
        )
        fault = functions.verdicts[self._translation.version] = comparison.difference(points)
        return fault


def _translate(functions: UserFunctions, count: int | None = None) -> "Translation":
    with exclusive():  # a child forked halfway through importing Numba could never finish doing so
        from fastlap.custom.bridge import translate

    dim, size = len(functions.start), len(functions.x0)
    return translate(functions.used_functions[:count], functions.together, functions.current_args, dim, size)


def _with(functions: UserFunctions, first: list[Callable[..., Any]]) -> UserFunctions:
    """The functions, with these in place of the first of them."""
    return replace(functions, functions=Portable([*first, *functions.functions.get()[len(first) :]], functions.name))


def as_python_runs(functions: UserFunctions) -> UserFunctions:
    """What the user has jitted holds its globals as they once were, so a fresh copy takes its place."""
    if "numba" in sys.modules and any(map(calls_jitted, functions.used_functions)):
        try:
            return _with(functions, _translate(functions).as_written)
        except NotCompiled:
            pass
    return functions


def fastest_first(functions: UserFunctions) -> list[type[Route]]:
    """A function that the user has jitted was written for Numba, and means what Numba makes of it."""
    return [ByNumba, Recorded, InPython] if is_jitted(functions.used_functions[0]) else [Recorded, ByNumba, InPython]


class Runner:
    """Runs a user's functions during one public call, by the first of the `routes` that has not been found wanting.

    If it is `tolerant`, as it is for a run, a point at which a function raises is rejected and logged, for the
    caller to judge.
    """

    def __init__(self, functions: UserFunctions, routes: Sequence[type[Route]], tolerant: bool) -> None:
        self.functions, self._tolerant = functions, tolerant
        self._routes: list[Any] = list(routes)
        self._route: Route | None = None
        self._obstacles: dict[type[Route], str] = {}

    @property
    def route(self) -> Route:
        while self._route is None:
            self._try_next()
        return self._route

    @property
    def nanoseconds(self) -> float:
        """Only a record knows its cost, so this never waits for Numba."""
        if self._route is None and issubclass(self._routes[0], Recorded):
            self._try_next()
        return self._route.nanoseconds if self._route else 0.0

    def _try_next(self) -> None:
        try:
            self._route = self._routes[0](self.functions, self._tolerant)
        except (NotRecordable, NotCompiled) as obstacle:
            self._leave_route(str(obstacle))

    def _leave_route(self, obstacle: str) -> None:
        self._obstacles[self._routes.pop(0)], self._route = obstacle, None

    def target(self, functions: UserFunctions, threads: int) -> Target:
        """The target of the runner's own functions, or of those with their Hypers fixed."""
        return self.route.target(threads, functions.hyper_values if self.functions.hypers else ())

    def verify_at(self, points: Array) -> bool:
        """False if the route is now found to differ from Python. It then changes, or the next one takes over."""
        points = points[:, : len(self.functions.start)]
        try:
            fault = self.route.fault_at(points) if len(points) else None
            # A run that was refused before it reached any point may have stuck at the start.
            if fault is None and self.route.drops_gradient_at(points if len(points) else self.functions.start[None]):
                return False
        except NotRecordable as error:
            fault = str(error)
        if fault is not None:
            self._give_up(fault)
        return fault is None

    def recovers_from(self, error: Exception) -> bool:
        """Whether the error only shows that the record cannot go on. The next route then takes over."""
        if isinstance(error, NotRecordable) and isinstance(self._route, Recorded):
            self._give_up(str(error))
            return True
        return False

    def _give_up(self, fault: str) -> None:
        # A fault that took a run to find is spared to later calls. One at a point that the user picked may not matter.
        if isinstance(self._route, Recorded) and self._tolerant:
            self.functions.verdicts["record"] = fault
        self._leave_route(fault)

    @property
    def obstacle(self) -> str | None:
        """What keeps the functions in Python, if they run there."""
        return self._reasons() if isinstance(self.route, InPython) else None

    def _reasons(self) -> str:
        leads = {Recorded: "It could not be recorded", ByNumba: "Numba could not be used"}
        return " ".join(f"{leads[route]}: {reason.rstrip('.')}." for route, reason in self._obstacles.items())

    def notes(self) -> list[str]:
        route = self.route
        lines = [f"{route.summary}. {self._reasons()}".rstrip()]
        if route.exceptions.kinds:
            lines.append(
                f"Far from the posterior {route.exceptions.describe()}, so the density there was taken as zero."
            )
        return lines
