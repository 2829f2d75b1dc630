from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Tempered(Target):
    def __init__(self, inner: Target, power: float, log_heights: Array, centres: Array, whiteners: Array) -> None: ...
