"""Records the one path that a function takes at a point."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.tape.cells import entries, single
from fastlap._core.tape.program import Program
from fastlap._util.garbage import collection_paused
from fastlap._util.lock import exclusive
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import apply
from fastlap.custom.recording.blocks import with_blocks
from fastlap.custom.recording.reductions import total
from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.schedule import program_of
from fastlap.custom.recording.stand_ins import call_copy
from fastlap.custom.recording.stand_ins.rewriting import rewritten
from fastlap.custom.recording.tape import Cells, Line, Tape, Unsupported
from fastlap.custom.recording.traced import TracedArray, cells_of

NO_OUTPUT = np.empty(0)

# A line that branches this often can take more paths than a record holds, so both its arms are recorded if it has gone
# both ways. One that has not is usually a check of each parameter's range, unless it has branched more often still.
MANY_BRANCHES = 8
MANY_LIKE_BRANCHES = 32
FORK_TOLERANCE = 1e-9  # a record with both arms has the same value but for the order of its sums


class Source(NamedTuple):
    """What to record: `function(v, *args)`, for a v of this `size`. Each Slot among the args is a further coordinate.

    If it `smooths`, differential equations are solved accurately, whatever the function asks. At the `forked` lines
    both arms of a branch are recorded.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    size: int
    smooths: bool = False
    forked: frozenset[Line] = frozenset()


class Path(NamedTuple):
    """A tape, its program, and the exception that ended it, if any. The program then has no output."""

    tape: Tape
    program: Program
    failure: BaseException | None
    has_density: bool  # whether its value can be finite


@np.errstate(all="ignore")
@exclusive()  # it imports rules and reads pandas objects
@collection_paused()
def path_at(source: Source, point: Array, is_zero: bool) -> Path:
    """`is_zero` says whether Python has found a density of zero at the point."""
    tape, output, failure = _attempt(source, point, defer_faults=True)
    if _has_fault(tape):
        if failure is None and is_zero:
            output, failure = NO_OUTPUT, LibraryFault()
        else:  # the function may catch the exception, so it must be raised where Python raises it
            tape, output, failure = _attempt(source, point, defer_faults=False)
    elif type(output) is int:
        tape, output = _with_forks(source, point, tape, output)
    with tape.active():
        program = program_of(tape, {0: len(point)}, with_blocks(tape, output), tape.guards)
    has_density = type(output) is int or (type(output) is float and math.isfinite(output))
    return Path(tape, program, failure, has_density)


class LibraryFault(Exception):
    """Stands for the exception of whichever check of a library failed, such as that of `math.log` for a negative."""


def _attempt(source: Source, point: Array, defer_faults: bool) -> tuple[Tape, Cells, BaseException | None]:
    """Call a copy of the function on recording arrays. Return the tape, the result's cell, and any exception."""
    load_rules()
    tape = Tape()
    tape.smooths, tape.forked = source.smooths, source.forked
    tape.faults = [] if defer_faults else None
    variables = TracedArray(tape.given(point))
    try:
        with tape.active():
            result = call_copy(source.function, source.args, variables, source.size)
            if isinstance(result, tuple | list) and len(result) == 2:  # the value and the user's own gradient
                result = result[0]
            return tape, single(cells_of(result).item()), None
    except (Exception, Unsupported) as error:
        return tape, NO_OUTPUT, error


def _with_forks(source: Source, point: Array, tape: Tape, output: Cells) -> tuple[Tape, Cells]:
    """Record again with both arms of the branches that are taken many times, for as long as that gives the same value.

    An arm that had not run before may call a function with such a branch of its own.
    """
    while lines := {line for line, turns in tape.branches.items() if _needs_fork(line, turns)} - source.forked:
        source = source._replace(forked=source.forked | lines)
        forked, value, failure = _attempt(source, point, defer_faults=True)
        if failure is not None or _has_fault(forked):
            break
        if not math.isclose(forked.value_of(value), tape.value_of(output), rel_tol=FORK_TOLERANCE):
            break
        tape, output = forked, value
    return tape, output


def _needs_fork(line: Line, turns: list[bytes]) -> bool:
    enough = MANY_BRANCHES if len(set(turns)) > 1 else MANY_LIKE_BRANCHES
    return len(turns) >= enough and rewritten(line.code, frozenset([line.number])) is not line.code


def _has_fault(tape: Tape) -> bool:
    """Whether a library would have raised by now. One guard covers all the checks that were put off."""
    if not tape.faults:
        return False
    with tape.active():
        count = total(entries(dict.fromkeys(tape.faults)))
        return bool(tape.guard(entries([apply("less", 0.0, count)]))[0])
