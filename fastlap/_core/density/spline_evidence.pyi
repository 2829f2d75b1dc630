from collections.abc import Callable

from typing_extensions import disjoint_base

from fastlap._core.density.ascent import Surface
from fastlap._core.density.banded_newton import PenaltyTerms
from fastlap._util.types import Array

@disjoint_base
class Weighting:
    invisible: float
    def __init__(self, offsets: Array, floors: Array, ceiling: float, invisible: float) -> None: ...
    def precisions(self, log_weight: float) -> Array: ...
    def level_prior(self, level: float) -> tuple[float, float, float]: ...

@disjoint_base
class SplineEvidence(Surface):
    height: float
    def __init__(
        self,
        terms: PenaltyTerms,
        weighting: Weighting,
        varying: bool,
        cycle: Array,
        log_volume: float,
        start: Array,
        rescue: Callable[[Array, Array], tuple[PenaltyTerms, Array] | None],
    ) -> None: ...
    def kept(self) -> tuple[Array, Array, Array, Array, Array, Array, Array]: ...
