from collections.abc import Sequence

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask

class Transport(Target):
    def __init__(
        self, inner: Target, centre: Array, axes: Array, knots: Sequence[Array], coefficients: Array, logged: Mask
    ) -> None: ...

class Warped(Target):
    def __init__(self, inner: Target, values: Array, log_slopes: Array, step: float) -> None: ...
