from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

class Outcome(IntEnum):
    CONVERGED = 0
    BAD_START = 1
    SINGULAR = 2
    FLATTENS = 3
    NO_ASCENT = 4
    ITERATION_LIMIT = 5
    STOPPED = 6

class Optimum(NamedTuple):
    outcome: Outcome
    point: Array
    value: float
    gradient: Array
    hessian: Array
    log_determinant: float
    decrement: float
    direction: Array
    iterations: int
    evaluations: int

def maximise(
    target: Target,
    start: Array,
    tolerance: float = ...,
    max_iterations: int = ...,
    callback: Callable[[Array, float], bool] | None = ...,
    has_mode: bool = ...,
    reuse_hessians: bool = ...,
) -> Optimum: ...
