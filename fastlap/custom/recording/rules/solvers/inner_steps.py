"""Takes the steps of a solver's function off the tape, and compiles them.

Only the steps that depend on the function's time or state go inside the solver. Whatever else they read is a parameter
of the function, which the record computes once.
"""

from typing import NamedTuple

import numpy as np

from fastlap._core.tape.cells import (
    entries,
    has_variable,
    single,
    step_of,
    steps_read,
    variable,
    variable_mask,
    variables,
)
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.inner import InnerFunction, ProgramFunction, ScalarFunction
from fastlap._core.tape.positions import SearchSorted, Take
from fastlap._core.tape.switches import Switches
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import apply, broadcast
from fastlap.custom.recording.schedule import program_of
from fastlap.custom.recording.tape import Cell, Cells, Tape

# About how many times as long Python takes for a solver's function, which mostly works on single numbers.
PYTHON_SLOWDOWN = 50

_COMPARISONS = frozenset(["less", "less_equal"])
# How far a positive argument is above its level when that next rises.
_STAIRCASES = {"floor": 1.0, "trunc": 1.0, "rint": 0.5, "ceil": 0.0}
# The comparison that changes just where the derivative does, since a solver's step starts on that very point.
_KINKS = {"maximum": "less", "minimum": "less_equal"}
_SWITCHING = {*_COMPARISONS, *_STAIRCASES, *_KINKS, "sign", "fmod"}


class Compiled(NamedTuple):
    """A solver's function, the places where it may jump, and the cells of its parameters."""

    function: InnerFunction
    switches: Switches | None
    parameters: Array

    def python_seconds(self, calls: int) -> float:
        """About how long Python takes for this many calls of the function."""
        return calls * PYTHON_SLOWDOWN * 1e-9 * self.function.nanoseconds


def compiled(tape: Tape, time_step: int, outputs: Array) -> Compiled:
    """The function of the given time, and of the state that is given next. Its `outputs` end with the outcome."""
    steps = _inner_steps(tape, time_step, outputs)
    state_size = tape.size_of(time_step + 1)
    parameters = _parameters(tape, {time_step, time_step + 1, *steps}, outputs)
    inputs = [variable(time_step), *range(variable(time_step + 1), variable(time_step + 1) + state_size), *parameters]
    function = _function(tape, inputs, state_size, steps, outputs)

    timed, others = _switches(tape, time_step, steps)
    if not (timed or others):
        return Compiled(function, None, entries(parameters))
    tested = entries([*timed, *others, *timed.values(), *others.values(), 0.0])
    tests = _function(tape, inputs, state_size, _inner_steps(tape, time_step, tested), tested)
    return Compiled(function, Switches(function, tests, len(timed)), entries(parameters))


def _dependent(tape: Tape, sources: set[int], steps: range | list[int]) -> set[int]:
    """The sources, and those of the steps that depend on them."""
    dependent = set(sources)
    for step in steps:
        if not dependent.isdisjoint(tape.reads[step]):
            dependent.add(step)
    return dependent


def _inner_steps(tape: Tape, time_step: int, outputs: Array) -> list[int]:
    """The steps that the outputs need, and that depend on the time or the state."""
    later = range(time_step + 2, len(tape.operations))
    dependent, needed = _dependent(tape, {time_step, time_step + 1}, later), set(steps_read([outputs]))
    steps = []
    for step in reversed(later):
        if step in needed and step in dependent:
            steps.append(step)
            needed.update(tape.reads[step])
    return steps[::-1]


def _parameters(tape: Tape, inside: set[int], outputs: Array) -> list[int]:
    """The variables from outside that these steps or the outputs read."""
    read: list[int] = []
    for cells in [outputs, *[cells for step in sorted(inside) for cells in tape.inputs[step]]]:
        if isinstance(cells, np.ndarray):
            read += cells[variable_mask(cells)].view(np.int64).tolist()
        elif isinstance(cells, int):
            read.append(cells)
    return sorted({cell for cell in read if step_of(cell) not in inside})


def _switches(tape: Tape, time_step: int, steps: list[int]) -> tuple[dict[Cell, Cell], dict[Cell, Cell]]:
    """The margin of each level, as in _core/tape/switches.pyx: for the timed switches, and for the others."""
    timed: dict[Cell, Cell] = {}
    others: dict[Cell, Cell] = {}
    on_state = _dependent(tape, {time_step + 1}, steps)
    inside = {time_step, time_step + 1, *steps}
    for step in steps:
        operation = tape.operations[step]
        if isinstance(operation, SearchSorted) and inside.isdisjoint(steps_read(tape.inputs[step][:1])):
            (others if step in on_state else timed).update(_knots_passed(tape, step))
        if not isinstance(operation, Elementwise) or operation.name not in _SWITCHING:
            continue
        if operation.name in _KINKS and step in on_state:  # which is no jump, and cannot be foreseen
            continue
        for index in range(operation.size):
            cells = [_entry_of(cells, index) for cells in tape.inputs[step]]
            if not inside.isdisjoint(steps_read(cells)):
                level, margin = _level_and_margin(operation.name, *cells)
                (others if step in on_state else timed)[level] = margin
    return timed, others


def _knots_passed(tape: Tape, step: int) -> dict[Cell, Cell]:
    """The positions that a search finds are levels. The margin of each is the distance to the knot above it."""
    knots, numbers = (np.asarray(cells) for cells in tape.inputs[step])
    positions = variables(step, len(numbers))
    margins = broadcast("subtract", numbers, tape.add(Take(len(knots), len(numbers)), knots, positions))
    return dict(zip(map(single, positions.tolist()), map(single, margins.tolist()), strict=True))


def _entry_of(cells: Cells, index: int) -> Cell:
    return single(cells[index % len(cells)]) if isinstance(cells, np.ndarray) else cells


def _level_and_margin(name: str, a: Cell, b: Cell = 0.0) -> tuple[Cell, Cell]:
    if name in _STAIRCASES:
        level = apply(name, a)
        return level, apply("subtract", a, apply("add", level, _STAIRCASES[name]))
    if name == "sign":
        return apply(name, a), a
    if name == "fmod":
        return _level_and_margin("trunc", apply("divide", a, b))
    return apply(_KINKS.get(name, name), a, b), apply("subtract", a, b)


def _function(tape: Tape, inputs: list[int], state_size: int, steps: list[int], outputs: Array) -> InnerFunction:
    operations = [tape.operations[step] for step in steps]
    if all(type(operation) is Elementwise and operation.size == 1 for operation in operations):
        return _scalar_function(tape, inputs, state_size, steps, outputs)
    return _program_function(tape, inputs, state_size, steps, outputs)


def _scalar_function(tape: Tape, inputs: list[int], state_size: int, steps: list[int], outputs: Array) -> InnerFunction:
    arguments = [cell for step in steps for cell in (tape.inputs[step][0], tape.inputs[step][-1])]
    cells = [*arguments, *map(single, outputs.tolist())]
    literals = [cell for cell in cells if not isinstance(cell, int)]
    address_of = {cell: address for address, cell in enumerate(inputs)}
    address_of |= {variable(step): len(inputs) + len(literals) + k for k, step in enumerate(steps)}
    next_literal = iter(range(len(inputs), len(inputs) + len(literals)))
    addresses = np.array([address_of[cell] if isinstance(cell, int) else next(next_literal) for cell in cells], np.intc)
    rows = np.empty((len(steps), 3), np.intc)
    rows[:, 0] = [tape.operations[step].code for step in steps]  # type: ignore[attr-defined]
    rows[:, 1:] = addresses[: len(arguments)].reshape(-1, 2)
    parameter_count = len(inputs) - 1 - state_size
    return ScalarFunction(state_size, parameter_count, np.array(literals, float), rows, addresses[len(arguments) :])


def _program_function(
    tape: Tape, inputs: list[int], state_size: int, steps: list[int], outputs: Array
) -> InnerFunction:
    """The steps are copied to a tape of their own, so that the program takes single variables and not whole steps."""
    own = Tape()
    copies = dict(zip(inputs, map(single, own.given(np.zeros(len(inputs))).tolist()), strict=True))

    def copied(cells: Cells) -> Cells:
        if not isinstance(cells, np.ndarray):
            return copies[cells] if isinstance(cells, int) else cells
        return entries([copied(single(one)) for one in cells.tolist()]) if has_variable(cells) else cells

    for step in steps:
        results = own.add(tape.operations[step], *map(copied, tape.inputs[step]))
        copies.update(enumerate(map(single, results.tolist()), variable(step)))
    with own.active():
        return ProgramFunction(state_size, program_of(own, {0: len(inputs)}, copied(outputs), []))
