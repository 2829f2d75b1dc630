from collections.abc import Sequence

from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask

@disjoint_base
class Transport(Target):
    def __init__(
        self, inner: Target, centre: Array, axes: Array, knots: Sequence[Array], coefficients: Array, logged: Mask
    ) -> None: ...

@disjoint_base
class Warped(Target):
    def __init__(self, inner: Target, values: Array, log_slopes: Array, step: float) -> None: ...
