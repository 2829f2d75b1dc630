import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from fastlap._core.tape.operation import Operation

ARITIES: dict[str, int]

@disjoint_base
class Elementwise(Operation):
    def __init__(self, name: str, *input_sizes: int) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def code(self) -> int: ...
    def of_numbers(self, a: float, b: float = 0) -> float: ...

@disjoint_base
class ScalarRun(Operation):
    def __init__(self, steps: NDArray[np.intc], first: int) -> None: ...
