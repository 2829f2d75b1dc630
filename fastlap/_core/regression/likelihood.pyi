from typing_extensions import disjoint_base

from fastlap._core.regression.families import Family
from fastlap._core.rows.matrix import Matrix
from fastlap._core.targets.target import Prior, Target
from fastlap._util.types import Array

@disjoint_base
class Regression(Target):
    def __init__(self, matrix: Matrix, family: Family, parameters: Array, threads: int, every: int = ...) -> None: ...
    def values(self, points: Array) -> Array: ...

@disjoint_base
class RegressionPrior(Prior):
    def __init__(self, prior: Prior, intercept: int, shear: Array, terms: Array) -> None: ...
