from typing import final

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Prior
from fastlap._util.types import Array, Indices

@final
class GaussianPrior(Prior):
    def __init__(self, mean: Array, scales: Array, order: int, rows: Array, precision: Array | None) -> None: ...

@disjoint_base
class IndependentT(Prior):
    def __init__(self, df: float, mean: Array, scales: Array) -> None: ...

@disjoint_base
class MultivariateT(Prior):
    def __init__(self, df: float, gaussian: GaussianPrior) -> None: ...

@disjoint_base
class GammaPrior(Prior):
    def __init__(self, shape: float, rate: float, dim: int) -> None: ...

@disjoint_base
class PlusOnSome(Prior):
    def __init__(self, whole: Prior, part: Prior, positions: Indices) -> None: ...
