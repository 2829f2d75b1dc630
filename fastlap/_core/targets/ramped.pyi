from typing_extensions import disjoint_base

from fastlap._core.targets.substitution import Substitution
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

@disjoint_base
class Ramped(Substitution):
    def __init__(self, inner: Target, coordinates: Indices, starts: Array, slopes: Array, most: float) -> None: ...
