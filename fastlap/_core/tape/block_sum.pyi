from collections.abc import Sequence

from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation
from fastlap._core.tape.program import Program

@disjoint_base
class BlockSum(Operation):
    def __init__(self, programs: Sequence[Program]) -> None: ...
    @property
    def programs(self) -> list[Program]: ...
