"""Turns the many small steps of a Python loop into a few steps on arrays, wherever its rounds are independent.

A recurrence stays as it is. What it reads and what is made of its results are merged, before it and after it.
"""

import collections
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from fastlap._core.tape.cells import entries, has_variable, single, step_of
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.operation import Operation
from fastlap._core.tape.products import Product
from fastlap._core.tape.sums import Dot
from fastlap.custom.recording.tape import SCALAR_OPERATIONS, Cells, Tape

# Fewer alike steps than this, which is one vector's worth, run faster as they are than merged.
LEAST_MERGED = 8
# A step on a longer array than this gains nothing from being merged, as its call is a small part of its cost.
LONGEST_MERGED = 32
# A chain of additions becomes one sum from this many terms on. A shorter one is usually part of one round of a loop.
LEAST_TERMS = 32

_ADD, _SUBTRACT, _MULTIPLY = (SCALAR_OPERATIONS[name] for name in ("add", "subtract", "multiply"))


class Instruction(NamedTuple):
    """An operation on inputs, and the step, or the several alike steps, whose output it computes."""

    operation: Operation
    inputs: tuple[Cells, ...]
    stands_for: int | list[int]


def instructions(tape: Tape, steps: list[int], read_later: set[int]) -> Iterator[Instruction]:
    """Instructions for these steps, which come in the order of the tape. No others read any but `read_later`."""
    if len(steps) < LEAST_TERMS:
        return (Instruction(tape.operations[step], tape.inputs[step], step) for step in steps)
    return _Loops(tape, steps, read_later).instructions()


class _Loops:
    """`sums` has the weight of each term, by its cell, for each step that ends a long chain of additions."""

    def __init__(self, tape: Tape, steps: list[int], read_later: set[int]) -> None:
        self.operations, self.inputs, self.reads = tape.operations, tape.inputs, list(tape.reads)
        self.sums: dict[int, dict[int | None, float]] = {}
        self.steps = self._without_chains(steps, read_later)

    def _without_chains(self, steps: list[int], read_later: set[int]) -> list[int]:
        """The steps that remain once each long chain of additions, such as `total += term`, is one step."""
        readers = collections.Counter(read for step in steps for read in self.reads[step])
        private = {step for step in steps if readers[step] == 1} - read_later
        visited: set[int] = set()
        absorbed: set[int] = set()
        for step in reversed(steps):
            if self.operations[step] in (_ADD, _SUBTRACT) and step not in visited:
                weights, links = self._chain(step, private)
                visited.update(links)
                if len(weights) >= LEAST_TERMS:
                    self.sums[step] = weights
                    self.reads[step] = tuple(step_of(cell) for cell in weights if cell is not None)
                    absorbed.update(links)
        return [step for step in steps if step not in absorbed]

    def _chain(self, last: int, private: set[int]) -> tuple[dict[int | None, float], list[int]]:
        """The terms that a step adds up, with None for the constant, and the steps in between."""
        weights: dict[int | None, float] = collections.defaultdict(float)
        links, waiting = [], [(last, 1.0)]
        while waiting:
            step, sign = waiting.pop()
            a, b = self.inputs[step]
            for cell, weight in ((a, sign), (b, sign if self.operations[step] is _ADD else -sign)):
                if not isinstance(cell, int):
                    weights[None] += weight * float(cell)
                    continue
                source = step_of(cell)
                operation = self.operations[source] if source in private and a != b else None
                if operation is _ADD or operation is _SUBTRACT:
                    links.append(source)
                    waiting.append((source, weight))
                elif operation is _MULTIPLY and type(self.inputs[source][1]) is float:
                    links.append(source)
                    term, factor = self.inputs[source]
                    weights[int(term)] += weight * float(factor)
                else:
                    weights[cell] += weight
        return weights, links

    def instructions(self) -> Iterator[Instruction]:
        early = self._early_groups()
        is_early = {step for group in early for step in group}
        groups = early + self._late_groups([step for step in self.steps if step not in is_early])
        ranks = {step: rank for rank, step in enumerate(step for group in groups for step in group)}
        for group in groups:
            if len(group) >= LEAST_MERGED and self._kind(group[0]) is not None:
                yield self._merged(group)
                continue
            for step in group:
                if step in self.sums:
                    yield self._sum(step, ranks)
                else:
                    yield Instruction(self.operations[step], self.inputs[step], step)

    def _kind(self, step: int) -> Hashable:
        """What steps must share to be merged, or None for one that cannot be."""
        operation = self.operations[step]
        if type(operation) is Elementwise:
            if operation.size == 1:
                return None if step in self.sums else operation
            return (operation.name, operation.input_sizes) if operation.size <= LONGEST_MERGED else None
        if type(operation) is Dot:
            shared = [cells for cells in self.inputs[step] if has_variable(np.asarray(cells))]
            return np.asarray(shared[0]).tobytes() if len(shared) == 1 else None
        return None

    def _early_groups(self) -> list[list[int]]:
        """Large groups of steps that apply the same formula to the inputs, and all that those read, in order.

        Formulas are numbered as they first appear. So each one's number is above those of its parts.
        """
        numbers: dict[Hashable, int] = {}
        formulas = [-1] * len(self.operations)
        groups: list[list[int]] = []
        for step in self.steps:
            parts = [formulas[read] for read in self.reads[step]]
            formula = formulas[step] = numbers.setdefault((self._kind(step), *parts), len(groups))
            if formula == len(groups):
                groups.append([])
            groups[formula].append(step)
        wanted = {step for group in groups if len(group) >= LEAST_MERGED for step in group}
        for step in reversed(self.steps):
            if step in wanted:
                wanted.update(self.reads[step])
        return [kept for group in groups if (kept := [step for step in group if step in wanted])]

    def _late_groups(self, steps: list[int]) -> list[list[int]]:
        """Groups of steps whose outputs go through the same formula to the result, in order.

        A step's use is that of its reader which is farthest from the result. Uses are numbered from the result back.
        """
        numbers: dict[Hashable, int] = {}
        uses: list[tuple[int, int]] = [(-1, 0)] * len(self.operations)
        groups: list[list[int]] = []
        for step in reversed(steps):
            number = numbers.setdefault((self._kind(step), uses[step]), len(groups))
            if number == len(groups):
                groups.append([])
            groups[number].append(step)
            # The terms of a sum are alike wherever they stand, but the two arguments of an operation are not.
            is_sum = step in self.sums or self.operations[step].size > 1 or len(self.reads[step]) > 2
            for position, read in enumerate(self.reads[step]):
                if number >= uses[read][0]:
                    uses[read] = (number, 0 if is_sum else position)
        return [group[::-1] for group in reversed(groups)]

    def _merged(self, group: list[int]) -> Instruction:
        first = self.operations[group[0]]
        columns = list(zip(*[self.inputs[step] for step in group], strict=True))
        if isinstance(first, Elementwise):
            inputs = tuple(_joined(column, first.size) for column in columns)
            if not any(isinstance(cells, np.ndarray) for cells in inputs):
                inputs = (entries([inputs[0]] * (len(group) * first.size)), *inputs[1:])
            return Instruction(Elementwise(first.name, *map(np.size, inputs)), inputs, group)
        pairs = [sorted(map(np.asarray, self.inputs[step]), key=has_variable) for step in group]
        matrix = np.column_stack([constants for constants, _ in pairs])
        return Instruction(Product(1, *matrix.shape), (pairs[0][1], matrix.ravel()), group)

    def _sum(self, step: int, ranks: dict[int, int]) -> Instruction:
        """Its terms are taken in the order in which they are computed, so that they lie side by side."""
        weights = self.sums[step]
        cells = sorted((cell for cell in weights if cell is not None), key=lambda cell: ranks.get(step_of(cell), -1))
        terms = entries([*cells, 1.0])
        return Instruction(Dot(len(terms)), (terms, np.array([weights[cell] for cell in [*cells, None]])), step)


def _joined(column: tuple[Cells, ...], size: int) -> Cells:
    """One input of several steps of this size, end to end, or the single cell that all of them share."""
    cells = np.concatenate(column) if isinstance(column[0], np.ndarray) else np.repeat(entries(column), size)
    bits = cells.view(np.int64)
    return single(cells[0]) if (bits == bits[0]).all() else cells
