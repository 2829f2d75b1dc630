"""Runs the sums over long arrays of data block by block, so that each block's steps stay in the cache.

That needs the result to be linear in those sums. Each block can then be run backwards at once, and so the data are
read once for a gradient, and no array of their length is kept.
"""

import collections
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._core.tape.assembler import Assembler
from fastlap._core.tape.block_sum import BlockSum
from fastlap._core.tape.cells import block_of, single, step_of, steps_read, steps_read_across, variable, variables
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.logistic_sum import LogisticSum
from fastlap._core.tape.operation import Operation
from fastlap._core.tape.program import Program
from fastlap._core.tape.sums import Dot, RowSums
from fastlap.custom.recording.arithmetic import apply
from fastlap.custom.recording.tape import SCALAR_OPERATIONS, Cell, Cells, Tape

# The columns in a block. Shorter blocks pay more for calls, and longer ones of a wide matrix leave the second cache.
BLOCK_COLUMNS = 512
# With fewer blocks than this, the whole arrays are in the second cache, and little is gained.
LEAST_BLOCKS = 4


def with_blocks(tape: Tape, result: Cells) -> Cells:
    """The same result, with its long sums taken in blocks.

    The tape must be the current one. Its long sums are replaced by zeros, and their blocks are added at the end.
    """
    if not isinstance(result, int) or not any(map(_is_long_sum, tape.operations)):
        return result
    steps = tape.needed([result, *[cells for cells, _ in tape.guards]], set())
    sums = {step for step in steps if _is_long_sum(tape.operations[step])}
    guarded = set(steps_read([cells for cells, _ in tape.guards]))
    by_columns: dict[int, dict[int, Cell]] = collections.defaultdict(dict)
    for step, weight in _linear_weights(tape, steps, sums, result, guarded).items():
        by_columns[_columns(tape, steps, step)][step] = weight
    total: Cell = result
    for columns, weights in by_columns.items():
        part = _Blocks(tape, steps, weights, columns, guarded).total()
        if part is not None:
            total = apply("add", total, part)
            for step in weights:
                tape.replace(step, SCALAR_OPERATIONS["add"], 0.0, 0.0)
    return total


def _is_long_sum(operation: Operation) -> bool:
    is_sum = type(operation) in (Dot, RowSums, LogisticSum) and operation.size == 1
    return is_sum and operation.input_sizes[0] >= LEAST_BLOCKS * BLOCK_COLUMNS


def _columns(tape: Tape, steps: list[int], long_sum: int) -> int:
    """How many rows of data a sum runs over. It may have several terms for each, as for the classes of a softmax."""
    length = tape.operations[long_sum].input_sizes[0]
    found = {tape.operations[step].long_side for step in steps if step < long_sum}
    return min((n for n in found if n >= LEAST_BLOCKS * BLOCK_COLUMNS and length % n == 0), default=length)


def _linear_weights(tape: Tape, steps: list[int], sums: set[int], result: int, guarded: set[int]) -> dict[int, Cell]:
    """The derivative of the result in each of the sums in which it is linear, and that no guard reads."""
    dependent = set(sums)
    for step in steps:
        if not dependent.isdisjoint(tape.reads[step]):
            dependent.add(step)
    weights: dict[int, Cell] = {step_of(result): 1.0}
    nonlinear = set(guarded)
    for step in sorted(dependent, reverse=True):
        slopes = None if step in nonlinear else _slopes(tape, step, dependent)
        if slopes is None or step not in weights:
            nonlinear.update(tape.reads[step])
            continue
        for source, slope in slopes:
            weights[source] = apply("add", weights.get(source, 0.0), apply("multiply", weights[step], slope))
    return {step: weights[step] for step in sorted(sums - nonlinear)}


def _slopes(tape: Tape, step: int, dependent: set[int]) -> list[tuple[int, Cell]] | None:
    """A step's derivative in each dependent step that it reads, or None unless it is linear in them."""
    operation, inputs = tape.operations[step], tape.inputs[step]
    if not isinstance(operation, Elementwise) or operation.size > 1:
        return None
    cells = [cell for cell in inputs if not isinstance(cell, np.ndarray)]
    moving = [k for k, cell in enumerate(cells) if isinstance(cell, int) and step_of(cell) in dependent]
    slopes: list[Cell]
    if operation.name in _SIGNS:
        slopes = list(_SIGNS[operation.name])
    elif operation.name == "multiply" and len(moving) == 1:
        slopes = cells[::-1]
    elif operation.name == "divide" and moving == [0]:
        slopes = [apply("divide", 1.0, cells[1])]
    else:
        return None
    return [(step_of(int(cells[k])), slopes[k]) for k in moving]


_SIGNS = {"add": (1.0, 1.0), "subtract": (1.0, -1.0), "negative": (-1.0,)}


class _Blocks:
    """The weighted sums whose arrays are matrices of so many `columns`, and the steps that serve only them.

    A step can be `inside` the blocks if each column of its output needs only that column of its long inputs.
    """

    def __init__(self, tape: Tape, steps: list[int], weights: dict[int, Cell], columns: int, guarded: set[int]) -> None:
        self.tape, self.weights, self.columns = tape, weights, columns
        inside: list[int] = []
        wanted: set[int] = set()
        outside = set(guarded)
        for step in reversed(steps):
            is_candidate = step in weights or (step in wanted and step not in outside)
            narrowed = self._narrowed(step, BLOCK_COLUMNS) if is_candidate else None
            if narrowed is not None:
                inside.append(step)
                wanted.update(tape.reads[step])
                outside.update(self._read_across_columns(step, narrowed[1]))
            else:
                outside.update(tape.reads[step])
        self.inside = inside[::-1]
        shared = (wanted | set(steps_read(weights.values()))) - set(inside)
        self.shared = {step: tape.size_of(step) for step in sorted(shared)}

    def _narrowed(self, step: int, width: int) -> tuple[Operation, tuple[bool, ...]] | None:
        """A step's operation for a block of this width, and which of its inputs have columns."""
        operation = self.tape.operations[step]
        if step not in self.weights:
            return operation.narrowed(self.columns, width)
        length = operation.input_sizes[0] // self.columns * width
        if isinstance(operation, LogisticSum):
            return LogisticSum(length, operation.successes), (True,)
        return (Dot(length), (True, True)) if isinstance(operation, Dot) else (RowSums(1, length), (True,))

    def _read_across_columns(self, step: int, have_columns: tuple[bool, ...]) -> set[int]:
        found: set[int] = set()
        for cells, has_columns in zip(self.tape.inputs[step], have_columns, strict=True):
            found.update(steps_read_across(np.asarray(cells), self.columns) if has_columns else steps_read([cells]))
        return found

    def total(self) -> Cell | None:
        """Record the weighted sum by blocks, unless copying what they share would cost more than it saves."""
        width = max(BLOCK_COLUMNS, 2 * sum(self.shared.values()))
        if LEAST_BLOCKS * width > self.columns or len(self.inside) == len(self.weights):
            return None
        is_inside = np.zeros(len(self.tape.operations), np.uint8)
        is_inside[self.inside] = True
        operations = functools.cache(lambda width: [self._narrowed(step, width) for step in self.inside])
        programs = []
        for first in range(0, self.columns, width):
            last = min(first + width, self.columns)
            programs.append(self._program(operations(last - first), first, last, is_inside))
        shared = np.concatenate([variables(step, size) for step, size in self.shared.items()])
        return single(self.tape.add(BlockSum(programs), shared)[0])

    def _program(self, operations: list[Any], first: int, last: int, is_inside: NDArray[np.uint8]) -> Program:
        spare = len(self.tape.operations)
        assembler = Assembler(spare + 2 * len(self.weights), self.shared)
        for step, (operation, have_columns) in zip(self.inside, operations, strict=True):
            inputs = [
                block_of(np.asarray(cells), self.columns, first, last, is_inside) if has_columns else cells
                for cells, has_columns in zip(self.tape.inputs[step], have_columns, strict=True)
            ]
            assembler.add(operation, tuple(inputs), step)
        total: Cell = 0.0
        for step, weight in self.weights.items():
            assembler.add(SCALAR_OPERATIONS["multiply"], (variable(step), weight), spare)
            assembler.add(SCALAR_OPERATIONS["add"], (total, variable(spare)), spare + 1)
            total, spare = variable(spare + 1), spare + 2
        return assembler.finish(total)
