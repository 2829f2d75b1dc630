from typing_extensions import disjoint_base

from fastlap._core.targets.target import Target
from fastlap._util.types import Array

@disjoint_base
class Affine(Target):
    def __init__(self, inner: Target, centre: Array, axes: Array) -> None: ...
