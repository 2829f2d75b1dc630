"""The recorded paths through a user's function, as a compiled target."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastlap._core.tape.cells import entry, single
from fastlap._core.tape.program import Program
from fastlap._core.tape.replay import MAX_PATHS, Paths, Replay
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import apply
from fastlap.custom.recording.blocks import with_blocks
from fastlap.custom.recording.explanation import explained, too_many_paths
from fastlap.custom.recording.reductions import total
from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.schedule import program_of
from fastlap.custom.recording.stand_ins import call_copy
from fastlap.custom.recording.tape import MAX_STEPS, Line, Tape, Unsupported
from fastlap.custom.recording.traced import TracedArray, cells_of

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
# Python may have a value where the record raises, as when rounding decides whether a matrix is singular. This many nats
# below the start, that is only a dispute, to be judged by the posterior.
FAR_BELOW_START = 1000


class NotRecordable(Exception):
    """The function cannot be recorded. The message says where, why, and what to write instead."""


class Record:
    """Records `function(v, *args)` at `start`, and later wherever a branch turns another way.

    Parameters
    ----------
    function, args
        The log density. Each Slot among the args is one of the last coordinates.
    start
        The `size` entries of v, and then the value of each Slot.
    python
        The function as a target of all those coordinates. It is handed the points at which the function raises.
    smooths
        Whether to solve differential equations accurately, whatever the function asks. It is then only a guide.

    Attributes
    ----------
    nanoseconds, python_seconds
        About how long one value takes, replayed and in Python. They depend on the steps alone, and not on a clock.
    relative_error
        The tolerance of any solver that stands in for a library's, or else zero.
    is_rough
        Whether the function has small jumps all over, as a solver with a loose tolerance changes its steps.
    disputes
        Where two solvers differ at the point of a path, the greater of the two values, and the account of it. That is
        usual far from the posterior, where a state is lost in the tolerance. It matters only if the value is high.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        start: Array,
        size: int,
        python: Target,
        smooths: bool = False,
    ) -> None:
        self._function, self._args, self._size, self._python = function, args, size, python
        self._paths, self._lock, self._steps = Paths(), threading.Lock(), 0
        self._branches: dict[Line, set[bytes]] = {}  # the ways in which each line's branches have gone
        self.python_seconds = self.relative_error = 0.0
        self._smooths, self.is_rough = smooths, False
        self.disputes: list[tuple[float, str]] = []
        self._at_rounding_edge = False
        self._start = start
        self._explore(start)
        self.nanoseconds = self._paths.programs[0].nanoseconds

    @property
    def programs(self) -> list[Program]:
        """One for each path so far."""
        return self._paths.programs

    def target(self, threads: int = 1, fixed: Sequence[float] = ()) -> Target:
        """The log density with its gradient. Its last coordinates are left out if they are `fixed`."""
        return Replay(self._paths, self._explore, self._hand_over, fixed, threads)

    def _explore(self, point: Array) -> None:
        """Add the path that the function takes at this point, unless another thread has just done so."""
        with self._lock:
            if any(program(point) is not None for program in self._paths.programs):
                return
            if len(self._paths.programs) == MAX_PATHS or self._steps > MAX_STEPS:
                raise NotRecordable(too_many_paths(len(self._paths.programs), self._branches))
            self._paths.add(self._checked_path(point))

    def _checked_path(self, point: Array) -> Program:
        """The program for the path at this point. It has no output if the function raises there."""
        tape, output, failure = self._attempt(point, defer_faults=True)
        expected = self._python(point, 0)[0]
        if _has_fault(tape):
            if failure is None and not math.isfinite(expected):
                output, failure = np.empty(0), ValueError()
            else:  # the function may catch the exception, so it must be raised where Python raises it
                tape, output, failure = self._attempt(point, defer_faults=False)
        for line, outcomes in tape.branches.items():
            self._branches.setdefault(line, set()).add(b"".join(outcomes))
        if tape.at_rounding_edge and self._paths.programs and not _is_density(output):
            # Where rounding alone decides whether a matrix is singular, a finite value of Python's has no digit right.
            expected, self._at_rounding_edge = -math.inf, self._at_rounding_edge or failure is not None
        if isinstance(failure, Unsupported):
            raise NotRecordable(explained(failure))
        if failure is not None and math.isfinite(expected):
            self._dispute(explained(failure), [expected], tape.relative_error if self.programs else 0)
        with tape.active():
            program = program_of(tape, {0: len(point)}, with_blocks(tape, output), tape.guards)
        self._steps += len(tape.operations)
        self.python_seconds = max(self.python_seconds, _python_seconds(tape, program))
        self.relative_error = max(self.relative_error, tape.relative_error)
        self.is_rough |= tape.is_rough
        found = program(point)
        if found is None or (failure is None and not _agree(found[0], expected, tape.relative_error)):
            account = (
                f"its record does not give Python's {expected:.8g} at {np.array2string(point, threshold=8)}. It may "
                "use random numbers, keep state between calls, or catch an exception that only the recording raised."
            )
            is_usable = found is not None and (self.programs or math.isfinite(found[0]))
            self._dispute(account, [expected, *found] if is_usable else [], tape.relative_error if is_usable else 0)
        return program

    def _dispute(self, account: str, values: list[float], solver_error: float) -> None:
        """Give up the record, unless a solver's error may be the cause of this difference from Python."""
        if not solver_error:
            raise NotRecordable(account)
        self.disputes.append((max(filter(math.isfinite, values)), account))

    @np.errstate(all="ignore")
    def _attempt(self, point: Array, defer_faults: bool) -> tuple[Tape, Any, BaseException | None]:
        """Call a copy of the function on recording arrays. Return the tape, the result's cell, and any exception."""
        load_rules()
        tape = Tape()
        tape.smooths = self._smooths
        variables, tape.faults = TracedArray(tape.given(point)), [] if defer_faults else None
        try:
            with tape.active():
                result = call_copy(self._function, self._args, variables, self._size)
                if isinstance(result, tuple | list) and len(result) == 2:  # the value and the user's own gradient
                    result = result[0]
                return tape, single(cells_of(result).item()), None
        except (Exception, Unsupported) as error:
            return tape, np.empty(0), error

    def _hand_over(self, point: Array) -> float:
        value = self._python(point, 0)[0]
        if math.isfinite(value) and self._at_rounding_edge:
            return -math.inf
        if not math.isfinite(value):
            return value
        account = f"it raises an exception at some points and not at others, such as {point}."
        at_start = self._paths.programs[0](self._start)
        if at_start is not None and value < at_start[0] - FAR_BELOW_START:
            self.disputes.append((value, account))
        else:
            self._dispute(account, [value], self.relative_error)
        return -math.inf


def _has_fault(tape: Tape) -> bool:
    """Whether a library would have raised by now. One guard covers all the checks that were put off."""
    if not tape.faults:
        return False
    with tape.active():
        count = total(np.array([entry(cell) for cell in dict.fromkeys(tape.faults)]))
        return bool(tape.guard(np.array([entry(apply("less", 0.0, count))]))[0])


def _python_seconds(tape: Tape, program: Program) -> float:
    calls = SECONDS_PER_STEP * len(tape.operations) + SECONDS_PER_CALL * tape.library_calls
    return calls + tape.python_seconds + SLOWDOWN_PER_ENTRY * 1e-9 * program.nanoseconds


def _is_density(output: Any) -> bool:
    """Whether the result of a path may be finite."""
    return type(output) is int or (type(output) is float and math.isfinite(output))


def _agree(found: float, expected: float, relative_error: float) -> bool:
    if not (math.isfinite(found) and math.isfinite(expected)):
        return not (math.isfinite(found) or math.isfinite(expected))
    return math.isclose(
        found, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=SOLVER_TOLERANCE if relative_error else ABSOLUTE_TOLERANCE
    )
