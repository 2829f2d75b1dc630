from typing import Never

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from fastlap._util.types import Array

@disjoint_base
class Operation:
    def __init__(self, *none: Never) -> None: ...
    @property
    def input_sizes(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def scratch_size(self) -> int: ...
    @property
    def nanoseconds(self) -> float: ...
    def __call__(self, *inputs: ArrayLike) -> Array | None: ...

@disjoint_base
class Guard(Operation):
    def __init__(self, expected: Array) -> None: ...

@disjoint_base
class Gather(Operation):
    def __init__(self, addresses: NDArray[np.intc]) -> None: ...
