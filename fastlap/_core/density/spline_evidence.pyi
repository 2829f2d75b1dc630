from collections.abc import Callable
from typing import NamedTuple

from typing_extensions import disjoint_base

from fastlap._core.density.ascent import Surface
from fastlap._core.density.banded_newton import PenaltyTerms
from fastlap._util.types import Array

class AcceptedFit(NamedTuple):
    mode: Array
    log_posterior: float
    precisions: Array
    slopes: Array
    z: Array
    variance_reduction: Array
    covariance_with_z: Array
    hyperprior_curvature: Array

@disjoint_base
class PenaltyWeights:
    @property
    def invisible(self) -> float: ...
    def __init__(self, log_scales: Array, floors: Array, ceiling: float, invisible: float) -> None: ...
    def precisions(self, log_weight: float) -> Array: ...
    def log_prior(self, log_weight: float) -> tuple[float, float, float]: ...

@disjoint_base
class SplineEvidence(Surface):
    def __init__(
        self,
        terms: PenaltyTerms,
        weights: PenaltyWeights,
        varying: bool,
        cycle: Array,
        log_determinant_at_unit: float,
        start: Array,
        fall_back: Callable[[Array, Array], tuple[PenaltyTerms, Array] | None],
    ) -> None: ...
    def accepted(self) -> AcceptedFit: ...
