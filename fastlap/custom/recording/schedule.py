"""Picks the steps of a tape that a result needs, and puts them in an order to run."""

import numpy as np

from fastlap._core.tape.assembler import Assembler
from fastlap._core.tape.cells import steps_read
from fastlap._core.tape.operation import Guard
from fastlap._core.tape.program import Program
from fastlap._util.types import Array
from fastlap.custom.recording.loops import instructions
from fastlap.custom.recording.tape import Cells, Tape


def program_of(tape: Tape, inputs: dict[int, int], outputs: Cells, guards: list[tuple[Array, Array]]) -> Program:
    """The program that computes `outputs` under these guards, from the whole outputs of some steps.

    `inputs` has the size of each of those by its number, in the order in which the program is to take them. The guards
    come first, so that a path which does not hold is soon left.
    """
    assembler = Assembler(len(tape.operations) + 1, inputs)
    before_guards = tape.needed([cells for cells, _ in guards], set(inputs))
    after_guards = tape.needed([outputs], {*inputs, *before_guards})
    if guards:
        tested, expected = (np.concatenate(part) for part in zip(*guards, strict=True))
        read_later = set(steps_read([tested, outputs])).union(*[tape.reads[step] for step in after_guards])
        for instruction in instructions(tape, before_guards, read_later):
            assembler.add(*instruction)
        assembler.add(Guard(expected), (tested,), len(tape.operations))
    for instruction in instructions(tape, after_guards, set(steps_read([outputs]))):
        assembler.add(*instruction)
    return assembler.finish(outputs)
