from typing import final

from fastlap._core.targets.target import Prior
from fastlap._util.types import Array

@final
class GaussianPrior(Prior):
    def __init__(self, mean: Array, scales: Array, order: int, rows: Array, precision: Array | None) -> None: ...

class IndependentT(Prior):
    def __init__(self, df: float, mean: Array, scales: Array) -> None: ...

class MultivariateT(Prior):
    def __init__(self, df: float, gaussian: GaussianPrior) -> None: ...

class GammaPrior(Prior):
    def __init__(self, shape: float, rate: float, dim: int) -> None: ...
