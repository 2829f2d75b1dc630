from fastlap._core.families import Family
from fastlap._core.matrix import Matrix
from fastlap._core.target import Prior, Target
from fastlap._types import Array

class Regression(Target):
    def __init__(
        self, matrix: Matrix, family: Family, log_dispersion: float | None, threads: int, every: int = ...
    ) -> None: ...

class RegressionPrior(Prior):
    def __init__(self, prior: Prior, intercept: int, shear: Array, dispersion_mean: float | None) -> None: ...
