from collections.abc import Sequence

from typing_extensions import disjoint_base

from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Mask

@disjoint_base
class Transport(Substitution):
    def __init__(
        self, inner: Target, knots: Sequence[Array], coefficients: Array, logged: Mask, first: int
    ) -> None: ...

@disjoint_base
class Warped(Substitution):
    def __init__(self, inner: Target, values: Array, log_slopes: Array, step: float) -> None: ...
