from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class CollapsedTarget(Target):
    def __init__(
        self, dim: int, variances: Array, squares: Array, spare: float, residual: float, prior_mean: float
    ) -> None: ...
