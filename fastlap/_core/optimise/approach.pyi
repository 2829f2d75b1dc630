from enum import IntEnum

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

class Ending(IntEnum):
    CLIMBING = 0
    SETTLED = 1
    STALLED = 2

@disjoint_base
class Approach:
    def __init__(self, target: Target, start: Array, axes: Array, precision: float) -> None: ...
    @property
    def point(self) -> Array: ...
    @property
    def axes(self) -> Array: ...
    @property
    def value(self) -> float: ...
    def run(self, steps: int, tolerance: float = ...) -> Ending: ...
