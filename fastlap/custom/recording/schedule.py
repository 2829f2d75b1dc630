"""Picks the steps of a tape that a result needs, and puts them in an order to run."""

import numpy as np

from fastlap._core.tape.assembler import Assembler
from fastlap._core.tape.cells import steps_read
from fastlap._core.tape.operation import Guard
from fastlap._core.tape.program import Program
from fastlap._util.types import Array
from fastlap.custom.recording.tape import Cells, Tape


def program_of(tape: Tape, inputs: dict[int, int], outputs: Cells, guards: list[tuple[Array, Array]]) -> Program:
    """The program that computes `outputs` under these guards, from the whole outputs of some steps.

    `inputs` has the size of each of those by its number, in the order in which the program is to take them.
    """
    assembler = Assembler(len(tape.operations) + 1, inputs)
    done = set(inputs)
    if guards:
        tested, expected = (np.concatenate(part) for part in zip(*guards, strict=True))
        _add_steps(assembler, tape, tested, done)
        assembler.add(Guard(expected), (tested,), len(tape.operations))
    _add_steps(assembler, tape, outputs, done)
    return assembler.finish(outputs)


def _add_steps(assembler: Assembler, tape: Tape, cells: Cells, done: set[int]) -> None:
    steps = needed_steps(tape, cells, done)
    done.update(steps)
    for step in steps:
        assembler.add(tape.operations[step], tape.inputs[step], step)


def needed_steps(tape: Tape, cells: Cells, done: set[int]) -> list[int]:
    """The steps that these cells depend on, in the order of the tape, as far back as those that are `done`."""
    needed = set(steps_read([cells])) - done
    waiting = list(needed)
    while waiting:
        for step in tape.reads[waiting.pop()]:
            if step not in needed and step not in done:
                needed.add(step)
                waiting.append(step)
    return sorted(needed)
