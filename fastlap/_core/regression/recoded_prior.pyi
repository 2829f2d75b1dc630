from typing_extensions import disjoint_base

from fastlap._core.targets.target import Prior
from fastlap._util.types import Array, Indices

@disjoint_base
class RecodedPrior(Prior):
    def __init__(self, prior: Prior, sources: Indices, moves: Array) -> None: ...
