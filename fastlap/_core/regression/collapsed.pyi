from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class CollapsedTarget(Target):
    def __init__(
        self,
        dim: int,
        prior_shares: Array,
        data_shares: Array,
        squares: Array,
        reference: float,
        count: float,
        unexplained: float,
        prior_mean: float,
    ) -> None: ...
    def marginals(self, log_sigmas: Array) -> Array: ...
