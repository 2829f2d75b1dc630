from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

NEAR_MODE: float

@disjoint_base
class PenaltyTerms:
    def __init__(
        self,
        likelihood: Target,
        partition: Target,
        total: float,
        band_starts: Indices,
        differences: Array,
        shapes: Array,
        trends: Array,
    ) -> None: ...
