from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Bounded(Target):
    def __init__(self, inner: Target, lows: Array, highs: Array, far_scales: Array) -> None: ...
