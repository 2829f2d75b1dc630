"""The steps that a function takes on one path through its branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlap._core.tape import cells as encoding
from fastlap._core.tape.elementwise import ARITIES, Elementwise
from fastlap._core.tape.operation import Operation
from fastlap._util.types import Array

Cell: TypeAlias = int | float  # a variable or a constant
Cells: TypeAlias = Cell | Array

# Recording this many steps takes a few seconds, which is about what Numba takes to compile the loop behind them.
MAX_STEPS = 1_000_000

SCALAR_OPERATIONS = {name: Elementwise(name, *[1] * arity) for name, arity in ARITIES.items()}


class Unsupported(BaseException):
    """The function did something that cannot be recorded. The message says what, and what to write instead.

    It is no `Exception`, so that a handler in the user's function does not take it for a density of zero. A bare
    `except` still would, so the tape is told of each.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        if tape := _ACTIVE.get(None):
            tape.refusals.append(self)


class Line(NamedTuple):
    """A line of source, and the name of its module."""

    code: CodeType
    number: int
    module: str


class Given(Operation):
    """A step whose output is not computed, but is part of a program's input."""


class Tape:
    """Step number i applies `operations[i]` to `inputs[i]`, whose variables come from the steps `reads[i]`.

    Each of the `guards` has some flat cells, and the numbers that they must be for this path to hold.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.inputs: list[tuple[Cells, ...]] = []
        self.reads: list[tuple[int, ...]] = []
        self.guards: list[tuple[Array, Array]] = []
        self.branches: dict[Line, list[bytes]] = {}  # the guarded numbers again, by the user's line
        self.forked: frozenset[Line] = frozenset()  # the lines at which both arms of a branch are to be recorded
        # Truth values at which a library would have raised. If this is None, each is a branch at once.
        self.faults: list[Cell] | None = None
        self.refusals: list[Unsupported] = []
        self.may_catch = False  # whether any function of the user's that it has reached has a handler
        self.given_sizes: dict[int, int] = {}
        self.library_calls = 0
        self.python_seconds = 0.0  # what Python spends in library calls that are far slower than NumPy's
        self.relative_error = 0.0  # of any step that only approximates the library's result
        # Whether a solver with a loose tolerance has made the function rough, and whether to solve accurately instead.
        self.is_rough = self.smooths = False
        self.at_rounding_edge = False  # whether a matrix was singular, which rounding may decide otherwise in Python
        # While a solver's function is recorded, this takes its branches in place of `guard`.
        self.decide: Callable[[Array], Array] | None = None
        self._given_values: dict[int, Array] = {}
        self._outputs: list[float | Array] = []  # at the point of recording, and only as far as a branch has needed
        self._scalar_steps: dict[tuple[Any, ...], int] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the tape that `current` returns, in this thread."""
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def given(self, values: Array) -> Array:
        """New variables, which have these flat values at the point of recording."""
        step = self._append(Given(), (), ())
        self.give_again(step, values)
        return encoding.variables(step, len(values))

    def give_again(self, step: int, values: Array) -> None:
        """Move the point of recording, so that the variables of this given step have these values."""
        self._given_values[step], self.given_sizes[step] = np.array(values, dtype=np.float64), len(values)
        del self._outputs[step:]

    def add(self, operation: Operation, *inputs: Cells) -> Array:
        """Record a step, and return the flat cells of its output. Nobody may write to the flat `inputs` afterwards."""
        if operation.size >= encoding.MAX_SIZE:
            raise Unsupported(f"it makes an array of {operation.size} numbers. Work on smaller pieces.")
        reads = encoding.steps_read(inputs)
        if not reads and (output := operation(*inputs)) is not None:  # it works on constants alone
            return output
        return encoding.variables(self._append(operation, inputs, reads), operation.size)

    def add_scalar(self, name: str, *inputs: Cell) -> int:
        """Record an elementwise operation on single cells, unless the same one has been recorded before."""
        key = (name, inputs)
        cell = self._scalar_steps.get(key)
        if cell is None:
            step = self._append(SCALAR_OPERATIONS[name], inputs, encoding.steps_read(inputs))
            cell = self._scalar_steps[key] = encoding.variable(step)
        return cell

    def replace(self, step: int, operation: Operation, *inputs: Cells) -> None:
        """Give a step another meaning, with an output of the same size."""
        self.operations[step], self.inputs[step], self.reads[step] = operation, inputs, encoding.steps_read(inputs)

    def size_of(self, step: int) -> int:
        return self.given_sizes.get(step, self.operations[step].size)

    def needed(self, results: list[Cells], done: set[int]) -> list[int]:
        """The steps that these cells depend on, in order, as far back as those that are `done`."""
        needed = set(encoding.steps_read(results)) - done
        waiting = list(needed)
        while waiting:
            for step in self.reads[waiting.pop()]:
                if step not in needed and step not in done:
                    needed.add(step)
                    waiting.append(step)
        return sorted(needed)

    def producer(self, cells: Array) -> tuple[Operation, tuple[Cells, ...]] | None:
        """The operation whose whole output is these flat cells, in order, and its inputs."""
        if not encoding.is_run(cells):
            return None
        step = encoding.step_of(int(encoding.single(cells[0])))
        operation = self.operations[step]
        return (operation, self.inputs[step]) if operation.size == len(cells) else None

    def value_of(self, cells: Cells) -> Any:
        """The numbers in a single cell or flat cells, at the point of recording. To branch on them needs a `guard`."""
        self._catch_up()
        return encoding.resolved(cells, self._outputs)

    def guard(self, cells: Array) -> Array:
        """The numbers in these flat cells. From here on, the path holds only where they are the same."""
        if self.decide is not None:
            return self.decide(cells)
        values = self.value_of(cells)
        self.guards.append((cells, values))
        return values

    def _append(self, operation: Operation, inputs: tuple[Cells, ...], reads: tuple[int, ...]) -> int:
        step = len(self.operations)
        if step == MAX_STEPS:
            raise Unsupported(f"it takes more than {MAX_STEPS} steps. Write the loop with whole arrays.")
        self.operations.append(operation)
        self.inputs.append(inputs)
        self.reads.append(reads)
        return step

    def _catch_up(self) -> None:
        """Compute the outputs of the steps so far."""
        outputs = self._outputs
        for step in range(len(outputs), len(self.operations)):
            operation = self.operations[step]
            if type(operation) is Given:
                outputs.append(self._given_values[step])
                continue
            inputs = [encoding.resolved(cells, outputs) for cells in self.inputs[step]]
            if type(operation) is Elementwise and operation.size == 1:
                outputs.append(operation.of_numbers(*inputs))
                continue
            output = operation(*inputs)
            if output is None:
                raise Unsupported(f"its {type(operation).__name__} step left the path on which it was recorded.")
            outputs.append(output)


_ACTIVE: ContextVar[Tape] = ContextVar("tape")

# The tape of the function that this thread is recording.
current = _ACTIVE.get
