from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

@disjoint_base
class PenaltyTerms:
    def __init__(
        self,
        likelihood: Target,
        partition: Target,
        total: float,
        firsts: Indices,
        differences: Array,
        shapes: Array,
        trends: Array,
    ) -> None: ...
