"""The recorded paths through a user's function, as a compiled target."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.tape.program import Program
from fastlap._core.tape.replay import MAX_PATHS, Paths, Replay
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.custom.recording.explanation import explained, too_many_paths
from fastlap.custom.recording.path import LibraryFault, Path, Source, path_at
from fastlap.custom.recording.tape import MAX_STEPS, Line

# This many paths of zero density are recorded, since each is tried at every new point. Python answers for any others.
MAX_ZERO_PATHS = 64
# Each path keeps its own copy of the data. Together they may read this many numbers, which take 1 GiB, or this many
# times those of the first path if that is more.
MAX_NUMBERS = 2**27
MAX_COPIES = 4

# What Python takes for a step on single numbers, for a call of NumPy, and for each entry that such a call computes.
SECONDS_PER_STEP = 1e-7
SECONDS_PER_CALL = 1e-6
SLOWDOWN_PER_ENTRY = 5

# A new path must give Python's value at its own point, to within this much of the value's size and this much besides.
# It is loose enough for single precision, since it need only show that no exception was swallowed.
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1e-3
# With a solver of its own it need only be this near. Gaps of 0.4 were seen where SciPy's BDF had its default tolerance.
SOLVER_TOLERANCE = 1.0
# A difference of up to this share is only a dispute. log(1 - expit(36)) is about that inaccurate in NumPy.
TAIL_TOLERANCE = 0.02
# Python may have a value on a path where the record has none. This many nats below the start, that is only a dispute.
FAR_BELOW_START = 1000


class NotRecordable(Exception):
    """The function cannot be recorded. The message says where, why, and what to write instead."""


class _DeadEnd(NamedTuple):
    """How a path that has no output ends.

    `error` is Python's exception if that is sure to come wherever the path holds. Otherwise Python is asked each time,
    and if it gives a density after all, the `account` is why the record cannot. That does not count at a path which
    ends at a singular matrix: where rounding alone decides on that, Python's value has no digit right.
    """

    error: Exception | None
    account: str
    at_rounding_edge: bool


class Record:
    """Records `function(v, *args)` at `start`, and later wherever a branch turns another way.

    Parameters
    ----------
    function, args
        The log density. Each Slot among the args is one of the last coordinates.
    start
        The `size` entries of v, and then the value of each Slot.
    python
        The function as a target of all those coordinates.
    smooths
        Whether to solve differential equations accurately, whatever the function asks. It is then only a guide.
    on_exception
        If given, a point at which the function raises has zero density, and this is called with the exception, the
        point and the order 0. Otherwise the exception is passed on.

    Attributes
    ----------
    nanoseconds, python_seconds
        About how long one value takes, replayed and in Python. They depend on the steps alone, and not on a clock.
    relative_error
        The tolerance of any solver that stands in for a library's, or else zero.
    is_rough
        Whether the function has small jumps all over, as a solver with a loose tolerance changes its steps.
    disputes
        Where the record has differed from Python, the greater of the two values, and the account of it. Far from the
        posterior that is usual, as a solver's state is lost in its tolerance. It matters only if the value is high.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        start: Array,
        size: int,
        python: Target,
        smooths: bool = False,
        on_exception: Callable[[Exception, Array, int], None] | None = None,
    ) -> None:
        self._source, self._python, self._on_exception = Source(function, args, size, smooths), python, on_exception
        self._paths, self._lock = Paths(), threading.Lock()
        self._dead_ends: dict[int, _DeadEnd] = {}  # by the path's number
        self._zero_paths = self._steps = 0
        self._numbers: list[int] = []  # that each path with a density reads
        self._branches: dict[Line, set[bytes]] = {}  # the ways in which each line's branches have gone
        self.python_seconds = self.relative_error = 0.0
        self.is_rough = False
        self.disputes: list[tuple[float, str]] = []
        self._start_value = -math.inf
        self._explore(start)
        self._start_value = self.programs[0](start).sum()
        self.nanoseconds = self.programs[0].nanoseconds

    @property
    def programs(self) -> list[Program]:
        """One for each path so far."""
        return self._paths.programs

    def target(self, threads: int = 1, fixed: Sequence[float] = ()) -> Target:
        """The log density with its gradient. Its last coordinates are left out if they are `fixed`."""
        return Replay(self._paths, self._explore, self._hand_over, fixed, threads)

    def _explore(self, point: Array) -> float | None:
        """Add the path at this point, unless another thread just has. If it is not worth adding, return the value."""
        with self._lock:
            if any(program(point) is not None for program in self.programs):
                return None
            expected, error = self._in_python(point)
            is_zero = not math.isfinite(expected)
            is_full = self._is_full()
            if is_zero and (is_full or self._zero_paths >= MAX_ZERO_PATHS):
                return expected
            if is_full or len(self.programs) == MAX_PATHS:
                raise NotRecordable(too_many_paths(len(self.programs), self._branches))
            self._add(path_at(self._source, point, is_zero), point, expected, error)
            return None

    def _is_full(self) -> bool:
        """Whether the paths that have a density have reached a limit."""
        first_numbers = self._numbers[0] if self._numbers else 0
        most_numbers = max(MAX_NUMBERS, MAX_COPIES * first_numbers)
        return (
            len(self._numbers) == MAX_PATHS - MAX_ZERO_PATHS
            or self._steps > MAX_STEPS
            or sum(self._numbers) > most_numbers
        )

    def _in_python(self, point: Array) -> tuple[float, Exception | None]:
        try:
            return self._python(point, 0)[0], None
        except Exception as error:
            if self._on_exception is None:
                raise
            self._on_exception(error, point, 0)
            return -math.inf, error.with_traceback(None)

    def _add(self, path: Path, point: Array, expected: float, error: Exception | None) -> None:
        """Keep a path, if it gives what Python gave or raised at its point."""
        tape = path.tape
        at_rounding_edge = tape.at_rounding_edge and bool(self.programs) and not path.has_density
        found = path.program(point)
        expected = -math.inf if at_rounding_edge else expected
        if path.failure is None or found is None:
            self._check_value(found, point, expected, tape.relative_error)
        else:
            account = _account_of(path.failure)
            self._allow_no_value(expected, account, tape.relative_error if self.programs else 0)
            is_sure = not tape.may_catch if type(path.failure) is LibraryFault else type(path.failure) is type(error)
            self._dead_ends[len(self.programs)] = _DeadEnd(error if is_sure else None, account, at_rounding_edge)
        for line, outcomes in tape.branches.items():
            self._branches.setdefault(line, set()).add(b"".join(outcomes))
        if path.has_density:
            self._steps += len(tape.operations)
            self._numbers.append(sum(sum(operation.input_sizes or ()) for operation in tape.operations))
        else:
            self._zero_paths += 1
        self.python_seconds = max(self.python_seconds, _python_seconds(path))
        self.relative_error = max(self.relative_error, tape.relative_error)
        self.is_rough |= tape.is_rough
        self._paths.add(path.program)

    def _check_value(self, found: Array | None, point: Array, expected: float, solver_error: float) -> None:
        """`found` is the output of a new path at its own point, or None if the path does not hold there."""
        if found is None or not _agree(found[0], expected, solver_error):
            account = (
                f"its record does not give Python's {expected:.8g} at {np.array2string(point, threshold=8)}. It may "
                "use random numbers, keep state between calls, or catch an exception that only the recording raised."
            )
            if found is None or not self._may_be_inaccuracy(point, found[0], expected, solver_error):
                raise NotRecordable(account)
            self.disputes.append((max(filter(math.isfinite, [expected, found[0]])), account))

    def _may_be_inaccuracy(self, point: Array, found: float, expected: float, solver_error: float) -> bool:
        """Whether a difference may come from a solver's error, or from digits that Python loses far out in a tail."""
        if solver_error:
            return bool(self.programs) or math.isfinite(found)
        return math.isclose(found, expected, rel_tol=TAIL_TOLERANCE) and self._in_python(point)[0] == expected

    def _allow_no_value(self, expected: float, account: str, solver_error: float) -> None:
        """Give up the record if Python has a density where it has none, unless that may well be far out."""
        if math.isfinite(expected):
            if not solver_error and not expected < self._start_value - FAR_BELOW_START:
                raise NotRecordable(account)
            self.disputes.append((expected, account))

    def _hand_over(self, point: Array, path: int) -> float:
        """The value at a point on a path that has no output."""
        end = self._dead_ends[path]
        if end.error is not None and self._on_exception is not None:
            self._on_exception(end.error, point, 0)
            return -math.inf
        value, _ = self._in_python(point)
        if not end.at_rounding_edge:
            self._allow_no_value(value, end.account, self.relative_error)
        return -math.inf if math.isfinite(value) else value


def _account_of(failure: BaseException) -> str:
    if isinstance(failure, LibraryFault):
        return "it catches the exceptions of some of a library's checks, and not those of others. Use `if` instead."
    return explained(failure)


def _python_seconds(path: Path) -> float:
    calls = SECONDS_PER_STEP * len(path.tape.operations) + SECONDS_PER_CALL * path.tape.library_calls
    return calls + path.tape.python_seconds + SLOWDOWN_PER_ENTRY * 1e-9 * path.program.nanoseconds


def _agree(found: float, expected: float, solver_error: float) -> bool:
    if not (math.isfinite(found) and math.isfinite(expected)):
        return not (math.isfinite(found) or math.isfinite(expected))
    slack = SOLVER_TOLERANCE if solver_error else ABSOLUTE_TOLERANCE
    return math.isclose(found, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=slack)
