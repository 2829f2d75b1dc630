from numpy.typing import ArrayLike
from typing_extensions import disjoint_base

from fastlap._core.targets.target import Prior
from fastlap._util.types import Array

@disjoint_base
class Covariances:
    dim: int
    size: int
    def __init__(self, terms: ArrayLike) -> None: ...
    def roots(self, parameters: Array) -> list[Array]: ...

@disjoint_base
class ScalePrior(Prior):
    def __init__(self, on_sds: Prior, powers: Array) -> None: ...
