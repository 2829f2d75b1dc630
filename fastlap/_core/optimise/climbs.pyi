from enum import IntEnum
from typing import NamedTuple

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

CALLS_PER_GRADIENT: int

class Ending(IntEnum):
    SETTLED = 0
    KNOWN = 1
    UNFINISHED = 2
    LOST = 3

class Climb(NamedTuple):
    ending: Ending
    point: Array
    value: float
    slope: float

@disjoint_base
class InverseHessian:
    def __init__(self, dim: int, max_steps: int) -> None: ...
    def update(self, step: Array, fall: Array) -> bool: ...
    def times(self, gradient: Array) -> Array: ...

@disjoint_base
class Basins:
    def __init__(self, dim: int, radius: float) -> None: ...
    def add(self, centre: Array, root: Array) -> None: ...
    def __contains__(self, point: Array, /) -> bool: ...

@disjoint_base
class Climber:
    @property
    def calls(self) -> int: ...
    def __init__(
        self, target: Target, axes: Array, relative_error: float, max_steps: int, known: Basins | None = ...
    ) -> None: ...
    def climb(self, start: Array, steps: int) -> Climb: ...
