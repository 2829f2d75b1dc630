"""Records a function that a solver calls many times, such as a right-hand side, along all the paths of its branches.

The function is recorded on the tape of the log density, with fresh variables for its time and state. So it can read
parameters through arguments or closures alike. A solver changes path from call to call, and so the paths are joined
into one expression, which selects among their results.

If the branches are few, each is forced both ways, and then all paths are known. Otherwise, as for `table[int(t)]`, a
path is added when the solver meets it.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.tape.cells import entries, single, step_of
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.inner import OUTCOMES
from fastlap._core.tape.operation import Operation
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import apply
from fastlap.custom.recording.rules.solvers.inner_steps import Compiled, compiled
from fastlap.custom.recording.rules.ufuncs import PREDICATES
from fastlap.custom.recording.tape import Cell, Unsupported, current
from fastlap.custom.recording.traced import TracedArray, cells_of, concrete, constant, from_cells, record, varies

# Every call computes all the paths that are known. Forcing five independent branches makes this many, and of more than
# that a solver usually meets few.
MAX_FORCED_PATHS = 32
# With more paths than this, one call would take longer than it does in Python.
MAX_PATHS = 512


class _Path(NamedTuple):
    """The cells that each branch tested with their values, and then the cells of the result, or the exception."""

    decisions: list[tuple[Array, Array]]
    ending: Array | Exception


class InnerPaths:
    """The paths through `function(time, state)`, which gives `size` numbers. `point` is a time and then a state."""

    def __init__(self, function: Callable[[Any, Any], Any], point: Array, size: int) -> None:
        self._tape, self._function, self._size = current(), function, size
        self._time_step = len(self._tape.operations)
        self._time, self._state = self._tape.given(point[:1]), self._tape.given(point[1:])
        self._paths: dict[tuple[bytes, ...], _Path] = {}
        self._is_complete, self._was_solved = self._force_all(), False

    def solved(self, problem_of: Callable[[Compiled], tuple[Operation, list[Any]]], likely: Iterable[Array]) -> Any:
        """Record a solver's operation on its inputs. The result is its output as far as the outcome.

        That output must end with the outcome and a point, as `InitialValueProblem`'s does. The paths at the `likely`
        points are recorded first, if not all are known. Only the first solve may add paths, since what the function
        reads may have changed by the time of a later one.
        """
        tape, point_size = self._tape, 1 + len(self._state)
        outcome_index = -1 - point_size
        if not (self._is_complete or self._was_solved):
            for point in likely:
                self._add_path_at(point)
        while True:
            outputs = entries(self._joined(list(self._paths.values()), 0))
            operation, inputs = problem_of(compiled(tape, self._time_step, outputs))
            if self._is_complete:
                break
            found: Any = operation(*[tape.value_of(cells_of(one).flatten()) for one in inputs])
            if found[outcome_index] != OUTCOMES["unrecorded"]:
                break
            if self._was_solved or not self._add_path_at(found[-point_size:]):
                raise Unsupported("a function that it hands to a solver has branches that cannot all be followed.")
        output, self._was_solved = record(operation, *inputs), True
        outcome = output[outcome_index]
        may_raise = any(isinstance(path.ending, Exception) for path in self._paths.values())
        if (may_raise or not self._is_complete) and outcome >= OUTCOMES["raised"]:
            concrete(outcome)  # so that the points with an unrecorded path do not share this one
            raise self._error_at(tape.value_of(cells_of(output[-point_size:])))
        return output[:-point_size]

    def _force_all(self) -> bool:
        """Turn each branch both ways, and say whether that gave all the paths. If not, only the first is kept."""
        first = self._run([])
        paths, waiting = [first], _other_turns(first, 0)
        while waiting and len(paths) < MAX_FORCED_PATHS and self._tests_truth(paths[-1]):
            forced = waiting.pop()
            try:
                paths.append(self._run(forced))
            except Unsupported:  # which matters only if a solver comes this way
                waiting.append(forced)
                break
            waiting += _other_turns(paths[-1], len(forced))
        is_complete = not waiting and all(map(self._tests_truth, paths))
        for path in paths if is_complete else [first]:
            self._add(path)
        return is_complete

    def _tests_truth(self, path: _Path) -> bool:
        return all(self._is_truth(cells) for cells, _ in path.decisions)

    def _is_truth(self, cells: Array) -> bool:
        cell = single(cells[0])
        operation = self._tape.operations[step_of(cell)] if len(cells) == 1 and isinstance(cell, int) else None
        return isinstance(operation, Elementwise) and operation.name in PREDICATES

    def _path_at(self, point: Array) -> _Path:
        self._tape.give_again(self._time_step, point[:1])
        self._tape.give_again(self._time_step + 1, point[1:])
        return self._run([])

    def _add_path_at(self, point: Array) -> bool:
        return self._add(self._path_at(point))

    def _error_at(self, point: Array) -> BaseException:
        ending = self._path_at(point).ending
        return ending if isinstance(ending, Exception) else Unsupported("a solver within a solver left its paths.")

    def _add(self, path: _Path) -> bool:
        """Keep a path, and say whether it is new."""
        key = tuple(values.tobytes() for _, values in path.decisions)
        if key in self._paths:
            return False
        if len(self._paths) == MAX_PATHS:
            raise Unsupported(
                f"a function that it hands to a solver takes more than {MAX_PATHS} paths through its branches. Write "
                "them with np.where or np.interp."
            )
        self._paths[key] = path
        return True

    def _run(self, forced: list[Array]) -> _Path:
        """Call the function. Its first branches find the `forced` values, and the rest those at the given point."""
        tape = self._tape
        decisions: dict[bytes, tuple[Array, Array]] = {}

        def decide(cells: Array) -> Array:
            key, count = cells.tobytes(), len(decisions)
            if key not in decisions:
                decisions[key] = cells, forced[count] if count < len(forced) else tape.value_of(cells)
            return decisions[key][1]

        ending: Array | Exception
        outer, tape.decide = tape.decide, decide
        try:
            result = self._function(from_cells(self._time.reshape(())), TracedArray(self._state.copy()))
            ending = cells_of(result).flatten()
            if len(ending) != self._size:
                raise ValueError(f"The function gave {len(ending)} numbers, where the solver needs {self._size}.")
        except Exception as error:
            ending = error
        finally:
            tape.decide = outer
        return _Path(list(decisions.values()), ending)

    def _joined(self, paths: list[_Path], depth: int) -> list[Cell]:
        """The result and the outcome, for paths whose first `depth` decisions are the same."""
        decisions, ending = paths[0]
        if depth == len(decisions):
            if isinstance(ending, Exception):
                return self._no_result("raised")
            return [*map(single, ending.tolist()), float(OUTCOMES["done"])]
        turns: dict[bytes, list[_Path]] = {}
        for path in paths:
            turns.setdefault(path.decisions[depth][1].tobytes(), []).append(path)
        cells, groups = decisions[depth][0], list(turns.values())
        has_all_turns = self._is_truth(cells) and len(groups) == 2
        joined = self._joined(groups.pop(), depth + 1) if has_all_turns else self._no_result("unrecorded")
        for group in groups:
            condition = self._are_equal(cells, group[0].decisions[depth][1])
            joined = [_where(condition, *pair) for pair in zip(self._joined(group, depth + 1), joined, strict=True)]
        return joined

    def _no_result(self, outcome: str) -> list[Cell]:
        return [*[np.nan] * self._size, float(OUTCOMES[outcome])]

    def _are_equal(self, cells: Array, values: Array) -> Cell:
        if self._is_truth(cells) and values[0]:
            return single(cells[0])
        condition: Cell = 1.0
        for cell, value in zip(map(single, cells.tolist()), values.tolist(), strict=True):
            test = apply("equal", cell, value) if value == value else apply("not_equal", cell, cell)
            condition = apply("multiply", condition, test)
        return condition


def _other_turns(path: _Path, first: int) -> list[list[Array]]:
    """For each decision from this one on, the values that lead to it and then turn the other way."""
    values = [values for _, values in path.decisions]
    return [[*values[:k], 1 - values[k]] for k in range(first, len(values))]


def _where(condition: Cell, yes: Cell, no: Cell) -> Cell:
    if yes is no or yes == no:
        return yes
    halves = [apply(name, condition, cell) if cell else 0.0 for name, cell in [("keep_if", yes), ("keep_unless", no)]]
    return apply("add", *halves)


def by_library(solve: Callable[[Any], Any], function: Callable[..., Any], *first: Any) -> Any:
    """`solve(function)`, if the function gives constants at the arguments `first` and all along. Otherwise None."""
    if varies(function(*first)):
        return None
    was_constant = True

    def on_numbers(*args: Any) -> Any:
        nonlocal was_constant
        result = function(*args)
        was_constant = was_constant and not varies(result)
        return constant(result) if was_constant else np.zeros(cells_of(result).shape)[()]  # on which it soon ends

    solution = solve(on_numbers)
    return solution if was_constant else None
