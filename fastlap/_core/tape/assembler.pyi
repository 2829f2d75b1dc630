from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation
from fastlap._core.tape.program import Program
from fastlap._util.types import Array

@disjoint_base
class Assembler:
    def __init__(self, step_count: int, inputs: dict[int, int]) -> None: ...
    def add(
        self, operation: Operation, inputs: tuple[int | float | Array, ...], stands_for: int | list[int]
    ) -> None: ...
    def finish(self, outputs: int | float | Array) -> Program: ...
