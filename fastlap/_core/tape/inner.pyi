import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._core.tape.program import Program
from fastlap._util.types import Array

ARITIES: dict[str, int]
OUTCOMES: dict[str, int]

@disjoint_base
class InnerFunction:
    @property
    def state_size(self) -> int: ...
    @property
    def parameter_count(self) -> int: ...
    @property
    def output_size(self) -> int: ...
    @property
    def frame_size(self) -> int: ...
    @property
    def nanoseconds(self) -> float: ...

@disjoint_base
class ScalarFunction(InnerFunction):
    def __init__(
        self, state_size: int, parameter_count: int, literals: Array, steps: NDArray[np.intc], outputs: NDArray[np.intc]
    ) -> None: ...

@disjoint_base
class ProgramFunction(InnerFunction):
    def __init__(self, state_size: int, program: Program) -> None: ...
